//! Quotes the stack of a process that hangs.

use nodescope_proto::v1::{Frame, FrameKind, ProcessStacks, ThreadGroup};

use crate::{facts::Container, finding::Finding};

const MAX_THREADS: usize = 3;
const MAX_FRAMES: usize = 6;

/// The process that should have answered: the one that listens, or else the container's first.
pub fn server(container: Container) -> Option<u32> {
    let mut own = container.pod.listeners().into_iter().flatten().filter(|socket| container.owns(&socket.owner));
    own.find_map(|socket| socket.pid).or_else(|| Some(container.processes().find(|process| process.first)?.pid))
}

fn line(group: &ThreadGroup) -> Option<String> {
    let thread = group.threads.first()?;
    let who = match group.threads.len() {
        1 => format!("its thread {} ({}) is", thread.tid, thread.name),
        threads => format!("{threads} of its threads are"),
    };
    // A stripped C library's inner functions come before the first that says anything.
    let is_telling = |frame: &Frame| frame.kind() != FrameKind::Kernel && frame.function.is_some();
    let frames = Vec::from_iter(group.frames.iter().skip_while(|frame| !is_telling(frame)).map(Frame::to_string));
    let rest = (frames.len() > MAX_FRAMES || group.cut.is_some()).then(|| "…".to_owned());
    let shown = Vec::from_iter(frames.iter().take(MAX_FRAMES).cloned().chain(rest)).join(" <- ");
    let place = if frames.is_empty() { String::new() } else { format!(", at {shown}") };
    Some(format!("{}{who} {}{place}", if group.is_deadlocked() { "deadlock: " } else { "" }, group.activity()))
}

/// Threads that wait for a known holder tell most, and then the first thread.
fn lines(process: &ProcessStacks) -> impl Iterator<Item = String> {
    let mut waiting = Vec::from_iter(process.stacks.iter().filter(|group| group.wait.is_some()));
    waiting.sort_by_key(|group| {
        let is_held = group.state == "D" || group.wait.as_ref().is_some_and(|wait| wait.holder.is_some());
        (!group.is_deadlocked(), !is_held, group.threads.iter().all(|thread| thread.tid != process.pid))
    });
    waiting.into_iter().take(MAX_THREADS).filter_map(line)
}

pub fn with_stack(container: Container, finding: Finding) -> Finding {
    let read = container.pod.examination().into_iter().flat_map(|examination| &examination.stacks);
    let pid = finding.hung_process;
    finding.with_evidence_from(read.filter(|process| Some(process.pid) == pid).flat_map(lines))
}

/// The command that shows all of a process's threads.
pub fn stacks_command(container: Container, pid: Option<u32>) -> String {
    let only = pid.map_or_else(|| format!("-c {}", container.name), |pid| format!("--pid {pid}"));
    format!("nodescope stacks {} {only}", container.pod.command_arguments())
}
