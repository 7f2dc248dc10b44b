use nodescope_proto::v1::{
    DumpJavaThreadsRequest, DumpJavaThreadsResponse, ReadStacksRequest, ReadStacksResponse,
    stacks_service_server::StacksService,
};
use tonic::Request;

use super::handlers::{Answer, Handlers, Replies, pid_if_given, stream, unpack};
use crate::features::stacks;

#[tonic::async_trait]
impl StacksService for Handlers {
    type ReadStacksStream = Replies<ReadStacksResponse>;
    type DumpJavaThreadsStream = Replies<DumpJavaThreadsResponse>;

    async fn read_stacks(&self, request: Request<ReadStacksRequest>) -> Answer<Self::ReadStacksStream> {
        let (call, request) = unpack(request)?;
        let call = call.with_options((!request.may_pause).then(|| "--no-pause".into()));
        let session = call.authorize(request.target.clone(), pid_if_given(request.pid)).await?;
        stream(session, |session, sender| stacks::run(session, request, self.profilers.clone(), sender))
    }

    async fn dump_java_threads(&self, request: Request<DumpJavaThreadsRequest>) -> Answer<Self::DumpJavaThreadsStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target.clone(), pid_if_given(request.pid)).await?;
        stream(session, |session, sender| stacks::java::run(session, request, self.profilers.clone(), sender))
    }
}
