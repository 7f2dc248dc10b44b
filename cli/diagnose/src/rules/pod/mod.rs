//! A pod, stage by stage. What stops it at one stage makes every later stage a symptom.

mod ended;
mod exits;
mod scheduling;
mod setup;
mod stopping;
mod waiting;

use std::collections::HashSet;

use nodescope_proto::v1::Socket;

use super::{changes, hung, inside, listeners, log_line, node, probes, processes, recent};
use crate::{
    cause::Cause,
    facts::{Container, Facts, Pod, Role},
    finding::{Finding, Weight, attribute, group, rank},
    object::{Kind, Object},
    text::contains_any,
    time::{MINUTE, SETTLING_TIME, duration_text},
};

/// The first of these that finds something is the whole answer.
const STAGES: [fn(Pod) -> Option<Finding>; 5] =
    [ended::from_outside, scheduling::judge, node::for_pod, setup::judge, waiting::for_image_pull];

/// What is wrong with these pods, grouped by cause.
pub fn judge_all<'a>(facts: &Facts, pods: impl IntoIterator<Item = &'a Object>) -> Vec<Finding> {
    group(pods.into_iter().flat_map(|pod| attribute(judge(Pod::new(facts, pod)), facts, pod)))
}

pub fn judge(pod: Pod) -> Vec<Finding> {
    if !pod.object.is_readable() {
        return vec![Finding::unreadable(pod.object)];
    }
    let representative = pod.facts.represented_by.get(pod.object.uid());
    if let Some(other) = representative.and_then(|name| pod.facts.get(Kind::Pod, pod.object.namespace(), name)) {
        return judge(Pod::new(pod.facts, other));
    }
    if pod.object.is_deleting() {
        return rank(stopping::judge(pod, judge));
    }
    if let Some(finding) = STAGES.iter().find_map(|stage| stage(pod)) {
        // A crash from before the node's fault is still there afterwards.
        let crashed = pod.containers().filter(|it| finding.weight == Weight::NodeFault && it.exit_is_a_fault());
        let crashes = Vec::from_iter(
            crashed.flat_map(judge_container).filter(|it| it.is_fault() && it.cause != Cause::ContainerLost),
        );
        return [finding].into_iter().chain(crashes).collect();
    }
    if pod.has_succeeded() {
        return Vec::new();
    }
    let mut findings: Vec<_> = pod.containers().flat_map(judge_container).chain(processes::of_pod(pod)).collect();
    let is_full = findings.iter().any(|finding| finding.cause == Cause::VolumeFull);
    findings.extend(recent::empty_dir_filling(pod).filter(|_| !is_full && !pod.has_ended()));
    findings.extend(recent::notes(pod));
    let unready = readiness_gate(pod).or_else(|| lingering_container(pod));
    let is_explained =
        unready.is_some() || findings.iter().any(|finding| !matches!(finding.weight, Weight::Latent | Weight::Note));
    findings.extend(unready);
    if !pod.is_ready() && !is_explained {
        findings.push(pod.containers().find_map(probes::delayed).unwrap_or_else(|| unexplained(pod)));
    }
    rank(findings)
}

/// The pids of the processes whose stacks its findings would quote.
pub fn hung_processes(pod: Pod) -> Vec<u32> {
    const MAX_PROCESSES: usize = 2;
    let mut seen = HashSet::new();
    let pids = judge(pod).into_iter().filter(Finding::is_fault).filter_map(|it| it.hung_process);
    pids.filter(|pid| seen.insert(*pid)).take(MAX_PROCESSES).collect()
}

fn judge_container(container: Container) -> Vec<Finding> {
    let mut findings = Vec::from_iter(waiting::judge(container).or_else(|| exits::judge(container)));
    findings.extend(processes::of_container(container));
    // A run that is about to end as the last one did fails its probes too, and that would only mislead.
    let may_end_again =
        container.exit_is_a_fault() && container.last_run_duration().is_some_and(|run| container.uptime() <= run + 10);
    if !may_end_again {
        findings.extend(probes::judge(container));
    }
    findings.extend(slow_init(container));
    inside::explain(container, &mut findings);
    let with_change = |finding: Finding| match finding.weight {
        Weight::Certain | Weight::Likely | Weight::Symptom => {
            let is_open = finding.weight != Weight::Certain && inside::is_open_question(&finding);
            changes::add_to(container, finding, is_open)
        }
        _ => finding,
    };
    findings
        .into_iter()
        .map(|finding| hung::with_stack(container, with_change(finding)).in_container(container.name))
        .collect()
}

