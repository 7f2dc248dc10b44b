//! How a container fails, and what it has left to go by.

use std::collections::HashMap;

use nodescope_history::{Item, LastCall, words};

use super::clues;
use crate::{
    facts::{Container, Role},
    rules::log_line,
    text::contains_any,
    time::Seconds,
};

/// Until then, a container that is not ready may only be starting.
const MIN_UPTIME: Seconds = 5;
const MAX_LINES: usize = 6;
/// Older lines of a run that has ended are about something that it survived.
const LAST_LINES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Ended,
    /// It runs and is not ready, or is an init container that has not finished.
    Unready,
    Ready,
}

pub struct Symptom<'a> {
    pub container: Container<'a>,
    pub phase: Phase,
    /// The lines of its log that may tell of the cause, the most telling first.
    pub lines: Vec<&'a str>,
    /// The last calls that failed before a recent exit, the last first, each with the milliseconds until that exit.
    pub calls: Vec<(&'a LastCall, i64)>,
}

/// The errors and warnings of faults that occur more than once and have not ceased, each with its count, the gravest and most frequent first. Digits are ignored.
pub fn repeated_errors(log: &[String]) -> Vec<(&str, usize)> {
    const MIN_RECENT_LINES: usize = 8;
    let shape = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
    let recent = Vec::from_iter(log.iter().rev().take(MIN_RECENT_LINES.max(log.len() / 4)).map(|line| shape(line)));
    let mut counts = HashMap::<String, (&str, usize)>::new();
    for line in log.iter().filter(|line| log_line::is_complaint(line)) {
        let entry = counts.entry(shape(line)).or_default();
        *entry = (line, entry.1 + 1);
    }
    let mut repeated =
        Vec::from_iter(counts.into_values().filter(|(line, count)| *count > 1 && recent.contains(&shape(line))));
    repeated.sort_by_key(|(line, count)| (!log_line::is_error(line), std::cmp::Reverse(*count), *line));
    repeated
}

/// Every program fails these, and goes on.
fn is_routine(call: &LastCall, all: &[LastCall]) -> bool {
    let looked_for = [
        "/locale",
        "/ld.so.",
        "/ld-musl",
        ".so.",
        "/glibc-hwcaps",
        "/nscd/",
        "/etc/localtime",
        "/zoneinfo",
        "/gconv",
        "__pycache__",
        ".pyc",
        "pyvenv.cfg",
        "/site-packages",
        "/node_modules",
        "package.json",
        "/selinux",
        "/etc/nsswitch.conf",
        "/etc/host.conf",
        "/etc/gai.conf",
        "/.hotspot",
        "/etc/ssl/openssl",
    ];
    let name = |call: &LastCall| call.target.rsplit('/').next().map(String::from);
    let is_search = || all.iter().any(|other| other.target != call.target && name(other) == name(call));
    let is_of_shared_memory = call.target.starts_with("/dev/shm/") && call.error != "ENOENT";
    ["/proc/", "/sys/", "/dev/"].iter().any(|top| call.target.starts_with(top)) && !is_of_shared_memory
        || call.target.ends_with(":53")
        || call.error == "ENOENT"
            && (contains_any(&call.target, &looked_for) || call.target.ends_with(".so") || is_search())
        || call.error == "ENOENT" && call.call.starts_with("unlink")
        || call.call.starts_with("mkdir") && call.error == "EEXIST" && !clues::is_lock(&call.target)
}

fn last_calls(container: Container<'_>) -> Vec<(&LastCall, i64)> {
    let status = container.last_termination().map(|end| end.exit_code);
    let ends = container.history().rev().filter_map(|item| Some((item, item.death().filter(|it| it.main_process)?)));
    // Calls are not recorded at every repeat of a crash.
    let mut alike = ends.take_while(|(_, death)| death.status.map(i64::from) == status);
    let recorded = alike.find(|(_, death)| death.last_calls.as_ref().is_some_and(|calls| !calls.is_empty()));
    recorded.map(|(end, _)| telling_calls(end)).unwrap_or_default()
}

/// Says so if the calls that could explain its exit were to be recorded, and were not.
pub fn calls_not_recorded(symptom: &Symptom) -> Option<String> {
    let last = symptom.container.history().rev().find_map(|item| item.death().filter(|it| it.main_process))?;
    let cause = last.calls_incomplete.as_ref().filter(|_| symptom.phase == Phase::Ended && symptom.calls.is_empty())?;
    Some(format!("the calls that failed before its exit may not be known: {cause}"))
}

/// The calls that failed before this exit and are not routine, the last first, each with the milliseconds until the exit.
pub fn telling_calls(end: &Item) -> Vec<(&LastCall, i64)> {
    let calls = end.death().and_then(|death| death.last_calls.as_deref()).unwrap_or_default();
    let telling = calls.iter().rev().filter(|call| !is_routine(call, calls));
    telling.map(|call| (call, end.time.duration_since(call.time).as_millis() as i64)).collect()
}

