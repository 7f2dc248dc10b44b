//! What the inspection handlers share: a view of the target, and an answer in batches.

use std::{collections::HashSet, mem, sync::Arc};

use nodescope_proto::batch::Batch;
use prost::Message;

use super::{Sender, client_gone};
use crate::{
    fault::{Result, blocking},
    node::{Held, Namespace, Network, Sink, TargetNetwork, View, sandbox},
    session::Session,
};

const BATCH_BYTES: usize = 64 << 10;

struct Batches<B: Batch> {
    session: Arc<Session>,
    sender: Sender<B>,
    items: Vec<B::Item>,
    bytes: usize,
    notices: Vec<String>,
    noticed: HashSet<String>,
}

impl<B: Batch> Sink<B::Item> for Batches<B> {
    fn item(&mut self, item: B::Item) -> Result<()> {
        // An empty item still takes its tag and its length.
        self.bytes += item.encoded_len() + 2;
        self.items.push(item);
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    fn notice(&mut self, notice: String) {
        if self.noticed.insert(notice.clone()) {
            self.notices.push(notice);
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.sender.0.is_closed() || self.session.is_over() {
            return Err(client_gone());
        }
        if self.items.is_empty() && self.notices.is_empty() {
            return Ok(());
        }
        self.session.count_out(mem::take(&mut self.bytes));
        self.sender.blocking_send(B::new(mem::take(&mut self.items), mem::take(&mut self.notices)))
    }
}

/// Runs `work` away from the async workers, and sends what it finds, even if it then fails.
pub async fn send<B: Batch<Item: Send>>(
    session: Arc<Session>,
    sender: Sender<B>,
    work: impl FnOnce(&mut dyn Sink<B::Item>) -> Result<()> + Send + 'static,
) -> Result<()> {
    blocking(move || {
        let (items, notices, noticed) = Default::default();
        let mut batches = Batches { session, sender, items, bytes: 0, notices, noticed };
        let outcome = work(&mut batches);
        outcome.and(batches.flush())
    })
    .await
}

/// What the session may see.
pub async fn view(session: &Session) -> Result<Arc<View>> {
    session.agent().node.view(session.pod().cloned()).await
}

/// The same, after telling the client what the node cannot see of it.
pub async fn view_with_notices<B: Batch>(session: &Session, sender: &Sender<B>) -> Result<Arc<View>> {
    let view = view(session).await?;
    let notices = view.blind_spots();
    if !notices.is_empty() {
        sender.send(B::new(Vec::new(), notices)).await?;
    }
    Ok(view)
}

/// The same, for a call that names the owners of namespaces.
pub async fn view_of_namespaces<B: Batch>(session: &Session, sender: &Sender<B>) -> Result<Arc<View>> {
    let mut view = view_with_notices(session, sender).await?;
    if let Some(View { host, inventory, pod: None }) = Arc::get_mut(&mut view) {
        sandbox::claim_idle_namespaces(inventory, host).await?;
    }
    Ok(view)
}

/// Requires the right on the node if a pod's process is in the node's namespace of this kind.
pub async fn require_node_if_shared(session: &Session, view: &View, process: &Held, kind: Namespace) -> Result<()> {
    // A process that has ended shows nothing.
    if view.pod.is_some() && process.namespace(kind).is_some() && view.shares(process, kind)? {
        return session.require_node(&format!("the pod shares the node's {} namespace", kind.name())).await;
    }
    Ok(())
}

/// Passes on a network once the caller is known to have the right to it.
pub async fn permitted(session: &Session, found: TargetNetwork) -> Result<TargetNetwork> {
    if found.shares_node {
        session.require_node("the pod shares the node's network").await?;
    }
    Ok(found)
}

/// The network of the pod or node in view, if the caller has the right to it.
pub async fn network(session: &Session, view: &Arc<View>) -> Result<Network> {
    Ok(permitted(session, TargetNetwork::find(view).await?).await?.network)
}

/// The same, but `None` for a node.
pub async fn pod_network(session: &Session, view: &Arc<View>) -> Result<Option<Network>> {
    if view.pod.is_some() { network(session, view).await.map(Some) } else { Ok(None) }
}
