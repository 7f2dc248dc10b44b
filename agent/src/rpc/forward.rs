use nodescope_proto::v1::{ForwardRequest, ForwardResponse, forward_request, forward_service_server::ForwardService};
use tonic::{Request, Status, Streaming};

use super::handlers::{Answer, Handlers, Replies, missing_start, split_first, stream, unpack};
use crate::features::forward;

const MAX_PORTS: usize = 64;

#[tonic::async_trait]
impl ForwardService for Handlers {
    type ForwardStream = Replies<ForwardResponse>;

    async fn forward(&self, request: Request<Streaming<ForwardRequest>>) -> Answer<Self::ForwardStream> {
        let (call, requests) = unpack(request)?;
        let (first, requests) = split_first(requests).await?;
        let Some(forward_request::Event::Start(start)) = first.and_then(|first| first.event) else {
            return Err(missing_start());
        };
        if start.ports.len() > MAX_PORTS {
            return Err(Status::invalid_argument(format!("one call forwards at most {MAX_PORTS} ports")));
        }
        let session = call.authorize(start.target, start.ports.iter().map(u32::to_string).collect()).await?;
        stream(session, |session, sender| forward::run(session, start.ports, self.memory.clone(), requests, sender))
    }
}
