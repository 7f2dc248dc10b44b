//! Reads one agent's answer for one moment.

use jiff::Timestamp;
use nodescope_proto::v1::{
    CgroupUsage, HistoryChunk, HistoryProcess, HistorySource, Metric, Owner, Process, ReadHistoryResponse,
};

use crate::{
    coverage::GRACE_MS,
    rows,
    rows::Reading,
    window::{Tick, timestamp},
};

#[derive(Clone, Debug)]
pub struct PastProcess {
    pub process: Process,
    /// The share of one CPU that it used within the sample.
    pub cpu_percent: f64,
}

/// One sample of a node.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub node: String,
    /// The time that it covers.
    pub since: Timestamp,
    pub until: Timestamp,
    /// The pods that were asked for, each followed by its containers.
    pub usage: Vec<CgroupUsage>,
    pub processes: Vec<PastProcess>,
    /// How many more processes there were, smaller and less busy than those.
    pub unlisted_processes: u64,
    /// `None` if the caller may not inspect it.
    pub node_usage: Option<CgroupUsage>,
    /// The other pods that the caller may inspect, the busiest first.
    pub neighbours: Vec<CgroupUsage>,
    /// Their processes, and the node's own, the busiest first.
    pub neighbour_processes: Vec<PastProcess>,
    /// Whether those are all of the node's.
    pub sees_node: bool,
    /// What it lacks, and why.
    pub warnings: Vec<String>,
}

/// No sample covers the moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NotRecorded {
    /// The nearest times that are recorded.
    pub before: Option<Timestamp>,
    pub after: Option<Timestamp>,
    /// Set if it was recorded, and cannot be read.
    pub damage: Option<String>,
    pub is_recording: bool,
}

pub struct SnapshotReader {
    at: i64,
    source: HistorySource,
    /// While the chunks are those of the best tick so far: its number, the tick, and the node's uptime at it.
    reading: Option<(usize, Tick, i64)>,
    best: Option<Snapshot>,
    missing: NotRecorded,
}

fn usage(reading: Reading, owner: Option<Owner>) -> CgroupUsage {
    let rate = |metric| reading.per_second(metric).map(|kib| (kib * 1024.0).round());
    let percent = |metric| reading.percent_of_time(metric).map(|percent| (percent * 10.0).round() / 10.0);
    CgroupUsage {
        owner,
        cpu_cores: reading.cpu_cores().map(|cores| (cores * 1e4).round() / 1e4),
        cpu_limit_cores: reading.cpu_limit_cores(),
        throttled_percent: reading.throttled_percent(),
        memory_bytes: reading.bytes(Metric::MemoryKib),
        memory_limit_bytes: reading.bytes(Metric::MemoryLimitKib),
        swap_bytes: None,
        oom_kills: reading.row.get(Metric::OomKills),
        pids: reading.row.get(Metric::Pids),
        pids_limit: reading.row.get(Metric::PidsLimit),
        read_bytes_per_second: rate(Metric::ReadKib),
        write_bytes_per_second: rate(Metric::WrittenKib),
        cpu_pressure_percent: percent(Metric::CpuWaitMs),
        memory_pressure_percent: percent(Metric::MemoryWaitMs),
        io_pressure_percent: percent(Metric::IoWaitMs),
        cpu_wait_percent: percent(Metric::CpuWaitMs),
        io_wait_percent: percent(Metric::IoWaitMs),
        cpu_request_cores: None,
        memory_request_bytes: None,
    }
}

fn process(reading: Reading, recorded: &HistoryProcess, owner: Option<Owner>, uptime_ms: i64) -> PastProcess {
    let amount = |metric| reading.row.get(metric).unwrap_or(0);
    let process = Process {
        pid: recorded.pid,
        parent_pid: recorded.parent_pid,
        container_pid: recorded.container_pid,
        uid: recorded.uid,
        user: recorded.user.clone(),
        state: char::from(amount(Metric::State) as u8).into(),
        cpu_ms: amount(Metric::TotalCpuMs),
        age_ms: uptime_ms.saturating_sub(recorded.start_uptime_ms).max(0) as u64,
        resident_bytes: reading.bytes(Metric::MemoryKib).unwrap_or(0),
        threads: amount(Metric::Pids) as u32,
        name: recorded.name.clone().into(),
        arguments: Vec::from_iter((!recorded.arguments.is_empty()).then(|| recorded.arguments.clone().into())),
        arguments_truncated: recorded.truncated,
        owner,
        container_uid: None,
        masked: true,
    };
    PastProcess { process, cpu_percent: (reading.cpu_cores().unwrap_or(0.0) * 1000.0).round() / 10.0 }
}

