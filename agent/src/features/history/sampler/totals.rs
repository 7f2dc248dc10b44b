//! Turns counters that only rise into the amounts within each tick.

use nodescope_proto::{
    history::{METRICS, Row},
    v1::Metric,
};

use crate::linux::machine::Traffic;

pub const WAITS: [Metric; 3] = [Metric::CpuWaitMs, Metric::MemoryWaitMs, Metric::IoWaitMs];

/// Each counter as it was last read, in its metric's unit. So what rounding cuts off is in the next amount.
#[derive(Default)]
pub struct Totals(Row);

impl Totals {
    /// For something that has been made since the last tick.
    pub fn from_zero() -> Self {
        Self(Row([0; METRICS]))
    }

    /// Sets a metric to what its counter has risen by. It has no value if that is not known.
    pub fn advance(&mut self, row: &mut Row, metric: Metric, total: Option<u64>) {
        row.set(metric, total.zip(self.0.get(metric)).and_then(|(now, earlier)| now.checked_sub(earlier)));
        self.0.set(metric, total);
    }

    pub fn advance_io(&mut self, row: &mut Row, bytes: [Option<u64>; 2]) {
        for (metric, bytes) in [Metric::ReadKib, Metric::WrittenKib].into_iter().zip(bytes) {
            self.advance(row, metric, kib(bytes));
        }
    }

    pub fn advance_traffic(&mut self, row: &mut Row, traffic: Option<Traffic>) {
        self.advance(row, Metric::ReceivedBytes, traffic.map(|it| it.received_bytes));
        self.advance(row, Metric::SentBytes, traffic.map(|it| it.sent_bytes));
        self.advance(row, Metric::NetworkErrors, traffic.map(|it| it.errors));
    }
}

pub fn kib(bytes: Option<u64>) -> Option<u64> {
    bytes.map(|bytes| bytes / 1024)
}

pub fn milliseconds(microseconds: Option<u64>) -> Option<u64> {
    microseconds.map(|microseconds| microseconds / 1000)
}

pub fn millicores(cores: Option<f64>) -> Option<u64> {
    cores.map(|cores| (cores * 1000.0).round() as u64)
}