fn slow_init(container: Container) -> Option<Finding> {
    let uptime = container.uptime();
    if container.role != Role::Init || !container.is_running() || uptime < 5 || container.exit_is_a_fault() {
        return None;
    }
    let summary = format!("{container} has not finished after {}, and the others wait for it", duration_text(uptime));
    let finding = Finding::new(Cause::InitHangs, summary)
        .about_hung(hung::server(container))
        .with_evidence_from(log_line::latest(container.log()))
        .with_evidence_from(listeners::pending_connection(container))
        .with_evidence_from(container.command_line().map(|command| format!("it runs: {}", log_line::cut(&command))))
        .fix(format!(
            "see what it waits for: nodescope logs {} -c {}",
            container.pod.command_arguments(),
            container.name
        ));
    Some(finding.weight(if uptime < SETTLING_TIME { Weight::Transient } else { Weight::Symptom }))
}

fn readiness_gate(pod: Pod) -> Option<Finding> {
    let mut gates = pod.spec.readiness_gates.iter().map(|gate| &gate.condition_type);
    let gate = gates.find(|gate| !pod.has_condition(gate)).filter(|_| pod.has_condition("ContainersReady"))?;
    let finding = Finding::new(
        Cause::ReadinessGate,
        format!("the containers are ready, but the readiness gate {gate} is not met"),
    );
    let finding =
        finding.with_evidence_from(pod.object.condition("Ready")).with_evidence_from(pod.object.condition(gate));
    Some(finding.fix("check the controller that sets this condition, which is often a load balancer's"))
}

/// Whether it will not finish by itself, by its ports, its command or its name. Any other may be a second worker.
fn never_finishes(container: Container) -> bool {
    let is_own_tcp = |socket: &Socket| socket.backlog.is_some() && container.owns(&socket.owner);
    let command = Vec::from_iter(container.command_words()).join(" ");
    let loops_for_ever = contains_any(&command, &["while true", "while :", "while sleep"])
        && !contains_any(&command, &["break", "exit"]);
    !container.declared_ports().is_empty()
        || container.pod.listeners().into_iter().flatten().any(is_own_tcp)
        || loops_for_ever
        || contains_any(&command, &["tail -f", "tail -n+1 -f", "tail -n +1 -f", "sleep inf"])
        || contains_any(container.name, &["sidecar", "proxy", "shipper", "exporter", "fluent"])
}

/// A container that keeps running after another has finished. A Job's pod completes only when all have.
pub fn lingering_container(pod: Pod) -> Option<Finding> {
    let apps = || pod.containers().filter(|container| container.role == Role::App);
    let has_succeeded = |container: &Container| {
        !container.always_restarts() && container.status.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0)
    };
    let done = apps().find(has_succeeded)?;
    let running = || apps().filter(|container| container.is_running() && container.is_ready());
    let Some(other) = running().find(|container| never_finishes(*container)) else {
        let other = running().next()?;
        let all_are_well = apps().all(|container| container.is_ready() || has_succeeded(&container));
        let text =
            format!("{done} has finished, and the pod completes once {other} has too, which a sidecar never would");
        return all_are_well.then(|| Finding::note(text));
    };
    let summary = format!("{done} has finished, but {other} keeps running, so the pod is neither ready nor complete");
    let finding =
        Finding::new(Cause::SidecarLingers, summary).with_evidence_from(done.exit_summary()).weight(Weight::Likely);
    Some(finding.fix("if that is a sidecar, make it an init container with restartPolicy Always"))
}

fn unexplained(pod: Pod) -> Finding {
    // Healthy pods have these too.
    let is_usual = |reason: &str| matches!(reason, "MissingClusterDNS" | "DNSConfigForming" | "FailedScheduling");
    let warnings = pod
        .facts
        .events(pod.object)
        .into_iter()
        .filter(|event| event.is_warning && event.age < 10 * MINUTE && !is_usual(&event.reason));
    let unreported = pod.containers().find(|container| {
        !container.is_running() && container.last_termination().is_none() && container.processes().next().is_some()
    });
    let finding = match (pod.idle_for(), unreported) {
        (..SETTLING_TIME, _) if !pod.has_ended() => {
            Finding::new(Cause::Starting, "the pod is still starting, and nothing has failed")
                .fix("wait")
                .weight(Weight::Transient)
        }
        (_, Some(container)) => Finding::new(
            Cause::StatusStale,
            format!("{container} runs, but the kubelet of {} has not reported that", pod.node()),
        )
        .with_evidence("the node shows its processes, and the pod's status does not")
        .fix(format!(
            "a postStart hook or a later image may hold it up, or the node is overloaded: nodescope top node/{}",
            pod.node()
        ))
        .weight(Weight::Symptom),
        _ => Finding::new(Cause::Unknown, "the pod is not ready, and the cause is unknown")
            .with_evidence(pod.status_text())
            .with_evidence_from(warnings.take(3))
            .fix(format!("see the kubelet's log: nodescope logs node/{} --unit kubelet", pod.node()))
            .weight(Weight::Symptom),
    };
    finding.with_evidence_from(pod.object.condition("Ready"))
}
