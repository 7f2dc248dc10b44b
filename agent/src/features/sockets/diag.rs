//! The kernel's socket diagnostics, as `linux/inet_diag.h` and `linux/unix_diag.h` lay them out.

use std::{fs::File, io, net::IpAddr};

use nix::{
    libc::{AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, IPPROTO_UDP},
    sys::socket::SockProtocol,
};
use nodescope_proto::{
    json::from_bytes,
    v1::{Socket, SocketProtocol, SocketState},
};

use crate::linux::netlink::{Fields, Netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Later bits stand for half-open and merely bound sockets, which the kernel reports under the earlier states.
const ALL_STATES: u32 = 0xfff;
const INET_REQUEST_BYTES: usize = 56;
const INET_ANSWER_BYTES: usize = 72;
const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_SKV6ONLY: u16 = 11;
const TCPI_LAST_DATA_SENT: usize = 44;
const TCPI_LAST_DATA_RECV: usize = 52;
const TCPI_RTT: usize = 68;
const TCPI_TOTAL_RETRANS: usize = 100;
const TCPI_DATA_SEGS_IN: usize = 152;
const TCPI_DATA_SEGS_OUT: usize = 156;
const UNIX_ANSWER_BYTES: usize = 16;
const UNIX_SHOW_NAME_PEER_AND_QUEUES: u32 = 0x15;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_PEER: u16 = 2;
const UNIX_DIAG_RQLEN: u16 = 4;

/// For a listener, the kernel gives the backlog in place of the send queue.
fn with_queues(protocol: SocketProtocol, state: u8, receive_queue: u32, second: u32) -> Socket {
    let listens = i32::from(state) == SocketState::Listen as i32;
    let (send_queue, backlog) = if listens { (0, Some(second)) } else { (second, None) };
    Socket { protocol: protocol.into(), state: state.into(), receive_queue, send_queue, backlog, ..Default::default() }
}

fn unanswered_milliseconds(info: Fields) -> Option<u32> {
    let (since_received, since_sent) = (info.u32(TCPI_LAST_DATA_RECV)?, info.u32(TCPI_LAST_DATA_SENT)?);
    // Both times start when the connection does, and are equal for an answer within one tick of the kernel's clock.
    let received_last = since_received < since_sent || info.u32(TCPI_DATA_SEGS_OUT)? == 0;
    (received_last && info.u32(TCPI_DATA_SEGS_IN)? > 0).then_some(since_received)
}

fn inet(protocol: SocketProtocol, answer: Fields) -> Option<Socket> {
    let is_v4 = i32::from(answer.u8(0)?) == AF_INET;
    let address =
        |at| if is_v4 { answer.array::<4>(at).map(IpAddr::from) } else { answer.array::<16>(at).map(IpAddr::from) };
    let port = |at| answer.array(at).map(|port| u32::from(u16::from_be_bytes(port)));
    let peer_port = port(6).filter(|&port| port != 0);
    let info = answer.attribute(INET_ANSWER_BYTES, INET_DIAG_INFO).filter(|_| peer_port.is_some());
    Some(Socket {
        local_address: Some(address(8)?.to_string()),
        local_port: port(4),
        peer_address: peer_port.and(address(24)).map(|address| address.to_string()),
        peer_port,
        rtt_microseconds: info.and_then(|info| info.u32(TCPI_RTT)),
        retransmissions: info.and_then(|info| info.u32(TCPI_TOTAL_RETRANS)),
        unanswered_milliseconds: info.and_then(unanswered_milliseconds),
        ipv6_only: answer.attribute(INET_ANSWER_BYTES, INET_DIAG_SKV6ONLY).and_then(|only| Some(only.u8(0)? != 0)),
        inode: answer.u32(68)?.into(),
        ..with_queues(protocol, answer.u8(1)?, answer.u32(56)?, answer.u32(60)?)
    })
}

fn unix(answer: Fields) -> Option<Socket> {
    let attribute = |kind| answer.attribute(UNIX_ANSWER_BYTES, kind);
    let name = |name: Fields| match name.0 {
        [0, rest @ ..] => format!("@{}", from_bytes(rest).replace('\0', "@")),
        _ => name.text(),
    };
    let queue = |at| attribute(UNIX_DIAG_RQLEN).and_then(|queues| queues.u32(at)).unwrap_or(0);
    Some(Socket {
        local_address: attribute(UNIX_DIAG_NAME).map(name),
        peer_inode: attribute(UNIX_DIAG_PEER).and_then(|peer| peer.u32(0)).filter(|&peer| peer != 0).map(u64::from),
        inode: answer.u32(4)?.into(),
        ..with_queues(SocketProtocol::Unix, answer.u8(2)?, queue(0), queue(4))
    })
}

/// The TCP sockets of a network namespace whose peer has this port. The kernel picks them, so many others cost little.
pub fn connected_to(network: &File, port: u16) -> io::Result<Vec<Socket>> {
    const PEER_PORT: std::ops::Range<usize> = 10..12;
    let netlink = Netlink::open(network, SockProtocol::NetlinkSockDiag)?;
    let mut sockets = Vec::new();
    for family in [AF_INET, AF_INET6] {
        let mut request = [[family as u8, IPPROTO_TCP as u8, 0, 0], ALL_STATES.to_ne_bytes()].concat();
        request.resize(INET_REQUEST_BYTES, 0);
        request[PEER_PORT].copy_from_slice(&port.to_be_bytes());
        sockets.extend(netlink.list(SOCK_DIAG_BY_FAMILY, &request, |answer| inet(SocketProtocol::Tcp, answer))?);
    }
    Ok(sockets)
}

/// Gives `each` the sockets of one protocol in a network namespace, until it returns false.
pub fn dump(network: &File, protocol: SocketProtocol, mut each: impl FnMut(Socket) -> bool) -> io::Result<()> {
    let netlink = Netlink::open(network, SockProtocol::NetlinkSockDiag)?;
    let states = ALL_STATES.to_ne_bytes();
    if protocol == SocketProtocol::Unix {
        let show = UNIX_SHOW_NAME_PEER_AND_QUEUES.to_ne_bytes();
        let request = [[AF_UNIX as u8, 0, 0, 0], states, [0; 4], show, [0; 4], [0; 4]].concat();
        return netlink.dump(SOCK_DIAG_BY_FAMILY, &request, |answer| unix(answer).is_none_or(&mut each));
    }
    let number = if protocol == SocketProtocol::Tcp { IPPROTO_TCP } else { IPPROTO_UDP };
    let mut wanted = true;
    for family in [AF_INET, AF_INET6] {
        let mut request = [[family as u8, number as u8, 1 << (INET_DIAG_INFO - 1), 0], states].concat();
        request.resize(INET_REQUEST_BYTES, 0);
        if wanted {
            netlink.dump(SOCK_DIAG_BY_FAMILY, &request, |answer| {
                wanted = inet(protocol, answer).is_none_or(&mut each);
                wanted
            })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_sockets() {
        let header = |length: u16, kind| [length, kind].map(u16::to_ne_bytes).concat();
        let tcp = [vec![AF_INET as u8; INET_ANSWER_BYTES], header(164, INET_DIAG_INFO), vec![1; 160]].concat();
        let named = [
            vec![1; UNIX_ANSWER_BYTES],
            header(8, UNIX_DIAG_NAME),
            b"\0a\0b".into(),
            header(12, UNIX_DIAG_RQLEN),
            vec![1; 8],
        ];
        fuzz([tcp, named.concat()]).bytes(|bytes| {
            assert!(
                inet(SocketProtocol::Tcp, Fields(bytes)).is_none_or(|it| it.local_address().parse::<IpAddr>().is_ok())
            );
            assert!(unix(Fields(bytes)).is_none_or(|socket| !socket.local_address().contains('\0')));
        });
    }
}
