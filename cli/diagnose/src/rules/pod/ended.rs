//! Pods that the kubelet refused, or that something outside them has ended.

use crate::{
    cause::Cause,
    facts::Pod,
    finding::Finding,
    object::Condition,
    text::{between, contains_any, key_values},
    time::duration_text,
};

const RULES: [fn(Pod) -> Option<Finding>; 4] = [rejected, evicted, deadline, disrupted];

pub fn from_outside(pod: Pod) -> Option<Finding> {
    let finding = RULES.iter().find_map(|rule| rule(pod))?;
    Some(finding.with_evidence_from(
        (!pod.status.reason.is_empty()).then(|| format!("the pod's status says {}", pod.status_text())),
    ))
}

fn rejected(pod: Pod) -> Option<Finding> {
    let reason = &*pod.status.reason;
    let detail = pod.status.message.strip_prefix("Pod was rejected: ")?;
    // The node turns every pod down while it is under pressure, or shutting down.
    let of_node = |cause, what| {
        let fix = format!("the pod is not at fault; see: nodescope why node/{}", pod.node());
        Some(
            Finding::new(cause, format!("node {} turned the pod down because it {what}: {detail}", pod.node()))
                .fix(fix),
        )
    };
    let fix = match reason {
        "Evicted" => return of_node(Cause::Evicted, "is under pressure"),
        "NodeShutdown" => return of_node(Cause::NodeShutdown, "is shutting down"),
        "SysctlForbidden" => "drop the sysctl, or allow it with the kubelet's allowedUnsafeSysctls",
        "UnexpectedAdmissionError" => "check the node's device plugins and topology policy, then delete the pod",
        _ if reason.starts_with("OutOf") => {
            "lower the pod's requests, and leave out nodeName so that the scheduler finds room"
        }
        _ => "leave out nodeName or correct the pod's placement, then delete the pod",
    };
    Some(
        Finding::new(Cause::Rejected, format!("the kubelet of {} rejected the pod ({reason}): {detail}", pod.node()))
            .fix(fix),
    )
}

fn evicted(pod: Pod) -> Option<Finding> {
    let message = (pod.status.reason == "Evicted").then_some(&*pod.status.message)?;
    if let Some(volume) = between(message, "Usage of EmptyDir volume \"", "\"") {
        let summary = format!("the pod was evicted because its emptyDir volume {volume} outgrew its sizeLimit");
        return Some(
            Finding::new(Cause::EvictedStorage, summary).fix("raise the volume's sizeLimit, or write less to it"),
        );
    }
    if contains_any(message, &["local ephemeral storage limit", "ephemeral local storage usage exceeds"]) {
        let finding =
            Finding::new(Cause::EvictedStorage, "the pod was evicted because it exceeded its ephemeral storage limit");
        return Some(finding.fix("raise limits.ephemeral-storage, or write fewer files and logs"));
    }
    let shortage = between(message, "low on resource: ", ".").map(|resource| format!(", which was low on {resource}"));
    let summary = format!("the pod was evicted by the kubelet of {}{}", pod.node(), shortage.unwrap_or_default());
    let requests = pod.containers().map(|container| {
        let requests = key_values(&container.spec.resources.requests);
        format!("{container} requests {}", if requests.is_empty() { "nothing" } else { &requests })
    });
    let fix =
        format!("request what the pod uses, so that it is not the first to go; see: nodescope why node/{}", pod.node());
    Some(Finding::new(Cause::Evicted, summary).with_evidence_from(requests).fix(fix))
}

fn deadline(pod: Pod) -> Option<Finding> {
    let seconds = (pod.status.reason == "DeadlineExceeded").then_some(pod.spec.active_deadline_seconds)?;
    let summary =
        format!("the pod was stopped at its deadline: activeDeadlineSeconds allows {}", duration_text(seconds));
    Some(
        Finding::new(Cause::Deadline, summary)
            .fix("raise activeDeadlineSeconds, or find out why the work takes longer"),
    )
}

fn disrupted(pod: Pod) -> Option<Finding> {
    // The condition may be set, and the deletion then never come.
    let is_going = pod.has_ended() || pod.object.is_deleting();
    let condition = pod.object.true_condition("DisruptionTarget").filter(|_| is_going);
    let node = pod.node();
    let finding = match (condition.map_or("", Condition::reason), &*pod.status.reason) {
        ("PreemptionByScheduler", _) | (_, "Preempting") => {
            Finding::new(Cause::Preempted, "the pod was preempted to make room for one of higher priority")
                .with_evidence_from(pod.event(&["Preempted"]))
                .fix("add capacity, or give the pod a higher PriorityClass")
        }
        ("EvictionByEvictionAPI", _) => {
            Finding::new(Cause::Drained, "the pod was evicted through the API, as by a drain or an autoscaler").fix(
                format!(
                    "find out by whom: nodescope who-deleted -n {} pod/{}",
                    pod.object.namespace(),
                    pod.object.name()
                ),
            )
        }
        ("DeletionByTaintManager", _) => {
            Finding::new(Cause::TaintEviction, format!("the pod was evicted by a NoExecute taint on node {node}"))
                .fix(format!("see why the node is tainted: nodescope why node/{node}"))
        }
        ("DeletionByPodGC", _) => {
            Finding::new(Cause::NodeGone, format!("the pod's node {node} is gone or out of service"))
                .fix("nothing, if a controller replaces the pod; otherwise create it again")
        }
        ("TerminationByKubelet", _) | (_, "Terminated" | "NodeShutdown" | "Shutdown") => {
            Finding::new(Cause::NodeShutdown, format!("the pod was stopped because node {node} shut down"))
                .fix("delete the pod; on spot or preemptible nodes this is to be expected")
        }
        _ => return None,
    };
    Some(finding.with_evidence_from(condition))
}
