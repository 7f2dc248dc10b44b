//! Describes the network of a node or a pod, and opens sockets in it.

pub mod dial;
pub mod dns;
pub mod firewall;
pub mod resolve;
pub mod resolver_files;
pub mod route;

use std::{
    collections::HashMap,
    fs, io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use firewall::FirewallCounters;
use nodescope_proto::{
    v1,
    v1::{ConntrackUse, DescribeNetworkRequest, DescribeNetworkResponse},
};
use route::{Link, Routing};

use crate::{
    access::{sessions::session::Session, target},
    error::{Context, Error, Result},
    features::{batches, sink::Sink, streams::Sender},
    linux::namespace::in_network,
    pods::{namespaces, network::Network, view::TargetView},
};

/// The longest time for which the firewall's counters are watched.
const MAX_WINDOW: Duration = Duration::from_secs(60);

pub fn conntrack(network: &Network) -> Option<ConntrackUse> {
    let read =
        |name| fs::read_to_string(format!("/proc/sys/net/netfilter/nf_conntrack_{name}")).ok()?.trim().parse().ok();
    in_network(&network.file, || Ok(read("count").zip(read("max"))))
        .ok()?
        .map(|(entries, limit)| ConntrackUse { entries, limit })
}

/// Names the other end of each veth that is in one of `others`, of which the node's own is the first.
fn name_peers(routing: &Routing, links: &mut [Link], own: &Network, others: &[Network]) {
    for (position, other) in others.iter().enumerate() {
        let number = routing.number_of(&other.file);
        let leads_there = |link: &&mut Link| match link.peer_namespace {
            None => other.inode == own.inode,
            known => known == number,
        };
        let mut peers = links.iter_mut().filter(leads_there).filter_map(|link| link.shown.peer.as_mut()).peekable();
        if peers.peek().is_none() {
            continue;
        }
        let theirs = Routing::open(&other.file).and_then(|routing| routing.links()).unwrap_or_default();
        for peer in peers {
            peer.name = theirs.iter().find(|link| link.shown.index == peer.index).map(|link| link.shown.name.clone());
            peer.host = position == 0;
            peer.owner = other.pod.clone();
        }
    }
}

fn read_tables(network: &Network, others: &[Network]) -> io::Result<v1::Network> {
    let routing = Routing::open(&network.file)?;
    let mut links = routing.links()?;
    let addresses = routing.addresses()?;
    name_peers(&routing, &mut links, network, others);
    let names: HashMap<_, _> = links.iter().map(|link| (link.shown.index, link.shown.name.clone())).collect();
    let name_of = |index| names.get(&index).cloned();
    let interface = |Link { shown, master, .. }| v1::NetLink {
        master: master.and_then(name_of),
        addresses: addresses.iter().filter(|(index, _)| *index == shown.index).map(|(_, it)| it.clone()).collect(),
        ..shown
    };
    Ok(v1::Network {
        owner: network.pod.clone(),
        network_namespace: network.inode,
        interfaces: links.into_iter().map(interface).collect(),
        routes: routing.routes(&name_of)?,
        neighbours: routing.neighbours(&name_of)?,
        conntrack: conntrack(network),
        ..Default::default()
    })
}

/// `network` is that of the pod in view, if there is one.
fn describe(
    view: &TargetView,
    network: Option<Network>,
    window: Duration,
    sink: &mut dyn Sink<v1::Network>,
) -> Result<()> {
    // A pod may learn the name of its veth on the node, and nothing of other pods.
    let others = if network.is_some() { vec![Network::of_node(view)?] } else { namespaces::networks(view)? };
    if network.as_ref().is_some_and(|network| network.inode == others[0].inode) {
        sink.notice("the pod shares the node's network, so this is the node's".into());
    }
    let network = network.as_ref().unwrap_or(&others[0]);
    let start = Instant::now();
    let earlier = (!window.is_zero()).then(|| FirewallCounters::list(&view.host, &network.file));
    let mut report = read_tables(network, &others).context("read the network's tables")?;
    report.resolver = resolver_files::config(view)?;
    if let Some(earlier) = earlier {
        while let Some(left) = window.checked_sub(start.elapsed()).filter(|_| !earlier.tools.is_empty()) {
            thread::sleep(left.min(Duration::from_millis(250)));
            sink.flush()?;
        }
        let later = FirewallCounters::list(&view.host, &network.file);
        if later.tools.is_empty() && later.failures.is_empty() {
            sink.notice("the firewall is left out: the node has neither iptables-save nor nft".into());
        }
        report.firewall_drops = later.risen_since(&earlier);
        report.firewall_tools = later.tools;
        later.failures.into_iter().for_each(|failure| sink.notice(failure));
    }
    sink.item(report)
}

pub async fn run(
    session: Arc<Session>,
    request: DescribeNetworkRequest,
    sender: Sender<DescribeNetworkResponse>,
) -> Result<()> {
    let window = Duration::from_millis(request.window_ms.into());
    if window > MAX_WINDOW {
        return Err(Error::invalid_argument("the window can be at most a minute"));
    }
    let view = namespaces::view_with_idle_pods(session.node(), session.pod().cloned()).await?;
    batches::send_notices(&sender, view.sandbox_notices()).await?;
    let network = target::pod_network(&session, &view).await?;
    batches::send(session, sender, move |sink| describe(&view, network, window, sink)).await
}
