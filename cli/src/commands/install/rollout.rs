//! Replaces outdated agents on Ready nodes, and waits until the agents there answer.
//!
//! An agent on a node that is not Ready is left alone: no new one could start there, and that is where it is needed.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    coordination::v1::Lease,
    core::v1::{Event, Node, Pod},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use nodescope_proto::names::{AGENT, AGENT_SELECTOR, NAMESPACE};

use crate::{
    connect::{self, AgentPod, PARALLEL, Remote},
    error::{Context, Error, Result},
    objects::well_known::{POD_GENERATION, TEMPLATE_GENERATION},
    output::{self, units::count},
};

const NO_POD: &str = "no pod yet";
/// States that waiting does not mend.
const HOPELESS: [&str; 5] =
    ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CrashLoopBackOff", "CreateContainerConfigError"];

enum Progress {
    Answers,
    /// Its agent is of an older template.
    Outdated(Box<Pod>),
    Waiting(String),
}

struct Rollout<'a> {
    remote: &'a Remote,
    /// The UIDs of the pods that have answered.
    answered: HashSet<String>,
    /// When each node's lease was last seen to be renewed before this began.
    first_leases: Option<BTreeMap<String, String>>,
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl Rollout<'_> {
    async fn progress(&self, pod: Option<&Pod>, generation: Option<&String>) -> Progress {
        let Some(pod) = pod else { return Progress::Waiting(NO_POD.into()) };
        let agent = AgentPod::from(pod);
        if pod.metadata.deletion_timestamp.is_some() {
            return Progress::Waiting("the old agent is stopping".into());
        } else if pod.labels().get(POD_GENERATION) != generation {
            return Progress::Outdated(pod.clone().into());
        } else if let Some(reason) = agent.not_started {
            return Progress::Waiting(reason);
        } else if self.answered.contains(&agent.uid) {
            return Progress::Answers;
        }
        match async { connect::info(self.remote.channel(&agent).await?).await }.await {
            Ok(_) => Progress::Answers,
            Err(error) => Progress::Waiting(error.message),
        }
    }

    /// The state of each Ready node, and the names of the others.
    async fn survey(&mut self) -> Result<(Vec<(String, Progress)>, Vec<String>)> {
        let cluster = &self.remote.cluster;
        let daemon_set = cluster.in_namespace::<DaemonSet>(NAMESPACE).get(AGENT).await?;
        let nodes = cluster.all::<Node>().list(&ListParams::default().labels("kubernetes.io/os=linux")).await?;
        let mut pods =
            cluster.in_namespace::<Pod>(NAMESPACE).list(&ListParams::default().labels(AGENT_SELECTOR)).await?.items;
        pods.sort_by_key(ResourceExt::creation_timestamp);
        let pods: BTreeMap<_, _> = pods.iter().map(|pod| (AgentPod::from(pod).node, pod)).collect();
        let (ready, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(is_ready);

        let generation = daemon_set.annotations().get(TEMPLATE_GENERATION);
        let check = async |node: String| {
            let progress = self.progress(pods.get(&node).copied(), generation).await;
            (node, progress)
        };
        let states: Vec<_> =
            stream::iter(ready.iter().map(Node::name_any)).map(check).buffered(PARALLEL).collect().await;
        let answering = states.iter().filter(|(_, progress)| matches!(progress, Progress::Answers));
        self.answered.extend(answering.filter_map(|(node, _)| pods.get(node)?.uid()));
        Ok((states, others.iter().map(Node::name_any).collect()))
    }

    /// The nodes whose kubelet has renewed its lease since this was first called.
    /// A node stays Ready for most of a minute after its kubelet dies, so Ready alone is no proof.
    async fn live_kubelets(&mut self) -> Result<HashSet<String>> {
        let leases =
            self.remote.cluster.in_namespace::<Lease>("kube-node-lease").list_metadata(&ListParams::default()).await?;
        let now: BTreeMap<_, _> =
            leases.iter().map(|lease| (lease.name_any(), lease.resource_version().unwrap_or_default())).collect();
        let first = self.first_leases.get_or_insert_with(|| now.clone());
        Ok(now.into_iter().filter(|(node, version)| first.get(node) != Some(version)).map(|(node, _)| node).collect())
    }

    /// Replaces one agent first, so that a bad image costs one node its agent and not all.
    async fn replace_outdated(&mut self, states: &[(String, Progress)]) -> Result<()> {
        let outdated = states
            .iter()
            .filter_map(|(node, state)| if let Progress::Outdated(pod) = state { Some((node, pod)) } else { None });
        let (broken, working): (Vec<_>, Vec<_>) =
            outdated.partition(|(_, pod)| AgentPod::from(&***pod).not_started.is_some());
        let live = if working.is_empty() { HashSet::new() } else { self.live_kubelets().await? };
        let trial_under_way =
            !broken.is_empty() || states.iter().any(|(_, state)| matches!(state, Progress::Waiting(_)));
        let allowed = if self.answered.is_empty() { usize::from(!trial_under_way) } else { usize::MAX };
        for (node, pod) in working.into_iter().filter(|(node, _)| live.contains(*node)).take(allowed).chain(broken) {
            output::notice(format_args!("replacing the agent on {node}"));
            let deletion = self
                .remote
                .cluster
                .in_namespace::<Pod>(NAMESPACE)
                .delete(&pod.name_any(), &DeleteParams::default())
                .await;
            deletion.map(drop).or_else(|error| {
                Some(Error::from(error)).filter(|error| error.kind != crate::error::Kind::NotFound).map_or(Ok(()), Err)
            })?;
        }
        Ok(())
    }

    /// Why the DaemonSet creates no pods, such as a refusal by admission.
    async fn creation_failure(&self) -> Option<String> {
        let about = ListParams::default().fields(&format!("involvedObject.name={AGENT},reason=FailedCreate"));
        let events = self.remote.cluster.in_namespace::<Event>(NAMESPACE).list(&about).await.ok()?;
        events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
    }
}

