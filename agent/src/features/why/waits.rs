//! Finds what a process waits for, and who has that, from the system call that each thread is in. Nothing is paused.

use std::os::unix::fs::{FileExt, FileTypeExt};

use nix::libc;
use nodescope_proto::{
    json::from_bytes,
    v1::{OtherProcess, Wait, WaitKind},
};
use syscalls::Sysno;

use crate::{
    linux::{bpf::records::c_string, detached_io, proc_handle::ProcHandle, proc_text::numbers},
    pods::{environments, view::TargetView},
};

const MAX_THREADS: usize = 256;
const MAX_DESCRIPTORS: usize = 1024;
const PATH_BYTES: usize = 256;

/// A thread that waits, and how often it had been scheduled. If that is the same later, it has not run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WaitingThread {
    pub pid: u32,
    pub kind: WaitKind,
    tid: u32,
    /// A descriptor, or for a FIFO the address of its path.
    argument: u64,
    is_writing: bool,
    switches: u64,
}

impl WaitingThread {
    /// Whether a program that works waits like this only for a moment.
    pub fn is_suspect(&self) -> bool {
        matches!(self.kind, WaitKind::FileLock | WaitKind::Fifo | WaitKind::FullPipe)
    }
}

/// `line` is that of `/proc/PID/syscall`: the call's number, and its arguments in hexadecimal.
fn parse_call(line: &str) -> Option<(&'static str, Vec<u64>)> {
    let mut words = line.split_whitespace();
    let name = Sysno::new(words.next()?.parse().ok()?)?.name();
    let arguments: Option<Vec<_>> = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    Some((name, arguments.filter(|arguments| arguments.len() >= 6)?))
}

/// The kind of wait, its argument, and whether it is to write to a FIFO.
fn kind_of(process: &ProcHandle, tid: u32) -> Option<(WaitKind, u64, bool)> {
    let (name, arguments) = parse_call(&process.text(&format!("task/{tid}/syscall"))?)?;
    let waits_in = |words: &[&str]| {
        process.text(&format!("task/{tid}/wchan")).is_some_and(|it| words.iter().any(|word| it.contains(word)))
    };
    let is_pipe = || {
        let file = std::fs::metadata(format!("/proc/{}/fd/{}", process.pid, arguments[0]));
        file.is_ok_and(|file| file.file_type().is_fifo())
    };
    let kind = match name {
        "flock" => WaitKind::FileLock,
        "fcntl" if [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(arguments[1] as i32)) => WaitKind::FileLock,
        "open" | "openat" if waits_in(&["wait_for_partner", "fifo_open"]) => {
            let at = usize::from(name == "openat");
            return Some((WaitKind::Fifo, arguments[at], arguments[at + 1] as i32 & libc::O_ACCMODE == libc::O_WRONLY));
        }
        "write" | "writev" | "sendfile" if waits_in(&["pipe_"]) && is_pipe() => WaitKind::FullPipe,
        "read" if process.link(&format!("fd/{}", arguments[0]))?.starts_with(b"/dev/pts/") => WaitKind::Input,
        "futex" if arguments[3] == 0 => WaitKind::AllThreadsLocked,
        "nanosleep" | "clock_nanosleep" | "pause" => WaitKind::Sleep,
        _ => return None,
    };
    Some((kind, arguments[0], false))
}

/// The thread whose wait tells most.
pub fn of_process(process: &ProcHandle) -> Option<WaitingThread> {
    let threads = Vec::from_iter(process.entries("task").take(MAX_THREADS + 1).map(|tid| (tid, kind_of(process, tid))));
    let all_wait_for =
        |kind| threads.len() <= MAX_THREADS && threads.iter().all(|(_, it)| it.is_some_and(|it| it.0 == kind));
    let counts = |kind| !matches!(kind, WaitKind::AllThreadsLocked | WaitKind::Sleep) || all_wait_for(kind);
    let waiting =
        threads.iter().filter_map(|(tid, wait)| Some((*tid, (*wait)?))).filter(|(_, (kind, ..))| counts(*kind));
    let (tid, (kind, argument, is_writing)) = waiting.min_by_key(|(tid, (kind, ..))| (*kind, *tid))?;
    let switches = numbers(&process.text(&format!("task/{tid}/status"))?, "voluntary_ctxt_switches:").next()?;
    Some(WaitingThread { pid: process.pid, kind, tid, argument, is_writing, switches })
}

