//! Interfaces, addresses, routes and neighbours, as `linux/rtnetlink.h` lays them out.

use std::{fs::File, io, net::IpAddr, os::fd::AsRawFd};

use nix::{
    libc,
    libc::{RTM_GETADDR, RTM_GETLINK, RTM_GETNEIGH, RTM_GETNSID, RTM_GETROUTE},
    sys::socket::SockProtocol,
};
use nodescope_proto::v1::{LinkCounters, NetLink, NetNeighbour, NetRoute, NextHop, VethPeer};

use crate::linux::netlink::{Fields, Netlink};

// The sizes of the fixed parts, after which attributes follow.
const LINK: usize = 16;
const ADDRESS: usize = 8;
const ROUTE: usize = 12;
const NEIGHBOUR: usize = 12;
const NEXT_HOP: usize = 8;

const RTA_VIA: u16 = 18;
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;
const ROUTE_KINDS: [&str; 10] =
    ["none", "unicast", "local", "broadcast", "anycast", "multicast", "blackhole", "unreachable", "prohibit", "throw"];
/// By bit. The next, `noarp`, marks entries that need no resolving, which `ip neighbour` hides too.
const NEIGHBOUR_STATES: [(u16, &str); 7] = [
    (1, "incomplete"),
    (2, "reachable"),
    (4, "stale"),
    (8, "delay"),
    (16, "probe"),
    (32, "failed"),
    (128, "permanent"),
];

pub struct Routing(Netlink);

pub struct Link {
    pub shown: NetLink,
    pub master: Option<u32>,
    /// This namespace's number for the one that holds a veth's other end. Absent if it is in this one.
    pub peer_namespace: Option<u32>,
}

