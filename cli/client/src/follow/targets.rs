//! The targets of a selection, kept up to date as the pods of its workloads and its selector come and go.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, timeout_at},
};

use crate::{
    client::{Client, PARALLEL},
    cluster::Cluster,
    error::{Error, Kind, Result},
    notices::Notices,
    objects::{Query, Resource},
    target::{
        Failure, Need, Resolved, Selection, Target, TargetName, find_workload, no_pod_matches, no_pods_in, pod,
        workload_selector,
    },
    watcher,
    watcher::{Change, Event, Mode, Update, Verb},
};

/// How often a workload that does not exist yet is looked for. It is also the first pause when pods cannot be watched.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A broken watch that is not fixed within this time is a failure. It is well above the longest pause when polling.
const MAX_OUTAGE: Duration = Duration::from_secs(15);

/// Tells targets apart, also two pods that have one name after each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TargetId(String);

impl TargetId {
    /// A pod's UID and any container's name, or a node's name.
    pub fn of(target: &Target) -> Self {
        Self(target.proto.as_pod().map_or_else(|| target.to_string(), |pod| format!("{}/{}", pod.uid, pod.container)))
    }
}

/// One target of a [`TargetSet`].
#[derive(Clone, Debug)]
pub struct Member {
    /// The same for every state of one pod.
    pub id: TargetId,
    /// It has the selection's container, if that names one.
    pub target: Target,
    /// The pod's latest state, in which each container's spec has only a name.
    /// `None` for a target that was looked up once and is not watched.
    pub pod: Option<Arc<Pod>>,
}

impl Member {
    /// Whether it is a pod that has finished or is being deleted.
    pub fn is_leaving(&self) -> bool {
        self.pod.as_deref().is_some_and(pod::is_leaving)
    }
}

/// A change to a [`TargetSet`].
#[derive(Debug)]
pub enum TargetChange {
    /// A target is new, or its pod has changed. The pod may be in any phase.
    Present(Member),
    /// A pod has been deleted, or is no longer selected.
    Removed(TargetId),
    /// Something that was selected cannot be followed.
    Failed(Failure),
    /// The pods could not be listed for so long that some may have come and gone unseen. It is still being tried.
    Outage(Failure),
}

/// What each workload and selector must have when the set is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Require {
    /// A pod, in any phase.
    AnyPod,
    /// A pod that runs, or may come to.
    LivePod,
    /// Nothing: workloads and named pods that do not exist yet are waited for.
    Nothing,
}

/// The targets that a selection stands for. Dropping it ends its watches.
///
/// The pods of a workload or a selector are watched. Nodes are looked up once, and so are named pods unless they are
/// waited for.
pub struct TargetSet {
    initial: Vec<TargetChange>,
    later: mpsc::UnboundedReceiver<TargetChange>,
    watches: JoinSet<()>,
    is_open_ended: bool,
    /// Whether it is no error that nothing exists yet.
    pub(crate) waits: bool,
}

impl From<Resolved> for TargetSet {
    /// A set that never changes.
    fn from(resolved: Resolved) -> Self {
        let member = |target| TargetChange::Present(Member { id: TargetId::of(&target), target, pod: None });
        let failures = resolved.failures.into_iter().map(TargetChange::Failed);
        Self {
            initial: resolved.targets.into_iter().map(member).chain(failures).collect(),
            later: mpsc::unbounded_channel().1,
            watches: JoinSet::new(),
            is_open_ended: false,
            waits: false,
        }
    }
}

impl TargetSet {
    /// Looks up what exists now, and starts the watches. `need` applies to the pods that are looked up once.
    pub async fn open(client: &Client, selection: &Selection, need: Need, require: Require) -> Result<Self> {
        if selection.local {
            return Ok(Resolved::from(vec![Target::local()]).into());
        }
        Self::open_in(client, client.cluster().await?, selection, need, require).await
    }

