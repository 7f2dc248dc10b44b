//! The caller's side of the handshake with an agent in the cluster.

use std::{sync::Arc, time::Duration};

use nodescope_proto::{
    channel::Channel,
    handshake::{PeerKey, Role, Stamp, StampError, lookup_request, receive_admission, tls::CallerTls},
    names::{AGENT_USER, NAMESPACE},
    tunnel::{Io, Opening},
    v1::Verdict,
};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    AgentPod,
    agents::Directory,
    identity::Identity,
    on_demand::OnDemand,
    route::{self, Link, Route},
    skew::warn_if_older,
};
use crate::{
    args::Globals,
    cluster::{Cluster, refusal},
    error::{Context, Error, Kind, Result},
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);
/// Enough for a new key on each side, with one wait for an agent that has just checked its own.
const ATTEMPTS: usize = 4;
/// With more, on one thread, healthy agents would miss their deadlines.
const HANDSHAKES_AT_ONCE: usize = 128;
const RENEWAL_PAUSE: Duration = Duration::from_millis(1100);

/// Adds the remedy to a refusal of something that reaching an agent takes.
pub fn needs_access(error: Error) -> Error {
    match error.kind {
        Kind::Forbidden => error.hint("to reach the agents, ask for: nodescope install --allow-group YOUR_GROUP"),
        _ => error,
    }
}

/// The cluster's agents.
pub struct Remote {
    pub cluster: Cluster,
    pub agents: Directory,
    pub(super) on_demand: OnDemand,
    identity: Identity,
    route: Option<Route>,
    handshakes: Semaphore,
}

/// A failed handshake that another try may get past.
enum Setback {
    OwnKeyStale,
    AgentKeyGone,
    Busy,
}

impl Remote {
    pub async fn new(globals: &Globals) -> Result<Arc<Self>> {
        if let Some(shared) = &globals.remote {
            return Ok(shared.clone());
        }
        let cluster = Cluster::load(globals).await?;
        let (agents, identity) = (Directory::new(cluster.clone()), Identity::new(cluster.clone()));
        let on_demand = OnDemand::new(cluster.clone(), globals.fallback.clone());
        Ok(Arc::new(Self {
            cluster,
            agents,
            on_demand,
            identity,
            route: globals.route,
            handshakes: Semaphore::new(HANDSHAKES_AT_ONCE),
        }))
    }

    /// `Ok(false)` if the agent's request is gone or too old.
    async fn verify_agent(&self, agent: &AgentPod, peer: &PeerKey) -> Result<bool> {
        let impostor = |cause: String| {
            Error::new(format!("what answered is not the agent of node {}: {cause}", agent.node))
                .hint("nothing was sent to it; check the pod network, and who may change the namespace nodescope")
        };
        let answer = self.cluster.fetch(lookup_request(peer)?).await?;
        match Stamp::verify(peer, Role::Agent, Role::Agent.key_lifetime(), &answer) {
            Ok(stamp) if stamp.username != AGENT_USER => Err(impostor(format!("its key is {}'s", stamp.username))),
            Ok(stamp) if stamp.pod_uid() != Some(&agent.uid) => Err(impostor("its key is another pod's".into())),
            Ok(_) => Ok(true),
            Err(StampError::Missing | StampError::Stale(_)) => Ok(false),
            Err(StampError::Lookup(_)) => Err(needs_access(refusal(&answer))).context("cannot verify the agent"),
            Err(other) => Err(impostor(other.to_string())),
        }
    }

