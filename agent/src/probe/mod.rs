//! Runs a probe as the kubelet does. Which addresses a caller may have it dial is decided in `rpc/probe.rs`.

mod attempt;
pub mod exec;
mod grpc;
mod http;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod wire;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    pin::pin,
    time::Duration,
};

use attempt::Notes;
pub use attempt::{Limits, Timed, Verdict};
use nodescope_proto::v1::{GrpcAction, HttpAction, ProbeAttempt, ProbeOutcome, RunProbeResponse};
use wire::Peer;

use crate::net::{dial::Dialer, resolve::Resolver};

/// How often the kubelet tries a probe that ends in an error.
pub const KUBELET_TRIES: u32 = 3;
/// The attempt from inside waits this long for the first to end, so that a server with one thread has only one to serve.
const HEAD_START: Duration = Duration::from_millis(200);

pub enum Protocol {
    Tcp,
    Http(HttpAction),
    Grpc(GrpcAction),
}

/// A probe that dials.
pub struct Dialling {
    pub protocol: Protocol,
    /// The probe's `host`, or else the pod's address.
    pub host: String,
    pub port: u16,
    pub user_agent: String,
}

/// Where a probe dials from.
pub struct Vantage {
    pub node: Dialer,
    /// The node's, if the host is a name.
    pub resolver: Option<Resolver>,
    /// Absent for a pod that has a kernel of its own.
    pub pod: Option<Dialer>,
    /// The primary one first.
    pub pod_addresses: Vec<IpAddr>,
}

/// Tries again after an error, up to `tries` times in all.
pub async fn retrying<F: Future<Output = Timed>>(tries: u32, mut attempt: impl FnMut(u32) -> F) -> Timed {
    let mut tried = 1;
    loop {
        let mut timed = attempt(tried).await;
        timed.attempt.tries = tried;
        if timed.attempt.outcome() != ProbeOutcome::Error || tried >= tries {
            return timed;
        }
        tried += 1;
    }
}

impl Dialling {
    async fn attempt(&self, peer: Peer<'_>, limits: Limits, redial: bool) -> Timed {
        let (Self { host, port, user_agent, .. }, peer, notes) = (self, &peer, &Notes::new(limits));
        let work = async {
            match &self.protocol {
                Protocol::Tcp => peer.connect(*port, notes).await.map(|_| Verdict::success("connected")),
                Protocol::Http(action) => http::probe(peer, (host, *port), action, user_agent, notes).await,
                Protocol::Grpc(action) => {
                    grpc::Check { peer, host, port: *port, action, user_agent, notes }.run(redial).await
                }
            }
        };
        notes.time(work).await
    }

    async fn as_the_kubelet(&self, vantage: &Vantage, limits: Limits) -> Timed {
        let peer = match (self.host.parse(), &vantage.resolver) {
            (Ok(address), _) => Peer::at(&vantage.node, address),
            (_, Some(resolver)) => Peer::named(&vantage.node, &self.host, resolver),
            _ => return Verdict::not_run("the host is not an address").into(),
        };
        self.attempt(peer, limits, true).await
    }

    async fn inside(&self, vantage: &Vantage, timeout: Duration) -> Vec<ProbeAttempt> {
        let (mut attempts, limits) = (Vec::new(), Limits { timeout, overtime: Duration::ZERO });
        let Some(dialer) = &vantage.pod else { return attempts };
        let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        for address in vantage.pod_addresses.iter().copied().chain(loopback) {
            let Timed { attempt, .. } = self.attempt(Peer::at(dialer, address), limits, false).await;
            let connected = attempt.connect_microseconds.is_some();
            attempts.push(attempt);
            if connected {
                break;
            }
        }
        attempts
    }

    /// One run: from the node, and from inside the pod if that does not pass or `always_inside` is set.
    pub async fn run(&self, vantage: &Vantage, limits: Limits, tries: u32, always_inside: bool) -> RunProbeResponse {
        let mut first = pin!(retrying(tries, |_| self.as_the_kubelet(vantage, limits)));
        let early = tokio::time::timeout(HEAD_START, &mut first).await.ok();
        let (Timed { attempt, late }, inside) = match early {
            None if always_inside => tokio::join!(first, self.inside(vantage, limits.timeout)),
            early => {
                let timed = match early {
                    Some(timed) => timed,
                    None => first.await,
                };
                let wanted = always_inside || timed.attempt.outcome() != ProbeOutcome::Success;
                (timed, if wanted { self.inside(vantage, limits.timeout).await } else { Vec::new() })
            }
        };
        RunProbeResponse { attempt: Some(attempt), late, inside }
    }
}
