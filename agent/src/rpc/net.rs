use std::time::Duration;

use nodescope_proto::v1::{DescribeNetworkRequest, DescribeNetworkResponse, net_service_server::NetService};
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, report, stream, target};
use crate::{fault::Kind, net, session::Call};

const MAX_WINDOW: Duration = Duration::from_secs(60);

#[tonic::async_trait]
impl NetService for Handlers {
    type DescribeNetworkStream = Replies<DescribeNetworkResponse>;

    async fn describe_network(
        &self,
        mut request: Request<DescribeNetworkRequest>,
    ) -> Answer<Self::DescribeNetworkStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let session = call.authorize(request.target.clone(), Vec::new()).await?;
        stream(session, |session, sender| async move {
            let window = Duration::from_millis(request.window_ms.into());
            if window > MAX_WINDOW {
                return Err(Kind::Invalid.because("the window can be at most a minute"));
            }
            let view = target::view_of_namespaces(&session, &sender).await?;
            let network = target::pod_network(&session, &view).await?;
            report::send(session, sender, move |sink| net::describe(&view, network, window, sink)).await
        })
    }
}
