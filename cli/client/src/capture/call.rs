//! The capture call to one target's agent.

use std::{future::pending, sync::Arc};

use bytes::Bytes;
use nodescope_proto::v1::{
    CaptureFinished, CaptureInterface, CaptureProgress, CaptureRequest, CaptureResponse, CaptureStart, CaptureStarted,
    CaptureStop, PacketBatch, capture_request, capture_response::Event as Reply,
    capture_service_client::CaptureServiceClient,
};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{batch, batch::Batch};
use crate::{
    connect,
    error::{Error, Result, connection_lost},
    fan_out,
};

/// The most that one source has waiting to be merged and written. It is also the most that one batch may hold.
const CREDIT_BYTES: usize = 4 << 20;

type Call = fan_out::Call<Report>;

/// What a call passes on from its agent.
pub enum Report {
    Started { node: String, started: CaptureStarted },
    Interface(CaptureInterface),
    Packets(Batch),
    Progress(CaptureProgress),
    Notice(String),
}

/// The batch's blocks, once they are known to be whole.
fn unpack(batch: PacketBatch) -> Result<Bytes> {
    let damaged =
        || Error::new("the agent sent packets that cannot be read").hint("compare versions with: nodescope version");
    let blocks = match batch.decompressed_length as usize {
        0 => batch.blocks,
        length @ ..=CREDIT_BYTES => {
            let mut blocks = Vec::with_capacity(length);
            let mut decoder = ruzstd::decoding::FrameDecoder::new();
            // The decoder allocates the window that a frame asks for.
            decoder.set_max_window_size(CREDIT_BYTES as u64);
            decoder.decode_all_to_vec(&batch.blocks, &mut blocks).map_err(|_| damaged())?;
            blocks.into()
        }
        _ => return Err(damaged()),
    };
    let framed = batch::packets(&blocks).take_while(|packet| packet.block.ends_with(&packet.block[4..8]));
    if framed.map(|packet| packet.block.len()).sum::<usize>() == blocks.len() { Ok(blocks) } else { Err(damaged()) }
}

/// Makes the call, and reads its first reply.
async fn begin(
    call: &Call,
    requests: mpsc::UnboundedReceiver<CaptureRequest>,
) -> Result<(Report, Streaming<CaptureResponse>)> {
    let channel = call.connect().await?;
    let node = connect::node_name(&call.target, &channel).await?;
    let answer = CaptureServiceClient::new(channel).capture(UnboundedReceiverStream::new(requests)).await?;
    let mut replies = answer.into_inner();
    let Some(Reply::Started(started)) = replies.message().await?.and_then(|reply| reply.event) else {
        return Err(connection_lost("it ended before the capture began"));
    };
    Ok((Report::Started { node, started }, replies))
}

async fn relay(call: &Call, mut replies: Streaming<CaptureResponse>) -> Result<CaptureFinished> {
    let credit = Arc::new(Semaphore::new(CREDIT_BYTES));
    while let Some(reply) = replies.message().await? {
        let report = match reply.event {
            Some(Reply::Interface(interface)) => Report::Interface(interface),
            Some(Reply::Packets(packets)) => {
                let blocks = unpack(packets)?;
                let credit = credit.clone().acquire_many_owned(blocks.len().min(CREDIT_BYTES) as u32).await;
                Report::Packets(Batch::new(call.id, blocks).with_credit(credit.ok()))
            }
            Some(Reply::Progress(progress)) => Report::Progress(progress),
            Some(Reply::Notice(text)) => Report::Notice(text),
            Some(Reply::Finished(finished)) => return Ok(finished),
            Some(Reply::Started(_)) | None => continue,
        };
        call.send(report).await;
    }
    Err(connection_lost("it ended before the capture did"))
}

/// Captures until the agent says that it has finished. Cancellation is passed on to the agent.
///
/// Gives `None` if it was cancelled before it began, or if `is_returning` and the pod did not come back.
pub async fn capture(call: Call, start: CaptureStart, is_returning: bool) -> Result<Option<CaptureFinished>> {
    let stop = call.client.cancellation();
    let (requests, queued) = mpsc::unbounded_channel();
    let request = |event| drop(requests.send(CaptureRequest { event: Some(event) }));
    request(capture_request::Event::Start(start));
    let (started, replies) = tokio::select! {
        biased;
        () = stop.cancelled() => return Ok(None),
        () = call.pod_is_leaving(), if is_returning => return Ok(None),
        begun = begin(&call, queued) => begun?,
    };
    call.send(started).await;
    let pass_on_stop = async {
        stop.cancelled().await;
        request(capture_request::Event::Stop(CaptureStop {}));
        pending().await
    };
    tokio::select! {
        finished = relay(&call, replies) => finished.map(Some),
        never = pass_on_stop => never,
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;
    use crate::{fan_out::CallId, follow::Merge};

    #[test]
    fn a_damaged_or_oversized_batch_is_an_error() {
        let blocks = Batch::of(0, &[(1, b"abc")]).blocks;
        let batch = |blocks, decompressed_length| unpack(PacketBatch { blocks, count: 1, decompressed_length });
        assert_eq!(batch(blocks.clone(), 0).unwrap(), blocks);
        assert!(batch(blocks.slice(..40), 0).is_err());
        assert!(batch(blocks.clone(), 100).is_err());
        assert!(batch(blocks.clone(), u32::MAX).is_err());

        let only_block = ((blocks.len() as u32) << 3 | 1).to_le_bytes();
        let frame =
            |window_log: u8| [b"\x28\xb5\x2f\xfd\0", &[(window_log - 10) << 3][..], &only_block[..3], &blocks].concat();
        assert_eq!(batch(frame(22).into(), 100).unwrap(), blocks);
        assert!(batch(frame(23).into(), 100).is_err());
    }

    /// What is accepted goes through the merge, as the packets of two targets.
    #[test]
    fn fuzz_batches() {
        let blocks = Batch::of(0, &[(1, b"abc"), (3, b"defgh"), (4, &[7; 90])]).blocks;
        let zstd = ruzstd::encoding::compress_to_vec(&blocks[..], ruzstd::encoding::CompressionLevel::Fastest);
        fuzz([&blocks[..], &zstd]).bytes(|bytes| {
            let decompressed_length = if bytes.starts_with(&zstd[..4]) { 4096 } else { 0 };
            let Ok(blocks) = unpack(PacketBatch { blocks: bytes.to_vec().into(), count: 1, decompressed_length })
            else {
                return;
            };
            let mut merge = Merge::default();
            let other = Batch::of(1, &[(2, b"x"), (4, b"y")]);
            let length = blocks.len() + other.blocks.len();
            merge.push(CallId(0), Batch::new(CallId(0), blocks));
            merge.push(CallId(1), other);
            merge.close_all();
            assert_eq!(merge.release().iter().flat_map(Batch::packets).map(|it| it.block.len()).sum::<usize>(), length);
        });
    }
}
