//! Pods that have no node.

use crate::{
    cause::Cause,
    facts::Pod,
    finding::{Finding, Weight},
    object::{Condition, Kind, Object, labels_missing},
    rules::{claim, placement},
    text::{between, key_values, short_list},
    time::{SETTLING_TIME, duration_text},
};

/// The scheduler names only the first filter that each node fails. So the latest filter that it names is what keeps the
/// pod off the nodes that would otherwise do. This list is therefore in the reverse of the scheduler's order.
const OBSTACLES: [fn(Pod, &str) -> Option<Finding>; 7] =
    [among_pods, volume, room, host_port, node_selection, taint, cordon];

pub fn judge(pod: Pod) -> Option<Finding> {
    if pod.is_scheduled() {
        return None;
    }
    let condition = pod.object.condition("PodScheduled");
    let message = condition.map_or("", Condition::message);
    let reasons = message.split(" preemption: ").next().unwrap_or_default();
    let explained = || OBSTACLES.iter().find_map(|obstacle| obstacle(pod, reasons));
    let finding = gate(pod).or_else(|| unbound_claim(pod, reasons)).or_else(explained);
    let finding = finding.or_else(|| ignored(pod)).unwrap_or_else(|| {
        Finding::new(
            Cause::Unschedulable,
            format!("the scheduler finds no node for the pod: {}", reasons.trim_end_matches('.')),
        )
        .fix("compare the pod's needs with: kubectl describe nodes")
    });
    let nominated = pod.status.nominated_node_name.as_ref().map(|node| format!("room is being made on {node}"));
    let autoscaler = pod.event(&["NotTriggerScaleUp", "TriggeredScaleUp", "FailedScaleUp"]);
    let verdict = condition.map(ToString::to_string).unwrap_or_default();
    let verdict =
        verdict.split(" preemption: ").next().unwrap_or_default().trim_end_matches(" no new claims to deallocate,");
    Some(finding.with_evidence(verdict).with_evidence_from(nominated).with_evidence_from(autoscaler))
}

fn gate(pod: Pod) -> Option<Finding> {
    let gates = Some(&pod.spec.scheduling_gates).filter(|gates| !gates.is_empty())?;
    let summary = format!("the pod is held by the scheduling gate {}", short_list(gates.iter().map(|gate| &gate.name)));
    Some(
        Finding::new(Cause::SchedulingGate, summary)
            .fix("check the controller that lifts the gate, or remove it from spec.schedulingGates"),
    )
}

/// A pod that no scheduler has looked at.
fn ignored(pod: Pod) -> Option<Finding> {
    if pod.object.condition("PodScheduled").is_some() {
        return None;
    }
    let scheduler = &*pod.spec.scheduler_name;
    let waited = pod.idle_for();
    let is_default = matches!(scheduler, "" | "default-scheduler");
    if is_default && waited < SETTLING_TIME {
        let finding = Finding::new(Cause::Starting, "the pod is new, and waits for the scheduler");
        return Some(
            finding.with_evidence("it has no PodScheduled condition yet").fix("wait").weight(Weight::Transient),
        );
    }
    let finding =
        Finding::new(Cause::NoScheduler, format!("no scheduler has looked at the pod: it asks for {scheduler}"));
    let fix = if is_default {
        "check that kube-scheduler runs"
    } else {
        "correct spec.schedulerName, or start that scheduler"
    };
    Some(finding.with_evidence(format!("no PodScheduled condition after {}", duration_text(waited))).fix(fix))
}

fn unbound_claim(pod: Pod, reasons: &str) -> Option<Finding> {
    let blamed = ["PersistentVolumeClaims", "persistentvolumeclaim", "persistent volumes to bind", "\"VolumeBinding\""];
    let blamed = blamed.iter().any(|phrase| reasons.contains(phrase));
    // While a volume is provisioned for a chosen node, the scheduler says nothing.
    (blamed || reasons.is_empty()).then(|| claim::for_pod(pod)).flatten().or_else(|| {
        let name = between(reasons, "persistentvolumeclaim \"", "\"").map(|name| format!(" {name}"));
        let why = claim::misfit_for_pod(pod).map(|why| format!(": {why}")).unwrap_or_default();
        let summary =
            format!("the pod's PersistentVolumeClaim{} is missing or not bound{why}", name.unwrap_or_default());
        blamed.then(|| {
            Finding::new(Cause::ClaimUnbound, summary)
                .fix(format!("see: kubectl -n {} describe pvc", pod.object.namespace()))
        })
    })
}

