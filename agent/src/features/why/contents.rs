//! What fills a pod's volumes that are nearly full.

use std::{
    os::fd::AsFd,
    path::Path,
    time::{Duration, Instant},
};

use nodescope_proto::{
    json::from_bytes,
    v1::{MountContent, MountUse},
};
use tokio_util::sync::CancellationToken;

use crate::{
    features::{disk::scan::Scan, ps::ProcessReader},
    linux::{detached_io, proc_handle::ProcHandle},
    pods::view::TargetView,
};

const MAX_MOUNTS: usize = 4;
const SCAN_TIME: Duration = Duration::from_millis(200);

/// `mounts` are those of the containers whose `main_processes` these are.
pub fn of_full_mounts(view: &TargetView, main_processes: &[ProcHandle], mounts: &[MountUse]) -> Vec<MountContent> {
    let is_full =
        |mount: &&MountUse| mount.path != "/" && mount.error.is_none() && mount.available_bytes < mount.size_bytes / 10;
    let largest = |mount: &MountUse| {
        let process = main_processes.iter().find(|process| view.owner(process) == mount.owner)?;
        let (root, path) = (process.root()?, mount.path.clone());
        let scan = move || {
            let folder = root.handle(Path::new(&path)).ok()?;
            let mut scan = Scan::of(folder.as_fd(), 1, Instant::now() + SCAN_TIME, CancellationToken::new());
            Some((scan.largest.pop()?.0, !scan.complete))
        };
        let ((bytes, inside, _), is_cut) =
            detached_io::run(format!("scan of {} in {}", mount.path, process.pid), scan)??;
        let (_, masker) = ProcessReader::new(view, false).read(process)?;
        let path = from_bytes(&masker.path(format!("{}{inside}", mount.path.trim_end_matches('/')).as_bytes()));
        Some(MountContent {
            container: mount.owner.as_ref()?.container.clone(),
            mount: mount.path.clone(),
            path,
            bytes,
            is_cut,
        })
    };
    mounts.iter().filter(is_full).filter_map(largest).take(MAX_MOUNTS).collect()
}
