//! Samples the busiest and the largest processes of each container, and of the node itself.
//!
//! One call gives a process's CPU time. Its files are read only if that has changed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};
use nodescope_proto::{
    history::Row,
    json::from_bytes,
    v1::{HistoryProcess, HistorySubject, Metric},
};

use crate::{
    features::{
        history::{known_pods::KnownPods, store::journal::Series},
        ps::{ProcessReader, milliseconds},
    },
    linux::{
        cgroups::pod_ids::PodIds,
        host::Host,
        proc_handle::{ProcHandle, Stat},
        process,
    },
    pods::view::TargetView,
};

/// Half of these are picked by their CPU time, and the rest by their memory.
const PER_CONTAINER: usize = 16;
const OF_NODE: usize = 32;
/// An idle process's memory changes only by reclaim.
const TICKS_BETWEEN_REFRESHES: u64 = 24;
const MAX_ARGUMENT_CHARS: usize = 256;
/// A pod that keeps starting processes with long arguments gets only their names, until its allowance is renewed.
const ARGUMENT_BYTES_PER_POD: usize = 8 << 10;
const TICKS_BETWEEN_ALLOWANCES: u64 = 120;
/// Masking a command line reads several files, so only this many new ones are read at each tick.
const NEW_ARGUMENTS_PER_TICK: usize = 100;
/// The first tick meets every process at once.
const FIRST_ARGUMENTS: usize = 2000;
/// Before Linux 6.2, descriptors can only be counted one by one.
const MAX_DESCRIPTORS_LISTED: usize = 4096;

struct Known {
    stat: Stat,
    ids: Option<PodIds>,
    first_tick: u64,
    cpu: Duration,
    /// `None` at the first tick, for a process that may be older.
    recent_cpu_ms: Option<u64>,
    descriptors: Option<u64>,
    series: Option<Arc<Series>>,
}

/// What all processes of a container, or all of the node's own, come to.
#[derive(Clone, Copy, Default)]
pub struct Group {
    pub processes: u64,
    pub descriptors: Option<u64>,
    pub first_pid: u32,
}

#[derive(Default)]
pub struct Processes {
    known: HashMap<u32, Known>,
    /// By the pod's UID.
    argument_bytes: HashMap<String, usize>,
}

fn cpu_time(pid: u32) -> Option<Duration> {
    // The kernel's encoding of a process's CPU clock. `clock_getcpuclockid` would take another call to check it.
    clock_gettime(ClockId::from_raw((!pid.cast_signed()) << 3 | 2)).ok().map(Into::into)
}

fn descriptors(pid: u32, may_list: bool) -> Option<u64> {
    let folder = format!("/proc/{pid}/fd");
    match std::fs::metadata(&folder).ok()?.size() {
        0 if may_list => {
            let count = std::fs::read_dir(folder).ok()?.take(MAX_DESCRIPTORS_LISTED + 1).count();
            (count <= MAX_DESCRIPTORS_LISTED).then_some(count as u64)
        }
        0 => None,
        count => Some(count),
    }
}

impl Known {
    /// `None` if it has ended.
    fn read(pid: u32, earlier: Option<Self>, tick: u64) -> Option<Self> {
        let cpu = cpu_time(pid)?;
        let is_refresh = (tick + u64::from(pid)).is_multiple_of(TICKS_BETWEEN_REFRESHES);
        let earlier = match earlier {
            Some(idle) if idle.cpu == cpu && !is_refresh => return Some(Self { recent_cpu_ms: Some(0), ..idle }),
            earlier => earlier,
        };
        let stat = Stat::of_pid(pid)?;
        let earlier = earlier.filter(|earlier| earlier.stat.start_ticks == stat.start_ticks);
        let earlier_cpu = earlier.as_ref().map(|earlier| earlier.cpu).or((tick > 0).then_some(Duration::ZERO));
        let recent_cpu_ms = earlier_cpu.map(|earlier| cpu.as_millis().saturating_sub(earlier.as_millis()) as u64);
        // A new process may yet be moved into its container, and another program has other arguments.
        let settled = earlier.filter(|earlier| earlier.stat.name == stat.name);
        let first_tick = settled.as_ref().map_or(tick, |earlier| earlier.first_tick);
        let is_new = tick <= first_tick + 1;
        let counted =
            descriptors(pid, is_new || is_refresh).or(settled.as_ref().and_then(|earlier| earlier.descriptors));
        let (ids, series) = match settled {
            Some(earlier) if !is_new => (earlier.ids, earlier.series),
            earlier => {
                let ids = PodIds::of_pid(pid.cast_signed());
                let series = earlier.filter(|earlier| earlier.ids == ids).and_then(|earlier| earlier.series);
                (ids, series)
            }
        };
        Some(Self { stat, ids, first_tick, cpu, recent_cpu_ms, descriptors: counted, series })
    }

    fn row(&self) -> Row {
        let mut row = Row::default();
        row.set(Metric::CpuMs, self.recent_cpu_ms);
        row.set(Metric::TotalCpuMs, milliseconds(self.stat.cpu_ticks));
        row.set(Metric::MemoryKib, self.stat.resident_pages.saturating_mul(procfs::page_size() / 1024));
        row.set(Metric::Pids, u64::from(self.stat.threads));
        row.set(Metric::State, u64::from(self.stat.state));
        row
    }
}

