//! Begins a handshake with the agent that a node had last time, while the API server is asked which one it has now.
//!
//! What is remembered decides only which requests are made early. Every answer is checked as if nothing were known, so
//! a stale or forged entry can cost time, and cannot lead to another agent.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::Response;
use nodescope_link::handshake::{Purpose, Role, lookup_request};
use nodescope_proto::names::is_object_name;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

use super::{
    cache::CacheEntry,
    identity::{Identity, REUSE},
    route::{Approach, Link},
};
use crate::{cluster::Cluster, config::Route, error::Result};

/// What was true of a node's agent at the last handshake.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastSeen {
    pub pod: String,
    /// The name of its key's CertificateSigningRequest.
    pub key_name: String,
    /// For how long it accepts a caller's key.
    pub caller_key_lifetime: Duration,
    pub proxy_was_slower: bool,
}

impl LastSeen {
    pub fn load(cluster: &Cluster, node: &str) -> Option<Self> {
        let last_seen: Self = CacheEntry::new("agents", &cluster.server, node).load()?;
        // Both go into URLs.
        (is_object_name(&last_seen.pod) && is_object_name(&last_seen.key_name)).then_some(last_seen)
    }

    pub fn save(&self, cluster: &Cluster, node: &str) {
        CacheEntry::new("agents", &cluster.server, node).save(self, Role::Agent.key_lifetime());
    }
}

/// Requests that are under way. They end when this is dropped.
pub struct HeadStart {
    pub last_seen: LastSeen,
    pub link: AbortOnDropHandle<Result<Link>>,
    /// Of the key that was last seen.
    pub lookup: AbortOnDropHandle<Result<Response<Bytes>>>,
    pub turn: OwnedSemaphorePermit,
    pub own_key: AbortOnDropHandle<()>,
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

impl HeadStart {
    pub fn begin(
        last_seen: LastSeen,
        route: Option<Route>,
        cluster: &Cluster,
        identity: Arc<Identity>,
        turn: OwnedSemaphorePermit,
    ) -> Self {
        let LastSeen { pod, key_name, proxy_was_slower, .. } = last_seen.clone();
        let approach = Approach { proxy_was_slower, ..Approach::new(route, Purpose::Calls) };
        let [for_link, for_lookup] = [cluster; 2].map(Cluster::clone);
        Self {
            last_seen,
            link: spawn(async move { approach.open(&for_link, &pod).await }),
            lookup: spawn(async move { for_lookup.fetch(lookup_request(&key_name)?).await }),
            // The identity keeps it for the handshake.
            own_key: spawn(async move { drop(identity.key(REUSE, None).await) }),
            turn,
        }
    }
}
