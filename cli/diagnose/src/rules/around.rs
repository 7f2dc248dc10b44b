//! What is wrong with the objects that scale, protect or route to a workload.

use super::{autoscaler, budget, selection, service, workload};
use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight, attribute},
    object::{Kind, KindFields, Object},
};

/// These break nothing in its pods, so each ranks below those pods' own faults.
fn as_latent(finding: Finding) -> Finding {
    let weight = finding.weight.max(Weight::Latent);
    finding.weight(weight)
}

fn of_services(facts: &Facts, object: &Object, pods: &[&Object]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for other in facts.all(Kind::Service, object.namespace()) {
        let is_meant_for_it =
            || other.name() == object.name() && !pods.is_empty() && selection::pods(facts, other).is_empty();
        let own = if pods.iter().any(|pod| selection::selects(other, pod)) {
            service::unserved_ports(facts, other, &selection::ready_pods(facts, other))
        } else if is_meant_for_it() && facts.can_judge(other) {
            service::judge(facts, other).into_iter().filter(|finding| finding.cause == Cause::Selector).collect()
        } else {
            Vec::new()
        };
        findings.extend(attribute(own.into_iter().filter(Finding::is_fault).collect(), facts, other));
    }
    findings
}

fn governing_service(facts: &Facts, object: &Object) -> Option<Finding> {
    let KindFields::Workload(fields) = &object.fields else { return None };
    let name = Some(&fields.spec.service_name).filter(|name| !name.is_empty())?;
    let why = match facts.get(Kind::Service, object.namespace(), name) {
        Some(service) if !service.as_service()?.is_headless() => "is not headless",
        None if facts.lacks(Kind::Service, object.namespace(), name) => "does not exist",
        _ => return None,
    };
    Some(Finding::note(format!("the pods of {} have no DNS names: its Service {name} {why}", object.kind_and_name())))
}

pub fn judge(facts: &Facts, object: &Object) -> Vec<Finding> {
    let (namespace, pods) = (object.namespace(), workload::pods(facts, object));
    let pods = Vec::from_iter(pods.into_iter().filter(|pod| !Pod::new(facts, pod).has_ended()));
    let mut findings = of_services(facts, object, &pods);
    // One of the same name is meant for this workload, also if its target is misspelt.
    let is_own = |other: &&Object| {
        other.scale_target().is_some_and(|it| it.name == object.name() || other.name() == object.name())
    };
    for other in facts.all(Kind::HorizontalPodAutoscaler, namespace).filter(is_own) {
        findings.extend(attribute(Vec::from_iter(autoscaler::judge(facts, other).map(as_latent)), facts, other));
    }
    for other in facts
        .all(Kind::PodDisruptionBudget, namespace)
        .filter(|other| pods.iter().any(|pod| budget::covers(other, pod)))
    {
        let latent = budget::judge(facts, other).filter(|finding| finding.weight == Weight::Latent);
        findings.extend(latent.map(|finding| Finding::note(finding.summary)));
    }
    findings.extend(governing_service(facts, object));
    findings
}