impl Snapshot {
    fn add(&mut self, chunk: &HistoryChunk, (index, tick, uptime_ms): (usize, Tick, i64)) {
        let Some(pod) = &chunk.pod else { return };
        if chunk.damaged {
            let whose = if pod.is_node() { "the node".into() } else { format!("pod {}/{}", pod.namespace, pod.name) };
            self.warnings.push(format!("{whose} is left out: its stored data is damaged"));
        }
        let (mut total, mut listed) = (0u64, 0);
        for (subject, rows) in rows::of_chunk(chunk, index..index + 1, true) {
            let Some(row) = rows.first().filter(|row| !row.is_empty() && subject.volume.is_empty()) else { continue };
            let reading = Reading { row, tick: &tick };
            let owner = (!pod.is_node()).then(|| rows::owner(pod, &subject.container, &subject.container_id));
            total = total.saturating_add(row.get(Metric::Processes).unwrap_or(0));
            match &subject.process {
                Some(recorded) if chunk.is_context => {
                    self.neighbour_processes.push(process(reading, recorded, owner, uptime_ms))
                }
                Some(recorded) => {
                    listed += 1;
                    self.processes.push(process(reading, recorded, owner, uptime_ms));
                }
                None if pod.is_node() => self.node_usage = Some(usage(reading, None)),
                None if !chunk.is_context => self.usage.push(usage(reading, owner)),
                None if subject.is_whole() => self.neighbours.push(usage(reading, owner)),
                None => {}
            }
        }
        if !chunk.is_context {
            self.unlisted_processes = self.unlisted_processes.saturating_add(total.saturating_sub(listed));
        }
    }
}

impl SnapshotReader {
    pub fn new(at: Timestamp) -> Self {
        Self {
            at: at.as_millisecond(),
            source: HistorySource::default(),
            reading: None,
            best: None,
            missing: NotRecorded::default(),
        }
    }

    pub fn add(&mut self, response: &ReadHistoryResponse) {
        if let Some(source) = &response.source {
            self.source = source.clone();
        }
        if let Some(segment) = &response.segment {
            let ticks = Tick::all_of(segment);
            let begun = ticks.partition_point(|tick| tick.start < self.at);
            self.missing.after = self.missing.after.or(ticks.get(begun).map(|tick| timestamp(tick.end)));
            if (segment.start_ms..=segment.start_ms.saturating_add(segment.length_ms.into())).contains(&self.at) {
                self.missing.damage = segment.damage.clone();
            }
            self.reading = begun.checked_sub(1).map(|index| {
                let tick = ticks[index];
                let (node, sees_node) = (self.source.node.clone(), self.source.sees_node);
                self.best = Some(Snapshot {
                    node,
                    sees_node,
                    since: timestamp(tick.start),
                    until: timestamp(tick.end),
                    ..Default::default()
                });
                (index, tick, segment.uptime_ms.saturating_add(segment.ticks[index].at_ms.into()))
            });
        }
        let Some(reading) = self.reading else { return };
        for chunk in &response.chunks {
            if chunk.damaged && !chunk.is_context {
                self.best = None;
                self.missing.damage = (self.at <= reading.1.end).then(|| "its stored data is damaged".into());
            }
            self.best.iter_mut().for_each(|snapshot| snapshot.add(chunk, reading));
        }
    }

    /// The sample that covers the moment. For one that is too recent to have been sampled, that is the newest.
    pub fn finish(self) -> Result<Snapshot, NotRecorded> {
        let is_recording = self.source.interval_ms > 0;
        let patience = if is_recording && self.missing.after.is_none() {
            i64::from(self.source.interval_ms) + GRACE_MS
        } else {
            0
        };
        match self.best {
            Some(mut snapshot) if self.at - snapshot.until.as_millisecond() <= patience => {
                snapshot.neighbours.sort_by(|one, other| other.cpu_cores().total_cmp(&one.cpu_cores()));
                snapshot.neighbour_processes.sort_by(|one, other| other.cpu_percent.total_cmp(&one.cpu_percent));
                Ok(snapshot)
            }
            best => Err(NotRecorded { before: best.map(|snapshot| snapshot.until), is_recording, ..self.missing }),
        }
    }
}
