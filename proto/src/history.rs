//! Writes and reads the columns of a [`HistorySeries`].

use crate::v1::{HistoryColumn, HistoryPod, HistorySeries, HistorySubject, Metric};

/// Where a node keeps its history, unless the agent's `--history-folder` says otherwise.
pub const DEFAULT_FOLDER: &str = "/var/lib/nodescope/history";
/// Every metric's number is below this.
pub const METRICS: usize = 32;
/// What a column has where there is no value.
pub const NO_VALUE: i64 = -1;

/// The values of one series at one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row(pub [i64; METRICS]);

impl Default for Row {
    fn default() -> Self {
        Self([NO_VALUE; METRICS])
    }
}

impl Row {
    pub fn get(&self, metric: Metric) -> Option<u64> {
        self.0[metric as usize].try_into().ok()
    }

    pub fn set(&mut self, metric: Metric, value: impl Into<Option<u64>>) {
        self.0[metric as usize] = value.into().and_then(|value| value.try_into().ok()).unwrap_or(NO_VALUE);
    }

    /// Whether the subject did not exist, or was not sampled.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|value| *value < 0)
    }
}

/// Builds a column from its values, in the order of their ticks.
pub struct ColumnWriter {
    pub column: HistoryColumn,
    tick: u32,
    value: i64,
}

impl ColumnWriter {
    pub fn new(metric: i32) -> Self {
        Self { column: HistoryColumn { metric, ..Default::default() }, tick: 0, value: NO_VALUE }
    }

    pub fn set(&mut self, tick: u32, value: i64) {
        if value != self.value {
            self.column.steps.push(tick.saturating_sub(self.tick));
            self.column.deltas.push(value.wrapping_sub(self.value));
            (self.tick, self.value) = (tick, value);
        }
    }
}

impl HistorySeries {
    /// Its row at tick 0, at tick 1, and so on without end. Metrics that only a newer agent knows are left out.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let known = self.columns.iter().filter(|column| (1..METRICS as i32).contains(&column.metric));
        // For each column, how many changes have been applied, and the tick of the last.
        let mut cursors = Vec::from_iter(known.take(METRICS).map(|column| (column, 0, 0u64)));
        let mut row = Row::default();
        (0..).map(move |tick| {
            for (column, applied, last_tick) in &mut cursors {
                while let Some((step, delta)) = column.steps.get(*applied).zip(column.deltas.get(*applied))
                    && *last_tick + u64::from(*step) <= tick
                {
                    let value = &mut row.0[column.metric as usize];
                    *value = value.wrapping_add(*delta);
                    (*applied, *last_tick) = (*applied + 1, *last_tick + u64::from(*step));
                }
            }
            row
        })
    }
}

impl HistorySubject {
    /// Whether it is a whole pod or node.
    pub fn is_whole(&self) -> bool {
        self.container.is_empty() && self.volume.is_empty() && self.process.is_none()
    }
}

impl HistoryPod {
    pub fn is_node(&self) -> bool {
        self.uid.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_columns() {
        fuzz([b"\0\0\x05\x05\xff\x07"]).bytes(|bytes| {
            let values = Vec::from_iter(bytes.iter().map(|byte| i64::from(byte.cast_signed()).pow(7).max(NO_VALUE)));
            let mut writer = ColumnWriter::new(Metric::Pids.into());
            (0..).zip(&values).for_each(|(tick, value)| writer.set(tick, *value));
            let series = HistorySeries { subject: None, columns: vec![writer.column] };
            let read = series.rows().take(values.len()).map(|row| row.0[Metric::Pids as usize]);
            assert_eq!(Vec::from_iter(read), values);
        });
    }
}
