//! Makes sure that whoever installs nodescope can then use it.
//!
//! On GKE and AKS an administrator often has no RBAC binding at all. Their rights come from the cloud's authorizer,
//! which knows only Kubernetes' standard verbs, and so refuses ours.

use futures::future::try_join_all;
use kube::api::DynamicObject;
use nodescope_proto::right::{Permission, Right, Scope};

use super::bindings::Subject;
use crate::{
    client::Client,
    cluster::Cluster,
    error::{Context, Error, Kind, Result},
    inspect,
    target::{Selection, TargetName},
};

/// The bindings for the rights that the installer lacks. One who may install may grant themselves these anyway.
pub async fn missing_bindings(cluster: &Cluster) -> Result<Vec<DynamicObject>> {
    let on_nodes = |right| Permission { right, scope: Scope::Node { name: String::new() } }.attributes();
    let allowed = try_join_all(Right::ALL.map(|right| cluster.can_i(on_nodes(right)))).await?;
    let missing =
        Vec::from_iter(Right::ALL.into_iter().zip(allowed).filter(|(_, allowed)| !allowed).map(|(right, _)| right));
    if missing.is_empty() {
        return Ok(Vec::new());
    }
    let name = cluster.whoami().await?.username.unwrap_or_default();
    let verbs = Vec::from_iter(missing.iter().map(|right| right.verb())).join(", ");
    cluster
        .notices
        .warn(format_args!("your rights do not include nodescope's own, so {name} gets {verbs} on all pods and nodes; --no-bind-installer prevents that"));
    let installer = Subject::User(name);
    let bindings = missing.into_iter().map(|right| installer.right(right, None));
    Ok(serde_json::from_value(bindings.collect())?)
}

/// Has one agent do something that needs a right. The agent's own review may come out otherwise than the installer's.
pub async fn try_rights(client: &Client, node: &str) -> Result<()> {
    let options = inspect::Options { pid: Some(1), environment: false, reveal: false };
    let selection = Selection::named(TargetName::Node(node.into()));
    let tried = inspect::describe(&client.without_on_demand_agents(), &selection, options).await;
    match tried {
        Err(error @ Error { kind: Kind::Forbidden, .. }) => {
            Err(error).context("nodescope is installed, but refuses you")
        }
        tried => tried.map(drop).context("nodescope is installed, but a first call has failed"),
    }
}
