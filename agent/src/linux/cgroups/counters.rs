//! Reads the counters and limits of pods and containers.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    layout,
    layout::{Hierarchy, UNIFIED},
    pod_ids::PodIds,
    tree,
};
use crate::linux::{
    host::Host,
    proc_text::{numbers, read_whole},
};

/// Those that are read on cgroup v1. The last has the pressure figures.
const V1_CONTROLLERS: [&str; 7] = ["cpu", "cpuacct", "memory", "pids", "blkio", "freezer", UNIFIED];
/// Those that have a pressure file.
pub const RESOURCES: [&str; 3] = ["cpu", "memory", "io"];
/// Cgroup v1 has no word for "unlimited", and gives nearly 2^63.
pub const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CgroupCounters {
    pub cpu_microseconds: Option<u64>,
    pub cpu_limit_cores: Option<f64>,
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub swap_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    /// How often its own limit called the OOM killer.
    pub limit_ooms: Option<u64>,
    pub refused_forks: Option<u64>,
    pub frozen: bool,
    pub pids: Option<u64>,
    pub pids_limit: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    /// CPU, memory and I/O.
    pub pressure: [Option<f64>; 3],
    /// For each of those, all the time in which some task has waited.
    pub waited_microseconds: [Option<u64>; 3],
}

/// The root of each hierarchy that is read. On cgroup v2 there is only `unified`.
struct Roots {
    by_controller: BTreeMap<&'static str, PathBuf>,
    is_v2: bool,
}

/// The cgroup of one pod or container, which has the same path in each hierarchy.
#[derive(Clone)]
pub struct Cgroup {
    roots: Arc<Roots>,
    path: PathBuf,
}

/// By thread, how long it has waited in a run queue, in nanoseconds.
pub type RunQueueDelays = BTreeMap<u32, u64>;

fn cores(quota: Option<u64>, period: Option<u64>) -> Option<f64> {
    Some(quota? as f64 / period.filter(|&period| period > 0)? as f64)
}

/// The sum of the numbers that follow `key` on any line.
fn total(file: Option<&str>, key: &str) -> Option<u64> {
    let on_line = |line: &str| line.split_once(key)?.1.split(' ').next()?.parse::<u64>().ok();
    Some(file?.lines().filter_map(on_line).fold(0, u64::saturating_add))
}

/// From a pressure file: the share of the last 10 seconds in which some task waited, and all such microseconds.
pub fn pressure_in(file: &str) -> Option<(f64, u64)> {
    Some((numbers(file, "some avg10=").next()?, total(file.lines().next(), " total=")?))
}

/// The microseconds that threads have waited between two readings. One that has ended meanwhile is left out.
pub fn waited_between(earlier: &RunQueueDelays, now: &RunQueueDelays) -> u64 {
    let waited = now.iter().map(|(thread, delay)| delay.saturating_sub(earlier.get(thread).copied().unwrap_or(0)));
    waited.fold(0, u64::saturating_add) / 1000
}

impl Cgroup {
    fn read(&self, controller: &str, file: &str) -> Option<String> {
        let root = self.roots.by_controller.get(if self.roots.is_v2 { UNIFIED } else { controller })?;
        read_whole(&PathBuf::from_iter([root, &self.path, Path::new(file)]))
    }

    /// A file by its names on cgroup v1 and on v2.
    fn either(&self, controller: &str, v1: &str, v2: &str) -> Option<String> {
        self.read(controller, if self.roots.is_v2 { v2 } else { v1 })
    }

    pub fn cpu_microseconds(&self) -> Option<u64> {
        let file = self.either("cpuacct", "cpuacct.usage", "cpu.stat")?;
        if self.roots.is_v2 {
            numbers(&file, "usage_usec ").next()
        } else {
            Some(numbers::<u64>(&file, "").next()? / 1000)
        }
    }

