//! The caller's side of the handshake with an agent in the cluster.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Response;
use nodescope_link::{
    handshake::{
        KeyExpiry, PeerKey, Purpose, Requester, RequesterError, Role, is_expiring, lookup_request, receive_admission,
        send_renewal,
    },
    tunnel::{Io, Opening},
};
use nodescope_proto::{
    names::AGENT_USER,
    v1::{Admission, Renewal, Verdict},
};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    early::EarlyBytes,
    head_start::{HeadStart, LastSeen},
    identity::{CallerKey, Identity, REUSE},
    installed::AgentPod,
    needs_access,
    route::{Approach, Link},
    skew::warn_if_older,
};
use crate::{
    cluster::{Cluster, refusal},
    config::Route,
    error::{Context, Error, Kind, Result},
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);
/// Enough for a new key on each side, with one wait for an agent that has just checked its own.
const ATTEMPTS: usize = 4;
/// With more, on one thread, healthy agents would miss their deadlines.
const HANDSHAKES_AT_ONCE: usize = 128;
const AGENT_KEY_PAUSE: Duration = Duration::from_millis(1100);

/// What the handshakes of one client share.
pub struct Dialer {
    cluster: Cluster,
    identity: Arc<Identity>,
    handshakes: Arc<Semaphore>,
}

/// A stream on which TLS is done. Nothing may be sent on it unless its agent is verified.
pub struct Secured {
    stream: Box<dyn Io>,
    peer: PeerKey,
    route: Route,
    own_key: CallerKey,
}

/// A stream on which both ends are verified.
pub struct Admitted {
    pub stream: Box<dyn Io>,
    pub admission: Admission,
}

/// How far the first attempt of a handshake has got.
pub enum Progress {
    /// The agent is verified, and its verdict is on the way.
    AgentVerified(Box<Secured>),
    Admitted(Admitted),
}

/// One handshake, through all of its attempts.
pub struct Handshake {
    dialer: Arc<Dialer>,
    agent: AgentPod,
    approach: Approach,
    max_key_age: Duration,
    /// The name of a key that the agent has found too old.
    refused_key: Option<String>,
    attempts_left: usize,
    /// Whether to leave the next command a [`LastSeen`].
    remember: bool,
}

fn broken(error: io::Error) -> Error {
    Error::new(format!("the handshake with the agent failed: {error}")).hint("try again")
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> Result<T> {
    timeout(HANDSHAKE_DEADLINE, step)
        .await
        .map_err(|_| Error::new("the agent did not finish the handshake"))?
        .map_err(broken)
}

/// Checks the API server's `answer` about the peer's key. `Ok(false)` if its request is gone or too old.
fn verify_agent(agent: &AgentPod, peer: &PeerKey, answer: &Response<Bytes>) -> Result<bool> {
    let impostor = |cause: String| {
        Error::new(format!("what answered is not the agent of node {}: {cause}", agent.node))
            .hint("nothing was sent to it; check the pod network, and who may change the namespace nodescope")
    };
    match Requester::verify(peer, Role::Agent, Role::Agent.key_lifetime(), answer) {
        Ok(stamp) if stamp.username != AGENT_USER => Err(impostor(format!("its key is {}'s", stamp.username))),
        Ok(stamp) if stamp.pod_uid() != Some(&agent.uid) => Err(impostor("its key is another pod's".into())),
        Ok(_) => Ok(true),
        Err(RequesterError::Missing | RequesterError::Stale(_)) => Ok(false),
        Err(RequesterError::Lookup(_)) => Err(needs_access(refusal(answer))).context("cannot verify the agent"),
        Err(other) => Err(impostor(other.to_string())),
    }
}

impl Dialer {
    pub fn new(cluster: Cluster) -> Self {
        let identity = Arc::new(Identity::new(cluster.clone()));
        Self { identity, cluster, handshakes: Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE)) }
    }

    /// `None` if the node's agent has not been seen lately, or many handshakes are under way.
    pub fn head_start(&self, node: &str, route: Option<Route>) -> Option<HeadStart> {
        let turn = self.handshakes.clone().try_acquire_owned().ok()?;
        Some(HeadStart::begin(LastSeen::load(&self.cluster, node)?, route, &self.cluster, self.identity.clone(), turn))
    }

    /// With no `route`, the first that answers is taken.
    pub fn handshake(self: &Arc<Self>, agent: &AgentPod, route: Option<Route>, purpose: Purpose) -> Handshake {
        Handshake {
            dialer: self.clone(),
            agent: agent.clone(),
            approach: Approach::new(route, purpose),
            max_key_age: REUSE,
            refused_key: None,
            attempts_left: ATTEMPTS,
            remember: false,
        }
    }

    /// Shows the agent a new key for an open connection. Returns how long that connection may now last.
    pub async fn renew(
        self: &Arc<Self>,
        agent: &AgentPod,
        route: Option<Route>,
        connection_id: &[u8],
        max_key_age: Duration,
    ) -> Result<Duration> {
        let mut stream =
            Handshake { max_key_age, ..self.handshake(agent, route, Purpose::Renewal) }.run().await?.stream;
        let exchange = async {
            send_renewal(&mut stream, &Renewal { connection_id: connection_id.to_vec().into() }).await?;
            receive_admission(&mut stream).await
        };
        let answer =
            timeout(HANDSHAKE_DEADLINE, exchange).await.map_err(|_| Error::new("the agent did not answer"))??;
        match answer.verdict() {
            Verdict::Admitted => Ok(answer.key_time_left()),
            _ => Err(Error::new(answer.reason)),
        }
    }
}

