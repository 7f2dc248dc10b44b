//! The places of a pod that only its runtime can name: its claims, and the layers of containers that have exited.

use std::{collections::BTreeSet, path::Path};

use nodescope_proto::{
    right::Scope,
    v1::{ClaimMount, DescribeDiskRequest, StorageKind},
};

use super::folders::StorageFolder;
use crate::{
    access::sessions::session::Session,
    error::{Error, Result},
    linux::cgroups::pod_ids::PodIds,
    pods::{
        inventory::{ContainerState, Pod},
        view::TargetView,
    },
};

/// More than a pod can have attached.
const MAX_CLAIMS: usize = 256;

#[derive(Default)]
pub struct Found {
    pub folders: Vec<StorageFolder>,
    pub notices: Vec<String>,
}

async fn layer(view: &TargetView, pod: &Pod, container_id: &str) -> Option<StorageFolder> {
    let sandbox = pod.sandbox.as_ref()?;
    let config = sandbox.config_of(container_id).await?;
    let layers = sandbox.layers_of(&config).await.ok().filter(|layers| config.has_own_layer(layers))?;
    let owner = view.inventory.owner(&PodIds { pod_uid: pod.uid.clone(), container_id: Some(container_id.into()) });
    Some(StorageFolder::new(Some(owner), StorageKind::WritableLayer, None, layers.into_iter().next()?))
}

/// The caller names the claim, but the folder is one that the runtime gave this very pod.
async fn claim(view: &TargetView, pod: &Pod, wanted: &ClaimMount) -> Option<StorageFolder> {
    // A finished pod's claims are no longer its own.
    let sandbox = pod.sandbox.as_ref().filter(|sandbox| sandbox.is_ready)?;
    let config = sandbox.config_of(&pod.runs_of(&wanted.container).next()?.id).await?;
    let mount = config.oci.mounts.into_iter().rfind(|it| it.destination == wanted.path && it.source.is_absolute())?;
    let owner = Some(view.pod_owner(&pod.uid));
    let folder = StorageFolder::new(owner, StorageKind::Claim, Some(wanted.claim.clone()), mount.source);
    Some(StorageFolder { is_part: wanted.is_part, ..folder })
}

/// A folder that the kubelet did not mount for the pod is the node's, and may hold the files of other pods.
async fn may_be_listed(session: &Session, pod: &Pod, claim: &StorageFolder) -> bool {
    let is_pods_own = claim.path.ancestors().any(|folder| folder.ends_with(Path::new("pods").join(&pod.uid)));
    is_pods_own || session.may_inspect(Scope::Node { name: session.node().name.clone() }).await
}

pub async fn find(session: &Session, view: &TargetView, request: &DescribeDiskRequest) -> Result<Found> {
    let mut found = Found::default();
    let Some((target, pod)) = view.pod.as_ref().zip(view.only_pod().and_then(|uid| view.inventory.pod(uid))) else {
        return Ok(found);
    };
    let names = BTreeSet::from_iter(pod.containers.iter().map(|container| container.name.as_str()));
    for name in names.into_iter().filter(|name| target.container.is_empty() || target.container == *name) {
        let run = pod.runs_of(name).find(|run| request.container_id.is_empty() || run.id == request.container_id);
        let Some(run) = run.filter(|run| run.state == ContainerState::Exited) else { continue };
        match layer(view, pod, &run.id).await {
            Some(layer) => found.folders.push(layer),
            None => found
                .notices
                .push(format!("the runtime does not name the writable layer of container {name}, which has exited")),
        }
    }
    if !request.container_id.is_empty() && found.folders.is_empty() {
        let cause = found.notices.pop().unwrap_or("the kubelet has removed that run of the container".into());
        return Err(Error::not_found(cause).hint("leave out --previous"));
    }
    for wanted in request.claims.iter().take(MAX_CLAIMS) {
        match claim(view, pod, wanted).await {
            Some(claim) if may_be_listed(session, pod, &claim).await => found.folders.push(claim),
            Some(_) => found.notices.push(format!(
                "claim {} is not counted: it is a folder of the node, which needs the right to inspect that",
                wanted.claim
            )),
            None => found
                .notices
                .push(format!("claim {} is not counted: the runtime does not show it mounted", wanted.claim)),
        }
    }
    Ok(found)
}
