//! Starts a session's keeper, and connects the agent to the command's standard streams.

use std::{ffi::OsString, io, os::unix::net::UnixStream, process::Stdio};

use command_fds::{CommandFdExt, FdMapping};
use nodescope_launcher::{
    control,
    sys::{CONTROL_FD, EXTRA_FD},
};
use nodescope_proto::v1::Terminal;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::{
    agent_program::agent_program,
    cgroup,
    destination::Destination,
    enter_container,
    input::{Control, Input},
    keeper,
    output::{Leftovers, Output},
    purpose::Purpose,
    stdio,
};
use crate::{
    blocking::blocking,
    error::{Context, Result},
    linux::host::Host,
};

pub struct SpawnRequest {
    pub session_id: String,
    pub destination: Destination,
    pub purpose: Purpose,
    /// Empty starts a shell.
    pub command: Vec<OsString>,
    pub terminal: Option<Terminal>,
    pub leftovers: Leftovers,
}

/// Waits for the keeper's end. The keeper tidies up by itself, unless it was killed.
async fn tidy_up_after(
    mut keeper: Child,
    host: Host,
    config: keeper::KeeperConfig,
    control: Control,
    gone: CancellationToken,
) {
    let was_killed = !keeper.wait().await.is_ok_and(|status| status.success());
    if was_killed && matches!(config.method, keeper::EntryMethod::Runtime(_)) {
        // Only the launcher can end what runs in the container's cgroups, and removing the session's cgroup kills it.
        control.hang_up();
        tokio::time::sleep(enter_container::LAUNCHER_GRACE).await;
    }
    gone.cancel();
    if let Some(name) = config.cgroup {
        tokio::task::spawn_blocking(move || {
            if matches!(config.method, keeper::EntryMethod::Exited(_)) {
                cgroup::destroy(&host, &cgroup::name_of_container(&name));
            }
            cgroup::destroy(&host, &name);
        });
    }
}

pub async fn start(host: &Host, request: SpawnRequest) -> Result<(Input, Output)> {
    let host = host.clone();
    let (input, output, first_messages) = blocking(move || {
        let prepared = request.destination.prepare(
            &host,
            &request.session_id,
            request.purpose,
            request.command,
            request.terminal.as_ref(),
        )?;
        let first_messages = [control::encode(&prepared.config), control::encode(&prepared.job)];
        let first_messages =
            first_messages.into_iter().collect::<io::Result<Vec<_>>>().context("describe the session")?;
        let (streams, commands_ends) = match &request.terminal {
            Some(terminal) => stdio::terminal(&prepared.terminal_source, terminal.size.unwrap_or_default()),
            None => stdio::pipes(),
        }
        .context("open the session's standard streams")?;
        let (socket, keepers_end) = UnixStream::pair().context("open a control socket")?;
        socket.set_nonblocking(true).context("use the control socket")?;
        let (reports, sender) =
            tokio::net::UnixStream::from_std(socket).context("use the control socket")?.into_split();
        let mut fds = vec![FdMapping { parent_fd: keepers_end.into(), child_fd: CONTROL_FD }];
        fds.extend(prepared.namespace.map(|file| FdMapping { parent_fd: file.into(), child_fd: EXTRA_FD }));

        let [stdin, stdout, stderr] = commands_ends.map(Stdio::from);
        let mut command = std::process::Command::new(agent_program());
        std::os::unix::process::CommandExt::arg0(&mut command, "nodescope-agent");
        command.arg("keep").env_clear().stdin(stdin).stdout(stdout).stderr(stderr);
        command.fd_mappings(fds).map_err(io::Error::other).context("pass the control socket")?;
        let keeper = Command::from(command).spawn().context("start the session's keeper")?;

        let keeper_pid = keeper.id().unwrap_or_default().cast_signed();
        let control = Control::new(sender);
        let keeper_gone = CancellationToken::new();
        tokio::spawn(tidy_up_after(keeper, host, prepared.config, control.clone(), keeper_gone.clone()));
        if let Some(remains) = prepared.remains.clone() {
            // In a task of its own, since nothing reads the output while a slow client holds it up.
            let (control, gone) = (control.clone(), keeper_gone.clone());
            tokio::spawn(
                async move { gone.run_until_cancelled(remains.until_gone()).await.map(|()| control.hang_up()) },
            );
        }
        let input = Input::new(&streams, control.clone(), keeper_gone);
        let output =
            Output::new(streams, reports, control, keeper_pid, request.leftovers, prepared.notices, prepared.remains);
        Ok((input, output, first_messages.concat()))
    })
    .await?;
    // If the keeper has failed already, its report says why.
    let _ = input.control().send(&first_messages).await;
    Ok((input, output))
}
