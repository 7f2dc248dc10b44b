//! The samples of one figure, thinned to what a chart can show.

use jiff::Timestamp;
use nodescope_proto::v1::{Metric, Owner};
use serde::Serialize;

use crate::{rows::Reading, window::timestamp};

/// What a series is of. Its name in JSON has its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Measure {
    CpuCores,
    ThrottledPercent,
    MemoryBytes,
    ReadBytesPerSecond,
    WriteBytesPerSecond,
    ReceivedBytesPerSecond,
    SentBytesPerSecond,
    NetworkErrorsPerSecond,
    CpuWaitPercent,
    MemoryWaitPercent,
    IoWaitPercent,
    Pids,
    Descriptors,
    VolumeBytes,
}

impl Measure {
    /// Those of the charts come first.
    pub(crate) const ALL: [Self; 14] = {
        use Measure::*;
        [
            CpuCores,
            ThrottledPercent,
            MemoryBytes,
            ReadBytesPerSecond,
            WriteBytesPerSecond,
            ReceivedBytesPerSecond,
            SentBytesPerSecond,
            NetworkErrorsPerSecond,
            CpuWaitPercent,
            MemoryWaitPercent,
            IoWaitPercent,
            Pids,
            Descriptors,
            VolumeBytes,
        ]
    };
    pub(crate) const CHARTED: usize = 7;

    /// Its value and its limit.
    pub(crate) fn read(self, reading: Reading) -> Option<(f64, Option<f64>)> {
        let bytes = |metric| reading.bytes(metric).map(|bytes| bytes as f64);
        let value = match self {
            Self::CpuCores => return Some((reading.cpu_cores()?, reading.cpu_limit_cores())),
            Self::MemoryBytes => return Some((bytes(Metric::MemoryKib)?, bytes(Metric::MemoryLimitKib))),
            Self::VolumeBytes => return Some((bytes(Metric::UsedKib)?, bytes(Metric::CapacityKib))),
            Self::Pids => return Some((reading.amount(Metric::Pids)?, reading.amount(Metric::PidsLimit))),
            Self::ThrottledPercent => reading.throttled_percent()?,
            Self::ReadBytesPerSecond => reading.per_second(Metric::ReadKib)? * 1024.0,
            Self::WriteBytesPerSecond => reading.per_second(Metric::WrittenKib)? * 1024.0,
            Self::ReceivedBytesPerSecond => reading.per_second(Metric::ReceivedBytes)?,
            Self::SentBytesPerSecond => reading.per_second(Metric::SentBytes)?,
            Self::NetworkErrorsPerSecond => reading.per_second(Metric::NetworkErrors)?,
            Self::CpuWaitPercent => reading.percent_of_time(Metric::CpuWaitMs)?,
            Self::MemoryWaitPercent => reading.percent_of_time(Metric::MemoryWaitMs)?,
            Self::IoWaitPercent => reading.percent_of_time(Metric::IoWaitMs)?,
            Self::Descriptors => reading.amount(Metric::Descriptors)?,
        };
        Some((value, None))
    }
}

/// One sample, or several that adjoin.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// Its end.
    pub time: Timestamp,
    /// Its length.
    pub seconds: f64,
    /// The mean.
    pub value: f64,
    /// The highest of its samples.
    pub peak: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Series {
    pub node: String,
    /// It has no container id, since a series goes on through restarts.
    #[serde(flatten)]
    pub owner: Owner,
    pub volume: Option<String>,
    pub metric: Measure,
    /// At its last point.
    pub limit: Option<f64>,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy)]
struct Bucket {
    start: i64,
    end: i64,
    weighted: f64,
    peak: f64,
}

/// Keeps every sample until there are too many, and then joins them into ever longer steps.
#[derive(Default)]
pub(crate) struct Thinned {
    buckets: Vec<Bucket>,
    /// A bucket takes samples until it is this long.
    step_ms: i64,
    pub limit: Option<f64>,
}

impl Thinned {
    /// Samples on either side of a gap are never joined.
    fn push(&mut self, next: Bucket) {
        match self.buckets.last_mut() {
            Some(last) if last.end == next.start && next.end - last.start <= self.step_ms => {
                *last = Bucket {
                    start: last.start,
                    end: next.end,
                    weighted: last.weighted + next.weighted,
                    peak: last.peak.max(next.peak),
                };
            }
            _ => self.buckets.push(next),
        }
    }

    pub fn add(&mut self, reading: Reading, value: f64, max_points: usize) {
        let (start, end) = (reading.tick.start, reading.tick.end);
        self.push(Bucket { start, end, weighted: value * reading.tick.milliseconds(), peak: value });
        let length = self.buckets.first().map_or(0, |first| end - first.start);
        if self.buckets.len() > max_points && self.step_ms < length {
            // A little over, so that two samples with some jitter still fit.
            self.step_ms = (2 * self.step_ms).max((end - start) * 9 / 4);
            std::mem::take(&mut self.buckets).into_iter().for_each(|bucket| self.push(bucket));
        }
    }

    pub fn points(&self) -> Vec<Point> {
        let rounded = |value: f64| (value * 1e4).round() / 1e4;
        let point = |bucket: &Bucket| {
            let length = (bucket.end - bucket.start) as f64;
            Point {
                time: timestamp(bucket.end),
                seconds: length / 1000.0,
                value: rounded(bucket.weighted / length),
                peak: rounded(bucket.peak),
            }
        };
        self.buckets.iter().map(point).collect()
    }
}
