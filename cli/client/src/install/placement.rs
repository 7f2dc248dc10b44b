//! Which nodes a DaemonSet puts a pod on.

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, PodSpec, Taint, Toleration};
use kube::ResourceExt;

fn meets(value: Option<&String>, requirement: &NodeSelectorRequirement) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_any_or =
        |field: &Option<String>, wanted: &str| field.as_ref().is_none_or(|it| it.is_empty() || it == wanted);
    let has_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    is_any_or(&toleration.key, &taint.key)
        && is_any_or(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || has_value)
}

pub fn selects(pod: &PodSpec, node: &Node) -> bool {
    let labels = node.labels();
    let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let has_affinity = required.is_none_or(|required| {
        required.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().flatten().all(|it| meets(labels.get(&it.key), it))
                && term.match_fields.iter().flatten().all(|it| meets(node.metadata.name.as_ref(), it))
        })
    });
    // The controller itself adds tolerations for a node's conditions.
    let repels = |taint: &&Taint| taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/");
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).filter(repels);
    has_affinity
        && pod.node_selector.iter().flatten().all(|(label, value)| labels.get(label) == Some(value))
        && taints.all(|taint| pod.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint)))
}

#[test]
fn a_node_must_fit_the_selector_the_affinity_and_the_tolerations() {
    use serde_json::{Value, from_value, json};
    let terms = json!([{"matchExpressions": [{"key": "type", "operator": "NotIn", "values": ["virtual"]}]}]);
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let pod = json!({"containers": [], "nodeSelector": {"os": "linux"}, "affinity": affinity, "tolerations": [{"key": "gpu", "value": "1"}]});
    let fits = |labels: Value, (key, value): (&str, &str)| {
        let node = json!({"metadata": {"labels": labels}, "spec": {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}});
        selects(&from_value(pod.clone()).unwrap(), &from_value(node).unwrap())
    };
    assert!(
        fits(json!({"os": "linux"}), ("gpu", "1"))
            && fits(json!({"os": "linux"}), ("node.kubernetes.io/unschedulable", ""))
    );
    assert!(!fits(json!({"os": "linux"}), ("gpu", "2")) && !fits(json!({"os": "windows"}), ("gpu", "1")));
    assert!(!fits(json!({"os": "linux", "type": "virtual"}), ("gpu", "1")));
}
