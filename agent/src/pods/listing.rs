//! The runtimes' last answer, and whether it still holds.
//!
//! Nothing runs without a cgroup, and each run of a container gets a new one: while the cgroups are unchanged, the
//! answer still names all that runs. What has stopped has no cgroup, but the kubelet keeps its log until it removes it.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use nodescope_proto::v1::PodTarget;

use super::{
    inventory::{ContainerState, Inventory, Pod},
    kubelet_files,
};
use crate::linux::{
    cgroups::{pod_ids::PodIds, tree},
    host::Host,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Running,
    WithStopped,
}

/// What pods leave on the node, and is far cheaper to read than to ask the runtimes.
pub struct Traces {
    cgroups: BTreeSet<PodIds>,
    /// `None` if they were not needed, or cannot be read.
    logs: Option<kubelet_files::LogFiles>,
}

impl Traces {
    pub fn read(host: &Host, only_pod: Option<&str>, scope: Scope) -> Self {
        Self {
            cgroups: tree::pod_cgroups(host, only_pod).into_keys().collect(),
            logs: if scope == Scope::WithStopped { kubelet_files::log_files(host, only_pod) } else { None },
        }
    }
}

pub struct Listing {
    /// From just before the runtimes were asked.
    traces: Traces,
    all: Arc<Inventory>,
    /// A stopped pod can be deleted with no change to the cgroups, so this has none.
    running: Arc<Inventory>,
    /// The UIDs of pods whose cgroups disagree with the answer, as while one starts or stops. The answer about those
    /// could change although their cgroups do not.
    unsettled: HashSet<String>,
}

impl Listing {
    pub fn new(traces: Traces, all: Arc<Inventory>) -> Self {
        let containers = || traces.cgroups.iter().filter(|ids| ids.container_id.is_some());
        let with_containers: HashSet<&str> = containers().map(|ids| ids.pod_uid.as_str()).collect();
        let container_ids: HashSet<&str> = containers().filter_map(|ids| ids.container_id.as_deref()).collect();
        let is_listed = |ids: &PodIds| {
            all.pod(&ids.pod_uid).is_some_and(|pod| ids.container_id.as_ref().is_none_or(|id| pod.has_id(id)))
        };
        let is_running = |pod: &Pod| with_containers.contains(pod.uid.as_str());
        let agrees = |pod: &Pod| {
            let state_of =
                |id: &str| if container_ids.contains(id) { ContainerState::Running } else { ContainerState::Exited };
            is_running(pod) == pod.sandbox.as_ref().is_some_and(|sandbox| sandbox.is_ready)
                && pod.containers.iter().all(|container| container.state == state_of(&container.id))
        };
        let unlisted = traces.cgroups.iter().filter(|ids| !is_listed(ids) || !with_containers.contains(&*ids.pod_uid));
        let disagreeing = all.pods().filter(|pod| !agrees(pod)).map(|pod| &pod.uid);
        let unsettled = unlisted.map(|ids| &ids.pod_uid).chain(disagreeing).cloned().collect();
        let mut running = Inventory::clone(&all);
        running.retain(is_running);
        Self { running: Arc::new(running), all, unsettled, traces }
    }

    pub fn inventory(&self, scope: Scope) -> Arc<Inventory> {
        if scope == Scope::Running { self.running.clone() } else { self.all.clone() }
    }

    /// Whether it has `target`, and was sure of `only_pod`, or else of every pod.
    pub fn can_answer(&self, target: Option<&PodTarget>, only_pod: Option<&str>, scope: Scope) -> bool {
        let has = |target: &PodTarget| {
            let inventory = self.inventory(scope);
            let Ok(pods) = inventory.matching(target) else { return false };
            let mut named = pods.iter().flat_map(|pod| &pod.containers).filter(|it| it.name == target.container);
            target.container.is_empty()
                || named.any(|it| scope == Scope::WithStopped || it.state == ContainerState::Running)
        };
        let is_settled = only_pod.map_or(self.unsettled.is_empty(), |uid| !self.unsettled.contains(uid));
        // With no cgroups at all, the node's layout is not understood.
        !self.traces.cgroups.is_empty() && is_settled && target.is_none_or(has)
    }

    /// `now` are the present traces of `only_pod`, or else of every pod.
    pub fn still_holds(&self, now: &Traces, only_pod: Option<&str>, scope: Scope) -> bool {
        let cgroups = self.traces.cgroups.iter().filter(|ids| only_pod.is_none_or(|uid| ids.pod_uid == uid));
        let has_same_logs = self.traces.logs.as_ref().zip(now.logs.as_ref()).is_some_and(|(then, now)| {
            then.iter().filter(|(folder, _)| kubelet_files::is_folder_of(folder, only_pod)).eq(now)
        });
        cgroups.eq(&now.cgroups) && (scope == Scope::Running || has_same_logs)
    }
}
