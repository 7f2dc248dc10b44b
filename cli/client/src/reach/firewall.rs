//! Tries the failed step again while agents count what their kernels drop and their firewalls discard.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use nodescope_proto::{
    names::FIREWALL_DROP,
    v1::{CountDropsRequest, CountDropsResponse, DialProtocol, FirewallDrop, reach_service_client::ReachServiceClient},
};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{
    drops::{Dropped, TestFlows},
    rule_text::Matches,
    service::Endpoint,
    source,
    source::Source,
};
use crate::{
    connect,
    connect::Agents,
    error::{Error, Result},
    notices::Notices,
    target,
    target::Target,
};

/// Of the addresses that failed, how many are tried again and have their own node looked at.
const MAX_PEERS: usize = 4;
/// For an agent to answer and list its rules.
const DEADLINE: Duration = Duration::from_secs(30);

/// The attempt that failed, and is made again.
#[derive(Debug, PartialEq)]
pub enum Retry {
    /// A name, and the servers that were asked.
    Resolve(String, Vec<IpAddr>),
    Dial(DialProtocol, Vec<SocketAddr>),
    Measure(IpAddr),
}

/// A rule whose counter rose.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Discard {
    /// The node that has the rule.
    pub node: String,
    /// `NAMESPACE/NAME`, for a rule in a pod's own network namespace.
    pub pod: Option<String>,
    /// The rule, and its counter.
    #[serde(flatten)]
    pub rule: FirewallDrop,
    /// Whether it was rising before the test.
    pub busy: bool,
    /// Whether the kernel's drops show that it discarded packets of this test. Where a kernel cannot tell, every rule
    /// that rose is listed, and may have nothing to do with it.
    pub confirmed: bool,
}

struct DropCounter {
    place: Target,
    stop: mpsc::UnboundedSender<CountDropsRequest>,
    answers: Streaming<CountDropsResponse>,
}

impl Retry {
    fn addresses(&self) -> Vec<IpAddr> {
        match self {
            Self::Resolve(_, servers) => servers.clone(),
            Self::Dial(_, peers) => peers.iter().map(SocketAddr::ip).take(MAX_PEERS).collect(),
            Self::Measure(address) => vec![*address],
        }
    }

    /// Whether a rule's own text shows that it discarded other traffic. Little does, because a packet may be
    /// translated or tunnelled on the way, and it may be the reply that is lost.
    pub fn cannot_match(&self, rule: &str, is_service: impl Fn(IpAddr) -> bool) -> bool {
        let matches = Matches::of(rule);
        let host = matches.destination_host();
        let is_other_service = host.is_some_and(|host| is_service(host) && !self.addresses().contains(&host));
        let may_be_tcp = matches!(self, Self::Resolve(..) | Self::Dial(DialProtocol::Tcp, _));
        is_other_service || matches.is_only_for_tcp() && !may_be_tcp
    }

    /// Makes the attempt, and returns what its packets looked like, but for the target's own addresses.
    async fn run(&self, source: &Source, endpoints: &[Endpoint]) -> Result<TestFlows> {
        const ICMP: &[&str] = &["icmp", "icmpv6"];
        match self {
            // A DNS server's address is mostly a Service's, whose endpoints are not known.
            Self::Resolve(name, _) => {
                source.resolve(name).await?;
                Ok(TestFlows { protocols: &["udp", "tcp"], peers: vec![(None, Some(53))], ..Default::default() })
            }
            Self::Dial(protocol, peers) => {
                let peers = &peers[..peers.len().min(MAX_PEERS)];
                let dials = source.dial(*protocol, peers).await?;
                let (protocols, has_ports): (&[&str], _) = match protocol {
                    DialProtocol::Icmp => (ICMP, false),
                    DialProtocol::Udp => (&["udp"], true),
                    _ => (&["tcp"], true),
                };
                let behind = endpoints.iter().map(|endpoint| SocketAddr::new(endpoint.address, endpoint.port));
                let peers = peers.iter().copied().chain(behind);
                Ok(TestFlows {
                    protocols,
                    peers: peers.map(|peer| (Some(peer.ip()), has_ports.then_some(peer.port()))).collect(),
                    own_ports: dials.iter().filter_map(|dial| dial.local_port).collect(),
                    ..Default::default()
                })
            }
            Self::Measure(address) => {
                source.measure(&address.to_string()).await?;
                Ok(TestFlows { protocols: ICMP, peers: vec![(Some(*address), None)], ..Default::default() })
            }
        }
    }
}

