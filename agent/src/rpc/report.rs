//! What the inspection handlers share: a view of the target, and an answer in batches.

use std::{collections::HashSet, mem, sync::Arc};

use nodescope_proto::batch::Batch;
use prost::Message;

use super::{Sender, client_gone};
use crate::{
    fault::{Fault, Result, blocking},
    node::{Held, Sink, View},
    ns::Network,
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
    let node = &session.agent().node;
    Ok(Arc::new(View { host: node.host.clone(), inventory: node.inventory().await?, pod: session.pod().cloned() }))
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

pub async fn reading<T: Send + 'static>(
    view: &Arc<View>,
    work: impl FnOnce(&View) -> Result<T> + Send + 'static,
) -> Result<T> {
    let view = view.clone();
    blocking(move || work(&view)).await
}

/// Requires the right on the node if a pod's process is in the node's namespace of this kind.
pub async fn require_node_if_shared(session: &Session, view: &View, process: &Held, kind: &str) -> Result<()> {
    let own = process.namespace(kind);
    if view.pod.is_some() && own.is_some() && own == view.host_process()?.namespace(kind) {
        return session.require_node(&format!("the pod shares the node's {kind} namespace")).await;
    }
    Ok(())
}

/// The network namespace of the pod in view, once the caller is known to have the right to it. `None` for a node.
pub async fn pod_network(session: &Session, view: &Arc<View>) -> Result<Option<Network>> {
    if view.pod.is_none() {
        return Ok(None);
    }
    let open = |view: &View| {
        let leader = view.leader()?;
        Ok::<_, Fault>((Network::of(&leader, view.pod_of(&leader))?, Network::of(&view.host_process()?, None)?.inode))
    };
    let (network, of_node) = reading(view, open).await?;
    if network.inode == of_node {
        session.require_node("the pod shares the node's network").await?;
    }
    Ok(Some(network))
}
