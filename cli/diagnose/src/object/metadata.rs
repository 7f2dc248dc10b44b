//! The parts that objects of every kind have.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::{Serialize, de::IgnoredAny};

use super::view::views;
use crate::{text::reason_and_message, time::Time};

pub type Labels = BTreeMap<String, String>;

/// How many of the labels in `selector` are absent from `labels`, or have another value there.
pub(crate) fn labels_missing(selector: &Labels, labels: &Labels) -> usize {
    selector.iter().filter(|(name, value)| labels.get(*name) != Some(*value)).count()
}

/// Whether a selector matches these labels. One that is not valid matches nothing.
pub(crate) fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    let meets = |term: &LabelSelectorRequirement| {
        let is_among = labels.get(&term.key).is_some_and(|value| term.values.iter().flatten().any(|it| it == value));
        match &*term.operator {
            "In" => is_among,
            "NotIn" => !is_among,
            "Exists" => labels.contains_key(&term.key),
            operator => operator == "DoesNotExist" && !labels.contains_key(&term.key),
        }
    };
    selector.match_labels.iter().all(|wanted| labels_missing(wanted, labels) == 0)
        && selector.match_expressions.iter().flatten().all(meets)
}

views! {
    pub struct Metadata {
        pub name: String,
        pub namespace: String,
        pub uid: String,
        pub generation: i64,
        pub creation_timestamp: Time,
        pub deletion_timestamp: Time,
        pub deletion_grace_period_seconds: i64,
        pub labels: Labels,
        pub annotations: Annotations,
        pub finalizers: Vec<String>,
        pub owner_references: Vec<OwnerReference>,
        pub managed_fields: Vec<FieldManager>,
    }

    pub struct Annotations {
        /// On the mirror of a static pod: the UID that its node knows it by.
        #[serde(rename = "kubernetes.io/config.mirror")]
        pub mirror_of: Option<String>,
        #[serde(rename = "traffic.sidecar.istio.io/excludeInboundPorts")]
        pub istio_excluded_ports: String,
        /// What a LimitRange has added to a pod.
        #[serde(rename = "kubernetes.io/limit-ranger")]
        pub limit_ranger: Option<String>,
        #[serde(rename = "kubernetes.io/ingress.class")]
        pub ingress_class: Option<String>,
        /// Of a Deployment's ReplicaSet.
        #[serde(rename = "deployment.kubernetes.io/revision")]
        pub revision: String,
    }

    pub struct OwnerReference {
        pub kind: String,
        pub name: String,
        pub uid: String,
        pub controller: bool,
        pub block_owner_deletion: bool,
    }

    /// An entry of `managedFields`: who last wrote some fields, and when.
    pub struct FieldManager {
        pub manager: Option<String>,
        pub time: Time,
        pub fields_v1: ManagedFields,
    }

    pub struct ManagedFields {
        #[serde(rename = "f:metadata")]
        pub metadata: ManagedMetadata,
        /// Of a ConfigMap or a Secret. Each key is `f:KEY`.
        #[serde(rename = "f:data")]
        pub data: BTreeMap<String, IgnoredAny>,
        /// Each key is `f:FIELD`.
        #[serde(rename = "f:spec")]
        pub spec: BTreeMap<String, IgnoredAny>,
    }

    pub struct ManagedMetadata {
        /// Each key is `v:"FINALIZER"`.
        #[serde(rename = "f:finalizers")]
        pub finalizers: BTreeMap<String, IgnoredAny>,
    }

    /// A reference to another object, or any other item of which only the name matters.
    pub struct Reference {
        pub name: String,
        pub namespace: String,
    }

    #[derive(Serialize)]
    pub struct Condition {
        #[serde(rename = "type")]
        pub name: String,
        pub status: String,
        pub reason: Option<String>,
        pub message: Option<String>,
        #[serde(skip_serializing)]
        pub last_transition_time: Time,
        #[serde(skip_serializing)]
        pub last_heartbeat_time: Time,
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status == "False"
    }

    pub fn is_unknown(&self) -> bool {
        self.status == "Unknown"
    }

    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    pub fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    pub fn reason_and_message(&self) -> String {
        reason_and_message(self.reason(), self.message())
    }
}

/// As a line of evidence.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("condition {} is {}: {}", self.name, self.status, self.reason_and_message());
        f.write_str(text.trim_end_matches(": "))
    }
}
