use std::mem;

use nodescope_proto::v1::{ListProcessesRequest, ListProcessesResponse, ps_service_server::PsService};
use prost::Message;
use tonic::Request;

use super::{Answer, Handlers, Replies, from_gate, stream};
use crate::{fault::blocking, ps, session::Call};

const BATCH_BYTES: usize = 64 << 10;

#[tonic::async_trait]
impl PsService for Handlers {
    type ListProcessesStream = Replies<ListProcessesResponse>;

    async fn list_processes(&self, mut request: Request<ListProcessesRequest>) -> Answer<Self::ListProcessesStream> {
        let call: Call = from_gate(&mut request)?;
        let session = call.authorize(request.into_inner().target, Vec::new()).await?;
        stream(session, |session, sender| async move {
            let inventory = session.agent().node.inventory().await?;
            blocking(move || {
                let send = |processes| {
                    let batch = ListProcessesResponse { processes };
                    session.count_out(batch.encoded_len());
                    sender.blocking_send(batch)
                };
                let (mut batch, mut bytes) = (Vec::new(), 0);
                ps::list(&session.agent().node.host, &inventory, session.pod(), |process| {
                    bytes += process.encoded_len();
                    batch.push(process);
                    if bytes < BATCH_BYTES {
                        return true;
                    }
                    bytes = 0;
                    send(mem::take(&mut batch)).is_ok()
                })?;
                send(batch)
            })
            .await
        })
    }
}
