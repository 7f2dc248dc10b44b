//! What only the node shows: processes that do not run, and limits that are used up. The pod may well be Ready.

use nodescope_proto::{
    units::{bytes, count},
    v1::{CgroupHealth, Halt, MountUse, ProcessHealth},
};

use super::{activity, hung, listeners, log_line, memory, node_limits::shortage, recent};
use crate::{
    cause::Cause,
    facts::{Container, Pod},
    finding::{Finding, Weight},
    object::Termination,
    text::contains_any,
};

type Rule = fn(Container) -> Option<Finding>;

/// Only the first that is found is reported, since it would make the later ones find something too.
const NOT_RUNNING: [Rule; 7] = [frozen, stopped, hung_mount, blocked, out_of_files, throttled, not_accepting];
const OTHERS: [Rule; 8] = [
    stopped_child,
    full_mount,
    memory::child_killed,
    recent::leak,
    memory::nearly_full,
    recent::crashing_children,
    recent::unclosed_connections,
    zombies,
];

pub fn of_container(container: Container) -> Vec<Finding> {
    if !container.is_running() {
        return Vec::new();
    }
    let first = NOT_RUNNING.iter().find_map(|rule| rule(container));
    first.into_iter().chain(OTHERS.iter().filter_map(|rule| rule(container))).collect()
}

pub fn is_hung(container: Container) -> bool {
    [frozen, stopped, not_accepting].iter().any(|rule| rule(container).is_some())
}

/// The limit on processes is the whole pod's.
pub fn of_pod(pod: Pod) -> Option<Finding> {
    let was_refused = refused_forks(pod).is_some();
    let is_spent = |cgroup: &&CgroupHealth| {
        let usage = cgroup.pids.zip(cgroup.pids_limit);
        usage.is_some_and(|(used, limit)| used >= limit || was_refused && used >= limit - limit / 10)
    };
    let cgroup = pod.evidence()?.cgroups.iter().find(is_spent)?;
    let busiest = pod.containers().filter(Container::is_running).max_by_key(|container| container.cgroup()?.pids)?;
    Some(out_of_pids(busiest, cgroup).in_container(busiest.name))
}

/// Cgroup v1 counts a refusal in the container that forked, and not in the pod that has the limit.
fn refused_forks(pod: Pod) -> Option<u64> {
    pod.evidence()?.cgroups.iter().filter_map(|cgroup| cgroup.refused_forks).max().filter(|forks| *forks > 0)
}

fn out_of_pids(container: Container, cgroup: &CgroupHealth) -> Finding {
    let limit = cgroup.pids_limit.unwrap_or_default();
    Finding::new(
        Cause::PidLimit,
        format!("{container} cannot start processes or threads: the pod's pid limit of {limit} is used up"),
    )
    .with_evidence_from(cgroup.pids.map(|used| format!("the cgroup has {used} of {limit} now")))
    .with_evidence_from(refused_forks(container.pod).map(|forks| format!("{} failed", count(forks, "fork"))))
    .fix("find the leak of threads or zombies, or raise the kubelet's podPidsLimit")
}

/// A crash whose log line names a limit, where the node confirms it.
pub fn died_of_limit(container: Container, _: &Termination) -> Option<Finding> {
    let line = log_line::explaining(container.last_log()?)?;
    // Go says "fork/exec" of any program that it cannot run.
    let is_fork_refused = contains_any(line, &["fork"]) && contains_any(line, &["temporarily unavailable", "eagain"])
        || contains_any(line, &["can't fork", "cannot fork"]) && !contains_any(line, &["memory"]);
    let is_thread_refused =
        contains_any(line, &["native thread", "pthread_create", "new os thread", "start new thread"]);
    let finding = if is_fork_refused || is_thread_refused {
        out_of_pids(container, container.pod.cgroup().filter(|cgroup| cgroup.pids_limit.is_some())?)
    } else if contains_any(line, &["no space left", "disk full", "enospc"]) {
        let (volume, lack) =
            container.pod.evidence()?.volumes.iter().find_map(|volume| Some((volume, shortage(volume)?)))?;
        let name = volume.path.trim_end_matches("/mount").rsplit('/').next().unwrap_or_default();
        full(container, &format!("volume {name}"), lack)
    } else {
        return None;
    };
    Some(finding.with_evidence(log_line::quote(line)))
}

fn name_and_pid(process: &ProcessHealth) -> String {
    format!("{} (pid {} on the node)", process.name, process.pid)
}

fn frozen(container: Container) -> Option<Finding> {
    container.cgroup()?.frozen.then(|| {
        Finding::new(Cause::ProcessStopped, format!("{container} is paused: its cgroup is frozen"))
            .with_evidence("the freezer holds all of its processes")
            .fix("resume it with the node's runtime, or delete the pod")
    })
}

/// Whether the container's work depends on it. Any other may be a job that someone suspended in a shell.
fn is_essential(container: Container, process: &ProcessHealth) -> bool {
    process.first || container.pod.listeners().into_iter().flatten().any(|socket| socket.pid == Some(process.pid))
}

