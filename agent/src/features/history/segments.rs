//! Decides where one segment ends and the next begins, and appends to the store.

use std::sync::Arc;

use nodescope_proto::{
    history::Row,
    v1::{HistorySegment, HistoryTick, history_event::Detail},
};

use super::{
    clock::MonotonicMs,
    note::Note,
    store::{
        Store,
        journal::{Encoder, Series},
        order::CLOCK_TOLERANCE_MS,
    },
};
use crate::{
    heap,
    linux::{machine, process},
};

const SEGMENT_MS: i64 = 10 * 60 * 1000;
/// The encoder keeps each series of a segment, so heavy churn ends one early.
const MAX_SERIES: usize = 6000;

/// One sample of everything.
pub struct Sample {
    pub time: MonotonicMs,
    /// The time since the one before.
    pub length_ms: u32,
    pub has_kernel_events: bool,
    pub has_lost_events: bool,
    pub rows: Vec<(Arc<Series>, Row)>,
}

pub struct Segments {
    store: Arc<Store>,
    encoder: Encoder,
    run: u32,
    boot_id: String,
    /// What turns a moment into the wall clock's time. It changes only when that is stepped.
    wall_offset: i64,
    /// What turns one into the time since the boot, which also counts time in suspend.
    uptime_offset: i64,
    start: MonotonicMs,
    last_sample: MonotonicMs,
}

impl Segments {
    pub fn new(store: Arc<Store>, now: MonotonicMs, wall_offset: i64) -> Self {
        // An earlier run of the recorder in this process may have left one open.
        store.seal();
        let run = ring::rand::generate(&ring::rand::SystemRandom::new())
            .map_or(now as u32, |it| u32::from_le_bytes(it.expose()));
        Self {
            store,
            encoder: Encoder::default(),
            run,
            boot_id: machine::boot_id(),
            wall_offset,
            uptime_offset: process::uptime().as_millis() as i64 - now,
            start: now,
            last_sample: now,
        }
    }

    /// The next segment starts at the last sample, so that nothing lies between them.
    fn seal(&mut self) {
        self.store.seal();
        (self.encoder, self.start) = (Encoder::default(), self.last_sample);
        heap::release();
    }

    /// `wall_offset` is the clock's at present.
    pub fn append(&mut self, wall_offset: i64, sample: Option<Sample>, mut notes: Vec<Note>) {
        let step = wall_offset - self.wall_offset;
        if let Some(sample) = sample.as_ref().filter(|_| step.abs() > CLOCK_TOLERANCE_MS) {
            self.seal();
            self.wall_offset = wall_offset;
            notes.push(Note::of_node(sample.time, Detail::ClockStepMs(step)));
        }
        if sample.is_none() && notes.is_empty() {
            return;
        }
        let (ticks, rows) = sample.map_or(Default::default(), |sample| {
            self.last_sample = sample.time;
            let at_ms = (sample.time - self.start).try_into().unwrap_or(u32::MAX);
            let Sample { length_ms, has_kernel_events: kernel_events, has_lost_events: lost_events, rows, .. } = sample;
            (vec![HistoryTick { at_ms, length_ms, kernel_events, lost_events }], rows)
        });
        let segment = HistorySegment {
            start_ms: self.start + self.wall_offset,
            length_ms: (self.last_sample - self.start).try_into().unwrap_or(u32::MAX),
            run: self.run,
            boot_id: self.boot_id.clone(),
            uptime_ms: self.start + self.uptime_offset,
            ticks,
            damage: None,
        };
        let event = |mut note: Note| {
            note.event.at_ms = note.time - self.start;
            (note.pod, note.event)
        };
        let events = notes.into_iter().map(event).collect();
        self.store.append(&self.encoder.entry(segment, &rows, events));
        let is_full = self.last_sample - self.start >= SEGMENT_MS
            || self.encoder.series_count() > MAX_SERIES.max(2 * rows.len())
            || self.store.is_journal_full();
        // A segment is known by its start, so one with no sample cannot end.
        if is_full && !rows.is_empty() {
            self.seal();
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_proto::v1::Metric;

    use super::*;
    use crate::{
        features::history::store::{Settings, reader::PodFilter},
        linux::host::Host,
    };

    #[test]
    fn samples_stay_in_order_and_adjoin_across_a_clock_that_is_stepped_back() {
        const HOUR: i64 = 3_600_000;
        let settings = Settings { folder: "/nonexistent".into(), max_bytes: 1 << 20, min_free_percent: 0 };
        let store = Arc::new(Store::new(Host::Here, settings));
        let series = Arc::new(Series { pod: Arc::default(), subject: Default::default() });
        let mut segments = Segments::new(store.clone(), 0, 10 * HOUR);
        for number in 1..=300 {
            let mut row = Row::default();
            row.set(Metric::Pids, number as u64);
            let sample = Sample {
                time: number * 5000,
                length_ms: 5000,
                has_kernel_events: true,
                has_lost_events: false,
                rows: vec![(series.clone(), row)],
            };
            segments.append(if number < 200 { 10 * HOUR } else { 9 * HOUR }, Some(sample), Vec::new());
        }
        let (mut samples, mut steps) = (Vec::new(), Vec::new());
        for stored in store.segments(9 * HOUR + 300 * 5000) {
            let (segment, mut chunks) = stored.read(&(Arc::new(|_: &_| true) as PodFilter));
            let chunk = chunks.next().unwrap();
            let rows = segment.ticks.iter().zip(chunk.series[0].rows());
            samples.extend(rows.map(|(tick, row)| (segment.start_ms + i64::from(tick.at_ms), row.get(Metric::Pids))));
            steps.extend(chunk.events.into_iter().filter_map(|event| event.detail));
        }
        assert_eq!(samples, Vec::from_iter((1..=300).map(|number| (9 * HOUR + number * 5000, Some(number as u64)))));
        assert_eq!(steps, [Detail::ClockStepMs(-HOUR)]);
    }
}
