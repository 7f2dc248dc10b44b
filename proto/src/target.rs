//! Shorthands for the generated [`Target`].

use std::fmt;

use crate::v1::{NodeTarget, PodTarget, Target, target::Kind};

impl Target {
    pub fn node(name: impl Into<String>) -> Self {
        Self { kind: Some(Kind::Node(NodeTarget { name: name.into() })) }
    }

    pub fn as_pod(&self) -> Option<&PodTarget> {
        match &self.kind {
            Some(Kind::Pod(pod)) => Some(pod),
            _ => None,
        }
    }
}

impl From<PodTarget> for Target {
    fn from(pod: PodTarget) -> Self {
        Self { kind: Some(Kind::Pod(pod)) }
    }
}

impl PodTarget {
    /// The next step for a pod that does not run.
    pub fn why_hint(&self) -> String {
        format!("see why with: nodescope why -n {} pod/{}", self.namespace, self.name)
    }
}

impl crate::v1::Owner {
    /// `shop/cart`, or the UID of a pod whose name the node no longer knows.
    pub fn pod_label(&self) -> String {
        if self.pod.is_empty() { self.pod_uid.clone() } else { format!("{}/{}", self.namespace, self.pod) }
    }
}

/// The target as a message names it: "node node1", "pod shop/cart", "container app of pod shop/cart".
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some(Kind::Pod(pod)) if pod.namespace.is_empty() => f.write_str("every pod"),
            Some(Kind::Pod(pod)) if pod.name.is_empty() => write!(f, "the pods of namespace {}", pod.namespace),
            Some(Kind::Pod(pod)) if pod.container.is_empty() => write!(f, "pod {}/{}", pod.namespace, pod.name),
            Some(Kind::Pod(pod)) => write!(f, "container {} of pod {}/{}", pod.container, pod.namespace, pod.name),
            Some(Kind::Node(node)) if !node.name.is_empty() => write!(f, "node {}", node.name),
            _ => f.write_str("this machine"),
        }
    }
}