fn stopped_process(container: Container, process: &ProcessHealth) -> Finding {
    if let Some(tracer) = &process.tracer {
        let name = if tracer.pid == 0 {
            "a debugger outside the pod".into()
        } else {
            format!("{} (pid {} on the node)", tracer.name, tracer.pid)
        };
        let (session, fix) = match &*tracer.session {
            "" => {
                (String::new(), "have that debugger go on or detach; SIGCONT does not resume a traced process".into())
            }
            id => (
                format!(", in nodescope session {id}"),
                format!("ask its user to go on, or end it: nodescope sessions end {id}"),
            ),
        };
        let summary = format!("process {} of {container} is stopped by {name}{session}", process.name);
        return Finding::new(Cause::ProcessStopped, summary)
            .with_evidence(format!("{} is traced", name_and_pid(process)))
            .fix(fix);
    }
    let summary = format!("process {} of {container} is stopped, by SIGSTOP", process.name);
    let fix = format!("resume it: nodescope shell node/{} -- kill -CONT {}", container.pod.node(), process.pid);
    Finding::new(Cause::ProcessStopped, summary)
        .with_evidence(format!("{} is in state T", name_and_pid(process)))
        .fix(fix)
}

fn stopped(container: Container) -> Option<Finding> {
    let process =
        container.processes().find(|process| process.halt() == Halt::Stopped && is_essential(container, process))?;
    Some(stopped_process(container, process))
}

fn stopped_child(container: Container) -> Option<Finding> {
    let process = container.processes().find(|process| process.halt() == Halt::Stopped)?;
    if stopped(container).is_some() {
        return None;
    }
    Some(if container.is_ready() {
        Finding::note(format!("process {} of {container} is stopped, by SIGSTOP or a debugger", name_and_pid(process)))
    } else {
        stopped_process(container, process).weight(Weight::Likely)
    })
}

/// A few of its processes that are in uninterruptible sleep, as evidence.
pub fn blocked_processes<'a>(container: Container<'a>) -> impl Iterator<Item = String> + use<'a> {
    let blocked = container.processes().filter(|process| process.halt() == Halt::Blocked);
    blocked.take(3).map(|process| {
        format!(
            "{} stays in state D, in {}",
            name_and_pid(process),
            if process.waits_in.is_empty() { "the kernel" } else { &process.waits_in }
        )
    })
}

fn mounts<'a>(container: Container<'a>) -> impl Iterator<Item = &'a MountUse> {
    container
        .pod
        .evidence()
        .into_iter()
        .flat_map(|evidence| &evidence.mounts)
        .filter(move |mount| container.owns(&mount.owner))
}

fn hung_mount(container: Container) -> Option<Finding> {
    let is_broken = |error: &str| contains_any(error, &["hung", "stale", "not connected", "input/output"]);
    let (mount, error) =
        mounts(container).find_map(|mount| Some((mount, mount.error.as_deref().filter(|error| is_broken(error))?)))?;
    let finding = Finding::new(Cause::MountHung, format!("the mount at {} in {container} does not work", mount.path));
    let finding = finding.with_evidence(format!("{} from {}: {error}", mount.filesystem, mount.source));
    Some(
        finding
            .with_evidence_from(blocked_processes(container))
            .fix("bring its server or driver back, then restart the pod"),
    )
}

fn blocked(container: Container) -> Option<Finding> {
    // A parent waits like this while its child starts.
    let is_stuck = |process: &&ProcessHealth| {
        process.halt() == Halt::Blocked && !contains_any(&process.waits_in, &["clone", "fork"])
    };
    let process = container.processes().find(is_stuck)?;
    let summary = format!("process {} of {container} is stuck in the kernel, in uninterruptible sleep", process.name);
    let stacks = hung::stacks_command(container, Some(process.pid));
    let fix = format!("it most likely waits for storage; see all of its threads: {stacks}");
    Some(
        Finding::new(Cause::ProcessBlocked, summary)
            .about_hung(process.pid)
            .with_evidence_from(blocked_processes(container))
            .fix(fix)
            .weight(Weight::Likely),
    )
}

fn out_of_files(container: Container) -> Option<Finding> {
    // A sandboxed process, such as sshd's, forbids itself any more than its standard streams.
    let spent = |process: &ProcessHealth| {
        process.open_files_limit.filter(|limit| *limit > 3 && process.open_files >= limit - limit / 50)
    };
    let (process, limit) = container.processes().find_map(|process| Some((process, spent(process)?)))?;
    let summary = format!("process {} of {container} has used up its limit of {limit} open files", process.name);
    let fix = format!(
        "look for a leak of file descriptors: nodescope inspect {} --pid {}",
        container.pod.command_arguments(),
        process.pid
    );
    Some(
        Finding::new(Cause::FileLimit, summary)
            .with_evidence(format!("{} has {} open", name_and_pid(process), process.open_files))
            .fix(fix),
    )
}

