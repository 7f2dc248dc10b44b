//! Compares what a pod asks of its node with what the nodes and the other pods have.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, PodAffinity, PodAffinityTerm};
use nodescope_proto::similar::is_near_miss;

use crate::{
    facts::{Facts, Pod},
    object::{Kind, KindFields, Labels, Object, selects},
    text::{key_values, near_misses, quantity, short_list},
};

fn other_pods<'a>(pod: Pod<'a>, namespace: &'a str) -> impl Iterator<Item = Pod<'a>> {
    let all = pod.facts.all(Kind::Pod, namespace).map(move |other| Pod::new(pod.facts, other));
    all.filter(|other| other.is_scheduled() && !other.has_ended())
}

fn required(affinity: &Option<Box<PodAffinity>>) -> impl Iterator<Item = &PodAffinityTerm> {
    affinity.iter().flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten())
}

fn picks(term: &PodAffinityTerm, other: &Pod) -> bool {
    term.label_selector.as_ref().is_some_and(|selector| selects(selector, &other.object.metadata.labels))
}

/// A rule that asks for pods which do not run, or for a label that no node has.
pub fn unmet_pod_affinity(pod: Pod) -> Option<String> {
    let namespace = pod.object.namespace();
    required(&pod.spec.affinity.pod_affinity).find_map(|term| {
        let is_local = term.namespaces.is_none() && term.namespace_selector.is_none();
        let has_none = is_local
            && pod.facts.has_whole_list(Kind::Pod, namespace)
            && !other_pods(pod, namespace).any(|other| picks(term, &other));
        let labels = term.label_selector.as_ref().and_then(|it| it.match_labels.as_ref()).map(key_values);
        let lacks_key = pod.facts.is_listed(Kind::Node)
            && pod.facts.all(Kind::Node, "").all(|node| node.label(&term.topology_key).is_none());
        match () {
            () if has_none => {
                Some(format!("no pod runs with {}", labels.unwrap_or("the labels that it asks for".into())))
            }
            () => lacks_key.then(|| format!("no node has its topologyKey {}", term.topology_key)),
        }
    })
}

/// Whether its anti-affinity keeps it from the pods that it is to replace.
pub fn is_blocked_by_older_pods(pod: Pod) -> bool {
    let workload = |pod: Pod| pod.facts.workload_of(pod.object).uid().to_owned();
    let is_older = |other: &Pod| workload(*other) == workload(pod) && other.object.owners().ne(pod.object.owners());
    let mut older = other_pods(pod, pod.object.namespace()).filter(is_older);
    older.any(|other| required(&pod.spec.affinity.pod_anti_affinity).any(|term| picks(term, &other)))
}

/// The pods that its anti-affinity keeps it away from.
pub fn avoided_pods(pod: Pod) -> Option<String> {
    let workload = |pod: Pod<'_>| pod.facts.workload_of(pod.object).uid().to_owned();
    required(&pod.spec.affinity.pod_anti_affinity).find_map(|term| {
        let avoided = Vec::from_iter(other_pods(pod, pod.object.namespace()).filter(|other| picks(term, other)));
        let places = short_list(avoided.iter().map(|other| format!("{} on {}", other.object.name(), other.node())));
        let labels = term.label_selector.as_ref()?.match_labels.as_ref().map(key_values);
        let whom = match workload(*avoided.first()?) == workload(pod) {
            true => "another of its own replicas".into(),
            false => format!("a pod with {}", labels.unwrap_or("the labels that it names".into())),
        };
        Some(format!(
            "it may not share a {} with {whom}, and those are {places}",
            term.topology_key.trim_start_matches("kubernetes.io/")
        ))
    })
}

/// A spread constraint that asks for more domains than the nodes have.
pub fn unmet_spread(pod: Pod) -> Option<String> {
    let mut strict = pod.spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == "DoNotSchedule");
    strict.find_map(|constraint| {
        let key = &constraint.topology_key;
        let domains = BTreeSet::from_iter(pod.facts.all(Kind::Node, "").filter_map(|node| node.label(key))).len();
        match (domains, constraint.min_domains) {
            _ if !pod.facts.is_listed(Kind::Node) => None,
            (0, _) => Some(format!("no node has the topologyKey {key}")),
            (domains, wanted) => (domains < wanted)
                .then(|| format!("minDomains is {wanted}, and the nodes have {domains} values of {key}")),
        }
    })
}

/// Where the first of its volumes that has a node affinity wants it, and whether there is such a node.
pub fn volume_rule(pod: Pod) -> Option<String> {
    let is_own = |volume: &&Object| {
        let claim = volume.bound_claim();
        claim.is_some_and(|it| it.namespace == pod.object.namespace() && pod.claim_names().any(|name| name == it.name))
    };
    pod.facts.all(Kind::PersistentVolume, "").filter(is_own).find_map(|volume| {
        let KindFields::PersistentVolume(fields) = &volume.fields else { return None };
        let term = fields.spec.node_affinity.required.as_ref()?.node_selector_terms.first()?;
        let rule = term.match_expressions.iter().flatten().find(|rule| rule.operator == "In")?;
        let values = rule.values.as_deref()?;
        let has_it = |node: &Object| node.label(&rule.key).is_some_and(|own| values.iter().any(|value| value == own));
        let has_none = pod.facts.is_listed(Kind::Node) && !pod.facts.all(Kind::Node, "").any(has_it);
        let verdict = if has_none { "and no node has that" } else { "and no node with that can take the pod" };
        Some(format!(
            "PersistentVolume {} has a node affinity to {}={}, {verdict}",
            volume.name(),
            rule.key,
            values.join(",")
        ))
    })
}

