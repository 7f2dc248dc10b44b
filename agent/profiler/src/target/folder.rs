//! A process's /proc folder, held open so that a reused pid gives nothing.

use std::{
    fs,
    fs::File,
    io::Read,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use nodescope_proto::json::from_bytes;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

use super::memory::Memory;
use crate::messages::ProcessId;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct ProcFolder {
    pub pid: u32,
    /// The pid, or a live thread's id if the first thread has ended. That one shows no memory and no files.
    live_id: u32,
    folder: File,
}

/// The text of a `status` file.
pub struct Status(String);

impl Status {
    pub fn field(&self, key: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    /// The last number of a field. For `NSpid` that is the id which the process itself knows.
    pub fn number(&self, key: &str) -> u64 {
        self.field(key).split_ascii_whitespace().next_back().and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    pub fn state(&self) -> char {
        self.field("State").chars().next().unwrap_or('X')
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state(), 'Z' | 'X')
    }
}

/// Opens what a handle refers to, if that is a regular file. Opening a device or a pipe could have an effect.
fn regular_file(handle: impl AsRawFd + std::os::fd::AsFd) -> Option<File> {
    let is_regular = FileType::from_raw_mode(fstat(&handle).ok()?.st_mode) == FileType::RegularFile;
    // Without this flag, a lease on the file would hold the profiler up.
    let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
    is_regular
        .then(|| open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty()).ok().map(File::from))?
}

/// The processes in a cgroup's folder, as far as this one can see them.
pub fn cgroup_members(cgroup: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid != 0).collect()
}

impl ProcFolder {
    pub fn open(pid: u32) -> Option<Self> {
        let of = |live_id| Some(Self { pid, live_id, folder: File::open(format!("/proc/{live_id}")).ok()? });
        let has_root = |folder: &Self| {
            fs::read_link(folder.path("root")).map_err(|error| error.kind()) != Err(std::io::ErrorKind::NotFound)
        };
        let own = of(pid)?;
        if has_root(&own) { Some(own) } else { own.threads().into_iter().filter_map(of).find(has_root) }
    }

    /// `None` if that process has ended.
    pub fn of(process: ProcessId) -> Option<Self> {
        Self::open(process.pid).filter(|folder| folder.start_ticks() == Some(process.start_ticks))
    }

    pub fn path(&self, entry: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.folder.as_raw_fd())).join(entry)
    }

    pub fn read(&self, entry: &str) -> Option<Vec<u8>> {
        fs::read(self.path(entry)).ok()
    }

    /// An entry of one thread, such as `stack`.
    pub fn of_thread(&self, tid: u32, entry: &str) -> Option<String> {
        self.read(&format!("task/{tid}/{entry}")).map(|bytes| from_bytes(&bytes))
    }

    pub fn status(&self, tid: u32) -> Option<Status> {
        self.of_thread(tid, "status").map(Status)
    }

    pub fn name(&self, tid: u32) -> Option<String> {
        Some(self.of_thread(tid, "comm")?.strip_suffix('\n')?.into())
    }

    /// When the process started, in clock ticks since the node did.
    pub fn start_ticks(&self) -> Option<u64> {
        self.of_thread(self.pid, "stat")?.rsplit_once(')')?.1.split_ascii_whitespace().nth(19)?.parse().ok()
    }

    /// The numbers in `task` or `fd`, in rising order.
    pub fn entries(&self, name: &str) -> Vec<u32> {
        let entries = fs::read_dir(self.path(name)).into_iter().flatten().flatten();
        let mut numbers = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        numbers.sort_unstable();
        numbers
    }

    pub fn threads(&self) -> Vec<u32> {
        self.entries("task")
    }

    pub fn runs_32_bit_program(&self) -> bool {
        let mut start = [0; 5];
        self.linked_file("exe").is_some_and(|mut file| file.read_exact(&mut start).is_ok()) && start == *b"\x7fELF\x01"
    }

    pub fn memory(&self) -> Memory {
        Memory::of(self.live_id)
    }

    /// The regular file behind one of its links, such as `fd/3`.
    pub fn linked_file(&self, link: &str) -> Option<File> {
        regular_file(open(self.path(link), HANDLE, Mode::empty()).ok()?)
    }

    /// The regular file that it finds at `path`. No link leads out of its root.
    pub fn file_in_root(&self, path: &[u8]) -> Option<File> {
        let root = open(self.path("root"), HANDLE, Mode::empty()).ok()?;
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        regular_file(openat2(root, std::ffi::OsStr::from_bytes(path), HANDLE, Mode::empty(), inside).ok()?)
    }
}
