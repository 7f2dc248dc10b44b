use std::{fs::File, future::pending, sync::Arc, time::Duration};

use nodescope_proto::v1::{
    CaptureEnd, CaptureFinished, CaptureRequest, CaptureResponse, CaptureStart, CaptureStarted, PodTarget,
    capture_request, capture_response::Event as Reply, capture_service_server::CaptureService,
};
use tonic::{Request, Streaming};

use super::{Answer, Handlers, Replies, Sender, first_message, from_gate, leader, no_start, stream};
use crate::{
    capture::{Capture, Settings, transport},
    fault::{Attempt, Kind, Result, blocking},
    node::process::{Leader, Namespace},
    session::{Call, Session},
};

const TARGET_CHECK: Duration = Duration::from_secs(1);

/// Returns once no process of the pod is in `network` any more. An open socket would keep that namespace alive.
async fn target_gone(session: &Session, watched: Option<(&PodTarget, Leader)>, network: &File) {
    let Some((pod, mut current)) = watched else { return pending().await };
    let is_there = |leader: &Leader| {
        leader.process.is_alive() && Namespace::Net.holds(network, leader.process.pid).unwrap_or(false)
    };
    while is_there(&current) {
        tokio::time::sleep(TARGET_CHECK).await;
        if !is_there(&current)
            && let Ok(successor) = leader(session, pod).await
        {
            current = successor;
        }
    }
}

async fn stop_requested(mut requests: Streaming<CaptureRequest>) {
    while let Ok(Some(request)) = requests.message().await {
        if let Some(capture_request::Event::Stop(_)) = request.event {
            return;
        }
    }
    // A client with nothing more to say, such as grpcurl, still wants its packets.
    pending().await
}

async fn run(
    session: Arc<Session>,
    start: CaptureStart,
    requests: Streaming<CaptureRequest>,
    sender: Sender<CaptureResponse>,
) -> Result<()> {
    let reply = |event| sender.send(CaptureResponse { event: Some(event) });
    let agent = session.agent().clone();
    // A container's restart does not change its pod's network.
    let pod = session.pod().map(|pod| PodTarget { container: String::new(), ..pod.clone() });
    let (mut watched, mut shares_node) = (None, false);
    let network = match &pod {
        None => Namespace::Net.open(agent.node.host.pid()).attempting("open the node's network namespace")?,
        Some(pod) => {
            let leader = leader(&session, pod).await?;
            let network;
            (network, shares_node) = leader.shared_namespace(Namespace::Net, &agent.node.host)?;
            if shares_node {
                session.require_node("the pod shares the node's network").await?;
            }
            watched = Some((pod, leader));
            network
        }
    };

    let network = Arc::new(network);
    let (inside, route) = (network.clone(), session.route());
    let opening = blocking(move || {
        let left_out = transport::filter(&agent.node, &agent.addresses, route, &inside);
        let CaptureStart { interfaces, filter, snap_length, count, .. } = start;
        Capture::open(&inside, &Settings { interfaces, filter, left_out, snap_length, count }, &agent.capture_buffers)
    });
    let slow =
        || Kind::Invalid.because("the filter took too long to compile").hint("if it names a host, give an address");
    let mut capture = tokio::time::timeout(Capture::OPEN_DEADLINE, opening).await.map_err(|_| slow())??;
    session.announce();
    reply(Reply::Started(CaptureStarted { session_id: session.entry.id.clone(), snap_length: capture.snap_length() }))
        .await?;
    if shares_node {
        reply(Reply::Notice("the pod shares the node's network, so this is the whole node's traffic".into())).await?;
    }

    let (stopper, mut reason) = (capture.stopper(), CaptureEnd::Count);
    let stop_in_time = async {
        reason = tokio::select! {
            () = stop_requested(requests) => CaptureEnd::Stopped,
            () = tokio::time::sleep(Duration::from_millis(start.duration_ms)), if start.duration_ms > 0 => CaptureEnd::Duration,
            () = target_gone(&session, watched, &network) => CaptureEnd::TargetGone,
        };
        // Stopping does not wait for a slow client, so the capture covers the time that was asked for.
        stopper.stop()?;
        pending::<Result<()>>().await
    };
    let relay = async {
        while let Some((interfaces, packets)) = capture.next().await? {
            for interface in interfaces {
                reply(Reply::Interface(interface)).await?;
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

#[tonic::async_trait]
impl CaptureService for Handlers {
    type CaptureStream = Replies<CaptureResponse>;

    async fn capture(&self, mut request: Request<Streaming<CaptureRequest>>) -> Answer<Self::CaptureStream> {
        let call: Call = from_gate(&mut request)?;
        let mut requests = request.into_inner();
        let first = first_message(&mut requests).await?.and_then(|request| request.event);
        let Some(capture_request::Event::Start(start)) = first else { return Err(no_start()) };
        let filter = Vec::from_iter(Some(start.filter.clone()).filter(|filter| !filter.is_empty()));
        let session = call.authorize(start.target.clone(), filter).await?;
        stream(session, |session, sender| run(session, start, requests, sender))
    }
}
