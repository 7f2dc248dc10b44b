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

/// The operating system in a node's labels, if it is not Linux.
pub fn other_system(labels: &BTreeMap<String, String>) -> Option<&String> {
    labels.get("kubernetes.io/os").filter(|system| *system != "linux")
}

/// Whether a RuntimeClass is named as those are whose pods have a kernel of their own.
pub fn is_sandbox(runtime_class: &str) -> bool {
    ["gvisor", "runsc", "kata"].iter().any(|sandbox| runtime_class.contains(sandbox))
}