fn mac(bytes: Fields) -> String {
    bytes.0.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

fn address(bytes: Fields) -> Option<String> {
    bytes.address().map(|address| address.to_string())
}

fn link(answer: Fields) -> Option<Link> {
    let attribute = |kind| answer.attribute(LINK, kind);
    let number = |kind| attribute(kind)?.u32(0);
    // The counters come in pairs, received and then sent.
    let counters = |side: usize| {
        let counter = |pair: usize| attribute(libc::IFLA_STATS64)?.u64(pair * 16 + side * 8);
        Some(LinkCounters { packets: counter(0)?, bytes: counter(1)?, errors: counter(2)?, drops: counter(3)? })
    };
    let kind =
        attribute(libc::IFLA_LINKINFO).and_then(|info| info.attribute(0, libc::IFLA_INFO_KIND)).map(Fields::text);
    let peer = number(libc::IFLA_LINK).filter(|_| matches!(kind.as_deref(), Some("veth" | "netkit")));
    let shown = NetLink {
        index: answer.u32(4)?,
        name: attribute(libc::IFLA_IFNAME)?.text(),
        kind,
        up: answer.u32(8)? & libc::IFF_LOWER_UP.cast_unsigned() != 0,
        mtu: number(libc::IFLA_MTU)?,
        mac: attribute(libc::IFLA_ADDRESS).map(mac),
        received: counters(0),
        sent: counters(1),
        peer: peer.map(|index| VethPeer { index, ..Default::default() }),
        ..Default::default()
    };
    Some(Link { shown, master: number(libc::IFLA_MASTER), peer_namespace: number(libc::IFLA_LINK_NETNSID) })
}

fn route(answer: Fields, name_of: &impl Fn(u32) -> Option<String>) -> Option<NetRoute> {
    let attribute = |kind| answer.attribute(ROUTE, kind);
    let any = match i32::from(answer.u8(0)?) {
        libc::AF_INET => "0.0.0.0",
        libc::AF_INET6 => "::",
        _ => return None,
    };
    let table = attribute(libc::RTA_TABLE)?.u32(0)?;
    let hop = |fields: Fields, at, interface: Option<u32>| {
        let via = || Some(Fields(fields.attribute(at, RTA_VIA)?.0.get(2..)?));
        let gateway = fields.attribute(at, libc::RTA_GATEWAY).or_else(via).and_then(address);
        NextHop { gateway, interface: interface.and_then(name_of) }
    };
    Some(NetRoute {
        destination: format!("{}/{}", attribute(libc::RTA_DST).and_then(address).unwrap_or(any.into()), answer.u8(1)?),
        kind: (*ROUTE_KINDS.get(usize::from(answer.u8(7)?)).unwrap_or(&"other")).into(),
        next_hops: match attribute(libc::RTA_MULTIPATH) {
            Some(hops) => hops.records(0).map(|one| hop(one, NEXT_HOP, one.u32(4))).collect(),
            None => vec![hop(answer, ROUTE, attribute(libc::RTA_OIF).and_then(|index| index.u32(0)))],
        },
        source: attribute(libc::RTA_PREFSRC).and_then(address),
        metric: attribute(libc::RTA_PRIORITY).and_then(|metric| metric.u32(0)),
        table,
    })
}

impl Routing {
    pub fn open(network: &File) -> io::Result<Self> {
        Netlink::open(network, SockProtocol::NetlinkRoute).map(Self)
    }

    pub fn links(&self) -> io::Result<Vec<Link>> {
        self.0.list(RTM_GETLINK, &[0; LINK], link)
    }

    /// Each address, with its interface's number.
    pub fn addresses(&self) -> io::Result<Vec<(u32, String)>> {
        self.0.list(RTM_GETADDR, &[0; ADDRESS], |answer| {
            let own = answer.attribute(ADDRESS, libc::IFA_LOCAL).or(answer.attribute(ADDRESS, libc::IFA_ADDRESS))?;
            Some((answer.u32(4)?, format!("{}/{}", own.address()?, answer.u8(1)?)))
        })
    }

    /// The same, bare.
    pub fn ip_addresses(&self) -> io::Result<Vec<IpAddr>> {
        Ok(self.addresses()?.iter().filter_map(|(_, address)| address.split('/').next()?.parse().ok()).collect())
    }

    pub fn routes(&self, name_of: &impl Fn(u32) -> Option<String>) -> io::Result<Vec<NetRoute>> {
        let is_shown = |route: &NetRoute| route.table != u32::from(libc::RT_TABLE_LOCAL);
        self.0.list(RTM_GETROUTE, &[0; ROUTE], |answer| route(answer, name_of).filter(is_shown))
    }

    /// The route that the kernel picks for an address, as `ip route get` finds it.
    pub fn route_to(&self, address: IpAddr, name_of: &impl Fn(u32) -> Option<String>) -> Option<NetRoute> {
        let (family, bytes) = match address {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let mut fixed = [0; ROUTE];
        fixed[0] = family as u8;
        fixed[1] = 8 * bytes.len() as u8;
        let header = [4 + bytes.len() as u16, libc::RTA_DST].map(u16::to_ne_bytes).concat();
        self.0.get(RTM_GETROUTE, &[&fixed[..], &header, &bytes].concat(), |answer| route(answer, name_of))
    }

    pub fn neighbours(&self, name_of: &impl Fn(u32) -> Option<String>) -> io::Result<Vec<NetNeighbour>> {
        self.0.list(RTM_GETNEIGH, &[0; NEIGHBOUR], |answer| {
            let state = answer.u16(8)?;
            Some(NetNeighbour {
                address: address(answer.attribute(NEIGHBOUR, libc::NDA_DST)?)?,
                mac: answer.attribute(NEIGHBOUR, libc::NDA_LLADDR).map(mac),
                interface: name_of(answer.u32(4)?),
                state: NEIGHBOUR_STATES.iter().find(|(bit, _)| state & bit != 0)?.1.into(),
            })
        })
    }

    /// This namespace's number for another.
    pub fn number_of(&self, other: &File) -> Option<u32> {
        let header = [8, NETNSA_FD].map(u16::to_ne_bytes).concat();
        let request = [&[0; 4], &header[..], &other.as_raw_fd().to_ne_bytes()].concat();
        self.0.get(RTM_GETNSID, &request, |answer| answer.attribute(4, NETNSA_NSID)?.u32(0))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
        let mut bytes = [[4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened(), value].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    #[test]
    fn fuzz_links_and_routes() {
        let number = |kind| attribute(kind, &[1; 4]);
        let kind = attribute(libc::IFLA_INFO_KIND, b"veth\0");
        let details = [attribute(libc::IFLA_LINKINFO, &kind), attribute(libc::IFLA_STATS64, &[1; 64])].concat();
        let veth = [vec![0; LINK], [libc::IFLA_IFNAME, libc::IFLA_MTU, libc::IFLA_LINK].map(number).concat(), details]
            .concat();
        let hops = attribute(libc::RTA_MULTIPATH, &attribute(0, &[vec![1; 4], attribute(RTA_VIA, &[2; 6])].concat()));
        let multipath =
            [vec![libc::AF_INET as u8; ROUTE], number(libc::RTA_TABLE), number(libc::RTA_DST), hops].concat();
        assert!(link(Fields(&veth)).is_some() && route(Fields(&multipath), &|_| None).is_some());
        fuzz([veth, multipath]).bytes(|bytes| {
            assert!(link(Fields(bytes)).is_none_or(|link| link.shown.name.len() <= 4 * bytes.len()));
            assert!(route(Fields(bytes), &|_| None).is_none_or(|route| route.next_hops.len() <= bytes.len() / 4));
        });
    }
}