impl Handshake {
    /// Gets the caller's key while the link opens, and runs TLS.
    async fn secure(&self, link: impl Future<Output = Result<Link>>) -> Result<Secured> {
        let own_key = self.dialer.identity.key(self.max_key_age, self.refused_key.as_deref());
        // If both fail, the key's error says more: no other way to the agent would work either.
        let (own_key, link) = tokio::try_join!(own_key, async { Ok(link.await) })?;
        let Link { route, tunnel, hello } = link?;
        let (stream, peer) = in_time(hello.connect(tunnel, &own_key.tls)).await?;
        Ok(Secured { stream: Box::new(stream), peer, route, own_key })
    }

    fn admit(&self, secured: Secured, admission: Admission) -> Admitted {
        let Self { dialer, agent, approach, .. } = self;
        let remedy = "upgrade with: nodescope install --image REF";
        let whose = format_args!("the agent of node {}", agent.node);
        warn_if_older(&dialer.cluster.notices, whose, &admission.agent_version, remedy);
        let seen = LastSeen {
            pod: agent.name.clone(),
            key_name: secured.peer.request_name().into(),
            caller_key_lifetime: Duration::from_millis(admission.key_lifetime_ms),
            proxy_was_slower: approach.route.is_none() && secured.route != Route::Proxy,
        };
        if self.remember && LastSeen::load(&dialer.cluster, &agent.node).as_ref() != Some(&seen) {
            seen.save(&dialer.cluster, &agent.node);
        }
        Admitted { stream: secured.stream, admission }
    }

    /// Changes what has to change for the next attempt, or fails if there is to be none.
    async fn prepare_retry(&mut self, own_key: CallerKey, admission: &Admission, is_verified: bool) -> Result<()> {
        self.attempts_left -= 1;
        let may_retry = self.attempts_left > 0;
        let refused = Error::new(format!("the agent refused the connection: {}", admission.reason));
        match admission.verdict() {
            // An agent that cannot reach the API server cannot file its key either.
            Verdict::Unavailable => return Err(refused.hint("check that the node can reach the API server")),
            _ if !is_verified && !may_retry => {
                return Err(Error::new("the agent's key has no CertificateSigningRequest, so it cannot be trusted"));
            }
            _ if !is_verified && self.approach.opening == Opening::Normal => self.approach.opening = Opening::RenewKey,
            _ if !is_verified => tokio::time::sleep(AGENT_KEY_PAUSE).await,
            Verdict::StaleKey if may_retry && self.refused_key.is_none() => self.refused_key = Some(own_key.name),
            Verdict::StaleKey => return Err(refused),
            // Forwarded connections arrive over loopback, for which the agent keeps a separate limit on handshakes.
            Verdict::Busy if may_retry && self.approach.route.is_none() => {
                self.approach.route = Some(Route::PortForward)
            }
            Verdict::Busy => return Err(refused.hint("try again shortly; `nodescope sessions` shows what is running")),
            Verdict::Admitted | Verdict::Refused | Verdict::Unspecified => return Err(refused.kind(Kind::Forbidden)),
        }
        Ok(())
    }

