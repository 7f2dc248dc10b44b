//! Takes a frame apart, down to its TCP segment or UDP datagram, and through the tunnels of pod networks.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket, TcpOptionElement, TcpSlice, TransportSlice, UdpHeaderSlice,
};

use crate::exchange::status;

// pcap's link types.
const BSD_LOOPBACK: [u32; 2] = [0, 108];
const ETHERNET: u32 = 1;
const RAW_IP: [u32; 5] = [12, 14, 101, 228, 229];
const LINUX_COOKED: u32 = 113;
const LINUX_COOKED_2: u32 = 276;

/// IANA's, and Linux's default.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const GENEVE_PORT: u16 = 6081;
const MAX_TUNNELS: usize = 3;
const UDP_HEADER_BYTES: usize = 8;

/// One captured packet.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub time: u64,
    /// Numbers the pod or node that it was captured in. Each has a clock and a loopback of its own.
    pub source: u32,
    pub interface: u32,
    /// pcap's LINKTYPE.
    pub link_type: u32,
    pub data: &'a [u8],
    /// Its length before it was cut to the snap length.
    pub wire_length: u32,
}

/// Where a packet was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub source: u32,
    pub interface: u32,
}

#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub time: u64,
    pub place: Place,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// IPv4's identification, which a copy keeps and a retransmission does not. 0 in IPv6.
    pub ip_id: u16,
    pub payload: &'a [u8],
    /// How much of the payload the snap length cut off.
    pub missing: u32,
}

#[derive(Clone, Copy)]
pub struct TcpHeader {
    pub seq: u32,
    pub ack: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    pub window: u16,
    /// The sender's clock, from the timestamp option. 0 without that.
    pub timestamp: u32,
}

/// How far `one` is after `other`, in sequence numbers, which wrap.
pub fn distance(one: u32, other: u32) -> i32 {
    one.wrapping_sub(other).cast_signed()
}

pub enum Decoded<'a> {
    Tcp(Packet<'a>, TcpHeader),
    Udp(Packet<'a>),
    /// ICMP says that this packet did not arrive. `status` says why.
    Undelivered {
        packet: Packet<'a>,
        is_tcp: bool,
        status: &'static str,
    },
    /// Something that carries no request, such as ARP.
    Other,
    Unreadable,
}

fn tcp_header(tcp: &TcpSlice) -> TcpHeader {
    let timestamp = tcp.options_iterator().map_while(Result::ok).find_map(|option| match option {
        TcpOptionElement::Timestamp(own, _) => Some(own),
        _ => None,
    });
    TcpHeader {
        seq: tcp.sequence_number(),
        ack: tcp.ack().then(|| tcp.acknowledgment_number()),
        syn: tcp.syn(),
        fin: tcp.fin(),
        rst: tcp.rst(),
        window: tcp.window_size(),
        timestamp: timestamp.unwrap_or(0),
    }
}

/// The addresses and the identification.
fn ip_header(sliced: &LaxSlicedPacket) -> Option<(IpAddr, IpAddr, u16)> {
    match sliced.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) => {
            let header = ip.header();
            Some((header.source_addr().into(), header.destination_addr().into(), header.identification()))
        }
        LaxNetSlice::Ipv6(ip) => Some((ip.header().source_addr().into(), ip.header().destination_addr().into(), 0)),
        LaxNetSlice::Arp(_) => None,
    }
}

/// The Ethernet frame inside VXLAN or Geneve.
fn tunnelled(port: u16, payload: &[u8]) -> Option<&[u8]> {
    match payload {
        [flags, _, _, _, _, _, _, _, frame @ ..] if VXLAN_PORTS.contains(&port) && flags & 8 != 0 => Some(frame),
        [option_words @ ..0x40, _, 0x65, 0x58, _, _, _, _, rest @ ..] if port == GENEVE_PORT => {
            rest.get(usize::from(*option_words) * 4..)
        }
        _ => None,
    }
}

impl<'a> Frame<'a> {
    /// Also returns the interface, which a cooked header may name.
    fn link(&self) -> Option<(LaxSlicedPacket<'a>, u32)> {
        let after = |kind: [u8; 2], rest| LaxSlicedPacket::from_ether_type(EtherType(u16::from_be_bytes(kind)), rest);
        let sliced = match (self.link_type, self.data) {
            (ETHERNET, data) => LaxSlicedPacket::from_ethernet(data).ok()?,
            (LINUX_COOKED, data) => after(*data.get(14..)?.first_chunk()?, &data[16..]),
            (LINUX_COOKED_2, data) => {
                let interface = u32::from_be_bytes(*data.get(4..)?.first_chunk()?);
                return Some((after(*data.first_chunk()?, data.get(20..)?), interface));
            }
            (kind, data) if RAW_IP.contains(&kind) => LaxSlicedPacket::from_ip(data).ok()?,
            (kind, data) if BSD_LOOPBACK.contains(&kind) => LaxSlicedPacket::from_ip(data.get(4..)?).ok()?,
            _ => return None,
        };
        Some((sliced, self.interface))
    }

