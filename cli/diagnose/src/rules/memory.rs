//! Tells a container's own memory limit from the node's, and both from a kill that only looks like one.

use nodescope_history::{Item, Kind};
use nodescope_proto::{
    units::{bytes, count},
    v1::OomKill,
};

use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Weight},
    object::{SIGKILL, SIGTERM, Termination},
    time::{HOUR, MINUTE, Seconds, duration_text},
};

/// The kernel's latest record of a kill in the run that has this `containerID`.
fn kernel_record<'a>(container: Container<'a>, id: &str) -> Option<&'a OomKill> {
    let id = id.rsplit('/').next().filter(|id| !id.is_empty())?;
    let mut kills = container.pod.evidence()?.oom_kills.iter();
    kills.rfind(|kill| kill.owner.as_ref().is_some_and(|owner| owner.container_id == id))
}

fn describe_kill(kill: &OomKill) -> String {
    let reason = if kill.own_limit { "at the cgroup's own limit" } else { "when the node ran out" };
    format!("the kernel killed {} {} ago, {reason}", kill.process, duration_text(kill.age_seconds.cast_signed()))
}

/// Whether the node ran out, by the best evidence that there is.
fn node_ran_out(container: Container, kill: Option<&OomKill>) -> bool {
    let pod = container.pod;
    let cgroup = pod.cgroup().filter(|cgroup| cgroup.oom_kills > Some(0));
    let by_cgroup = cgroup.and_then(|cgroup| cgroup.limit_ooms).map(|at_own_limit| at_own_limit == 0);
    let by_event =
        pod.facts.node_event(pod.node(), "SystemOOM").is_some_and(|event| container.during_last_run(event.last_seen));
    kill.map(|kill| !kill.own_limit).or(by_cgroup).unwrap_or(by_event || container.memory_limit().is_none())
}

/// How its memory came to its limit: words for the summary, the evidence, and the fix.
fn what_took_it(container: Container) -> (String, Option<String>, &'static str) {
    const STEADY: Seconds = 20;
    let pod = container.pod;
    let limit = container.memory_limit().and_then(|limit| parse_size::parse_size(limit).ok()).unwrap_or(u64::MAX);
    let in_memory = container.spec.volume_mounts.iter().filter(|mount| {
        container.volume_of(mount).and_then(|volume| volume.empty_dir.as_ref()).is_some_and(|it| it.medium == "Memory")
    });
    let mut sizes = in_memory.filter_map(|mount| Some((mount, *pod.recorded()?.volume_bytes.get(&mount.name)?)));
    if let Some((mount, used)) = sizes.find(|(_, used)| *used >= limit / 3) {
        let how = format!(", against which its files in the memory-backed emptyDir {} count", mount.name);
        return (
            how,
            Some(format!("that volume holds {}", bytes(used))),
            "keep fewer files there, or take `medium: Memory` off that volume",
        );
    }
    let kill = container.history().rfind(|item| item.kind == Kind::OomKill);
    let leads_up =
        |item: &&Item| kill.is_some_and(|kill| kill.time.duration_since(item.until).abs().as_secs() <= STEADY);
    match container.history().filter(|item| item.kind == Kind::MemoryGrowth).rfind(leads_up) {
        Some(growth) if growth.until.duration_since(growth.time).as_secs() >= STEADY => (
            ", after growing steadily as a leak does".into(),
            Some(growth.summary.clone()),
            "find what it keeps; a higher limit only delays the kill",
        ),
        _ if container.exit_is_a_fault() && container.last_run_duration().is_some_and(|run| run < STEADY) => (
            String::new(),
            Some("it gets there as it starts, so this is no slow leak".into()),
            "raise resources.limits.memory, or make it use less",
        ),
        _ => (String::new(), None, "raise resources.limits.memory, or make it use less"),
    }
}

