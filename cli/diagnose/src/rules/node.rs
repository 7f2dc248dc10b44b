//! A node's daemons and conditions.

use nodescope_proto::{
    units::count,
    v1::{DaemonAnswer, Halt, NodeEvidence, ProcessHealth},
};

use super::node_limits;
use crate::{
    cause::Cause,
    facts::{Node, Pod},
    finding::{Finding, Weight, rank},
    object::{Condition, Kind},
    text::{contains_any, short_list},
    time::{HOUR, MINUTE, duration_text},
};

type Rule = fn(Node) -> Option<Finding>;

/// Faults that stop every pod's progress. Only the first that is found is reported, since it explains the later ones.
const DAEMONS: [Rule; 4] = [runtime, kubelet, not_reporting, runtime_by_report];
const OTHERS: [Rule; 7] = [network, proxy, sandboxes, other_condition, not_ready, cordoned, rebooted];

const KUBELETS: [&str; 5] = ["kubelet", "kubelite", "k3s", "k3s-server", "k3s-agent"];
const RUNTIMES: [&str; 3] = ["containerd", "crio", "dockerd"];

/// The process with one of these names. A stopped one is preferred, since that is the news.
fn daemon<'a>(node: Node<'a>, names: &[&str]) -> Option<&'a ProcessHealth> {
    let all = node.evidence?.daemons.iter().filter(|process| names.contains(&&*process.name));
    all.max_by_key(|process| process.halt() == Halt::Stopped)
}

/// What the agent measured. `None` for a machine that is no Kubernetes node, which `--local` may be.
fn kubernetes_evidence<'a>(node: Node<'a>) -> Option<&'a NodeEvidence> {
    node.evidence.filter(|_| node.is_registered() || node.object.is_none() || daemon(node, &KUBELETS).is_some())
}

/// The command that shows a systemd unit's log.
fn unit_log(node: Node, unit: &str) -> String {
    format!("nodescope logs node/{} --unit {unit}", node.name)
}

/// The evidence that a daemon is stopped, and the fix.
fn stopped_daemon(node: Node, process: &ProcessHealth) -> Option<(String, String)> {
    let evidence = format!("{} (pid {}) is stopped, in state T", process.name, process.pid);
    let fix = format!("resume it: nodescope shell node/{} -- kill -CONT {}", node.name, process.pid);
    (process.halt() == Halt::Stopped).then_some((evidence, fix))
}

pub fn judge(node: Node) -> Vec<Finding> {
    // Limits come first: a daemon that is down for lack of disk or pids has that for its cause.
    let mut findings = node_limits::judge(node);
    findings.extend(DAEMONS.iter().find_map(|rule| rule(node)));
    findings.extend(OTHERS.iter().filter_map(|rule| rule(node)));
    rank(findings)
}

/// The fault of a pod's node, if that is what holds the pod up.
pub fn for_pod(pod: Pod) -> Option<Finding> {
    if !pod.is_scheduled() || pod.has_ended() && !pod.object.is_deleting() {
        return None;
    }
    let node = Node::named(pod.facts, pod.node());
    if pod.facts.lacks(Kind::Node, "", node.name) {
        return Some(absent(pod));
    }
    let needs_network = pod.awaits_sandbox() && !pod.spec.host_network;
    let by_node = DAEMONS.iter().find_map(|rule| rule(node)).or_else(|| network(node).filter(|_| needs_network));
    // Only the node controller marks a pod as unready while its containers are ready.
    let is_marked = pod.has_condition("ContainersReady") && !pod.is_ready() && pod.spec.readiness_gates.is_empty();
    let by_pod = || {
        (is_marked && !node.is_ready()).then(|| {
            Finding::new(Cause::NodeNotReady, format!("node {} is not ready, or cannot be reached", node.name))
                .with_evidence("the pod's containers were last seen ready, but the pod is marked as not ready")
                .fix(format!("see: nodescope why node/{}", node.name))
        })
    };
    let finding = by_node.or_else(by_pod)?.with_evidence_from(pod.event(&["NodeNotReady"]).filter(|_| is_marked));
    Some(finding.weight(Weight::NodeFault).about(pod.object))
}