pub fn other_user_of_claims(pod: Pod<'_>) -> Option<Pod<'_>> {
    other_pods(pod, pod.object.namespace())
        .find(|other| other.claim_names().any(|name| pod.claim_names().any(|own| own == name)))
}

pub fn host_ports<'a>(pod: Pod<'a>) -> impl Iterator<Item = u32> + use<'a> {
    pod.containers().flat_map(|container| &container.spec.ports).filter_map(|port| port.host_port)
}

/// The pods that have one of its host ports. Those of its own workload are named only if there are no others.
pub fn host_port_holders(pod: Pod) -> Vec<String> {
    let clashes = |other: &Pod| host_ports(*other).any(|port| host_ports(pod).any(|own| own == port));
    let (own, others): (Vec<_>, Vec<_>) =
        other_pods(pod, "").filter(clashes).partition(|other| other.object.owners().eq(pod.object.owners()));
    let holders = if others.is_empty() { own } else { others };
    holders.iter().map(|it| format!("pod {}/{} on {}", it.object.namespace(), it.object.name(), it.node())).collect()
}

/// Its node selector and required node affinity in words, and the labels that they read.
pub fn node_rule(pod: Pod<'_>) -> (String, BTreeSet<&str>) {
    let affinity = pod.spec.affinity.node_affinity.iter();
    let required = affinity.flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
    let terms = required.flat_map(|it| &it.node_selector_terms);
    let expressions = Vec::from_iter(terms.flat_map(|term| term.match_expressions.iter().flatten()));
    let describe = |it: &&NodeSelectorRequirement| {
        let values = it.values.as_ref().map(|values| format!(" ({})", values.join(","))).unwrap_or_default();
        format!("{} {}{values}", it.key, it.operator)
    };
    let selector = &pod.spec.node_selector;
    let of_selector = (!selector.is_empty()).then(|| format!("nodeSelector {}", key_values(selector)));
    let of_affinity = (!expressions.is_empty() || selector.is_empty())
        .then(|| format!("node affinity {}", short_list(expressions.iter().map(describe))).trim_end().to_owned());
    let rule = Vec::from_iter(of_selector.into_iter().chain(of_affinity)).join(" and ");
    (rule, selector.keys().chain(expressions.iter().map(|it| &it.key)).map(String::as_str).collect())
}

fn label_keys(facts: &Facts) -> BTreeSet<&str> {
    facts.all(Kind::Node, "").flat_map(|node| node.metadata.labels.keys()).map(String::as_str).collect()
}

/// The values that the nodes have for a label, as evidence.
pub fn node_labels(facts: &Facts, key: &str) -> Option<String> {
    let values = BTreeSet::from_iter(facts.all(Kind::Node, "").filter_map(|node| node.label(key)));
    let near = near_misses(key, label_keys(facts));
    facts.is_listed(Kind::Node).then(|| match (values.is_empty(), near.is_empty()) {
        (false, _) => format!("the nodes have {key}={}", short_list(values)),
        (true, true) => format!("no node has the label {key}"),
        (true, false) => format!("no node has the label {key}, though there is {}", short_list(near)),
    })
}

/// A label of a node selector that no node has, though one has nearly that.
pub fn misspelt_label<'a>(facts: &Facts, selector: &'a Labels) -> Option<&'a str> {
    let labels = || facts.all(Kind::Node, "").flat_map(|node| &node.metadata.labels);
    let is_misspelt = |(key, value): &(&String, &String)| {
        let is_near = |(other_key, other): (&String, &String)| {
            other_key == *key && is_near_miss(value, other) || other == *value && is_near_miss(key, other_key)
        };
        labels().all(|label| label != (*key, *value)) && labels().any(is_near)
    };
    selector.iter().find(is_misspelt).map(|(key, _)| &**key)
}

/// How much of a resource the largest node offers, as evidence.
pub fn largest_node(facts: &Facts, resource: &str) -> Option<String> {
    let amounts =
        facts.all(Kind::Node, "").filter_map(Object::as_node).filter_map(|it| it.status.allocatable.get(resource));
    let most = amounts.max_by(|one, other| quantity(one).unwrap_or(0.0).total_cmp(&quantity(other).unwrap_or(0.0)));
    facts.is_listed(Kind::Node).then(|| match most {
        Some(most) => format!("the largest node has {most} of {resource} for all its pods"),
        None => format!("no node has any {resource}"),
    })
}
