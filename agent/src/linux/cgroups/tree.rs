//! Finds the cgroups of pods and containers by walking the node's tree.
//!
//! The paths in /proc would not do: they are relative to the reader's cgroup namespace, and miss a pod whose
//! containers are between restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::{layout, layout::Hierarchy, pod_ids::PodIds};
use crate::{linux::host::Host, shortage::NoteShortage};

/// Kubernetes uses four levels, and kind or a custom cgroup root a few more.
const MAX_DEPTH: usize = 10;

fn walk(top: &Path, inside: &str, only_pod: Option<&str>, found: &mut impl FnMut(PodIds, PathBuf)) {
    let entries = fs::read_dir(top.join(inside)).note_shortage().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let path = format!("{inside}{}/", entry.file_name().to_string_lossy());
        let pod_ids = PodIds::of_path(&path);
        if pod_ids.as_ref().zip(only_pod).is_some_and(|(pod_ids, uid)| pod_ids.pod_uid != uid) {
            continue;
        }
        // The container itself makes and names the cgroups below its own, so those are not believed.
        let descend = pod_ids.as_ref().is_none_or(|pod_ids| pod_ids.container_id.is_none());
        if let Some(pod_ids) = pod_ids {
            found(pod_ids, entry.path());
        }
        if descend && path.matches('/').count() < MAX_DEPTH {
            walk(top, &path, only_pod, found);
        }
    }
}

/// The folder of each pod and container in one hierarchy. Those of one pod, by its UID, take far less reading.
pub fn pod_cgroups_in(hierarchy: &Hierarchy, only_pod: Option<&str>) -> BTreeMap<PodIds, PathBuf> {
    let mut found = BTreeMap::new();
    walk(&hierarchy.root, "", only_pod, &mut |pod_ids, folder| {
        // The first is the pod's own. That of CRI-O's monitor, below it, has no container id either.
        found.entry(pod_ids).or_insert(folder);
    });
    found
}

/// The same, in a hierarchy that every node has. The kubelet keeps a pod's own cgroup while its containers restart,
/// and removes it once the pod has ended.
pub fn pod_cgroups(host: &Host, only_pod: Option<&str>) -> BTreeMap<PodIds, PathBuf> {
    let cpu = layout::hierarchies(host).into_iter().find(|hierarchy| hierarchy.has("cpu"));
    cpu.map(|cpu| pod_cgroups_in(&cpu, only_pod)).unwrap_or_default()
}

/// The pids in a cgroup and in those below it.
pub fn pids_below(folder: &Path) -> BTreeSet<u32> {
    let (mut pids, mut folders) = (BTreeSet::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).note_shortage().unwrap_or_default();
        pids.extend(listed.lines().filter_map(|line| line.parse::<u32>().ok()));
        let entries = fs::read_dir(&folder).note_shortage().into_iter().flatten().flatten();
        folders.extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
    pids
}
