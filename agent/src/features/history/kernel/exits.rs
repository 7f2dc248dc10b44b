//! Joins each exit with the signals that came before it.

use std::num::NonZeroUsize;

use lru::LruCache;
use nodescope_proto::v1::{Death, Owner, ReceivedSignal, SenderKind, SignalEvent, SignalSender};

use crate::{
    features::{
        history::{clock, clock::MonotonicMs},
        snoop::{owners::service_in, processes},
    },
    linux::{
        bpf::{
            records::{ExitRecord, OomRecord, SignalOrigin, SignalRecord},
            tracer::Subscription,
        },
        cgroups::pod_ids::PodIds,
    },
};

const SIGNALLED_PROCESSES: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// Enough for a SIGTERM, the SIGKILL after it, and one more.
const SIGNALS_KEPT: usize = 3;
/// A signal from longer before a death has nothing to do with it, unless its pod has a very long grace period.
const MAX_SIGNAL_AGE_MS: i64 = 10 * 60 * 1000;
const OOM_REASON: &str = "OOM kill";

pub struct Exit {
    pub time: MonotonicMs,
    /// `None` for a process of the node.
    pub ids: Option<PodIds>,
    /// Whether its parent is outside its cgroup, as that of a container's main process is.
    pub is_top_level: bool,
    /// Whether it had pid 1 in its container.
    pub is_first_process: bool,
    pub death: Death,
}

/// By cgroup and pid.
pub struct Signals(LruCache<(u64, u32), Vec<(MonotonicMs, SignalEvent)>>);

fn sender(record: &SignalRecord, subscription: &Subscription) -> SignalSender {
    if record.origin() != SignalOrigin::Process {
        return processes::kernel_sender();
    }
    if record.sender.pid == 0 {
        return SignalSender { kind: SenderKind::Unknown.into(), ..Default::default() };
    }
    let path = subscription.cgroup_path(record.sender.cgroup).unwrap_or_default();
    let in_container =
        |ids: PodIds| Some(Owner { container_id: ids.container_id?, pod_uid: ids.pod_uid, ..Default::default() });
    let owner = PodIds::of_path(&path).and_then(in_container);
    SignalSender {
        kind: SenderKind::Process.into(),
        pid: Some(record.sender.pid),
        command: Some(processes::command(&record.sender.command)),
        uid: Some(record.sender.uid),
        service: service_in(&path).filter(|_| owner.is_none()),
        owner,
        parent: processes::parent(&record.sender_parent),
    }
}

impl Signals {
    pub fn new() -> Self {
        Self(LruCache::new(SIGNALLED_PROCESSES))
    }

    pub fn add(&mut self, record: &SignalRecord, subscription: &Subscription) {
        let process = &record.header.process;
        let signal = processes::signal(record, sender(record, subscription));
        let signals = self.0.get_or_insert_mut((process.cgroup, process.pid), Vec::new);
        // The first SIGKILL is the one that kills.
        if signals.last().is_none_or(|(_, last)| last.signal != "SIGKILL" || last.ignored) {
            signals.push((clock::from_kernel(record.header.time), signal));
            signals.drain(..signals.len().saturating_sub(SIGNALS_KEPT));
        }
    }

    pub fn mark_oom_kill(&mut self, mark: &OomRecord, subscription: &Subscription) {
        let process = &mark.header.process;
        if let Some((_, kill)) = self.0.get_mut(&(process.cgroup, process.pid)).and_then(|signals| signals.last_mut()) {
            kill.reason =
                Some(processes::oom_reason(mark, &subscription.cgroup_path(process.cgroup).unwrap_or_default()));
        }
    }

    /// `None` if the kernel no longer has the path of its cgroup.
    pub fn exit(&mut self, record: &ExitRecord, subscription: &Subscription) -> Option<Exit> {
        let (process, time) = (&record.header.process, clock::from_kernel(record.header.time));
        let signals = self.0.pop(&(process.cgroup, process.pid)).unwrap_or_default();
        let ids = PodIds::of_path(&subscription.cgroup_path(process.cgroup)?);
        // An earlier process may have had the pid.
        let earliest = clock::from_kernel(record.start).max(time - MAX_SIGNAL_AGE_MS);
        let received = |(sent, signal): (MonotonicMs, _)| ReceivedSignal {
            before_ms: (time - sent).max(0) as u64,
            signal: Some(signal),
        };
        let signals = Vec::from_iter(signals.into_iter().filter(|(sent, _)| *sent >= earliest).map(received));
        let event = processes::exit(record);
        let is_oom_kill = |it: &ReceivedSignal| it.signal.iter().any(|signal| signal.reason().starts_with(OOM_REASON));
        let death = Death {
            pid: Some(process.pid),
            command: Some(processes::command(&process.command)),
            status: Some(event.status.map_or(128 + (record.status & 0x7f) as i32, |status| status as i32)),
            signal: event.signal,
            oom_killed: signals.iter().any(is_oom_kill),
            lifetime_ms: Some(event.lifetime_nanoseconds / 1_000_000),
            signals,
            ..Default::default()
        };
        let is_top_level = record.parent.is_in_same_cgroup == 0;
        let is_first_process = is_top_level && process.container_pid == 1;
        Some(Exit { time, ids, is_top_level, is_first_process, death })
    }
}