/// Kubernetes deletes such a pod within a minute, and its workload then makes another.
fn absent(pod: Pod) -> Finding {
    let node = pod.node();
    if pod.object.condition("PodScheduled").is_some() {
        return Finding::new(Cause::NodeGone, format!("the pod's node {node} has been removed from the cluster"))
            .fix("wait for Kubernetes to delete the pod, or delete it");
    }
    Finding::new(Cause::Placement, format!("the pod's spec has nodeName {node}, and there is no such node"))
        .fix("remove nodeName from the template, or correct it; see: kubectl get nodes")
}

fn runtime(node: Node) -> Option<Finding> {
    let checks = &kubernetes_evidence(node)?.runtimes;
    let answering = |answer| checks.iter().find(|check| check.answer() == answer);
    let process = daemon(node, &RUNTIMES);
    let name = process.map_or("containerd", |process| &process.name);
    // A socket may be left over, or be that of a runtime that the kubelet does not use.
    let refused =
        || answering(DaemonAnswer::Refused).filter(|_| answering(DaemonAnswer::Healthy).is_none() && process.is_none());
    let check = answering(DaemonAnswer::Silent).or(answering(DaemonAnswer::Unhealthy)).or_else(refused)?;
    let (state, evidence) = match check.answer() {
        DaemonAnswer::Silent => ("does not respond", format!("{} gave no answer in 2 seconds", check.address)),
        DaemonAnswer::Unhealthy => ("is not ready", format!("{} says: {}", check.address, check.detail)),
        _ => ("is not running", format!("nothing answers on {}", check.address)),
    };
    let (stopped, fix) = process.and_then(|process| stopped_daemon(node, process)).unzip();
    let finding = Finding::new(Cause::RuntimeDown, format!("the container runtime of node {} {state}", node.name));
    let fix = fix.unwrap_or(format!("restart it, and see why: {}", unit_log(node, name)));
    Some(finding.with_evidence(evidence).with_evidence_from(stopped).fix(fix).weight(Weight::NodeFault))
}

fn kubelet(node: Node) -> Option<Finding> {
    let check = kubernetes_evidence(node)?.kubelet.as_ref();
    let process = daemon(node, &KUBELETS);
    let (stopped, fix) = process.and_then(|process| stopped_daemon(node, process)).unzip();
    let (state, evidence) = match check.map(|check| (check.answer(), check)) {
        Some((DaemonAnswer::Silent, check)) => {
            ("does not respond", format!("{}/healthz gave no answer in 2 seconds", check.address))
        }
        Some((DaemonAnswer::Unhealthy, check)) => {
            ("fails its own health check", format!("/healthz says: {}", check.detail))
        }
        None if stopped.is_some() => ("does not respond", String::new()),
        None if process.is_none() => {
            ("is not running", "there is no kubelet process, and its health port is closed".into())
        }
        _ => return None,
    };
    let unnoticed = node.is_ready().then_some("the API server has not noticed yet, and shows it as Ready");
    let finding =
        Finding::new(Cause::KubeletDown, format!("the kubelet of node {} {state}", node.name)).with_evidence(evidence);
    let fix = fix.unwrap_or(format!("restart it, and see why: {}", unit_log(node, "kubelet")));
    Some(finding.with_evidence_from(stopped).with_evidence_from(unnoticed).fix(fix).weight(Weight::NodeFault))
}

fn not_reporting(node: Node) -> Option<Finding> {
    let ready = node.ready().filter(|ready| ready.is_unknown())?;
    let finding = match node.evidence {
        Some(_) => Finding::new(
            Cause::NodeNotReady,
            format!("the kubelet of node {} runs, but does not report to the API server", node.name),
        )
        .fix(format!("check its certificate and its way to the API server: {}", unit_log(node, "kubelet"))),
        None => Finding::new(
            Cause::NodeNotReady,
            format!("node {} is unreachable: its kubelet has stopped reporting", node.name),
        )
        .fix("check the machine, its network and its kubelet; if it is gone for good, delete the node"),
    };
    let heard = format!("it was last heard from {} ago", duration_text(node.facts.age(ready.last_heartbeat_time)));
    Some(finding.with_evidence(ready).with_evidence(heard).weight(Weight::NodeFault))
}

fn runtime_by_report(node: Node) -> Option<Finding> {
    let ready = node.ready().filter(|ready| ready.is_false())?;
    contains_any(ready.message(), &["container runtime is down", "pleg is not healthy"]).then(|| {
        Finding::new(
            Cause::RuntimeDown,
            format!("the container runtime of node {} is down or too slow, says its kubelet", node.name),
        )
        .with_evidence(ready)
        .fix(format!("restart it, and see why: {}", unit_log(node, "containerd")))
        .weight(Weight::NodeFault)
    })
}

