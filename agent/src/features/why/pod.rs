//! What the node shows of one pod.

use std::{
    collections::{BTreeMap, HashSet},
    thread,
    time::Duration,
};

use nodescope_proto::v1::{CgroupHealth, ContainerSetup, Halt, MountUse, NetworkHealth, OomKill, PodEvidence};

use super::{busy, contents, kernel, network, processes, waits, waits::WaitingThread};
use crate::{
    error::{Error, Result},
    features::{disk, sink::Sink},
    linux::{
        cgroups::{
            counters,
            counters::{Cgroup, CgroupCounters},
            pod_ids::PodIds,
        },
        mounts::Mount,
        proc_handle::ProcHandle,
    },
    pods::{inventory::ContainerState, network::Network, view::TargetView},
};

/// Three scheduler periods: long enough to see throttling, and to tell a stuck queue from a busy one.
const SECOND_SAMPLE_DELAY: Duration = Duration::from_millis(300);
/// A busy disk blocks a thread for a moment too, so one that stays blocked is watched this much longer.
const THIRD_SAMPLE_DELAY: Duration = Duration::from_millis(400);

/// The states that may last only a moment, and so count only if two samples show them.
struct PodSample {
    counters: BTreeMap<PodIds, CgroupCounters>,
    halted: HashSet<processes::HaltedThread>,
    waiting: HashSet<WaitingThread>,
    network: Option<NetworkHealth>,
}

impl PodSample {
    fn take(view: &TargetView, uid: &str, pids: &[u32], network: Option<&Network>) -> Self {
        let halted = processes::reopened(view, pids).flat_map(|it| processes::halted(&it).collect::<Vec<_>>());
        Self {
            counters: counters::read(&view.host, Some(uid)),
            halted: halted.collect(),
            waiting: processes::reopened(view, pids).filter_map(|process| waits::of_process(&process)).collect(),
            network: network.and_then(|network| network::health(view, network)),
        }
    }

    fn needs_second_sample(&self) -> bool {
        let throttled = |it: &CgroupCounters| it.throttled_periods.unwrap_or(0) * 4 > it.periods.unwrap_or(0);
        let waiting = |it: &NetworkHealth| {
            !it.connecting.is_empty() || it.listeners.iter().any(|it| it.backlog.is_some() && it.receive_queue > 0)
        };
        !self.halted.is_empty()
            || self.waiting.iter().any(WaitingThread::is_suspect)
            || self.counters.values().any(throttled)
            || self.network.as_ref().is_some_and(waiting)
    }

    /// Keeps only the symptoms that are in both samples.
    fn confirmed_by(mut self, earlier: &Self) -> Self {
        self.halted.retain(|thread| earlier.halted.contains(thread));
        self.waiting.retain(|thread| earlier.waiting.contains(thread));
        if let Some((now, before)) = self.network.as_mut().zip(earlier.network.as_ref()) {
            now.connecting.retain(|socket| before.connecting.iter().any(|it| it.inode == socket.inode));
            for listener in &mut now.listeners {
                let before = before.listeners.iter().find(|it| it.inode == listener.inode);
                listener.receive_queue = listener.receive_queue.min(before.map_or(0, |it| it.receive_queue));
            }
        }
        self
    }
}

fn cgroup_health(
    view: &TargetView,
    pod_ids: &PodIds,
    now: &CgroupCounters,
    first: Option<&CgroupCounters>,
) -> CgroupHealth {
    CgroupHealth {
        owner: Some(view.inventory.owner(pod_ids)),
        cpu_limit_cores: now.cpu_limit_cores,
        periods: now.periods.unwrap_or(0),
        throttled_periods: now.throttled_periods.unwrap_or(0),
        throttled_now: first.is_some_and(|first| now.throttled_periods > first.throttled_periods),
        memory_bytes: now.memory_bytes,
        memory_limit_bytes: now.memory_limit_bytes,
        memory_pressure_percent: now.pressure[1],
        oom_kills: now.oom_kills,
        limit_ooms: now.limit_ooms,
        pids: now.pids,
        pids_limit: now.pids_limit,
        refused_forks: now.refused_forks,
        frozen: now.frozen,
    }
}

