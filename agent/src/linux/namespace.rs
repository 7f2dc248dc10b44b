//! The kinds of namespace, and opening and entering one.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use nix::{
    libc,
    sys::statfs::{NSFS_MAGIC, fstatfs},
};
use nodescope_proto::v1::NamespaceKind;
use rustix::mount::{MountPropagationFlags, mount_change};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespace {
    Cgroup,
    Ipc,
    Mount,
    Net,
    Pid,
    Time,
    User,
    Uts,
}

impl Namespace {
    pub const ALL: [Self; 8] =
        [Self::Cgroup, Self::Ipc, Self::Mount, Self::Net, Self::Pid, Self::Time, Self::User, Self::Uts];

    fn identifiers(self) -> (&'static str, libc::c_int, NamespaceKind) {
        match self {
            Self::Cgroup => ("cgroup", libc::CLONE_NEWCGROUP, NamespaceKind::Cgroup),
            Self::Ipc => ("ipc", libc::CLONE_NEWIPC, NamespaceKind::Ipc),
            Self::Mount => ("mnt", libc::CLONE_NEWNS, NamespaceKind::Mnt),
            Self::Net => ("net", libc::CLONE_NEWNET, NamespaceKind::Net),
            Self::Pid => ("pid", libc::CLONE_NEWPID, NamespaceKind::Pid),
            Self::Time => ("time", libc::CLONE_NEWTIME, NamespaceKind::Time),
            Self::User => ("user", libc::CLONE_NEWUSER, NamespaceKind::User),
            Self::Uts => ("uts", libc::CLONE_NEWUTS, NamespaceKind::Uts),
        }
    }

    /// Its name in /proc.
    pub fn name(self) -> &'static str {
        self.identifiers().0
    }

    /// Its `CLONE_NEW*` flag.
    pub fn flag(self) -> libc::c_int {
        self.identifiers().1
    }

    pub fn to_proto(self) -> NamespaceKind {
        self.identifiers().2
    }

    /// Its entry in a process's folder.
    pub fn path(self) -> String {
        format!("ns/{}", self.name())
    }

    pub fn open(self, pid: i32) -> io::Result<File> {
        File::open(format!("/proc/{pid}/{}", self.path()))
    }

    /// Whether `file` is the namespace of this kind that `pid` is in.
    pub fn is_that_of(self, file: &File, pid: i32) -> io::Result<bool> {
        let one = file.metadata()?;
        let other = self.open(pid)?.metadata()?;
        Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
    }
}

pub fn is_namespace(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|stat| stat.filesystem_type() == NSFS_MAGIC)
}

/// Runs `work` on a thread of its own inside a network namespace. Sockets that it opens stay in that namespace.
pub fn in_network<T: Send>(namespace: &File, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if Namespace::Net.is_that_of(namespace, nix::unistd::getpid().as_raw())? {
        return work();
    }
    on_own_thread(|| {
        nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?;
        work()
    })
}

/// Gives this process a mount namespace of its own. The node's mounts and unmounts still reach it, and its own do not
/// reach the node.
pub fn own_mounts() -> io::Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// For work that changes its thread's namespaces or root.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("a thread panicked"))?
    })
}
