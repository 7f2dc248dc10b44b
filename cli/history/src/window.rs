//! Stretches of time. Inside this crate a time is in milliseconds since 1970, as the agents send it.

use jiff::Timestamp;

/// A time that an agent has sent. One that no calendar has becomes the nearest that it has.
pub fn timestamp(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or(if milliseconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// The time that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Window {
    pub fn overlaps(&self, from: Timestamp, to: Timestamp) -> bool {
        from <= self.until && to >= self.since
    }
}

/// The time that one sample covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tick {
    pub start: i64,
    pub end: i64,
    pub has_kernel_events: bool,
    pub has_lost_events: bool,
}

impl Tick {
    pub fn all_of(segment: &nodescope_proto::v1::HistorySegment) -> Vec<Self> {
        let start = timestamp(segment.start_ms).as_millisecond();
        let tick = |tick: &nodescope_proto::v1::HistoryTick| {
            let end = start + i64::from(tick.at_ms);
            Self {
                start: end - i64::from(tick.length_ms.max(1)),
                end,
                has_kernel_events: tick.kernel_events,
                has_lost_events: tick.lost_events,
            }
        };
        segment.ticks.iter().map(tick).collect()
    }

    pub fn milliseconds(&self) -> f64 {
        (self.end - self.start) as f64
    }
}
