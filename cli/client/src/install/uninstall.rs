//! Removes what `install` made, and nothing else.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    certificates::v1::CertificateSigningRequest,
    core::v1::{Namespace, Pod},
    rbac::v1::{ClusterRoleBinding, RoleBinding},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams},
};
use nodescope_link::handshake::Role;
use nodescope_proto::{
    names::{AGENT, AGENT_SELECTOR, DEBUG_NAMESPACE, NAMESPACE, PART_OF_LABEL},
    units::count,
};
use serde::de::DeserializeOwned;

use super::{
    bindings, contents, history, manifests,
    objects::{api_for, helm_release, is_namespace, is_ours, kind_and_name},
    push,
    sessions::LiveSessions,
};
use crate::{
    client::{Client, PARALLEL},
    cluster::Cluster,
    connect::{AgentPod, Agents},
    error::{Context, Error, Result},
    notices::Notices,
};

/// How many of a namespace's objects a warning names.
const NAMES_SHOWN: usize = 5;

/// What [`uninstall`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uninstalled {
    /// An installation, or a part of one, which is now gone.
    Removed,
    /// Nothing to remove.
    WasNotInstalled,
    /// A Helm release, of which only the history is gone.
    LeftToHelm,
}

fn labelled() -> ListParams {
    let (label, value) = PART_OF_LABEL;
    ListParams::default().labels(&format!("{label}={value}"))
}

/// Ends the live sessions while the agents can still tell their users why. An agent that does not answer is skipped.
async fn end_sessions(agents: &Agents, notices: &Notices) {
    let Ok(pods) = agents.installed.all().await else { return };
    let end = async |agent: &AgentPod| {
        if let Ok(live) = LiveSessions::of(agents, agent).await {
            live.end("nodescope is being uninstalled", notices).await;
        }
    };
    stream::iter(pods.values()).for_each_concurrent(PARALLEL, &end).await;
}

/// Users may put the label on bindings of their own, so the name must be one that `install` gives as well.
async fn delete_bindings<K>(
    cluster: &Cluster,
    api_in: impl Fn(&str) -> Api<K>,
    only: impl Fn(&str) -> bool,
) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    for binding in cluster.all::<K>().list_metadata(&labelled()).await? {
        let name = binding.name_any();
        if bindings::is_ours(&name) && only(&name) {
            api_in(&binding.namespace().unwrap_or_default()).delete(&name, &DeleteParams::default()).await?;
        }
    }
    Ok(())
}

/// Deletes the objects of the manifests, except the namespaces. Returns whether there were any.
async fn delete_objects(cluster: &Cluster, notices: &Notices) -> Result<bool> {
    let mut objects = manifests::objects(&manifests::Settings::default())?;
    objects.retain(|object| !is_namespace(object));
    objects.push(push::pull_secret("")?);
    objects.reverse();
    // Bindings go before the policy that confines them.
    objects.sort_by_key(|object| !kind_and_name(object).starts_with("clusterrolebinding/"));
    let mut any = false;
    for object in &objects {
        let api = api_for(cluster, object)?;
        let name = object.name_any();
        match api.get_metadata_opt(&name).await.context(format_args!("cannot read {}", kind_and_name(object)))? {
            Some(found) if is_ours(&found) => {
                let deletion = api.delete(&name, &DeleteParams::background()).await;
                deletion.context(format_args!("cannot delete {}", kind_and_name(object)))?;
                any = true;
            }
            Some(_) => notices.warn(format_args!("{} was not made by nodescope, so it stays", kind_and_name(object))),
            None => {}
        }
    }
    Ok(any)
}

async fn delete_keys(cluster: &Cluster) -> Result<()> {
    for role in [Role::Caller, Role::Agent] {
        let keys = labelled().fields(&format!("spec.signerName={}", role.signer()));
        cluster.all::<CertificateSigningRequest>().delete_collection(&DeleteParams::default(), &keys).await?;
    }
    Ok(())
}

/// Deletes one of our namespaces, unless that could delete something else with it. Returns whether it did.
async fn delete_namespace_if_empty(cluster: &Cluster, name: &str, notices: &Notices) -> Result<bool> {
    let Some(namespace) = cluster.all::<Namespace>().get_metadata_opt(name).await? else { return Ok(false) };
    if !is_ours(&namespace) {
        notices.warn(format_args!("namespace/{name} was not made by nodescope, so it stays"));
        return Ok(false);
    }
    if namespace.metadata.deletion_timestamp.is_some() {
        return Ok(true);
    }
    let reason = match contents::of_namespace(cluster, name).await {
        Ok(objects) if objects.is_empty() => {
            cluster.all::<Namespace>().delete(name, &DeleteParams::default()).await?;
            return Ok(true);
        }
        Ok(objects) => {
            let shown = objects[..objects.len().min(NAMES_SHOWN)].join(", ");
            format!("it holds {} that install did not make, such as {shown}", count(objects.len(), "object"))
        }
        Err(error) => format!("it may hold objects that install did not make: {error}"),
    };
    notices.warn(format_args!(
        "namespace/{name} stays, and still admits privileged pods: {reason}; to delete it all: kubectl delete namespace {name}"
    ));
    Ok(false)
}