fn out_of_memory(container: Container, victim: &str, kill: Option<&OomKill>) -> Finding {
    let pod = container.pod;
    let limit = container.memory_limit();
    let finding = if node_ran_out(container, kill) {
        let own_limit = match limit {
            Some(limit) => format!("its own limit of {limit} was not the cause"),
            None => "it has no memory limit".into(),
        };
        Finding::new(Cause::NodeOom, format!("{victim} was OOM-killed because node {} ran out of memory", pod.node()))
            .with_evidence(own_limit)
            .with_evidence_from(pod.facts.node_event(pod.node(), "SystemOOM"))
            .fix(format!(
                "request the memory that it uses, and limit the pods that grow: nodescope top node/{}",
                pod.node()
            ))
    } else {
        let limit = limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        let (how, evidence, fix) = what_took_it(container);
        Finding::new(Cause::OwnLimitOom, format!("{victim} was OOM-killed at its memory limit{limit}{how}"))
            .with_evidence_from(evidence)
            .with_evidence_from(pod.limit_range_default("memory"))
            .fix(fix)
    };
    let counted = pod.cgroup().and_then(|cgroup| cgroup.oom_kills).filter(|kills| *kills > 0);
    finding
        .with_evidence_from(kill.map(describe_kill))
        .with_evidence_from(counted.map(|kills| format!("the pod's cgroup counts {}", count(kills, "OOM kill"))))
}

pub fn killed(container: Container, end: &Termination) -> Option<Finding> {
    let pod = container.pod;
    let kill = kernel_record(container, &end.container_id);
    // The runtime can miss a kill. The pod's cgroup does not, but cannot say which container it hit.
    let runs = container.restarts().max(1).unsigned_abs();
    let is_counted = pod.cgroup().is_some_and(|cgroup| cgroup.oom_kills >= Some(runs))
        && end.exit_code == SIGKILL
        && pod.containers().count() == 1;
    if !end.is_oom_killed() && kill.is_none() && !is_counted {
        return None;
    }
    // A process that ended on SIGTERM, or was killed for a probe, had outlived any OOM kill.
    let by_probe = container.probe_kill_event().is_some_and(|(_, event)| container.during_last_run(event.last_seen));
    if end.exit_code == SIGTERM || by_probe {
        return None;
    }
    if end.exit_code == SIGKILL {
        return Some(out_of_memory(container, &container.to_string(), kill));
    }
    let outlived_by = kill.map_or(0, |kill| kill.age_seconds.cast_signed() - pod.facts.age(end.finished_at));
    (outlived_by < MINUTE).then(|| out_of_memory(container, &format!("a process of {container}"), kill))
}

/// A kill that the container survived, which the API never shows.
pub fn child_killed(container: Container) -> Option<Finding> {
    let kills = container.cgroup()?.oom_kills.filter(|kills| *kills > 0)?;
    let kill = kernel_record(container, &container.status.container_id);
    Some(match kill.map_or(container.uptime(), |kill| kill.age_seconds.cast_signed()) {
        ..HOUR => out_of_memory(container, &format!("a process of {container}"), kill)
            .with_evidence("the container kept running"),
        _ => Finding::note(format!("{container} has survived {}", count(kills, "OOM kill"))),
    })
}

pub fn nearly_full(container: Container) -> Option<Finding> {
    let cgroup = container.cgroup()?;
    let (used, limit) =
        cgroup.memory_bytes.zip(cgroup.memory_limit_bytes).filter(|(used, limit)| *used >= limit / 10 * 9)?;
    let figures = format!("{container} uses {} of its memory limit of {}", bytes(used), bytes(limit));
    Some(match cgroup.memory_pressure_percent {
        Some(stalled @ 20.0..) => {
            Finding::new(Cause::MemoryThrashing, format!("{container} is slowed by reclaim at its memory limit"))
                .with_evidence_from([figures, format!("it waited for memory {stalled:.0}% of the last 10 seconds")])
                .fix("raise resources.limits.memory")
                .weight(Weight::Likely)
        }
        _ => Finding::note(figures),
    })
}
