//! Finds who has a file's lock, or the other end of a pipe or a socket, from the descriptors of processes.
//!
//! /proc/locks would be quicker, but reading it holds up every lock on the node.

use std::{collections::HashMap, sync::OnceLock};

use nix::libc::{O_ACCMODE, O_RDONLY, O_WRONLY};
use nodescope_profiler::messages::FileLock;
use rustix::fs::AtFlags;

use crate::{
    linux::{
        proc_handle::ProcHandle,
        proc_text::field,
        process,
        root::{cached_stat, device},
    },
    pods::view::TargetView,
};

/// Those past this many, of one pod or of the node, are not looked at.
const MAX_DESCRIPTORS: usize = 200_000;

/// A file's device and inode.
type Identity = ((u32, u32), u64);

type PidAndFd = (u32, u32);

/// A descriptor of a process.
#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub process: &'a ProcHandle,
    pub fd: u32,
}

impl Descriptor<'_> {
    fn details(&self) -> String {
        self.process.text(&format!("fdinfo/{}", self.fd)).unwrap_or_default()
    }

    /// This asks nothing of a filesystem that may be hung.
    fn identity(&self) -> Option<Identity> {
        let stat = cached_stat(self.process.folder(), format!("fd/{}", self.fd), AtFlags::empty()).ok()?;
        Some((device(&stat), stat.stx_ino))
    }

    fn access(&self) -> Option<i32> {
        Some(i32::from_str_radix(field(&self.details(), "flags:")?, 8).ok()? & O_ACCMODE)
    }

    /// Whether both are of one pipe, and one is open for reading and the other for writing.
    pub fn is_other_end_of(&self, other: &Self) -> bool {
        let is_opposite = |both| !matches!(both, (O_RDONLY, O_RDONLY) | (O_WRONLY, O_WRONLY));
        self.identity() == other.identity() && self.access().zip(other.access()).is_some_and(is_opposite)
    }
}

struct HeldLock {
    pid: u32,
    fd: u32,
    lock: FileLock,
    /// Such a lock belongs to its process, and so never holds that one up. The others belong to an open file.
    is_of_process: bool,
}

/// `line` is one of `fdinfo`, as in `lock: 1: POSIX ADVISORY WRITE 42 08:01:7 0 EOF`.
fn parse_lock(line: &str, pid: u32, fd: u32) -> Option<HeldLock> {
    let words = Vec::from_iter(line.strip_prefix("lock:")?.split_ascii_whitespace());
    let [_, class @ ("FLOCK" | "POSIX" | "OFDLCK"), _, mode, _, _, first, last] = words[..] else { return None };
    let lock = FileLock {
        is_flock: class == "FLOCK",
        is_exclusive: mode == "WRITE",
        first_byte: first.parse().ok()?,
        last_byte: last.parse().unwrap_or(u64::MAX),
    };
    Some(HeldLock { pid, fd, lock, is_of_process: class == "POSIX" })
}

impl HeldLock {
    /// Whether it holds up descriptor `fd` of process `pid`, which is of the same file.
    fn holds_up(&self, pid: u32, fd: u32, wanted: &FileLock) -> bool {
        let is_own = self.pid == pid && (self.is_of_process || self.fd == fd);
        let overlaps = self.lock.first_byte <= wanted.last_byte && wanted.first_byte <= self.lock.last_byte;
        !is_own && overlaps && self.lock.is_flock == wanted.is_flock && (self.lock.is_exclusive || wanted.is_exclusive)
    }
}

/// Gives `each` the descriptors of these processes, with what they refer to.
fn each_descriptor(processes: impl Iterator<Item = ProcHandle>, mut each: impl FnMut(Descriptor, Vec<u8>)) {
    let mut allowed = 0..MAX_DESCRIPTORS;
    for process in processes {
        process
            .descriptors()
            .zip(&mut allowed)
            .for_each(|((fd, link), _)| each(Descriptor { process: &process, fd }, link));
    }
}