    pub fn cpu_limit_cores(&self) -> Option<f64> {
        let quota = self.either("cpu", "cpu.cfs_quota_us", "cpu.max")?;
        let mut words = quota.split_whitespace().map(|word| word.parse().ok());
        let quota = words.next()??;
        cores(Some(quota), words.next().unwrap_or_else(|| numbers(&self.read("cpu", "cpu.cfs_period_us")?, "").next()))
    }

    /// The scheduler's periods, and those of them in which the quota ran out.
    pub fn periods(&self) -> [Option<u64>; 2] {
        let file = self.read("cpu", "cpu.stat").unwrap_or_default();
        ["nr_periods ", "nr_throttled "].map(|key| numbers(&file, key).next())
    }

    pub fn charged_bytes(&self) -> Option<u64> {
        numbers(&self.either("memory", "memory.usage_in_bytes", "memory.current")?, "").next()
    }

    /// The part of those that the working set leaves out. This is the slowest figure to read.
    pub fn inactive_file_bytes(&self) -> u64 {
        let key = if self.roots.is_v2 { "inactive_file " } else { "total_inactive_file " };
        numbers(&self.read("memory", "memory.stat").unwrap_or_default(), key).next().unwrap_or(0)
    }

    fn swap_bytes(&self) -> Option<u64> {
        let key = if self.roots.is_v2 { "" } else { "total_swap " };
        numbers(&self.either("memory", "memory.stat", "memory.swap.current")?, key).next()
    }

    pub fn memory_limit_bytes(&self) -> Option<u64> {
        numbers(&self.either("memory", "memory.limit_in_bytes", "memory.max")?, "").next().filter(|&it| it < UNLIMITED)
    }

    /// The processes that were killed for lack of memory, and on v2 how often its own limit called the OOM killer.
    pub fn ooms(&self) -> [Option<u64>; 2] {
        let file = self.either("memory", "memory.oom_control", "memory.events").unwrap_or_default();
        ["oom_kill ", "oom "].map(|key| numbers(&file, key).next())
    }

    pub fn pids(&self) -> Option<u64> {
        numbers(&self.read("pids", "pids.current")?, "").next()
    }

    pub fn pids_limit(&self) -> Option<u64> {
        numbers(&self.read("pids", "pids.max")?, "").next()
    }

    /// The bytes read from block devices, and those written.
    pub fn io_bytes(&self) -> [Option<u64>; 2] {
        let file = self.either("blkio", "blkio.throttle.io_service_bytes_recursive", "io.stat");
        let keys = if self.roots.is_v2 { [" rbytes=", " wbytes="] } else { [" Read ", " Write "] };
        keys.map(|key| total(file.as_deref(), key))
    }

    /// Of `cpu`, `memory` or `io`. See [`pressure_in`].
    pub fn pressure(&self, resource: &str) -> Option<(f64, u64)> {
        pressure_in(&self.read(UNIFIED, &format!("{resource}.pressure"))?)
    }

    /// Stands in for CPU pressure where the kernel keeps none. `None` if it has more threads than `limit`.
    pub fn run_queue_delays(&self, limit: usize) -> Option<RunQueueDelays> {
        let threads =
            self.either("cpu", "tasks", "cgroup.threads").filter(|threads| threads.lines().count() <= limit)?;
        let delay = |thread: &str| {
            let delay = numbers(&read_whole(Path::new(&format!("/proc/{thread}/schedstat")))?, "").nth(1)?;
            Some((thread.parse().ok()?, delay))
        };
        Some(threads.lines().filter_map(delay).collect()).filter(|delays: &RunQueueDelays| !delays.is_empty())
    }

