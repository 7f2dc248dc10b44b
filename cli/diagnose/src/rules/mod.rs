//! From facts to findings. A rule is a pure function, listed at the top of its file in the order of its precedence.

mod activity;
mod around;
mod autoscaler;
mod budget;
mod chain;
mod changes;
mod claim;
mod finalizers;
mod gone_pods;
mod hung;
mod ingress;
mod inside;
mod line_diff;
mod listeners;
mod log_line;
mod memory;
mod network_policy;
mod node;
mod node_limits;
mod past;
mod placement;
mod pod;
mod probes;
mod processes;
mod recent;
mod replicas;
mod rollout;
mod routes;
mod selection;
mod service;
mod slowness;
mod traffic;
mod volume_match;
mod workload;

pub use self::{
    ingress::secrets as tls_secrets,
    inside::{WantedPeers, declared_files, may_be_quoted, wanted_files, wanted_peers},
    past::Past,
    pod::hung_processes,
    probes::is_worth_replaying,
    rollout::replaced_config_maps,
    workload::{failed_job_without_pods, matches_no_node},
};
pub(crate) use self::{
    pod::lingering_container, recent::is_suspicious, service::declares_target_ports, traffic::add_sampled,
    workload::is_replaced_failure,
};
use crate::{
    cause::Cause,
    facts::{Facts, Node, Pod},
    finding::{Finding, Weight, attribute, group},
    object::{Condition, Kind, KindFields, Object, TypedReference},
};

/// What is wrong with an object, the likeliest cause first. That may be a fault of something that it depends on.
pub fn judge(facts: &Facts, object: &Object) -> Vec<Finding> {
    chain::follow(facts, judge_alone, object)
}

/// The objects whose faults, if they have any, would explain those of this one. If it is a suspect itself, that is also
/// whatever it only uses.
pub fn suspects<'a>(facts: &'a Facts, object: &Object, is_suspect: bool) -> Vec<&'a Object> {
    chain::suspects(facts, &judge_alone(facts, object), is_suspect)
}

fn judge_workload(facts: &Facts, object: &Object) -> Vec<Finding> {
    let mut findings = workload::judge(facts, object);
    let pods = workload::pods(facts, object).into_iter().map(|pod| Pod::new(facts, pod));
    replicas::compare(facts, &Vec::from_iter(pods.filter(Pod::is_ready)), &mut findings);
    let mut others = around::judge(facts, object);
    // A pod that does not serve also fails its Service.
    others.retain(|other| other.cause != Cause::TargetPort || findings.iter().all(|own| own.weight > Weight::Likely));
    findings.extend(others);
    findings
}

fn role_binding(facts: &Facts, object: &Object, role: &TypedReference) -> Option<Finding> {
    let summary = format!("{} names Role {}, which does not exist", object.kind_and_name(), role.name);
    (role.kind == "Role" && facts.lacks(Kind::Role, object.namespace(), &role.name)).then(|| {
        Finding::new(Cause::BrokenReference, summary)
            .with_evidence("so it grants nothing")
            .fix("create the Role, or the binding again with another")
    })
}

fn judge_alone(facts: &Facts, object: &Object) -> Vec<Finding> {
    let mut findings = match &object.fields {
        KindFields::Unreadable(_) => vec![Finding::unreadable(object)],
        KindFields::Pod(_) => pod::judge(Pod::new(facts, object)),
        _ if object.is_deleting() => finalizers::judge(facts, object, pod::judge),
        KindFields::Workload(_) => judge_workload(facts, object),
        KindFields::Autoscaler(_) => Vec::from_iter(autoscaler::judge(facts, object)),
        KindFields::Budget(_) => Vec::from_iter(budget::judge(facts, object)),
        KindFields::Ingress(_) => ingress::judge(facts, object),
        KindFields::NetworkPolicy(_) => Vec::from_iter(network_policy::judge(facts, object)),
        KindFields::RoleBinding(binding) => Vec::from_iter(role_binding(facts, object, &binding.role_ref)),
        KindFields::Service(_) => service::judge(facts, object),
        KindFields::Node(_) => node::judge(Node::named(facts, object.name())),
        KindFields::Claim(_) => Vec::from_iter(claim::judge(facts, object)),
        _ => Vec::from_iter(by_conditions(object)),
    };
    if matches!(object.kind, Kind::Ingress | Kind::Service | Kind::NetworkPolicy) {
        findings.extend(changes::of_routing(facts, object));
    }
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
        Kind::Service => selection::pods(facts, object),
        Kind::PodDisruptionBudget => budget::pods(facts, object),
        Kind::Namespace => facts.all(Kind::Pod, object.name()).collect(),
        _ => workload::pods(facts, object),
    }
}

/// Whether a sweep judges this object by itself. It does not if the findings of another object cover it.
pub fn is_sweep_target(facts: &Facts, object: &Object) -> bool {
    match object.kind {
        Kind::EndpointSlice | Kind::StorageClass | Kind::IngressClass | Kind::Event | Kind::NetworkPolicy => false,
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
        name if ["Failed", "Failure", "Error"].iter().any(|ending| name.ends_with(ending)) => condition.is_true(),
        name => {
            ["Ready", "Healthy", "Accepted", "ResolvedRefs", "Synced", "Reconciled", "Valid"]
                .iter()
                .any(|ending| name.ends_with(ending))
                && condition.is_false()
        }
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