    async fn shake_hands(
        &self,
        agent: &AgentPod,
        link: Link,
        tls: &CallerTls,
    ) -> Result<impl Io + use<>, (Option<Setback>, Error)> {
        let broken =
            |error| (None, Error::new(format!("the handshake with the agent failed: {error}")).hint("try again"));
        let (mut stream, peer) = tls.connect(link).await.map_err(broken)?;
        let (admission, verified) = tokio::join!(receive_admission(&mut stream), self.verify_agent(agent, &peer));
        let (verified, admission) = (verified.map_err(|error| (None, error))?, admission.map_err(broken)?);
        let refused = Error::new(format!("the agent refused the connection: {}", admission.reason));
        match admission.verdict() {
            // An agent that cannot reach the API server cannot file its key either.
            Verdict::Unavailable => Err((None, refused.hint("check that the node can reach the API server"))),
            _ if !verified => Err((
                Some(Setback::AgentKeyGone),
                Error::new("the agent's key is not on file, so it cannot be trusted"),
            )),
            Verdict::Admitted => {
                let remedy = "upgrade with: nodescope install --image REF";
                warn_if_older(format_args!("the agent of node {}", agent.node), &admission.agent_version, remedy);
                Ok(stream)
            }
            Verdict::StaleKey => Err((Some(Setback::OwnKeyStale), refused)),
            Verdict::Busy => Err((
                Some(Setback::Busy),
                refused.hint("try again shortly; `nodescope sessions` shows what is running"),
            )),
            Verdict::Refused | Verdict::Unspecified => Err((None, refused.kind(Kind::Forbidden))),
        }
    }

    /// A stream to the agent on which both ends are verified and gRPC can start. `forced` picks the route.
    pub async fn stream(&self, agent: &AgentPod, forced: Option<Route>) -> Result<impl Io + use<>> {
        if let Some(reason) = &agent.not_started {
            return Err(Error::new(format!("the node's agent has not started: {reason}"))
                .kind(Kind::NoAgent)
                .hint(format!("see why with: nodescope -n {NAMESPACE} why {}", agent.name)));
        }
        let (mut route, mut opening, mut refused_key) = (forced.or(self.route), Opening::Normal, None);
        let (mut attempts_left, _turn) = (ATTEMPTS, self.handshakes.acquire().await);
        loop {
            let (tls, key_name) = self.identity.key(refused_key.as_deref()).await?;
            let link = match route {
                Some(route) => route.open(&self.cluster, agent, opening).await?,
                None => route::race(&self.cluster, agent, opening).await?,
            };
            let handshake = timeout(HANDSHAKE_DEADLINE, self.shake_hands(agent, link, &tls)).await;
            let (setback, error) = match handshake.map_err(|_| Error::new("the agent did not finish the handshake"))? {
                Ok(stream) => return Ok(stream),
                Err(failure) => failure,
            };
            attempts_left -= 1;
            match setback.filter(|_| attempts_left > 0) {
                Some(Setback::OwnKeyStale) if refused_key.is_none() => refused_key = Some(key_name),
                Some(Setback::AgentKeyGone) if opening == Opening::Normal => opening = Opening::RenewKey,
                Some(Setback::AgentKeyGone) => tokio::time::sleep(RENEWAL_PAUSE).await,
                // Forwarded connections arrive over loopback, which has its own share of the agent's patience.
                Some(Setback::Busy) if route.is_none() => route = Some(Route::PortForward),
                _ => return Err(error),
            }
        }
    }

    /// Never starts a pod.
    pub async fn installed_stream(&self, node: &str) -> Result<impl Io + use<>> {
        self.stream(&self.agents.on_node(node).await?, None).await
    }

    /// A stream to the node's installed agent or, where that is absent, to one started on demand.
    pub async fn any_stream(&self, node: &str) -> Result<Box<dyn Io>> {
        if let Some(pod) = self.on_demand.running_on(node) {
            return Ok(Box::new(self.on_demand.open(&pod).await?));
        }
        let options = self.on_demand.options();
        let (absence, unlisted) = match self.agents.on_node(node).await {
            Ok(agent) => match self.stream(&agent, None).await {
                Ok(stream) => return Ok(Box::new(stream)),
                Err(error) => (error, false),
            },
            Err(error) => (error, true),
        };
        // Where nothing is installed, few users may list the agents. Naming an image says that they expect none.
        let unseen = unlisted && absence.kind == Kind::Forbidden && options.agent_image.is_some();
        if options.no_fallback || !(unseen || absence.kind == Kind::NoAgent) {
            return Err(absence);
        }
        let pod = self.on_demand.start_once(node, &absence).await?;
        Ok(Box::new(self.on_demand.open(&pod).await?))
    }

    pub async fn channel(&self, agent: &AgentPod) -> Result<Channel> {
        super::channel(self.stream(agent, None).await?).await
    }
}
