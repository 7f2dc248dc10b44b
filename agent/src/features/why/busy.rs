//! Watches a pod for a moment, to tell which programs use its CPU, and on what.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    thread,
    time::Duration,
};

use nix::libc::{O_ACCMODE, O_RDONLY};
use nodescope_proto::{
    json::from_bytes,
    v1::{BusyProgram, Transfers},
};

use crate::{
    features::ps::ProcessReader,
    linux::{
        proc_handle::{ProcHandle, Stat},
        proc_text::{field, numbers},
    },
    pods::view::TargetView,
};

const LOOKS: u32 = 6;
const MAX_PROGRAMS: usize = 8;
const MAX_PROCESSES: usize = 64;
const MAX_THREADS: usize = 256;
const MAX_DESCRIPTORS: usize = 64;
const MAX_COMMAND_CHARS: usize = 70;

/// Whether one of its threads is running, or waits for a CPU or a disk.
pub fn is_busy(process: &ProcHandle) -> bool {
    let state = |tid| Some(Stat::parse(&process.read(&format!("task/{tid}/stat"))?)?.state);
    process.entries("task").take(MAX_THREADS).any(|tid| matches!(state(tid), Some('R' | 'D')))
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct OpenFile {
    path: String,
    is_for_writing: bool,
}

/// How far a process has come.
#[derive(Clone, Default)]
struct Progress {
    reads: Transfers,
    writes: Transfers,
    /// Of all its threads.
    sleeps: u64,
    positions: BTreeMap<OpenFile, u64>,
}

impl Progress {
    fn of(process: &ProcHandle) -> Option<Self> {
        let io = process.text("io").unwrap_or_default();
        let counter = |name| numbers(&io, name).next().unwrap_or(0);
        let is_file =
            |path: &[u8]| path.starts_with(b"/") && !path.starts_with(b"/dev/") && !path.starts_with(b"/proc/");
        let files = process.descriptors().take(MAX_DESCRIPTORS).filter(|(_, path)| is_file(path));
        let position = |(fd, path): (u32, Vec<u8>)| {
            let info = process.text(&format!("fdinfo/{fd}"))?;
            let flags = i32::from_str_radix(field(&info, "flags:")?, 8).ok()?;
            let file = OpenFile { path: from_bytes(&path), is_for_writing: flags & O_ACCMODE != O_RDONLY };
            Some((file, numbers(&info, "pos:").next()?))
        };
        let sleeps =
            |tid| numbers::<u64>(&process.text(&format!("task/{tid}/status"))?, "voluntary_ctxt_switches:").next();
        process.stat()?;
        Some(Self {
            reads: Transfers { calls: counter("syscr:"), bytes: counter("rchar:"), files: Vec::new() },
            writes: Transfers { calls: counter("syscw:"), bytes: counter("wchar:"), files: Vec::new() },
            sleeps: process.entries("task").take(MAX_THREADS).filter_map(sleeps).sum(),
            positions: files.filter_map(position).collect(),
        })
    }
}

struct Watched {
    container: String,
    command: String,
    /// Where it stood when it was first seen. `None` if it started while the agent watched.
    baseline: Option<Progress>,
    last: Progress,
    /// Those whose position has moved, with masked paths.
    files: BTreeSet<OpenFile>,
    busy_in: BTreeSet<u32>,
}

fn add_growth(total: &mut Option<Transfers>, from: Transfers, to: Transfers, files: Vec<OpenFile>) {
    let total = total.get_or_insert_default();
    total.calls += to.calls.saturating_sub(from.calls);
    total.bytes += to.bytes.saturating_sub(from.bytes);
    let paths = BTreeSet::from_iter(total.files.drain(..).chain(files.into_iter().map(|file| file.path)));
    total.files.extend(paths.into_iter().take(2));
}

/// Watches for `time`.
pub fn watch(
    view: &TargetView,
    pids_at_start: &[u32],
    main_processes: &[ProcHandle],
    time: Duration,
) -> Vec<BusyProgram> {
    let mut reader = ProcessReader::new(view, false);
    let mut watched = HashMap::<u32, Watched>::new();
    for look in 0..LOOKS {
        for process in view.live_processes().into_iter().flatten().filter(is_busy) {
            if watched.len() == MAX_PROCESSES && !watched.contains_key(&process.pid) {
                continue;
            }
            let Some(((shown, masker), now)) = reader.read(&process).zip(Progress::of(&process)) else { continue };
            let entry = watched.entry(process.pid).or_insert_with(|| {
                let baseline = pids_at_start.contains(&process.pid).then(|| now.clone());
                Watched {
                    container: shown.owner.map(|owner| owner.container).unwrap_or_default(),
                    command: String::new(),
                    last: baseline.clone().unwrap_or_default(),
                    baseline,
                    files: BTreeSet::new(),
                    busy_in: BTreeSet::new(),
                }
            });
            let words = Vec::from_iter(shown.arguments.iter().map(|argument| from_bytes(argument))).join(" ");
            let words = if words.is_empty() { from_bytes(&shown.name) } else { words };
            entry.command = Vec::from_iter(words.split_whitespace()).join(" ");
            if let Some((end, _)) = entry.command.char_indices().nth(MAX_COMMAND_CHARS) {
                entry.command.replace_range(end.., "…");
            }
            let has_moved = |(file, at): &(&OpenFile, &u64)| entry.last.positions.get(*file).unwrap_or(&0) != *at;
            let masked =
                |(file, _): (&OpenFile, _)| OpenFile { path: from_bytes(&masker.path(file.path.as_bytes())), ..*file };
            entry.files.extend(now.positions.iter().filter(has_moved).map(masked));
            entry.last = now;
            entry.busy_in.insert(look);
        }
        thread::sleep(time / LOOKS);
    }
    let mut programs = BTreeMap::<_, (BusyProgram, BTreeSet<u32>)>::new();
    for (pid, Watched { container, command, baseline, last, files, busy_in }) in watched {
        let new = BusyProgram { container: container.clone(), command: command.clone(), ..Default::default() };
        let (program, looks) = programs.entry((container, command)).or_insert((new, BTreeSet::new()));
        program.processes += 1;
        program.is_main_process |= main_processes.iter().any(|process| process.pid == pid);
        program.has_waited |=
            busy_in.len() < LOOKS as usize || baseline.as_ref().is_none_or(|it| it.sleeps != last.sleeps);
        let baseline = baseline.unwrap_or_default();
        let (written, read) = files.into_iter().partition(|file| file.is_for_writing);
        add_growth(&mut program.reads, baseline.reads, last.reads, read);
        add_growth(&mut program.writes, baseline.writes, last.writes, written);
        looks.extend(busy_in);
        program.busy_percent = 100 * looks.len() as u32 / LOOKS;
    }
    let mut programs = Vec::from_iter(programs.into_values().map(|(program, _)| program));
    programs.sort_by_key(|program| Reverse((program.busy_percent, program.processes)));
    programs.truncate(MAX_PROGRAMS);
    programs
}
