use nodescope_proto::v1::{DescribeDiskRequest, DescribeDiskResponse, disk_service_server::DiskService};
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, if_given, report, stream, target};
use crate::{
    disk,
    fault::Kind,
    node::{Namespace, View},
    session::Call,
};

const MAX_SCAN_MS: u32 = 600_000;
const MAX_LARGEST: u32 = 1000;

#[tonic::async_trait]
impl DiskService for Handlers {
    type DescribeDiskStream = Replies<DescribeDiskResponse>;

    async fn describe_disk(&self, mut request: Request<DescribeDiskRequest>) -> Answer<Self::DescribeDiskStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let session = call.authorize(request.target.clone(), if_given(&request.path)).await?;
        stream(session, |session, sender| async move {
            if request.scan_ms > MAX_SCAN_MS || request.largest > MAX_LARGEST {
                return Err(Kind::Invalid.because("a scan can take at most 10 minutes, and give at most 1000 paths"));
            }
            if !request.path.is_empty() && (session.pod().is_some() || !request.path.starts_with('/')) {
                return Err(Kind::Invalid.because("--path takes an absolute path, and a node as the target"));
            }
            let view = target::view_with_notices(&session, &sender).await?;
            let leaders = view.read(View::leaders).await?;
            for leader in &leaders {
                target::require_node_if_shared(&session, &view, leader, Namespace::Mount).await?;
            }
            report::send(session, sender, move |sink| disk::describe(&view, &leaders, &request, sink)).await
        })
    }
}