/// The containers' mounts, and the node's mounts for the pod.
fn mounts(view: &TargetView, uid: &str, main_processes: &[ProcHandle]) -> Result<(Vec<MountUse>, Vec<MountUse>)> {
    let host = view.host_process()?;
    let mount_tables = view.containers(main_processes);
    let folder = format!("/pods/{uid}/volume");
    let is_volume = |mount: &Mount| mount.is_writable() && mount.path.to_string_lossy().contains(&folder);
    Ok((disk::mount_use(&mount_tables, Mount::is_writable), disk::mount_use(&[(&host, None)], is_volume)))
}

/// Finding zombies takes a look at all of the node's processes. They show as tasks that the pod is charged for and
/// that its cgroups do not list.
fn pids_of(view: &TargetView, uid: &str) -> Result<Vec<u32>> {
    let live =
        Vec::from_iter(view.live_processes()?.filter_map(|process| Some((process.pid, process.stat()?.threads))));
    let tasks: u64 = live.iter().map(|(_, threads)| u64::from(*threads)).sum();
    let charged = counters::find(&view.host, Some(uid)).get(&PodIds::of_pod(uid)).and_then(Cgroup::pids);
    if charged.is_some_and(|charged| charged <= tasks) {
        return Ok(live.into_iter().map(|(pid, _)| pid).collect());
    }
    Ok(view.processes()?.map(|process| process.pid).collect())
}

/// `main_processes` are those of the pod's containers. `network` is absent if the caller may not see it, or it is gone.
pub fn examine(
    view: &TargetView,
    main_processes: &[ProcHandle],
    network: Option<Network>,
    setups: Vec<ContainerSetup>,
    sink: &mut dyn Sink<PodEvidence>,
) -> Result<()> {
    let [pod] = view.pods()?[..] else {
        return Err(Error::invalid_argument("the node has several pods of that name").hint("give the pod's UID"));
    };
    // A sandbox's own sockets say nothing of what listens inside it.
    let network = network.filter(|_| pod.sandbox_notice().is_none());
    let pids = pids_of(view, &pod.uid)?;
    let sample = || PodSample::take(view, &pod.uid, &pids, network.as_ref());
    let mut latest = sample();
    let first = latest.counters.clone();
    let mut busy = Vec::new();
    if latest.needs_second_sample() || processes::reopened(view, &pids).any(|process| busy::is_busy(&process)) {
        busy = busy::watch(view, &pids, main_processes, SECOND_SAMPLE_DELAY);
        latest = sample().confirmed_by(&latest);
    }
    if latest.halted.iter().any(|thread| thread.halt == Halt::Blocked)
        || latest.waiting.iter().any(WaitingThread::is_suspect)
    {
        thread::sleep(THIRD_SAMPLE_DELAY);
        latest = sample().confirmed_by(&latest);
    }
    let is_own = |kill: &OomKill, _| kill.owner.as_ref().is_some_and(|owner| owner.pod_uid == pod.uid);
    // A container's count of kills goes with its cgroup.
    let is_unharmed = pod.containers.iter().all(|container| container.state == ContainerState::Running)
        && !pod.containers.is_empty()
        && !latest.counters.is_empty()
        && latest.counters.values().all(|counters| counters.oom_kills == Some(0));
    let oom_kills = if is_unharmed { Default::default() } else { kernel::read(view, is_own, sink).kills };
    let (mounts, volumes) = mounts(view, &pod.uid, main_processes)?;
    sink.item(PodEvidence {
        cgroups: latest.counters.iter().map(|(ids, now)| cgroup_health(view, ids, now, first.get(ids))).collect(),
        processes: processes::notable(view, &pids, main_processes, &latest.halted, &latest.waiting),
        network: latest.network,
        contents: contents::of_full_mounts(view, main_processes, &mounts),
        busy,
        mounts,
        volumes,
        oom_kills: oom_kills.into(),
        setups,
    })
}