/// The network namespaces on the way, in order: the target, its node, and the node and pod of each address.
async fn places(source: &Source, agents: Option<&Agents>, retry: &Retry) -> Vec<Target> {
    let mut places = vec![source.target.clone(), source.target.its_node()];
    if let Some(agents) = agents {
        let list = |address| {
            target::owners::list::<Pod>(&agents.cluster, format!("status.podIP={address},status.phase=Running"))
        };
        let addresses = retry.addresses().into_iter().filter(|address| !address.is_loopback());
        for pod in join_all(addresses.map(list)).await.into_iter().filter_map(|pods| pods.ok()?.pop()) {
            let target = target::pod::target(&pod, None);
            places.push(target.its_node());
            places.extend(pod.spec.is_some_and(|spec| spec.host_network != Some(true)).then_some(target));
        }
    }
    places.iter().enumerate().filter(|(at, place)| !places[..*at].contains(place)).map(|(_, it)| it.clone()).collect()
}

impl DropCounter {
    /// Returns once the agent is counting. It never starts a pod on another node.
    async fn start(source: &Source, agents: Option<&Agents>, place: &Target) -> Result<Self> {
        let channel = match agents.filter(|_| place.location != source.target.location) {
            Some(agents) => {
                connect::channel(agents.installed_stream(place.location.node().unwrap_or_default()).await?).await?
            }
            None => source.channel.clone(),
        };
        let (stop, requests) = mpsc::unbounded_channel();
        let _ = stop.send(CountDropsRequest { target: Some(place.proto.clone()) });
        let call = ReachServiceClient::new(channel).count_drops(UnboundedReceiverStream::new(requests)).await;
        let mut answers = call?.into_inner();
        answers.message().await?;
        Ok(Self { place: place.clone(), stop, answers })
    }

    async fn finish(self, notices: &Notices) -> (Target, CountDropsResponse) {
        let _ = self.stop.send(CountDropsRequest::default());
        let answer = or_notice(notices, &self.place, source::last(self.answers)).await.unwrap_or_default();
        answer.notices.iter().for_each(|notice| notices.info(format_args!("firewall of {}: {notice}", self.place)));
        (self.place, answer)
    }
}

/// What became of the packets of a retry.
#[derive(Default)]
pub struct Losses {
    pub rules: Vec<Discard>,
    pub drops: Vec<Dropped>,
}

impl Losses {
    fn add(&mut self, place: &Target, answer: CountDropsResponse, test: &TestFlows) {
        let node = String::from(place.location.node().unwrap_or_default());
        let pod = place.proto.as_pod().map(|_| place.label());
        let rules = answer.drops.into_iter().map(|rule| (rule, false));
        let rules = rules.chain(answer.busy_drops.into_iter().map(|rule| (rule, true)));
        let kernel = answer.kernel.as_ref();
        let agreeing = rules.filter(|(rule, _)| kernel.is_none_or(|kernel| test.were_dropped_by(rule, kernel)));
        let confirmed = kernel.is_some();
        self.rules.extend(agreeing.map(|(rule, busy)| Discard {
            node: node.clone(),
            pod: pod.clone(),
            rule,
            busy,
            confirmed,
        }));
        // A pod on the node's network shows the node's drops a second time.
        let own = kernel.into_iter().flat_map(|kernel| test.among(kernel));
        let own = own.filter(|(first, _)| first.on_node_network == pod.is_none());
        self.drops.extend(own.map(|(first, packets)| Dropped { node: node.clone(), pod: pod.clone(), first, packets }));
    }
}

