use nodescope_proto::v1::{ListProcessesRequest, ListProcessesResponse, ps_service_server::PsService};
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, report, stream, target};
use crate::{ps, session::Call};

#[tonic::async_trait]
impl PsService for Handlers {
    type ListProcessesStream = Replies<ListProcessesResponse>;

    async fn list_processes(&self, mut request: Request<ListProcessesRequest>) -> Answer<Self::ListProcessesStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let session = call.authorize(request.target.clone(), Vec::new()).await?;
        stream(session, |session, sender| async move {
            let view = target::view_with_notices(&session, &sender).await?;
            report::send(session, sender, move |sink| ps::list(&view, sink)).await
        })
    }
}
