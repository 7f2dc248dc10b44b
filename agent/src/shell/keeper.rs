//! The process that enters a target for one session, and outlives the agent just long enough to end that session.

use std::{
    env,
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{self, Command},
    time::Duration,
};

use command_fds::{CommandFdExt, FdMapping};
use nix::{
    libc,
    poll::PollFlags,
    sched::{CloneFlags, setns, unshare},
};
use nodescope_launcher::{
    control::{self, Report},
    descendants,
    supervise::{self, Waiter},
    sys::{self, CONTROL_FD, EXTRA_FD},
};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::Pid,
};
use serde::{Deserialize, Serialize};

use super::{cgroup, container::RuntimeCall, toolbox};
use crate::{
    fault::{Attempt, Kind, Result},
    node::{Host, Namespace},
};

/// How long the launcher gets to end a container's session by itself. It reaps what it kills.
const LAUNCHER_GRACE: Duration = Duration::from_secs(2);

/// The first message on the control socket.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub host: Host,
    pub way: Way,
    pub cgroup: Option<String>,
    pub toolbox: bool,
    /// The working folder, if it exists.
    pub folder: String,
}

#[derive(Serialize, Deserialize)]
pub enum Way {
    Namespaces,
    Chroot,
    /// The node's namespaces, but the network namespace that was passed.
    GivenNetwork,
    /// Through a container's runtime, which runs in the mount namespace that was passed.
    Runtime(RuntimeCall),
}

fn enter(plan: &Plan, mut given: Option<File>) -> Result<()> {
    let mut namespaces = Vec::new();
    // The mount namespace is last, because it changes what /proc is.
    for kind in [Namespace::Cgroup, Namespace::Ipc, Namespace::Uts, Namespace::Net, Namespace::Mount] {
        let file = match (kind, &plan.way) {
            (Namespace::Mount, Way::Chroot) => continue,
            (Namespace::Mount, Way::Runtime(_)) | (Namespace::Net, Way::GivenNetwork) => given.take(),
            _ if matches!(plan.host, Host::Here) => None,
            _ => Some(kind.open(plan.host.pid()).attempting(format_args!("open the node's {kind:?} namespace"))?),
        };
        namespaces.extend(file.map(|file| (kind, file)));
    }
    for (kind, file) in namespaces {
        setns(file, CloneFlags::empty()).attempting(format_args!("enter the {kind:?} namespace"))?;
    }
    if matches!(plan.way, Way::Chroot) {
        if matches!(plan.host, Host::MountedAt(_)) {
            // What the session mounts then goes with it, and not into the agent's view of the node.
            unshare(CloneFlags::CLONE_NEWNS).attempting("make a mount namespace")?;
        }
        nix::unistd::chroot(plan.host.root()).attempting("chroot, which needs root")?;
    }
    env::set_current_dir("/").attempting("enter the root folder")?;
    let _ = env::set_current_dir(&plan.folder);
    Ok(())
}

/// Has the runtime start the launcher in the container, and stays as the launcher's parent.
fn run_in_container(call: &RuntimeCall, control: &UnixStream, toolbox: OwnedFd) -> Result<()> {
    let waiter = Waiter::new().attempting("wait for signals")?;
    let spawn = || -> io::Result<_> {
        let mut spec = File::from(memfd_create("process.json", MemfdFlags::CLOEXEC)?);
        spec.write_all(call.process.as_bytes())?;
        let mut command = Command::new(&call.program);
        command.args(&call.options).args(["exec", "--detach", "--preserve-fds", "2", "--process"]);
        command.arg(format!("/proc/{}/fd/{}", process::id(), spec.as_raw_fd())).arg(&call.container_id);
        let control = FdMapping { parent_fd: control.try_clone()?.into(), child_fd: CONTROL_FD };
        command
            .fd_mappings(vec![control, FdMapping { parent_fd: toolbox, child_fd: EXTRA_FD }])
            .map_err(io::Error::other)?;
        sys::lead_session(&mut command, false, false);
        let runtime = Pid::from_child(&command.spawn()?);
        supervise::release_stdio()?;
        Ok((runtime, spec))
    };
    let (runtime, _spec) = spawn().attempting(format_args!("run {}", call.program.display()))?;

    let (mut runtime_status, mut launcher_status, mut alone) = (0, 0, false);
    // The launcher reads the socket. This only watches for its end.
    while !alone && !waiter.wait(control, PollFlags::from_bits_retain(libc::POLLRDHUP)).unwrap_or(true) {
        alone = descendants::reap(|pid, status| {
            *(if pid == runtime { &mut runtime_status } else { &mut launcher_status }) =
                descendants::shell_status(status);
        });
    }
    descendants::end_all(LAUNCHER_GRACE);
    match (runtime_status, launcher_status) {
        (0, 0) => Ok(()),
        (0, 129..) => {
            Err(Kind::Unsuitable.because("the session was killed: its container stopped or ran out of memory"))
        }
        _ => {
            Err(Kind::System.because(format!("{} could not start a process in the container", call.program.display())))
        }
    }
}

fn keep(control: &UnixStream, given: Option<File>) -> Result<()> {
    let plan: Plan = control::receive(control).attempting("read the plan")?;
    let sources = plan.toolbox.then(toolbox::Sources::open).transpose().attempting("open the toolbox")?;
    enter(&plan, given)?;
    let _cgroup =
        plan.cgroup.as_deref().map(cgroup::Membership::join).transpose().attempting("make the session's cgroup")?;
    // Built only now, so that its memory is charged to the session.
    let toolbox =
        sources.map(toolbox::Sources::mount).transpose().attempting("mount the toolbox, which needs Linux 5.2")?;
    match (&plan.way, toolbox) {
        (Way::Runtime(call), Some(toolbox)) => run_in_container(call, control, toolbox),
        (Way::Runtime(_), None) => Err(Kind::System.because("a container's session needs the toolbox")),
        (_, toolbox) => supervise::run(control, toolbox.as_ref()).attempting("supervise the command"),
    }
}

pub fn run() -> io::Result<()> {
    let control = UnixStream::from(sys::inherited(CONTROL_FD)?);
    let given = sys::inherited(EXTRA_FD).ok().map(File::from);
    // Otherwise the kernel's short name for this process would be "exe".
    let _ = rustix::thread::set_name(c"nodescope-keep");
    keep(&control, given).or_else(|fault| control::send(&control, &Report::Failed(fault.message)))
}
