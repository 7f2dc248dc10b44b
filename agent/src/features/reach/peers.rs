//! Tries peers from a network namespace, and says which way the packets went.

use std::{
    collections::HashMap,
    io,
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::join_all};
use nodescope_proto::v1::{Dial, DialProtocol, DialResult, Socket};
use simple_dns::TYPE;
use tokio::net::TcpStream;

use super::{echo, echo::Echo};
use crate::{
    blocking::blocking,
    error::{Context, Result},
    features::{
        net::{
            dial::{Dialer, describe_error, microseconds},
            dns,
            route::Routing,
        },
        sockets::diag,
    },
};

/// The port of the proxy to which the firewall has redirected a connection. It redirects to loopback, so the
/// connection's other end is then in the same namespace, with that address.
async fn proxy_port(dialer: &Dialer, stream: TcpStream, peer: SocketAddr) -> Option<u32> {
    let own = stream.local_addr().ok().filter(|_| !peer.ip().is_loopback())?;
    let network = dialer.0.clone();
    let sockets = blocking(move || diag::connected_to(&network, own.port()).context("list sockets")).await.ok()?;
    let address = |text: &str| text.parse().ok().map(|address: IpAddr| address.to_canonical());
    let is_other_end = |socket: &&Socket| {
        socket.peer_port == Some(own.port().into())
            && address(socket.peer_address()) == Some(own.ip())
            && address(socket.local_address()).is_some_and(|local| local.is_loopback())
    };
    sockets.iter().find(is_other_end)?.local_port
}

/// Returns the connection, for TCP. Sets `local_port` as soon as it is known, since a timeout drops this.
async fn exchange(
    dialer: &Dialer,
    protocol: DialProtocol,
    peer: SocketAddr,
    timeout: Duration,
    local_port: &mut Option<u32>,
) -> io::Result<Option<TcpStream>> {
    match protocol {
        DialProtocol::Udp => {
            let socket = dialer.udp(peer)?;
            *local_port = Some(socket.local_addr()?.port().into());
            let datagram = if peer.port() == dns::PORT { dns::question("localhost", TYPE::A)? } else { Vec::new() };
            socket.send(&datagram).await?;
            socket.recv(&mut [0]).await.map(|_| None)
        }
        DialProtocol::Icmp => {
            let reply = Echo::open(dialer, peer.ip())?.ping(echo::SMALL_PING_BYTES, timeout).await?;
            reply.map(|_| None).ok_or(ErrorKind::TimedOut.into())
        }
        _ => {
            let socket = dialer.tcp_socket(peer)?;
            let same_socket = std::net::TcpStream::from(socket.as_fd().try_clone_to_owned()?);
            let mut connecting = pin!(socket.connect(peer));
            // The first poll sends the SYN, and so picks the port.
            let at_once = connecting.as_mut().now_or_never();
            *local_port = same_socket.local_addr().ok().map(|own| own.port().into()).filter(|port| *port != 0);
            match at_once {
                Some(outcome) => outcome.map(Some),
                None => connecting.await.map(Some),
            }
        }
    }
}

async fn dial(dialer: &Dialer, protocol: DialProtocol, peer: SocketAddr, timeout: Duration) -> Dial {
    let start = Instant::now();
    let mut local_port = None;
    let outcome = tokio::time::timeout(timeout, exchange(dialer, protocol, peer, timeout, &mut local_port)).await;
    let elapsed_microseconds = microseconds(start.elapsed());
    let (proxy_port, error) = match outcome.unwrap_or(Err(ErrorKind::TimedOut.into())) {
        Ok(Some(stream)) => (proxy_port(dialer, stream, peer).await, None),
        outcome => (None, outcome.err()),
    };
    let result = match error.as_ref().map(io::Error::kind) {
        None => DialResult::Answered,
        Some(ErrorKind::ConnectionRefused) => DialResult::Refused,
        Some(ErrorKind::TimedOut) => DialResult::Timeout,
        Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => DialResult::Unreachable,
        Some(_) => DialResult::Failed,
    };
    Dial {
        address: peer.ip().to_string(),
        port: (protocol != DialProtocol::Icmp).then_some(peer.port().into()),
        local_port,
        result: result.into(),
        error: error.as_ref().map(describe_error),
        elapsed_microseconds,
        proxy_port,
        ..Default::default()
    }
}

fn add_routes(dialer: &Dialer, peers: &[SocketAddr], dials: &mut [Dial]) -> io::Result<()> {
    let routing = Routing::open(&dialer.0)?;
    let names: HashMap<_, _> = routing.links()?.into_iter().map(|link| (link.shown.index, link.shown.name)).collect();
    let name_of = |index| names.get(&index).cloned();
    let neighbours = routing.neighbours(&name_of)?;
    for (peer, dial) in peers.iter().zip(dials) {
        dial.route = routing.route_to(peer.ip(), &name_of);
        // An eBPF load balancer can connect to an address that has no route.
        if dial.result() == DialResult::Answered {
            continue;
        }
        match dial.route.as_ref().and_then(|route| route.next_hops.first()) {
            None => dial.set_result(DialResult::NoRoute),
            Some(hop) => {
                let next = hop.gateway.as_ref().unwrap_or(&dial.address);
                dial.neighbour =
                    neighbours.iter().find(|it| it.address == *next && it.interface == hop.interface).cloned();
            }
        }
    }
    Ok(())
}

/// Dials all peers at once.
pub async fn dial_all(
    dialer: Dialer,
    protocol: DialProtocol,
    peers: Vec<SocketAddr>,
    timeout: Duration,
) -> Result<Vec<Dial>> {
    let mut dials = join_all(peers.iter().map(|peer| dial(&dialer, protocol, *peer, timeout))).await;
    blocking(move || add_routes(&dialer, &peers, &mut dials).context("read the routes").map(|()| dials)).await
}
