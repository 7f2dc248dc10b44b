//! Reads Kubernetes Events and the revisions of workloads, with the user's own rights.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, ReplicaSet},
        core::v1::{Event, PodSpec},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{ResourceExt, api::ListParams};
use nodescope_proto::{mask, v1::ClusterEvent};

use crate::{
    cluster::{Cluster, each_listed},
    error::Result,
    target::Workload,
};

/// How long an API server keeps an Event by default.
pub const EVENT_LIFETIME: Duration = Duration::from_secs(3600);

fn from_event(event: Event) -> ClusterEvent {
    let first = event.first_timestamp.map(|time| time.0).or(event.event_time.map(|time| time.0));
    let first = first.or(event.metadata.creation_timestamp.map(|time| time.0)).unwrap_or_default();
    let series = event.series.unwrap_or_default();
    let last = series.last_observed_time.map(|time| time.0).or(event.last_timestamp.map(|time| time.0));
    let object = event.involved_object;
    let message = event.message.unwrap_or_default();
    let assigned = message.strip_prefix("Successfully assigned ").and_then(|rest| rest.rsplit(' ').next());
    ClusterEvent {
        first_ms: first.as_millisecond(),
        last_ms: last.unwrap_or(first).max(first).as_millisecond(),
        count: series.count.max(event.count).unwrap_or(1).unsigned_abs().into(),
        kind: object.kind.unwrap_or_default(),
        namespace: object.namespace.unwrap_or_default(),
        name: object.name.unwrap_or_default(),
        uid: object.uid.unwrap_or_default(),
        container: object
            .field_path
            .as_deref()
            .and_then(|path| path.split(['{', '}']).nth(1))
            .unwrap_or_default()
            .into(),
        node: event.source.and_then(|source| source.host).or(assigned.map(String::from)).unwrap_or_default(),
        reason: event.reason.filter(|reason| !reason.is_empty()).unwrap_or("Event".into()),
        message: Vec::from_iter(mask::text(&message).split_whitespace()).join(" "),
        is_warning: event.type_.as_deref() == Some("Warning"),
    }
}

/// Those in the cluster's scope that match a field selector, which may be empty.
pub async fn events(cluster: &Cluster, fields: &str) -> Result<Vec<ClusterEvent>> {
    let mut events = Vec::new();
    each_listed(&cluster.in_scope(), ListParams::default().fields(fields), |event| events.push(from_event(event)))
        .await?;
    Ok(events)
}

/// `what` is as in "revision 2 was made". With no `time`, it is when the object was made.
fn revision(
    metadata: ObjectMeta,
    time: Option<Timestamp>,
    what: String,
    spec: Option<PodSpec>,
) -> Option<ClusterEvent> {
    let owner = metadata.owner_references?.into_iter().find(|owner| owner.controller == Some(true))?;
    let images = spec.into_iter().flat_map(|spec| spec.containers).filter_map(|container| container.image);
    let time = time.unwrap_or(metadata.creation_timestamp?.0).as_millisecond();
    Some(ClusterEvent {
        first_ms: time,
        last_ms: time,
        kind: owner.kind,
        namespace: metadata.namespace?,
        name: owner.name,
        uid: owner.uid,
        message: format!("{what}, with {}", mask::text(&Vec::from_iter(images).join(", "))),
        ..Default::default()
    })
}

/// The revisions of the workloads of one kind in the cluster's scope, or with `None` of all kinds.
pub async fn revisions(cluster: &Cluster, kind: Option<Workload>) -> Result<Vec<ClusterEvent>> {
    let mut found = Vec::new();
    if kind.is_none_or(|kind| kind == Workload::Deployment) {
        let of_set = |set: ReplicaSet| {
            let annotation = |name| set.annotations().get(&format!("deployment.kubernetes.io/{name}"));
            // A rollback gives an old ReplicaSet a new number. Only its scaling Events tell when.
            let number = annotation("revision")?;
            let what = match annotation("revision-history").and_then(|numbers| numbers.split(',').next()) {
                Some(first) => format!("revision {first} was made, and later rolled back to as revision {number}"),
                None => format!("revision {number} was made"),
            };
            revision(set.metadata, None, what, set.spec?.template?.spec)
        };
        each_listed(&cluster.in_scope(), ListParams::default(), |set| found.extend(of_set(set))).await?;
    }
    if kind.is_none_or(|kind| matches!(kind, Workload::StatefulSet | Workload::DaemonSet)) {
        let of_revision = |it: ControllerRevision| {
            let spec =
                it.data.and_then(|data| serde_json::from_value(data.0.pointer("/spec/template/spec")?.clone()).ok());
            // Its only change is the new number that a rollback gives it.
            let changes =
                it.metadata.managed_fields.iter().flatten().filter_map(|fields| Some(fields.time.as_ref()?.0));
            let created = it.metadata.creation_timestamp.as_ref()?.0;
            let reused = changes.max().filter(|changed| changed.duration_since(created).as_secs() > 1);
            let what =
                format!("revision {} was made{}", it.revision, if reused.is_some() { " by a rollback" } else { "" });
            revision(it.metadata, reused, what, spec)
        };
        each_listed(&cluster.in_scope(), ListParams::default(), |it| found.extend(of_revision(it))).await?;
    }
    Ok(found)
}
