//! Opens a tunnel to an agent's port, by one route or by whichever answers first.

use std::time::Duration;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::header;
use nodescope_link::tunnel::{Io, Opening, PORT_FORWARD_PROTOCOL, PortForward, Tunnel, upgrade_request};
use nodescope_proto::names::{AGENT_PORT, NAMESPACE};
use tokio::time::timeout;

use super::{installed::AgentPod, needs_access};
use crate::{
    cluster::{Cluster, upgrade},
    config::Route,
    error::{Error, Kind, Result},
};

/// In order of preference.
const DIALERS: &[&dyn RouteDialer] = &[&ProxyDialer, &PortForwardDialer];
/// A blocked route hangs rather than fails.
const DEADLINE: Duration = Duration::from_secs(6);
/// How long a route has before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);

type AgentTunnel = Tunnel<Box<dyn Io>>;

/// An open tunnel to an agent's port, and the route that it took.
pub struct Link {
    pub route: Route,
    pub tunnel: AgentTunnel,
}

/// Opens tunnels by one route.
trait RouteDialer: Sync {
    fn route(&self) -> Route;

    /// `pod` is the API path of the agent's pod.
    fn dial<'a>(&self, cluster: &'a Cluster, pod: &'a str, opening: Opening) -> BoxFuture<'a, Result<AgentTunnel>>;
}

struct ProxyDialer;

impl RouteDialer for ProxyDialer {
    fn route(&self) -> Route {
        Route::Proxy
    }

    fn dial<'a>(&self, cluster: &'a Cluster, pod: &'a str, opening: Opening) -> BoxFuture<'a, Result<AgentTunnel>> {
        async move {
            let request = upgrade_request(&format!("{pod}:{AGENT_PORT}/proxy{}", opening.path()));
            let (socket, _) = upgrade(cluster, request).await?;
            Ok(Tunnel::upgraded(socket))
        }
        .boxed()
    }
}

struct PortForwardDialer;

impl RouteDialer for PortForwardDialer {
    fn route(&self) -> Route {
        Route::PortForward
    }

    fn dial<'a>(&self, cluster: &'a Cluster, pod: &'a str, opening: Opening) -> BoxFuture<'a, Result<AgentTunnel>> {
        async move {
            let request = upgrade_request(&format!("{pod}/portforward?ports={AGENT_PORT}"));
            let request = request.header(header::SEC_WEBSOCKET_PROTOCOL, PORT_FORWARD_PROTOCOL);
            let (socket, _) = upgrade(cluster, request).await?;
            let forwarded: Box<dyn Io> = Box::new(PortForward::over(socket).await);
            Ok(Tunnel::open(forwarded, opening).await?)
        }
        .boxed()
    }
}

/// Dials within the deadline, and names the route in any error.
async fn attempt(dialer: &dyn RouteDialer, cluster: &Cluster, agent: &AgentPod, opening: Opening) -> Result<Link> {
    let route = dialer.route();
    let pod = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}", agent.name);
    let tunnel = timeout(DEADLINE, dialer.dial(cluster, &pod, opening)).await;
    let tunnel = tunnel.unwrap_or_else(|_| Err(Error::new(format!("no answer within {DEADLINE:?}"))));
    let tunnel =
        tunnel.map_err(needs_access).map_err(|error| Error { message: format!("{route}: {error}"), ..error })?;
    Ok(Link { route, tunnel })
}

/// Opens `route`, and tries no other.
pub async fn open(route: Route, cluster: &Cluster, agent: &AgentPod, opening: Opening) -> Result<Link> {
    let dialer = DIALERS.iter().find(|dialer| dialer.route() == route);
    let dialer = dialer.ok_or_else(|| Error::new(format!("this client cannot connect by {route}")))?;
    attempt(*dialer, cluster, agent, opening).await
}

/// The error for an agent to which every route has failed.
fn no_route(failures: &[Error]) -> Error {
    let all_refused = failures.iter().all(|failure| failure.kind == Kind::Forbidden);
    if let Some(cause) = failures.iter().find(|failure| all_refused || failure.kind == Kind::NoApiServer) {
        return cause.clone();
    }
    let causes = Vec::from_iter(failures.iter().map(Error::to_string)).join("; ");
    Error::new(format!("no route leads to its agent: {causes}"))
        .kind(Kind::NoAgent)
        .hint("the agent may hang, or both the pod network and the kubelet be out of reach; see: nodescope doctor")
}

/// Opens whichever route answers first.
pub async fn race(cluster: &Cluster, agent: &AgentPod, opening: Opening) -> Result<Link> {
    let mut untried = DIALERS.iter();
    let mut attempts = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        if let Some(dialer) = untried.next() {
            attempts.push(attempt(*dialer, cluster, agent, opening));
        }
        let time_limit = if untried.len() > 0 { HEAD_START } else { 2 * DEADLINE };
        match timeout(time_limit, attempts.next()).await {
            Ok(Some(Ok(link))) => return Ok(link),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => return Err(no_route(&failures)),
            Err(_) => {}
        }
    }
}
