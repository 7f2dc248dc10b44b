//! The nodescope agent. `docs/architecture.md` has the map.
//!
//! Its layers, each of which imports only those after it: `server`, `rpc`, `features`, `access`, `pods`, `linux`.
//! The other modules serve every layer, and import none.

mod access;
mod blocking;
mod error;
mod features;
#[allow(unsafe_code)]
mod heap;
mod linux;
mod memory;
mod metrics;
mod options;
mod pods;
mod rpc;
mod server;
mod shortage;
mod tasks;
#[cfg(test)]
mod tests;

use std::{io, io::Write, path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;

use crate::{
    features::{
        profiler,
        shell::{agent_program::set_agent_program, keeper},
    },
    options::Command,
};

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    heap::tune();
    // Two workers whatever the node's size: the agent's CPU limit is two, and each thread costs memory.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Idle threads take turns at the recorder's work. With a long timeout, none of a burst's threads would ever end.
    let runtime = runtime.worker_threads(2).thread_keep_alive(Duration::from_secs(1)).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread may be stuck on a hung mount.
    runtime.shutdown_timeout(Duration::from_millis(200));
    outcome
}

/// The whole program: runs the subcommand on the command line.
pub fn run() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => block_on(server::serve::serve(*options)),
        Command::StandBy => block_on(server::on_demand::stand_by()),
        Command::Ping => block_on(server::network::ping()),
        Command::Copy { arguments } => return nodescope_launcher::copy::run(&arguments),
        Command::Profiler { cgroup } => profiler::run(cgroup.as_deref()).map_err(Into::into),
        Command::Keep => keeper::run().map_err(Into::into),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "nodescope-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Serves this machine on one connected socket until it closes, as `serve --inherited-socket` does.
///
/// It changes nothing process-wide, such as signal handlers or the log, so a test can run it beside a client.
/// Shells and copies start `agent_program`, the path of a `nodescope-agent` binary. The first call's path holds for the
/// process.
pub async fn serve_connection(stream: tokio::net::UnixStream, agent_program: PathBuf) -> anyhow::Result<()> {
    set_agent_program(agent_program);
    let Command::Serve(options) = Command::try_parse_from(["nodescope-agent", "serve"])? else {
        anyhow::bail!("`serve` was not parsed as the serve command");
    };
    server::serve::serve_one(stream, &options).await
}
