//! Lists namespaces, with the pods that share each.

mod holders;
#[allow(unsafe_code)]
mod kin;

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    fs::File,
    os::unix::fs::MetadataExt,
};

use kin::Relative;
use nodescope_proto::v1::{LinuxNamespace, NamespaceKind, Owner};

use crate::{
    fault::Result,
    node::{
        Held, Sink, View,
        held::inode_in,
        mounts::{self, Mount},
        patient,
        root::reopen,
    },
};

const MAX_HOLDERS: usize = 20;

/// Each kind, with its name in /proc.
pub const KINDS: [(NamespaceKind, &str); 8] = [
    (NamespaceKind::Cgroup, "cgroup"),
    (NamespaceKind::Ipc, "ipc"),
    (NamespaceKind::Mnt, "mnt"),
    (NamespaceKind::Net, "net"),
    (NamespaceKind::Pid, "pid"),
    (NamespaceKind::Time, "time"),
    (NamespaceKind::User, "user"),
    (NamespaceKind::Uts, "uts"),
];

/// The namespaces that are mounted where `process` can see them.
fn mounted(process: &Held) -> impl Iterator<Item = (NamespaceKind, u64, Mount)> {
    mounts::of(process).filter(|mount| mount.filesystem == "nsfs").filter_map(|mount| {
        let (kind, inode) =
            KINDS.iter().find_map(|(kind, name)| Some((*kind, inode_in(mount.root.as_bytes(), name)?)))?;
        Some((kind, inode, mount))
    })
}

fn open_mounted(process: &Held, mount: &Mount, inode: u64) -> Option<File> {
    let (root, path) = (process.root()?, mount.path.clone());
    // Something else may have been mounted over it.
    let open = move || reopen(&root.handle(path).ok().filter(|handle| kin::is_namespace(handle))?).ok();
    patient::one(format!("mount {}", mount.id), open)?.filter(|file| file.metadata().is_ok_and(|is| is.ino() == inode))
}

fn describe(kind: NamespaceKind, inode: u64, file: Option<File>) -> LinuxNamespace {
    let relative = |relative| kin::inode_of(relative, file.as_ref()?);
    let (owner_inode, parent_inode) = (relative(Relative::Owner), relative(Relative::Parent));
    LinuxNamespace { kind: kind.into(), inode, owner_inode, parent_inode, ..Default::default() }
}

pub fn list(view: &View, sink: &mut dyn Sink<LinuxNamespace>) -> Result<()> {
    let host = view.host_process()?;
    let mut found = BTreeMap::new();
    let (mut members, mut tables_read, mut pins) = (HashSet::new(), HashSet::new(), HashSet::new());
    for process in view.processes()? {
        let container = process.placement.as_ref().map(|at| (at.pod_uid.clone(), at.container_id.clone()));
        for (kind, name) in KINDS {
            let Some(inode) = process.namespace(name) else { continue };
            let namespace = match found.entry((kind, inode)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(describe(kind, inode, process.file(&format!("ns/{name}")))),
            };
            namespace.processes += 1;
            if namespace.pid.is_none() {
                (namespace.pid, namespace.name) = (Some(process.pid), process.name());
            }
            if container.is_some() && members.insert((inode, container.clone())) {
                namespace.members.extend(view.owner(&process));
            }
        }
        for (kind, inode, file) in view.pod.is_none().then(|| holders::held_by(&process)).into_iter().flatten() {
            let holders =
                &mut found.entry((kind, inode)).or_insert_with(|| describe(kind, inode, Some(file))).holder_pids;
            if holders.len() < MAX_HOLDERS && holders.last() != Some(&process.pid) {
                holders.push(process.pid);
            }
        }
        // A pod's mounts may include the node's, and with them the namespaces of other pods.
        if view.pod.is_none() && process.namespace("mnt").is_some_and(|table| tables_read.insert(table)) {
            for (kind, inode, mount) in mounted(&process) {
                let new = || describe(kind, inode, open_mounted(&process, &mount, inode));
                let namespace = found.entry((kind, inode)).or_insert_with(new);
                // A pod that mounts the node's root has a copy of each of the node's mounts.
                if process.placement.is_none() && pins.insert((inode, mount.path.clone()))
                    || namespace.mounts.is_empty()
                {
                    namespace.mounts.push(mounts::path_text(&mount.path));
                }
            }
        }
    }
    let own: Vec<_> = KINDS.iter().filter_map(|(_, name)| host.namespace(name)).collect();
    for namespace in found.values_mut() {
        match namespace.processes {
            0 => namespace.members.extend(view.idle_owner(namespace.inode)),
            _ => namespace.holder_pids.clear(),
        }
    }
    found.into_values().try_for_each(|it| sink.item(LinuxNamespace { host: own.contains(&it.inode), ..it }))
}

/// A network namespace, held open.
pub struct Network {
    pub inode: u64,
    pub file: File,
    /// Absent for the node's own, and for one that no pod is in.
    pub pod: Option<Owner>,
}

impl Network {
    pub fn new(file: File, pod: Option<Owner>) -> Option<Self> {
        Some(Self { inode: file.metadata().ok()?.ino(), file, pod })
    }

    pub fn of(process: &Held, pod: Option<Owner>) -> Result<Self> {
        process.file("ns/net").and_then(|file| Self::new(file, pod)).ok_or_else(|| {
            let cause = "its network namespace cannot be opened: the process has ended, or the agent is not root";
            crate::fault::Kind::Unsuitable.because(cause)
        })
    }

    /// Every network namespace of the node, each once, and the node's own first.
    pub fn all(view: &View) -> Result<Vec<Self>> {
        let mut all = vec![Self::of(&view.host_process()?, None)?];
        let (mut seen, mut tables_read, mut pinned) = (HashSet::from([all[0].inode]), HashSet::new(), BTreeMap::new());
        // A namespace is that of the pod that was in it first. Others may only be visiting.
        for process in view.leaders()?.into_iter().chain(view.processes()?) {
            if process.namespace("net").is_some_and(|inode| !seen.contains(&inode))
                && let Ok(network) = Self::of(&process, view.pod_of(&process))
                && seen.insert(network.inode)
            {
                all.push(network);
            }
            if process.namespace("mnt").is_some_and(|table| tables_read.insert(table)) {
                for (_, inode, mount) in mounted(&process).filter(|(kind, ..)| *kind == NamespaceKind::Net) {
                    if !seen.contains(&inode) && !pinned.contains_key(&inode) {
                        pinned.extend(open_mounted(&process, &mount, inode).map(|file| (inode, file)));
                    }
                }
            }
        }
        all.extend(
            pinned
                .into_iter()
                .filter(|(inode, _)| !seen.contains(inode))
                .filter_map(|(inode, file)| Self::new(file, view.idle_owner(inode))),
        );
        Ok(all)
    }
}
