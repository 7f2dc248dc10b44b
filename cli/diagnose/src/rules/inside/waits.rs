//! Processes that wait for a lock or a pipe, and who has that.

use nodescope_proto::v1::{OtherProcess, ProcessHealth, Wait, WaitKind};

use super::symptom::{Phase, Symptom};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Weight},
    rules::hung,
};

fn name(holder: &OtherProcess) -> String {
    format!("{} (pid {} on the node) of container {}", holder.name, holder.pid, holder.container)
}

/// What the process waits for, and what to do about it.
fn describe(container: Container, process: &ProcessHealth, wait: &Wait) -> Option<(String, &'static str)> {
    let path = if wait.path.is_empty() { "a file" } else { &wait.path };
    let holder = wait.holder.as_ref();
    Some(match wait.kind() {
        WaitKind::FileLock => (
            format!(
                "waits for a lock on {path}, which {} holds",
                holder.map_or("a process outside the pod".into(), name)
            ),
            "find out why the holder keeps it, or give each its own file",
        ),
        WaitKind::Fifo if wait.is_writing => (
            format!("is blocked opening the named pipe {path}, which nothing reads"),
            "start its reader, or write to a file",
        ),
        WaitKind::Fifo => {
            (format!("is blocked opening the named pipe {path}, to which nothing writes"), "start its writer")
        }
        WaitKind::FullPipe => {
            let pipe = if wait.path.is_empty() { "a full pipe".into() } else { format!("the full pipe {path}") };
            match holder {
                Some(holder) => (
                    format!("is blocked writing to {pipe}, which {} does not read", name(holder)),
                    "find out why the reader has stopped",
                ),
                None => (
                    format!("is blocked writing to {pipe}, which leads out of the pod, as its log does"),
                    "check the node's runtime and its disk",
                ),
            }
        }
        WaitKind::Input => {
            ("waits for input from a terminal".into(), "give it the flag or the file that it prompts for")
        }
        WaitKind::AllThreadsLocked if listens(container, process) => (
            "is deadlocked: each of its threads waits for a lock, with no time limit".into(),
            "before you restart it, see its threads",
        ),
        _ => return None,
    })
}

fn listens(container: Container, process: &ProcessHealth) -> bool {
    container
        .pod
        .listeners()
        .into_iter()
        .flatten()
        .any(|socket| socket.pid == Some(process.pid) && socket.backlog.is_some())
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let mut waiting =
        Vec::from_iter(container.processes().filter_map(|process| Some((process, process.wait.as_ref()?))));
    waiting.sort_by_key(|(process, wait)| (!wait.is_writing && wait.kind() == WaitKind::Fifo, !process.first));
    waiting.into_iter().find_map(|(process, wait)| {
        // A standby waits for a lock, and a log shipper for its pipe's writer.
        let may_be_its_job = !wait.is_writing && wait.kind() != WaitKind::FullPipe && !listens(container, process);
        let is_of_this_run = symptom.phase != Phase::Ended || container.probe_kill_event().is_some();
        if may_be_its_job && symptom.phase == Phase::Ready || !is_of_this_run {
            return None;
        }
        let (what, fix) = describe(container, process, wait)?;
        let finding = Finding::new(Cause::ProcessBlocked, format!("its process {} {what}", process.name))
            .with_evidence(format!("it is pid {} on the node, and did not run while the agent watched", process.pid));
        let fix = match wait.kind() {
            WaitKind::AllThreadsLocked => format!("{fix}: {}", hung::stacks_command(container, Some(process.pid))),
            _ => fix.into(),
        };
        Some(finding.about_hung(process.pid).fix(fix).weight(if may_be_its_job && !process.first {
            Weight::Likely
        } else {
            Weight::Certain
        }))
    })
}
