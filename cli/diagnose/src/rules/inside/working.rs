//! Containers that are ready, and do not work.

use nodescope_history::Kind;
use nodescope_proto::units::count;

use super::{
    clues, peers, services,
    symptom::{Phase, Symptom, repeated_errors},
};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Weight},
    object,
    rules::{log_line, selection},
    text::{contains_any, short_list},
    time::SETTLING_TIME,
};

/// No client can cause these.
const SAYS_LACKING: [&str; 8] = [
    "assign requested address",
    "too many open files",
    "no space left",
    "can't fork",
    "cannot fork",
    "cannot allocate memory",
    "read-only file system",
    "outofmemoryerror",
];
const MIN_SERVER_ERRORS: usize = 3;

/// The command that shows its recent log.
pub fn read_log(container: Container) -> String {
    format!("nodescope logs {} -c {} --since 5m", container.pod.command_arguments(), container.name)
}

pub fn lacks_resource(symptom: &Symptom) -> Option<Finding> {
    let line = symptom.line_with(&SAYS_LACKING).filter(|_| symptom.phase == Phase::Ready)?;
    let finding = Finding::new(Cause::LogsErrors, format!("it keeps logging: {}", log_line::cut(line)));
    Some(
        finding
            .with_evidence(log_line::quote(line))
            .fix(log_line::remedy(line).unwrap_or("see its log"))
            .weight(Weight::Likely),
    )
}

pub fn not_serving(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let is_tcp = |port: &&object::ContainerPort| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP");
    let ports = Vec::from_iter(container.spec.ports.iter().filter(is_tcp).map(|port| port.container_port));
    let is_due =
        symptom.phase == Phase::Ready && container.uptime() >= SETTLING_TIME && !container.pod.spec.host_network;
    if !is_due || ports.is_empty() || container.pod.listeners()?.iter().any(|socket| socket.backlog.is_some()) {
        return None;
    }
    let death = container
        .history_of_run(&container.status.container_id)
        .rfind(|item| matches!(item.kind, Kind::Kill | Kind::OomKill));
    let first = container.processes().find(|process| process.first);
    let pod = container.pod;
    let is_idle = first.is_some_and(|it| {
        matches!(&*it.name, "sleep" | "tail" | "cat")
            || it.name.ends_with("sh") && container.cgroup().and_then(|it| it.pids) <= Some(3)
    });
    let has_service =
        pod.facts.all(object::Kind::Service, pod.object.namespace()).any(|it| selection::selects(it, pod.object));
    // A worker often has the ports of the chart that it shares with a server.
    if death.is_none() && !is_idle && !has_service {
        return Some(Finding::note(format!("nothing listens on its port {}", short_list(ports))));
    }
    let finding = Finding::new(
        Cause::NotServing,
        format!("nothing listens on its port {}: its server has ended or never started", short_list(ports)),
    )
    .with_evidence_from(death.map(|item| &item.summary))
    .with_evidence_from(
        first.map(|process| format!("its first process, {}, keeps the container running", process.name)),
    )
    .with_evidence_from(log_line::explaining(container.log()).map(log_line::quote))
    .fix("run the server as the first process, so that the container ends with it, and add a readiness probe");
    Some(finding.weight(Weight::Likely))
}

pub fn server_errors(symptom: &Symptom) -> Option<Finding> {
    let log = symptom.container.log();
    let failed = Vec::from_iter(log.iter().filter(|line| clues::has_server_error(line)));
    (symptom.phase == Phase::Ready && failed.len() >= MIN_SERVER_ERRORS.max(log.len() / 5)).then(|| {
        Finding::new(
            Cause::LogsErrors,
            format!("{} of its last {} tell of HTTP server errors", failed.len(), count(log.len(), "log line")),
        )
        .with_evidence_from(failed.last().map(|line| log_line::quote(line)))
        .with_evidence_from(symptom.error_line().map(log_line::quote))
        .fix(format!("see which requests fail: {}", read_log(symptom.container)))
        .weight(Weight::Symptom)
    })
}

/// Whether the line tells of a request that the container made, and not of one that it served.
pub fn is_about_own_call(line: &str) -> bool {
    let phrases = [
        "server returned",
        "curl: (",
        "upstream",
        "backend",
        "request failed",
        "call failed",
        "sync failed",
        "responded",
        "returned status",
        "returned http",
        "dial tcp",
    ];
    contains_any(line, &phrases)
}

/// A ready container that logs next to nothing but the failure of its own requests.
pub fn failing_calls(symptom: &Symptom) -> Option<Finding> {
    const MIN_FAILURES: usize = 5;
    let log = symptom.container.log();
    let (line, times) = repeated_errors(log).into_iter().find(|(line, _)| is_about_own_call(line))?;
    let is_ongoing = log.iter().rev().take(2).any(|last| log_line::is_error(last));
    let is_most = times >= MIN_FAILURES.max(log.len() / 3);
    (symptom.phase == Phase::Ready && is_ongoing && is_most && !symptom.tolerates_failures()).then(|| {
        Finding::new(Cause::LogsErrors, format!("its requests keep failing: {}", log_line::cut(line)))
            .with_evidence(format!("it has logged that {times} times in two minutes"))
            .with_evidence_from(services::mentioned(symptom).into_iter().map(|(_, link)| link).take(3))
            .fix(format!("check the address and the path that it asks for: {}", read_log(symptom.container)))
            .weight(Weight::Symptom)
    })
}

/// What a ready container keeps failing at, if nothing shows that to be a fault.
pub fn errors_note(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let logged = repeated_errors(container.log())
        .first()
        .map(|(line, times)| format!("has logged {times} times in two minutes: {}", log_line::cut(line)));
    let failing = || peers::of(symptom).first().map(|peer| format!("keeps failing to connect to {peer}"));
    Some(Finding::note(format!("{container} {}", logged.or_else(failing)?)))
}
