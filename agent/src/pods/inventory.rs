//! The pods and containers that a node had at one moment, by name.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use nodescope_proto::v1::{Owner, PodTarget};

use super::name_history::{NameHistory, Names};
use crate::{
    error::{Error, Result},
    linux::cgroups::pod_ids::PodIds,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// Includes containers that have exited.
    pub containers: Vec<Container>,
    /// Those that it started with. Empty if the runtime did not answer.
    pub labels: BTreeMap<String, String>,
    /// The handler of its RuntimeClass. Empty for the default, and if the runtime did not answer.
    pub runtime_handler: String,
    /// Its newest sandbox. `None` if the runtime did not answer.
    pub sandbox: Option<Sandbox>,
}

/// What a runtime sets up for a pod before its containers: its namespaces, and often a pause process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    /// The socket of its runtime.
    pub socket: PathBuf,
    pub id: String,
    pub is_ready: bool,
    pub created_at: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub state: ContainerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerState {
    Running,
    Exited,
    /// It has not started, or the runtime did not say.
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    by_uid: HashMap<String, Pod>,
    /// Whether a runtime did not answer, so that some pods may be missing or known only by their log folders.
    pub is_partial: bool,
    /// Names the pods and containers that have gone.
    history: NameHistory,
}

impl Pod {
    /// The ids and names of the pod itself, of its sandbox, and of each container.
    fn all_names(&self) -> impl Iterator<Item = (PodIds, Names)> {
        let sandbox = self.sandbox.iter().map(|sandbox| (Some(&sandbox.id), ""));
        let containers = self.containers.iter().map(|container| (Some(&container.id), container.name.as_str()));
        [(None, "")].into_iter().chain(sandbox).chain(containers).map(|(id, container)| {
            let ids = PodIds { pod_uid: self.uid.clone(), container_id: id.cloned() };
            (ids, Names { namespace: self.namespace.clone(), pod: self.name.clone(), container: container.into() })
        })
    }

    /// Whether `id` is that of its sandbox, or of one of its containers.
    pub fn has_id(&self, id: &str) -> bool {
        self.sandbox.iter().any(|sandbox| sandbox.id == id)
            || self.containers.iter().any(|container| container.id == id)
    }

    /// The runs of one container that the runtime still has, the latest first.
    pub fn runs_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Container> {
        self.containers.iter().rev().filter(move |run| run.name == name && run.state != ContainerState::Other)
    }

    /// Where the kubelet keeps its logs.
    pub fn log_folder(&self) -> String {
        format!("/var/log/pods/{}_{}_{}", self.namespace, self.name, self.uid)
    }

    /// Says what the node cannot see of it, if it runs on a kernel of its own.
    pub fn sandbox_notice(&self) -> Option<String> {
        let handled_by = |names: &[&str]| names.iter().any(|name| self.runtime_handler.contains(name));
        let sandbox = if handled_by(&["runsc", "gvisor"]) {
            "gVisor"
        } else if handled_by(&["kata"]) {
            "Kata"
        } else {
            return None;
        };
        Some(format!(
            "pod {}/{} runs under {sandbox}: the node sees the sandbox and its total use, \
             but not the processes, sockets, mounts or loopback traffic inside",
            self.namespace, self.name
        ))
    }

    pub fn container_name(&self, pod_ids: &PodIds) -> Option<&str> {
        let id = pod_ids.container_id.as_ref()?;
        self.containers.iter().find(|container| container.id == *id).map(|container| container.name.as_str())
    }
}

impl Inventory {
    pub fn add(&mut self, uid: &str, namespace: &str, name: &str) -> &mut Pod {
        let new = || Pod { uid: uid.into(), namespace: namespace.into(), name: name.into(), ..Default::default() };
        self.by_uid.entry(uid.into()).or_insert_with(new)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.by_uid.values()
    }

    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.by_uid.get(uid)
    }

    /// Whether these are the ids of a pod's sandbox, and so of its pause process.
    pub fn is_sandbox(&self, pod_ids: &PodIds) -> bool {
        let sandbox = self.pod(&pod_ids.pod_uid).and_then(|pod| pod.sandbox.as_ref());
        sandbox.is_some_and(|sandbox| pod_ids.container_id.as_ref() == Some(&sandbox.id))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Pod) -> bool) {
        self.by_uid.retain(|_, pod| keep(pod));
    }

    /// Adds its names to `history`, and from now on looks there for those that it lacks.
    pub(super) fn record_in(&mut self, history: &NameHistory) {
        history.record(self.pods().flat_map(Pod::all_names));
        self.history = history.clone();
    }

    pub fn sandbox(&self, target: &PodTarget) -> Option<&Sandbox> {
        self.matching(target).ok()?.into_iter().filter_map(|pod| pod.sandbox.as_ref()).max_by_key(|it| it.created_at)
    }

    /// Adds the pods that only `other` has.
    pub fn fill_in(&mut self, other: Self) {
        for (uid, pod) in other.by_uid {
            self.by_uid.entry(uid).or_insert(pod);
        }
    }

    /// The pods that `target` could mean: more than one while an earlier pod of that name is still being removed.
    pub fn matching(&self, target: &PodTarget) -> Result<Vec<&Pod>> {
        let named = |pod: &&Pod| pod.namespace == target.namespace && pod.name == target.name;
        let pods = self.by_uid.values().filter(named).filter(|pod| target.uid.is_empty() || pod.uid == target.uid);
        Some(pods.collect::<Vec<_>>()).filter(|pods| !pods.is_empty()).ok_or_else(|| {
            Error::not_found("the node is not running that pod")
                .hint("if the pod was just created or replaced, try again")
        })
    }

    /// The names of a cgroup's pod and container, even if they have gone. Those that are not known are empty.
    pub fn owner(&self, pod_ids: &PodIds) -> Owner {
        let listed = self.pod(&pod_ids.pod_uid).map(|pod| Names {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            container: pod.container_name(pod_ids).unwrap_or_default().into(),
        });
        let names = match listed {
            Some(names) if pod_ids.container_id.is_none() || !names.container.is_empty() => Some(names),
            listed => self.history.names(pod_ids).or(listed),
        };
        owner(pod_ids, names)
    }
}

pub(super) fn owner(pod_ids: &PodIds, names: Option<Names>) -> Owner {
    let Names { namespace, pod, container } = names.unwrap_or_default();
    let container_id = pod_ids.container_id.clone().unwrap_or_default();
    Owner { namespace, pod, pod_uid: pod_ids.pod_uid.clone(), container, container_id }
}
