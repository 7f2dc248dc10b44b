//! The few things that the profiler cannot do in safe Rust.

pub mod mapped_file;
pub mod perf_event;
pub mod ptrace;
