//! Pods whose volumes or network cannot be set up. Mostly, only events tell of these.

use crate::{
    cause::Cause,
    facts::{Event, Node, Pod},
    finding::{Finding, Weight},
    rules::{claim, node},
    text::{between, contains_any, innermost_error},
    time::SETTLING_TIME,
};

const CHECK_ATTACHER: &str = "check the CSI driver's controller, and: kubectl get volumeattachments";

pub fn judge(pod: Pod) -> Option<Finding> {
    if !pod.awaits_sandbox() {
        return None;
    }
    // A mount that times out only follows from an attachment that failed, or from a more exact event.
    let explain = |event: &Event| {
        let finding = match &*event.reason {
            "NetworkNotReady" => node::network_not_ready(pod.node()),
            "FailedCreatePodSandBox" => sandbox(pod, &event.message),
            "FailedAttachVolume"
                if pod.event(&["SuccessfulAttachVolume"]).is_none_or(|success| success.last_seen < event.last_seen) =>
            {
                attachment(&event.message)
            }
            "FailedMount" | "FailedMapVolume" if !event.message.contains("timed out waiting for the condition") => {
                mount(pod, &event.message)
            }
            _ => return None,
        };
        Some(finding.with_evidence(event))
    };
    let vague = || pod.event(&["FailedMount"]).map(|event| mount(pod, &event.message).with_evidence(event));
    claim::for_pod(pod)
        .or_else(|| pod.facts.events(pod.object).into_iter().find_map(explain))
        .or_else(|| unattached(pod))
        .or_else(vague)
}

/// An attachment that nothing attends to has no event for its first two minutes.
fn unattached(pod: Pod) -> Option<Finding> {
    let node = &Node::named(pod.facts, pod.node()).fields()?.status;
    let is_attached = |name: &str| node.volumes_attached.iter().any(|volume| volume.name == name);
    let volume = node.volumes_in_use.iter().find(|name| !is_attached(name))?;
    (pod.claim_names().next().is_some() && pod.idle_for() >= SETTLING_TIME).then(|| {
        Finding::new(
            Cause::VolumeAttach,
            format!("the pod most likely waits for a volume to be attached to node {}", pod.node()),
        )
        .with_evidence(format!("the kubelet wants {volume}, which is not attached"))
        .fix(CHECK_ATTACHER)
        .weight(Weight::Likely)
    })
}

fn sandbox(pod: Pod, message: &str) -> Finding {
    let node = pod.node();
    if contains_any(
        message,
        &["no ip addresses available", "failed to assign an ip address", "range is full", "no more free"],
    ) {
        return Finding::new(
            Cause::NoPodAddress,
            format!("the network plugin of node {node} has no free IP address for the pod"),
        )
        .fix("widen the node's pod range or subnet, lower maxPods, or release the addresses of pods that are gone");
    }
    if message.contains("sandbox image") {
        return Finding::new(Cause::Sandbox, format!("node {node} cannot get the pause image that every pod needs"))
            .fix("check the runtime's sandbox_image, and that the node can reach its registry");
    }
    if let Some(handler) = between(message, "no runtime for \"", "\"") {
        return Finding::new(
            Cause::Sandbox,
            format!("node {node} has no runtime {handler}, which the pod's RuntimeClass asks for"),
        )
        .fix("install that runtime, or give the RuntimeClass a nodeSelector for the nodes that have it");
    }
    let part = if message.contains("network") { "network" } else { "sandbox" };
    Finding::new(
        Cause::Sandbox,
        format!("the pod's {part} cannot be set up on node {node}: {}", innermost_error(message)),
    )
    .fix(format!("check the node's runtime and network plugin: nodescope why node/{node}"))
}

fn attachment(message: &str) -> Finding {
    let volume = between(message, "volume \"", "\"").unwrap_or_default();
    if message.contains("Multi-Attach") {
        return Finding::new(
            Cause::VolumeAttach,
            format!("volume {volume} cannot be attached: another node still has it"),
        )
        .fix("stop the pod that uses it there; with a ReadWriteOnce volume, use the Recreate strategy");
    }
    Finding::new(Cause::VolumeAttach, format!("volume {volume} cannot be attached: {}", innermost_error(message)))
        .fix(CHECK_ATTACHER)
}

fn mount(pod: Pod, message: &str) -> Finding {
    let volume = between(message, "volume \"", "\"").map_or("a volume".into(), |name| format!("volume {name}"));
    let absent = [("configmap \"", "ConfigMap"), ("secret \"", "Secret")].into_iter().find_map(|(phrase, kind)| {
        Some((kind, between(message, phrase, "\"").filter(|name| message.contains(&format!("{name}\" not found")))?))
    });
    let (reason, fix) = if let Some((kind, name)) = absent {
        let fix = format!("create it in namespace {}, or correct the name", pod.object.namespace());
        (format!("{kind} {name} does not exist"), fix)
    } else if let Some(key) = between(message, "non-existent ", "\n") {
        (format!("it refers to a missing {key}"), "add the key, or correct the volume's items".into())
    } else if let Some(driver) = between(message, "driver name ", " not found") {
        (format!("the CSI driver {driver} is not on node {}", pod.node()), "start the driver's pod on that node".into())
    } else if let Some(detail) = between(message, "hostPath type check failed: ", "\n") {
        (format!("hostPath {detail}"), format!("create it on node {}, or correct the path or its type", pod.node()))
    } else {
        (innermost_error(message).into(), "check the volume's server or driver, and the kubelet's log".into())
    };
    Finding::new(Cause::VolumeMount, format!("{volume} cannot be mounted: {reason}")).fix(fix)
}
