use nodescope_proto::v1::{
    ExamineFilesRequest, ExamineFilesResponse, ExamineNodeRequest, ExamineNodeResponse, ExaminePodRequest,
    ExaminePodResponse, why_service_server::WhyService,
};
use tonic::Request;

use super::handlers::{Answer, Handlers, Replies, stream, unpack};
use crate::features::why;

#[tonic::async_trait]
impl WhyService for Handlers {
    type ExaminePodStream = Replies<ExaminePodResponse>;
    type ExamineFilesStream = Replies<ExamineFilesResponse>;
    type ExamineNodeStream = Replies<ExamineNodeResponse>;

    async fn examine_pod(&self, request: Request<ExaminePodRequest>) -> Answer<Self::ExaminePodStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target, Vec::new()).await?;
        stream(session, why::examine_pod)
    }

    async fn examine_files(&self, request: Request<ExamineFilesRequest>) -> Answer<Self::ExamineFilesStream> {
        let (call, mut request) = unpack(request)?;
        let session = call.authorize(request.target.take(), Vec::new()).await?;
        stream(session, |session, sender| why::examine_files(session, request, sender))
    }

    async fn examine_node(&self, request: Request<ExamineNodeRequest>) -> Answer<Self::ExamineNodeStream> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target, Vec::new()).await?;
        stream(session, why::examine_node)
    }
}
