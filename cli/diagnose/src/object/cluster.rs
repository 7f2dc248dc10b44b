//! Nodes, storage, namespaces, CustomResourceDefinitions and Events.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::VolumeNodeAffinity, apimachinery::pkg::apis::meta::v1::LabelSelector};
use serde::Deserialize;

use super::{container::Resources, metadata::Reference, view::views};
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum ClaimPhase {
    Bound,
    Lost,
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum EventType {
    Warning,
    #[default]
    #[serde(other)]
    Normal,
}

views! {
    pub struct NodeFields {
        pub spec: NodeSpec,
        pub status: NodeStatus,
    }

    pub struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
    }

    pub struct Taint {
        pub key: String,
    }

    pub struct NodeStatus {
        pub allocatable: BTreeMap<String, String>,
        pub node_info: NodeInfo,
        pub volumes_in_use: Vec<String>,
        pub volumes_attached: Vec<Reference>,
        pub images: Vec<NodeImage>,
    }

    pub struct NodeImage {
        pub names: Vec<String>,
    }

    pub struct NodeInfo {
        pub architecture: Option<String>,
    }

    pub struct ClaimFields {
        pub spec: ClaimSpec,
        pub status: ClaimStatus,
    }

    pub struct ClaimSpec {
        pub storage_class_name: String,
        pub volume_name: String,
        pub access_modes: Vec<String>,
        pub volume_mode: String,
        pub selector: Option<LabelSelector>,
        pub resources: Resources,
    }

    pub struct ClaimStatus {
        pub phase: ClaimPhase,
    }

    pub struct PersistentVolumeFields {
        pub spec: PersistentVolumeSpec,
    }

    pub struct PersistentVolumeSpec {
        pub claim_ref: Option<Reference>,
        pub storage_class_name: String,
        pub access_modes: Vec<String>,
        pub volume_mode: String,
        pub capacity: BTreeMap<String, String>,
        pub node_affinity: VolumeNodeAffinity,
    }

    pub struct NamespaceFields {
        pub spec: NamespaceSpec,
    }

    pub struct NamespaceSpec {
        pub finalizers: Vec<String>,
    }

    pub struct CrdFields {
        pub spec: CrdSpec,
    }

    pub struct CrdSpec {
        pub group: String,
        pub names: CrdNames,
    }

    pub struct CrdNames {
        pub kind: String,
    }

    /// An Event says when and how often it happened in either of two forms: `series`, or `count` and `lastTimestamp`.
    pub struct EventFields {
        #[serde(rename = "type")]
        pub event_type: EventType,
        pub reason: String,
        pub message: String,
        pub involved_object: InvolvedObject,
        pub series: EventSeries,
        pub count: i64,
        pub last_timestamp: Time,
        pub event_time: Time,
    }

    pub struct InvolvedObject {
        pub uid: String,
        /// As in `spec.containers{app}`.
        pub field_path: String,
    }

    pub struct EventSeries {
        pub count: i64,
        pub last_observed_time: Time,
    }
}
