//! Finds the namespaces that a process keeps alive without being in them.

use std::{fs::File, os::unix::fs::MetadataExt};

use nix::libc;
use nodescope_proto::v1::NamespaceKind;
use rustix::fs::{Mode, OFlags, openat};

use super::{KINDS, kin};
use crate::{
    disk::{cached_stat, device},
    node::{Held, held::inode_in, root::reopen},
};

/// In the order of [`KINDS`].
const FLAGS: [libc::c_int; 8] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWTIME,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];
/// The kinds in which one thread can differ from the rest.
const OF_THREADS: [&str; 5] = ["cgroup", "ipc", "mnt", "net", "uts"];

/// Opens an entry of the process's folder only if it is a namespace, since opening anything else may hang or act.
fn open(process: &Held, entry: &str) -> Option<(NamespaceKind, u64, File)> {
    let handle = openat(process.folder(), entry, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let device_of = |stat: rustix::io::Result<_>| stat.ok().as_ref().map(device);
    let nsfs = device_of(cached_stat(rustix::fs::CWD, "/proc/self/ns/net", rustix::fs::AtFlags::empty()))?;
    (device_of(cached_stat(&handle, "", rustix::fs::AtFlags::EMPTY_PATH))? == nsfs).then_some(())?;
    let file = reopen(&handle).ok()?;
    let flag = kin::flag_of(&file)?;
    let ((kind, _), _) = KINDS.into_iter().zip(FLAGS).find(|(_, other)| *other == flag)?;
    Some((kind, file.metadata().ok()?.ino(), file))
}

pub fn held_by(process: &Held) -> impl Iterator<Item = (NamespaceKind, u64, File)> {
    // A namespace that was opened by its mount shows as "/" once that is gone.
    let may_be_one = |link: &[u8]| link == b"/" || KINDS.iter().any(|(_, name)| inode_in(link, name).is_some());
    let descriptors = process.descriptors().filter(move |(_, link)| may_be_one(link)).map(|(fd, _)| format!("fd/{fd}"));
    let own = OF_THREADS.map(|name| (name, process.link(&format!("ns/{name}"))));
    let threads = process.entries("task").filter(|&thread| thread != process.pid).flat_map(move |thread| {
        let entries = own.iter().map(|(name, own)| (format!("task/{thread}/ns/{name}"), own));
        Vec::from_iter(entries.filter(|(entry, own)| process.link(entry) != **own).map(|(entry, _)| entry))
    });
    descriptors.chain(threads).filter_map(|entry| open(process, &entry))
}
