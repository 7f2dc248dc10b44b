//! Finds a pod's processes, and holds on to one so that a reused pid cannot redirect a call.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
};

use nodescope_proto::v1::PodTarget;
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use super::{Host, Inventory, Placement};
use crate::fault::{Attempt, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Namespace {
    Cgroup,
    Ipc,
    Uts,
    Net,
    Pid,
    Mount,
}

impl Namespace {
    pub fn path(self) -> &'static str {
        match self {
            Self::Cgroup => "ns/cgroup",
            Self::Ipc => "ns/ipc",
            Self::Uts => "ns/uts",
            Self::Net => "ns/net",
            Self::Pid => "ns/pid",
            Self::Mount => "ns/mnt",
        }
    }

    pub fn open(self, pid: i32) -> io::Result<File> {
        File::open(format!("/proc/{pid}/{}", self.path()))
    }

    /// Whether `file` is the namespace of this kind that `pid` is in.
    pub fn holds(self, file: &File, pid: i32) -> io::Result<bool> {
        let (one, other) = (file.metadata()?, self.open(pid)?.metadata()?);
        Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
    }
}

/// Every pid on the node, in rising order.
pub fn pids() -> Result<Vec<i32>> {
    let entries = fs::read_dir("/proc").attempting("list /proc")?;
    let mut pids: Vec<i32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    pids.sort_unstable();
    Ok(pids)
}

/// Tells whether a process belongs to a pod, or to the one container that the target names.
pub fn membership<'a>(inventory: &'a Inventory, target: &'a PodTarget) -> Result<impl Fn(&Placement) -> bool + 'a> {
    let pods = inventory.matching(target)?;
    let whole_pod = target.container.is_empty();
    if !whole_pod && !pods.iter().flat_map(|pod| &pod.containers).any(|container| container.name == target.container) {
        return Err(Kind::NotFound.because("the pod has no such container on the node"));
    }
    Ok(move |placement: &Placement| {
        let mut pod = pods.iter().filter(|pod| pod.uid == placement.pod_uid);
        placement.container_id.is_some()
            && pod.any(|pod| whole_pod || pod.container_name(placement) == Some(&target.container))
    })
}

/// The oldest live process of a pod or a container: its pause process, or the container's first.
///
/// It holds the process's /proc folder open. Like a pidfd, that never comes to mean another process.
pub struct Leader {
    pub process: Process,
    pub placement: Placement,
}

impl Leader {
    pub fn find(inventory: &Inventory, target: &PodTarget) -> Result<Self> {
        let belongs = membership(inventory, target)?;
        let candidate = |pid: i32| {
            Placement::of(pid).filter(&belongs)?;
            let process = Process::new(pid).ok()?;
            // Read again now that the folder is held. If `stat` then succeeds, the pid was not reused in between.
            let placement = Placement::of(pid).filter(&belongs)?;
            let stat = process.stat().ok().filter(|stat| stat.state != 'Z')?;
            Some(((stat.starttime, pid), Self { process, placement }))
        };
        let oldest = pids()?.into_iter().filter_map(candidate).min_by_key(|(order, _)| *order);
        oldest.map(|(_, leader)| leader).ok_or_else(|| Kind::Unsuitable.because("it has no running process"))
    }

    pub fn namespace(&self, kind: Namespace) -> Result<File> {
        let gone = |error| Kind::Unsuitable.because(format!("its process ended just now: {error}"));
        self.process.open_relative(kind.path()).map_err(gone)
    }

    /// Opens one of the process's namespaces, and says whether it is the node's own.
    pub fn shared_namespace(&self, kind: Namespace, host: &Host) -> Result<(File, bool)> {
        let file = self.namespace(kind)?;
        let shared = kind.holds(&file, host.pid()).attempting("read the node's namespaces")?;
        Ok((file, shared))
    }
}

/// Runs `work` on a thread of its own inside a network namespace. Sockets that it opens stay in that namespace.
pub fn in_network<T: Send>(namespace: &File, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if Namespace::Net.holds(namespace, nix::unistd::getpid().as_raw())? {
        return work();
    }
    std::thread::scope(|scope| {
        let inside = std::thread::Builder::new().spawn_scoped(scope, || {
            nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?;
            work()
        });
        inside?.join().map_err(|_| io::Error::other("the thread panicked"))?
    })
}
