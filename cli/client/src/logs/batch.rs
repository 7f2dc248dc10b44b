//! Lines on their way through the merge by time.

use std::sync::Arc;

use nodescope_proto::v1::LogLine;
use tokio::sync::OwnedSemaphorePermit;

use crate::follow::{LiveBatch, Timed};

/// Consecutive lines of one log.
#[derive(Clone, Debug)]
pub struct Lines {
    /// The node that has the log.
    pub node: String,
    /// Each is whole, unless it is longer than [`MAX_LINE_BYTES`](super::MAX_LINE_BYTES) and so `partial`.
    pub lines: Vec<LogLine>,
    /// Whether lines have been lost or split. A notice says which. The reader must count this as a failure, since
    /// the stream may be cancelled before the target fails.
    pub is_incomplete: bool,
}

pub struct TimedLines {
    pub lines: Lines,
    /// One for each line, and never falling: a line with no time, or an earlier one, takes that of the line before it.
    pub times: Vec<u64>,
    pub is_caught_up: bool,
    /// Its log is read no further ahead than its credit allows, and gets this back once these lines are released.
    pub credit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Timed for TimedLines {
    fn first_time(&self) -> Option<u64> {
        self.times.first().copied()
    }

    fn last_time(&self) -> Option<u64> {
        self.times.last().copied()
    }

    fn split_until(&mut self, time: u64) -> Self {
        let count = self.times.partition_point(|other| *other <= time);
        let lines = self.lines.lines.drain(..count).collect();
        Self {
            lines: Lines { node: self.lines.node.clone(), lines, is_incomplete: self.lines.is_incomplete },
            times: self.times.drain(..count).collect(),
            is_caught_up: self.is_caught_up,
            credit: self.credit.clone(),
        }
    }
}

impl LiveBatch for TimedLines {
    fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }
}
