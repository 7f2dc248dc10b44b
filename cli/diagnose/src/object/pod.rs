//! A pod's spec and status.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeAffinity, PodAffinity};
use nodescope_proto::mask::Masker;
use serde::Deserialize;

use super::{
    around::ConfigReference,
    container::{ContainerSpec, ContainerStatus, Present, Resources, RestartPolicy},
    metadata::{Labels, Reference},
    view::views,
};
use crate::mask::mask_output;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PodPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

views! {
    pub struct PodFields {
        pub spec: PodSpec,
        pub status: PodStatus,
    }

    pub struct PodSpec {
        /// `None` until the pod is scheduled.
        pub node_name: Option<String>,
        pub init_containers: Vec<ContainerSpec>,
        pub containers: Vec<ContainerSpec>,
        /// For the pod as a whole, from Kubernetes 1.32.
        pub resources: Resources,
        pub runtime_class_name: String,
        /// What its RuntimeClass adds to its requests.
        pub overhead: BTreeMap<String, String>,
        pub restart_policy: RestartPolicy,
        pub termination_grace_period_seconds: i64,
        pub active_deadline_seconds: i64,
        pub host_network: bool,
        pub dns_policy: String,
        pub host_aliases: Vec<HostAlias>,
        pub enable_service_links: Option<bool>,
        pub service_account_name: String,
        pub automount_service_account_token: Option<bool>,
        pub security_context: PodSecurityContext,
        pub volumes: Vec<Volume>,
        pub image_pull_secrets: Vec<Reference>,
        pub readiness_gates: Vec<ReadinessGate>,
        pub scheduler_name: String,
        pub scheduling_gates: Vec<Reference>,
        pub node_selector: Labels,
        pub affinity: Affinity,
        pub tolerations: Vec<Toleration>,
        pub topology_spread_constraints: Vec<SpreadConstraint>,
    }

    pub struct SpreadConstraint {
        pub topology_key: String,
        pub when_unsatisfiable: String,
        pub min_domains: usize,
    }

    pub struct Volume {
        pub name: String,
        pub persistent_volume_claim: Option<ClaimSource>,
        pub ephemeral: Option<Present>,
        pub config_map: Option<ConfigReference>,
        pub secret: Option<ConfigReference>,
        pub empty_dir: Option<EmptyDir>,
        pub host_path: Option<HostPath>,
    }

    pub struct EmptyDir {
        pub medium: String,
        pub size_limit: Option<String>,
    }

    pub struct HostPath {
        pub path: String,
    }

    pub struct PodSecurityContext {
        pub fs_group: Option<i64>,
        pub sysctls: Vec<Sysctl>,
    }

    pub struct Sysctl {
        pub name: String,
        pub value: String,
    }

    pub struct HostAlias {
        pub ip: String,
        pub hostnames: Vec<String>,
    }

    pub struct ClaimSource {
        pub claim_name: String,
    }

    pub struct ReadinessGate {
        pub condition_type: String,
    }

    pub struct Affinity {
        pub node_affinity: Option<Box<NodeAffinity>>,
        pub pod_affinity: Option<Box<PodAffinity>>,
        /// It has the same fields.
        pub pod_anti_affinity: Option<Box<PodAffinity>>,
    }

    pub struct Toleration {
        pub key: String,
    }

    pub struct PodStatus {
        pub phase: PodPhase,
        /// Set when the kubelet has rejected or ended the whole pod. Empty otherwise.
        pub reason: String,
        pub message: String,
        #[serde(rename = "podIP")]
        pub pod_ip: Option<String>,
        #[serde(rename = "podIPs")]
        pub pod_ips: Vec<PodIp>,
        pub nominated_node_name: Option<String>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
    }

    pub struct PodIp {
        pub ip: String,
    }
}

impl PodFields {
    /// Masks the containers' commands, probes and hooks, and the messages in the status.
    pub(super) fn mask(&mut self, masker: &Masker) -> serde_json::Result<()> {
        for containers in [&mut self.spec.init_containers, &mut self.spec.containers] {
            let mut json = serde_json::to_value(&*containers)?;
            masker.object(&mut json);
            *containers = serde_json::from_value(json)?;
        }
        mask_output(&mut self.status.message, masker);
        for status in self.status.init_container_statuses.iter_mut().chain(&mut self.status.container_statuses) {
            status.state.mask(masker)?;
            status.last_state.mask(masker)?;
        }
        Ok(())
    }
}
