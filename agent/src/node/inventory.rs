//! The pods and containers that a node knows by name.

use std::collections::HashMap;

use nodescope_proto::v1::{Owner, PodTarget};

use super::{Placement, sandbox::Sandbox};
use crate::fault::{Kind, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// Includes containers that have exited.
    pub containers: Vec<Container>,
    /// The handler of its RuntimeClass. Empty for the default, and if the runtime was silent.
    pub runtime_handler: String,
    /// Its newest, if the runtime answered.
    pub sandbox: Option<Sandbox>,
    /// The inodes of its namespaces, if it has no process and someone has asked.
    pub idle_namespaces: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub name: String,
}

#[derive(Debug, Default)]
pub struct Inventory {
    by_uid: HashMap<String, Pod>,
    /// Whether a runtime was silent.
    pub is_partial: bool,
}

impl Pod {
    /// Where the kubelet keeps its logs.
    pub fn log_folder(&self) -> String {
        format!("/var/log/pods/{}_{}_{}", self.namespace, self.name, self.uid)
    }

    /// What the node cannot see of it, if it runs on a kernel of its own.
    pub fn blind_spot(&self) -> Option<String> {
        let handled_by = |names: &[&str]| names.iter().any(|name| self.runtime_handler.contains(name));
        let sandbox = match () {
            () if handled_by(&["runsc", "gvisor"]) => "gVisor",
            () if handled_by(&["kata"]) => "Kata",
            () => return None,
        };
        Some(format!(
            "pod {}/{} runs under {sandbox}: the node sees the sandbox and its total use, \
             but not the processes, sockets, mounts or loopback traffic inside",
            self.namespace, self.name
        ))
    }

    pub fn container_name(&self, placement: &Placement) -> Option<&str> {
        let id = placement.container_id.as_ref()?;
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

    pub fn pods_mut(&mut self) -> impl Iterator<Item = &mut Pod> {
        self.by_uid.values_mut()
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

    /// The pods that `target` could mean: more than one while a namesake is still being removed.
    pub fn matching(&self, target: &PodTarget) -> Result<Vec<&Pod>> {
        let named = |pod: &&Pod| pod.namespace == target.namespace && pod.name == target.name;
        let pods = self.by_uid.values().filter(named).filter(|pod| target.uid.is_empty() || pod.uid == target.uid);
        Some(pods.collect::<Vec<_>>()).filter(|pods| !pods.is_empty()).ok_or_else(|| {
            Kind::NotFound
                .because("the node is not running that pod")
                .hint("if the pod was just created or replaced, try again")
        })
    }

    pub fn owner(&self, placement: &Placement) -> Owner {
        let pod = self.by_uid.get(&placement.pod_uid);
        Owner {
            namespace: pod.map(|pod| pod.namespace.clone()).unwrap_or_default(),
            pod: pod.map(|pod| pod.name.clone()).unwrap_or_default(),
            pod_uid: placement.pod_uid.clone(),
            container: pod.and_then(|pod| pod.container_name(placement)).unwrap_or_default().into(),
            container_id: placement.container_id.clone().unwrap_or_default(),
        }
    }
}
