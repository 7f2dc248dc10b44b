use std::sync::Arc;

use nodescope_proto::{
    batch::Batch,
    v1::{
        ExamineNodeRequest, ExamineNodeResponse, ExaminePodRequest, ExaminePodResponse, Target,
        why_service_server::WhyService,
    },
};
use tonic::{Request, Status};

use super::{Answer, Handlers, Replies, from_gate, report, stream, target};
use crate::{
    fault::{Kind, Result, blocking},
    node::{Namespace, View, kubelet_files},
    session::{Call, Session},
    why,
};

/// The runtime forgets a pod whose containers have stopped, while its volumes may still be mounted.
async fn view_with_stopped_pods(session: &Session) -> Result<Arc<View>> {
    let (node, pod) = (&session.agent().node, session.pod().cloned());
    let (host, mut inventory) = (node.host.clone(), node.inventory().await?);
    blocking(move || {
        if pod.as_ref().is_some_and(|pod| inventory.matching(pod).is_err()) {
            inventory.fill_in(kubelet_files::inventory(&host)?);
        }
        Ok(Arc::new(View { host, inventory, pod }))
    })
    .await
}

#[tonic::async_trait]
impl WhyService for Handlers {
    type ExaminePodStream = Replies<ExaminePodResponse>;
    type ExamineNodeStream = Replies<ExamineNodeResponse>;

    async fn examine_pod(&self, mut request: Request<ExaminePodRequest>) -> Answer<Self::ExaminePodStream> {
        let call: Call = from_gate(&mut request)?;
        let target = request.into_inner().target;
        if !target.as_ref().and_then(Target::as_pod).is_some_and(|pod| pod.container.is_empty()) {
            return Err(Status::invalid_argument("the target must be a whole pod"));
        }
        stream(call.authorize(target, Vec::new()).await?, |session, sender| async move {
            let view = view_with_stopped_pods(&session).await?;
            let (leaders, mut notices) = (view.read(View::leaders).await?, view.blind_spots());
            for leader in &leaders {
                target::require_node_if_shared(&session, &view, leader, Namespace::Mount).await?;
            }
            let network = target::pod_network(&session, &view).await.unwrap_or_else(|fault| {
                notices.extend((fault.kind != Kind::Unsuitable).then(|| format!("its sockets are left out: {fault}")));
                None
            });
            sender.send(ExaminePodResponse::new(Vec::new(), notices)).await?;
            report::send(session, sender, move |sink| why::pod::examine(&view, &leaders, network, sink)).await
        })
    }

    async fn examine_node(&self, mut request: Request<ExamineNodeRequest>) -> Answer<Self::ExamineNodeStream> {
        let call: Call = from_gate(&mut request)?;
        let target = request.into_inner().target;
        // Otherwise `inspect` on any pod would show the node.
        if target.as_ref().and_then(Target::as_pod).is_some() {
            return Err(Status::invalid_argument("the target must be the node"));
        }
        stream(call.authorize(target, Vec::new()).await?, |session, sender| async move {
            let (view, runtimes) =
                tokio::try_join!(target::view(&session), why::runtime::check(&session.agent().node))?;
            report::send(session, sender, move |sink| why::node::examine(&view, runtimes, sink)).await
        })
    }
}
