//! Finds the OCI runtime that runs a container, and the settings that its processes have.
//!
//! Entering through that runtime keeps the container's user, capabilities, seccomp filter and LSM label,
//! where `setns` would keep root's power. It needs no daemon, so it works while containerd is frozen.

use std::{
    collections::HashMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use caps::CapSet;
use nodescope_launcher::{supervise::DEFAULT_PATH, sys::EXTRA_FD, toolbox::LAUNCHER};
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    container_cgroups::ContainerCgroups,
    user::{MAX_DATABASE_BYTES, User},
};
use crate::{
    error::{Context, Error, Result},
    linux::{cgroups::pod_ids::PodIds, detached_io, host::Host, namespace::Namespace, proc_handle::ProcHandle},
};

/// How to make the runtime start the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuntimeCall {
    pub program: PathBuf,
    /// The PATH that the runtime has when it is called as usual.
    pub path: OsString,
    pub options: Vec<OsString>,
    /// Where the runtime keeps the state of its containers.
    pub state_root: PathBuf,
    pub container_id: String,
    pub cgroups: ContainerCgroups,
    /// Whether the command shares only the container's CPU, and takes none of its memory or pids.
    pub shares_only_cpu: bool,
    /// The container's `oom_score_adj`.
    pub oom_score: Option<i64>,
    /// The `process` object of the OCI runtime specification.
    pub process: Value,
}

pub struct RunningContainer {
    pub runtime: RuntimeCall,
    pub runtime_mounts: File,
    pub root: File,
    /// The session's user on the node, if that is known.
    pub uid: Option<u32>,
    /// See [`Overrides::is_elevated`].
    pub is_elevated: bool,
    /// Its working folder, if that has been removed.
    pub missing_folder: Option<String>,
}

/// What a session changes of the container's own settings.
#[derive(Clone, Default)]
pub struct Overrides {
    pub user: Option<String>,
    pub privileged: bool,
    /// In place of its working folder.
    pub folder: Option<String>,
}

/// A container's parent process: a containerd shim or CRI-O's conmon.
struct Monitor {
    /// The node's files, as they are in its mount namespace.
    files: Host,
    arguments: Vec<String>,
    folder: PathBuf,
    environment: HashMap<OsString, OsString>,
}

#[derive(Debug, PartialEq, Eq)]
struct Runtime {
    program: PathBuf,
    options: Vec<OsString>,
    state_root: PathBuf,
    bundle: PathBuf,
}

fn unknown_runtime(what: impl std::fmt::Display) -> Error {
    Error::runtime_unusable(format!(
        "the container is run by {what}, and the agent can enter only containers of runc and crun"
    ))
    .hint("a plain `shell` goes by pods/exec there; for more, use `nodescope debug`")
}

/// Looks a runtime up in `path`. It must be one that the agent knows how to call.
pub fn find_runtime(files: &Host, path: &OsStr, program: &Path) -> Result<PathBuf> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // NVIDIA's runtime is a wrapper that passes everything but `create` on to runc or crun.
    if !["runc", "crun", "nvidia-container-runtime"].iter().any(|known| name.contains(known)) {
        return Err(unknown_runtime(program.display()));
    }
    let found = env::split_paths(path).map(|folder| folder.join(program)).find(|file| files.path(file).is_file());
    found.ok_or_else(|| Error::runtime_unusable(format!("the node has no {}", program.display())))
}

