//! Labels, annotations and names that mean the same in every cluster.

use std::collections::BTreeMap;

/// On the mirror of a static pod: the UID that its node knows it by.
pub const MIRROR_OF: &str = "kubernetes.io/config.mirror";
/// On an EndpointSlice: the name of its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Where `kubectl apply` keeps a copy of the manifest.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// On a DaemonSet. Its pods are up to date if their [`POD_GENERATION`] is the same.
pub const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
/// On a DaemonSet's pod: the [`TEMPLATE_GENERATION`] that it was made from.
pub const POD_GENERATION: &str = "pod-template-generation";
/// The label that every pod of a Job has.
pub const JOB_NAME: &str = "job-name";

/// The labels of nodes that run no DaemonSet, and what such a node is. The agents' manifest has them too.
pub const VIRTUAL_NODES: [(&str, &str, &str); 2] =
    [("eks.amazonaws.com/compute-type", "fargate", "a Fargate node"), ("type", "virtual-kubelet", "a virtual kubelet")];

/// Why a node with these labels can have no agent. It goes on from "the node".
pub fn why_no_agent(labels: &BTreeMap<String, String>) -> Option<String> {
    let other_system = labels.get("kubernetes.io/os").filter(|system| *system != "linux");
    let is_virtual = VIRTUAL_NODES.iter().find(|(label, value, _)| labels.get(*label).is_some_and(|it| it == value));
    let other_system = other_system.map(|system| format!("runs {system}, and the agent runs only on Linux"));
    other_system.or(is_virtual.map(|(.., what)| format!("is {what}, where no agent can run")))
}

/// What to do, if a runtime's `message` says that it cannot mount the node's root for an agent.
pub fn remedy_for_private_root(message: &str) -> Option<&'static str> {
    message.contains("not a shared or slave mount").then_some(
        "the node's root is a private mount, as under WSL2, and an agent would keep other pods' volumes from being unmounted\n\
         run this on the node, and have it run at boot: mount --make-rshared /",
    )
}

/// Whether a RuntimeClass is named as those are whose pods have a kernel of their own.
pub fn is_sandbox(runtime_class: &str) -> bool {
    ["gvisor", "runsc", "kata"].iter().any(|sandbox| runtime_class.contains(sandbox))
}
