//! Runs a command on the node or in a container.
//!
//! The agent never enters a target itself. It starts a [`keeper`], a fresh copy of this program, and
//! talks to it over a control socket. Closing that socket, on purpose or by dying, ends the session.

pub mod cgroup;
pub mod container;
mod destination;
pub mod keeper;
mod running;
mod stdio;
mod toolbox;
pub mod user;

use std::{ffi::OsString, os::unix::net::UnixStream, process::Stdio, sync::Arc};

use command_fds::{CommandFdExt, FdMapping};
pub use destination::Destination;
use nodescope_launcher::{
    control,
    sys::{CONTROL_FD, EXTRA_FD},
};
use nodescope_proto::v1::Terminal;
pub use running::{Event, Input, Output};
use tokio::{io::AsyncWriteExt, process::Command};
use tokio_util::sync::CancellationToken;

use crate::{
    fault::{Attempt, Result, blocking},
    node::Host,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    /// The first word of the command.
    First,
    /// The same, with no toolbox, as the container's runtime would start it.
    Bare,
    /// The launcher, with the whole command for its arguments.
    Launcher,
}

pub struct Request {
    pub session_id: String,
    pub destination: Destination,
    pub program: Program,
    /// Empty starts a shell.
    pub command: Vec<OsString>,
    pub terminal: Option<Terminal>,
}

pub async fn start(host: &Host, request: Request) -> Result<(Input, Output)> {
    let host = host.clone();
    let keeper_gone = CancellationToken::new();
    let when_keeper_exits = keeper_gone.clone().drop_guard();
    let bare = request.program == Program::Bare;
    let (control, orders, streams, notice) = blocking(move || {
        let launch = request.destination.prepare(
            &host,
            &request.session_id,
            request.program,
            request.command,
            request.terminal.as_ref(),
        )?;
        let (streams, theirs) = match &request.terminal {
            Some(terminal) => stdio::terminal(&launch.terminals, terminal.size.unwrap_or_default()),
            None => stdio::pipes(),
        }
        .attempting("open the session's standard streams")?;
        let (control, keepers_end) = UnixStream::pair().attempting("open a control socket")?;
        let mut fds = vec![FdMapping { parent_fd: keepers_end.into(), child_fd: CONTROL_FD }];
        fds.extend(launch.namespace.map(|file| FdMapping { parent_fd: file.into(), child_fd: EXTRA_FD }));

        let [stdin, stdout, stderr] = theirs.map(Stdio::from);
        let mut command = std::process::Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, "nodescope-agent");
        command.arg("keep").env_clear().stdin(stdin).stdout(stdout).stderr(stderr);
        command.fd_mappings(fds).map_err(std::io::Error::other).attempting("pass the control socket")?;
        let mut keeper = Command::from(command).spawn().attempting("start the session's keeper")?;
        let cgroup = launch.plan.cgroup.clone();
        tokio::spawn(async move {
            let _ = keeper.wait().await;
            drop(when_keeper_exits);
            // The keeper tidies up by itself, unless it was killed.
            if let Some(name) = cgroup {
                tokio::task::spawn_blocking(move || cgroup::destroy(&host, &name));
            }
        });
        let orders = [control::encode(&launch.plan), control::encode(&launch.job)];
        let orders = orders.into_iter().collect::<std::io::Result<Vec<_>>>().attempting("describe the session")?;
        Ok((control, orders.concat(), streams, launch.notice))
    })
    .await?;

    control.set_nonblocking(true).attempting("use the control socket")?;
    let (reports, mut sender) =
        tokio::net::UnixStream::from_std(control).attempting("use the control socket")?.into_split();
    // If the keeper has failed already, its report says why.
    let _ = sender.write_all(&orders).await;
    Ok(running::split(streams, reports, Arc::new(sender), keeper_gone, notice, bare))
}
