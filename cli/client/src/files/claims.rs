//! Where pods have their PersistentVolumeClaims.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaim, Pod, Volume};
use kube::{ResourceExt, api::ListParams};
use nodescope_proto::v1::ClaimMount;

use crate::{
    cluster::{Cluster, each_listed},
    error::{Context, Result},
    pods::marks::{PURPOSE, Purpose},
    target::pod,
};

fn claim_of(pod: &Pod, volume: &Volume) -> Option<String> {
    let generated = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
    volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(generated)
}

/// The mounts of claims in the containers that have started. Those of a whole claim come first.
pub fn mounts(pod: &Pod) -> Vec<ClaimMount> {
    let volumes = || pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let has_started = |container: &&Container| pod::status_of(pod, &container.name).is_some_and(pod::has_started);
    let mut found = Vec::new();
    for container in pod::containers(pod).filter(has_started) {
        for mount in container.volume_mounts.iter().flatten() {
            let claim = volumes().find(|volume| volume.name == mount.name).and_then(|volume| claim_of(pod, volume));
            let is_part = [&mount.sub_path, &mount.sub_path_expr].into_iter().flatten().any(|path| !path.is_empty());
            let path = format!("/{}", mount.mount_path.trim_matches('/'));
            found.extend(claim.map(|claim| ClaimMount { claim, container: container.name.clone(), path, is_part }));
        }
    }
    found.sort_by_key(|mount| mount.is_part);
    found
}

/// Whether another volume is mounted inside it, and hides some of its files.
fn is_covered(pod: &Pod, claim: &ClaimMount) -> bool {
    let container = pod::containers(pod).find(|container| container.name == claim.container);
    let mut paths =
        container.into_iter().flat_map(|it| it.volume_mounts.iter().flatten()).map(|it| Path::new(&it.mount_path));
    paths.any(|path| path.starts_with(&claim.path) && path != Path::new(&claim.path))
}

/// A pod that shows all of the claim. One whose container runs is preferred.
pub async fn pod_with(cluster: &Cluster, claim: &PersistentVolumeClaim) -> Result<Option<(Pod, ClaimMount)>> {
    let mut best: Option<(bool, Pod, ClaimMount)> = None;
    let consider = |pod: Pod| {
        let is_whole =
            |mount: &ClaimMount| mount.claim == claim.name_any() && !mount.is_part && !is_covered(&pod, mount);
        for mount in mounts(&pod).into_iter().filter(is_whole).filter(|_| !pod::is_leaving(&pod)) {
            let runs = pod::running_containers(&pod).contains(&mount.container.as_str());
            if best.as_ref().is_none_or(|(best_runs, ..)| runs && !best_runs) {
                best = Some((runs, pod.clone(), mount));
            }
        }
    };
    // Another command's temporary pod may go at any moment.
    let query = ListParams::default().labels(&format!("{PURPOSE}!={}", Purpose::ClaimReader.name()));
    let pods = cluster.in_namespace(&claim.namespace().unwrap_or_default());
    each_listed(&pods, query, consider).await.context("cannot list the pods that may have the claim")?;
    Ok(best.map(|(_, pod, mount)| (pod, mount)))
}