/// Evidence that its CPU limit ran out in `min_percent` of at least `min_periods` scheduler periods. The pod's cgroup
/// counts too: it remembers between runs, and where it has the same quota as the container's, the kernel may throttle
/// either.
fn throttling_above(container: Container, min_periods: u64, min_percent: u64) -> Option<String> {
    let limit = container.cpu_limit()?;
    let cgroups = container.cgroup().into_iter().chain(container.pod.cgroup());
    cgroups.filter(|cgroup| cgroup.periods >= min_periods).find_map(|cgroup| {
        let share = 100 * cgroup.throttled_periods / cgroup.periods;
        (share >= min_percent
            && (cgroup.throttled_now || !container.is_running() || recent::was_just_throttled(container)))
        .then(|| format!("its CPU limit of {limit} ran out in {share}% of {} scheduler periods", cgroup.periods))
    })
}

/// Evidence that its CPU limit holds it back enough to explain a slow answer.
pub fn throttling(container: Container) -> Option<String> {
    throttling_above(container, 10, 25)
}

fn throttled(container: Container) -> Option<Finding> {
    // Most containers with a limit are throttled now and then.
    let evidence = throttling_above(container, 20, 50)?;
    let busiest = activity::busiest_of_throttled(container);
    let goes_to = String::from_iter(busiest.iter().map(|it| format!("; that time goes to {}", it.text)));
    let summary =
        format!("{container} is throttled most of the time by its CPU limit of {}{goes_to}", container.cpu_limit()?);
    let finding = Finding::new(Cause::CpuThrottled, summary).with_evidence(evidence);
    let finding = finding.with_evidence_from(container.pod.limit_range_default("cpu"));
    let fix = format!(
        "{}raise resources.limits.cpu if it has that much to do; see its system calls: nodescope snoop {} --summary",
        String::from_iter(busiest.and_then(|it| it.fix).map(|fix| format!("{fix}; only "))),
        container.pod.command_arguments()
    );
    Some(finding.fix(fix).weight(Weight::Likely))
}

fn not_accepting(container: Container) -> Option<Finding> {
    let own = container.pod.listeners()?.iter().filter(|socket| container.owns(&socket.owner));
    let (socket, backlog) = own
        .filter_map(|socket| Some((socket, socket.backlog?)))
        .find(|(socket, backlog)| socket.receive_queue > (*backlog).min(2))?;
    let summary = format!(
        "{} in {container} listens on {}, but does not accept connections",
        listeners::holder(socket),
        listeners::address(socket)
    );
    let waits = container.processes().find(|process| Some(process.pid) == socket.pid && !process.waits_in.is_empty());
    let finding = Finding::new(Cause::NotAccepting, summary)
        .about_hung(socket.pid)
        .with_evidence(format!(
            "{} wait in its accept queue, whose backlog is {backlog}",
            count(socket.receive_queue, "connection")
        ))
        .with_evidence_from(waits.map(|process| format!("{} waits in {}", name_and_pid(process), process.waits_in)))
        .fix(format!(
            "it is hung or overloaded; before you restart it, see its threads: {}",
            hung::stacks_command(container, socket.pid)
        ));
    Some(finding.weight(Weight::Likely))
}

fn full(container: Container, place: &str, (lacking, figures): (&str, String)) -> Finding {
    Finding::new(Cause::VolumeFull, format!("{place} of {container} is full: it has no {lacking} left"))
        .with_evidence(figures)
        .fix(format!("free or enlarge it; see what fills it: nodescope disk {}", container.pod.command_arguments()))
}

fn full_mount(container: Container) -> Option<Finding> {
    let volume =
        |path: &str| container.spec.volume_mounts.iter().find(|mount| mount.mount_path.trim_end_matches('/') == path);
    mounts(container).find_map(|mount| {
        let place = match (volume(&mount.path), &*mount.path) {
            (Some(volume), path) => format!("volume {} at {path}", volume.name),
            (None, "/") => "the root filesystem".into(),
            (None, "/dev/shm") => "/dev/shm".into(),
            _ => return None,
        };
        let finding = full(container, &place, shortage(mount)?);
        let mut contents = container.pod.evidence()?.contents.iter();
        let largest = contents.find(|it| it.container == container.name && it.mount == mount.path);
        let largest = largest.filter(|it| it.bytes >= mount.used_bytes / 4).map(|it| {
            let what = if it.path.ends_with('/') {
                format!("the many files in {} take", it.path)
            } else {
                format!("{} takes", it.path)
            };
            format!(", and {what} {}{} of it", if it.is_cut { "at least " } else { "" }, bytes(it.bytes))
        });
        Some(Finding { summary: finding.summary.clone() + &largest.unwrap_or_default(), ..finding })
    })
}

fn zombies(container: Container) -> Option<Finding> {
    let parent = container.processes().find(|process| process.zombies >= 100)?;
    let finding =
        Finding::new(Cause::Zombies, format!("process {} of {container} does not reap its children", parent.name));
    let finding =
        finding.with_evidence(format!("{} has {} zombies, and each holds a pid", name_and_pid(parent), parent.zombies));
    Some(finding.fix("run it under an init such as tini, or set shareProcessNamespace").weight(Weight::Latent))
}