    /// Verifies the agent, and reads its verdict. `None` if another attempt is due.
    async fn conclude(&mut self, mut secured: Secured) -> Result<Option<Admitted>> {
        let lookup = self.dialer.cluster.fetch(lookup_request(secured.peer.request_name())?);
        let (admission, answer) = tokio::join!(in_time(receive_admission(&mut secured.stream)), lookup);
        let is_verified = verify_agent(&self.agent, &secured.peer, &answer?)?;
        let admission = admission?;
        if !is_verified || admission.verdict() != Verdict::Admitted {
            self.prepare_retry(secured.own_key, &admission, is_verified).await?;
        } else if admission.key_is_expiring() && self.refused_key.is_none() {
            // An agent may accept keys for less time than they are cached.
            self.refused_key = Some(secured.own_key.name);
        } else {
            return Ok(Some(self.admit(secured, admission)));
        }
        Ok(None)
    }

    /// Makes attempts until both ends are verified.
    pub async fn run(&mut self) -> Result<Admitted> {
        let _turn = self.dialer.handshakes.clone().acquire_owned().await;
        loop {
            let secured = self.secure(self.approach.open(&self.dialer.cluster, &self.agent.name)).await?;
            if let Some(admitted) = self.conclude(secured).await? {
                return Ok(admitted);
            }
        }
    }

    /// As [`Handshake::run`], and remembers the agent. If it is the one that `head_start` has guessed, this returns a
    /// round trip sooner, as soon as the agent is verified.
    pub async fn run_with(&mut self, head_start: Option<HeadStart>) -> Result<Progress> {
        self.remember = true;
        if let Some(head_start) = head_start.filter(|it| it.last_seen.pod == self.agent.name) {
            let HeadStart { last_seen, link, lookup, turn: _turn, own_key: _own_key } = head_start;
            let secured = self.secure(async { link.await.map_err(io::Error::from)? }).await?;
            let lifetime = last_seen.caller_key_lifetime;
            // The agent counts a key's age in whole seconds.
            let time_left = lifetime.saturating_sub(secured.own_key.age + Duration::from_secs(1));
            if secured.peer.request_name() == last_seen.key_name
                && !is_expiring(time_left, lifetime)
                && verify_agent(&self.agent, &secured.peer, &lookup.await.map_err(io::Error::from)??)?
            {
                return Ok(Progress::AgentVerified(secured.into()));
            }
            if let Some(admitted) = self.conclude(secured).await? {
                return Ok(Progress::Admitted(admitted));
            }
        }
        self.run().await.map(Progress::Admitted)
    }

    /// Sends `early` to an agent that is verified, and reads its verdict. A refusal leads to further attempts.
    pub async fn finish(&mut self, mut secured: Secured, mut early: EarlyBytes) -> Result<Admitted> {
        let admission = in_time(early.send_until_verdict(&mut secured.stream)).await?;
        let is_refused = admission.verdict() != Verdict::Admitted;
        let mut admitted = if is_refused {
            drop(secured.stream);
            self.prepare_retry(secured.own_key, &admission, true).await?;
            self.run().await?
        } else {
            self.admit(secured, admission)
        };
        early.finish(&mut admitted.stream, is_refused).await.map_err(broken)?;
        Ok(admitted)
    }
}
