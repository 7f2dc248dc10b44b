//! Decides how a session enters its target, and what it finds there.

use std::{env, ffi::OsString, fs::File, path::Path};

use nix::{
    sys::statvfs::{FsFlags, statvfs},
    unistd::geteuid,
};
use nodescope_launcher::{control::Job, supervise::DEFAULT_PATH, toolbox::LAUNCHER};
use nodescope_proto::v1::Terminal;

use super::{
    cgroup,
    container::RunningContainer,
    exited::{ExitedContainer, bundle::MAX_COPIED_BYTES, remains::Remains},
    keeper::{EntryMethod, KeeperConfig},
    pod_resolver::ResolverFiles,
    purpose::Purpose,
    stdio::TerminalSource,
    toolbox,
};
use crate::{
    error::{Error, Result},
    linux::{host::Host, users},
};

/// The memory for the keeper, the runtime, the toolbox and the launcher in a container, and for the page cache of what
/// they read.
const OWN_MEMORY_BYTES: u64 = 128 << 20;

pub enum Destination {
    Node,
    /// The node's root by chroot, in the agent's mount namespace.
    NodeByChroot,
    /// The node, in this network namespace.
    NodeInNetwork(File, Option<ResolverFiles>),
    Container(Box<RunningContainer>),
    Exited(Box<ExitedContainer>),
}

pub struct PreparedSession {
    pub config: KeeperConfig,
    pub job: Job,
    /// The namespace that the keeper enters, if it is not the node's: a pod's network namespace, or the mount namespace
    /// of a container's runtime.
    pub namespace: Option<File>,
    pub terminal_source: TerminalSource,
    pub notices: Vec<String>,
    /// What must stay on the node while the session runs.
    pub remains: Option<Remains>,
}

fn has_program(host: &Host, name: &Path) -> bool {
    DEFAULT_PATH.split(':').any(|folder| host.path(Path::new(folder).join(name)).is_file())
}

/// Why a shell on this node needs the toolbox, as the end of a sentence. `None` if it does not.
fn toolbox_reason(host: &Host) -> Option<&'static str> {
    if !has_program(host, "sh".as_ref()) && !has_program(host, "bash".as_ref()) {
        return Some("has no shell");
    }
    let read_only = statvfs(host.root()).is_ok_and(|root| root.flags().contains(FsFlags::ST_RDONLY));
    read_only.then_some("has a read-only root")
}

/// The job for a session on the node, and its working folder. It has the login environment of the agent's user on the
/// node: root, in a cluster.
fn node_job(host: &Host, command: Vec<OsString>) -> (Job, String) {
    let account = users::accounts(host).into_iter().find(|account| account.uid == geteuid().as_raw());
    let (name, home, shell) = account
        .map_or(("root".into(), "/root".into(), String::new()), |account| (account.name, account.home, account.shell));
    let refuses_logins = shell.ends_with("nologin") || shell.ends_with("false");
    let shell = Some(shell).filter(|shell| !refuses_logins && host.path(shell).is_file());
    let path = match host {
        Host::Here => env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()),
        Host::MountedAt(_) => DEFAULT_PATH.into(),
    };
    let variables = [("HOME", &home), ("USER", &name), ("LOGNAME", &name)].into_iter();
    let variables =
        variables.chain(shell.as_ref().map(|shell| ("SHELL", shell))).map(|(key, value)| (key.into(), value.into()));
    let job = Job {
        command,
        environment: variables.chain([("PATH".into(), path)]).collect(),
        shells: shell.into_iter().map(OsString::from).chain(["bash".into(), "sh".into()]).collect(),
        login: true,
        reset_oom_score: true,
        ..Job::default()
    };
    let here = env::current_dir().ok().filter(|_| matches!(host, Host::Here));
    (job, here.map_or(home, |folder| folder.to_string_lossy().into_owned()))
}

fn container_job(is_elevated: bool, command: Vec<OsString>) -> Job {
    // A session leaves no history file in its container.
    let environment = Vec::from_iter(command.is_empty().then(|| ("HISTFILE".into(), "".into())));
    // Whoever controls the container can replace its programs, and must not gain the session's power that way.
    let shells = if is_elevated { vec!["sh".into()] } else { vec!["bash".into(), "sh".into()] };
    Job { command, environment, shells, toolbox_first: is_elevated, ..Job::default() }
}

/// A probe may use as much as the container itself. So may an upload, since a tmpfs charges its files to their writer.
fn memory_limit(host: &Host, container: &RunningContainer, purpose: Purpose) -> u64 {
    if !matches!(purpose, Purpose::Upload | Purpose::Probe) {
        return OWN_MEMORY_BYTES;
    }
    let whole_node = || nix::sys::sysinfo::sysinfo().map_or(0, |node| node.ram_total());
    OWN_MEMORY_BYTES + container.runtime.cgroups.memory_limit(host).unwrap_or_else(whole_node)
}

fn missing_folder_notice(folder: Option<String>, purpose: Purpose) -> Option<String> {
    let folder = folder.filter(|_| purpose == Purpose::Command)?;
    Some(format!("the working folder {folder} has been removed, so the session starts in /"))
}

