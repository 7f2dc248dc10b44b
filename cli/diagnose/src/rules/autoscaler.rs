//! HorizontalPodAutoscalers.

use super::workload;
use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight},
    object::{AutoscalerSpec, Kind, KindFields, Object},
    text::{contains_any, short_list},
    time::{MINUTE, duration_text},
};

fn spec(autoscaler: &Object) -> Option<&AutoscalerSpec> {
    if let KindFields::Autoscaler(fields) = &autoscaler.fields { Some(&fields.spec) } else { None }
}

/// A container that lacks the request which a percentage is taken of.
fn missing_request(facts: &Facts, spec: &AutoscalerSpec, scaled: &Object) -> Option<(String, String)> {
    let metrics =
        spec.metrics.iter().filter_map(|metric| metric.resource.as_ref().or(metric.container_resource.as_ref()));
    metrics.filter(|metric| metric.target.average_utilization.is_some()).find_map(|metric| {
        let pods = workload::pods(facts, scaled).into_iter().map(|pod| Pod::new(facts, pod));
        let pods = pods.filter(|pod| !pod.spec.resources.requests.contains_key(&metric.name));
        let mut containers = pods.flat_map(|pod| pod.containers()).filter(|it| it.role != crate::facts::Role::Init);
        let lacking = containers.find(|it| {
            metric.container.iter().all(|name| name == it.name)
                && !it.spec.resources.requests.contains_key(&metric.name)
        })?;
        Some((lacking.to_string(), metric.name.clone()))
    })
}

pub fn judge(facts: &Facts, autoscaler: &Object) -> Option<Finding> {
    let (spec, namespace, name) = (spec(autoscaler)?, autoscaler.namespace(), autoscaler.kind_and_name());
    let reference = &spec.scale_target_ref;
    let (kind, label) = (Kind::named(&reference.kind), format!("{} {}", reference.kind, reference.name));
    let is_false = |condition| autoscaler.condition(condition).filter(|it| it.is_false());
    let failure = is_false("AbleToScale").or(is_false("ScalingActive"));
    let cannot = |why: String, fix: &str| {
        Finding::new(Cause::Autoscaler, format!("{name} cannot scale: {why}")).with_evidence_from(failure).fix(fix)
    };
    if facts.lacks(kind, namespace, &reference.name) || failure.is_some_and(|it| it.reason() == "FailedGetScale") {
        let workloads = [Kind::Deployment, Kind::StatefulSet].into_iter().flat_map(|kind| facts.all(kind, namespace));
        let is_near = |other: &&Object| {
            other.name() == autoscaler.name()
                || reference.name.starts_with(other.name())
                || nodescope_proto::similar::is_near_miss(&reference.name, other.name())
        };
        let near = Vec::from_iter(workloads.filter(is_near).map(Object::kind_and_name));
        let finding =
            cannot(format!("its target, {label}, does not exist or cannot be scaled"), "correct its scaleTargetRef");
        return Some(finding.with_evidence_from((!near.is_empty()).then(|| format!("there is {}", short_list(near)))));
    }
    let rival = facts
        .all(Kind::HorizontalPodAutoscaler, namespace)
        .find(|other| other.uid() != autoscaler.uid() && other.scale_target() == Some(reference));
    if let Some(rival) = rival {
        return Some(cannot(
            format!("{} scales {label} too", rival.kind_and_name()),
            "delete one of them, and give the other all the metrics",
        ));
    }
    if let Some((container, resource)) =
        facts.get(kind, namespace, &reference.name).and_then(|it| missing_request(facts, spec, it))
    {
        let why = format!("it goes by a percentage of the {resource} request, and {container} of {label} has none");
        return Some(cannot(why, &format!("set resources.requests.{resource} in every container")));
    }
    if let Some(failure) = failure {
        return Some(match failure.reason() {
            // KEDA, which owns such autoscalers, scales up from zero by itself.
            "ScalingDisabled" if autoscaler.owners().next().is_some() => {
                Finding::note(format!("{label} is scaled to zero, and {name} is idle"))
            }
            "ScalingDisabled" => {
                cannot(format!("{label} is scaled to zero, which switches it off"), "scale that to one or more")
            }
            _ if contains_any(failure.message(), &["metrics.k8s.io", "metrics api"]) => cannot(
                "the metrics API does not answer".into(),
                "install or fix the metrics server or adapter: kubectl get apiservices",
            ),
            _ => cannot(failure.reason_and_message(), "correct what the condition names").weight(Weight::Likely),
        });
    }
    let limited = autoscaler.true_condition("ScalingLimited").filter(|it| it.reason() == "TooManyReplicas")?;
    let age = facts.age(limited.last_transition_time);
    let summary =
        format!("{name} has wanted more than its maxReplicas of {} for {}", spec.max_replicas, duration_text(age));
    let weight = if age > 5 * MINUTE { Weight::Latent } else { Weight::Note };
    Some(
        Finding::new(Cause::Autoscaler, summary)
            .with_evidence(limited)
            .fix("raise maxReplicas, or find what causes the load")
            .weight(weight),
    )
}
