//! Samples one pod or container. A node has hundreds, so each file is read only when it can have changed.

use std::sync::Arc;

use nodescope_proto::{history::Row, v1::Metric};

use super::totals::{Totals, WAITS, kib, millicores, milliseconds};
use crate::{
    features::history::store::journal::Series,
    linux::cgroups::counters::{Cgroup, RESOURCES, RunQueueDelays, waited_between},
};

/// Limits, and what reclaim changes in an idle cgroup, are read at one tick in this many.
const TICKS_BETWEEN_REFRESHES: u64 = 4;
/// The runtime sets a container's limits only at the end of creating it, which under a low CPU limit takes seconds.
const STARTING_TICKS: u64 = 5;
/// What a container has written reaches the disk up to half a minute after it has gone idle.
const ACTIVE_FOR_TICKS: u64 = 8;

/// What the samples of one tick share.
pub struct Tick {
    pub number: u64,
    /// Whether any task of the node has waited much for memory or for a disk. One that does uses no CPU.
    pub is_node_stalling: bool,
    /// How many more threads' run-queue delays may be read, where the kernel keeps no pressure figures.
    pub threads_left: usize,
}

pub struct SampledCgroup {
    pub series: Arc<Series>,
    pub row: Row,
    pub totals: Totals,
    cgroup: Cgroup,
    first_tick: u64,
    cpu_microseconds: Option<u64>,
    last_active: u64,
    charged_bytes: Option<u64>,
    delays: Option<(RunQueueDelays, u64)>,
}

impl SampledCgroup {
    pub fn new(series: Arc<Series>, cgroup: Cgroup, totals: Totals, tick: u64) -> Self {
        let row = Row::default();
        Self {
            series,
            row,
            totals,
            cgroup,
            first_tick: tick,
            cpu_microseconds: None,
            last_active: tick,
            charged_bytes: None,
            delays: None,
        }
    }

    fn read_waits(&mut self, tick: &mut Tick) {
        let mut waits = RESOURCES.map(|resource| self.cgroup.pressure(resource).map(|(_, total)| total));
        if waits[0].is_none() {
            let earlier = self.delays.take();
            self.delays = self.cgroup.run_queue_delays(tick.threads_left).map(|now| {
                tick.threads_left -= now.len();
                let waited = earlier.map_or(0, |(earlier, waited)| waited + waited_between(&earlier, &now));
                (now, waited)
            });
            waits[0] = self.delays.as_ref().map(|(_, waited)| *waited);
        }
        for (metric, waited) in WAITS.into_iter().zip(waits) {
            self.totals.advance(&mut self.row, metric, milliseconds(waited));
        }
    }

    /// For amounts whose counters have not been read, since they cannot have risen.
    fn set_to_zero(&mut self, metrics: &[Metric]) {
        metrics.iter().for_each(|metric| self.row.set(*metric, self.row.get(*metric).map(|_| 0)));
    }

    pub fn sample(&mut self, tick: &mut Tick) {
        let cpu = self.cgroup.cpu_microseconds();
        if cpu.is_none() {
            self.row = Row::default();
            return;
        }
        if std::mem::replace(&mut self.cpu_microseconds, cpu) != cpu {
            self.last_active = tick.number;
        }
        let is_active = tick.number - self.last_active < ACTIVE_FOR_TICKS;
        let age = tick.number - self.first_tick;
        let is_refresh = age < STARTING_TICKS || age.is_multiple_of(TICKS_BETWEEN_REFRESHES);
        let Self { cgroup, row, totals, .. } = self;
        totals.advance(row, Metric::CpuMs, milliseconds(cpu));
        if is_refresh {
            row.set(Metric::CpuLimitMillicores, millicores(cgroup.cpu_limit_cores()));
            row.set(Metric::MemoryLimitKib, kib(cgroup.memory_limit_bytes()));
        }
        let charged = cgroup.charged_bytes();
        if std::mem::replace(&mut self.charged_bytes, charged) != charged || is_refresh && is_active {
            row.set(Metric::MemoryKib, kib(charged.map(|bytes| bytes.saturating_sub(cgroup.inactive_file_bytes()))));
        }
        let has_quota = row.get(Metric::CpuLimitMillicores).is_some();
        if is_active {
            let [periods, throttled] = if has_quota { cgroup.periods() } else { [None; 2] };
            totals.advance(row, Metric::Periods, periods);
            totals.advance(row, Metric::ThrottledPeriods, throttled);
        }
        // A pod's other figures follow from its containers'.
        if self.series.subject.is_whole() {
            return;
        }
        if is_active {
            if is_refresh {
                row.set(Metric::PidsLimit, cgroup.pids_limit());
            }
            row.set(Metric::Pids, cgroup.pids());
            row.set(Metric::OomKills, cgroup.ooms()[0]);
            totals.advance_io(row, cgroup.io_bytes());
        } else {
            self.set_to_zero(&[Metric::Periods, Metric::ThrottledPeriods, Metric::ReadKib, Metric::WrittenKib]);
        }
        if is_active || tick.is_node_stalling { self.read_waits(tick) } else { self.set_to_zero(&WAITS) }
    }
}
