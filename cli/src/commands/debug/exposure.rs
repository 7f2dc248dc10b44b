//! Finds the Services and controllers that would take a copy for one of their own.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    objects::Fields,
    pods::{self},
};

const TRAFFIC: &str = "will send the copy live traffic";
const ADOPTION: &str = "may adopt the copy, and then delete it or another of its pods";
const KINDS: [(&str, &str, &str); 6] = [
    ("/api/v1", "service", TRAFFIC),
    ("/api/v1", "replicationcontroller", ADOPTION),
    ("/apis/apps/v1", "replicaset", ADOPTION),
    ("/apis/apps/v1", "statefulset", ADOPTION),
    ("/apis/apps/v1", "daemonset", ADOPTION),
    ("/apis/batch/v1", "job", ADOPTION),
];

/// The core group's selectors are plain labels.
fn selects(selector: &Value, plain: bool, labels: &BTreeMap<String, String>) -> bool {
    let selector = if plain { json!({"matchLabels": selector}) } else { selector.clone() };
    let selector = serde_json::from_value::<LabelSelector>(selector).ok().and_then(|it| Selector::try_from(it).ok());
    selector.is_some_and(|selector| !selector.selects_all() && selector.matches(labels))
}

pub async fn warnings(cluster: &Cluster, copy: &Value) -> Vec<String> {
    let labels = serde_json::from_value(copy["metadata"]["labels"].clone()).unwrap_or_default();
    let check = async |(group, kind, effect): (&str, &str, &str)| -> Vec<String> {
        match pods::get(cluster, &format!("{group}/namespaces/{}/{kind}s", copy.namespace())).await {
            Ok(list) => list["items"]
                .items()
                .iter()
                .filter(|owner| selects(&owner["spec"]["selector"], group == "/api/v1", &labels))
                .map(|owner| format!("with --keep-labels, {kind} {} {effect}", owner.name()))
                .collect(),
            Err(_) => vec![format!("with --keep-labels, any {kind} that selects it {effect}; they cannot be listed")],
        }
    };
    futures::future::join_all(KINDS.map(check)).await.concat()
}
