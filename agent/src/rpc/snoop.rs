use nodescope_proto::{
    json::word,
    v1::{
        GetSnoopSupportRequest, GetSnoopSupportResponse, SnoopRequest, SnoopResponse,
        snoop_service_server::SnoopService,
    },
};
use tonic::{Request, Response, Streaming};

use super::handlers::{Answer, Handlers, Replies, detail_if_given, split_first, stream, unpack};
use crate::features::snoop;

#[tonic::async_trait]
impl SnoopService for Handlers {
    type SnoopStream = Replies<SnoopResponse>;

    async fn snoop(&self, request: Request<Streaming<SnoopRequest>>) -> Answer<Self::SnoopStream> {
        let (call, requests) = unpack(request)?;
        let (first, requests) = split_first(requests).await?;
        let request = first.unwrap_or_default();
        let kinds = Vec::from_iter(request.kinds().map(word)).join(",");
        let call = call.with_options(request.reveal.then(|| "--reveal".into()));
        let session = call.authorize(request.target.clone(), detail_if_given(&kinds)).await?;
        stream(session, |session, sender| {
            snoop::run(session, request, self.tracer.clone(), self.snoops.clone(), requests, sender)
        })
    }

    async fn get_snoop_support(&self, _: Request<GetSnoopSupportRequest>) -> Answer<GetSnoopSupportResponse> {
        Ok(Response::new(snoop::support(self.tracer.clone()).await?))
    }
}