impl Monitor {
    /// The values that follow any of `flags`.
    fn values<'a>(&'a self, flags: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.arguments.windows(2).filter(|pair| flags.contains(&pair[0].as_str())).map(|pair| pair[1].as_str())
    }

    fn containerd(&self, id: &str) -> Option<Runtime> {
        // A shim works in its sandbox's bundle, and the pod's other bundles are beside that.
        let bundle = self.folder.parent()?.join(id);
        let settings = fs::read(self.files.path(bundle.join("options.json"))).unwrap_or_default();
        let settings: Value = serde_json::from_slice(&settings).unwrap_or_default();
        let setting = |key: &str| settings[key].as_str().filter(|value| !value.is_empty());
        let state_root =
            Path::new(setting("root").unwrap_or("/run/containerd/runc")).join(self.values(&["-namespace"]).next()?);
        Some(Runtime {
            program: setting("binary_name").unwrap_or("runc").into(),
            options: Vec::new(),
            state_root,
            bundle,
        })
    }

    fn conmon(&self) -> Option<Runtime> {
        let program = self.values(&["-r", "--runtime"]).next()?;
        let bundle = self.values(&["-b", "--bundle"]).next()?;
        let mut state_root = if program.contains("crun") { "/run/crun" } else { "/run/runc" };
        let mut options = Vec::new();
        let mut given = self.values(&["--runtime-arg"]);
        while let Some(option) = given.next() {
            match option.strip_prefix("--root=") {
                Some(root) => state_root = root,
                None if option == "--root" => state_root = given.next()?,
                None => options.push(option.into()),
            }
        }
        Some(Runtime { program: program.into(), options, state_root: state_root.into(), bundle: bundle.into() })
    }

    fn path(&self) -> OsString {
        self.environment.get(OsStr::new("PATH")).cloned().unwrap_or(DEFAULT_PATH.into())
    }

    fn runtime(&self, id: &str) -> Result<Runtime> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let monitor = self.arguments.first().map(|program| name(program.as_ref())).unwrap_or_default();
        let runtime = match monitor.as_str() {
            "containerd-shim-runc-v2" => self.containerd(id),
            "conmon" | "crio-conmon" => self.conmon(),
            _ => None,
        };
        let runtime = runtime.ok_or_else(|| unknown_runtime(format_args!("{monitor:?}")))?;
        Ok(Runtime { program: find_runtime(&self.files, &self.path(), &runtime.program)?, ..runtime })
    }
}

fn ended() -> Error {
    Error::failed_precondition("the target's process ended just now")
}

fn monitor_of(main_process: &ProcHandle) -> Result<(Monitor, File)> {
    let parent_pid = main_process.stat().ok_or_else(ended)?.parent_pid;
    let read = || -> procfs::ProcResult<_> {
        let parent = Process::new(parent_pid.cast_signed())?;
        // A process in a container can call itself anything.
        let trusted = parent.uid()? == 0 && PodIds::of_pid(parent.pid).is_none_or(|ids| ids.container_id.is_none());
        let monitor = Monitor {
            files: Host::MountedAt(format!("/proc/{}/root", parent.pid).into()),
            arguments: parent.cmdline()?,
            folder: parent.cwd()?,
            environment: parent.environ()?,
        };
        Ok((trusted, monitor, parent.open_relative(Namespace::Mount.path())?))
    };
    match read().map_err(std::io::Error::other).context("read the container's parent process")? {
        (true, monitor, mounts) => Ok((monitor, mounts)),
        _ => Err(unknown_runtime("a process that is not the node's own")),
    }
}

fn grant_every_capability(process: &mut Value) -> Result<()> {
    let all = caps::read(None, CapSet::Bounding).map_err(std::io::Error::other).context("read capabilities")?;
    let all: Vec<String> = all.iter().map(ToString::to_string).collect();
    process["capabilities"] =
        json!({"bounding": all, "effective": all, "permitted": all, "inheritable": all, "ambient": all});
    process["noNewPrivileges"] = false.into();
    Ok(())
}

impl Overrides {
    /// Whether the session has more power than the container, or another user's.
    pub fn is_elevated(&self) -> bool {
        self.privileged || self.user.is_some()
    }

    /// Makes a container's `process` into the launcher's. `read` gives a file of the container.
    pub fn apply(&self, process: &mut Value, read: impl Fn(&str) -> Result<Option<String>>) -> Result<()> {
        process["args"] = json!([format!("/proc/self/fd/{EXTRA_FD}/{LAUNCHER}")]);
        process["terminal"] = false.into();
        if let Some(folder) = &self.folder {
            process["cwd"] = folder.as_str().into();
        }
        if let Some(user) = self.user.as_deref().or(self.privileged.then_some("0:0")) {
            let User { uid, gid } = User::resolve(user, read)?;
            process["user"] = json!({"uid": uid, "gid": gid});
        }
        if self.privileged {
            grant_every_capability(process)?;
        }
        Ok(())
    }
}

/// A mount that does not answer counts as being there.
fn is_missing(main_process: &ProcHandle, folder: &str) -> bool {
    let (root, path) = (main_process.root(), folder.to_owned());
    let look = move || root.is_some_and(|root| root.handle(path).is_err_and(|it| it.kind() == ErrorKind::NotFound));
    detached_io::run(format!("{folder} of {}", main_process.pid), look).unwrap_or(false)
}

impl RunningContainer {
    /// Has the session start in `/` if the working folder has been removed, which the runtime would refuse.
    pub fn leave_missing_folder(&mut self) {
        if self.missing_folder.is_some() {
            self.runtime.process["cwd"] = "/".into();
        }
    }

