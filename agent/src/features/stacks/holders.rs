//! Finds who has a file's lock, or the other end of a pipe or a socket, from the descriptors of processes.
//!
//! /proc/locks would be quicker, but reading it holds up every lock on the node.

use nix::libc::{O_ACCMODE, O_RDONLY, O_WRONLY};
use nodescope_profiler::messages::FileLock;
use rustix::fs::AtFlags;

use crate::linux::{
    proc_handle::ProcHandle,
    proc_text::field,
    root::{cached_stat, device},
};

/// A descriptor of a process.
#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub process: &'a ProcHandle,
    pub fd: u32,
}

/// `line` is one of `fdinfo`, as in `lock: 1: POSIX ADVISORY WRITE 42 08:01:7 0 EOF`.
fn conflicts(line: &str, wanted: &FileLock) -> bool {
    let words = Vec::from_iter(line.split_ascii_whitespace());
    let ["lock:", _, class @ ("FLOCK" | "POSIX" | "OFDLCK"), _, mode, _, _, first, last] = words[..] else {
        return false;
    };
    let overlaps = first.parse().is_ok_and(|first: u64| first <= wanted.last_byte)
        && last.parse().unwrap_or(u64::MAX) >= wanted.first_byte;
    (class == "FLOCK") == wanted.is_flock && (wanted.is_exclusive || mode == "WRITE") && overlaps
}

impl Descriptor<'_> {
    fn details(&self) -> String {
        self.process.text(&format!("fdinfo/{}", self.fd)).unwrap_or_default()
    }

    /// The device and the inode of its file. This asks nothing of a filesystem that may be hung.
    pub fn identity(&self) -> Option<((u32, u32), u64)> {
        let stat = cached_stat(self.process.folder(), format!("fd/{}", self.fd), AtFlags::empty()).ok()?;
        Some((device(&stat), stat.stx_ino))
    }

    pub fn has_lock_against(&self, wanted: &FileLock) -> bool {
        self.details().lines().any(|line| conflicts(line, wanted))
    }

    fn access(&self) -> Option<i32> {
        Some(i32::from_str_radix(field(&self.details(), "flags:")?, 8).ok()? & O_ACCMODE)
    }

    /// Whether one is open for reading and the other for writing.
    pub fn is_opposite(&self, other: &Self) -> bool {
        self.access()
            .zip(other.access())
            .is_some_and(|both| !matches!(both, (O_RDONLY, O_RDONLY) | (O_WRONLY, O_WRONLY)))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_lock_lines() {
        let wanted = FileLock { is_flock: false, is_exclusive: false, first_byte: 10, last_byte: 19 };
        let line = |lock: &str, range: &str| format!("lock:\t1: {lock} 42 08:01:7 {range}");
        let lines = [
            line("POSIX  ADVISORY  WRITE", "19 EOF"),
            line("OFDLCK ADVISORY  WRITE", "0 10"),
            line("POSIX  ADVISORY  WRITE", "0 9"),
            line("POSIX  ADVISORY  READ", "0 EOF"),
            line("FLOCK  ADVISORY  WRITE", "0 EOF"),
        ];
        assert_eq!(lines.each_ref().map(|line| conflicts(line, &wanted)), [true, true, false, false, false]);
        fuzz(lines).text(|line| assert!(!conflicts(line, &wanted) || line.contains("WRITE")));
    }
}
