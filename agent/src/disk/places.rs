//! Where pods keep files on the node.

use std::{collections::HashMap, fs, path::PathBuf};

use nodescope_proto::v1::{Owner, StorageKind};

use crate::{
    fault::Result,
    node::{Held, View, mounts},
};

/// The usual one; MicroK8s; k0s.
const KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/snap/microk8s/common/var/lib/kubelet", "/var/lib/k0s/kubelet"];

pub struct Place {
    pub owner: Option<Owner>,
    pub kind: StorageKind,
    pub volume: Option<String>,
    /// On the node. No container has a say in it.
    pub path: PathBuf,
}

pub fn of_pods(view: &View, leaders: &[Held]) -> Result<Vec<Place>> {
    let mut places = Vec::new();
    // A container can mount an overlay with any `upperdir` that it likes, so only the node's table is believed.
    let layers: HashMap<_, _> =
        mounts::of(&view.host_process()?).filter_map(|it| Some((it.device, it.upper?))).collect();
    for leader in leaders {
        let root = mounts::of(leader).find(|mount| mount.path.as_os_str() == "/");
        let owner = view.owner(leader).filter(|owner| !owner.container.is_empty());
        if let Some(path) = root.and_then(|root| layers.get(&root.device)).filter(|_| owner.is_some()) {
            places.push(Place { owner, kind: StorageKind::WritableLayer, volume: None, path: path.clone() });
        }
    }
    for pod in view.pods()? {
        let place = |kind, volume, path| Place { owner: Some(view.pod_owner(&pod.uid)), kind, volume, path };
        let volumes =
            KUBELET_ROOTS.map(|root| PathBuf::from(format!("{root}/pods/{}/volumes/kubernetes.io~empty-dir", pod.uid)));
        if let Some((entries, volumes)) =
            volumes.iter().find_map(|it| Some((fs::read_dir(view.host.path(it)).ok()?, it)))
        {
            for name in entries.flatten().map(|entry| entry.file_name()) {
                places.push(place(StorageKind::EmptyDir, Some(name.to_string_lossy().into()), volumes.join(name)));
            }
        }
        places.push(place(StorageKind::Logs, None, pod.log_folder().into()));
    }
    Ok(places)
}
