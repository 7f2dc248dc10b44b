//! Words what the API server knows.

use nodescope_proto::v1::{ClusterEvent, Owner};

use crate::item::{Details, Item, Kind};

/// Whether it says no more than a container's recorded start does.
pub(crate) fn repeats_a_start(event: &ClusterEvent) -> bool {
    !event.is_warning
        && (["Created", "Started"].contains(&event.reason.as_str())
            || event.reason == "Pulled" && event.message.contains("already present"))
}

pub(crate) fn item(event: &ClusterEvent) -> Item {
    let ClusterEvent { kind, name, reason, message, .. } = event;
    let object = format!("{}/{name}", kind.to_lowercase());
    let is_pod = kind == "Pod";
    let summary = match reason.is_empty() {
        true => format!("{object}: {message}"),
        false if is_pod || kind == "Node" => format!("{reason}: {message}"),
        false => format!("{object}: {reason}: {message}"),
    };
    let of_pod = |text: &String| if is_pod { text.clone() } else { String::new() };
    let is_rollout = reason.is_empty() || reason == "ScalingReplicaSet";
    Item {
        count: event.count.max(1),
        node: Some(if kind == "Node" { name } else { &event.node }).filter(|node| !node.is_empty()).cloned(),
        owner: Owner {
            namespace: event.namespace.clone(),
            pod: of_pod(name),
            pod_uid: of_pod(&event.uid),
            container: event.container.clone(),
            container_id: String::new(),
        },
        details: Details::Object {
            object,
            reason: (!reason.is_empty()).then(|| reason.clone()),
            warning: event.is_warning,
        },
        repeat_key: Some(summary.clone()),
        ..Item::new(if is_rollout { Kind::Rollout } else { Kind::Event }, event.first_ms, event.last_ms, summary)
    }
}
