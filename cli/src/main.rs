//! The nodescope command. `docs/architecture.md` has the map.

mod args;
mod cluster;
mod commands;
mod connect;
mod error;
#[cfg(test)]
mod manual;
mod objects;
mod output;
mod pods;
mod signals;
mod target;

use std::process::ExitCode;

use args::Cli;
use error::Result;

/// Each target of `top` or `logs -f` holds a connection, and the usual limit is 1,024 descriptors, or 256 on macOS.
#[cfg(unix)]
fn allow_many_connections() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    // The most that macOS takes.
    const WANTED: u64 = 10_240;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|current| current.max(limit.maximum.unwrap_or(WANTED).min(WANTED)));
    let _ = setrlimit(Resource::Nofile, limit);
}

fn run(cli: Cli) -> Result<u8> {
    #[cfg(unix)]
    allow_many_connections();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(pods::temporary::removed_after(cli.command.run(&cli.globals)));
    // A read of standard input or a DNS lookup may never return.
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    commands::completion::answer_shell();
    let cli = match Cli::from_command_line() {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { args::failure_status().into() } else { ExitCode::SUCCESS };
        }
    };
    ExitCode::from(match run(cli) {
        Ok(status) => status,
        Err(error) if error.is_closed_pipe() => 0,
        Err(error) => {
            output::error(&error);
            args::failure_status()
        }
    })
}