/// Keeps those that are blocked, stopped or busiest, and fills up with the largest.
fn pick(members: &mut Vec<(u32, &mut Known)>, count: usize) {
    if members.len() <= count {
        return;
    }
    let urgency = |known: &Known| (matches!(known.stat.state, 'D' | 'T' | 't'), known.recent_cpu_ms.unwrap_or(0));
    members.sort_by_key(|(pid, known)| (Reverse(urgency(known)), *pid));
    let busy = members.iter().take(count / 2).take_while(|(_, known)| urgency(known) > (false, 0)).count();
    members[busy..].sort_by_key(|(pid, known)| (Reverse(known.stat.resident_pages), *pid));
    members.truncate(count);
}

/// With no `reader`, it has no arguments and no user's name.
fn describe(pid: u32, known: &Known, reader: Option<&mut ProcessReader>) -> Option<HistoryProcess> {
    let handle = ProcHandle::open(pid).filter(|handle| handle.pod_ids == known.ids)?;
    let mut process = HistoryProcess {
        pid,
        parent_pid: known.stat.parent_pid,
        name: from_bytes(&known.stat.name),
        start_uptime_ms: milliseconds(known.stat.start_ticks) as i64,
        ..Default::default()
    };
    match reader {
        Some(reader) => {
            let (read, _) = reader.read(&handle)?;
            let arguments = from_bytes(&read.arguments.join(&b' '));
            process.arguments = arguments.chars().take(MAX_ARGUMENT_CHARS).collect();
            process.truncated = read.arguments_truncated || process.arguments.len() < arguments.len();
            (process.container_pid, process.uid, process.user) = (read.container_pid, read.uid, read.user);
        }
        None => {
            process.uid = crate::linux::proc_text::numbers(&handle.text("status")?, "Uid:").nth(1)?;
            process.truncated = true;
        }
    }
    Some(process)
}

impl Processes {
    /// For each of these names, when the node's own oldest process of that name started, in milliseconds since the boot.
    pub fn daemons<'a>(&self, names: &[&'a str]) -> BTreeMap<&'a str, u64> {
        let mut oldest = BTreeMap::new();
        for known in self.known.values().filter(|known| known.ids.is_none() && known.stat.state != 'Z') {
            if let Some(name) = names.iter().find(|name| name.as_bytes() == known.stat.name) {
                let start = milliseconds(known.stat.start_ticks);
                oldest.entry(*name).and_modify(|oldest: &mut u64| *oldest = start.min(*oldest)).or_insert(start);
            }
        }
        oldest
    }

    /// Adds a row for each process that is picked. Returns the totals by container, and under `None` the node's own.
    pub fn sample(
        &mut self,
        host: &Host,
        pods: &KnownPods,
        tick: u64,
        rows: &mut Vec<(Arc<Series>, Row)>,
    ) -> BTreeMap<Option<PodIds>, Group> {
        if tick.is_multiple_of(TICKS_BETWEEN_ALLOWANCES) {
            self.argument_bytes.clear();
        }
        let mut earlier = std::mem::take(&mut self.known);
        let pids = process::pids().unwrap_or_default().into_iter().map(i32::unsigned_abs);
        self.known = pids.filter_map(|pid| Some((pid, Known::read(pid, earlier.remove(&pid), tick)?))).collect();

        let mut by_container = BTreeMap::<_, Vec<_>>::new();
        for (pid, known) in &mut self.known {
            by_container.entry(known.ids.clone()).or_default().push((*pid, known));
        }
        let view = TargetView::without_names(host);
        let mut reader = None;
        let mut reads_left = if tick == 0 { FIRST_ARGUMENTS } else { NEW_ARGUMENTS_PER_TICK };
        let node = Arc::default();
        let mut groups = BTreeMap::new();
        for (ids, mut members) in by_container {
            let descriptors = members.iter().filter_map(|(_, known)| known.descriptors).reduce(u64::saturating_add);
            let first_pid = members.iter().map(|(pid, _)| *pid).min().unwrap_or(0);
            groups.insert(ids.clone(), Group { processes: members.len() as u64, descriptors, first_pid });
            let named =
                ids.as_ref().map_or(Some((&node, "")), |ids| pods.name_of(ids).filter(|(_, name)| !name.is_empty()));
            let Some((pod, container)) = named else { continue };
            pick(&mut members, if ids.is_some() { PER_CONTAINER } else { OF_NODE });
            for (pid, known) in members {
                if known.series.is_none() {
                    let spent = self.argument_bytes.entry(pod.uid.clone()).or_default();
                    let may_read = reads_left > 0 && (pod.is_node() || *spent < ARGUMENT_BYTES_PER_POD);
                    reads_left -= usize::from(may_read);
                    let reader = may_read.then(|| reader.get_or_insert_with(|| ProcessReader::new(&view, false)));
                    let Some(process) = describe(pid, known, reader) else { continue };
                    *spent += process.arguments.len();
                    let container_id = ids.as_ref().and_then(|ids| ids.container_id.clone()).unwrap_or_default();
                    let subject = HistorySubject {
                        container: container.into(),
                        container_id,
                        volume: String::new(),
                        process: Some(process),
                    };
                    known.series = Some(Arc::new(Series { pod: pod.clone(), subject }));
                }
                rows.extend(known.series.clone().map(|series| (series, known.row())));
            }
        }
        groups
    }
}
