//! Picks the test's own packets out of those that a kernel dropped, and tells which rule dropped them.

use std::net::IpAddr;

use nodescope_proto::{
    names::FIREWALL_DROP,
    v1::{DropEvent, FirewallDrop, KernelDrops, PacketDrops},
};
use serde::Serialize;

use super::rule_text::Matches;

/// Packets of the test that a kernel dropped in one place, for one reason.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Dropped {
    /// The node whose kernel dropped them.
    pub node: String,
    /// `NAMESPACE/NAME`, if that was in a pod's own network namespace.
    pub pod: Option<String>,
    /// The reason, and the flow of the first.
    #[serde(flatten)]
    pub first: DropEvent,
    /// How many there were.
    pub packets: u64,
}

/// What the packets of the test look like, in either direction.
#[derive(Debug, Default)]
pub struct TestFlows {
    pub protocols: &'static [&'static str],
    /// The target's addresses, and its node's, which take their place in a masqueraded packet.
    pub own_addresses: Vec<IpAddr>,
    /// The addresses that were tried and the endpoints behind them. An absent address or port stands for any.
    pub peers: Vec<(Option<IpAddr>, Option<u16>)>,
    /// The ports that the test sent from. They still tell its packets when their destination has been translated.
    pub own_ports: Vec<u32>,
}

impl TestFlows {
    fn includes(&self, packet: &DropEvent) -> bool {
        type End<'a> = (&'a String, Option<u32>);
        let is_between = |(own, own_port): End, (peer, peer_port): End| {
            let is_tried = |(address, port): &(Option<IpAddr>, Option<u16>)| {
                address.is_none_or(|address| peer.parse() == Ok(address))
                    && port.is_none_or(|port| peer_port == Some(port.into()))
            };
            own.parse().is_ok_and(|own| self.own_addresses.contains(&own))
                && (self.peers.iter().any(is_tried) || own_port.is_some_and(|port| self.own_ports.contains(&port)))
        };
        let source = (&packet.source_address, packet.source_port);
        let destination = (&packet.destination_address, packet.destination_port);
        self.protocols.contains(&packet.protocol.as_str())
            && (is_between(source, destination) || is_between(destination, source))
    }

    /// The test's own drops, with those that differ only in the test's port counted together.
    pub fn among(&self, kernel: &KernelDrops) -> Vec<(DropEvent, u64)> {
        let mut own = Vec::<(DropEvent, u64)>::new();
        for (packet, count) in flows(kernel).filter(|(packet, _)| self.includes(packet)) {
            let key = |it: &DropEvent| (it.reason.clone(), it.source_address.clone(), it.destination_address.clone());
            match own.iter_mut().find(|(known, _)| key(known) == key(packet)) {
                Some((_, total)) => *total += count,
                None => own.push((packet.clone(), count)),
            }
        }
        own
    }

    /// Whether a rule has surely dropped a packet of the test: the firewall dropped one that the rule's text allows,
    /// and the rule's counter rose by more than all other packets that it could have dropped account for.
    pub fn were_dropped_by(&self, rule: &FirewallDrop, kernel: &KernelDrops) -> bool {
        let matches = Matches::of(&rule.rule);
        let candidates = || flows(kernel).filter(|(packet, _)| packet.reason == FIREWALL_DROP && matches.allow(packet));
        let others: u64 = candidates().filter(|(packet, _)| !self.includes(packet)).map(|(_, count)| count).sum();
        candidates().any(|(packet, _)| self.includes(packet))
            && rule.new_packets > others.saturating_add(kernel.unlisted)
    }
}

fn flows(kernel: &KernelDrops) -> impl Iterator<Item = (&DropEvent, u64)> {
    kernel.flows.iter().filter_map(|PacketDrops { first, packets }| Some((first.as_ref()?, *packets)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dropped(reason: &str, source: &str, port: u32, packets: u64) -> PacketDrops {
        let first = DropEvent {
            reason: reason.into(),
            protocol: "tcp".into(),
            source_address: source.into(),
            source_port: Some(40000),
            destination_address: "198.51.100.7".into(),
            destination_port: Some(port),
            ..Default::default()
        };
        PacketDrops { first: Some(first), packets }
    }

    #[test]
    fn a_rule_is_named_only_if_the_reason_the_flow_and_its_counter_agree() {
        let test = TestFlows {
            protocols: &["tcp"],
            own_addresses: vec![[192, 0, 2, 1].into()],
            peers: vec![(Some([198, 51, 100, 7].into()), Some(80))],
            own_ports: Vec::new(),
        };
        let is_named = |rule: &str, new_packets, flows: &[PacketDrops], unlisted| {
            let rule = FirewallDrop { rule: rule.into(), new_packets, ..Default::default() };
            test.were_dropped_by(&rule, &KernelDrops { flows: flows.into(), unlisted })
        };
        let own = dropped(FIREWALL_DROP, "192.0.2.1", 80, 2);
        let both = [own.clone(), dropped(FIREWALL_DROP, "192.0.2.9", 80, 50)];
        assert!(is_named("policy DROP", 2, std::slice::from_ref(&own), 0));
        assert!(is_named("policy DROP", 52, &both, 0));
        assert!(is_named("-s 192.0.2.1/32 -j DROP", 2, &both, 0));
        // Another reason, another flow, a rule for other packets, and counters that other packets explain.
        assert!(!is_named("policy DROP", 2, &[dropped("NO_SOCKET", "192.0.2.1", 80, 2)], 0));
        assert!(!is_named("policy DROP", 2, &[dropped(FIREWALL_DROP, "192.0.2.1", 81, 2)], 0));
        assert!(!is_named("-s 192.0.2.9/32 -j DROP", 50, &both, 0));
        assert!(!is_named("policy DROP", 50, &both, 0));
        assert!(!is_named("policy DROP", 2, &[own], 2));
    }
}