async fn or_notice<T>(notices: &Notices, place: &Target, work: impl Future<Output = Result<T>>) -> Option<T> {
    let outcome =
        tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|_| Err(Error::new("its agent is too slow")));
    outcome.inspect_err(|error| notices.info(format_args!("the firewall of {place} is left out: {error}"))).ok()
}

/// Makes the attempt again while the places on its way count. `endpoints` are those behind a Service's address.
pub async fn losses(source: &Source, agents: Option<&Agents>, retry: &Retry, endpoints: &[Endpoint]) -> Result<Losses> {
    let places = places(source, agents, retry).await;
    let start = |place| or_notice(&source.notices, place, DropCounter::start(source, agents, place));
    let counters = Vec::from_iter(join_all(places.iter().map(start)).await.into_iter().flatten());
    let mut losses = Losses::default();
    if counters.is_empty() {
        return Ok(losses);
    }
    let mut test = retry.run(source, endpoints).await?;
    let answers = join_all(counters.into_iter().map(|counter| counter.finish(&source.notices))).await;
    // Any DNS server counts as the test's, and from the node's address so would other pods' masqueraded queries.
    let may_be_masqueraded = !matches!(retry, Retry::Resolve(..));
    let is_home = |place: &Target| *place == source.target || may_be_masqueraded && *place == source.target.its_node();
    let at_home = answers.iter().filter(|(place, _)| is_home(place));
    test.own_addresses = at_home.flat_map(|(_, answer)| &answer.addresses).filter_map(|it| it.parse().ok()).collect();
    answers.into_iter().for_each(|(place, answer)| losses.add(&place, answer, &test));
    // A pod on the node's network shows the node's rules a second time.
    let key = |it: &Discard| (it.node.clone(), it.rule.tool.clone(), it.rule.chain.clone(), it.rule.rule.clone());
    let of_nodes: Vec<_> = losses.rules.iter().filter(|it| it.pod.is_none()).map(key).collect();
    losses.rules.retain(|it| it.pod.is_none() || !of_nodes.contains(&key(it)));
    losses.rules.sort_by_key(|discard| (!discard.confirmed, discard.busy));
    if losses.rules.is_empty() && losses.drops.iter().any(|drop| drop.first.reason == FIREWALL_DROP) {
        source.notices.info(
            "no rule is named: the one that dropped the packets has no counter, or other traffic was dropped too; \
             see the counters with: nodescope net node/NAME",
        );
    }
    Ok(losses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_ruled_out_only_if_it_is_for_another_service_or_protocol() {
        let is_service = |address: IpAddr| address.to_string().starts_with("192.0.2.");
        let ruled_out = |rule| {
            let retry = |protocol| Retry::Dial(protocol, vec!["192.0.2.1:80".parse().unwrap()]);
            [DialProtocol::Tcp, DialProtocol::Udp].map(|protocol| retry(protocol).cannot_match(rule, is_service))
        };
        assert_eq!(ruled_out("-d 192.0.2.2/32 -p udp -j REJECT"), [true, true]);
        assert_eq!(ruled_out("-d 192.0.2.1/32 -p tcp -m tcp --dport 80 -j REJECT"), [false, true]);
        assert_eq!(ruled_out("ip daddr 192.0.2.2 udp dport 53 counter reject"), [true, true]);
        assert_eq!(ruled_out("ip daddr 192.0.2.1 tcp dport 80 counter drop"), [false, true]);
        assert_eq!(ruled_out("meta l4proto tcp counter drop"), [false, true]);
        for rule in [
            "ip daddr != 192.0.2.2 meta l4proto != tcp counter drop",
            "ip daddr { 192.0.2.1, 192.0.2.2 } meta l4proto { tcp, udp } counter drop",
            "log prefix \"not tcp dport 80\" counter drop comment \"ip daddr 192.0.2.2 no\"",
            "! -d 192.0.2.2/32 ! -p tcp -j DROP",
            "-d 192.0.2.0/24 -j DROP",
            "-d 198.51.100.1/32 -p udp -m udp --dport 4789 -j DROP",
            "-m comment --comment \"not -p tcp at all\" -j DROP",
            "policy DROP",
        ] {
            assert_eq!(ruled_out(rule), [false, false], "{rule}");
        }
    }
}
