//! The agent's port: WebSocket, then mutual TLS, then the caller's identity, and only then gRPC.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use nodescope_proto::{
    VERSION,
    handshake::{send_admission, tls::Hello},
    names::AGENT_PORT,
    tunnel::{Io, Opening, Tunnel},
    v1::{Admission, Verdict},
};
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpSocket, TcpStream},
    time::timeout,
};

use super::{connection, router::Router, scrape};
use crate::{
    access::{
        Caller, Route,
        notary::Notary,
        quota::{Quota, Slot},
        throttle::{Throttle, Ticket},
    },
    cluster::ApiServer,
    fault::{Fault, Kind},
    metrics::METRICS,
    options::Serve,
};

/// For the caller's part of the handshake.
const HELLO_DEADLINE: Duration = Duration::from_secs(10);
/// For all of it, with the agent's requests to the API server.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);

struct Door {
    notary: Notary,
    connections: Quota,
}

fn admission(refusal: Option<&Fault>) -> Admission {
    let verdict = match refusal.map(|fault| fault.kind) {
        None => Verdict::Admitted,
        Some(Kind::Unidentified) => Verdict::StaleKey,
        Some(Kind::Exhausted) => Verdict::Busy,
        Some(Kind::Unavailable) => Verdict::Unavailable,
        Some(_) => Verdict::Refused,
    };
    let reason = refusal.map(Fault::to_string).unwrap_or_default();
    Admission { verdict: verdict.into(), reason, agent_version: VERSION.into() }
}

impl Door {
    async fn admit(&self, stream: TcpStream, ticket: &Ticket) -> io::Result<(impl Io + use<>, Arc<Caller>, Slot)> {
        stream.set_nodelay(true)?;
        let greeting = async {
            let (tunnel, opening) = Tunnel::accept(stream).await?;
            io::Result::Ok((Hello::receive(tunnel).await?, opening))
        };
        let (hello, opening) = timeout(HELLO_DEADLINE, greeting).await??;
        let (tls, key_is_filed) = self.notary.own_key(opening).await;
        let (mut stream, peer) = tls.accept(hello).await?;

        let request = peer.request_name().to_owned();
        let admitted = async {
            key_is_filed?;
            let caller = self.notary.identify(peer, ticket).await?;
            let slot = self.connections.take(caller.name()).inspect_err(|fault| {
                tracing::warn!(event = "refused", call = "handshake", user = caller.name(), error = %fault);
            })?;
            Ok((caller, slot))
        };
        let admitted = admitted.await;
        METRICS.handshake(admitted.is_ok());
        send_admission(&mut stream, &admission(admitted.as_ref().err())).await?;
        match admitted {
            Ok((caller, slot)) => Ok((stream, caller, slot)),
            Err(fault) => {
                // Throttled handshakes are not logged, or a flood would push the record out of the log.
                if fault.kind != Kind::Exhausted {
                    tracing::warn!(event = "refused", call = "handshake", source = %ticket.source, request, error = %fault);
                }
                // Closing with bytes unread would reset the connection, and could lose the verdict on its way.
                let _ = timeout(Duration::from_secs(1), copy(&mut stream, &mut sink())).await;
                stream.shutdown().await?;
                Err(io::Error::other(fault))
            }
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

fn on_every_address(port: u16) -> anyhow::Result<TcpListener> {
    bind((Ipv6Addr::UNSPECIFIED, port).into())
        .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into()))
        .with_context(|| format!("cannot listen on port {port}"))
}

pub async fn listen(options: &Serve, router: Router) -> anyhow::Result<()> {
    let api = ApiServer::in_cluster(&router.agent.node.host)?;
    let pod_uid = options.pod_uid.clone().context("NODESCOPE_POD_UID is not set")?;
    let door = Arc::new(Door {
        notary: Notary::new(api.clone(), pod_uid, options.key_lifetime)?,
        connections: Quota::new("connections", options.max_connections, options.max_connections_per_user),
    });
    let listener = on_every_address(AGENT_PORT)?;
    if let Some(port) = options.metrics_port {
        tokio::spawn(scrape::serve(on_every_address(port)?, router.agent.clone()));
    }
    tracing::info!(port = AGENT_PORT, node = router.agent.node.name, version = VERSION, "listening");

    let throttle = Throttle::default();
    loop {
        let (stream, source) = connection::next(|| listener.accept()).await;
        let source = source.ip().to_canonical();
        if api.has_address(source) {
            throttle.vouch_for(source);
        }
        let (ticket, door, router) = (throttle.admit(source), door.clone(), router.clone());
        tokio::spawn(async move {
            let admitted = ticket.evicted.run_until_cancelled(timeout(HANDSHAKE_DEADLINE, door.admit(stream, &ticket)));
            let admitted = admitted.await;
            let route = if ticket.source.is_loopback() { Route::Forwarded } else { Route::PodAddress };
            drop(ticket);
            if let Some(Ok(Ok((stream, caller, slot)))) = admitted {
                router.agent.connections.track_future(connection::serve(stream, caller, route, router.clone())).await;
                drop(slot);
            }
        });
    }
}

/// Opens a tunnel to the agent in this pod and closes it, which makes no request to the API server.
pub async fn ping() -> anyhow::Result<()> {
    let open =
        async { Tunnel::open(TcpStream::connect((Ipv4Addr::LOCALHOST, AGENT_PORT)).await?, Opening::Normal).await };
    timeout(HELLO_DEADLINE, open).await.context("the agent did not answer")??;
    Ok(())
}
