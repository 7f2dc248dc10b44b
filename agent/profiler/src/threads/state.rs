//! What /proc tells of one thread, with no pause.

use nodescope_proto::v1::WaitReason;
use syscalls::Sysno;

use crate::{
    kernel::{reasons::reason_of, symbols::site_of},
    site::Site,
    target::{
        folder::{ProcFolder, Status},
        registers::Registers,
    },
};

/// Where a thread that is not running has entered the kernel.
pub struct Entry {
    /// Its system call's number and arguments. `None` in a page fault, or if it was stopped in its own code.
    call: Option<(usize, [u64; 6])>,
    pub registers: Registers,
}

pub struct ThreadState {
    pub status: Status,
    /// `None` if it can run.
    pub entry: Option<Entry>,
    pub kernel_frames: Vec<Site>,
}

/// `line` is that of `/proc/PID/syscall`: the call's number, any arguments, the stack pointer and the program counter.
fn parse_entry(line: &str) -> Option<Entry> {
    let (number, rest) = line.split_once(' ')?;
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let words: Vec<_> = rest.split_ascii_whitespace().map(hex).collect::<Option<_>>()?;
    let (arguments, [stack_pointer, pc]) = words.split_last_chunk()?;
    let call = number.parse().ok().zip(arguments.try_into().ok());
    Some(Entry { call, registers: Registers::with_only(*pc, *stack_pointer) })
}

fn switches(status: &Status) -> [u64; 2] {
    ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|key| status.number(key))
}

impl ThreadState {
    /// `listed` are all of its registers at an earlier moment. They are used if it is still at the same place.
    pub fn of(folder: &ProcFolder, tid: u32, listed: Option<&Registers>) -> Option<Self> {
        let status = folder.status(tid).filter(|status| !status.has_ended())?;
        let mut entry =
            folder.of_thread(tid, "syscall").filter(|_| status.state() != 'R').and_then(|it| parse_entry(&it));
        let mut kernel_frames = Vec::new();
        if let Some(Entry { registers, .. }) = &mut entry {
            let place = |registers: &Registers| (registers.pc, registers.stack_pointer());
            *registers = *listed.filter(|listed| place(listed) == place(registers)).unwrap_or(registers);
            // Only root may read the stack. Anyone who may trace the thread gets its innermost function.
            kernel_frames = match folder.of_thread(tid, "stack") {
                Some(stack) => stack
                    .lines()
                    .filter_map(|line| Some(site_of(line.split_once("] ")?.1.split_once('+')?.0)))
                    .collect(),
                None => Vec::from_iter(folder.of_thread(tid, "wchan").filter(|it| it != "0").as_deref().map(site_of)),
            };
        }
        Some(Self { status, entry, kernel_frames })
    }

    /// Its system call's number and arguments.
    ///
    /// After a pause, the kernel takes a wait with a time limit up again under another number, and with the same
    /// arguments. Only three kinds of call do that, and /proc hides the kernel's frames of a sleep.
    pub fn call(&self) -> Option<(usize, [u64; 6])> {
        let (number, arguments) = self.entry.as_ref()?.call?;
        if Sysno::new(number) != Some(Sysno::restart_syscall) || self.kernel_frames.is_empty() {
            return Some((number, arguments));
        }
        let call = match reason_of(&self.kernel_frames) {
            WaitReason::Lock => Some(Sysno::futex),
            WaitReason::Poll => "poll".parse().ok(),
            WaitReason::Other => Some(Sysno::clock_nanosleep),
            _ => None,
        };
        Some((call.map_or(number, |call| call as usize), arguments))
    }

    pub fn reason(&self) -> WaitReason {
        match (reason_of(&self.kernel_frames), self.call()) {
            (WaitReason::Other, Some((number, _))) if number == Sysno::clock_nanosleep as usize => WaitReason::Sleep,
            (reason, _) => reason,
        }
    }

    /// Whether the thread has not run since, so that all that was read meanwhile is of one moment.
    pub fn still_holds(&self, folder: &ProcFolder, tid: u32) -> bool {
        folder
            .status(tid)
            .is_some_and(|now| now.state() == self.status.state() && switches(&now) == switches(&self.status))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_entries() {
        let lines = ["7 0x1 0x2 0x3 0x4 0x5 0x6 0x7ffd 0x4a\n", "-1 0x7ffd 0x4a\n", "running\n"];
        let read = |line: &str| parse_entry(line).map(|it| (it.call, it.registers.stack_pointer(), it.registers.pc));
        assert_eq!(
            lines.map(read),
            [Some((Some((7, [1, 2, 3, 4, 5, 6])), 0x7ffd, 0x4a)), Some((None, 0x7ffd, 0x4a)), None]
        );
        fuzz(lines).text(|line| assert!(read(line).is_none() || line.contains("0x")));
    }
}
