//! Captures packets in one network namespace.
//!
//! libpcap compiles the filter, so it means what it means in tcpdump. One packet socket serves all interfaces:
//! unlike libpcap's `any` device it keeps each packet's own link header, and unlike a handle for each
//! interface it needs one buffer, tells the direction, and sees interfaces that appear later.

mod blocks;
mod buffer;
mod compress;
mod filter;
mod interfaces;
mod own_traffic;
mod reader;
#[allow(unsafe_code)]
mod ring;

use std::{future::pending, net::IpAddr, sync::Arc, time::Duration};

use futures::TryStreamExt;
use nodescope_proto::v1::{
    CaptureEnd, CaptureFinished, CaptureRequest, CaptureResponse, CaptureStart, CaptureStarted,
    ListCaptureInterfacesResponse, capture_request, capture_response::Event as Reply,
};

use self::{
    compress::Compressor,
    reader::{Capture, CaptureOutput},
};
use crate::{
    access::{sessions::session::Session, target},
    blocking::blocking,
    error::{Error, Result},
    features::{
        pod_network,
        streams::{Requests, Sender},
    },
    memory::MemoryBudget,
    pods::network::TargetNetwork,
};

const MAX_NAMED_INTERFACES: usize = 64;

/// Runs `work`, which compiles a filter.
async fn with_compile_deadline<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let slow =
        || Error::invalid_argument("the filter took too long to compile").hint("if it names a host, give an address");
    tokio::time::timeout(Capture::OPEN_DEADLINE, blocking(work)).await.map_err(|_| slow())?
}

async fn stop_requested(mut requests: Requests<CaptureRequest>) {
    while let Ok(Some(request)) = requests.try_next().await {
        if let Some(capture_request::Event::Stop(_)) = request.event {
            return;
        }
    }
    // A client with nothing more to say, such as grpcurl, still wants its packets.
    pending().await
}

/// `agent_addresses` are those at which clients reach this agent.
pub async fn run(
    session: Arc<Session>,
    start: CaptureStart,
    agent_addresses: Vec<IpAddr>,
    memory: MemoryBudget,
    requests: Requests<CaptureRequest>,
    sender: Sender<CaptureResponse>,
) -> Result<()> {
    let reply = |event| sender.send(CaptureResponse { event: Some(event) });
    if start.interfaces.len() > MAX_NAMED_INTERFACES {
        let error = Error::invalid_argument(format!("at most {MAX_NAMED_INTERFACES} interfaces can be named"));
        return Err(error.hint("name none, and all are captured"));
    }
    let start = Arc::new(start);
    if start.wait_for_network || start.check_only {
        let settings = start.clone();
        with_compile_deadline(move || reader::check(&settings)).await?;
    }
    let network = match *start {
        CaptureStart { check_only: true, .. } => return reply(Reply::Finished(CaptureFinished::default())).await,
        CaptureStart { wait_for_network: true, .. } => pod_network::wait_for(&session, start.on_node_network).await,
        _ => pod_network::find(&session).await?,
    };
    let TargetNetwork { network, main_process, shares_node, .. } = target::check_network(&session, network).await?;

    let node = session.node().clone();
    let inside = network.file;
    let transport = session.transport();
    let settings = start.clone();
    let (mut capture, left_out) = with_compile_deadline(move || {
        let left_out = own_traffic::find(&node, &agent_addresses, transport, &inside);
        Ok((Capture::open(&inside, &settings, left_out.filter().as_deref(), &memory)?, left_out))
    })
    .await?;
    let mut compressor = start.zstd.then(Compressor::new).transpose()?;
    session.post_event();
    reply(Reply::Started(CaptureStarted {
        session_id: session.record.id.clone(),
        snap_length: capture.snap_length(),
        left_out: left_out.plain.join(" or "),
        on_node_network: shares_node || session.pod().is_none(),
    }))
    .await?;
    if left_out.has_api_server {
        reply(Reply::Notice("the API server runs here and relays the capture, so its traffic is left out".into()))
            .await?;
    }
    if shares_node {
        reply(Reply::Notice("the pod shares the node's network, so this is the whole node's traffic".into())).await?;
    }

    let stopper = capture.stopper();
    let mut reason = CaptureEnd::Count;
    let stop_in_time = async {
        reason = tokio::select! {
            () = stop_requested(requests) => CaptureEnd::Stopped,
            () = tokio::time::sleep(Duration::from_millis(start.duration_ms)), if start.duration_ms > 0 => CaptureEnd::Duration,
            () = pod_network::gone(&session, network.inode, main_process) => CaptureEnd::TargetGone,
        };
        // Stopping does not wait for a slow client, so the capture covers the time that was asked for.
        stopper.stop()?;
        pending::<Result<()>>().await
    };
    let relay = async {
        while let Some(output) = capture.next().await? {
            let (interfaces, mut packets) = match output {
                CaptureOutput::Packets(interfaces, packets) => (interfaces, packets),
                CaptureOutput::Progress(progress) => {
                    reply(Reply::Progress(progress)).await?;
                    continue;
                }
            };
            for interface in interfaces {
                reply(Reply::Interface(interface)).await?;
            }
            if let Some(compressor) = &mut compressor {
                compressor.shrink(&mut packets)?;
            }
            session.count_out(packets.blocks.len());
            reply(Reply::Packets(packets)).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = relay => outcome?,
        outcome = stop_in_time => outcome?,
    }
    let (captured, dropped) = capture.totals()?;
    drop((capture, stopper));
    reply(Reply::Finished(CaptureFinished { captured, dropped, reason: reason.into() })).await
}

pub async fn list_interfaces(session: &Session) -> Result<ListCaptureInterfacesResponse> {
    let network = target::check_network(session, pod_network::find(session).await?).await?.network.file;
    let listed = blocking(move || interfaces::list(&network)).await?;
    Ok(ListCaptureInterfacesResponse { interfaces: listed.into_iter().map(Into::into).collect() })
}
