//! The recorder keeps its times on the monotonic clock, which the kernel programs use too, and which never steps.

use jiff::Timestamp;

use crate::linux::bpf::tracer;

/// Milliseconds on the monotonic clock.
pub type MonotonicMs = i64;

pub fn from_kernel(nanoseconds: u64) -> MonotonicMs {
    (nanoseconds / 1_000_000) as MonotonicMs
}

pub fn now() -> MonotonicMs {
    from_kernel(tracer::now())
}

/// What turns a moment into milliseconds since 1970, by the wall clock as it is now.
pub fn wall_offset() -> i64 {
    Timestamp::now().as_millisecond() - now()
}

/// The moment of a time that the runtime gives in nanoseconds since 1970. None is in the future.
pub fn from_wall(nanoseconds: i64) -> MonotonicMs {
    (nanoseconds / 1_000_000 - wall_offset()).min(now())
}