/// Whether the pod's volume cannot be used from some of the nodes.
fn blames_volume(reasons: &str) -> bool {
    let phrases = ["volume node affinity", "PersistentVolume's node affinity", "no available volume zone"];
    phrases.iter().any(|phrase| reasons.contains(phrase))
}

fn among_pods(pod: Pod, reasons: &str) -> Option<Finding> {
    let rules = [
        ("existing pods anti-affinity", "the anti-affinity of pods that run there"),
        ("pod anti-affinity", "its pod anti-affinity"),
        ("pod affinity", "its pod affinity"),
        ("topology spread", "its topology spread constraints"),
    ];
    let (phrase, rule) = rules.iter().find(|(phrase, _)| reasons.contains(phrase))?;
    let (detail, fix) = match *phrase {
        "pod affinity" => {
            (placement::unmet_pod_affinity(pod), "correct the rule's selector, or start the pods that it names")
        }
        "pod anti-affinity" if placement::is_blocked_by_older_pods(pod) => (
            Some("the rollout keeps the old pods until this one is ready".into()),
            "set the strategy's maxSurge to 0 and its maxUnavailable to 1, or add a node",
        ),
        // More nodes would not help.
        _ if blames_volume(reasons) => {
            let sharer = placement::other_user_of_claims(pod)
                .map(|other| format!(", and pod {} there has the same claim", other.object.name()));
            (
                Some(format!("its volume ties it to those nodes{}", sharer.unwrap_or_default())),
                "give each pod a claim of its own, as a StatefulSet does, or use storage that several nodes can mount",
            )
        }
        "topology spread" => (placement::unmet_spread(pod), "correct the constraint, add nodes, or use ScheduleAnyway"),
        _ if reasons.contains("node affinity/selector") => (
            Some(format!("its {} leaves no others", placement::node_rule(pod).0)),
            "let it use more nodes, or make the rule a preference",
        ),
        "pod anti-affinity" => {
            (placement::avoided_pods(pod), "add nodes, run fewer such pods, or make the rule a preference")
        }
        _ => (None, "add nodes, or make the rule a preference"),
    };
    let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
    let summary = format!("the pod cannot be scheduled: every node that would do is ruled out by {rule}{detail}");
    Some(Finding::new(Cause::Placement, summary).fix(fix))
}

fn volume(pod: Pod, reasons: &str) -> Option<Finding> {
    if reasons.contains("ReadWriteOncePod") {
        let user = placement::other_user_of_claims(pod)
            .map_or("another pod".into(), |other| format!("pod {}", other.object.name()));
        let summary = format!("the pod cannot be scheduled: its claim is ReadWriteOncePod, and {user} uses it");
        return Some(
            Finding::new(Cause::VolumePlacement, summary)
                .fix("stop that pod; a Deployment with such a claim needs one replica and the Recreate strategy"),
        );
    }
    if reasons.contains("max volume count") {
        let finding =
            Finding::new(Cause::VolumePlacement, "the pod cannot be scheduled: the nodes can attach no more volumes");
        return Some(finding.fix("add nodes, or use a type that takes more volumes"));
    }
    blames_volume(reasons).then(|| {
        let why =
            placement::volume_rule(pod).unwrap_or("its volume is tied to a zone or node that cannot take it".into());
        Finding::new(Cause::VolumePlacement, format!("the pod cannot be scheduled: {why}"))
            .with_evidence_from(
                reasons
                    .contains("node affinity/selector")
                    .then(|| format!("the pod has the {}", placement::node_rule(pod).0)),
            )
            .fix("let the pod run where the volume's node affinity points, add a node there, or move the data")
    })
}

fn room(pod: Pod, reasons: &str) -> Option<Finding> {
    let named = reasons.split("Insufficient ").skip(1).filter_map(|rest| rest.split([',', ' ']).next());
    let short: Vec<_> = named.map(|resource| resource.trim_end_matches('.')).collect();
    if short.is_empty() {
        let finding =
            Finding::new(Cause::NoRoom, "the pod cannot be scheduled: the nodes already run as many pods as they may");
        return reasons.contains("Too many pods").then(|| finding.fix("add nodes, or raise the kubelets' maxPods"));
    }
    let requests = pod.containers().filter_map(|container| {
        let requests = &container.spec.resources.requests;
        (!requests.is_empty()).then(|| format!("{container} requests {}", key_values(requests)))
    });
    let overhead = Some(&pod.spec.overhead).filter(|overhead| short.iter().any(|name| overhead.contains_key(*name)));
    let overhead = overhead.map(|it| format!(", to which its RuntimeClass adds an overhead of {}", key_values(it)));
    let summary = format!(
        "the pod cannot be scheduled: the nodes have insufficient {} for its requests{}",
        short.join(" or "),
        overhead.unwrap_or_default()
    );
    Some(
        Finding::new(Cause::NoRoom, summary)
            .with_evidence_from(requests)
            .with_evidence_from(short.iter().filter_map(|resource| placement::largest_node(pod.facts, resource)))
            .fix("lower the requests, free some room, or add a node that is large enough"),
    )
}

