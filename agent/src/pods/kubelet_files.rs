//! Names pods and containers from the kubelet's log folders, which need no running daemon.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::inventory::{Container, ContainerState, Inventory, Pod};
use crate::{
    error::{Error, Result},
    linux::{detached_io, detached_io::TIMEOUT, host::Host},
    shortage::NoteShortage,
};

/// The usual one; MicroK8s; k0s.
pub const KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/snap/microk8s/common/var/lib/kubelet", "/var/lib/k0s/kubelet"];

/// Has a link to the log of each container that the kubelet has started and not yet removed.
pub const CONTAINER_LINKS: &str = "/var/log/containers";

/// Has a folder of logs for each pod, until its last sandbox has been removed.
const POD_FOLDERS: &str = "/var/log/pods";

pub type LogFiles = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

/// Adds the pod of a folder named `NAMESPACE_NAME_UID`.
fn add_pod<'a>(inventory: &'a mut Inventory, folder: &Path) -> Option<&'a mut Pod> {
    match folder.file_name()?.to_str()?.split('_').collect::<Vec<_>>()[..] {
        [namespace, name, uid] => Some(inventory.add(uid, namespace, name)),
        _ => None,
    }
}

/// Adds the container of a link from `…-ID.log` to `POD_FOLDER/CONTAINER/N.log`.
fn add_container(inventory: &mut Inventory, link: &Path) -> Option<()> {
    let id = link.file_stem()?.to_str()?.rsplit_once('-')?.1;
    let log = fs::read_link(link).ok()?;
    let folder = log.parent()?;
    let container =
        Container { id: id.into(), name: folder.file_name()?.to_str()?.into(), state: ContainerState::Other };
    add_pod(inventory, folder.parent()?)?.containers.push(container);
    Some(())
}

pub fn inventory(host: &Host) -> Result<Inventory> {
    let host = host.clone();
    let found = detached_io::run_all(2 * TIMEOUT, [("the kubelet's logs".into(), move || read(&host))]).pop().flatten();
    found.ok_or_else(|| Error::unavailable("the node's /var/log does not answer"))
}

/// Whether this is the log folder of the pod with this UID. With none, any pod's will do.
pub fn is_folder_of(folder: &Path, only_pod: Option<&str>) -> bool {
    only_pod.is_none_or(|uid| folder.as_os_str().as_encoded_bytes().ends_with(uid.as_bytes()))
}

fn list(folder: &Path) -> Option<Vec<PathBuf>> {
    fs::read_dir(folder).ok()?.map(|entry| Some(entry.ok()?.path())).collect()
}

/// By each pod's folder, the logs of its containers' runs. Even a run that could not start has one.
/// `None` if they cannot all be read.
pub fn log_files(host: &Host, only_pod: Option<&str>) -> Option<LogFiles> {
    let (top, only_pod) = (host.path(POD_FOLDERS), only_pod.map(String::from));
    let read = move || {
        let of_pod = |pod: PathBuf| {
            let runs: Option<Vec<_>> = list(&pod)?.iter().map(|container| list(container)).collect();
            Some((pod, runs?.into_iter().flatten().collect()))
        };
        list(&top)?.into_iter().filter(|pod| is_folder_of(pod, only_pod.as_deref())).map(of_pod).collect()
    };
    detached_io::run("the kubelet's logs".into(), read)?
}

fn read(host: &Host) -> Inventory {
    let entries = |folder| {
        fs::read_dir(host.path(folder)).note_shortage().into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut inventory = Inventory::default();
    for folder in entries(POD_FOLDERS) {
        add_pod(&mut inventory, &folder);
    }
    for link in entries(CONTAINER_LINKS) {
        add_container(&mut inventory, &link);
    }
    inventory
}
