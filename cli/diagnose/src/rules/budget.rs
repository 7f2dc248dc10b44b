//! PodDisruptionBudgets.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Clue, Finding, Weight},
    object::{BudgetFields, Kind, KindFields, Object, selects},
    text::key_values,
};

fn fields(budget: &Object) -> Option<&BudgetFields> {
    if let KindFields::Budget(fields) = &budget.fields { Some(fields) } else { None }
}

pub fn covers(budget: &Object, pod: &Object) -> bool {
    fields(budget)
        .and_then(|fields| fields.spec.selector.as_ref())
        .is_some_and(|selector| selects(selector, &pod.metadata.labels))
}

pub fn pods<'a>(facts: &'a Facts, budget: &'a Object) -> Vec<&'a Object> {
    facts
        .all(Kind::Pod, budget.namespace())
        .filter(|pod| covers(budget, pod) && !Pod::new(facts, pod).has_ended())
        .collect()
}

pub fn judge(facts: &Facts, budget: &Object) -> Option<Finding> {
    let BudgetFields { spec, status } = fields(budget).filter(|fields| fields.status.observed_generation > 0)?;
    let (name, pods) = (budget.kind_and_name(), pods(facts, budget));
    let figures = format!(
        "{} of {} pods are healthy, and it wants {}",
        status.current_healthy, status.expected_pods, status.desired_healthy
    );
    let finding = |what: String, fix: &str| {
        Finding::new(Cause::DisruptionBudget, format!("{name} {what}")).with_evidence(&figures).fix(fix)
    };
    if pods.is_empty() && status.expected_pods == 0 {
        let selector = spec
            .selector
            .as_ref()
            .and_then(|selector| selector.match_labels.as_ref())
            .map(key_values)
            .unwrap_or_default();
        return Some(
            finding(format!("protects nothing: its selector {selector} matches no pod"), "correct the selector")
                .weight(Weight::Latent),
        );
    }
    let mut others =
        facts.all(Kind::PodDisruptionBudget, budget.namespace()).filter(|other| other.uid() != budget.uid());
    if let Some(other) = others.find(|other| pods.iter().any(|pod| covers(other, pod))) {
        let what =
            format!("covers the same pods as {}, and a pod with two budgets cannot be evicted", other.kind_and_name());
        return Some(finding(what, "narrow a selector, or delete one of them").weight(Weight::Latent));
    }
    if status.disruptions_allowed > 0 {
        return None;
    }
    let unready = pods.iter().find(|pod| !Pod::new(facts, pod).is_ready());
    if let Some(pod) = unready.filter(|_| status.desired_healthy < status.expected_pods) {
        let finding = finding("allows no eviction while some of its pods are not ready".into(), "repair those pods")
            .weight(Weight::Symptom);
        return Some(finding.suspecting(pod, Clue::Fails, format!("pod {} is not ready", pod.name())));
    }
    let show = |value: &IntOrString| match value {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(share) => share.clone(),
    };
    let setting = spec
        .min_available
        .as_ref()
        .map(|it| format!("minAvailable {}", show(it)))
        .or(spec.max_unavailable.as_ref().map(|it| format!("maxUnavailable {}", show(it))))?;
    let what = format!(
        "can never allow an eviction, and so blocks every drain: it has {setting}, with {}",
        nodescope_proto::units::count(status.expected_pods, "pod")
    );
    let failure = budget.condition("DisruptionAllowed").filter(|condition| condition.reason() == "SyncFailed");
    // An operator that protects a primary so moves it by itself when a node is drained.
    let weight = if budget.owners().next().is_some() { Weight::Note } else { Weight::Latent };
    match failure {
        Some(failure) => Some(finding(
            format!("cannot be computed: {}", failure.message()),
            "use minAvailable with a number for pods that have no controller",
        )),
        None => (status.desired_healthy >= status.expected_pods)
            .then(|| finding(what, "add a replica, or use maxUnavailable: 1 if it may be down").weight(weight)),
    }
}
