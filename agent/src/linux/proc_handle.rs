//! A process whose /proc folder is held open. Every read goes through that folder, and so fails if the pid is reused.

use std::{
    fs::File,
    io::Read,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, openat, readlinkat},
    sys::stat::Mode,
};
use nodescope_proto::json::from_bytes;
use rustix::fs::Dir;

use super::{
    cgroups::{layout::SESSION_CGROUP_PREFIX, pod_ids::PodIds},
    namespace::Namespace,
    proc_text::{field, inode_in},
    root::Root,
};
use crate::shortage::NoteShortage;

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

pub struct ProcHandle {
    pub pid: u32,
    /// `None` for a process outside any pod.
    pub pod_ids: Option<PodIds>,
    folder: OwnedFd,
    /// The folder of a live thread, if the main thread has ended. The process's own folder then shows no files, mounts
    /// or namespaces.
    live_thread: Option<OwnedFd>,
}

/// The fields of a `stat` file that the agent uses.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: Vec<u8>,
    pub state: char,
    pub parent_pid: u32,
    pub cpu_ticks: u64,
    pub threads: u32,
    pub start_ticks: u64,
    pub resident_pages: u64,
}

impl Stat {
    /// For a caller that reads nothing else, and so cannot mix two processes up.
    pub fn of_pid(pid: u32) -> Option<Self> {
        let mut buffer = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).note_shortage().ok()?.read(&mut buffer).ok()?;
        Self::parse(&buffer[..length])
    }

    pub fn parse(file: &[u8]) -> Option<Self> {
        // The name may hold anything, parentheses included.
        let open = file.iter().position(|&b| b == b'(')?;
        let close = file.iter().rposition(|&b| b == b')')?;
        let fields: Vec<_> = str::from_utf8(&file[close + 1..]).ok()?.split_ascii_whitespace().take(22).collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            name: file.get(open + 1..close)?.into(),
            state: fields.first()?.chars().next()?,
            parent_pid: number(1)? as u32,
            cpu_ticks: number(11)?.checked_add(number(12)?)?,
            threads: number(17)? as u32,
            start_ticks: number(19)?,
            resident_pages: number(21).unwrap_or(0),
        })
    }
}

impl ProcHandle {
    /// `None` if there is no such process. The other methods return `None` once it has ended.
    pub fn open(pid: u32) -> Option<Self> {
        let folder = nix::fcntl::open(format!("/proc/{pid}").as_str(), FOLDER | OFlag::O_PATH, Mode::empty())
            .note_shortage()
            .ok()?;
        let mut process = Self { pid, pod_ids: None, folder, live_thread: None };
        let has_ended = |folder: &OwnedFd| readlinkat(folder, "ns/mnt") == Err(Errno::ENOENT);
        if has_ended(&process.folder) {
            let open = |tid| {
                openat(&process.folder, format!("task/{tid}").as_str(), FOLDER | OFlag::O_PATH, Mode::empty())
                    .note_shortage()
                    .ok()
            };
            process.live_thread = process.entries("task").filter_map(open).find(|thread| !has_ended(thread));
        }
        process.pod_ids = PodIds::parse(&process.text("cgroup")?);
        Some(process)
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.live_thread.as_ref().unwrap_or(&self.folder).as_fd()
    }

