use nodescope_proto::v1::{DumpRequest, DumpResponse, dump_service_server::DumpService};
use tonic::Request;

use super::handlers::{Answer, Handlers, Replies, pid_if_given, stream, unpack};
use crate::features::dump;

#[tonic::async_trait]
impl DumpService for Handlers {
    type DumpStream = Replies<DumpResponse>;

    async fn dump(&self, request: Request<DumpRequest>) -> Answer<Self::DumpStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target.clone(), pid_if_given(request.pid)).await?;
        stream(session, |session, sender| dump::run(session, request, self.profilers.clone(), sender))
    }
}
