//! The small charts above a timeline: one line of bars for each figure.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use nodescope_client::history::{Covered, Measure, Series, words};
use nodescope_proto::units::bytes;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
pub const NOT_RECORDED: char = '?';

/// The time that the charts span, cut into columns.
pub struct Axis {
    pub from: Timestamp,
    pub to: Timestamp,
    columns: usize,
    /// By node and column, whether some of that time was recorded.
    is_recorded: HashMap<String, Vec<bool>>,
}

struct Figure {
    title: &'static str,
    /// Those that are added up.
    measures: &'static [Measure],
    amount: fn(f64) -> String,
    /// A full bar stands for at least this much, so that noise stays flat.
    least_scale: f64,
}

const FIGURES: [Figure; 5] = [
    Figure { title: "cpu", measures: &[Measure::CpuCores], amount: words::cores, least_scale: 0.02 },
    Figure {
        title: "throttled",
        measures: &[Measure::ThrottledPercent],
        amount: |it| format!("{it:.0}%"),
        least_scale: 100.0,
    },
    Figure { title: "memory", measures: &[Measure::MemoryBytes], amount: |it| bytes(it as u64), least_scale: 1.0 },
    Figure {
        title: "disk",
        measures: &[Measure::ReadBytesPerSecond, Measure::WriteBytesPerSecond],
        amount: |it| format!("{}/s", bytes(it as u64)),
        least_scale: 65_536.0,
    },
    Figure {
        title: "network",
        measures: &[Measure::ReceivedBytesPerSecond, Measure::SentBytesPerSecond],
        amount: |it| format!("{}/s", bytes(it as u64)),
        least_scale: 4096.0,
    },
];

fn span_of(point: &nodescope_client::history::Point) -> (i64, i64) {
    let end = point.time.as_millisecond();
    (end - (point.seconds * 1000.0).round() as i64, end)
}

impl Axis {
    /// From the first sample to the last. `None` if there is none.
    pub fn new(series: &[Series], coverage: &[Covered], columns: usize) -> Option<Self> {
        let spans = || series.iter().flat_map(|series| &series.points).map(span_of);
        let from = Timestamp::from_millisecond(spans().map(|(start, _)| start).min()?).ok()?;
        let to = Timestamp::from_millisecond(spans().map(|(_, end)| end).max()?).ok()?;
        // The first and the last sample reach out of the time that was asked for.
        let from = from.max(coverage.iter().map(|covered| covered.since).min()?);
        let to = to.min(coverage.iter().map(|covered| covered.until).max()?);
        let mut axis = Self { from, to, columns, is_recorded: HashMap::new() };
        for covered in coverage {
            let recorded = axis.columns_of((covered.since.as_millisecond(), covered.until.as_millisecond()));
            axis.is_recorded.entry(covered.node.clone()).or_insert_with(|| vec![false; columns])[recorded].fill(true);
        }
        Some(axis)
    }

    /// Those whose middle it covers, or for a span too short for that the one that it lies in.
    fn columns_of(&self, (start, end): (i64, i64)) -> std::ops::Range<usize> {
        let length = (self.to.as_millisecond() - self.from.as_millisecond()).max(1) as f64;
        let place = |time: i64| (time - self.from.as_millisecond()) as f64 / length * self.columns as f64;
        let (first, past) = (place(start).round() as usize, place(end).round() as usize);
        let middle = place(start / 2 + end / 2);
        match first < past {
            true => first.min(self.columns)..past.min(self.columns),
            false if (0.0..self.columns as f64).contains(&middle) => middle as usize..middle as usize + 1,
            false => 0..0,
        }
    }

    /// For each column, the peaks of the series added up. Throttling, being a share, is the highest of them.
    fn values(&self, series: &[&Series]) -> Vec<Option<f64>> {
        let mut totals = vec![None; self.columns];
        for series in series {
            let mut peaks = vec![None; self.columns];
            for point in &series.points {
                self.columns_of(span_of(point))
                    .for_each(|at| peaks[at] = Some(point.peak.max(peaks[at].unwrap_or(0.0))));
            }
            let join = if series.metric == Measure::ThrottledPercent { f64::max } else { |one, other| one + other };
            for (total, peak) in totals.iter_mut().zip(peaks) {
                *total = total.iter().copied().chain(peak).reduce(join);
            }
        }
        totals
    }

    /// A line for each figure that `series` have. A limit is shown only for one series, and is then the full bar.
    pub fn lines(&self, series: &[&Series]) -> Vec<String> {
        let nodes = BTreeSet::from_iter(series.iter().map(|series| &series.node));
        let is_recorded =
            |column: usize| nodes.iter().all(|node| self.is_recorded.get(*node).is_some_and(|it| it[column]));
        let line = |figure: &Figure| {
            let own = Vec::from_iter(series.iter().copied().filter(|series| figure.measures.contains(&series.metric)));
            let values = self.values(&own);
            let peak = values.iter().flatten().copied().reduce(f64::max)?;
            let limit = if let [only] = own[..] { only.limit } else { None };
            let scale = limit.unwrap_or(figure.least_scale).max(peak).max(f64::MIN_POSITIVE);
            let bar = |(column, value): (usize, &Option<f64>)| match value {
                Some(value) => BARS[((value / scale * 7.0).round() as usize).min(7)],
                None if is_recorded(column) => ' ',
                None => NOT_RECORDED,
            };
            let bars = String::from_iter(values.iter().enumerate().map(bar));
            let of = limit.map(|limit| format!(" of {}", (figure.amount)(limit))).unwrap_or_default();
            Some(format!("  {:9} {bars}  peak {}{of}", figure.title, (figure.amount)(peak)))
        };
        FIGURES.iter().filter_map(line).collect()
    }

    /// The times at both ends.
    pub fn labels(&self) -> String {
        let (from, to) = (words::clock(self.from), words::clock(self.to));
        format!("  {:9} {from}{to:>width$}", "", width = self.columns.saturating_sub(from.len()))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_client::history::Point;

    use super::*;

    #[test]
    fn idle_time_a_stopped_container_and_a_gap_each_look_different() {
        let time = |seconds| Timestamp::from_second(seconds).unwrap();
        let points = [(10, 0.0), (20, 0.5), (50, 0.25)].map(|(end, value)| Point {
            time: time(end),
            seconds: 10.0,
            value,
            peak: value,
        });
        let series = [Series {
            node: "n".into(),
            owner: Default::default(),
            volume: None,
            metric: Measure::CpuCores,
            limit: Some(0.5),
            points: points.into(),
        }];
        let coverage = [(0, 30), (40, 50)].map(|(since, until)| Covered {
            node: "n".into(),
            since: time(since),
            until: time(until),
            kernel_events: true,
        });
        let axis = Axis::new(&series, &coverage, 10).unwrap();
        assert_eq!(axis.lines(&[&series[0]]), ["  cpu       ▁▁██  ??▅▅  peak 500m of 500m"]);
    }
}