pub fn network_not_ready(node: &str) -> Finding {
    Finding::new(Cause::NetworkNotReady, format!("the network plugin (CNI) of node {node} is not ready"))
        .fix("check the plugin's pod on that node, and its file in /etc/cni/net.d")
        .weight(Weight::NodeFault)
}

fn network(node: Node) -> Option<Finding> {
    let fault = kubernetes_evidence(node).and_then(|evidence| evidence.network_fault.as_ref());
    let by_runtime = fault.map(|fault| format!("the runtime says: {fault}"));
    let by_kubelet = node.ready().filter(|ready| ready.message().contains("NetworkReady=false"));
    let by_plugin = node.true_condition("NetworkUnavailable");
    let conditions = by_kubelet.into_iter().chain(by_plugin).map(ToString::to_string);
    let evidence: Vec<_> = by_runtime.into_iter().chain(conditions).collect();
    (!evidence.is_empty()).then(|| network_not_ready(node.name).with_evidence_from(evidence))
}

fn proxy(node: Node) -> Option<Finding> {
    let (evidence, fix) = stopped_daemon(node, daemon(node, &["kube-proxy"])?)?;
    let summary = format!("kube-proxy is stopped on node {}, so its Services' rules go stale", node.name);
    Some(Finding::new(Cause::ProxyStopped, summary).with_evidence(evidence).fix(fix))
}

/// A network plugin can be ready, and still fail for every pod.
fn sandboxes(node: Node) -> Option<Finding> {
    let pods = node
        .facts
        .all(Kind::Pod, "")
        .map(|pod| Pod::new(node.facts, pod))
        .filter(|pod| pod.node() == node.name && pod.awaits_sandbox());
    let failing = pods.filter_map(|pod| Some((pod, pod.event(&["FailedCreatePodSandBox"])?)));
    let failing: Vec<_> =
        failing.filter(|(_, event)| event.message.contains("network") && event.age < 10 * MINUTE).collect();
    let (_, event) = failing.first()?;
    let finding = Finding::new(
        Cause::Sandbox,
        format!("the network plugin (CNI) of node {} fails to set up new pods", node.name),
    );
    let waiting = format!(
        "{} waiting: {}",
        count(failing.len(), "pod"),
        short_list(failing.iter().map(|(pod, _)| pod.object.name()))
    );
    Some(
        finding
            .with_evidence(event)
            .with_evidence(waiting)
            .fix("check the plugin's pod on that node, and its free addresses"),
    )
}

/// The conditions of node-problem-detector, which are True when something is wrong.
fn other_condition(node: Node) -> Option<Finding> {
    let words = ["deadlock", "readonly", "corrupt", "frequent", "unhealthy", "problem"];
    // Those of EKS's node monitor, such as KernelReady, are False then.
    let is_part_unready =
        |condition: &Condition| condition.is_false() && condition.name.ends_with("Ready") && condition.name != "Ready";
    let is_bad = |condition: &&Condition| {
        condition.is_true() && contains_any(&condition.name, &words) || is_part_unready(condition)
    };
    let condition = node.object?.conditions.iter().find(is_bad)?;
    let finding =
        Finding::new(Cause::Condition, format!("node {} reports {}={}", node.name, condition.name, condition.status));
    Some(finding.with_evidence(condition).fix("drain the node, then fix or replace it").weight(Weight::Likely))
}

fn not_ready(node: Node) -> Option<Finding> {
    if node.is_ready() || !node.is_registered() {
        return None;
    }
    let reason = node.ready().and_then(|ready| ready.message.as_deref()).unwrap_or("its kubelet has never reported");
    let finding = Finding::new(Cause::NodeNotReady, format!("node {} is not ready: {reason}", node.name));
    Some(finding.fix(format!("see the kubelet's log: {}", unit_log(node, "kubelet"))).weight(Weight::Symptom))
}

fn cordoned(node: Node) -> Option<Finding> {
    node.fields()?
        .spec
        .unschedulable
        .then(|| Finding::note(format!("node {} is cordoned, so it gets no new pods", node.name)))
}

fn rebooted(node: Node) -> Option<Finding> {
    let event = node.facts.node_event(node.name, "Rebooted").filter(|event| event.age < HOUR)?;
    Some(Finding::note(format!("node {} rebooted {} ago", node.name, duration_text(event.age))))
}