    /// As [`TargetSet::open`], with names looked for in the scope of `cluster`.
    pub(crate) async fn open_in(
        client: &Client,
        cluster: &Cluster,
        selection: &Selection,
        need: Need,
        require: Require,
    ) -> Result<Self> {
        let (watched, fixed): (Vec<_>, Vec<_>) = selection.targets.iter().cloned().partition(|name| match name {
            TargetName::Node(_) => false,
            // Some of its containers may start later.
            TargetName::Pod(_) => require == Require::Nothing || selection.all_containers,
            TargetName::Workload(..) => true,
        });
        // One wrong name among several fails only itself.
        let fails_alone = |error: &Error| error.kind == Kind::NotFound && selection.targets.len() > 1;
        let fixed = Selection { targets: fixed, selector: None, ..selection.clone() };
        let mut set = Self::from(match (fixed.resolve_all(cluster, need).await, &fixed.targets[..]) {
            (Err(error), [name]) if fails_alone(&error) => {
                Resolved { targets: Vec::new(), failures: vec![failure(cluster, name, error)] }
            }
            (resolved, _) => resolved?,
        });

        let (changes, later) = mpsc::unbounded_channel();
        let pods = PodWatches {
            cluster: cluster.clone(),
            selection: selection.clone(),
            notices: client.notices().clone(),
            changes,
        };
        if let Some(labels) = &selection.selector {
            let query = Query { labels: Some(labels.clone()), fields: selection.fields.clone(), ..pods.in_scope() };
            let members = set.add(&pods, query).await?;
            match require {
                Require::AnyPod if members.is_empty() => return Err(no_pod_matches(cluster, labels)),
                Require::LivePod if !members.iter().any(is_live) => {
                    return Err(no_live_pod(format!("no running pod matches {labels:?}")));
                }
                _ => {}
            }
        }
        for name in &watched {
            match pods.query_for(name).await {
                Ok(query) => set.add_named(&pods, name, query, require).await?,
                Err(error) if error.kind == Kind::NotFound && require == Require::Nothing => {
                    set.watches.spawn(pods.clone().watch_once_it_exists(name.clone()));
                }
                Err(error) if fails_alone(&error) => {
                    set.initial.push(TargetChange::Failed(failure(cluster, name, error)));
                }
                Err(error) => return Err(error),
            }
        }
        if set.initial.len() > PARALLEL {
            // One list is cheaper than a lookup for each node. If it fails, each target meets the cause by itself.
            let _ = client.agents().await?.installed.all().await;
        }
        let has_workload = watched.iter().any(|name| matches!(name, TargetName::Workload(..)));
        let is_open_ended = selection.selector.is_some() || has_workload || watched.len() > 1;
        Ok(Self { later, is_open_ended, waits: require == Require::Nothing, ..set })
    }

    /// Adds the pods that match now, which it also returns, and watches for more.
    async fn add(&mut self, pods: &PodWatches, query: Query) -> Result<Vec<Member>> {
        let (changes, updates) = pods.list(query).await?;
        let members = changes.iter().filter_map(|change| match change {
            TargetChange::Present(member) => Some(member.clone()),
            _ => None,
        });
        let members = members.collect();
        self.initial.extend(changes);
        self.watches.spawn(pods.clone().forward(updates));
        Ok(members)
    }

    async fn add_named(&mut self, pods: &PodWatches, name: &TargetName, query: Query, require: Require) -> Result<()> {
        let namespace = query.namespace.clone().unwrap_or_default();
        let members = self.add(pods, query).await?;
        if let (TargetName::Pod(name), true) = (name, members.is_empty() && require != Require::Nothing) {
            // For the usual error.
            crate::target::get::<Pod>(&pods.cluster, name).await?;
        }
        let TargetName::Workload(kind, name) = name else { return Ok(()) };
        match require {
            Require::AnyPod if members.is_empty() => Err(no_pods_in(&namespace, *kind, name)),
            Require::LivePod if !members.iter().any(is_live) => {
                Err(no_live_pod(format!("{kind} {name} has no running pods")))
            }
            _ => Ok(()),
        }
    }

