//! Turns samples and events into the entries of a journal, and a journal into a segment.
//!
//! An entry has only what has changed, and has it again the next time. So each is small, and any one can be lost.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use nodescope_proto::{
    history::{ColumnWriter, METRICS, Row},
    v1::{
        HistoryChunk, HistoryEvent, HistoryPod, HistorySegment, HistorySeries, HistorySubject, JournalEntry,
        JournalEvent, JournalSeries,
    },
};

use super::frame;

/// A key has room for this many metrics.
const KEYS_PER_SERIES: i64 = 64;
/// How many entries repeat a definition.
const COPIES: u8 = 2;

/// Something that is sampled. It is the same series for as long as it is the same allocation.
#[derive(Debug)]
pub struct Series {
    pub pod: Arc<HistoryPod>,
    pub subject: HistorySubject,
}

struct WrittenSeries {
    /// Keeps its address from passing to another.
    series: Arc<Series>,
    copies_due: u8,
    row: Row,
    /// The metrics that changed at the last tick, one bit for each.
    just_changed: u32,
}

/// Writes the entries of one segment.
#[derive(Default)]
pub struct Encoder {
    /// By UID: the pod's number, the pod, and how many more entries are to define it.
    pods: HashMap<String, (u32, Arc<HistoryPod>, u8)>,
    /// By number.
    series: Vec<WrittenSeries>,
    /// By the series' address.
    numbers: HashMap<usize, usize>,
}

impl Encoder {
    fn pod_number(&mut self, pod: &Arc<HistoryPod>) -> u32 {
        if pod.is_node() {
            return 0;
        }
        let next = self.pods.len() as u32 + 1;
        self.pods.entry(pod.uid.clone()).or_insert_with(|| (next, pod.clone(), COPIES)).0
    }

    fn add_rows(&mut self, entry: &mut JournalEntry, rows: &[(Arc<Series>, Row)]) {
        let mut by_number = HashMap::with_capacity(rows.len());
        for (series, row) in rows {
            let number = *self.numbers.entry(Arc::as_ptr(series) as usize).or_insert_with(|| {
                let written =
                    WrittenSeries { series: series.clone(), copies_due: COPIES, row: Row::default(), just_changed: 0 };
                self.series.push(written);
                self.series.len() - 1
            });
            by_number.insert(number, row);
        }
        let mut last_key = 0;
        for number in 0..self.series.len() {
            let written = &mut self.series[number];
            let row = by_number.get(&number).map_or(Row::default(), |row| **row);
            let changed = (0..METRICS).filter(|&at| row.0[at] != written.row.0[at]).map(|at| 1 << at).sum::<u32>();
            for metric in (0..METRICS).filter(|metric| (changed | written.just_changed) >> metric & 1 == 1) {
                let key = number as i64 * KEYS_PER_SERIES + metric as i64;
                entry.keys.push(key - std::mem::replace(&mut last_key, key));
                entry.values.push(row.0[metric]);
            }
            (written.row, written.just_changed) = (row, changed);
            if written.copies_due > 0 {
                written.copies_due -= 1;
                let series = written.series.clone();
                let definition =
                    JournalSeries { pod: self.pod_number(&series.pod), subject: Some(series.subject.clone()) };
                entry.series.insert(number as u32, definition);
            }
        }
    }

    /// `rows` are all that exist at the tick of `segment`, if that has one.
    pub fn entry(
        &mut self,
        segment: HistorySegment,
        rows: &[(Arc<Series>, Row)],
        events: Vec<(Arc<HistoryPod>, HistoryEvent)>,
    ) -> JournalEntry {
        let mut entry = JournalEntry::default();
        if !segment.ticks.is_empty() {
            self.add_rows(&mut entry, rows);
        }
        entry.segment = Some(segment);
        for (pod, event) in events {
            entry.events.push(JournalEvent { pod: self.pod_number(&pod), event: Some(event) });
        }
        for (number, pod, copies_due) in self.pods.values_mut().filter(|(_, _, copies_due)| *copies_due > 0) {
            *copies_due -= 1;
            entry.pods.insert(*number, HistoryPod::clone(pod));
        }
        entry
    }

    /// Series that have ended stay until the segment does.
    pub fn series_count(&self) -> usize {
        self.series.len()
    }
}

/// Reads the frames of a journal, and keeps the chunks of the wanted pods. `None` if no frame is whole.
pub fn replay<'a>(
    frames: impl IntoIterator<Item = &'a [u8]>,
    is_wanted: impl Fn(&HistoryPod) -> bool,
) -> Option<(HistorySegment, Vec<HistoryChunk>)> {
    let mut segment = None::<HistorySegment>;
    let mut chunks = BTreeMap::new();
    let mut series = BTreeMap::<u32, (JournalSeries, Vec<ColumnWriter>)>::new();
    for entry in frames.into_iter().filter_map(frame::decode::<JournalEntry>) {
        let Some(mut latest) = entry.segment else { continue };
        let earlier_ticks = segment.take().map(|segment| segment.ticks).unwrap_or_default();
        let tick = earlier_ticks.len() as u32;
        latest.ticks.splice(..0, earlier_ticks);
        segment = Some(latest);

        for (number, pod) in entry.pods.into_iter().chain([(0, HistoryPod::default())]) {
            if !chunks.contains_key(&number) && is_wanted(&pod) {
                chunks.insert(number, HistoryChunk { pod: Some(pod), ..Default::default() });
            }
        }
        for (number, definition) in entry.series.into_iter().filter(|(_, it)| chunks.contains_key(&it.pod)) {
            series.entry(number).or_insert((definition, Vec::new()));
        }
        let mut key = 0i64;
        for (step, value) in entry.keys.into_iter().zip(entry.values) {
            key = key.wrapping_add(step);
            let Some((_, columns)) = series.get_mut(&((key / KEYS_PER_SERIES) as u32)) else { continue };
            let metric = (key % KEYS_PER_SERIES) as i32;
            let index = columns.iter().position(|writer| writer.column.metric == metric).unwrap_or_else(|| {
                columns.push(ColumnWriter::new(metric));
                columns.len() - 1
            });
            columns[index].set(tick, value);
        }
        for JournalEvent { pod, event } in entry.events {
            chunks.entry(pod).and_modify(|chunk: &mut HistoryChunk| chunk.events.extend(event));
        }
    }
    for (JournalSeries { pod, subject }, columns) in series.into_values() {
        let columns = columns.into_iter().map(|writer| writer.column).collect();
        chunks.entry(pod).and_modify(|chunk| chunk.series.push(HistorySeries { subject, columns }));
    }
    Some((segment?, chunks.into_values().collect()))
}
