use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use nodescope_proto::v1::{
    CountDropsRequest, CountDropsResponse, DialPeersRequest, DialPeersResponse, DialProtocol, FirewallDrop,
    MeasurePathRequest, MeasurePathResponse, ResolveNameRequest, ResolveNameResponse,
    reach_service_server::ReachService,
};
use tonic::{Request, Streaming};

use super::{Answer, Handlers, Replies, Sender, first_message, from_gate, stream, target, within};
use crate::{
    fault::{Attempt, Kind, Result},
    net::{dial::Dialer, dns, firewall::Counters, resolve::Resolver},
    node::View,
    reach,
    session::{Call, Session},
};

const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PEERS: usize = 64;
/// How long the counters are watched before the client's attempt, to tell which rise without it.
const QUIET_WINDOW: Duration = Duration::from_millis(500);
const MAX_COUNT: Duration = Duration::from_secs(120);
const MAX_DROPS: usize = 32;

fn timeout(milliseconds: u32) -> Result<Duration> {
    within("the timeout", milliseconds, Duration::from_millis(1)..=MAX_TIMEOUT)
}

/// The target's network, once the caller is known to have the right to it.
async fn enter(session: &Session) -> Result<(Arc<View>, Dialer)> {
    let view = target::view(session).await?;
    if let Some(blind_spot) = view.pod.as_ref().and_then(|_| view.blind_spots().pop()) {
        let hint = "test from inside it: nodescope debug -it POD";
        return Err(Kind::Unsuitable.because(format!("{blind_spot}, so it cannot send as the pod does")).hint(hint));
    }
    let network = target::network(session, &view).await?;
    Ok((view, Dialer::new(network.file)))
}

async fn count_drops(
    session: Arc<Session>,
    mut requests: Streaming<CountDropsRequest>,
    sender: Sender<CountDropsResponse>,
) -> Result<()> {
    let (view, dialer) = enter(&session).await?;
    let list = async || {
        let network = dialer.0.clone();
        view.read(move |view| Ok(Counters::list(&view.host, &network))).await
    };
    let earliest = list().await?;
    tokio::time::sleep(QUIET_WINDOW).await;
    let before = list().await?;
    let busy = before.risen_since(&earliest);
    drop(earliest);
    sender.send(CountDropsResponse::default()).await?;
    let _ = tokio::time::timeout(MAX_COUNT, requests.message()).await;
    let after = list().await?;
    let was_busy = |drop: &FirewallDrop| {
        busy.iter()
            .any(|it| (&it.tool, &it.table, &it.chain, &it.rule) == (&drop.tool, &drop.table, &drop.chain, &drop.rule))
    };
    let (busy_drops, drops) = after.risen_since(&before).into_iter().take(MAX_DROPS).partition(was_busy);
    let mut notices = after.failures;
    if after.tools.is_empty() && notices.is_empty() {
        notices.push("the node has neither iptables-save nor nft".into());
    }
    sender.send(CountDropsResponse { drops, busy_drops, notices }).await
}

#[tonic::async_trait]
impl ReachService for Handlers {
    type ResolveNameStream = Replies<ResolveNameResponse>;
    type DialPeersStream = Replies<DialPeersResponse>;
    type MeasurePathStream = Replies<MeasurePathResponse>;
    type CountDropsStream = Replies<CountDropsResponse>;

    async fn resolve_name(&self, mut request: Request<ResolveNameRequest>) -> Answer<Self::ResolveNameStream> {
        let call: Call = from_gate(&mut request)?;
        let ResolveNameRequest { target, name, timeout_ms } = request.into_inner();
        stream(call.authorize(target, vec![name.clone()]).await?, |session, sender| async move {
            if !dns::is_name(&name) {
                return Err(Kind::Invalid.because(format!("{name:?} is not a DNS name")));
            }
            let (timeout, (view, dialer)) = (timeout(timeout_ms)?, enter(&session).await?);
            let lookup = view.read(Resolver::of).await?.look_up(&dialer, &name, timeout).await;
            sender.send(ResolveNameResponse { lookup: Some(lookup) }).await
        })
    }

    async fn dial_peers(&self, mut request: Request<DialPeersRequest>) -> Answer<Self::DialPeersStream> {
        let call: Call = from_gate(&mut request)?;
        let request = request.into_inner();
        let (protocol, DialPeersRequest { target, peers, timeout_ms, .. }) = (request.protocol(), request);
        let detail = [format!("{protocol:?}").to_lowercase()].into_iter().chain(peers.clone()).collect();
        stream(call.authorize(target, detail).await?, |session, sender| async move {
            let peers: Option<Vec<SocketAddr>> = peers.iter().map(|peer| peer.parse().ok()).collect();
            let Some(peers) = peers.filter(|peers| peers.len() <= MAX_PEERS && protocol != DialProtocol::Unspecified)
            else {
                return Err(Kind::Invalid.because(format!("give a protocol, and at most {MAX_PEERS} of ADDRESS:PORT")));
            };
            let (timeout, (_, dialer)) = (timeout(timeout_ms)?, enter(&session).await?);
            sender.send(DialPeersResponse { dials: reach::dial_all(dialer, protocol, peers, timeout).await? }).await
        })
    }

    async fn measure_path(&self, mut request: Request<MeasurePathRequest>) -> Answer<Self::MeasurePathStream> {
        let call: Call = from_gate(&mut request)?;
        let MeasurePathRequest { target, address, timeout_ms } = request.into_inner();
        stream(call.authorize(target, vec![address.clone()]).await?, |session, sender| async move {
            let address: IpAddr = address.parse().map_err(|_| Kind::Invalid.because("that is not an IP address"))?;
            let (timeout, (_, dialer)) = (timeout(timeout_ms)?, enter(&session).await?);
            let path = reach::mtu::measure(&dialer, address, timeout).await.attempting("send an echo request")?;
            sender.send(MeasurePathResponse { path: Some(path) }).await
        })
    }

    async fn count_drops(&self, mut request: Request<Streaming<CountDropsRequest>>) -> Answer<Self::CountDropsStream> {
        let call: Call = from_gate(&mut request)?;
        let mut requests = request.into_inner();
        let target = first_message(&mut requests).await?.and_then(|first| first.target);
        stream(call.authorize(target, Vec::new()).await?, |session, sender| count_drops(session, requests, sender))
    }
}
