//! Names the pod, container or service of an event's cgroup, and decides what the caller may see outside the target.
//!
//! This runs on a thread that may block.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use lru::LruCache;
use nodescope_proto::{right::Scope, v1::Owner};
use tokio::runtime::Handle;

use crate::{
    access::sessions::session::Session,
    error::Result,
    linux::{bpf::tracer::Subscription, cgroups::pod_ids::PodIds},
};

const CACHED_CGROUPS: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
/// How long a name that could not be found, or an answer about a right, is believed.
const BELIEVED_FOR: Duration = Duration::from_secs(20);
/// Each restart of another container adds one. The older ones have gone by then.
const MAX_EXCLUDED_CGROUPS: usize = 48;

/// What a cgroup is part of.
#[derive(Debug, Default)]
pub struct Membership {
    pub pod_ids: Option<PodIds>,
    pub owner: Option<Owner>,
    /// The systemd unit, for a cgroup outside any pod.
    pub service: Option<String>,
    /// Whether it is a container that the runtime did not name.
    is_unnamed: bool,
    /// Whether it is CRI-O's monitor, which lies below a pod's cgroup and is the node's all the same.
    is_monitor: bool,
}

/// Whether an event is the target's.
pub enum Verdict {
    Target(Arc<Membership>),
    /// Another container of the pod, or its monitor.
    OtherContainer,
    /// Another pod, or the node.
    Outside,
    /// It is counted as lost, rather than given to the wrong pod.
    Unknown,
}

pub struct Owners {
    session: Arc<Session>,
    subscription: Arc<Subscription>,
    runtime: Handle,
    /// `None` if the target is the node.
    pod_uid: Option<String>,
    /// By cgroup id, which is never reused.
    cgroups: LruCache<u64, (Instant, Arc<Membership>)>,
    /// By the namespace and name of a pod, or `None` for the node.
    rights: HashMap<Option<(String, String)>, (Instant, bool)>,
}

/// The innermost unit in a cgroup's path.
pub fn service_in(path: &str) -> Option<String> {
    path.rsplit('/').find(|name| name.ends_with(".service") || name.ends_with(".scope")).map(Into::into)
}

impl Owners {
    pub fn new(session: Arc<Session>, subscription: Arc<Subscription>, pod_uid: Option<String>) -> Self {
        let cgroups = LruCache::new(CACHED_CGROUPS);
        Self { session, subscription, runtime: Handle::current(), pod_uid, cgroups, rights: HashMap::new() }
    }

    async fn look_up(&self, path: &str) -> Membership {
        let ids = PodIds::of_path(path);
        let is_monitor = ids.as_ref().is_some_and(|ids| ids.container_id.is_none()) && path.contains("conmon");
        let Some(ids) = ids.filter(|_| !is_monitor) else {
            return Membership { service: service_in(path), is_monitor, ..Default::default() };
        };
        let pods = &self.session.node().pods;
        let mut owner = pods.owner(&ids).await;
        let is_unnamed = match &ids.container_id {
            Some(id) if owner.container.is_empty() => {
                let inventory = pods.running(None).await.unwrap_or_default();
                owner = inventory.owner(&ids);
                owner.container.is_empty() && !inventory.pod(&ids.pod_uid).is_some_and(|pod| pod.has_id(id))
            }
            _ => owner.pod.is_empty(),
        };
        if let Some(target) = self.session.pod().filter(|_| self.pod_uid.as_ref() == Some(&ids.pod_uid)) {
            (owner.namespace, owner.pod) = (target.namespace.clone(), target.name.clone());
        }
        Membership { pod_ids: Some(ids), owner: Some(owner), is_unnamed, ..Default::default() }
    }

    /// `None` if the kernel no longer has the cgroup's path.
    pub fn membership(&mut self, cgroup: u64) -> Option<Arc<Membership>> {
        let cached = self.cgroups.get(&cgroup).cloned();
        let cached = match cached {
            Some((found, known)) if !known.is_unnamed || found.elapsed() < BELIEVED_FOR => return Some(known),
            cached => cached.map(|(_, known)| known),
        };
        let Some(path) = self.subscription.cgroup_path(cgroup) else { return cached };
        let found = Arc::new(self.runtime.block_on(self.look_up(&path)));
        self.cgroups.put(cgroup, (Instant::now(), found.clone()));
        Some(found)
    }

