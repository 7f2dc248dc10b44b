//! Compares the replicas that fail with those that work.

use std::collections::BTreeSet;

use super::{inside, log_line};
use crate::{
    cause::Cause,
    facts::{Container, Facts, Pod},
    finding::{Finding, Weight, attribute},
    object::Kind,
    text::short_list,
};

const MIN_ERRORS: usize = 3;

/// What the first pod has that the second has not, as evidence.
pub fn differences(bad: Pod, good: Pod) -> Vec<String> {
    let mut found = Vec::new();
    let owner = |pod: Pod| {
        pod.object
            .metadata
            .owner_references
            .first()
            .map_or("no controller".into(), |it| format!("{} {}", it.kind, it.name))
    };
    found.extend((owner(bad) != owner(good)).then(|| format!("belongs to {}, not {}", owner(bad), owner(good))));
    for (own, other) in bad.containers().zip(good.containers()) {
        found.extend(
            (own.spec.image != other.spec.image)
                .then(|| format!("has image {}, not {}", own.spec.image, other.spec.image)),
        );
        found.extend(
            ((&own.spec.command, &own.spec.args) != (&other.spec.command, &other.spec.args))
                .then(|| "has another command".into()),
        );
        let only_in = |one: Container, other: Container| {
            Vec::from_iter(one.spec.env.iter().filter(|it| !other.spec.env.contains(it)).map(|it| it.name.clone()))
        };
        let variables = BTreeSet::from_iter(only_in(own, other).into_iter().chain(only_in(other, own)));
        found.extend((!variables.is_empty()).then(|| format!("differs in the variable {}", short_list(variables))));
        let sources = |container: Container| BTreeSet::from_iter(container.sources().iter().map(ToString::to_string));
        let own_sources = Vec::from_iter(sources(own).difference(&sources(other)).cloned());
        found.extend((!own_sources.is_empty()).then(|| format!("uses {}", short_list(own_sources))));
    }
    found.extend(
        (found.is_empty() && bad.is_scheduled() && bad.node() != good.node())
            .then(|| format!("is on {}, not {}", bad.node(), good.node())),
    );
    let line =
        format!("unlike pod {}, which works, pod {} {}", good.object.name(), bad.object.name(), found.join("; "));
    Vec::from_iter((!found.is_empty()).then_some(line))
}

fn errors(pod: Pod<'_>) -> Vec<&String> {
    pod.containers()
        .flat_map(|container| container.log())
        .filter(|line| log_line::is_error(line) || inside::has_server_error(line))
        .collect()
}

/// Adds to each finding what sets its pod apart. Without one, it adds a finding if only some pods log errors.
pub fn compare(facts: &Facts, ready: &[Pod], findings: &mut Vec<Finding>) {
    let has_fault = |findings: &[Finding], pod: &Pod| {
        findings.iter().any(|it| it.is_fault() && it.objects.contains(&pod.object.identity()))
    };
    let has_logs = |pod: &&Pod| pod.examination().is_some_and(|examination| !examination.logs.is_empty());
    let Some(good) = ready.iter().filter(has_logs).find(|pod| !has_fault(findings, pod) && errors(**pod).is_empty())
    else {
        return;
    };
    for finding in findings.iter_mut().filter(|finding| finding.is_fault()) {
        let first = finding.objects.first().filter(|it| it.kind == "Pod");
        let bad = first.and_then(|it| facts.get(Kind::Pod, good.object.namespace(), &it.name));
        bad.iter().flat_map(|bad| differences(Pod::new(facts, bad), *good)).for_each(|line| finding.add_evidence(line));
    }
    let is_explained = |findings: &[Finding], pod: &Pod| {
        findings.iter().any(|it| it.weight < Weight::Symptom && it.objects.contains(&pod.object.identity()))
    };
    let lines = |pod: &Pod| pod.containers().map(|container| container.log().len()).sum::<usize>();
    let fails_often = |pod: &Pod| errors(*pod).len() >= MIN_ERRORS.max(lines(pod) / 5);
    let Some(bad) = ready.iter().find(|pod| fails_often(pod) && !is_explained(findings, pod)) else {
        return;
    };
    let (logged, differences) = (errors(*bad), differences(*bad, *good));
    // One of two like pods may just be the leader, or have the careless client.
    let has_other_spec = bad.object.owners().next() != good.object.owners().next();
    if !has_other_spec && !logged.iter().any(|line| inside::has_server_error(line)) {
        return;
    }
    let workload = facts.workload_of(bad.object);
    let whose = if workload.kind == Kind::Pod || workload.uid() == facts.workload_of(good.object).uid() {
        String::new()
    } else {
        format!(" of {}", workload.kind_and_name())
    };
    let last = logged.last().map(|line| log_line::cut(line)).unwrap_or_default();
    let mut finding = Finding::new(
        Cause::BadReplica,
        format!(
            "pod {}{whose} is ready and fails, while pod {} does not: {last}",
            bad.object.name(),
            good.object.name()
        ),
    )
    .with_evidence(format!("it has logged {} errors in two minutes, and the other none", logged.len()))
    .with_evidence_from(differences)
    .fix("take it out of the Service, or undo what sets it apart")
    .weight(Weight::Likely);
    for symptom in findings.extract_if(.., |it| it.weight >= Weight::Symptom && it.objects == [bad.object.identity()]) {
        finding.suspects.extend(symptom.suspects);
    }
    findings.extend(attribute(vec![finding], facts, bad.object));
}
