//! Which time a node has recorded, and why it has not recorded the rest.

use jiff::Timestamp;
use nodescope_proto::v1::{HistorySegment, HistorySource};
use serde::Serialize;

use crate::{
    item::{Item, Kind},
    window::{Tick, Window, timestamp},
    words,
};

/// The newest sample may be this much overdue without its time being a gap.
pub(crate) const GRACE_MS: i64 = 5000;
/// Anything shorter is rounding.
const MIN_GAP_MS: i64 = 100;
/// The kernel programs take a moment to load.
const MIN_SAMPLES_ONLY_MS: i64 = 10_000;

/// A span that a node has recorded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Covered {
    pub node: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// False if it has only samples, and the starts and ends of containers.
    pub kernel_events: bool,
}

struct Stretch {
    time: Tick,
    run: u32,
    boot_id: String,
}

#[derive(Default)]
pub(crate) struct Coverage {
    stretches: Vec<Stretch>,
    /// The spans of segments that cannot all be read, and why.
    damaged: Vec<(i64, i64, String)>,
    /// Spans that have their samples, and may lack events.
    incomplete: Vec<Item>,
    pub clock_steps: Vec<i64>,
}

impl Coverage {
    /// `has_damaged_chunk` says that a pod which was asked for cannot be read.
    pub fn add(&mut self, segment: &HistorySegment, ticks: &[Tick], has_damaged_chunk: bool) {
        let damage = segment.damage.clone().or(has_damaged_chunk.then(|| "its stored data is damaged".into()));
        let end = segment.start_ms.saturating_add(segment.length_ms.into());
        self.damaged.extend(damage.map(|why| (segment.start_ms, end, why)));
        let lacking = |from, to, why| {
            let summary = format!("some events may be missing: {why}");
            Item { repeat_key: Some(summary.clone()), ..Item::new(Kind::Gap, from, to, summary) }
        };
        let damage = segment.damage.as_deref().filter(|_| !ticks.is_empty());
        self.incomplete.extend(damage.map(|why| lacking(segment.start_ms, end, why)));
        for tick in ticks.iter().filter(|_| !has_damaged_chunk) {
            if tick.has_lost_events {
                self.incomplete.push(lacking(tick.start, tick.end, "the node had too many to keep"));
            }
            match self.stretches.last_mut() {
                Some(Stretch { time, run, .. })
                    if (time.end - tick.start).abs() < MIN_GAP_MS
                        && (time.has_kernel_events, *run) == (tick.has_kernel_events, segment.run) =>
                {
                    time.end = tick.end;
                }
                _ => self.stretches.push(Stretch { time: *tick, run: segment.run, boot_id: segment.boot_id.clone() }),
            }
        }
    }

    /// The end of the newest sample.
    pub fn end(&self) -> Option<i64> {
        self.stretches.last().map(|stretch| stretch.time.end)
    }

    /// Whether samples begin within `tolerance_ms` before this time, with none just before them.
    pub fn begins_at(&self, time: i64, tolerance_ms: i64) -> bool {
        let index = self.stretches.partition_point(|stretch| stretch.time.start <= time).saturating_sub(1);
        self.stretches.get(index).is_some_and(|it| time - it.time.start <= tolerance_ms) && !self.adjoins_earlier(index)
    }

    /// Whether samples end at this time, with none just after them.
    pub fn ends_at(&self, time: i64) -> bool {
        let index = self.stretches.partition_point(|stretch| stretch.time.end < time);
        self.stretches.get(index).is_some_and(|it| it.time.end == time) && !self.adjoins_earlier(index + 1)
    }

    fn adjoins_earlier(&self, index: usize) -> bool {
        let pair = index.checked_sub(1).and_then(|earlier| self.stretches.get(earlier..=index));
        matches!(pair, Some([earlier, next]) if next.time.start - earlier.time.end < MIN_GAP_MS)
    }

    fn why_not(&self, from: i64, to: i64, around: [Option<&Stretch>; 2], source: &HistorySource) -> String {
        if let Some((_, _, why)) = self.damaged.iter().find(|(start, end, _)| *start < to && *end > from) {
            return why.clone();
        }
        let was_stepped = self.clock_steps.iter().any(|time| (to..to + 70_000).contains(time));
        match around {
            [None, None] if source.interval_ms == 0 => "the node's agent does not record history",
            [None, _] => "the node's history does not go back so far",
            [Some(_), None] if source.interval_ms == 0 => "the node's agent no longer records history",
            [Some(before), Some(after)] if before.boot_id != after.boot_id => "the node was down, and has booted again",
            [Some(before), Some(after)] if before.run != after.run => "the agent was not running",
            _ if was_stepped => "the node's clock jumped over it",
            _ => "the recorder was held up, or could not write to its disk",
        }
        .into()
    }

    /// The recorded spans within the window, and an item for each gap.
    pub fn finish(&self, window: Window, source: &HistorySource) -> (Vec<Covered>, Vec<Item>) {
        let (since, until) = (window.since.as_millisecond(), window.until.as_millisecond().min(source.now_ms));
        let mut covered = Vec::new();
        let mut gaps = Vec::from_iter(self.incomplete.iter().filter(|it| window.overlaps(it.time, it.until)).cloned());
        let stretches = || self.stretches.iter().map(Some);
        for (before, after) in [None].into_iter().chain(stretches()).zip(stretches().chain([None])) {
            let from = before.map_or(since, |it| it.time.end.max(since));
            let to = after.map_or(until, |it| it.time.start.min(until));
            let is_only_unsampled_yet = after.is_none()
                && before.is_some_and(|it| {
                    source.interval_ms > 0
                        && source.now_ms.saturating_sub(it.time.end) <= i64::from(source.interval_ms) + GRACE_MS
                });
            if to.saturating_sub(from) >= MIN_GAP_MS && !is_only_unsampled_yet {
                let why = self.why_not(from, to, [before, after], source);
                gaps.push(Item::new(
                    Kind::Gap,
                    from,
                    to,
                    format!("not recorded for {}: {why}", words::duration((to - from) as u64)),
                ));
            }
            let Some(Stretch { time, .. }) = after.filter(|it| it.time.end >= since && it.time.start <= until) else {
                continue;
            };
            let (from, to) = (time.start.max(since), time.end.min(until));
            covered.push(Covered {
                node: source.node.clone(),
                since: timestamp(from),
                until: timestamp(to),
                kernel_events: time.has_kernel_events,
            });
            if !time.has_kernel_events && time.end - time.start >= MIN_SAMPLES_ONLY_MS {
                let summary = "signals, deaths of children and network failures were not recorded: the kernel programs did not run";
                gaps.push(Item::new(Kind::Gap, from, to, summary));
            }
        }
        (covered, gaps)
    }
}
