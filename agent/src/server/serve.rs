//! Starts the agent, serves in the mode that its flags choose, and shuts it down.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::{agent::Agent, local, log, network, on_demand, router};
use crate::{
    error::Error,
    features::{history, shell},
    options::ServeOptions,
};

/// How long clients get to hear that the agent is stopping. The pod's grace period is longer.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

/// containerd 2 leaves the limit at 1,024, and one call on a full node can hold hundreds open.
fn allow_many_descriptors() {
    const WANTED: u64 = 65_536;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED)), hard);
    }
}

/// Serves one connected socket, and sets up nothing for the process as a whole.
pub async fn serve_one(stream: tokio::net::UnixStream, options: &ServeOptions) -> anyhow::Result<()> {
    let agent = Arc::new(Agent::new(options)?);
    let router = router::Router::new(agent).context("cannot build the gRPC services")?;
    local::serve_connected(stream, router).await
}

pub async fn serve(options: ServeOptions) -> anyhow::Result<()> {
    allow_many_descriptors();
    let stdio = if options.stdio { Some(on_demand::Stdio::take().await?) } else { None };
    // The agent of `nodescope --local` shares its standard error with the user's terminal.
    let log = (!options.inherited_socket).then(log::start).transpose()?;
    let agent = Arc::new(Agent::new(&options)?);
    let host = agent.node.host.clone();
    tokio::task::spawn_blocking(move || shell::cgroup::remove_abandoned(&host));
    let router = router::Router::new(agent.clone()).context("cannot build the gRPC services")?;

    let _recorder = history::start(&agent.handlers.history);

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listen = async {
        if let Some(stdio) = stdio {
            return stdio.serve(router).await;
        }
        match &options.socket {
            Some(path) => local::listen(path, router).await,
            None if options.inherited_socket => local::serve_inherited(router).await,
            None => network::listen(&options, router).await,
        }
    };
    let outcome = tokio::select! {
        outcome = listen => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };

    agent.handlers.authorizer.registry.end_all(&Error::shutting_down());
    agent.stopping.cancel();
    agent.connections.close();
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, agent.connections.wait()).await;
    if let Some(log) = log {
        log.flush().await;
    }
    outcome
}
