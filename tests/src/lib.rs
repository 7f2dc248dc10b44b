//! The harness for end-to-end tests and benchmarks. `docs/testing.md` says how to run them.

pub mod crowd;
pub mod injector;
mod lab;
pub mod packets;
mod relay;
mod run;
pub mod scale;
pub mod scripted;
pub mod server;
mod terminal;
mod turn;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use lab::{AGENT_IMAGE, AGENT_PROCESS, BUSYBOX, DISTROLESS, Lab, Undo};
pub use relay::Relay;
pub use run::{Outcome, Run, Running, nodescope, program};
pub use terminal::Terminal;

/// How long anything may take before a test fails. It catches hangs, and is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A size that `make soak` raises.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Polls until `condition` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// The worker for tests that can choose theirs.
pub fn chosen_node() -> u8 {
    std::env::var("LAB_NODE").map_or(1, |number| number.parse().unwrap())
}

fn is_emulated() -> bool {
    chosen_node() == 9
}

/// Bytes that do not compress. The same seed gives the same bytes.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
