//! A connection's verified caller, and the check of their rights.

use std::{future::pending, sync::Arc};

use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec, SubjectAccessReviewStatus};
use nodescope_link::{handshake::Route, http2::Widening};
use nodescope_proto::right::Permission;
use tokio_util::task::TaskTracker;

use super::{
    api_server::{client, client::ApiServer},
    identity::Identity,
};
use crate::error::{Error, Result};

/// The verified identity behind a connection.
pub enum Caller {
    /// The user who started this agent, on a Unix socket. They can already do all that the agent can.
    LocalUser { name: String },
    /// A Kubernetes user.
    Cluster { identity: Arc<Identity>, api: Arc<ApiServer> },
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Self::LocalUser { name } => name,
            Self::Cluster { identity, .. } => &identity.username,
        }
    }

    pub fn has_expired(&self) -> bool {
        matches!(self, Self::Cluster { identity, .. } if identity.verified_key().time_left().is_zero())
    }

    /// Returns once the caller's newest key has expired. A local user has no key.
    pub async fn expired(&self) {
        match self {
            Self::LocalUser { .. } => pending().await,
            Self::Cluster { identity, .. } => identity.expired().await,
        }
    }

    /// Returns when the caller next proves their identity again, perhaps with other groups.
    pub async fn renewed(&self) {
        match self {
            Self::LocalUser { .. } => pending().await,
            Self::Cluster { identity, .. } => identity.renewed().await,
        }
    }

    /// Asks the API server. Nothing is cached, and the call fails if the API server does not answer.
    async fn review(&self, permission: &Permission) -> Result<SubjectAccessReviewStatus> {
        let Self::Cluster { identity, api } = self else {
            return Ok(SubjectAccessReviewStatus { allowed: true, ..Default::default() });
        };
        let requester = identity.verified_key().requester;
        let spec = SubjectAccessReviewSpec {
            user: Some(requester.username.clone()),
            uid: requester.uid.clone(),
            groups: Some(requester.groups.clone()),
            extra: Some(requester.extra.clone()),
            resource_attributes: Some(permission.attributes()),
            non_resource_attributes: None,
        };
        let question = SubjectAccessReview { spec, ..Default::default() };
        let answer = api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &question).await?;
        Ok(client::parse::<SubjectAccessReview>(&answer)?.status.unwrap_or_default())
    }

    pub async fn may(&self, permission: &Permission) -> Result<bool> {
        Ok(self.review(permission).await?.allowed)
    }

    pub async fn require(&self, permission: &Permission) -> Result<()> {
        let SubjectAccessReviewStatus { allowed, reason, evaluation_error, .. } = self.review(permission).await?;
        if allowed {
            return Ok(());
        }
        let words = [reason, evaluation_error].into_iter().flatten().filter(|words| !words.trim().is_empty());
        let said = String::from_iter(words.map(|words| format!("; the authorizer says: {}", words.trim())));
        let grant = format!("ask for: {}", permission.grant_command(self.name()));
        Err(Error::permission_denied(format!("you lack {permission}{said}")).hint(grant))
    }
}

/// How a connection reached the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    UnixSocket,
    /// By the agent's TCP port.
    Port {
        /// `None` if the client is too old to state it.
        stated_route: Option<Route>,
        is_from_loopback: bool,
    },
    /// By `pods/exec`, through the kubelet and the runtime, to an agent on the host network.
    Exec,
}

impl Transport {
    /// Whether the connection's packets may take `route`. A capture leaves out the packets of each such route.
    ///
    /// The stated route always counts. So does the one that the source address suggests, since the runtime's port
    /// forwarder connects over loopback. A false claim can therefore only hide packets from the client that made it,
    /// and cannot make a capture feed on its own traffic.
    pub fn may_take(self, route: Route) -> bool {
        let Self::Port { stated_route, is_from_loopback } = self else { return false };
        let suggested_route = if is_from_loopback { Route::PortForward } else { Route::Proxy };
        stated_route == Some(route) || suggested_route == route
    }
}

/// One connection whose caller is known.
pub struct Connection {
    pub caller: Arc<Caller>,
    pub transport: Transport,
    pub widening: Widening,
    /// Counts the connection's sessions.
    pub sessions: TaskTracker,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_route_adds_to_what_the_source_address_suggests_and_takes_nothing_away() {
        for (stated_route, is_from_loopback, proxy_and_port_forward) in [
            (None, false, [true, false]),
            (None, true, [false, true]),
            (Some(Route::Proxy), false, [true, false]),
            (Some(Route::PortForward), true, [false, true]),
            // A sidecar proxy in the agent's pod passes connections on over loopback.
            (Some(Route::Proxy), true, [true, true]),
            (Some(Route::PortForward), false, [true, true]),
        ] {
            let transport = Transport::Port { stated_route, is_from_loopback };
            let taken = [Route::Proxy, Route::PortForward].map(|route| transport.may_take(route));
            assert_eq!(taken, proxy_and_port_forward, "{transport:?}");
        }
    }
}
