//! What a running container's last minutes show, from the node's recorder.

use nodescope_history::{Details, Item, Kind};
use nodescope_proto::{
    units::{bytes, count},
    v1::SocketState,
};

use crate::{
    cause::Cause,
    facts::{Container, Pod},
    finding::{Finding, Weight},
    object::Termination,
    time::{MINUTE, Seconds, duration_text},
};

/// What has paused for longer has ended.
const STILL_GOING_ON: Seconds = 25;
/// What is shorter may be part of a start.
const MIN_LASTING: Seconds = 45;
/// A runtime fills its heap, and a database its cache, within about this time.
const WARM_UP: Seconds = 90;
const MANY_CLOSED: u32 = 20;

fn age(pod: Pod, item: &Item) -> Seconds {
    pod.facts.now - item.until.as_second()
}

fn length(item: &Item) -> Seconds {
    item.until.duration_since(item.time).as_secs()
}

/// How long the rest takes at the rate so far.
fn time_to_reach(item: &Item, limit: u64) -> Option<Seconds> {
    let Details::Growth { from_bytes, to_bytes, .. } = item.details else { return None };
    let seconds =
        limit.saturating_sub(to_bytes) as f64 * length(item) as f64 / to_bytes.saturating_sub(from_bytes).max(1) as f64;
    Some(seconds as Seconds)
}

pub fn leak(container: Container) -> Option<Finding> {
    let item =
        container.history_of_run(&container.status.container_id).rfind(|item| item.kind == Kind::MemoryGrowth)?;
    let Details::Growth { limit_bytes: Some(limit), .. } = item.details else { return None };
    let left = time_to_reach(item, limit).filter(|left| *left < 30 * MINUTE)?;
    let summary = format!(
        "the memory of {container} keeps growing, and at this rate reaches its limit of {} in {}",
        bytes(limit),
        duration_text(left)
    );
    let was_killed = container.last_termination().is_some_and(Termination::is_oom_killed);
    let is_lasting = length(item) >= if was_killed { MIN_LASTING } else { WARM_UP };
    (age(container.pod, item) <= STILL_GOING_ON && is_lasting).then(|| {
        Finding::new(Cause::MemoryLeak, summary)
            .with_evidence(&item.summary)
            .fix("unless it is still filling a cache or a heap of a fixed size, find what it keeps: a higher limit then only delays the kill")
            .weight(Weight::Likely)
    })
}

/// Whether it has been throttled for long, and until a moment ago. Work that comes in bursts is often between two.
pub fn was_just_throttled(container: Container) -> bool {
    let is_own = |item: &&Item| item.owner.container.is_empty() || item.owner.container == container.name;
    let mut episodes = container.pod.history().iter().filter(is_own).filter(|item| item.kind == Kind::Throttling);
    episodes.any(|item| age(container.pod, item) <= STILL_GOING_ON && length(item) >= MIN_LASTING)
}

/// Processes that keep dying of a fault while the container's first one lives.
pub fn crashing_children(container: Container) -> Option<Finding> {
    let is_fault = |item: &&Item| {
        item.kind == Kind::Kill
            && item.death().is_some_and(|it| {
                matches!(
                    it.signal.as_deref(),
                    Some("SIGSEGV" | "SIGABRT" | "SIGBUS" | "SIGILL" | "SIGFPE" | "SIGXFSZ" | "SIGSYS")
                )
            })
    };
    let deaths = Vec::from_iter(container.history_of_run(&container.status.container_id).filter(is_fault));
    let last = deaths.last().filter(|last| deaths.len() >= 3 && age(container.pod, last) < 2 * MINUTE)?;
    let death = last.death()?;
    let reason = death.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let summary = format!(
        "process {} of {container} keeps dying of {}{reason}, while the container runs on",
        death.command.as_ref()?,
        death.signal.as_ref()?
    );
    let finding = Finding::new(Cause::Signal, summary).with_evidence(format!(
        "{}, the last: {}",
        count(deaths.len(), "death"),
        last.summary
    ));
    Some(
        finding
            .fix(format!("see what it does before: nodescope snoop {} --failed", container.pod.command_arguments()))
            .weight(Weight::Likely),
    )
}

pub fn unclosed_connections(container: Container) -> Option<Finding> {
    let groups = &container.pod.evidence()?.network.as_ref()?.connections;
    let group = groups
        .iter()
        .find(|it| it.state() == SocketState::CloseWait && it.container == container.name && it.count >= MANY_CLOSED)?;
    let way = if group.peer_address.is_empty() {
        format!("on its port {}", group.port)
    } else {
        format!("to {}:{}", group.peer_address, group.port)
    };
    let summary = format!(
        "{} in {container} does not close its connections: {} {way} are in CLOSE_WAIT",
        group.command, group.count
    );
    let finding = Finding::new(Cause::ConnectionLeak, summary)
        .with_evidence("their peers have closed them, and each still holds a descriptor");
    Some(
        finding
            .fix("have it close each connection that has ended, or find why its handlers hang")
            .weight(Weight::Likely),
    )
}

/// The kubelet evicts the pod once such a volume passes its limit.
pub fn empty_dir_filling(pod: Pod) -> Option<Finding> {
    pod.spec.volumes.iter().find_map(|volume| {
        let empty_dir = volume.empty_dir.as_ref()?;
        let limit = empty_dir
            .size_limit
            .as_ref()
            .and_then(|text| parse_size::parse_size(text).ok())
            .filter(|limit| *limit > 0)?;
        let used = *pod.recorded()?.volume_bytes.get(&volume.name).filter(|used| **used >= limit - limit / 8)?;
        let then = if empty_dir.medium.is_empty() { "past which the pod is evicted" } else { "at which writes fail" };
        let summary = format!(
            "the emptyDir volume {} holds {} of its sizeLimit of {}, {then}",
            volume.name,
            bytes(used),
            bytes(limit)
        );
        let finding = Finding::new(Cause::VolumeFull, summary)
            .with_evidence("as the node's recorder measured it within the last 30 seconds");
        Some(
            finding
                .fix(format!(
                    "raise the sizeLimit, or write less; see what fills it: nodescope disk {}",
                    pod.command_arguments()
                ))
                .weight(Weight::Likely),
        )
    })
}

/// Episodes that are over, and that may be what the user saw.
pub fn notes(pod: Pod) -> Vec<Finding> {
    const MIN_SECONDS: Seconds = 15;
    let has_ended =
        |item: &&Item| matches!(item.details, Details::Episode { ongoing: false, .. }) && length(item) >= MIN_SECONDS;
    let note = |item: &Item| {
        let whose = if item.owner.container.is_empty() {
            "the pod".into()
        } else {
            format!("container {}", item.owner.container)
        };
        Finding::note(format!("until {} ago, {whose}: {}", duration_text(age(pod, item)), item.summary))
    };
    pod.history().iter().rev().filter(has_ended).take(2).map(note).collect()
}

/// Whether its last minutes make it worth examining.
pub fn is_suspicious(pod: Pod) -> bool {
    pod.history().iter().any(|item| item.is_problem() && item.kind != Kind::Pressure && age(pod, item) < 2 * MINUTE)
}
