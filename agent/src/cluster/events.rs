//! Notes a session on its pod or node, where `kubectl describe` shows it.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use nodescope_proto::{names::AGENT, v1::PodTarget};

use super::{ApiServer, parse};

pub struct Note {
    /// Also makes the Event's name unique.
    pub session_id: String,
    pub node: String,
    pub pod: Option<PodTarget>,
    pub reason: &'static str,
    pub message: String,
}

fn event(note: Note) -> (String, Event) {
    let (kind, namespace, name, uid) = match note.pod {
        Some(pod) => ("Pod", Some(pod.namespace), pod.name, pod.uid),
        // The kubelet gives a node's name for its UID, and kubectl looks for that.
        None => ("Node", None, note.node.clone(), note.node.clone()),
    };
    let home = namespace.clone().unwrap_or("default".into());
    let now = Some(Time(jiff::Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { name: Some(format!("nodescope.{}", note.session_id)), ..Default::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace,
            name: Some(name),
            uid: Some(uid),
            ..Default::default()
        },
        type_: Some("Normal".into()),
        reason: Some(note.reason.into()),
        message: Some(note.message),
        source: Some(EventSource { component: Some(AGENT.into()), host: Some(note.node) }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Default::default()
    };
    (format!("/api/v1/namespaces/{home}/events"), event)
}

/// Sends the Event in the background. The log is the record, so a session does not wait for this.
pub fn post(api: Arc<ApiServer>, note: Note) {
    tokio::spawn(async move {
        let (path, event) = event(note);
        if let Err(fault) = api.post(&path, &event).await.and_then(|answer| parse::<serde::de::IgnoredAny>(&answer)) {
            tracing::warn!("cannot post an Event: {fault}");
        }
    });
}
