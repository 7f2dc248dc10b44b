//! Reads the logs of a node and of its containers, with no help from the kubelet.
//!
//! A log in files is a series of `segment`s. The `watcher` finds new ones on a thread of its own, so that a slow client
//! misses none, and `follow` passes their `lines` to a format: `container` or `file`.

mod calendar;
pub mod container;
mod file;
mod follow;
mod journal;
pub mod kernel;
mod kubelet_folder;
mod lines;
pub mod range;
mod same_path;
mod segment;
mod stamp;
mod tail;
#[cfg(test)]
mod tests;
mod watcher;

use std::sync::Arc;

use nodescope_proto::v1::{NodeLog, ReadNodeLogRequest, ReadNodeLogResponse, ReadPodLogRequest, ReadPodLogResponse};
use tokio::runtime::Handle;

use self::range::Range;
use crate::{
    access::sessions::session::Session,
    error::{Error, Result},
    features::{batches, streams::Sender},
    memory::MemoryBudget,
};

pub async fn read_node_log(
    session: Arc<Session>,
    request: ReadNodeLogRequest,
    memory: MemoryBudget,
    sender: Sender<ReadNodeLogResponse>,
) -> Result<()> {
    let range = Range::new(request.range)?;
    let node = session.node().clone();
    let runtime = Handle::current();
    batches::send(session, sender, move |sink| match request.log() {
        NodeLog::Kernel => kernel::read(&node.host, range, |pod_ids| runtime.block_on(node.pods.owner(pod_ids)), sink),
        NodeLog::Unit => journal::read(&node.host, &memory, &request.name, range, sink),
        NodeLog::File => file::read(&node.host, &request.name, range, sink),
        NodeLog::Unspecified => Err(Error::invalid_argument("the request names no log that this agent knows")),
    })
    .await
}

pub async fn read_pod_log(
    session: Arc<Session>,
    request: ReadPodLogRequest,
    sender: Sender<ReadPodLogResponse>,
) -> Result<()> {
    let range = Range::new(request.range)?;
    let pod = session.required_pod()?.clone();
    let host = session.node().host.clone();
    batches::send(session, sender, move |sink| container::read(&host, &pod, request.previous, range, sink)).await
}
