//! Which of a container's probes is in trouble, and why.

mod exec;
mod http;
mod ineffective;
mod network;
mod probe;

use nodescope_proto::{probe::ProbeKind, units::microseconds, v1::ProbeOutcome};

use self::probe::{Probe, RECENT_EVENT};
use super::{changes, log_line};
use crate::{
    cause::Cause,
    facts::{Container, Event},
    finding::{Finding, Weight},
    object::{SIGKILL, SIGTERM, Termination},
    time::{MINUTE, SETTLING_TIME, duration_text, unix_seconds},
};

type Rule = fn(&Probe) -> Option<Finding>;

/// The first that finds something explains a failing probe.
const RULES: &[Rule] = &[
    network::port_name,
    network::wrong_host,
    exec::no_shell,
    exec::variable,
    exec::missing_program,
    network::mesh,
    network::listener,
    http::redirect,
    http::scheme,
    http::grpc,
    http::host_header,
    http::path,
    http::dependency,
    network::unreachable,
    network::timeout,
    network::undeclared_port,
    network::refused,
];

/// What a probe's failure does to the container.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Killed,
    Unready,
    Flapping,
    AboutToBeKilled,
    /// The probe errors, and the kubelet throws errors away.
    Ignored,
}

impl Probe<'_> {
    /// `None` if it is not in trouble. Every pod fails a few probes while it starts.
    fn effect(&self) -> Option<Effect> {
        let container = self.container;
        let started_at = container.started_at()?;
        let has_started = container.has_started();
        let is_due = container.uptime() >= self.initial_delay();
        let event = self.event.filter(|event| event.last_seen >= started_at && is_due);
        let passes_now = self.replay.is_some_and(|replay| replay.outcome == ProbeOutcome::Success);
        let can_never_pass = network::port_name(self).is_some();
        // After a burst, only one event in five minutes gets through, so there may be none.
        let fails = can_never_pass
            || is_due
                && (event.is_some()
                    || self.failed_replay().is_some()
                    || container.uptime() > self.time_allowed() + SETTLING_TIME);
        match self.kind {
            ProbeKind::Startup => (!has_started && fails).then_some(Effect::Unready),
            _ if !has_started => None,
            ProbeKind::Readiness if !container.is_ready() => fails.then_some(Effect::Unready),
            ProbeKind::Readiness => {
                let ready_at = unix_seconds(container.pod.object.condition("ContainersReady")?.last_transition_time)?;
                let goes_on = |event: &Event| {
                    event.count >= 3 && event.last_seen > ready_at + 2 && event.age <= 3 * self.period()
                };
                event.is_some_and(goes_on).then_some(Effect::Flapping)
            }
            ProbeKind::Liveness if can_never_pass => Some(Effect::Ignored),
            ProbeKind::Liveness if self.errors() => {
                event.filter(|event| event.age < RECENT_EVENT).map(|_| Effect::Ignored)
            }
            ProbeKind::Liveness => {
                let goes_on =
                    |event: &Event| event.age <= 2 * self.period() + 1 && (event.count >= 2 || self.replay.is_some());
                (event.is_some_and(goes_on) && !passes_now).then_some(Effect::AboutToBeKilled)
            }
        }
    }

    fn explain(&self, effect: Effect) -> Finding {
        let finding = RULES.iter().find_map(|rule| rule(self)).unwrap_or_else(|| self.unexplained());
        let container = self.container;
        let consequence = match effect {
            Effect::Killed => format!("{container} is killed because"),
            Effect::Unready if self.kind == ProbeKind::Startup => format!("{container} has not started because"),
            Effect::Unready => format!("{container} is not ready because"),
            Effect::Flapping => format!("{container} is ready only on and off, because"),
            Effect::AboutToBeKilled => format!("{container} is about to be killed because"),
            Effect::Ignored => format!("nothing would restart {container} if it hung, because"),
        };
        let replayed = self.replay.map(|replay| {
            let [message, body] =
                [&replay.message, &replay.body].map(|text| log_line::cut(&text.replace(char::is_whitespace, " ")));
            let detail = if body.is_empty() { message } else { format!("{message}; the body: {body}") };
            let outcome = match replay.outcome {
                ProbeOutcome::Success => "passed",
                ProbeOutcome::Error => "errored",
                _ => "failed",
            };
            let took = microseconds(replay.took.as_micros() as u64);
            format!("run again just now, it {outcome} after {took}: {}", detail.trim())
        });
        let period = duration_text(self.period());
        let timeout = duration_text(self.timeout());
        // A startup probe is there to fail for a while.
        let time_to_start =
            if self.kind == ProbeKind::Startup { self.time_allowed().min(10 * MINUTE) } else { SETTLING_TIME };
        let is_early = effect == Effect::Unready
            && container.restarts() == 0
            && finding.weight == Weight::Symptom
            && container.uptime() < time_to_start;
        let weight = match effect {
            Effect::Ignored => Weight::Latent,
            _ if is_early => Weight::Transient,
            _ => finding.weight,
        };
        Finding { summary: format!("{consequence} {}", finding.summary), weight, ..finding }
            .with_evidence_from((is_early && self.kind == ProbeKind::Startup).then(|| {
                format!("it may only be starting: the probe allows it {}", duration_text(self.time_allowed()))
            }))
            .with_evidence(format!("the probe: {}, every {period}, with a timeout of {timeout}", self.action()))
            .with_evidence_from(self.event)
            .with_evidence_from(replayed.as_deref().map(|line| line.trim_end_matches(": ")))
    }

    fn unexplained(&self) -> Finding {
        let container = self.container;
        let log = if self.has_killed { container.last_log().unwrap_or_default() } else { container.log() };
        let detail = match (self.http_status(), self.message().trim()) {
            (Some(status), _) => format!(" with HTTP status {status}"),
            (None, "") => String::new(),
            (None, message) => format!(": {}", log_line::cut(&message.replace('\n', " "))),
        };
        Finding::new(
            Cause::ProbeFails,
            format!("{self} {}{detail}", if self.errors() { "cannot be run" } else { "fails" }),
        )
        .with_evidence_from(log_line::explaining_now(log).map(log_line::quote).or(log_line::latest(log)))
        .with_evidence_from(changes::before_unready(container))
        .fix(format!(
            "see what the application answers: nodescope probe {} -c {}",
            container.pod.command_arguments(),
            container.name
        ))
        .weight(Weight::Symptom)
    }
}

