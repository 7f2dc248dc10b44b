use nodescope_proto::v1::{
    CountDropsRequest, CountDropsResponse, DialPeersRequest, DialPeersResponse, MeasurePathRequest,
    MeasurePathResponse, ResolveNameRequest, ResolveNameResponse, reach_service_server::ReachService,
};
use tonic::{Request, Streaming};

use super::handlers::{Answer, Handlers, Replies, split_first, stream, unpack};
use crate::features::reach;

#[tonic::async_trait]
impl ReachService for Handlers {
    type ResolveNameStream = Replies<ResolveNameResponse>;
    type DialPeersStream = Replies<DialPeersResponse>;
    type MeasurePathStream = Replies<MeasurePathResponse>;
    type CountDropsStream = Replies<CountDropsResponse>;

    async fn resolve_name(&self, request: Request<ResolveNameRequest>) -> Answer<Self::ResolveNameStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target.clone(), vec![request.name.clone()]).await?;
        stream(session, |session, sender| reach::resolve_name(session, request, sender))
    }

    async fn dial_peers(&self, request: Request<DialPeersRequest>) -> Answer<Self::DialPeersStream> {
        let (call, request) = unpack(request)?;
        let mut detail = vec![format!("{:?}", request.protocol()).to_lowercase()];
        detail.extend(request.peers.clone());
        let session = call.authorize(request.target.clone(), detail).await?;
        stream(session, |session, sender| reach::dial_peers(session, request, sender))
    }

    async fn measure_path(&self, request: Request<MeasurePathRequest>) -> Answer<Self::MeasurePathStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target.clone(), vec![request.address.clone()]).await?;
        stream(session, |session, sender| reach::measure_path(session, request, sender))
    }

    async fn count_drops(&self, request: Request<Streaming<CountDropsRequest>>) -> Answer<Self::CountDropsStream> {
        let (call, requests) = unpack(request)?;
        let (first, requests) = split_first(requests).await?;
        let session = call.authorize(first.and_then(|first| first.target), Vec::new()).await?;
        stream(session, |session, sender| reach::count_drops(session, self.tracer.clone(), requests, sender))
    }
}
