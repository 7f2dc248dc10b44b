use std::time::Duration;

use nodescope_proto::v1::{WatchUsageRequest, WatchUsageResponse, top_service_server::TopService};
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, stream, target};
use crate::{fault::Kind, session::Call, top::Sample};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_INTERVAL: Duration = Duration::from_secs(1);

#[tonic::async_trait]
impl TopService for Handlers {
    type WatchUsageStream = Replies<WatchUsageResponse>;

    async fn watch_usage(&self, mut request: Request<WatchUsageRequest>) -> Answer<Self::WatchUsageStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let session = call.authorize(request.target.clone(), Vec::new()).await?;
        stream(session, |session, sender| async move {
            let interval = Duration::from_millis(request.interval_ms.into());
            if !(MIN_INTERVAL..=MAX_INTERVAL).contains(&interval) {
                return Err(Kind::Invalid.because("the interval must be from 100ms to an hour"));
            }
            let mut view = target::view(&session).await?;
            let mut notices = view.blind_spots();
            let mut earlier = view.read(Sample::take).await?;
            tokio::time::sleep(interval.min(FIRST_INTERVAL)).await;
            loop {
                let sample = view.read(Sample::take).await?;
                let answer =
                    WatchUsageResponse { items: sample.since(&earlier, &view), notices: std::mem::take(&mut notices) };
                session.count_out(prost::Message::encoded_len(&answer));
                sender.send(answer).await?;
                if request.once {
                    return Ok(());
                }
                tokio::time::sleep(interval).await;
                (earlier, view) = (sample, target::view(&session).await?);
            }
        })
    }
}