/// Whether running this probe again could explain something.
pub fn is_worth_replaying(container: Container, kind: ProbeKind) -> bool {
    let Some(probe) = Probe::of(container, kind) else { return false };
    // Until the startup probe has passed, it is the only one that runs.
    let is_active = if kind == ProbeKind::Startup { !container.has_started() } else { container.has_started() };
    let is_blamed = probe.event.is_some_and(|event| event.age < RECENT_EVENT)
        || kind != ProbeKind::Liveness && !container.is_ready();
    // A GET is cheap and harmless, and its body may tell of trouble that its status hides.
    container.is_running() && is_active && (is_blamed || probe.spec.http_get.is_some() && container.is_ready())
}

/// The probes of a running container.
pub fn judge(container: Container) -> Vec<Finding> {
    let probes = ProbeKind::ALL.into_iter().filter_map(|kind| Probe::of(container, kind));
    let mut findings: Vec<Finding> = Vec::new();
    for probe in probes.filter(|_| container.is_running()) {
        // The status shows nothing of a kill until the grace period is over.
        let is_of_this_run = |event: &Event| Some(event.last_seen) > container.started_at();
        // The status loses the last run if the runtime has removed that before the kubelet looked.
        let is_of_lost_run =
            |event: &Event| container.last_termination().is_none() && !container.is_ready() && event.age < RECENT_EVENT;
        let kill = container
            .probe_kill_event()
            .filter(|(kind, event)| *kind == probe.kind && (is_of_this_run(event) || is_of_lost_run(event)));
        let finding = match kill {
            Some((_, event)) => Some(Probe { has_killed: true, ..probe }.explain(Effect::Killed).with_evidence(event)),
            None => probe.effect().map(|effect| probe.explain(effect)).or_else(|| ineffective::judge(&probe)),
        };
        findings.extend(finding.filter(|new| findings.iter().all(|known| known.cause != new.cause)));
    }
    findings
}

/// A container that is not ready only because no probe has run yet.
pub fn delayed(container: Container) -> Option<Finding> {
    let kinds = [ProbeKind::Startup, ProbeKind::Readiness].into_iter();
    let mut probes = kinds.filter(|kind| *kind != ProbeKind::Startup || !container.has_started());
    let probe = probes.find_map(|kind| Probe::of(container, kind))?;
    let delay = probe.initial_delay();
    if !container.is_running() || container.is_ready() || delay == 0 || container.uptime() > delay + probe.period() {
        return None;
    }
    let summary =
        format!("{container} is not ready yet because {probe} has an initial delay of {}", duration_text(delay));
    let finding = Finding::new(Cause::Starting, summary)
        .with_evidence(format!("it has run for {}", duration_text(container.uptime())));
    Some(finding.fix("wait, or lower initialDelaySeconds").weight(Weight::Transient))
}

/// A run that a probe has ended.
pub fn killed(container: Container, end: &Termination) -> Option<Finding> {
    let status = end.exit_code;
    let kill = container.probe_kill_event();
    let has_killed = |probe: &Probe| {
        let kill = kill.filter(|(kind, _)| *kind == probe.kind).map(|(_, event)| event);
        // Events are rate-limited. With none for this run, it must have ended as a kill does, and not too soon.
        let was_failing = probe.event.is_some_and(|event| {
            event.count >= probe.failure_threshold() && !probe.errors() && container.during_last_run(event.last_seen)
        });
        let looks_killed = matches!(status, 0 | SIGKILL | SIGTERM)
            && container.last_run_duration() >= Some(probe.time_allowed() - probe.period() - 1);
        kill.is_some_and(|event| container.during_last_run(event.last_seen))
            || looks_killed && (kill.is_some() || was_failing)
    };
    let probe = [ProbeKind::Liveness, ProbeKind::Startup]
        .into_iter()
        .filter_map(|kind| Probe::of(container, kind))
        .find(has_killed)?;
    let finding =
        Probe { has_killed: true, ..probe }.explain(Effect::Killed).with_evidence_from(kill.map(|(_, event)| event));
    let not_memory = "137 is the kubelet's SIGKILL after the grace period, and no sign of a lack of memory";
    Some(finding.with_evidence_from((status == SIGKILL).then_some(not_memory)))
}
