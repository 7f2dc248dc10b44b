//! Opens a perf event on each CPU for one cgroup, and delivers their records in time order.

use std::{fs::File, io, path::Path, time::Duration};

use anyhow::{Result, anyhow};
use nix::{libc, time::ClockId};
use perf_event_open_sys::bindings as perf;
use rustix::event::{PollFd, PollFlags, poll};

use super::{records, records::Record};
use crate::{messages::Failure, sys::perf_event::PerfEvent, target::registers::PERF_MASK};

/// A record has at most 64 KiB.
const MAX_STACK_BYTES: usize = 62 << 10;
/// Threads may switch a hundred thousand times a second. The rest of a long wait's stack is read while it lasts.
const STACK_BYTES_AT_SWITCH: usize = 4 << 10;

/// When the kernel takes a sample.
#[derive(Clone, Copy)]
pub enum Trigger {
    /// After this much time on a CPU.
    Clock(Duration),
    /// Whenever a thread leaves a CPU.
    Switch,
}

pub struct Rings {
    pub events: Vec<PerfEvent>,
    /// Those that have been drained and not yet taken.
    pub waiting: Vec<Record>,
}

/// In nanoseconds, as records have it.
pub fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The size of each CPU's ring: 32 MiB for all together, or up to 64 where that leaves each too little.
fn ring_bytes(cpus: usize) -> usize {
    let share_of = |mebibytes: usize| (mebibytes << 20) / cpus.max(1);
    1 << share_of(32).max(share_of(64).min(1 << 20)).clamp(256 << 10, 8 << 20).ilog2()
}

fn settings(trigger: Trigger, ring_bytes: usize) -> perf::perf_event_attr {
    let mut settings = perf::perf_event_attr::default();
    let (event, period, stack_bytes) = match trigger {
        // Cloud machines often lack hardware counters.
        Trigger::Clock(period) => {
            (perf::PERF_COUNT_SW_CPU_CLOCK, period.as_nanos() as u64, MAX_STACK_BYTES.min(ring_bytes / 8))
        }
        Trigger::Switch => (perf::PERF_COUNT_SW_CONTEXT_SWITCHES, 1, STACK_BYTES_AT_SWITCH),
    };
    settings.type_ = perf::PERF_TYPE_SOFTWARE;
    settings.config = event.into();
    settings.sample_period = period;
    settings.sample_type = records::SAMPLE_FIELDS;
    settings.sample_regs_user = PERF_MASK;
    settings.sample_stack_user = stack_bytes as u32;
    settings.read_format = perf::PERF_FORMAT_LOST.into();
    settings.wakeup_watermark = (ring_bytes / 4) as u32;
    settings.clockid = libc::CLOCK_MONOTONIC;
    settings.set_disabled(1);
    settings.set_exclude_idle(1);
    settings.set_exclude_callchain_user(1);
    settings.set_watermark(1);
    settings.set_use_clockid(1);
    settings.set_sample_id_all(1);
    // These tell of a process's code and name even if it has gone when they are read.
    settings.set_mmap(1);
    settings.set_mmap2(1);
    settings.set_comm(1);
    settings.set_comm_exec(1);
    settings.set_task(1);
    settings.set_context_switch(matches!(trigger, Trigger::Switch).into());
    settings
}

fn refusal(error: io::Error) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => "only root may sample, and not under lockdown=confidentiality",
        _ => "it takes Linux 5.10, with CONFIG_PERF_EVENTS and CONFIG_CGROUP_PERF",
    };
    Failure::hinted(format!("the kernel refuses to sample: {error}"), hint)
}

impl Rings {
    pub fn open(cgroup: &Path, trigger: Trigger) -> Result<Self> {
        let cgroup = File::open(cgroup).map_err(|error| anyhow!("cannot open its cgroup: {error}"))?;
        let cpus = aya::util::online_cpus().map_err(|(file, error)| anyhow!("cannot read {file}: {error}"))?;
        let ring_bytes = ring_bytes(cpus.len());
        let open = |cpu| {
            let mut settings = settings(trigger, ring_bytes);
            PerfEvent::open(settings, &cgroup, cpu, ring_bytes).or_else(|_| {
                // Before Linux 6.0 only a later record tells of a loss.
                settings.read_format = 0;
                PerfEvent::open(settings, &cgroup, cpu, ring_bytes)
            })
        };
        Ok(Self { events: cpus.into_iter().map(open).collect::<Result<_, _>>().map_err(refusal)?, waiting: Vec::new() })
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        self.events.iter().try_for_each(|event| event.set_enabled(is_enabled))
    }

    /// Returns after `time`, or once a ring is filling up.
    pub fn wait(&self, time: Duration) {
        let mut descriptors = Vec::from_iter(self.events.iter().map(|event| PollFd::new(event, PollFlags::IN)));
        let _ = poll(&mut descriptors, time.try_into().ok().as_ref());
    }

    pub fn drain(&mut self) {
        for event in &mut self.events {
            event.drain(|bytes| self.waiting.extend(records::parse(bytes)));
        }
    }

    /// The drained records up to `time`. Later ones wait, since another CPU may yet write one that comes before them.
    pub fn take_until(&mut self, time: u64) -> Vec<Record> {
        self.waiting.sort_by_key(|record| record.time);
        let later = self.waiting.split_off(self.waiting.partition_point(|record| record.time <= time));
        std::mem::replace(&mut self.waiting, later)
    }

    /// All that has found no room so far. 0 if the kernel does not tell.
    pub fn lost(&self) -> u64 {
        self.events.iter().filter_map(PerfEvent::lost).sum()
    }
}