    pub fn find(host: &Host, main_process: &ProcHandle, overrides: &Overrides) -> Result<Self> {
        let container_id = main_process.pod_ids.as_ref().and_then(|ids| ids.container_id.clone()).unwrap_or_default();
        let (monitor, runtime_mounts) = monitor_of(main_process)?;
        let Runtime { program, options, state_root, bundle } = monitor.runtime(&container_id)?;
        let spec = fs::read(monitor.files.path(bundle.join("config.json"))).context("read the container's bundle")?;
        let mut spec: Value = serde_json::from_slice(&spec).context("read the container's bundle")?;
        let process = spec.get_mut("process").filter(|process| process.is_object()).map(Value::take);
        let mut process = process.ok_or_else(|| Error::internal("the container's bundle describes no process"))?;
        let root = main_process.file("root").ok_or_else(ended)?;

        let cgroups = ContainerCgroups::find(host, &main_process.text("cgroup").ok_or_else(ended)?, &container_id);
        if cgroups.is_empty() {
            return Err(Error::failed_precondition("the container's cgroup is not in the node's /sys/fs/cgroup"));
        }

        overrides.apply(&mut process, |path| {
            main_process.root().ok_or_else(ended)?.read_start(main_process.pid, path, MAX_DATABASE_BYTES)
        })?;
        let missing_folder = process["cwd"].as_str().filter(|it| *it != "/" && is_missing(main_process, it));
        let missing_folder = missing_folder.map(String::from);
        // In a user namespace the number means another user on the node. The runtime then sets the owner itself.
        let uid = process["user"]["uid"].as_u64().filter(|_| spec["linux"]["uidMappings"].is_null());
        let runtime = RuntimeCall {
            program,
            path: monitor.path(),
            options,
            state_root,
            container_id,
            cgroups,
            shares_only_cpu: false,
            oom_score: process["oomScoreAdj"].as_i64(),
            process,
        };
        let uid = uid.and_then(|uid| uid.try_into().ok());
        Ok(Self { runtime, runtime_mounts, root, uid, is_elevated: overrides.is_elevated(), missing_folder })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runtime(command_line: &str, files: &[(&str, &str)]) -> Result<Runtime> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(&path[1..]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let monitor = Monitor {
            files: Host::MountedAt(root.path().into()),
            arguments: command_line.split(' ').map(String::from).collect(),
            folder: "/run/k3s/tasks/k8s.io/sandbox".into(),
            environment: [("PATH".into(), "/usr/bin:/var/lib/rancher/bin".into())].into(),
        };
        monitor.runtime("c1")
    }

    const SHIM: &str = "/bin/containerd-shim-runc-v2 -namespace k8s.io -id sandbox";

    #[test]
    fn a_shims_runtime_is_found_in_the_shims_own_path() {
        let options = ("/run/k3s/tasks/k8s.io/c1/options.json", r#"{"systemd_cgroup": true}"#);
        let expected = Runtime {
            program: "/var/lib/rancher/bin/runc".into(),
            options: Vec::new(),
            state_root: "/run/containerd/runc/k8s.io".into(),
            bundle: "/run/k3s/tasks/k8s.io/c1".into(),
        };
        assert_eq!(runtime(SHIM, &[("/var/lib/rancher/bin/runc", ""), options]).unwrap(), expected);
    }

    #[test]
    fn conmon_names_its_runtime_and_bundle() {
        let conmon = "/usr/libexec/crio/conmon -b /run/c1/userdata -c c1 -r /opt/crun --runtime-arg --debug -s";
        for (arguments, state_root) in [
            (" --runtime-arg --root=/run/a", "/run/a"),
            (" --runtime-arg --root --runtime-arg /run/b", "/run/b"),
            ("", "/run/crun"),
        ] {
            let expected = Runtime {
                program: "/opt/crun".into(),
                options: vec!["--debug".into()],
                state_root: state_root.into(),
                bundle: "/run/c1/userdata".into(),
            };
            assert_eq!(runtime(&format!("{conmon}{arguments}"), &[("/opt/crun", "")]).unwrap(), expected);
        }
    }

    #[test]
    fn sandboxed_runtimes_are_refused_by_name() {
        let kata = runtime("/opt/kata/containerd-shim-kata-v2 -namespace k8s.io", &[]).unwrap_err();
        assert!(kata.message.contains("containerd-shim-kata-v2") && kata.hint.is_some());
        let gvisor = runtime(SHIM, &[("/run/k3s/tasks/k8s.io/c1/options.json", r#"{"binary_name": "runsc"}"#)]);
        assert!(gvisor.unwrap_err().message.contains("runsc"));
    }
}