impl Destination {
    pub(super) fn prepare(
        self,
        host: &Host,
        session_id: &str,
        purpose: Purpose,
        mut command: Vec<OsString>,
        terminal: Option<&Terminal>,
    ) -> Result<PreparedSession> {
        if command.iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            return Err(Error::invalid_argument("an argument holds a zero byte, which Linux cannot pass to a program"));
        }
        if purpose.is_copier() {
            // Outside its image the agent has no toolbox, and does the launcher's work itself.
            command.insert(0, if toolbox::is_shipped() { LAUNCHER } else { "/proc/self/exe" }.into());
        }
        let cgroup = matches!(host, Host::MountedAt(_)).then(|| cgroup::name_for(session_id));
        let on_node = |method, namespace, command: Vec<OsString>| {
            let toolbox_reason = toolbox_reason(host).filter(|_| toolbox::is_shipped());
            let missing = command.first().is_some_and(|name| !has_program(host, name.as_ref()));
            let toolbox = toolbox_reason.is_some() || missing && toolbox::is_shipped();
            let notice = toolbox_reason.filter(|_| command.is_empty()).map(|toolbox_reason| {
                format!("this node {toolbox_reason}, so nodescope's toolbox fills in what is missing; the node's files are at /")
            });
            let (job, folder) = node_job(host, command);
            let config = KeeperConfig {
                host: host.clone(),
                method,
                cgroup: cgroup.clone(),
                memory_limit: None,
                toolbox,
                folder,
            };
            let terminal_source = TerminalSource::OfNode(host.clone());
            PreparedSession { config, job, namespace, terminal_source, notices: Vec::from_iter(notice), remains: None }
        };
        let in_container = |method, memory_limit| KeeperConfig {
            host: host.clone(),
            method,
            cgroup: cgroup.clone(),
            memory_limit: Some(memory_limit),
            toolbox: true,
            folder: "/".into(),
        };
        let mut prepared = match self {
            Self::Node => on_node(EntryMethod::Namespaces, None, command),
            Self::NodeByChroot => on_node(EntryMethod::Chroot, None, command),
            Self::NodeInNetwork(network, files) => {
                let notice = files
                    .is_none()
                    .then(|| "the pod or the node has no resolv.conf, so names resolve as on the node".into());
                let mut prepared = on_node(EntryMethod::GivenNetwork(files), Some(network), command);
                prepared.notices.extend(notice);
                prepared
            }
            Self::Container(_) | Self::Exited(_) if !toolbox::is_shipped() => {
                return Err(Error::failed_precondition("only the agent's image has the toolbox that containers need"));
            }
            Self::Exited(container) => {
                let ExitedContainer {
                    bundle, runtime_mounts, is_elevated, remains, mut notices, missing_folder, ..
                } = *container;
                notices.extend(missing_folder_notice(missing_folder, purpose));
                PreparedSession {
                    config: in_container(EntryMethod::Exited(Box::new(bundle)), OWN_MEMORY_BYTES + MAX_COPIED_BYTES),
                    job: container_job(is_elevated, command),
                    namespace: Some(runtime_mounts),
                    // Its own terminals do not exist yet.
                    terminal_source: TerminalSource::OfNode(host.clone()),
                    notices,
                    remains: Some(remains),
                }
            }
            Self::Container(mut container) => {
                let job =
                    Job { joins_container: !purpose.is_copier(), ..container_job(container.is_elevated, command) };
                if job.joins_container && container.runtime.cgroups.is_frozen(host) {
                    return Err(Error::failed_precondition(
                        "the container is frozen, so a command in it would not run",
                    )
                    .hint("its files can still be read, with: nodescope cp"));
                }
                let memory_limit = memory_limit(host, &container, purpose);
                // The kubelet's probe fails where the folder is missing, and so must its replay.
                if purpose != Purpose::Probe {
                    container.leave_missing_folder();
                }
                let RunningContainer { mut runtime, runtime_mounts, root, uid, missing_folder, .. } = *container;
                // Nobody knows how much a probe needs until it has run, and by then the application could be dead.
                runtime.shares_only_cpu = purpose == Purpose::Probe;
                PreparedSession {
                    config: in_container(EntryMethod::Runtime(Box::new(runtime)), memory_limit),
                    job,
                    namespace: Some(runtime_mounts),
                    terminal_source: TerminalSource::OfContainer { root, uid },
                    notices: Vec::from_iter(missing_folder_notice(missing_folder, purpose)),
                    remains: None,
                }
            }
        };
        prepared.job.like_runtime = purpose == Purpose::Probe;
        if let Some(Terminal { term, .. }) = terminal {
            let plausible = !term.is_empty() && term.bytes().all(|byte| byte.is_ascii_graphic());
            prepared.job.environment.push(("TERM".into(), if plausible { term.into() } else { "xterm".into() }));
            prepared.job.terminal = true;
        }
        Ok(prepared)
    }
}
