//! Reaps and ends this process's descendants. As a subreaper it inherits every orphan among them.

use std::{
    fs, io, thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait},
};

const POLL: Duration = Duration::from_millis(2);
/// A process in uninterruptible sleep outlives SIGKILL, and is not waited for past this.
const KILL_PATIENCE: Duration = Duration::from_secs(3);

pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// A wait status as a shell reports it.
pub fn shell_status(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX)
}

/// Reaps every child that has ended. Returns whether none is left.
pub fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => ended(pid, status),
            Ok(None) => return false,
            Err(Errno::INTR) => {}
            Err(_) => return true,
        }
    }
}

fn children() -> Vec<Pid> {
    let parse = |pid: &str| Pid::from_raw(pid.parse().ok()?);
    if let Ok(list) = fs::read_to_string("/proc/thread-self/children") {
        return list.split_whitespace().filter_map(parse).collect();
    }
    // Not every kernel has that file.
    let child = |entry: io::Result<fs::DirEntry>| {
        let stat = fs::read(entry.ok()?.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        parse(stat.split_once(' ')?.0).filter(|_| parse(parent) == Some(getpid()))
    };
    fs::read_dir("/proc").into_iter().flatten().filter_map(child).collect()
}

/// Only direct children are signalled: their ids cannot be reused until this process reaps them.
pub fn signal_children(signal: Signal) {
    for child in children() {
        let _ = kill_process(child, signal);
    }
}

/// Gives the descendants `grace` to end by themselves, then kills them a generation at a time.
pub fn end_all(grace: Duration) {
    let start = Instant::now();
    while !reap(|_, _| {}) && start.elapsed() < grace + KILL_PATIENCE {
        if start.elapsed() >= grace {
            signal_children(Signal::KILL);
        }
        thread::sleep(POLL);
    }
}
