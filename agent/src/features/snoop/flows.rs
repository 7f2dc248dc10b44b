//! Describes the events of TCP connections, and dropped packets.

use nix::libc;
use nodescope_proto::{
    json::{from_bytes, word},
    v1::{DropEvent, SocketState, TcpEvent, TcpOperation, TcpSide},
};

use crate::linux::bpf::records::{DropRecord, Endpoint, TcpRecord, TcpStep, c_string};

/// The kernel's state for a connection that has had a SYN and has no full socket yet.
const NEW_SYN_RECV: u16 = 12;

fn address(endpoint: &Endpoint) -> Option<String> {
    endpoint.ip().map(|address| address.to_string())
}

fn port(endpoint: &Endpoint) -> Option<u32> {
    endpoint.ip().map(|_| endpoint.port.into())
}

fn state(number: u16) -> Option<String> {
    let state = if number == NEW_SYN_RECV { Ok(SocketState::SynRecv) } else { i32::from(number).try_into() };
    state.ok().filter(|state| !matches!(state, SocketState::Unspecified | SocketState::Unconnected)).map(word)
}

pub fn tcp(record: &TcpRecord) -> Option<TcpEvent> {
    let (operation, reset_by) = match record.step()? {
        TcpStep::Connect => (TcpOperation::Connect, None),
        TcpStep::Accept => (TcpOperation::Accept, None),
        TcpStep::Bind => (TcpOperation::Bind, None),
        TcpStep::Close => (TcpOperation::Close, None),
        TcpStep::Retransmit => (TcpOperation::Retransmit, None),
        TcpStep::ResetSent => (TcpOperation::Reset, Some(TcpSide::Local)),
        TcpStep::ResetReceived => (TcpOperation::Reset, Some(TcpSide::Peer)),
    };
    let is_close = operation == TcpOperation::Close;
    let is_trouble = matches!(operation, TcpOperation::Retransmit | TcpOperation::Reset);
    Some(TcpEvent {
        operation: operation.into(),
        local_address: address(&record.local),
        local_port: port(&record.local),
        peer_address: address(&record.peer),
        peer_port: port(&record.peer),
        peer_name: None,
        elapsed_nanoseconds: (record.start != 0).then(|| record.header.time.saturating_sub(record.start)),
        bytes_sent: is_close.then_some(record.bytes_sent),
        bytes_received: is_close.then_some(record.bytes_received),
        reset_by: reset_by.map(Into::into),
        state: state(record.state).filter(|_| is_trouble),
    })
}

pub fn protocol(number: u32) -> String {
    match number as i32 {
        libc::IPPROTO_TCP => "tcp".into(),
        libc::IPPROTO_UDP => "udp".into(),
        libc::IPPROTO_ICMP => "icmp".into(),
        libc::IPPROTO_ICMPV6 => "icmpv6".into(),
        libc::IPPROTO_SCTP => "sctp".into(),
        _ => number.to_string(),
    }
}

fn tcp_flags(bits: u32) -> String {
    let names = ["FIN", "SYN", "RST", "PSH", "ACK", "URG"].into_iter().enumerate();
    Vec::from_iter(names.filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, name)| name)).join("|")
}

/// `node_network` is the inode number of the node's own namespace.
pub fn drop(record: &DropRecord, reason: String, node_network: u32) -> DropEvent {
    let text = |bytes: &[u8]| Some(from_bytes(c_string(bytes))).filter(|text| !text.is_empty());
    let has_ports = record.source.port != 0 || record.destination.port != 0;
    DropEvent {
        reason,
        protocol: protocol(record.protocol),
        source_address: address(&record.source).unwrap_or_default(),
        source_port: port(&record.source).filter(|_| has_ports),
        destination_address: address(&record.destination).unwrap_or_default(),
        destination_port: port(&record.destination).filter(|_| has_ports),
        tcp_flags: (record.tcp_flags != 0).then(|| tcp_flags(record.tcp_flags)),
        on_node_network: record.network == node_network,
        interface: text(&record.interface),
        // With no symbol the kernel prints an address, which is not for a caller to see.
        function: text(&record.function).filter(|name| !name.starts_with("0x")),
        ..Default::default()
    }
}
