//! What a diagnosis is asked for.

use std::str::FromStr;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{Node, Pod, Service},
};

use crate::{
    objects::{Resource, subject},
    target::{TargetName, Workload},
};

/// What to diagnose.
#[derive(Clone, Debug)]
pub enum Subject {
    /// Objects of the cluster.
    InCluster(Objects),
    /// This machine, as a node, with no cluster.
    ThisMachine,
}

/// Which objects of the cluster to diagnose. They are looked for in the client's namespace, or in all of them.
#[derive(Clone, Debug)]
pub enum Objects {
    /// Objects of any kind. A lone namespace stands for everything in it, unless it is being deleted.
    Named(Vec<ObjectName>),
    /// The pods that match this label selector.
    Pods(String),
    /// The nodes that match this label selector. An empty one matches every node.
    Nodes(String),
    /// A sweep: every object that rules know. Across all namespaces, that includes the nodes.
    Everything,
}

impl From<TargetName> for Subject {
    fn from(target: TargetName) -> Self {
        Self::InCluster(Objects::Named(vec![target.into()]))
    }
}

/// One object of any kind. It is parsed from a pod's name, `KIND/NAME` or `KIND/NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct ObjectName {
    pub(super) kind: KindName,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    /// The same, if it is a node, a pod or a workload.
    pub target: Option<TargetName>,
}

#[derive(Clone, Debug)]
pub(super) enum KindName {
    BuiltIn(Box<Resource>),
    /// As the user typed it. It takes the API server's discovery to tell which kind this is.
    Typed(String),
}

impl From<TargetName> for ObjectName {
    fn from(target: TargetName) -> Self {
        let (resource, name) = match target.clone() {
            TargetName::Node(name) => (Resource::of::<Node>(), name),
            TargetName::Pod(name) => (Resource::of::<Pod>(), name),
            TargetName::Workload(Workload::Deployment, name) => (Resource::of::<Deployment>(), name),
            TargetName::Workload(Workload::StatefulSet, name) => (Resource::of::<StatefulSet>(), name),
            TargetName::Workload(Workload::DaemonSet, name) => (Resource::of::<DaemonSet>(), name),
            TargetName::Workload(Workload::ReplicaSet, name) => (Resource::of::<ReplicaSet>(), name),
            TargetName::Workload(Workload::Job, name) => (Resource::of::<Job>(), name),
            TargetName::Workload(Workload::Service, name) => (Resource::of::<Service>(), name),
        };
        Self { kind: KindName::BuiltIn(resource.into()), namespace: None, name, target: Some(target) }
    }
}

impl FromStr for ObjectName {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let not_a_target = match word.parse::<TargetName>() {
            Ok(target) => return Ok(target.into()),
            Err(message) => message,
        };
        match subject::parse(&[word.into()]).map_err(|error| error.message)?.pop() {
            Some(subject::ObjectSpec { kind, namespace, name: Some(name), .. }) => {
                Ok(Self { kind: KindName::Typed(kind), namespace, name, target: None })
            }
            _ => Err(not_a_target),
        }
    }
}
