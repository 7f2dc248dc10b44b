//! What scales, protects, configures, routes to and authorizes a workload.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    networking::v1::{IngressSpec, NetworkPolicySpec},
    policy::v1::PodDisruptionBudgetSpec,
    rbac::v1::{PolicyRule, Subject},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::view::views;

views! {
    pub struct ConfigMapFields {
        /// These are not masked, so a rule must mask what it quotes.
        pub data: BTreeMap<String, String>,
        /// The data as `kubectl apply` last wrote it, if something else has changed it since.
        #[serde(skip)]
        pub last_applied: Option<BTreeMap<String, String>>,
        pub binary_data: BTreeMap<String, IgnoredAny>,
    }

    pub struct AutoscalerFields {
        pub spec: AutoscalerSpec,
    }

    pub struct AutoscalerSpec {
        pub scale_target_ref: TypedReference,
        pub max_replicas: i64,
        pub metrics: Vec<AutoscalerMetric>,
    }

    pub struct TypedReference {
        pub kind: String,
        pub name: String,
    }

    pub struct AutoscalerMetric {
        pub resource: Option<ResourceMetric>,
        pub container_resource: Option<ResourceMetric>,
    }

    pub struct ResourceMetric {
        pub name: String,
        pub container: Option<String>,
        pub target: MetricTarget,
    }

    pub struct MetricTarget {
        pub average_utilization: Option<i64>,
    }

    pub struct BudgetFields {
        pub spec: PodDisruptionBudgetSpec,
        pub status: BudgetStatus,
    }

    pub struct BudgetStatus {
        pub observed_generation: i64,
        pub disruptions_allowed: i64,
        pub current_healthy: i64,
        pub desired_healthy: i64,
        pub expected_pods: i64,
    }

    pub struct IngressFields {
        pub spec: IngressSpec,
        /// The spec as `kubectl apply` last wrote it.
        #[serde(skip)]
        pub last_applied: Option<IngressSpec>,
    }

    pub struct NetworkPolicyFields {
        pub spec: NetworkPolicySpec,
    }

    pub struct RoleFields {
        pub rules: Vec<PolicyRule>,
    }

    pub struct RoleBindingFields {
        pub subjects: Vec<Subject>,
        pub role_ref: TypedReference,
    }

    /// A ConfigMap or a Secret, as a volume or a variable refers to it.
    #[derive(serde::Serialize)]
    pub struct ConfigReference {
        #[serde(alias = "secretName")]
        pub name: String,
        /// For one variable.
        pub key: String,
        pub optional: bool,
        /// For a volume that has only some of its keys.
        pub items: Vec<KeyToPath>,
        pub default_mode: Option<u32>,
    }

    #[derive(serde::Serialize)]
    pub struct KeyToPath {
        pub key: String,
        pub path: String,
        pub mode: Option<u32>,
    }
}

/// The object as `kubectl apply` last wrote it. Other ways to edit it leave that copy as it was.
fn last_applied<T: DeserializeOwned>(json: &Value) -> Option<T> {
    serde_json::from_str(json["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str()?)
        .ok()
}

impl IngressFields {
    pub(super) fn read(json: &Value) -> serde_json::Result<Self> {
        Ok(Self { last_applied: last_applied::<Self>(json).map(|applied| applied.spec), ..Self::deserialize(json)? })
    }
}

impl ConfigMapFields {
    pub(super) fn read(json: &Value) -> serde_json::Result<Self> {
        let fields = Self::deserialize(json)?;
        let applied = last_applied::<Self>(json).map(|applied| applied.data);
        Ok(Self { last_applied: applied.filter(|applied| *applied != fields.data), ..fields })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.data.keys().chain(self.binary_data.keys()).map(String::as_str)
    }
}