/// A process outside the view is not named.
pub fn other_process(view: &TargetView, process: &ProcHandle) -> OtherProcess {
    let Some(owner) =
        view.owner(process).filter(|_| view.filter().is_ok_and(|in_view| in_view(process.pod_ids.as_ref())))
    else {
        return OtherProcess::default();
    };
    let name = process.name().unwrap_or_default();
    OtherProcess { pid: process.pid, name, container: owner.container, session: String::new() }
}

/// Whether it has that file open in a way that `is_holding` accepts, going by the descriptor's `fdinfo`.
fn holds(process: &ProcHandle, inode: u64, is_holding: impl Fn(&str) -> bool) -> bool {
    let mut details =
        process.entries("fd").take(MAX_DESCRIPTORS).filter_map(|fd| process.text(&format!("fdinfo/{fd}")));
    details.any(|text| numbers(&text, "ino:").next() == Some(inode) && is_holding(&text))
}

fn is_open_for_reading(details: &str) -> bool {
    let flags = details.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_WRONLY)
}

fn read_path(process: &ProcHandle, address: u64) -> Option<Vec<u8>> {
    let memory = process.file("mem")?;
    let read = move || {
        let mut bytes = [0; PATH_BYTES];
        // One that is cut could end inside a credential.
        memory.read_at(&mut bytes, address).ok().filter(|_| bytes.contains(&0)).map(|_| c_string(&bytes).to_vec())
    };
    detached_io::run(format!("the memory of process {}", process.pid), read)?
}

/// `others` are the pod's processes.
pub fn describe(
    view: &TargetView,
    process: &ProcHandle,
    thread: &WaitingThread,
    mut others: impl Iterator<Item = ProcHandle>,
) -> Wait {
    let mut wait = Wait { kind: thread.kind.into(), is_writing: thread.is_writing, ..Default::default() };
    let path = match thread.kind {
        WaitKind::Fifo => read_path(process, thread.argument),
        WaitKind::FileLock | WaitKind::FullPipe => {
            wait.descriptor = Some(thread.argument as u32);
            let details = process.text(&format!("fdinfo/{}", thread.argument)).unwrap_or_default();
            let is_holding = |details: &str| {
                if thread.kind == WaitKind::FileLock {
                    details.contains("\nlock:")
                } else {
                    is_open_for_reading(details)
                }
            };
            let inode = numbers(&details, "ino:").next();
            let holder = inode.and_then(|inode| others.find(|other| holds(other, inode, is_holding)));
            wait.holder = holder.map(|holder| other_process(view, &holder));
            process.link(&format!("fd/{}", thread.argument)).filter(|path| path.starts_with(b"/"))
        }
        _ => None,
    };
    let masked = path.and_then(|path| Some(from_bytes(&environments::masker_of(process)?.path(&path))));
    Wait { path: masked.unwrap_or_default(), ..wait }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_calls_in_progress() {
        let line = format!("{} 0x3 0x2 0x0 0x0 0x0 0x0 0x7ffd 0x4a", Sysno::flock.id());
        assert_eq!(parse_call(&line).map(|(name, arguments)| (name, arguments[0])), Some(("flock", 3)));
        fuzz([&line, "running", "-1 0x7ffd 0x4a"])
            .text(|line| assert!(parse_call(line).is_none_or(|it| it.1.len() >= 6)));
    }
}
