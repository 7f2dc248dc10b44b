//! Finds the network namespace of a session's target, waits for it to appear, and notices when it has gone.

use std::{future::pending, sync::Arc, time::Duration};

use nodescope_proto::v1::PodTarget;

use crate::{
    access::sessions::session::Session,
    error::{ErrorKind, Result},
    linux::{namespace::Namespace, proc_handle::ProcHandle},
    pods::{network::TargetNetwork, view::TargetView},
};

/// A starting pod is looked for often at first, to catch its first packets, and seldom if it is stuck.
const MIN_START_POLL: Duration = Duration::from_millis(50);
const MAX_START_POLL: Duration = Duration::from_secs(1);
const GONE_POLL: Duration = Duration::from_secs(1);

async fn view(session: &Session) -> Result<Arc<TargetView>> {
    let node = session.node();
    match session.pod() {
        // A container's restart does not change its pod's network.
        Some(pod) => node.view(Some(PodTarget { container: String::new(), ..pod.clone() })).await,
        // The node's network needs no pod's name, so this does not wait for a frozen runtime.
        None => Ok(Arc::new(TargetView::without_names(&node.host))),
    }
}

pub async fn find(session: &Session) -> Result<TargetNetwork> {
    TargetNetwork::find(&view(session).await?).await?.in_use()
}

/// Waits until a starting pod has its network. The first process of any pod begins in the node's network,
/// so that one is accepted only if the client says that the pod is `on_node_network`.
pub async fn wait_for(session: &Session, on_node_network: bool) -> TargetNetwork {
    let began = tokio::time::Instant::now();
    loop {
        match find(session).await {
            Ok(network) if !network.shares_node || on_node_network => return network,
            _ => tokio::time::sleep((began.elapsed() / 50).clamp(MIN_START_POLL, MAX_START_POLL)).await,
        }
    }
}

/// Returns once the network `inode` is no longer the pod's. An open socket would keep that namespace alive.
pub async fn gone(session: &Session, inode: u64, mut main_process: Option<ProcHandle>) {
    let Some(pod) = session.pod() else { return pending().await };
    loop {
        tokio::time::sleep(GONE_POLL).await;
        if main_process.as_ref().and_then(|main_process| main_process.namespace(Namespace::Net)) != Some(inode) {
            let Ok(view) = view(session).await else { continue };
            // Only its runtime knows the network of a pod that has no process.
            let is_unknown = view.inventory.is_partial && view.inventory.sandbox(pod).is_none();
            match TargetNetwork::find(&view).await.and_then(TargetNetwork::in_use) {
                Ok(found) if found.network.inode == inode => main_process = found.main_process,
                Err(error) if error.kind == ErrorKind::FailedPrecondition && is_unknown => {}
                Err(error) if error.kind == ErrorKind::ResourceExhausted => {}
                _ => return,
            }
        }
    }
}
