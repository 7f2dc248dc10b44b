//! The spec and status of a Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use serde::Deserialize;
use serde_json::Value;

use super::{metadata::Labels, view::views};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum UpdateType {
    OnDelete,
    #[default]
    #[serde(other)]
    Automatic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PodManagementPolicy {
    Parallel,
    #[default]
    #[serde(other)]
    OrderedReady,
}

/// A hash of a field that rules only compare. A cluster keeps many old templates, and they may hold credentials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub struct Fingerprint(u64);

impl From<Value> for Fingerprint {
    fn from(value: Value) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(value))
    }
}

views! {
    /// A field that the kind does not have keeps its default.
    pub struct WorkloadFields {
        pub spec: WorkloadSpec,
        pub status: WorkloadStatus,
    }

    /// A CronJob's status is not read: its `active` is a list, where a Job's is a number.
    pub struct CronJobFields {
        pub spec: WorkloadSpec,
    }

    pub struct WorkloadSpec {
        pub replicas: Option<i64>,
        pub selector: Option<LabelSelector>,
        pub template: PodTemplate,
        pub paused: bool,
        pub suspend: bool,
        pub min_ready_seconds: i64,
        pub active_deadline_seconds: i64,
        pub pod_management_policy: PodManagementPolicy,
        pub update_strategy: UpdateStrategy,
        /// Of a Deployment.
        pub strategy: Strategy,
        /// Of a StatefulSet.
        pub service_name: String,
    }

    pub struct PodTemplate {
        pub metadata: TemplateMetadata,
        pub spec: TemplateSpec,
    }

    pub struct TemplateSpec {
        pub node_selector: Labels,
        pub volumes: Vec<TemplateVolume>,
        pub security_context: Fingerprint,
        pub service_account_name: Fingerprint,
        pub init_containers: Vec<TemplateContainer>,
        pub containers: Vec<TemplateContainer>,
    }

    pub struct TemplateContainer {
        pub name: String,
        pub image: String,
        /// This and `args` are not masked.
        pub command: Vec<String>,
        pub args: Vec<String>,
        pub env: Vec<TemplateVariable>,
        pub env_from: Fingerprint,
        pub volume_mounts: Fingerprint,
        pub resources: Fingerprint,
        pub security_context: Fingerprint,
        pub startup_probe: Fingerprint,
        pub readiness_probe: Fingerprint,
        pub liveness_probe: Fingerprint,
    }

    pub struct TemplateVolume {
        pub name: String,
        pub config_map: TemplateSource,
        pub secret: TemplateSource,
        pub persistent_volume_claim: TemplateSource,
        pub empty_dir: Fingerprint,
        pub host_path: Fingerprint,
        pub projected: Fingerprint,
        pub csi: Fingerprint,
        pub nfs: Fingerprint,
    }

    /// The object that a volume is made from. Its name is empty if the volume is of another type.
    pub struct TemplateSource {
        #[serde(alias = "secretName", alias = "claimName")]
        pub name: String,
        pub items: Fingerprint,
        pub default_mode: Fingerprint,
        pub read_only: Fingerprint,
    }

    pub struct TemplateVariable {
        pub name: String,
        pub value: Fingerprint,
        pub value_from: Fingerprint,
    }

    pub struct Strategy {
        #[serde(rename = "type")]
        pub name: String,
        pub rolling_update: RollingUpdate,
    }

    pub struct TemplateMetadata {
        pub labels: Labels,
    }

    pub struct UpdateStrategy {
        #[serde(rename = "type")]
        pub update_type: UpdateType,
        pub rolling_update: RollingUpdate,
    }

    pub struct RollingUpdate {
        pub partition: i64,
        pub max_unavailable: Option<IntOrString>,
    }

    pub struct WorkloadStatus {
        pub observed_generation: i64,
        pub replicas: i64,
        pub available_replicas: i64,
        pub updated_replicas: i64,
        /// Of a StatefulSet.
        pub update_revision: Option<String>,
        /// Of a Job.
        pub active: i64,
        /// This and the rest are of a DaemonSet.
        pub desired_number_scheduled: i64,
        pub current_number_scheduled: i64,
        pub updated_number_scheduled: i64,
        pub number_available: i64,
    }
}

impl UpdateStrategy {
    /// Whether some pods keep an old template until someone acts.
    pub fn is_manual(&self) -> bool {
        self.update_type == UpdateType::OnDelete || self.rolling_update.partition > 0
    }
}