    /// The folder in which to read the entry `name`: the process's own for what describes all of it, or else a live
    /// thread's.
    fn folder_of(&self, name: &str) -> BorrowedFd<'_> {
        if name.starts_with("task") || ["stat", "comm"].contains(&name) { self.folder.as_fd() } else { self.folder() }
    }

    pub fn file(&self, name: &str) -> Option<File> {
        openat(self.folder_of(name), name, OFlag::O_CLOEXEC, Mode::empty()).note_shortage().ok().map(File::from)
    }

    /// Reads a file that the kernel makes in one piece, so that a short read is its end.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut file = self.file(name)?;
        let mut buffer = [0; 4096];
        let length = file.read(&mut buffer).note_shortage().ok()?;
        let mut bytes = buffer[..length].to_vec();
        if length == buffer.len() {
            file.take(1 << 20).read_to_end(&mut bytes).note_shortage().ok()?;
        }
        Some(bytes)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.read(name).map(|bytes| from_bytes(&bytes))
    }

    pub fn stat(&self) -> Option<Stat> {
        let stat = Stat::parse(&self.read("stat")?)?;
        let state = self.live_thread.as_ref().and_then(|_| field(&self.text("status")?, "State:")?.chars().next());
        Some(Stat { state: state.unwrap_or(stat.state), ..stat })
    }

    pub fn name(&self) -> Option<String> {
        let name = self.text("comm")?;
        Some(name.strip_suffix('\n').unwrap_or(&name).into())
    }

    pub fn link(&self, name: &str) -> Option<Vec<u8>> {
        readlinkat(self.folder_of(name), name).ok().map(|target| target.into_vec())
    }

    /// The inode of one of its namespaces.
    pub fn namespace(&self, kind: Namespace) -> Option<u64> {
        inode_in(&self.link(&kind.path())?, kind.name())
    }

    /// Whether it is runc, which joins a container's cgroup a moment before it leaves the node's namespaces.
    pub fn is_runtime_helper(&self) -> bool {
        self.name().is_some_and(|name| name == "runc" || name.starts_with("runc:["))
    }

    /// The id of the nodescope session that it belongs to. A session's helper process is in a cgroup named after it.
    pub fn session(&self) -> Option<String> {
        const MAX_ANCESTORS: usize = 16;
        let parent = |child: &Self| Self::open(child.stat()?.parent_pid);
        std::iter::successors(Self::open(self.pid), parent).take(MAX_ANCESTORS).find_map(|ancestor| {
            let cgroups = ancestor.text("cgroup")?;
            let name = cgroups.split_once(SESSION_CGROUP_PREFIX)?.1.split(['/', '\n']).next()?;
            Some(name.split_once('-')?.1.into())
        })
    }

    pub fn root(&self) -> Option<Root> {
        openat(self.folder(), "root", FOLDER | OFlag::O_PATH, Mode::empty()).note_shortage().ok().map(Root::from)
    }

    /// The numbers in `fd` or `task`.
    pub fn entries(&self, name: &str) -> impl Iterator<Item = u32> + use<> {
        let folder = openat(self.folder_of(name), name, FOLDER, Mode::empty()).note_shortage();
        // nix's `Dir` leaks the descriptor if it fails, as it may when the process ends just then.
        let entries = folder.and_then(|folder| Dir::new(folder).note_shortage()).into_iter().flatten();
        entries.map_while(Result::ok).filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
    }

    /// Each descriptor, with what it refers to. This touches none of the files.
    pub fn descriptors(&self) -> impl Iterator<Item = (u32, Vec<u8>)> + use<> {
        let folder = openat(self.folder(), "fd", FOLDER | OFlag::O_PATH, Mode::empty()).note_shortage().ok();
        self.entries("fd").filter_map(move |fd| {
            let target = readlinkat(folder.as_ref()?, fd.to_string().as_str()).ok()?;
            Some((fd, target.into_vec()))
        })
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let stat = Stat::parse(b"7 (a) Z 9 (\xff\n) S 1 7 7 0 -1 4 0 0 0 0 30 12 0 0 20 0 3 0 555 1 2\n").unwrap();
        let name = b"a) Z 9 (\xff\n".to_vec();
        assert_eq!(
            stat,
            Stat { name, state: 'S', parent_pid: 1, cpu_ticks: 42, threads: 3, start_ticks: 555, resident_pages: 2 }
        );
        assert_eq!([&b""[..], b")(", b"7 (a) S 1"].map(Stat::parse), [None, None, None]);
    }

    #[test]
    fn times_that_cannot_be_added_are_refused() {
        let file = format!("7 (a) S 1 7 7 0 -1 4 0 0 0 0 {} 1 0 0 20 0 3 0 555", u64::MAX);
        assert_eq!(Stat::parse(file.as_bytes()), None);
    }

    #[test]
    fn nothing_is_read_once_the_process_is_gone() {
        let mut child = std::process::Command::new("sleep").arg("100").spawn().unwrap();
        let process = ProcHandle::open(child.id()).unwrap();
        assert_eq!(process.stat().unwrap().parent_pid, std::process::id());
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!((process.stat(), process.namespace(Namespace::Net), process.descriptors().count()), (None, None, 0));
    }

    #[test]
    fn fuzz_stat_files() {
        const REST: &[u8] = b") S 1 7 7 0 -1 4 0 0 0 0 30 12 0 0 20 0 3 0 555 1 2\n";
        fuzz([[b"7 (sh", REST].concat(), b"socket:[12]".into()]).rounds(2000).bytes(|bytes| {
            let _ = (Stat::parse(bytes), inode_in(bytes, "socket"));
            let stat = Stat::parse(&[b"7 (", bytes, REST].concat()).unwrap();
            assert_eq!((&stat.name[..], stat.state, stat.parent_pid), (bytes, 'S', 1));
        });
    }
}