    /// Whether a target was there when the set was opened.
    pub(crate) fn has_initial(&self, id: &TargetId) -> bool {
        self.initial.iter().any(|change| matches!(change, TargetChange::Present(member) if member.id == *id))
    }

    /// What existed when the set was opened. Take this once, before the first [`TargetSet::next`].
    pub fn take_initial(&mut self) -> Vec<TargetChange> {
        std::mem::take(&mut self.initial)
    }

    /// The next change, or `None` once there can be no more. It is cancel safe.
    pub async fn next(&mut self) -> Option<TargetChange> {
        self.later.recv().await
    }

    /// Whether other pods may take the place of those that go.
    pub fn is_open_ended(&self) -> bool {
        self.is_open_ended
    }
}

/// A pod that is being deleted counts for as long as it runs.
fn is_live(member: &Member) -> bool {
    let runs = |pod: &Arc<Pod>| pod::running_target(pod, None, Need::Network).is_ok();
    member.pod.as_ref().is_some_and(|pod| !member.is_leaving() || !pod::has_finished(pod) && runs(pod))
}

fn no_live_pod(message: String) -> Error {
    Error::new(message).kind(Kind::NotFound).hint("see pods with: kubectl get pods --show-labels")
}

fn failure(cluster: &Cluster, name: &TargetName, error: Error) -> Failure {
    let (TargetName::Node(name) | TargetName::Pod(name) | TargetName::Workload(_, name)) = name;
    Failure { node: None, target: format!("{}/{name}", cluster.namespace), error }
}

/// Drops the bulk of a pod, since the watcher holds every pod of a workload that may have thousands.
pub fn trim_pod(pod: &mut Value) {
    let mut remove = |parent: &str, field: &str| {
        pod.get_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(field));
    };
    remove("metadata", "managedFields");
    remove("spec", "volumes");
    remove("spec", "affinity");
    for list in ["/spec/containers", "/spec/initContainers", "/spec/ephemeralContainers"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            *container = json!({"name": container["name"]});
        }
    }
}

/// What the watches of one set have in common.
#[derive(Clone)]
struct PodWatches {
    cluster: Cluster,
    selection: Selection,
    notices: Notices,
    changes: mpsc::UnboundedSender<TargetChange>,
}

impl PodWatches {
    fn in_scope(&self) -> Query {
        let namespace = (!self.cluster.all_namespaces).then_some(self.cluster.namespace.as_str());
        Query::all(&Resource::of::<Pod>(), namespace)
    }

    async fn query_for(&self, name: &TargetName) -> Result<Query> {
        match name {
            TargetName::Workload(kind, name) => {
                let (namespace, selector) = workload_selector(&self.cluster, *kind, name).await?;
                let labels = Some(selector.to_string());
                Ok(Query { namespace: Some(namespace), labels, from_cache: true, ..self.in_scope() })
            }
            TargetName::Pod(name) | TargetName::Node(name) => Ok(Query { name: Some(name.clone()), ..self.in_scope() }),
        }
    }

    fn convert(&self, change: &Change) -> Vec<TargetChange> {
        let pod = match Pod::deserialize(&*change.object) {
            Ok(pod) => Arc::new(pod),
            Err(error) => {
                let error = Error::new(format!("the API server sent a pod that cannot be read: {error}"));
                return vec![TargetChange::Failed(Failure {
                    node: None,
                    target: self.cluster.namespace.clone(),
                    error,
                })];
            }
        };
        let of_container = |container| {
            let target = pod::target(&pod, container);
            let id = TargetId::of(&target);
            match change.verb {
                Verb::Deleted => TargetChange::Removed(id),
                Verb::Added | Verb::Modified => TargetChange::Present(Member { id, target, pod: Some(pod.clone()) }),
            }
        };
        self.selection.containers_of(&pod).into_iter().map(of_container).collect()
    }

