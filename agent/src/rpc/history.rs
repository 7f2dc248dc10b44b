use nodescope_proto::v1::{
    PurgeHistoryRequest, PurgeHistoryResponse, ReadHistoryRequest, ReadHistoryResponse,
    history_service_server::HistoryService,
};
use tonic::{Request, Response};

use super::handlers::{Answer, Handlers, Replies, stream, unpack};
use crate::features::history;

#[tonic::async_trait]
impl HistoryService for Handlers {
    type ReadHistoryStream = Replies<ReadHistoryResponse>;

    async fn read_history(&self, request: Request<ReadHistoryRequest>) -> Answer<Self::ReadHistoryStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target.clone(), Vec::new()).await?;
        stream(session, |session, sender| history::read::run(session, request, self.history.clone(), sender))
    }

    async fn purge_history(&self, request: Request<PurgeHistoryRequest>) -> Answer<PurgeHistoryResponse> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target, Vec::new()).await?;
        session.post_event();
        session.supervise(self.history.purge()).await?;
        Ok(Response::new(PurgeHistoryResponse {}))
    }
}
