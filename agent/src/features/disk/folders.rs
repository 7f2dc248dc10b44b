//! Where pods keep files on the node.

use std::{collections::HashMap, fs, path::PathBuf};

use nodescope_proto::v1::{DiskReport, Owner, StorageKind};

use crate::{
    error::Result,
    features::sink::Sink,
    linux::{detached_io, detached_io::TIMEOUT, host::Host, mounts, proc_handle::ProcHandle},
    pods::{kubelet_files::KUBELET_ROOTS, view::TargetView},
    shortage::NoteShortage,
};

pub struct StorageFolder {
    pub owner: Option<Owner>,
    pub kind: StorageKind,
    pub volume: Option<String>,
    /// The path on the node. No container can influence it.
    pub path: PathBuf,
    /// Whether it is only a part of its volume.
    pub is_part: bool,
}

impl StorageFolder {
    pub fn new(owner: Option<Owner>, kind: StorageKind, volume: Option<String>, path: PathBuf) -> Self {
        Self { owner, kind, volume, path, is_part: false }
    }
}

fn empty_dirs(host: &Host, pod_uid: &str) -> Vec<PathBuf> {
    let under = |root: &&str| {
        let folder = PathBuf::from(format!("{root}/pods/{pod_uid}/volumes/kubernetes.io~empty-dir"));
        Some(
            fs::read_dir(host.path(&folder))
                .note_shortage()
                .ok()?
                .flatten()
                .map(|entry| folder.join(entry.file_name()))
                .collect(),
        )
    };
    KUBELET_ROOTS.iter().find_map(under).unwrap_or_default()
}

pub fn of_pods(
    view: &TargetView,
    main_processes: &[ProcHandle],
    sink: &mut dyn Sink<DiskReport>,
) -> Result<Vec<StorageFolder>> {
    let mut folders = Vec::new();
    // A container can mount an overlay with any `upperdir` that it likes, so only the node's table is believed.
    let layers: HashMap<_, _> =
        mounts::of(&view.host_process()?).filter_map(|it| Some((it.device, it.upper?))).collect();
    for main_process in main_processes {
        let root = mounts::of(main_process).find(|mount| mount.path.as_os_str() == "/");
        let owner = view.owner(main_process).filter(|owner| !owner.container.is_empty());
        if let Some(path) = root.and_then(|root| layers.get(&root.device)).filter(|_| owner.is_some()) {
            folders.push(StorageFolder::new(owner, StorageKind::WritableLayer, None, path.clone()));
        }
    }
    let pods = view.pods()?;
    let host = view.host.clone();
    let uids = Vec::from_iter(pods.iter().map(|pod| pod.uid.clone()));
    let list = move || Vec::from_iter(uids.iter().map(|uid| empty_dirs(&host, uid)));
    let volumes = detached_io::run_all(2 * TIMEOUT, [("the kubelet's volumes".into(), list)]).pop().flatten();
    if volumes.is_none() {
        sink.notice("emptyDirs are left out: the kubelet's folder does not answer".into());
    }
    let mut volumes = volumes.into_iter().flatten();
    for pod in pods {
        let storage = |kind, volume, path| StorageFolder::new(Some(view.pod_owner(&pod.uid)), kind, volume, path);
        for path in volumes.next().unwrap_or_default() {
            folders.push(storage(
                StorageKind::EmptyDir,
                path.file_name().map(|name| name.to_string_lossy().into()),
                path,
            ));
        }
        folders.push(storage(StorageKind::Logs, None, pod.log_folder().into()));
    }
    Ok(folders)
}