    /// The pods that match now, and the watch that goes on from there.
    async fn list(&self, query: Query) -> Result<(Vec<TargetChange>, BoxStream<'static, Update>)> {
        let mut updates = watcher::watch(&self.cluster, &query, Mode::PollIfNeeded(POLL_INTERVAL), trim_pod);
        let listed = watcher::first_list(&mut updates).await?;
        Ok((listed.iter().flat_map(|change| self.convert(change)).collect(), updates))
    }

    fn send(&self, change: TargetChange) {
        // The set aborts this task when it is dropped.
        let _ = self.changes.send(change);
    }

    async fn forward(self, mut updates: BoxStream<'static, Update>) {
        // While the watch is broken: when that becomes a failure, and the cause.
        let mut outage: Option<(Instant, Error)> = None;
        loop {
            let update = match &outage {
                None => updates.next().await,
                Some((deadline, cause)) => match timeout_at(*deadline, updates.next()).await {
                    Ok(update) => update,
                    Err(_) => {
                        let error =
                            Error { message: format!("new pods may have been missed: {cause}"), ..cause.clone() };
                        self.send(TargetChange::Outage(Failure {
                            node: None,
                            target: self.cluster.namespace.clone(),
                            error,
                        }));
                        outage = None;
                        continue;
                    }
                },
            };
            match update {
                None => return,
                Some(Update::Event(Event::Change(change))) => {
                    self.convert(&change).into_iter().for_each(|it| self.send(it))
                }
                Some(Update::Interrupted(error) | Update::Failed(error)) => {
                    self.notices.warn_once("watching pods", format!("new pods may be picked up late: {error}"));
                    let deadline = outage.map_or_else(|| Instant::now() + MAX_OUTAGE, |(deadline, _)| deadline);
                    outage = Some((deadline, error));
                }
                Some(Update::Synced { .. }) => outage = None,
                Some(Update::Event(Event::Gap(_))) => {}
            }
        }
    }

    async fn wait_for(&self, name: &TargetName) -> Result<Query> {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // This is asked first because the error for a missing workload takes several requests to make.
            if let TargetName::Workload(kind, name) = name
                && let Ok(None) = find_workload(&self.cluster, *kind, name).await
            {
                continue;
            }
            match self.query_for(name).await {
                Err(error) if error.kind == Kind::NotFound => {}
                query => return query,
            }
        }
    }

    async fn watch_once_it_exists(self, name: TargetName) {
        match async { self.list(self.wait_for(&name).await?).await }.await {
            Ok((changes, updates)) => {
                changes.into_iter().for_each(|change| self.send(change));
                self.forward(updates).await;
            }
            Err(error) => self.send(TargetChange::Failed(failure(&self.cluster, &name, error))),
        }
    }
}

#[cfg(test)]
impl TargetSet {
    /// A set, and the way to change it.
    pub(super) fn scripted(first: impl IntoIterator<Item = Member>) -> (mpsc::UnboundedSender<TargetChange>, Self) {
        let (changes, later) = mpsc::unbounded_channel();
        (
            changes,
            Self {
                waits: false,
                initial: first.into_iter().map(TargetChange::Present).collect(),
                later,
                watches: JoinSet::new(),
                is_open_ended: true,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trimmed_pod_still_names_its_containers() {
        let mut pod = json!({"metadata": {"name": "a", "managedFields": []},
            "spec": {"nodeName": "n", "volumes": [], "containers": [{"name": "app", "env": []}]}});
        trim_pod(&mut pod);
        assert_eq!(pod, json!({"metadata": {"name": "a"}, "spec": {"nodeName": "n", "containers": [{"name": "app"}]}}));
    }
}
