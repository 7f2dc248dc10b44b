//! Publishes the agent's own key as a CertificateSigningRequest, and finds out from such a request whose key a caller
//! holds.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use http::StatusCode;
use nodescope_link::{
    handshake::{Key, PeerKey, Requester, RequesterError, Role, lookup_request, tls::AgentTls},
    tunnel::Opening,
};
use nodescope_proto::names::AGENT_USER;

use super::{
    api_server::{client, client::ApiServer},
    identity::VerifiedKey,
    keyed_semaphore::KeyedSemaphore,
    throttle::PendingHandshake,
};
use crate::error::{Error, Result};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// Anyone who reaches the port can make the agent check its key, so it does that no more often than this.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
const MAX_KNOWN_CALLERS: usize = 1024;

struct OwnKey {
    key: Key,
    tls: AgentTls,
    /// When the API server accepted the key's request, or why it has not.
    published: Result<Instant>,
    next_check: Instant,
    backoff: Duration,
}

pub struct Authenticator {
    api: Arc<ApiServer>,
    pod_uid: String,
    key_lifetime: Duration,
    own: tokio::sync::Mutex<OwnKey>,
    /// Keys already verified, so that a caller's later connections cost no lookup and cannot be throttled.
    known: Mutex<HashMap<PeerKey, VerifiedKey>>,
    /// Makes many connections with one new key cost one lookup.
    lookups: KeyedSemaphore<PeerKey>,
}

fn new_key() -> Result<(Key, AgentTls)> {
    let key = Key::generate().map_err(client::unavailable)?;
    let tls = AgentTls::new(&key).map_err(client::unavailable)?;
    Ok((key, tls))
}

fn refusal(error: RequesterError) -> Error {
    match error {
        RequesterError::Missing | RequesterError::Stale(_) => Error::unauthenticated(error.to_string()),
        RequesterError::Lookup(_) => client::unavailable(error),
        _ => Error::permission_denied(error.to_string()),
    }
}

impl Authenticator {
    pub fn new(api: Arc<ApiServer>, pod_uid: String, key_lifetime: Duration) -> Result<Self> {
        let (key, tls) = new_key()?;
        let published = Err(Error::unavailable("the agent has not published its key yet"));
        let own = OwnKey { key, tls, published, next_check: Instant::now(), backoff: CHECK_INTERVAL };
        let key_lifetime = key_lifetime.min(Role::Caller.key_lifetime());
        Ok(Self {
            api,
            pod_uid,
            key_lifetime,
            own: own.into(),
            known: Mutex::default(),
            lookups: KeyedSemaphore::new(1),
        })
    }

    pub fn key_lifetime(&self) -> Duration {
        self.key_lifetime
    }

    /// The TLS settings to answer with, and whether callers will be able to verify them.
    ///
    /// The key is published on first contact, so that an idle cluster has no requests.
    pub async fn own_key(&self, opening: Opening) -> (AgentTls, Result<()>) {
        let mut own = self.own.lock().await;
        let fresh = own.published.as_ref().is_ok_and(|time| time.elapsed() < Role::Agent.key_lifetime() / 2);
        if (!fresh || opening == Opening::RenewKey) && Instant::now() >= own.next_check {
            // Set first, because the connection that is waiting here may be dropped.
            own.next_check = Instant::now() + CHECK_INTERVAL;
            if !fresh || self.request_is_gone(&own.key).await {
                self.replace(&mut own).await;
            }
        }
        (own.tls.clone(), own.published.clone().map(drop))
    }

    async fn request_is_gone(&self, key: &Key) -> bool {
        let answer = self.api.get(&format!("{REQUESTS}/{}", key.request_name())).await;
        answer.is_ok_and(|answer| answer.status() == StatusCode::NOT_FOUND)
    }

    async fn replace(&self, own: &mut OwnKey) {
        match self.publish_new_key().await {
            Ok((key, tls)) => {
                own.key = key;
                own.tls = tls;
                own.published = Ok(Instant::now());
                own.next_check = Instant::now();
                own.backoff = CHECK_INTERVAL;
            }
            Err(error) => {
                // The clock's nanoseconds are jitter enough to keep many agents out of step.
                let jitter = f64::from(jiff::Timestamp::now().subsec_nanosecond()) / 2e9;
                own.next_check = Instant::now() + own.backoff.mul_f64(0.5 + jitter.abs());
                own.published = Err(error);
                own.backoff = (own.backoff * 2).min(MAX_BACKOFF);
            }
        }
    }

    async fn publish_new_key(&self) -> Result<(Key, AgentTls)> {
        let (key, tls) = new_key()?;
        let request = key.signing_request(Role::Agent, AGENT_USER, Some(&self.pod_uid)).map_err(client::unavailable)?;
        let answer = self.api.post(REQUESTS, &request).await?;
        // A conflict on a random name means that a first attempt got through and its answer was lost.
        if answer.status() != StatusCode::CONFLICT {
            client::parse::<serde::de::IgnoredAny>(&answer)?;
        }
        Ok((key, tls))
    }

    pub async fn identify(&self, peer: PeerKey, pending: &PendingHandshake) -> Result<VerifiedKey> {
        let _permit = self.lookups.acquire(peer.clone()).await;
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known().retain(|_, verified_key| !verified_key.time_left().is_zero());
        if let Some(verified_key) = known().get(&peer) {
            return Ok(verified_key.clone());
        }
        if !pending.may_look_up() {
            return Err(Error::resource_exhausted(
                "too many handshakes have failed lately; try again in a few seconds",
            ));
        }
        let answer = self.api.send(&lookup_request(peer.request_name()).map_err(client::unavailable)?).await?;
        let requester = Requester::verify(&peer, Role::Caller, self.key_lifetime, &answer).map_err(refusal)?;
        // Whatever a cluster grants to all service accounts, one node's agent must not act on another.
        if requester.username == AGENT_USER {
            return Err(Error::permission_denied("an agent may not call another agent"));
        }
        pending.found_caller();
        self.api.refresh_addresses();
        let expires = tokio::time::Instant::now() + self.key_lifetime.saturating_sub(requester.age);
        let verified_key = VerifiedKey { requester: requester.into(), expires };
        if known().len() < MAX_KNOWN_CALLERS {
            known().insert(peer, verified_key.clone());
        }
        Ok(verified_key)
    }
}
