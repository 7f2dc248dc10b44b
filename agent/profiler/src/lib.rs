//! The profiler: the helper process that does the work of `profile`, `stacks` and `dump`.
//!
//! It parses a target's programs and memory, which may be hostile. So the agent starts one for each call, with bounded
//! memory, and only its [messages](messages) reach the agent. It knows processes and cgroups, and nothing of pods.
//!
//! From the bottom up: `sys`; `target`, which reads one process; `unwind`, `python`, `java` and `kernel`, which each
//! find one kind of frame; `stack`, which joins those; and the three jobs, in `threads`, `sampling` and `core_file`.

mod core_file;
mod java;
mod kernel;
pub mod messages;
mod names;
mod output;
mod pause;
mod perf_map;
mod python;
mod sampling;
mod site;
mod stack;
#[allow(unsafe_code)]
mod sys;
mod target;
mod threads;
mod unwind;

use std::{
    io,
    io::Read,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use nix::sys::resource::{Resource, setrlimit};

use crate::messages::{Job, Report, Task};

/// The most that it may allocate. The kernel's sample buffers and the pages of mapped files come on top.
pub const MAX_HEAP_BYTES: u64 = 144 << 20;

/// Reads the job, which is the first thing on standard input.
fn receive_job() -> io::Result<Job> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let mut body = Vec::new();
    io::stdin().take(u32::from_be_bytes(length).into()).read_to_end(&mut body)?;
    Ok(prost::Message::decode(&body[..])?)
}

/// Reads a job from standard input, does it, and reports on standard output. Any further input ends a profile.
///
/// If standard input closes, the agent has gone or given up. Then the process exits at once, which lets every paused
/// thread go on.
pub fn run() -> io::Result<()> {
    static SHOULD_STOP: AtomicBool = AtomicBool::new(false);
    setrlimit(Resource::RLIMIT_DATA, MAX_HEAP_BYTES, MAX_HEAP_BYTES)?;
    // Its memory holds the target's, so a crash must leave no core on the node.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    if nix::unistd::geteuid().is_root() {
        // A handler that the kernel pipes cores to ignores that limit. Another user could no longer read its own /proc.
        nix::sys::prctl::set_dumpable(false)?;
    }
    sys::mapped_file::survive_truncation()?;
    let job = receive_job()?;
    std::thread::Builder::new().spawn(|| {
        while matches!(io::stdin().read(&mut [0]), Ok(1)) {
            SHOULD_STOP.store(true, Relaxed);
        }
        std::process::exit(1);
    })?;
    let outcome = match job.task {
        Some(Task::Profile(job)) => sampling::run(&job, &SHOULD_STOP),
        Some(Task::Stacks(job)) => threads::run(&job),
        Some(Task::Dump(job)) => core_file::run(&job),
        None => Ok(()),
    };
    output::send(outcome.map_or_else(|error| Report::Failed(error.into()), Report::Done))
}
