//! Reads what a thread waits for from the arguments of its system call.

use nix::libc;
use syscalls::Sysno;

use crate::{
    messages::{Awaited, FileLock},
    target::{folder::ProcFolder, memory::Memory},
};

const MAX_DESCRIPTORS: usize = 4096;
const MAX_PATH_BYTES: usize = 4096;
/// The calls that wait on the descriptor in their first argument.
const ON_ONE_DESCRIPTOR: &str = "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 recvfrom recvmsg \
    recvmmsg sendto sendmsg sendmmsg sendfile splice accept accept4 connect fsync fdatasync sync_file_range fallocate \
    ftruncate getdents64 fstat ioctl";

/// Who a lock's own word, or the one after it, names as its owner, by the id that the process knows.
pub enum Owner {
    /// The kernel goes by that word too.
    Certain(u32),
    /// It holds only if the lock is a `pthread_mutex_t` of glibc.
    IfMutex(u32),
}

fn polled(memory: Memory, list: u64, count: u64) -> Vec<u32> {
    let entries = memory.bytes(list, 8 * count.min(MAX_DESCRIPTORS as u64) as usize).unwrap_or_default();
    entries.chunks(8).filter_map(|entry| i32::from_ne_bytes(*entry.first_chunk()?).try_into().ok()).collect()
}

fn selected(memory: Memory, count: u64, sets: &[u64]) -> Vec<u32> {
    let count = (count as u32).min(MAX_DESCRIPTORS as u32);
    let sets = Vec::from_iter(sets.iter().filter_map(|set| memory.bytes(*set, count.div_ceil(8) as usize)));
    (0..count).filter(|fd| sets.iter().any(|set| set[*fd as usize / 8] >> (fd % 8) & 1 == 1)).collect()
}

fn in_epoll(folder: &ProcFolder, epoll: u32) -> Vec<u32> {
    let details = String::from_utf8(folder.read(&format!("fdinfo/{epoll}")).unwrap_or_default()).unwrap_or_default();
    let watched =
        details.lines().filter_map(|line| line.strip_prefix("tfd:")?.split_ascii_whitespace().next()?.parse().ok());
    let mut watched = Vec::from_iter(watched);
    watched.sort_unstable();
    watched
}

/// Reads a `struct flock`. `None` for a range that counts from the file's position or end.
fn range_lock(memory: Memory, address: u64) -> Option<FileLock> {
    let [kind, whence] = memory.get::<[i16; 2]>(address, 0u32)?.map(i32::from);
    let [start, length] = memory.get::<[i64; 2]>(address, 8u32).filter(|_| whence == libc::SEEK_SET)?;
    let (first, last) = match length {
        0 => (start, i64::MAX),
        1.. => (start, start.checked_add(length - 1)?),
        _ => (start.checked_add(length)?, start.checked_sub(1)?),
    };
    let (first_byte, last_byte) = (first.try_into().ok()?, last.try_into().ok()?);
    Some(FileLock { is_flock: false, is_exclusive: kind == libc::F_WRLCK, first_byte, last_byte })
}

fn lock_owner(memory: Memory, [address, operation, expected, ..]: [u64; 6]) -> Option<Owner> {
    const LOCK_PI2: i32 = 13;
    const CONTENDED: u32 = 2;
    const OWNER_IN_MUTEX: u32 = 8;
    const THREAD_BITS: u32 = 0x3fff_ffff;
    // A shared lock may be held in another container, where the same id is another thread's.
    if operation as i32 & libc::FUTEX_PRIVATE_FLAG == 0 {
        return None;
    }
    match operation as i32 & libc::FUTEX_CMD_MASK {
        libc::FUTEX_LOCK_PI | LOCK_PI2 => Some(Owner::Certain(memory.get::<u32>(address, 0u32)? & THREAD_BITS)),
        _ if expected as u32 == CONTENDED => memory.get(address, OWNER_IN_MUTEX).map(Owner::IfMutex),
        _ => None,
    }
}

/// The child that thread `tid` waits for: the one that it knows as `inner_pid`, or else its only one.
fn child(folder: &ProcFolder, tid: u32, inner_pid: i32) -> Option<u32> {
    let listed = folder.of_thread(tid, "children")?;
    let children = Vec::from_iter(listed.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()));
    let inner = |pid: u32| Some(ProcFolder::open(pid)?.status(pid)?.number("NSpid"));
    match (u64::try_from(inner_pid), &children[..]) {
        (Ok(wanted @ 1..), _) => children.into_iter().find(|pid| inner(*pid) == Some(wanted)),
        (_, [only]) => Some(*only),
        _ => None,
    }
}

pub fn of_call(folder: &ProcFolder, tid: u32, number: usize, arguments: [u64; 6]) -> (Awaited, Option<Owner>) {
    let memory = folder.memory();
    let name = Sysno::new(number).map(|call| call.name());
    let mut awaited = Awaited { call: name.map(Into::into), ..Default::default() };
    let mut owner = None;
    let [first, second, third, ..] = arguments;
    match name.unwrap_or_default() {
        "poll" | "ppoll" => awaited.descriptors = polled(memory, first, second),
        "select" | "pselect6" => awaited.descriptors = selected(memory, first, &arguments[1..4]),
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => awaited.descriptors = in_epoll(folder, first as u32),
        "open" => awaited.path = memory.c_string(first, MAX_PATH_BYTES),
        "openat" | "openat2" => awaited.path = memory.c_string(second, MAX_PATH_BYTES),
        "wait4" => awaited.other_process = child(folder, tid, first as i32),
        "waitid" => {
            awaited.other_process = child(folder, tid, if first as u32 == libc::P_PID { second as i32 } else { -1 })
        }
        "futex" => owner = lock_owner(memory, arguments),
        "flock" => {
            let is_exclusive = second as i32 & libc::LOCK_EX != 0;
            awaited.descriptors = vec![first as u32];
            awaited.file_lock = Some(FileLock { is_flock: true, is_exclusive, first_byte: 0, last_byte: u64::MAX });
        }
        "fcntl" => {
            awaited.descriptors = vec![first as u32];
            let is_lock = [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(second as i32));
            awaited.file_lock = is_lock.then(|| range_lock(memory, third)).flatten();
        }
        name if ON_ONE_DESCRIPTOR.split(' ').any(|call| call == name) => awaited.descriptors = vec![first as u32],
        _ => {}
    }
    (awaited, owner)
}