    /// The kernel has filtered by pod already, so for a pod this is a second check.
    pub fn judge(&mut self, cgroup: u64) -> Result<Verdict> {
        let is_new = !self.cgroups.contains(&cgroup);
        let Some(membership) = self.membership(cgroup) else { return Ok(Verdict::Unknown) };
        let Some(target) = self.session.pod() else { return Ok(Verdict::Target(membership)) };
        if membership.is_monitor {
            return Ok(Verdict::OtherContainer);
        }
        let Some(owner) = membership.owner.as_ref().filter(|owner| Some(&owner.pod_uid) == self.pod_uid.as_ref())
        else {
            return Ok(Verdict::Outside);
        };
        if target.container.is_empty() || owner.container == target.container {
            return Ok(Verdict::Target(membership));
        }
        if membership.is_unnamed {
            return Ok(Verdict::Unknown);
        }
        // The pod's own cgroup has no container id, and leaving it out would leave out all below it.
        if is_new && !owner.container_id.is_empty() {
            self.subscription.change_scope(|scope| {
                scope.excluded_cgroups.push(cgroup);
                scope.excluded_cgroups.drain(..scope.excluded_cgroups.len().saturating_sub(MAX_EXCLUDED_CGROUPS));
            })?;
        }
        Ok(Verdict::OtherContainer)
    }

    /// What the runtime says of a container whose command it has failed to start. Its own calls are not shown.
    pub fn why_it_did_not_start(&self, membership: &Membership) -> Option<String> {
        // Events wait in their ring meanwhile. A runtime on a loaded node takes seconds.
        const PATIENCE: Duration = Duration::from_secs(4);
        let owner = membership.owner.as_ref()?;
        let ask = async {
            let inventory = self.session.node().pods.running(None).await.ok()?;
            let sandbox = inventory.pod(&owner.pod_uid)?.sandbox.as_ref()?;
            loop {
                let status = sandbox.container_status(&owner.container_id).await?;
                // In a container that runs, it was the command of a `kubectl exec` or of a probe.
                if status.started_at > 0 || status.finished_at > 0 {
                    return Some(status.message).filter(|message| !message.is_empty());
                }
                tokio::time::sleep(PATIENCE / 200).await;
            }
        };
        let cause = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, ask).await }).ok()??;
        Some(format!("container {} could not start: {cause}", owner.container))
    }

    fn may_inspect(&mut self, pod: Option<(String, String)>) -> bool {
        self.rights.retain(|_, (asked, _)| asked.elapsed() < BELIEVED_FOR);
        let scope = match pod.clone() {
            Some((namespace, name)) => Scope::Pod { namespace, name },
            None => Scope::Node { name: self.session.node().name.clone() },
        };
        let ask = || (Instant::now(), self.runtime.block_on(self.session.may_inspect(scope)));
        self.rights.entry(pod).or_insert_with(ask).1
    }

    /// Whether the caller may be told of any process of the node.
    pub fn may_see_node(&mut self) -> bool {
        self.pod_uid.is_none() || self.may_inspect(None)
    }

    /// Whether the caller may be told of a process in this cgroup.
    pub fn may_see(&mut self, membership: &Membership) -> bool {
        let Some(owner) = &membership.owner else { return self.may_see_node() };
        Some(&owner.pod_uid) == self.pod_uid.as_ref()
            || self.may_see_node()
            || !owner.pod.is_empty() && self.may_inspect(Some((owner.namespace.clone(), owner.pod.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_the_innermost_unit() {
        assert_eq!(service_in("/system.slice/containerd.service/payload").unwrap(), "containerd.service");
        assert_eq!(service_in("/user.slice/user@0.service/app.slice/tmux.scope").unwrap(), "tmux.scope");
        assert_eq!(service_in("/system.slice"), None);
    }
}
