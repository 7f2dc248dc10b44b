//! Samples how full the pods' volumes and the node's filesystems are. Any of them may hang.

use std::{
    collections::BTreeMap,
    fs,
    fs::File,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    libc::{O_DIRECTORY, O_NOFOLLOW, O_PATH},
    sys::statvfs::fstatvfs,
};
use nodescope_proto::{
    history::Row,
    v1::{HistorySubject, Metric, VolumeState},
};
use rustix::fs::{AtFlags, StatxAttributes};
use tokio_util::sync::CancellationToken;

use crate::{
    features::{
        disk::scan::Scan,
        history::{known_pods::KnownPods, store::journal::Series},
    },
    linux::{detached_io, host::Host, mounts, proc_handle::ProcHandle, root::cached_stat},
    pods::kubelet_files::KUBELET_ROOTS,
};

/// The kubelet writes these itself, and a pod cannot fill them.
const FIXED_PLUGINS: [&str; 4] = ["secret", "configmap", "projected", "downward-api"];
const EMPTY_DIR: &str = "kubernetes.io~empty-dir";
/// The node's filesystems that are watched are those of its root, and those mounted at or below these.
const NODE_FOLDERS: [&str; 3] = ["/var", "/mnt", "/data"];
const MAX_NODE_FILESYSTEMS: usize = 8;
/// An emptyDir on the node's disk has to be walked. That happens at one tick in this many, and for at most this long.
const TICKS_BETWEEN_WALKS: u64 = 6;
const WALK_TIME_PER_TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum VolumeKind {
    Mount,
    Folder,
}

struct Volume {
    series: Arc<Series>,
    /// By the agent's path.
    path: PathBuf,
    kind: VolumeKind,
    row: Row,
    next_walk: u64,
}

/// By the pod's UID, which is empty for the node, and the volume's name.
type Key = (String, String);

#[derive(Default)]
pub struct Volumes(BTreeMap<Key, Volume>);

/// The pod and the volume of a mount at `…/pods/UID/volumes/PLUGIN/NAME`, or for CSI one level below.
fn volume_at(path: &str) -> Option<Key> {
    let parts = Vec::from_iter(path.rsplit_once("/pods/")?.1.split('/'));
    let ([uid, "volumes", plugin, name] | [uid, "volumes", plugin, name, "mount"]) = parts[..] else { return None };
    let is_fixed = plugin.strip_prefix("kubernetes.io~").is_some_and(|plugin| FIXED_PLUGINS.contains(&plugin));
    (!is_fixed).then(|| (uid.into(), name.into()))
}

fn mounted(host: &Host) -> BTreeMap<Key, (PathBuf, VolumeKind)> {
    let mut found = BTreeMap::new();
    let mut devices = Vec::new();
    for mount in ProcHandle::open(host.pid().unsigned_abs()).iter().flat_map(mounts::of) {
        let path = mount.path.to_string_lossy();
        let is_watched = path == "/"
            || mount.source.starts_with("/dev/")
                && !path.contains("/kubelet/")
                && NODE_FOLDERS.iter().any(|top| mount.path.starts_with(top));
        let of_node = is_watched && devices.len() < MAX_NODE_FILESYSTEMS && !devices.contains(&mount.device);
        let key = volume_at(&path).or_else(|| of_node.then(|| (String::new(), path.to_string())));
        if let Some(key) = key.filter(|_| mount.options.starts_with("rw")) {
            devices.extend(key.0.is_empty().then(|| mount.device.clone()));
            found.insert(key, (host.root().join(path.trim_start_matches('/')), VolumeKind::Mount));
        }
    }
    found
}

fn empty_dirs(host: &Host, uids: &[String]) -> BTreeMap<Key, (PathBuf, VolumeKind)> {
    let roots = KUBELET_ROOTS.map(|root| host.path(root).join("pods"));
    let mut found = BTreeMap::new();
    for (root, uid) in
        roots.iter().filter(|root| root.is_dir()).flat_map(|root| uids.iter().map(move |uid| (root, uid)))
    {
        for entry in fs::read_dir(root.join(uid).join("volumes").join(EMPTY_DIR)).into_iter().flatten().flatten() {
            found.insert((uid.clone(), entry.file_name().to_string_lossy().into()), (entry.path(), VolumeKind::Folder));
        }
    }
    found
}