    /// `ports` is the start of a TCP or UDP header.
    fn packet(&self, sliced: &LaxSlicedPacket, place: Place, ports: &[u8], payload: &'a [u8]) -> Option<Packet<'a>> {
        let (from, to, ip_id) = ip_header(sliced)?;
        let [a, b, c, d] = *ports.first_chunk()?;
        // If all of an IP packet is there, only padding was cut off.
        let is_cut = sliced.ip_payload()?.incomplete;
        Some(Packet {
            time: self.time,
            place,
            from: (from, u16::from_be_bytes([a, b])).into(),
            to: (to, u16::from_be_bytes([c, d])).into(),
            ip_id,
            payload,
            missing: if is_cut { self.wire_length.saturating_sub(self.data.len() as u32).min(1 << 20) } else { 0 },
        })
    }

    /// `quoted` is the start of the packet that ICMP is about.
    fn undelivered(&self, place: Place, quoted: &'a [u8], is_port_closed: bool) -> Option<Decoded<'a>> {
        let sliced = LaxSlicedPacket::from_ip(quoted).ok()?;
        let inner = sliced.ip_payload().filter(|inner| [IpNumber::TCP, IpNumber::UDP].contains(&inner.ip_number))?;
        Some(Decoded::Undelivered {
            packet: self.packet(&sliced, place, inner.payload, inner.payload.get(UDP_HEADER_BYTES..)?)?,
            is_tcp: inner.ip_number == IpNumber::TCP,
            status: if is_port_closed { status::REFUSED } else { status::UNREACHABLE },
        })
    }

    fn transport(&self, sliced: &LaxSlicedPacket<'a>, place: Place, tunnels: usize) -> Option<Decoded<'a>> {
        let Some(ip) = sliced.ip_payload() else { return sliced.stop_err.is_none().then_some(Decoded::Other) };
        let inside = |inner: LaxSlicedPacket<'a>| self.transport(&inner, place, tunnels.checked_sub(1)?);
        match &sliced.transport {
            Some(TransportSlice::Tcp(tcp)) => {
                Some(Decoded::Tcp(self.packet(sliced, place, tcp.slice(), tcp.payload())?, tcp_header(tcp)))
            }
            Some(TransportSlice::Udp(udp)) => match tunnelled(udp.destination_port(), udp.payload()) {
                Some(frame) => inside(LaxSlicedPacket::from_ethernet(frame).ok()?),
                None => Some(Decoded::Udp(self.packet(sliced, place, udp.slice(), udp.payload())?)),
            },
            // Code 4 only asks for smaller packets.
            Some(TransportSlice::Icmpv4(icmp)) if icmp.type_u8() == 3 && icmp.code_u8() != 4 => {
                self.undelivered(place, icmp.payload(), icmp.code_u8() == 3).or(Some(Decoded::Other))
            }
            Some(TransportSlice::Icmpv6(icmp)) if icmp.type_u8() == 1 => {
                self.undelivered(place, icmp.payload(), icmp.code_u8() == 4).or(Some(Decoded::Other))
            }
            Some(_) => Some(Decoded::Other),
            // The first fragment of a large DNS answer has its question and its result. The others parse as nothing.
            None if ip.fragmented && ip.ip_number == IpNumber::UDP => {
                let header = UdpHeaderSlice::from_slice(ip.payload).ok();
                let packet =
                    header.and_then(|it| self.packet(sliced, place, it.slice(), &ip.payload[UDP_HEADER_BYTES..]));
                Some(packet.map_or(Decoded::Other, Decoded::Udp))
            }
            None if [IpNumber::TCP, IpNumber::UDP].contains(&ip.ip_number) => None,
            None if [IpNumber::IPV4, IpNumber::IPV6].contains(&ip.ip_number) && !ip.fragmented => {
                inside(LaxSlicedPacket::from_ip(ip.payload).ok()?)
            }
            None => Some(Decoded::Other),
        }
    }

    pub(crate) fn decode(&self) -> Decoded<'a> {
        let Some((sliced, interface)) = self.link() else { return Decoded::Unreadable };
        self.transport(&sliced, Place { source: self.source, interface }, MAX_TUNNELS).unwrap_or(Decoded::Unreadable)
    }
}
