use nodescope_proto::v1::{ListNamespacesRequest, ListNamespacesResponse, ns_service_server::NsService};
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, report, stream, target};
use crate::{ns, session::Call};

#[tonic::async_trait]
impl NsService for Handlers {
    type ListNamespacesStream = Replies<ListNamespacesResponse>;

    async fn list_namespaces(&self, mut request: Request<ListNamespacesRequest>) -> Answer<Self::ListNamespacesStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let session = call.authorize(request.target.clone(), Vec::new()).await?;
        stream(session, |session, sender| async move {
            let view = target::view_of_namespaces(&session, &sender).await?;
            report::send(session, sender, move |sink| ns::list(&view, sink)).await
        })
    }
}