impl<'a> Symptom<'a> {
    /// `None` for a container that has not run, has finished well, or has only just started.
    pub fn of(container: Container<'a>) -> Option<Self> {
        let phase = match () {
            () if container.exit_is_a_fault() => Phase::Ended,
            () if !container.is_running() => return None,
            () if container.is_ready() && container.role != Role::Init => Phase::Ready,
            () if container.uptime() < MIN_UPTIME => return None,
            () => Phase::Unready,
        };
        let log = if phase == Phase::Ended { container.last_log().unwrap_or_default() } else { container.log() };
        let mut lines = Vec::new();
        let candidates: Vec<&str> = match phase {
            Phase::Ready => repeated_errors(log).into_iter().map(|(line, _)| line).collect(),
            Phase::Ended | Phase::Unready => {
                let last = || {
                    log.iter().rev().filter(|line| !log_line::is_trace_line(line)).take(LAST_LINES).map(String::as_str)
                };
                let message = container.last_termination().filter(|_| phase == Phase::Ended).into_iter();
                let message = message.flat_map(|end| end.message.lines().next_back());
                let errors = last()
                    .filter(|line| log_line::is_error(line))
                    .chain(last().filter(|line| phase == Phase::Unready && log_line::is_complaint(line)));
                // While it runs, what it keeps logging counts for more than what it met as it started.
                let repeated = repeated_errors(log).into_iter().map(|(line, _)| line);
                let repeated =
                    Vec::from_iter(repeated.filter(|line| phase == Phase::Unready && log_line::is_error(line)));
                if !repeated.is_empty() {
                    repeated.into_iter().chain(last().take(2)).collect()
                } else {
                    message.chain(log_line::explaining(log)).chain(errors).chain(last().take(2)).collect()
                }
            }
        };
        for line in candidates {
            lines.extend((lines.len() < MAX_LINES && !lines.contains(&line)).then_some(line));
        }
        let calls = if phase == Phase::Ended { last_calls(container) } else { Vec::new() };
        Some(Self { container, phase, lines, calls })
    }

    /// As in "container app exits with status 1".
    pub fn effect(&self) -> String {
        let container = self.container;
        let probe = container.probe_kill_event().filter(|(_, event)| container.during_last_run(event.last_seen));
        match (self.phase, container.last_termination(), probe) {
            (Phase::Ended, _, Some((kind, _))) => format!("{container} is killed by its {kind} probe"),
            (Phase::Ended, Some(_), _) if container.last_run_duration().is_none() => {
                format!("{container} cannot start")
            }
            (Phase::Ended, Some(end), _) => format!("{container} exits with status {}", end.exit_code),
            (Phase::Ready, ..) => format!("{container} does not serve"),
            _ if container.role == Role::Init => format!("{container} does not finish"),
            _ => format!("{container} is not ready"),
        }
    }

    /// Its lines that report a fault. While it is not ready, a warning of one counts too.
    pub fn errors(&self) -> impl Iterator<Item = &'a str> {
        let counts =
            |line: &&str| log_line::is_error(line) || self.phase == Phase::Unready && log_line::is_complaint(line);
        self.lines.iter().copied().filter(counts)
    }

    pub fn error_line(&self) -> Option<&'a str> {
        self.errors().next()
    }

    /// The error that its current run logs most often.
    pub fn repeated_error(&self) -> Option<&'a str> {
        repeated_errors(self.container.log()).first().map(|(line, _)| *line)
    }

    /// The first of its lines that has one of these lower-case phrases.
    pub fn line_with(&self, phrases: &[&str]) -> Option<&'a str> {
        self.lines.iter().copied().find(|line| contains_any(line, phrases))
    }

    /// Whether it is ready and makes light of what fails, or says nothing of it, or that is only its telemetry.
    pub fn tolerates_failures(&self) -> bool {
        let says_optional = [
            "optional",
            "ignor",
            "fallback",
            "falling back",
            "continuing",
            "best effort",
            "best-effort",
            "non-fatal",
            "from cache",
        ];
        let says_telemetry = [
            "telemetry",
            "metrics",
            "statsd",
            "otel",
            "otlp",
            "spans",
            "traces",
            "tracing",
            "jaeger",
            "zipkin",
            "analytics",
            "update check",
        ];
        let log = self.container.log();
        let is_harmless = |line: &&str| contains_any(line, &says_telemetry);
        self.phase == Phase::Ready
            && (log.iter().any(|line| contains_any(line, &says_optional))
                || !log.is_empty() && self.lines.iter().all(is_harmless))
    }

    /// Whether anything at all suggests that it does not work.
    pub fn has_complaints(&self) -> bool {
        self.phase != Phase::Ready
            || !self.lines.is_empty()
            || self.container.pod.history().iter().any(|it| it.is_problem())
            || self
                .container
                .pod
                .evidence()
                .and_then(|it| it.network.as_ref())
                .is_some_and(|it| !it.connecting.is_empty())
    }
}

/// A failed call, as evidence.
pub fn describe_call((call, before_ms): &(&LastCall, i64)) -> String {
    let before = if *before_ms > 0 { words::duration(before_ms.unsigned_abs()) } else { "just".into() };
    format!(
        "the kernel saw {} {} fail in {} with {}, {before} before the exit",
        call.call, call.target, call.command, call.error
    )
}
