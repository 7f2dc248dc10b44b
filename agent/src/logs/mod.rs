//! Reads the logs of a node and of its containers, with no help from the kubelet.

pub mod container;
pub mod file;
mod follow;
pub mod journal;
pub mod kernel;

use std::time::Duration;

use jiff::Timestamp;
use nodescope_proto::v1::LogRange;

use crate::fault::{Kind, Result};

const MAX_TAIL: u32 = 100_000;
/// A longer line comes as several.
const MAX_LINE_BYTES: usize = 256 << 10;
/// How often a log is looked at while following it.
const POLL: Duration = Duration::from_millis(100);

/// Which lines to read.
#[derive(Clone, Copy, Default)]
pub struct Range {
    since: Option<Timestamp>,
    tail: Option<usize>,
    follow: bool,
}

impl Range {
    pub fn new(range: Option<LogRange>) -> Result<Self> {
        let LogRange { since_unix_ms, tail, follow } = range.unwrap_or_default();
        if tail > Some(MAX_TAIL) {
            return Err(Kind::Invalid
                .because(format!("a tail can be at most {MAX_TAIL} lines"))
                .hint("leave it out to get all"));
        }
        let since = since_unix_ms.map(Timestamp::from_millisecond).transpose();
        let since = since.map_err(|_| Kind::Invalid.because("the start time is out of range"))?;
        Ok(Self { since, tail: tail.map(|tail| tail as usize), follow })
    }

    fn includes(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since)
    }
}

#[cfg(test)]
mod tests;
