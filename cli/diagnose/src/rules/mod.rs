//! From facts to findings. A rule is a pure function, listed at the top of its file in the order of its precedence.

mod claim;
mod finalizers;
mod listeners;
mod log_line;
mod memory;
mod node;
mod node_limits;
mod past;
mod pod;
mod probes;
mod processes;
mod service;
mod workload;

pub use self::{past::Past, probes::is_worth_replaying};
pub(crate) use self::{pod::lingering_container, service::declares_target_ports, workload::is_replaced_failure};
use crate::{
    cause::Cause,
    facts::{Facts, Node, Pod},
    finding::{Finding, Weight, attribute, group},
    object::{Condition, Kind, KindFields, Object},
};

/// What is wrong with an object, the likeliest cause first.
pub fn judge(facts: &Facts, object: &Object) -> Vec<Finding> {
    let findings = match &object.fields {
        KindFields::Unreadable(_) => vec![Finding::unreadable(object)],
        KindFields::Pod(_) => pod::judge(Pod::new(facts, object)),
        _ if object.is_deleting() => finalizers::judge(facts, object, pod::judge),
        KindFields::Workload(_) => workload::judge(facts, object),
        KindFields::Service(_) => service::judge(facts, object),
        KindFields::Node(_) => node::judge(Node::named(facts, object.name())),
        KindFields::Claim(_) => Vec::from_iter(claim::judge(facts, object)),
        _ => Vec::from_iter(by_conditions(object)),
    };
    attribute(findings, facts, object)
}

/// The same for several objects, grouped by cause.
pub fn judge_all<'a>(facts: &Facts, objects: impl IntoIterator<Item = &'a Object>) -> Vec<Finding> {
    group(objects.into_iter().flat_map(|object| judge(facts, object)))
}

/// The pods that are judged as part of an object. For a pod, that is the pod itself.
pub fn pods_of<'a>(facts: &'a Facts, object: &'a Object) -> Vec<&'a Object> {
    match object.kind {
        Kind::Pod => vec![object],
        Kind::Service => service::pods(facts, object),
        Kind::Namespace => facts.all(Kind::Pod, object.name()).collect(),
        _ => workload::pods(facts, object),
    }
}

/// Whether a sweep judges this object by itself. It does not if the findings of another object cover it.
pub fn is_sweep_target(facts: &Facts, object: &Object) -> bool {
    match object.kind {
        Kind::EndpointSlice | Kind::StorageClass | Kind::Event => false,
        Kind::Pod | Kind::ReplicaSet | Kind::Job => object.is_deleting() || facts.controller(object).is_none(),
        Kind::Namespace | Kind::PersistentVolume => object.is_deleting(),
        Kind::PersistentVolumeClaim => !is_reported_by_a_pod(facts, object),
        _ => true,
    }
}

/// Whether a pod's own findings already say what is wrong with this claim.
fn is_reported_by_a_pod(facts: &Facts, claim: &Object) -> bool {
    let Some(own) = claim::judge(facts, claim).filter(|_| !claim.is_deleting()) else { return false };
    let pods = facts.all(Kind::Pod, claim.namespace()).map(|pod| Pod::new(facts, pod));
    let users = pods.filter(|pod| pod.claim_names().any(|name| name == claim.name()));
    users.flat_map(pod::judge).any(|finding| finding.summary == own.summary)
}

/// For a kind that has no rules of its own.
fn by_conditions(object: &Object) -> Option<Finding> {
    let is_bad = |condition: &&Condition| match &*condition.name {
        "Failed" | "Stalled" | "Degraded" => condition.is_true(),
        "Ready" | "Available" | "Established" | "Succeeded" | "Programmed" | "Healthy" => condition.is_false(),
        _ => false,
    };
    let kind = &object.kind_name;
    let Some(condition) = object.conditions.iter().find(is_bad) else {
        return (object.kind != Kind::Namespace)
            .then(|| Finding::note(format!("only the deletion and the conditions of a {kind} are checked")));
    };
    let summary = format!("the controller of {kind} {} reports {}", object.name(), condition.reason_and_message());
    Some(
        Finding::new(Cause::Condition, summary)
            .with_evidence(condition)
            .fix("see that controller's log")
            .weight(Weight::Likely),
    )
}
