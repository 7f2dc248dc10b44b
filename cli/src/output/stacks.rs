//! The threads of processes, with those that have the same stack folded.

use std::{collections::HashMap, fmt::Write};

use nodescope_client::listing::OnNode;
use nodescope_proto::{
    units::{count, microseconds},
    v1::{Frame, FrameKind, ProcessStacks, StackThread, ThreadGroup},
};

use super::{BAD, WARNING, layout::heading, profile::unnamed, text::escape};

const MAX_NAMED: usize = 6;
const MAX_WAITS_FOR_STACK: usize = 20;
/// Every system call passes through these.
const KERNEL_ENTRY: [&str; 6] =
    ["entry_SYSCALL", "do_syscall_64", "x64_sys_call", "el0", "do_el0_svc", "invoke_syscall"];

/// The first few of a list, and how many more there are.
fn some(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    Vec::from_iter(names.take(MAX_NAMED)).join(", ") + &more.unwrap_or_default()
}

fn thread_names(threads: &[&StackThread]) -> String {
    let number = if threads.len() == 1 { "thread".into() } else { count(threads.len(), "thread") + ":" };
    match threads.iter().all(|thread| thread.name == threads[0].name) {
        true => format!("{number} {} ({})", some(threads.iter().map(|it| it.tid.to_string())), threads[0].name),
        false => format!("{number} {}", some(threads.iter().map(|it| format!("{} ({})", it.tid, it.name)))),
    }
}

fn frame_lines(frames: &[Frame]) -> String {
    let (kernel, own) = frames.split_at(frames.iter().take_while(|frame| frame.kind() == FrameKind::Kernel).count());
    let kernel =
        kernel.iter().map(Frame::name).filter(|name| !KERNEL_ENTRY.iter().any(|entry| name.starts_with(entry)));
    let kernel =
        Some(Vec::from_iter(kernel).join(" <- ")).filter(|line| !line.is_empty()).map(|line| format!("kernel: {line}"));
    let own = Vec::from_iter(own.iter().map(Frame::to_string));
    let own = own.chunk_by(PartialEq::eq).map(|same| match same.len() {
        1 => same[0].to_string(),
        times => format!("{}, {times} times", same[0]),
    });
    kernel.into_iter().chain(own).map(|line| format!("      {}\n", escape(&line))).collect()
}

/// Puts together the values that have the same key, in the order in which the keys first came.
fn folded<T, K: std::hash::Hash + Eq>(values: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut groups = Vec::<Vec<_>>::new();
    for value in values {
        let place = *places.entry(key(&value)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(value);
    }
    groups
}

/// `groups` have the same stack.
fn one_stack(groups: &[&ThreadGroup]) -> String {
    let mut text = String::from("\n");
    let waits = folded(groups.iter(), |group| group.activity());
    for same in waits.iter().take(MAX_WAITS_FOR_STACK) {
        let threads = Vec::from_iter(same.iter().flat_map(|group| &group.threads));
        let deadlock = if same[0].is_deadlocked() { format!("{BAD}deadlock:{BAD:#} ") } else { String::new() };
        let longest = threads.iter().map(|thread| thread.paused_microseconds).max().filter(|time| *time > 0);
        let paused =
            longest.map(|time| format!("; paused for {}", microseconds(time.max(100).into()))).unwrap_or_default();
        let _ = writeln!(
            text,
            "  {deadlock}{}{paused}",
            escape(&format!("{}: {}", thread_names(&threads), same[0].activity()))
        );
    }
    let others: usize = waits.iter().skip(MAX_WAITS_FOR_STACK).flatten().map(|group| group.threads.len()).sum();
    if others > 0 {
        let _ = writeln!(text, "  and {}, whose waits -o json lists", count(others, "more thread"));
    }
    text += &frame_lines(&groups[0].frames);
    text.extend(groups[0].cut.iter().map(|cause| format!("      {WARNING}cut:{WARNING:#} {}\n", escape(cause))));
    text
}

/// `processes` have the same container and name.
fn one_program(processes: &[&OnNode<ProcessStacks>]) -> String {
    let OnNode { node, item: first } = processes[0];
    let place = first
        .owner
        .as_ref()
        .map_or(format!("node {node}"), |it| format!("pod {}, container {}", it.pod_label(), it.container));
    let pids = some(processes.iter().map(|process| process.item.pid.to_string()));
    let groups = || processes.iter().flat_map(|process| &process.item.stacks);
    let threads = count(groups().map(|group| group.threads.len()).sum::<usize>(), "thread");
    let plural = if processes.len() == 1 { "" } else { "s" };
    let mut text = heading(format_args!("{place}: {}, pid{plural} {pids}, {threads}", first.command));
    let notices = std::collections::BTreeSet::from_iter(processes.iter().flat_map(|process| &process.item.notices));
    text.extend(notices.into_iter().map(|notice| format!("  note: {}\n", escape(notice))));
    let mut stacks = folded(groups(), |group| (frame_lines(&group.frames), &group.cut));
    // What is odd comes first: a deadlock, and then the stacks that few threads have.
    stacks.sort_by_key(|same| {
        (!same.iter().any(|it| it.is_deadlocked()), same.iter().map(|it| it.threads.len()).sum::<usize>())
    });
    text.extend(stacks.iter().map(|same| one_stack(same)));
    text
}

pub fn text(processes: &[OnNode<ProcessStacks>]) -> String {
    let programs = folded(processes.iter(), |process| (&process.node, &process.item.owner, &process.item.command));
    let frames = processes.iter().flat_map(|process| &process.item.stacks).flat_map(|group| &group.frames);
    Vec::from_iter(programs.iter().map(|same| one_program(same))).join("\n") + &unnamed(frames)
}