pub async fn finish(remote: &Remote, patience: Duration) -> Result<()> {
    let (start, mut reported) = (Instant::now(), None);
    let mut rollout = Rollout { remote, answered: HashSet::new(), first_leases: None };
    loop {
        let (states, not_ready) = rollout.survey().await.context("cannot follow the rollout")?;
        let mut pending = states.iter().filter_map(|(node, state)| match state {
            Progress::Answers => None,
            Progress::Outdated(_) => {
                Some((node, "it has the old agent, which stays until its kubelet and a new agent are seen to work"))
            }
            Progress::Waiting(reason) => Some((node, reason.as_str())),
        });
        let hopeless = pending.clone().find(|(_, reason)| HOPELESS.iter().any(|state| reason.starts_with(state)));
        let left = pending.clone().count();
        let Some((node, reason)) = hopeless.or(pending.next()) else {
            if !not_ready.is_empty() {
                output::warning(format_args!("not Ready, so left as they are: {}", not_ready.join(", ")));
            }
            output::notice(format_args!("the agent answers on {}", count(states.len(), "node")));
            return Ok(());
        };
        if hopeless.is_some() || start.elapsed() >= patience {
            let reason =
                if reason == NO_POD { rollout.creation_failure().await } else { None }.unwrap_or(reason.into());
            return Err(Error::new(format!(
                "the rollout stopped with {} to go; on {node}: {reason}",
                count(left, "node")
            ))
            .hint(format!("look with `kubectl -n {NAMESPACE} describe pods`, or `nodescope -n {NAMESPACE} why` if it crashes, then run install again")));
        }
        if reported.replace(left) != Some(left) {
            output::notice(format_args!("waiting for the agent on {}", count(left, "node")));
        }
        rollout.replace_outdated(&states).await.context("cannot replace an agent")?;
        // Each round lists the nodes and the agents, so a large cluster is asked less often.
        tokio::time::sleep(Duration::from_millis(400 + 10 * states.len().min(1000) as u64)).await;
    }
}
