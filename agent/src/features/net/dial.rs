//! Opens sockets in a network namespace, for use on the agent's own threads.

use std::{
    fs::File,
    io,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, SockaddrStorage, connect, setsockopt, socket, sockopt,
};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use crate::linux::namespace::in_network;

#[derive(Clone)]
pub struct Dialer(pub Arc<File>);

/// A system error as other programs word it: "connection refused".
pub fn describe_error(error: &io::Error) -> String {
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

    fn socket(&self, peer: SocketAddr, kind: SockType, protocol: Option<SockProtocol>) -> io::Result<OwnedFd> {
        let family = if peer.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        in_network(&self.0, || Ok(socket(family, kind, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, protocol)?))
    }

    pub async fn tcp(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        self.tcp_socket(peer)?.connect(peer).await
    }

    /// A socket that can connect to `peer`.
    pub fn tcp_socket(&self, peer: SocketAddr) -> io::Result<TcpSocket> {
        let socket = TcpSocket::from_std_stream(self.socket(peer, SockType::Stream, None)?.into());
        socket.set_nodelay(true)?;
        // By these two, the recorder tells the agent's tests from the pod's own connects. Neither changes a packet.
        setsockopt(&socket, sockopt::Broadcast, &true)?;
        setsockopt(&socket, sockopt::OobInline, &true)?;
        Ok(socket)
    }

    pub fn udp(&self, peer: SocketAddr) -> io::Result<UdpSocket> {
        self.datagrams(peer, SockType::Datagram, None)
    }

    /// A socket of any kind that carries datagrams. It is connected, so that ICMP errors reach it.
    pub fn datagrams(&self, peer: SocketAddr, kind: SockType, protocol: Option<SockProtocol>) -> io::Result<UdpSocket> {
        let socket = self.socket(peer, kind, protocol)?;
        connect(socket.as_raw_fd(), &SockaddrStorage::from(peer))?;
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