fn host_port(pod: Pod, reasons: &str) -> Option<Finding> {
    if !reasons.contains("free ports") {
        return None;
    }
    let holders = Some(placement::host_port_holders(pod)).filter(|holders| !holders.is_empty());
    let by = holders.map(|holders| format!(", by {}", short_list(holders))).unwrap_or_default();
    let ports = short_list(placement::host_ports(pod));
    let summary = format!("the pod cannot be scheduled: its hostPort {ports} is taken on every node that would do{by}");
    Some(
        Finding::new(Cause::HostPort, summary)
            .fix("use a Service in place of hostPort, or run one such pod for each node"),
    )
}

fn node_selection(pod: Pod, reasons: &str) -> Option<Finding> {
    if !reasons.contains("node affinity/selector") {
        return None;
    }
    let selector = &pod.spec.node_selector;
    let has_affinity = pod.spec.affinity.node_affinity.is_some();
    let matches = |node: &Object| labels_missing(selector, &node.metadata.labels) == 0;
    // Then the nodes that it asks for exist, and fail an earlier filter.
    if !has_affinity && pod.facts.all(Kind::Node, "").any(matches) {
        return None;
    }
    let (rule, keys) = placement::node_rule(pod);
    let finding =
        Finding::new(Cause::Placement, format!("the pod cannot be scheduled: no usable node matches its {rule}"));
    let labels = keys.into_iter().filter_map(|key| placement::node_labels(pod.facts, key));
    Some(finding.with_evidence_from(labels).fix("correct it, or label a node; see: kubectl get nodes --show-labels"))
}

fn taint(pod: Pod, reasons: &str) -> Option<Finding> {
    if !reasons.contains("untolerated taint") {
        return None;
    }
    let named = reasons.split("untolerated taint {").skip(1).filter_map(|rest| rest.split('}').next());
    let mut taints: Vec<_> = named.map(|taint| taint.trim_end_matches(": ").replace(": ", "=")).collect();
    // Newer schedulers do not name them.
    if taints.is_empty() {
        let all = pod.facts.all(Kind::Node, "").filter_map(Object::as_node).flat_map(|node| &node.spec.taints);
        let is_tolerated = |key: &str| pod.spec.tolerations.iter().any(|toleration| toleration.key == key);
        taints = all.map(|taint| &taint.key).filter(|key| !is_tolerated(key)).cloned().collect();
        taints.sort();
        taints.dedup();
    }
    // Every pod is kept off the control plane.
    let is_usual = |taint: &String| taint.starts_with("node-role.kubernetes.io/") || taint.ends_with("/unschedulable");
    if !taints.iter().all(is_usual) {
        taints.retain(|taint| !is_usual(taint));
    } else if reasons.contains("were unschedulable") {
        return None;
    }
    let summary = format!("the pod cannot be scheduled: it does not tolerate the taint {}", short_list(&taints));
    let finding = Finding::new(Cause::Taint, if taints.is_empty() { summary + "of any node" } else { summary });
    Some(if taints.iter().any(|taint| taint.starts_with("node.kubernetes.io/")) {
        finding.fix("such taints mark sick nodes; see: nodescope why --all-nodes")
    } else {
        finding.fix("add a toleration, or remove the taint")
    })
}

fn cordon(pod: Pod, reasons: &str) -> Option<Finding> {
    reasons.contains("were unschedulable").then(|| {
        let is_cordoned = |node: &&Object| node.as_node().is_some_and(|fields| fields.spec.unschedulable);
        let cordoned = short_list(pod.facts.all(Kind::Node, "").filter(is_cordoned).map(Object::name));
        Finding::new(Cause::Cordon, "the pod cannot be scheduled: the nodes that would do are cordoned")
            .with_evidence_from((!cordoned.is_empty()).then(|| format!("cordoned: {cordoned}")))
            .fix("when their maintenance is over: kubectl uncordon NODE")
    })
}
