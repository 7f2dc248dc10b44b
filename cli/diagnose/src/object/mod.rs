//! API objects, as typed views of the fields that the rules read. To read another field, add it to its view.

mod around;
mod cluster;
mod container;
pub mod finalizer;
mod kind;
mod metadata;
mod pod;
mod service;
mod view;
mod workload;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodescope_proto::{identity::Identity, mask::Masker};
use serde::Deserialize;
use serde_json::Value;

pub use self::{around::*, cluster::*, container::*, kind::*, metadata::*, pod::*, service::*, workload::*};
use crate::mask::mask_output;

#[derive(Clone)]
pub struct Object {
    pub api_version: String,
    /// As the API server spells it, with no group.
    pub kind_name: String,
    pub kind: Kind,
    pub metadata: Metadata,
    /// `status.phase`, as it is shown.
    pub phase: Option<String>,
    pub conditions: Vec<Condition>,
    pub fields: KindFields,
    /// Knows the credentials that are written out in the object's environment variables.
    pub(crate) masker: Masker,
}

/// What depends on an object's kind.
#[derive(Clone)]
pub enum KindFields {
    Pod(Box<PodFields>),
    Workload(Box<WorkloadFields>),
    Service(Box<ServiceFields>),
    EndpointSlice(EndpointSliceFields),
    Node(NodeFields),
    Claim(ClaimFields),
    PersistentVolume(PersistentVolumeFields),
    Namespace(NamespaceFields),
    Crd(CrdFields),
    Event(Box<EventFields>),
    ConfigMap(ConfigMapFields),
    Autoscaler(AutoscalerFields),
    Budget(Box<BudgetFields>),
    Ingress(Box<IngressFields>),
    NetworkPolicy(Box<NetworkPolicyFields>),
    Role(RoleFields),
    RoleBinding(RoleBindingFields),
    /// Rules read nothing more of this kind.
    None,
    /// The object does not have the shape of its kind. This holds the parser's message.
    Unreadable(String),
}

#[derive(Default, Deserialize)]
struct CommonStatus {
    phase: Option<String>,
    conditions: Option<Vec<Condition>>,
}

impl CommonStatus {
    /// A custom kind's status may have any shape, so this takes what has the usual one and ignores the rest.
    fn of_unknown_kind(status: &Value) -> Self {
        let text = |part: &Value, field: &str| part[field].as_str().map(String::from);
        let condition = |condition: &Value| Condition {
            name: text(condition, "type").unwrap_or_default(),
            status: text(condition, "status").unwrap_or_default(),
            reason: text(condition, "reason"),
            message: text(condition, "message"),
            ..Condition::default()
        };
        let conditions = status["conditions"].as_array().map(|all| all.iter().map(condition).collect());
        Self { phase: text(status, "phase"), conditions }
    }
}

impl Object {
    /// Reads an object that has its `apiVersion` and `kind`. One that cannot be parsed keeps its name, and gets
    /// [`KindFields::Unreadable`], which a diagnosis shows as missing evidence.
    pub fn read(json: &Value) -> Self {
        let text = |pointer| json.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let mut object = Self {
            api_version: text("/apiVersion"),
            kind_name: text("/kind"),
            kind: Kind::Other,
            metadata: Metadata::default(),
            phase: None,
            conditions: Vec::new(),
            fields: KindFields::None,
            masker: Masker::default().with_credentials_of(json).with_credentials_of(&json["spec"]["template"]),
        };
        object.kind = Kind::named(&object.qualified_kind());
        if let Err(error) = object.parse(json) {
            object.metadata.name = text("/metadata/name");
            object.metadata.namespace = text("/metadata/namespace");
            object.metadata.uid = text("/metadata/uid");
            object.fields = KindFields::Unreadable(error.to_string());
        }
        object
    }

