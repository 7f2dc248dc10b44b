//! Reads what a firewall rule's own text requires of a packet. What is not understood requires nothing.

use std::{net::IpAddr, ops::RangeInclusive};

use nodescope_proto::v1::DropEvent;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Subnet {
    address: IpAddr,
    prefix: u32,
}

/// What a rule is sure to require.
#[derive(Debug, Default, PartialEq)]
pub struct Matches {
    source: Option<Subnet>,
    destination: Option<Subnet>,
    protocol: Option<&'static str>,
    source_ports: Option<RangeInclusive<u32>>,
    destination_ports: Option<RangeInclusive<u32>>,
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl Subnet {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
        let address = address.parse().ok()?;
        let prefix = prefix.map_or(Some(width(address)), |prefix| prefix.parse().ok())?;
        (prefix <= width(address)).then_some(Self { address, prefix })
    }

    fn contains(self, other: IpAddr) -> bool {
        let difference = match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        difference >= self.prefix
    }
}

fn ports(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once([':', '-']).unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

fn protocol(text: &str) -> Option<&'static str> {
    ["tcp", "udp", "sctp", "icmp"].into_iter().find(|known| *known == text)
}

fn of_iptables(rule: &str) -> Matches {
    // A comment may say anything, and may come before a port.
    let words = Vec::from_iter(rule.split(' ').take_while(|word| !matches!(*word, "--comment" | "-j")));
    let value = |flag| {
        let at = words.iter().position(|word| *word == flag)?;
        words.get(at + 1).copied().filter(|_| at == 0 || words[at - 1] != "!")
    };
    Matches {
        source: value("-s").and_then(Subnet::parse),
        destination: value("-d").and_then(Subnet::parse),
        protocol: value("-p").and_then(protocol),
        source_ports: value("--sport").and_then(ports),
        destination_ports: value("--dport").and_then(ports),
    }
}

fn of_nftables(rule: &str) -> Matches {
    // The counter counts what matches the words before it. Text in quotes may say anything, and so may a set.
    let is_plain = |word: &&str| !matches!(*word, "counter" | "ct" | "set") && !word.contains('"');
    let words = Vec::from_iter(rule.split(' ').take_while(is_plain));
    let value = |headers: &[&str], field| {
        words.windows(3).find(|words| headers.contains(&words[0]) && words[1] == field).map(|words| words[2])
    };
    let by_header = words.windows(2).find_map(|words| match words {
        [name, "dport" | "sport" | "flags" | "type"] | ["l4proto" | "protocol" | "nexthdr", name] => protocol(name),
        _ => None,
    });
    let port = |field| value(&["tcp", "udp", "sctp", "th"], field).and_then(ports);
    Matches {
        source: value(&["ip", "ip6"], "saddr").and_then(Subnet::parse),
        destination: value(&["ip", "ip6"], "daddr").and_then(Subnet::parse),
        protocol: by_header,
        source_ports: port("sport"),
        destination_ports: port("dport"),
    }
}

impl Matches {
    pub fn of(rule: &str) -> Self {
        if rule.starts_with(['-', '!']) { of_iptables(rule) } else { of_nftables(rule) }
    }

    /// The one address that it is for, if it is for only one.
    pub fn destination_host(&self) -> Option<IpAddr> {
        self.destination.filter(|subnet| subnet.prefix == width(subnet.address)).map(|subnet| subnet.address)
    }

    pub fn is_only_for_tcp(&self) -> bool {
        self.protocol == Some("tcp")
    }

    /// Whether nothing in the rule's text rules this packet out.
    pub fn allow(&self, packet: &DropEvent) -> bool {
        let is_in = |subnet: Option<Subnet>, address: &str| {
            subnet.zip(address.parse().ok()).is_none_or(|(subnet, address)| subnet.contains(address))
        };
        let is_among = |ports: &Option<RangeInclusive<u32>>, port: Option<u32>| {
            ports.as_ref().zip(port).is_none_or(|(ports, port)| ports.contains(&port))
        };
        is_in(self.source, &packet.source_address)
            && is_in(self.destination, &packet.destination_address)
            && self.protocol.is_none_or(|protocol| protocol == packet.protocol)
            && is_among(&self.source_ports, packet.source_port)
            && is_among(&self.destination_ports, packet.destination_port)
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    fn packet() -> DropEvent {
        DropEvent {
            protocol: "tcp".into(),
            source_address: "192.0.2.1".into(),
            source_port: Some(40000),
            destination_address: "198.51.100.7".into(),
            destination_port: Some(80),
            ..Default::default()
        }
    }

    #[test]
    fn a_packet_is_ruled_out_only_by_what_the_rule_plainly_says() {
        for rule in [
            "-s 192.0.2.2/32 -j DROP",
            "-d 198.51.101.0/24 -j DROP",
            "-d 2001:db8::/32 -j DROP",
            "-p udp -j DROP",
            "-p tcp -m tcp --dport 81:90 -j REJECT",
            "ip saddr 192.0.3.0/24 counter drop",
            "tcp sport 1-1023 counter drop",
            "udp dport 80 counter reject",
        ] {
            assert!(!Matches::of(rule).allow(&packet()), "{rule}");
        }
        for rule in [
            "-s 192.0.2.0/24 -d 198.51.100.7/32 -p tcp -m tcp --dport 80 -j DROP",
            "! -s 192.0.2.2/32 -p tcp -m tcp ! --dport 81 -j DROP",
            "-m comment --comment \"x --dport 81 -p udp\" -j DROP",
            "-p tcp -m multiport --dports 80,443 -j DROP",
            "ip saddr != 192.0.2.2 tcp dport { 80, 443 } counter drop",
            "ct original ip daddr 203.0.113.1 counter drop",
            "policy DROP",
        ] {
            assert!(Matches::of(rule).allow(&packet()), "{rule}");
        }
    }

    #[test]
    fn fuzz_rules() {
        fuzz([
            "-d 192.0.2.2/32 ! -p tcp -m tcp --dport 1:2 -j DROP",
            "ip saddr 192.0.2.0/24 tcp dport 1-2 counter drop",
        ])
        .text(|rule| {
            assert!(Matches::of(rule).allow(&packet()) || Matches::of(rule) != Matches::default());
            assert_eq!(Matches::of(&format!("-m comment --comment {rule}")), Matches::default());
        });
    }
}