/// An empty row if it has gone, or was too large to walk by `deadline`.
fn measure(path: &Path, kind: VolumeKind, deadline: Instant) -> Option<Row> {
    let mut row = Row::default();
    let handle = File::options().read(true).custom_flags(O_PATH | O_DIRECTORY | O_NOFOLLOW).open(path).ok()?;
    if kind == VolumeKind::Folder {
        let scan = Scan::of(handle.as_fd(), 0, deadline, CancellationToken::new());
        row.set(Metric::UsedKib, scan.complete.then_some(scan.bytes / 1024));
        return Some(row);
    }
    // Once it is unmounted, the same path is on the node's own disk.
    let stat = cached_stat(&handle, "", AtFlags::EMPTY_PATH).ok()?;
    if (stat.stx_attributes_mask - stat.stx_attributes).contains(StatxAttributes::MOUNT_ROOT) {
        return None;
    }
    let disk = fstatvfs(&handle).ok()?;
    let kib = |blocks: u64| blocks.saturating_mul(disk.fragment_size()) / 1024;
    let used = disk.blocks().saturating_sub(disk.blocks_free());
    row.set(Metric::UsedKib, kib(used));
    row.set(Metric::CapacityKib, kib(used.saturating_add(disk.blocks_available())));
    row.set(
        Metric::UsedInodesPercent,
        disk.files().saturating_sub(disk.files_free()).saturating_mul(100).checked_div(disk.files()),
    );
    Some(row)
}

fn measure_all<'a>(volumes: impl Iterator<Item = &'a mut Volume>) {
    let mut volumes = Vec::from_iter(volumes);
    let job = |volume: &&mut Volume| {
        let (path, kind) = (volume.path.clone(), volume.kind);
        (format!("the volume at {}", path.display()), move || measure(&path, kind, Instant::now() + WALK_TIME_PER_TICK))
    };
    let answers = detached_io::run_all(detached_io::TIMEOUT, Vec::from_iter(volumes.iter().map(job)));
    for (volume, answer) in volumes.iter_mut().zip(answers) {
        volume.row = answer.flatten().unwrap_or_default();
        volume.row.set(Metric::Hung, answer.is_none().then_some(1));
    }
}

impl Volumes {
    /// Finds the volumes afresh.
    pub fn find(&mut self, host: &Host, pods: &KnownPods) {
        let uids = Vec::from_iter(pods.present().map(|pod| pod.listed.uid.clone()));
        let on_host = host.clone();
        let mut found =
            detached_io::run("the kubelet's folder".into(), move || empty_dirs(&on_host, &uids)).unwrap_or_default();
        found.extend(mounted(host));
        let mut earlier = std::mem::take(&mut self.0);
        for (key, (path, kind)) in found {
            let Some(pod) = pods.get(&key.0).map(|pod| pod.identity.clone()).or(key.0.is_empty().then(Arc::default))
            else {
                continue;
            };
            let volume = earlier.remove(&key).filter(|volume| volume.kind == kind).unwrap_or_else(|| {
                let subject = HistorySubject { volume: key.1.clone(), ..Default::default() };
                Volume { series: Arc::new(Series { pod, subject }), path, kind, row: Row::default(), next_walk: 0 }
            });
            self.0.insert(key, volume);
        }
    }

    pub fn sample(&mut self, tick: u64, rows: &mut Vec<(Arc<Series>, Row)>) {
        measure_all(self.0.values_mut().filter(|volume| volume.kind == VolumeKind::Mount));
        let mut due =
            Vec::from_iter(self.0.values_mut().filter(|it| it.kind == VolumeKind::Folder && it.next_walk <= tick));
        due.sort_by_key(|volume| volume.next_walk);
        let began = Instant::now();
        for volume in due.into_iter().take_while(|_| began.elapsed() < WALK_TIME_PER_TICK) {
            volume.next_walk = tick + TICKS_BETWEEN_WALKS;
            measure_all([volume].into_iter());
        }
        rows.extend(self.0.values().map(|volume| (volume.series.clone(), volume.row)));
    }

    /// One pod's, as they are now.
    pub fn of_pod(&mut self, uid: &str) -> Vec<VolumeState> {
        measure_all(self.0.iter_mut().filter(|((owner, _), _)| owner == uid).map(|(_, volume)| volume));
        let state = |((_, name), volume): (&Key, &Volume)| {
            let bytes = |metric| volume.row.get(metric).map(|kib| kib.saturating_mul(1024));
            VolumeState {
                name: name.clone(),
                used_bytes: bytes(Metric::UsedKib),
                capacity_bytes: bytes(Metric::CapacityKib),
            }
        };
        self.0.iter().filter(|((owner, _), _)| owner == uid).map(state).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mounts_of_volumes_that_can_fill_count() {
        let at = |path: &str| volume_at(&format!("/var/lib/kubelet/pods/u/{path}")).map(|(_, name)| name);
        assert_eq!(at("volumes/kubernetes.io~csi/pvc-1/mount").unwrap(), "pvc-1");
        assert_eq!(at("volumes/kubernetes.io~empty-dir/cache").unwrap(), "cache");
        assert_eq!([at("volumes/kubernetes.io~projected/token"), at("volume-subpaths/data/app/0")], [None, None]);
    }
}
