//! Reads amounts out of the rows of a chunk.

use nodescope_proto::{
    history::Row,
    v1::{HistoryChunk, HistoryPod, HistorySubject, Metric, Owner},
};

use crate::window::Tick;

/// One row, and the time that its amounts are of.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub row: &'a Row,
    pub tick: &'a Tick,
}

impl Reading<'_> {
    pub fn amount(&self, metric: Metric) -> Option<f64> {
        self.row.get(metric).map(|amount| amount as f64)
    }

    pub fn bytes(&self, metric: Metric) -> Option<u64> {
        self.row.get(metric).map(|kib| kib.saturating_mul(1024))
    }

    pub fn per_second(&self, metric: Metric) -> Option<f64> {
        Some(self.amount(metric)? * 1000.0 / self.tick.milliseconds())
    }

    pub fn cpu_cores(&self) -> Option<f64> {
        Some(self.amount(Metric::CpuMs)? / self.tick.milliseconds())
    }

    pub fn cpu_limit_cores(&self) -> Option<f64> {
        Some(self.amount(Metric::CpuLimitMillicores)? / 1000.0)
    }

    /// For one of the waits.
    pub fn percent_of_time(&self, metric: Metric) -> Option<f64> {
        Some((100.0 * self.amount(metric)? / self.tick.milliseconds()).min(100.0))
    }

    pub fn percent_of(&self, part: Metric, whole: Metric) -> Option<f64> {
        Some(100.0 * self.amount(part)? / self.amount(whole)?.max(1.0))
    }

    pub fn throttled_percent(&self) -> Option<f64> {
        self.percent_of(Metric::ThrottledPeriods, Metric::Periods).map(|percent| percent.min(100.0))
    }
}

pub(crate) fn is_container(subject: &HistorySubject) -> bool {
    !subject.container.is_empty() && subject.process.is_none()
}

pub(crate) fn owner(pod: &HistoryPod, container: &str, container_id: &str) -> Owner {
    Owner {
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        container: container.into(),
        container_id: container_id.into(),
    }
}

/// The rows of each series of a chunk, one for each of `ticks`. A pod's own get what follows from its containers'.
pub(crate) fn of_chunk(
    chunk: &HistoryChunk,
    ticks: std::ops::Range<usize>,
    with_processes: bool,
) -> Vec<(&HistorySubject, Vec<Row>)> {
    let all = chunk.series.iter().filter_map(|series| Some((series.subject.as_ref()?, series)));
    let wanted = all.filter(|(subject, _)| with_processes || subject.process.is_none());
    let mut all = Vec::from_iter(
        wanted.map(|(subject, series)| (subject, Vec::from_iter(series.rows().take(ticks.end).skip(ticks.start)))),
    );
    let Some(whole) = all.iter().position(|(subject, _)| subject.is_whole()) else { return all };
    let mut totals = std::mem::take(&mut all[whole].1);
    for (_, rows) in all.iter().filter(|(subject, _)| is_container(subject)) {
        for (total, row) in totals.iter_mut().zip(rows).filter(|(total, _)| !total.is_empty()) {
            for metric in [Metric::ReadKib, Metric::WrittenKib, Metric::Pids, Metric::OomKills, Metric::Descriptors] {
                total.set(metric, total.get(metric).into_iter().chain(row.get(metric)).reduce(u64::saturating_add));
            }
            for metric in [Metric::CpuWaitMs, Metric::MemoryWaitMs, Metric::IoWaitMs] {
                total.set(metric, total.get(metric).max(row.get(metric)));
            }
        }
    }
    all[whole].1 = totals;
    all
}