fn locks_of(processes: impl Iterator<Item = ProcHandle>) -> HashMap<Identity, Vec<HeldLock>> {
    let mut locks = HashMap::<_, Vec<_>>::new();
    each_descriptor(processes, |descriptor, link| {
        let details = if link.starts_with(b"/") { descriptor.details() } else { String::new() };
        let held =
            Vec::from_iter(details.lines().filter_map(|line| parse_lock(line, descriptor.process.pid, descriptor.fd)));
        if let Some(identity) = (!held.is_empty()).then(|| descriptor.identity()).flatten() {
            locks.entry(identity).or_default().extend(held);
        }
    });
    locks
}

/// For the processes of one call, which are all of one pod or all the node's own. Each part is read once, if at all.
#[derive(Default)]
pub struct Holders {
    /// By what they refer to, the pids and descriptors of those processes' neighbours.
    descriptors: OnceLock<HashMap<Vec<u8>, Vec<PidAndFd>>>,
    locks_of_neighbours: OnceLock<HashMap<Identity, Vec<HeldLock>>>,
    locks_of_node: OnceLock<HashMap<Identity, Vec<HeldLock>>>,
}

fn neighbours<'a>(view: &TargetView, process: &'a ProcHandle) -> impl Iterator<Item = ProcHandle> + use<'a> {
    view.processes_of_pod(process.pod_ids.as_ref().map(|ids| ids.pod_uid.as_str()))
}

impl Holders {
    /// A neighbour of `own` with a descriptor that refers to `link`, and that `fits`. Another process goes before `own`.
    pub fn of_link(
        &self,
        view: &TargetView,
        own: &ProcHandle,
        link: &[u8],
        fits: impl Fn(Descriptor) -> bool,
    ) -> Option<ProcHandle> {
        const MAX_TRIED: usize = 32;
        let read = || {
            let mut found = HashMap::<_, Vec<_>>::new();
            each_descriptor(neighbours(view, own), |it, link| {
                found.entry(link).or_default().push((it.process.pid, it.fd))
            });
            found
        };
        let candidates = self.descriptors.get_or_init(read).get(link)?;
        let others = candidates.iter().filter(|(pid, _)| *pid != own.pid).take(MAX_TRIED);
        let mut all = others.chain(candidates.iter().filter(|(pid, _)| *pid == own.pid).take(MAX_TRIED));
        all.find_map(|&(pid, fd)| ProcHandle::open(pid).filter(|process| fits(Descriptor { process, fd })))
    }

    /// Any process of the node may have it, since pods can share a volume.
    pub fn of_lock(&self, view: &TargetView, own: Descriptor, wanted: &FileLock) -> Option<ProcHandle> {
        let identity = own.identity()?;
        let find = |locks: &HashMap<_, Vec<HeldLock>>| {
            ProcHandle::open(
                locks.get(&identity)?.iter().find(|held| held.holds_up(own.process.pid, own.fd, wanted))?.pid,
            )
        };
        let of_node =
            || process::pids().unwrap_or_default().into_iter().filter_map(|pid| ProcHandle::open(pid.unsigned_abs()));
        find(self.locks_of_neighbours.get_or_init(|| locks_of(neighbours(view, own.process))))
            .or_else(|| find(self.locks_of_node.get_or_init(|| locks_of(of_node()))))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_lock_lines() {
        let wanted = FileLock { is_flock: false, is_exclusive: false, first_byte: 10, last_byte: 19 };
        let holds_up = |line: &str, pid| parse_lock(line, 42, 3).is_some_and(|held| held.holds_up(pid, 4, &wanted));
        let line = |lock: &str, range: &str| format!("lock:\t1: {lock} 42 08:01:7 {range}");
        let lines = [
            line("POSIX  ADVISORY  WRITE", "19 EOF"),
            line("OFDLCK ADVISORY  WRITE", "0 10"),
            line("POSIX  ADVISORY  WRITE", "0 9"),
            line("POSIX  ADVISORY  READ", "0 EOF"),
            line("FLOCK  ADVISORY  WRITE", "0 EOF"),
        ];
        assert_eq!(lines.each_ref().map(|line| holds_up(line, 7)), [true, true, false, false, false]);
        assert_eq!(lines.each_ref().map(|line| holds_up(line, 42)), [false, true, false, false, false]);
        fuzz(lines).text(|line| assert!(!holds_up(line, 7) || line.contains("WRITE")));
    }
}
