use nodescope_proto::v1::{ProfileRequest, ProfileResponse, profile_service_server::ProfileService};
use tonic::{Request, Streaming};

use super::handlers::{Answer, Handlers, Replies, pid_if_given, split_first, stream, unpack};
use crate::features::profile;

#[tonic::async_trait]
impl ProfileService for Handlers {
    type ProfileStream = Replies<ProfileResponse>;

    async fn profile(&self, request: Request<Streaming<ProfileRequest>>) -> Answer<Self::ProfileStream> {
        let (call, requests) = unpack(request)?;
        let (first, requests) = split_first(requests).await?;
        let request = first.unwrap_or_default();
        let call = call.with_options(request.off_cpu.then(|| "--off-cpu".into()));
        let session = call.authorize(request.target.clone(), pid_if_given(request.pid)).await?;
        stream(session, |session, sender| profile::run(session, request, self.profilers.clone(), requests, sender))
    }
}
