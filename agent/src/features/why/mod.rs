//! Evidence for `nodescope why`. This measures, and the CLI judges.

mod deadline;
mod kernel;
pub mod kubelet;
mod node;
mod pod;
mod processes;
mod runtime;

use std::sync::Arc;

use nodescope_proto::{
    batch::Batch,
    v1::{ExamineNodeResponse, ExaminePodResponse},
};

use crate::{
    access::{sessions::session::Session, target},
    error::{ErrorKind, Result},
    features::{batches, streams::Sender},
    linux::namespace::Namespace,
    pods::view::TargetView,
};

pub async fn examine_pod(session: Arc<Session>, sender: Sender<ExaminePodResponse>) -> Result<()> {
    let view = session.node().view_of_terminating(session.required_pod()?.clone()).await?;
    let main_processes = view.read(TargetView::main_processes).await?;
    for process in &main_processes {
        target::require_node_if_shared(&session, &view, process, Namespace::Mount).await?;
    }
    let mut notices = view.sandbox_notices();
    let network = target::pod_network(&session, &view).await.unwrap_or_else(|error| {
        // A pod that is not running has no sockets to leave out.
        if error.kind != ErrorKind::FailedPrecondition {
            notices.push(format!("its sockets are left out: {error}"));
        }
        None
    });
    sender.send(ExaminePodResponse::new(Vec::new(), notices)).await?;
    batches::send(session, sender, move |sink| pod::examine(&view, &main_processes, network, sink)).await
}

pub async fn examine_node(session: Arc<Session>, sender: Sender<ExamineNodeResponse>) -> Result<()> {
    let (view, (runtimes, network_fault)) =
        tokio::try_join!(session.node().view_with_stopped(None), runtime::check(session.node()))?;
    batches::send(session, sender, move |sink| node::examine(&view, runtimes, network_fault, sink)).await
}