    pub fn counters(&self) -> CgroupCounters {
        let [periods, throttled_periods] = self.periods();
        let [oom_kills, limit_ooms] = self.ooms();
        let [read_bytes, written_bytes] = self.io_bytes();
        let pressure = RESOURCES.map(|resource| self.pressure(resource));
        let freezer = self.either("freezer", "freezer.state", "cgroup.events").unwrap_or_default();
        CgroupCounters {
            cpu_microseconds: self.cpu_microseconds(),
            cpu_limit_cores: self.cpu_limit_cores(),
            periods,
            throttled_periods,
            memory_bytes: self.charged_bytes().map(|bytes| bytes.saturating_sub(self.inactive_file_bytes())),
            memory_limit_bytes: self.memory_limit_bytes(),
            swap_bytes: self.swap_bytes(),
            oom_kills,
            limit_ooms,
            refused_forks: self.read("pids", "pids.events").and_then(|file| numbers(&file, "max ").next()),
            frozen: freezer.lines().any(|line| line == "FROZEN" || line == "frozen 1"),
            pids: self.pids(),
            pids_limit: self.pids_limit(),
            read_bytes,
            written_bytes,
            pressure: pressure.map(|pressure| pressure.map(|(percent, _)| percent)),
            waited_microseconds: pressure.map(|pressure| pressure.map(|(_, total)| total)),
        }
    }
}

/// The cgroup of each pod and container. A pod comes just before its containers.
pub fn find(host: &Host, only_pod: Option<&str>) -> BTreeMap<PodIds, Cgroup> {
    let hierarchies = layout::hierarchies(host);
    let is_v2 = hierarchies.iter().any(Hierarchy::has_all_controllers);
    let controllers: &[&str] = if is_v2 { &[UNIFIED] } else { &V1_CONTROLLERS };
    let with = |controller: &'static str| Some((controller, hierarchies.iter().find(|it| it.has(controller))?));
    let by_controller =
        controllers.iter().copied().filter_map(with).map(|(name, it)| (name, it.root.clone())).collect();
    let roots = Arc::new(Roots { by_controller, is_v2 });
    let Some((_, walked)) = controllers.iter().copied().find_map(with) else { return BTreeMap::new() };
    let cgroup = |(pod_ids, folder): (PodIds, PathBuf)| {
        Some((pod_ids, Cgroup { roots: roots.clone(), path: folder.strip_prefix(&walked.root).ok()?.into() }))
    };
    tree::pod_cgroups_in(walked, only_pod).into_iter().filter_map(cgroup).collect()
}

/// Their counters, in the same order.
pub fn read(host: &Host, only_pod: Option<&str>) -> BTreeMap<PodIds, CgroupCounters> {
    find(host, only_pod).into_iter().map(|(ids, cgroup)| (ids, cgroup.counters())).collect()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    /// The input stands for each of a cgroup's files.
    #[test]
    fn fuzz_counters() {
        let folder = tempfile::tempdir().unwrap();
        let names = "cpu.stat cpu.max io.stat memory.stat memory.current memory.events cpu.pressure cpu.cfs_quota_us \
                 cpu.cfs_period_us memory.usage_in_bytes blkio.throttle.io_service_bytes_recursive";
        names.split(' ').for_each(|name| std::os::unix::fs::symlink("all", folder.path().join(name)).unwrap());
        let by_controller = || [UNIFIED, "cpu", "memory", "blkio"].map(|name| (name, folder.path().into())).into();
        let cgroups = [false, true]
            .map(|is_v2| Cgroup { roots: Roots { by_controller: by_controller(), is_v2 }.into(), path: "".into() });
        let stat = "25000 100000\nusage_usec 9\ninactive_file 3\nsome avg10=0.25 avg60=0\n";
        fuzz([stat, "8:0 rbytes=1 wbytes=2\n8:1 rbytes=3\n8:0 Read 4\n8:1 Read 5\n"]).rounds(200).bytes(|file| {
            std::fs::write(folder.path().join("all"), file).unwrap();
            assert!(cgroups.iter().all(|it| it.counters().cpu_limit_cores.is_none_or(f64::is_finite)));
        });
    }

    #[test]
    fn a_total_does_not_wrap() {
        assert_eq!(total(Some(&format!("8:0 Read {}\n8:1 Read 1", u64::MAX)), " Read "), Some(u64::MAX));
    }
}
