use nodescope_proto::v1::{ListSocketsRequest, ListSocketsResponse, sockets_service_server::SocketsService};
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, report, stream, target};
use crate::{session::Call, sockets};

#[tonic::async_trait]
impl SocketsService for Handlers {
    type ListSocketsStream = Replies<ListSocketsResponse>;

    async fn list_sockets(&self, mut request: Request<ListSocketsRequest>) -> Answer<Self::ListSocketsStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let session = call.authorize(request.target.clone(), Vec::new()).await?;
        stream(session, |session, sender| async move {
            let view = target::view_of_namespaces(&session, &sender).await?;
            let network = target::pod_network(&session, &view).await?;
            report::send(session, sender, move |sink| sockets::list(&view, network, &request, sink)).await
        })
    }
}