    fn parse(&mut self, json: &Value) -> serde_json::Result<()> {
        self.metadata = Metadata::deserialize(&json["metadata"])?;
        let status = match self.kind {
            Kind::Other => CommonStatus::of_unknown_kind(&json["status"]),
            _ => Option::deserialize(&json["status"])?.unwrap_or_default(),
        };
        self.phase = status.phase;
        self.conditions = status.conditions.unwrap_or_default();
        self.fields = match self.kind {
            Kind::Pod => KindFields::Pod(Deserialize::deserialize(json)?),
            Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet | Kind::Job => {
                KindFields::Workload(Deserialize::deserialize(json)?)
            }
            Kind::CronJob => {
                let CronJobFields { spec } = Deserialize::deserialize(json)?;
                KindFields::Workload(Box::new(WorkloadFields { spec, status: WorkloadStatus::default() }))
            }
            Kind::Service => KindFields::Service(Deserialize::deserialize(json)?),
            Kind::EndpointSlice => KindFields::EndpointSlice(Deserialize::deserialize(json)?),
            Kind::Node => KindFields::Node(Deserialize::deserialize(json)?),
            Kind::PersistentVolumeClaim => KindFields::Claim(Deserialize::deserialize(json)?),
            Kind::PersistentVolume => KindFields::PersistentVolume(Deserialize::deserialize(json)?),
            Kind::Namespace => KindFields::Namespace(Deserialize::deserialize(json)?),
            Kind::CustomResourceDefinition => KindFields::Crd(Deserialize::deserialize(json)?),
            Kind::Event => KindFields::Event(Deserialize::deserialize(json)?),
            Kind::ConfigMap => KindFields::ConfigMap(ConfigMapFields::read(json)?),
            Kind::HorizontalPodAutoscaler => KindFields::Autoscaler(Deserialize::deserialize(json)?),
            Kind::PodDisruptionBudget => KindFields::Budget(Deserialize::deserialize(json)?),
            Kind::Ingress => KindFields::Ingress(IngressFields::read(json)?.into()),
            Kind::NetworkPolicy => KindFields::NetworkPolicy(Deserialize::deserialize(json)?),
            Kind::Role => KindFields::Role(Deserialize::deserialize(json)?),
            Kind::RoleBinding => KindFields::RoleBinding(Deserialize::deserialize(json)?),
            Kind::IngressClass | Kind::Secret | Kind::StorageClass | Kind::Other => KindFields::None,
        };
        Ok(())
    }

    /// Masks the parts that rules quote.
    pub(crate) fn mask(&mut self) {
        for message in self.conditions.iter_mut().filter_map(|condition| condition.message.as_mut()) {
            mask_output(message, &self.masker);
        }
        if let KindFields::Pod(pod) = &mut self.fields
            && pod.mask(&self.masker).is_err()
        {
            self.fields = KindFields::Unreadable("its credentials cannot be masked".into());
        }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Empty if its kind has no namespace.
    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn qualified_kind(&self) -> String {
        qualified_kind(self.group(), &self.kind_name)
    }

    pub fn identity(&self) -> Identity {
        Identity {
            api_version: self.api_version.clone(),
            kind: self.kind_name.clone(),
            namespace: Some(self.namespace().to_owned()).filter(|namespace| !namespace.is_empty()),
            name: self.name().into(),
        }
    }

    /// The UIDs of its owners.
    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.metadata.owner_references.iter().map(|owner| &*owner.uid)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.metadata.labels.get(name).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_readable(&self) -> bool {
        !matches!(self.fields, KindFields::Unreadable(_))
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.name == name)
    }

    /// The condition of this type, if its status is True.
    pub fn true_condition(&self, name: &str) -> Option<&Condition> {
        self.condition(name).filter(|condition| condition.is_true())
    }

    /// The selector with which a workload or a Service picks its pods.
    pub fn pod_selector(&self) -> Option<LabelSelector> {
        match &self.fields {
            KindFields::Workload(workload) => workload.spec.selector.clone(),
            KindFields::Service(service) => Some(LabelSelector {
                match_labels: Some(service.spec.pod_selector()?.clone()),
                match_expressions: None,
            }),
            _ => None,
        }
    }

    /// As in `Deployment web`.
    pub fn kind_and_name(&self) -> String {
        format!("{} {}", self.kind_name, self.name())
    }

    pub fn as_service(&self) -> Option<&ServiceSpec> {
        match &self.fields {
            KindFields::Service(service) => Some(&service.spec),
            _ => None,
        }
    }

    pub fn as_workload(&self) -> Option<&WorkloadFields> {
        match &self.fields {
            KindFields::Workload(fields) => Some(fields),
            _ => None,
        }
    }

    /// What an autoscaler scales.
    pub fn scale_target(&self) -> Option<&TypedReference> {
        match &self.fields {
            KindFields::Autoscaler(fields) => Some(&fields.spec.scale_target_ref),
            _ => None,
        }
    }

    pub fn as_config_map(&self) -> Option<&ConfigMapFields> {
        match &self.fields {
            KindFields::ConfigMap(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn as_node(&self) -> Option<&NodeFields> {
        match &self.fields {
            KindFields::Node(node) => Some(node),
            _ => None,
        }
    }

    /// The claim that a PersistentVolume is bound to.
    pub fn bound_claim(&self) -> Option<&Reference> {
        match &self.fields {
            KindFields::PersistentVolume(volume) => volume.spec.claim_ref.as_ref(),
            _ => None,
        }
    }

    /// What a CustomResourceDefinition defines.
    pub fn defined_kind(&self) -> Option<&CrdSpec> {
        match &self.fields {
            KindFields::Crd(definition) => Some(&definition.spec),
            _ => None,
        }
    }
}
