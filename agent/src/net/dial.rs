//! Opens sockets in a network namespace, for use on the agent's own threads.

use std::{fs::File, io, net::SocketAddr, os::fd::OwnedFd, sync::Arc, time::Duration};

use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use crate::node::namespace::in_network;

#[derive(Clone)]
pub struct Dialer(pub Arc<File>);

/// A system error as other programs word it: "connection refused".
pub fn in_words(error: &io::Error) -> String {
    error
        .raw_os_error()
        .map_or_else(|| error.to_string(), |code| nix::errno::Errno::from_raw(code).desc().to_lowercase())
}

pub fn microseconds(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Dialer {
    pub fn new(network: File) -> Self {
        Self(network.into())
    }

    fn socket(&self, peer: SocketAddr, kind: SocketType, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
        let family = if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        in_network(&self.0, || Ok(socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)?))
    }

    pub async fn tcp(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        let socket = TcpSocket::from_std_stream(self.socket(peer, SocketType::STREAM, None)?.into());
        socket.set_nodelay(true)?;
        socket.connect(peer).await
    }

    pub fn udp(&self, peer: SocketAddr) -> io::Result<UdpSocket> {
        self.datagrams(peer, SocketType::DGRAM, None)
    }

    /// A socket of any kind that carries datagrams. It is connected, so that ICMP errors reach it.
    pub fn datagrams(&self, peer: SocketAddr, kind: SocketType, protocol: Option<Protocol>) -> io::Result<UdpSocket> {
        let socket = self.socket(peer, kind, protocol)?;
        rustix::net::connect(&socket, &peer)?;
        UdpSocket::from_std(socket.into())
    }
}

#[cfg(test)]
impl Dialer {
    /// In the namespace of the test itself.
    pub fn here() -> Self {
        Self::new(File::open("/proc/self/ns/net").unwrap())
    }
}
