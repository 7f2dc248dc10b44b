//! Who is calling, and what they may do. `docs/security.md` has the reasoning.

pub mod notary;
pub mod quota;
pub mod rules;
pub mod throttle;
pub mod turns;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use nodescope_proto::{handshake::Stamp, right::Permission};
use tokio_util::task::TaskTracker;

use crate::{
    cluster::{self, ApiServer},
    fault::{Kind, Result},
};

/// The verified identity behind a connection.
pub enum Caller {
    /// The user who started this agent, on a Unix socket. They can already do all that the agent can.
    Owner { name: String },
    /// A Kubernetes user. `expires` is when their key stops being good for new calls.
    Cluster { stamp: Stamp, expires: Instant, api: Arc<ApiServer> },
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Self::Owner { name } => name,
            Self::Cluster { stamp, .. } => &stamp.username,
        }
    }

    /// How much longer this caller may start calls. `None` is without end.
    pub fn time_left(&self) -> Option<Duration> {
        match self {
            Self::Owner { .. } => None,
            Self::Cluster { expires, .. } => Some(expires.saturating_duration_since(Instant::now())),
        }
    }

    /// Asks the API server. Nothing is cached, and no answer means no.
    pub async fn may(&self, permission: &Permission) -> Result<bool> {
        let Self::Cluster { stamp, api, .. } = self else { return Ok(true) };
        let spec = SubjectAccessReviewSpec {
            user: Some(stamp.username.clone()),
            uid: stamp.uid.clone(),
            groups: Some(stamp.groups.clone()),
            extra: Some(stamp.extra.clone()),
            resource_attributes: Some(permission.attributes()),
            non_resource_attributes: None,
        };
        let question = SubjectAccessReview { spec, ..Default::default() };
        let answer = api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &question).await?;
        Ok(cluster::parse::<SubjectAccessReview>(&answer)?.status.is_some_and(|status| status.allowed))
    }

    pub async fn require(&self, permission: &Permission) -> Result<()> {
        if self.may(permission).await? {
            return Ok(());
        }
        let grant = format!("ask for: {}", permission.grant_command(self.name()));
        Err(Kind::Denied.because(format!("you lack {permission}")).hint(grant))
    }
}

/// How a connection reached the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    UnixSocket,
    PodAddress,
    /// Over loopback, from the runtime's port forwarder.
    Forwarded,
    /// By `pods/exec`, through the kubelet and the runtime, to an agent on the host network.
    Exec,
}

/// One connection whose caller is known.
pub struct Peer {
    pub caller: Arc<Caller>,
    pub route: Route,
    /// Counts the connection's sessions.
    pub sessions: TaskTracker,
}
