//! Describes execs, exits and signals.

use std::path::Path;

use nix::{libc, sys::signal::Signal};
use nodescope_proto::{
    json::from_bytes,
    mask::Masker,
    units::bytes,
    v1::{ExecEvent, ExitEvent, ParentProcess, SenderKind, SignalEvent, SignalSender, SnoopProcess},
};

use crate::{
    features::ps::{READ_COMMAND_BYTES, drop_unsafe_tail, masked_and_cut},
    linux::bpf::records::{Exec, ExitRecord, OomRecord, Parent, Process, SignalOrigin, SignalRecord, Text, c_string},
    linux::cgroups::pod_ids::PodIds,
};

pub fn bits(is_32_bit: bool) -> u32 {
    if is_32_bit { 32 } else { 64 }
}

pub fn command(name: &[u8]) -> String {
    from_bytes(c_string(name))
}

/// `is_in_container` says whether it has a container's pid. With `hostPID`, that is the node's.
pub fn process(process: &Process, is_in_container: bool) -> SnoopProcess {
    let container_pid = if process.container_pid == 0 { process.pid } else { process.container_pid };
    SnoopProcess {
        pid: process.pid,
        tid: process.tid,
        container_pid: is_in_container.then_some(container_pid),
        uid: process.uid,
        command: command(&process.command),
    }
}

pub fn parent(parent: &Parent) -> Option<ParentProcess> {
    (parent.pid != 0).then(|| ParentProcess { pid: parent.pid, command: command(&parent.command) })
}

pub fn signal_name(number: u32) -> String {
    Signal::try_from(number as i32).map_or_else(|_| format!("SIG{number}"), |signal| signal.as_str().into())
}

/// With no `masker`, the arguments are left out.
pub fn exec(exec: &Exec, masker: Option<&Masker>) -> ExecEvent {
    let (Text::Whole(path) | Text::Cut(path)) = exec.path else { return ExecEvent::default() };
    let mut event = ExecEvent { bits: bits(exec.is_32_bit), truncated: true, ..Default::default() };
    // As the first word of a command line, so that a program keeps its name.
    let mut shown_path = masker.cloned().unwrap_or_default().command_line(path);
    if matches!(exec.path, Text::Cut(_)) {
        drop_unsafe_tail(&mut shown_path);
    }
    event.path = from_bytes(&shown_path);
    if let (Some((line, _)), Some(masker)) = (exec.arguments_and_environment, masker) {
        let (shown, is_cut) = masked_and_cut(&line[..line.len().min(READ_COMMAND_BYTES)], masker);
        event.arguments = shown.split(|&byte| byte == 0).map(from_bytes).collect();
        if !is_cut {
            // Empty arguments at the end look like padding, which has been removed.
            event.arguments.resize(line.iter().filter(|&&byte| byte == 0).count(), String::new());
        }
        event.truncated = is_cut || line.len() > READ_COMMAND_BYTES || matches!(exec.path, Text::Cut(_));
    }
    event
}

pub fn exit(record: &ExitRecord) -> ExitEvent {
    let status = record.status as i32;
    let is_by_signal = libc::WIFSIGNALED(status);
    ExitEvent {
        status: (!is_by_signal).then(|| libc::WEXITSTATUS(status) as u32),
        signal: is_by_signal.then(|| signal_name(libc::WTERMSIG(status) as u32)),
        core_dumped: is_by_signal && libc::WCOREDUMP(status),
        lifetime_nanoseconds: record.header.time.saturating_sub(record.start),
        parent: None,
    }
}

pub fn kernel_sender() -> SignalSender {
    SignalSender { kind: SenderKind::Kernel.into(), pid: Some(0), command: Some("kernel".into()), ..Default::default() }
}

pub fn signal(record: &SignalRecord, sender: SignalSender) -> SignalEvent {
    SignalEvent {
        signal: signal_name(record.signal),
        sender: Some(sender),
        reason: (record.origin() != SignalOrigin::Process).then(|| kernel_reason(record)).flatten(),
        // SIGCONT resumes a process before the kernel discards it.
        ignored: record.is_ignored != 0 && record.signal != libc::SIGCONT as u32,
    }
}

/// `cgroup` is the path of the victim's.
pub fn oom_reason(mark: &OomRecord, cgroup: &str) -> String {
    let full = Path::new(cgroup).ancestors().nth(mark.levels_up as usize).unwrap_or(Path::new(""));
    let is_above_pod = PodIds::of_path(cgroup).is_some() && PodIds::of_path(&full.to_string_lossy()).is_none();
    match mark.limit_pages.saturating_mul(procfs::page_size()) {
        0 => "OOM kill: the node was out of memory".into(),
        limit if is_above_pod => format!("OOM kill: the node's pods together had used up their {}", bytes(limit)),
        limit => format!("OOM kill: out of memory at a cgroup's limit of {}", bytes(limit)),
    }
}

/// Why the kernel sent a signal, from its `si_code`. `None` where that says nothing.
fn kernel_reason(record: &SignalRecord) -> Option<String> {
    let at_address = |what| Some(format!("{what} at address {:#x}", record.address));
    let what = match (record.signal as i32, record.code) {
        _ if record.origin() == SignalOrigin::PidNamespace => "the first process of its pid namespace has exited",
        (_, libc::SI_TIMER) | (libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF, _) => "a timer has expired",
        (libc::SIGSEGV, 1) => return at_address("segmentation fault: nothing is mapped"),
        (libc::SIGSEGV, 2) => return at_address("segmentation fault: the access is not allowed"),
        (libc::SIGSEGV, _) => "segmentation fault",
        (libc::SIGBUS, 1) => return at_address("bus error: a misaligned access"),
        (libc::SIGBUS, 2) => return at_address("bus error: a mapped file has no data, or its filesystem no space,"),
        (libc::SIGBUS, _) => "bus error",
        (libc::SIGILL, 1..libc::SI_KERNEL) => return at_address("illegal instruction"),
        (libc::SIGILL, _) => "illegal instruction",
        (libc::SIGFPE, 1) => return at_address("integer division by zero"),
        (libc::SIGFPE, _) => "arithmetic fault",
        (libc::SIGTRAP, _) => "a breakpoint or a trap instruction",
        (libc::SIGSYS, 1) => "seccomp forbids the system call",
        (libc::SIGPIPE, _) => "it wrote to a pipe or a socket that has no reader",
        (libc::SIGXFSZ, _) => "it wrote past its limit on the size of a file",
        (libc::SIGXCPU, _) => "it has used up its limit on CPU time",
        _ => return None,
    };
    Some(what.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_above_the_pod_is_not_called_its_own() {
        let cgroup = "/kubepods/burstable/pod0a1b2c3d-0000-4111-8222-333344445555/app";
        let reason = |levels_up| {
            let limit_pages = (32 << 20) / procfs::page_size();
            oom_reason(&OomRecord { limit_pages, levels_up, ..bytemuck::Zeroable::zeroed() }, cgroup)
        };
        assert_eq!([0, 1].map(reason), ["OOM kill: out of memory at a cgroup's limit of 32Mi"; 2]);
        assert_eq!(reason(3), "OOM kill: the node's pods together had used up their 32Mi");
    }
}