/// Something that has been deleted and is still there.
async fn still_being_deleted(cluster: &Cluster, namespaces: &[&str]) -> Result<Option<String>> {
    for name in namespaces {
        if cluster.all::<Namespace>().get_metadata_opt(name).await?.is_some() {
            return Ok(Some(format!("namespace {name}")));
        }
    }
    // A DaemonSet of that name which is not ours has stayed, and so do its pods.
    if cluster.in_namespace::<DaemonSet>(NAMESPACE).get_metadata_opt(AGENT).await?.is_some() {
        return Ok(None);
    }
    let agents = ListParams::default().labels(AGENT_SELECTOR);
    let pods = cluster.in_namespace::<Pod>(NAMESPACE).list_metadata(&agents).await?;
    let agent = pods.iter().find(|pod| pod.owner_references().iter().any(|owner| owner.name == AGENT));
    Ok(agent.map(|pod| format!("pod {NAMESPACE}/{}", pod.name_any())))
}

async fn wait_until_gone(cluster: &Cluster, namespaces: &[&str], timeout: Duration) -> Result<()> {
    let start = Instant::now();
    while let Some(object) = still_being_deleted(cluster, namespaces).await? {
        if start.elapsed() >= timeout {
            let message = format!("{object} is still being deleted; the agents already refuse every call");
            return Err(Error::new(message).hint(format!(
                "a pod stays until its node is back or deleted: kubectl -n {NAMESPACE} get pods -o wide"
            )));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// Ends the live sessions, removes what `install` made, and waits up to `timeout` for the agents to stop.
/// A namespace that holds anything else stays, with a warning.
///
/// The recorded history stays on the nodes, unless `purge` is set. A node where it cannot be deleted makes this fail,
/// once all else is done.
pub async fn uninstall(client: &Client, timeout: Duration, purge: bool) -> Result<Uninstalled> {
    let notices = client.notices();
    let agents = client.agents().await?;
    let cluster = &agents.cluster;
    let installed = cluster.in_namespace::<DaemonSet>(NAMESPACE).get_opt(AGENT).await.context("cannot uninstall")?;
    let folder = history::folder(installed.as_ref());
    if let Some(release) = installed.as_ref().and_then(helm_release) {
        if purge {
            history::purge(agents, notices, &folder).await?;
            notices.info(format_args!(
                "the history is deleted and no longer recorded; to remove the rest, run: helm uninstall {release}"
            ));
            return Ok(Uninstalled::LeftToHelm);
        }
        return Err(Error::new("Helm manages this installation").hint(format!("run: helm uninstall {release}")));
    }
    // This comes first, so that a user who may not uninstall is refused before any session has ended.
    let of_cluster = |_: &str| cluster.all::<ClusterRoleBinding>();
    delete_bindings(cluster, of_cluster, bindings::is_way).await.context("cannot uninstall")?;
    end_sessions(agents, notices).await;
    let purged = if purge { history::purge(agents, notices, &folder).await } else { Ok(()) };
    // The user's own rights may be among these.
    delete_bindings(cluster, of_cluster, |_| true).await.context("cannot uninstall")?;
    delete_bindings(cluster, |namespace| cluster.in_namespace::<RoleBinding>(namespace), |_| true)
        .await
        .context("cannot uninstall")?;
    let had_objects = delete_objects(cluster, notices).await?;
    delete_keys(cluster).await.context("cannot delete the keys")?;
    let mut deleted = Vec::new();
    for name in [NAMESPACE, DEBUG_NAMESPACE] {
        if delete_namespace_if_empty(cluster, name, notices)
            .await
            .context(format_args!("cannot delete namespace {name}"))?
        {
            deleted.push(name);
        }
    }
    wait_until_gone(cluster, &deleted, timeout).await?;
    if installed.is_some() && !purge {
        notices.info(format_args!("the recorded history stays on each node, in {folder}; the next install goes on with it, and `uninstall --purge` deletes it"));
    }
    purged.context("nodescope is uninstalled")?;
    Ok(if had_objects || !deleted.is_empty() { Uninstalled::Removed } else { Uninstalled::WasNotInstalled })
}
