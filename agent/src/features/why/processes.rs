//! Finds the processes that cannot run, or are about to fail.

use std::collections::{HashMap, HashSet};

use nodescope_proto::v1::{Halt, OtherProcess, ProcessHealth};

use super::{waits, waits::WaitingThread};
use crate::{
    linux::{
        proc_handle::{ProcHandle, Stat},
        proc_text::{mask, numbers},
    },
    pods::view::TargetView,
};

const MAX_THREADS: usize = 2000;
const MAX_UNHEALTHY: usize = 100;
const SIGTERM_BIT: u64 = 1 << (nix::libc::SIGTERM - 1);

/// A thread that is not running, and how often it had been scheduled. If that is the same later, it has not run.
#[derive(PartialEq, Eq, Hash)]
pub struct HaltedThread {
    pid: u32,
    tid: u32,
    pub halt: Halt,
    switches: u64,
}

pub fn halted(process: &ProcHandle) -> impl Iterator<Item = HaltedThread> {
    process.entries("task").take(MAX_THREADS).filter_map(|tid| {
        let halt = match Stat::parse(&process.read(&format!("task/{tid}/stat"))?)?.state {
            'T' | 't' => Halt::Stopped,
            'D' => Halt::Blocked,
            _ => return None,
        };
        let switches = numbers(&process.text(&format!("task/{tid}/status"))?, "voluntary_ctxt_switches:").next()?;
        Some(HaltedThread { pid: process.pid, tid, halt, switches })
    })
}

/// The kernel drops a signal to a pid 1 that has no handler for it. An init such as tini waits for it instead.
fn ignores_sigterm(status: &str, waits_in: &str) -> bool {
    let has = |set| mask(status, set) & SIGTERM_BIT != 0;
    let is_init = numbers::<u32>(status, "NSpid:").last() == Some(1);
    has("SigIgn:") || is_init && !has("SigCgt:") && !has("SigBlk:") && !waits_in.contains("sigtimedwait")
}

pub fn describe(view: &TargetView, process: &ProcHandle, halted: Option<&HaltedThread>) -> Option<ProcessHealth> {
    let channel = process.text(&format!("task/{}/wchan", halted.map_or(process.pid, |thread| thread.tid)));
    let waits_in = channel.filter(|function| function != "0").unwrap_or_default();
    let status = process.text("status")?;
    let tracer = numbers::<u32>(&status, "TracerPid:").next().filter(|pid| *pid != 0).and_then(ProcHandle::open);
    Some(ProcessHealth {
        parent_pid: numbers(&status, "PPid:").next().unwrap_or(0),
        tracer: tracer.map(|tracer| OtherProcess {
            session: tracer.session().unwrap_or_default(),
            ..waits::other_process(view, &tracer)
        }),
        pid: process.pid,
        name: process.name()?,
        owner: view.owner(process),
        halt: halted.map_or(Halt::Unspecified, |thread| thread.halt).into(),
        ignores_sigterm: ignores_sigterm(&status, &waits_in),
        waits_in,
        open_files: process.entries("fd").count() as u64,
        open_files_limit: numbers(&process.text("limits")?, "Max open files").next(),
        ..Default::default()
    })
}

/// The `main_processes`, and any others that are halted, wait for something, have zombies or are running out of descriptors.
pub fn notable(
    view: &TargetView,
    all: &[u32],
    main_processes: &[ProcHandle],
    halted: &HashSet<HaltedThread>,
    waiting: &HashSet<WaitingThread>,
) -> Vec<ProcessHealth> {
    // Finding a holder reads the descriptors of every process.
    const MAX_WAITS_DESCRIBED: usize = 16;
    let mut waiting = Vec::from_iter(waiting);
    waiting.sort_by_key(|thread| (thread.kind, thread.pid));
    waiting.truncate(MAX_WAITS_DESCRIBED);
    let mut zombies = HashMap::<u32, u32>::new();
    let mut living = Vec::new();
    for process in reopened(view, all) {
        match process.stat() {
            Some(Stat { state: 'Z', parent_pid, .. }) => *zombies.entry(parent_pid).or_default() += 1,
            _ => {
                let thread = halted.iter().filter(|thread| thread.pid == process.pid).min_by_key(|thread| thread.tid);
                let waiter = waiting.iter().find(|thread| thread.pid == process.pid);
                let wait = waiter.map(|thread| waits::describe(view, &process, thread, reopened(view, all)));
                living.extend(describe(view, &process, thread).map(|health| ProcessHealth { wait, ..health }));
            }
        }
    }
    for process in &mut living {
        process.first = main_processes.iter().any(|main_process| main_process.pid == process.pid);
        process.zombies = zombies.get(&process.pid).copied().unwrap_or(0);
    }
    living.retain(|it| {
        let short_of_files = it.open_files_limit.is_some_and(|limit| it.open_files >= limit - limit / 10);
        it.first || it.halt() != Halt::Unspecified || it.zombies > 0 || short_of_files || it.wait.is_some()
    });
    living.sort_by_key(|process| !process.first);
    living.truncate(main_processes.len() + MAX_UNHEALTHY);
    living
}

/// Those of `pids` that are still in view. Holding them all open could use up the agent's descriptors.
pub fn reopened<'a>(view: &'a TargetView, pids: &'a [u32]) -> impl Iterator<Item = ProcHandle> + 'a {
    let in_view = view.filter().ok();
    let processes = pids.iter().filter_map(|&pid| ProcHandle::open(pid));
    processes.filter(move |process| in_view.as_ref().is_some_and(|in_view| in_view(process.pod_ids.as_ref())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigterm_is_lost_on_a_pid_1_that_does_not_ask_for_it() {
        let status =
            |pids, ignored, caught| format!("NSpid:\t{pids}\nSigBlk:\t0\nSigIgn:\t{ignored}\nSigCgt:\t{caught}\n");
        assert!(ignores_sigterm(&status("70\t1", "0", "0"), "hrtimer_nanosleep"));
        assert!(ignores_sigterm(&status("70\t8", "4000", "0"), ""));
        assert!(!ignores_sigterm(&status("70\t1", "0", "4002"), ""));
        assert!(!ignores_sigterm(&status("70\t8", "0", "0"), ""));
        assert!(!ignores_sigterm(&status("70\t1", "0", "0"), "do_sigtimedwait"));
    }
}
