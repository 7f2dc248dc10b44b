//! Requires the right on the node where a pod shares one of its namespaces, so that a pod never gives more than it has.

use std::sync::Arc;

use super::sessions::session::Session;
use crate::{
    error::Result,
    linux::{
        namespace::Namespace,
        proc_handle::ProcHandle,
        proc_text::{mask, numbers},
    },
    pods::{
        network::{Network, TargetNetwork},
        view::TargetView,
    },
};

/// Requires the right on the node if a pod's process is in the node's namespace of this kind.
pub async fn require_node_if_shared(
    session: &Session,
    view: &TargetView,
    process: &ProcHandle,
    kind: Namespace,
) -> Result<()> {
    // A process that has ended shows nothing.
    if view.pod.is_some() && process.namespace(kind).is_some() && view.shares(process, kind)? {
        return session.require_node(&format!("the pod shares the node's {} namespace", kind.name())).await;
    }
    Ok(())
}

/// The same for acting on a process: also if it has more than its container, as a setuid one or one of `shell --privileged`.
pub async fn require_node_if_beyond_pod(session: &Session, view: &Arc<TargetView>, process: &ProcHandle) -> Result<()> {
    if view.pod.is_none() {
        return Ok(());
    }
    for kind in [Namespace::Mount, Namespace::Net, Namespace::Pid, Namespace::Ipc] {
        require_node_if_shared(session, view, process, kind).await?;
    }
    let main_processes = view.read(TargetView::main_processes).await?;
    let status = |process: &ProcHandle| process.text("status");
    let is_within = |main: &ProcHandle| {
        let Some((own, of_main)) = status(process).zip(status(main)) else { return false };
        let user = |status: &str| numbers::<u32>(status, "Uid:").nth(1);
        let is_other_user = user(&own) != user(&of_main) && (user(&own) == Some(0) || process.session().is_some());
        ["CapBnd:", "CapPrm:"].iter().all(|set| mask(&own, set) & !mask(&of_main, set) == 0) && !is_other_user
    };
    if main_processes.iter().filter(|main| main.pod_ids == process.pod_ids).any(is_within) {
        return Ok(());
    }
    session.require_node("the process has more rights than its container").await
}

/// Returns `found` if the caller has the right to that network.
pub async fn check_network(session: &Session, found: TargetNetwork) -> Result<TargetNetwork> {
    if found.shares_node {
        session.require_node("the pod shares the node's network").await?;
    }
    Ok(found)
}

/// The network of the pod or node in view, if the caller has the right to it.
pub async fn network(session: &Session, view: &Arc<TargetView>) -> Result<Network> {
    Ok(check_network(session, TargetNetwork::find(view).await?).await?.network)
}

/// The same, but `None` for a node.
pub async fn pod_network(session: &Session, view: &Arc<TargetView>) -> Result<Option<Network>> {
    if view.pod.is_some() { network(session, view).await.map(Some) } else { Ok(None) }
}
