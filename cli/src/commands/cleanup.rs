//! `cleanup`: lists and removes the pods that nodescope made.

use clap::Args;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use nodescope_proto::names::NAMESPACE;
use serde::Serialize;
use serde_json::Value;

use crate::{
    args::Globals,
    cluster::Cluster,
    connect::PARALLEL,
    error::{Context, Kind, Result},
    objects::Fields,
    output::{self, Cell, Failure, Format, List, Table, units},
    pods::{
        self, PodRef,
        marks::{CREATED_BY, PURPOSE, Purpose, REPLACES},
    },
};

#[derive(Args)]
#[command(after_help = "It looks in the current namespace and in the namespace nodescope, or with -A in all.")]
pub struct Cleanup {
    /// List the pods, and remove none
    #[arg(long)]
    dry_run: bool,
    /// Leave pods that are still running
    #[arg(long)]
    finished: bool,
    /// Also remove running pods that other users made
    #[arg(long, conflicts_with = "finished")]
    all_users: bool,
    /// How to print the list
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Removed,
    WouldRemove,
    Kept,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    namespace: String,
    pod: String,
    node: String,
    purpose: Purpose,
    phase: String,
    created_by: String,
    created_at: Option<Timestamp>,
    action: Action,
}

async fn marked_pods(cluster: &Cluster) -> Result<Vec<Value>> {
    let list = async |scope: &str| -> Result<Vec<Value>> {
        let list = pods::get(cluster, &format!("/api/v1{scope}/pods?labelSelector={PURPOSE}")).await?;
        Ok(list["items"].items().into())
    };
    if cluster.all_namespaces {
        return list("").await;
    }
    let mut found = list(&format!("/namespaces/{}", cluster.namespace)).await?;
    if cluster.namespace != NAMESPACE {
        match list(&format!("/namespaces/{NAMESPACE}")).await {
            Err(error) if error.kind == Kind::Forbidden => {}
            agents => found.extend(agents?),
        }
    }
    Ok(found)
}

fn table(items: &[Item]) -> Table {
    Table::new(&["NAMESPACE", "POD", "PURPOSE", "PHASE", "AGE", "CREATED-BY", "ACTION"]).rows(items.iter().map(
        |item| {
            let age = item.created_at.map(|at| units::age(Timestamp::now().duration_since(at).unsigned_abs()));
            let action = match item.action {
                Action::Removed => "removed",
                Action::WouldRemove => "would remove",
                Action::Kept => "kept",
            };
            [
                Cell::new(&item.namespace),
                Cell::new(&item.pod),
                Cell::new(item.purpose.name()),
                Cell::new(&item.phase),
                Cell::maybe(age),
                Cell::new(&item.created_by),
                Cell::new(action),
            ]
        },
    ))
}

impl Cleanup {
    async fn handle(&self, cluster: &Cluster, user: &str, pod: &Value, purpose: Purpose) -> Result<Item, Failure> {
        let (reference, node) = (PodRef::of(pod), pod["spec"]["nodeName"].text().to_owned());
        let (phase, created_by) = (pod["status"]["phase"].text(), pod["metadata"]["annotations"][CREATED_BY].text());
        // An API server that does not tell users their names leaves both empty.
        let is_chosen = !self.finished && (self.all_users || created_by == user && !user.is_empty());
        let is_replacement = pod["metadata"]["annotations"][REPLACES].is_string();
        let removable = matches!(phase, "Succeeded" | "Failed") || is_chosen && !is_replacement;
        let action = match (removable, self.dry_run) {
            (false, _) => Action::Kept,
            (true, true) => Action::WouldRemove,
            (true, false) => Action::Removed,
        };
        if action == Action::Removed
            && let Err(error) = reference.delete(cluster).await.context(format_args!("cannot remove {reference}"))
        {
            return Err(Failure { node, target: format!("{}/{}", reference.namespace, reference.name), error });
        }
        Ok(Item {
            namespace: reference.namespace,
            pod: reference.name,
            node,
            purpose,
            phase: phase.into(),
            created_by: created_by.into(),
            created_at: pod["metadata"]["creationTimestamp"].text().parse().ok(),
            action,
        })
    }

    pub async fn run(self, globals: &Globals) -> Result<u8> {
        let cluster = Cluster::load(globals).await?;
        let (pods, user) = (marked_pods(&cluster).await.context("cannot list the pods")?, cluster.user_name().await);
        let ours = pods.iter().filter_map(|pod| Some(self.handle(&cluster, &user, pod, Purpose::of(pod)?)));
        let mut list = List { items: Vec::new(), errors: Vec::new() };
        for outcome in stream::iter(ours).buffered(PARALLEL).collect::<Vec<_>>().await {
            match outcome {
                Ok(item) => list.items.push(item),
                Err(failure) => list.errors.push(failure),
            }
        }
        if !self.finished && list.items.iter().any(|item| item.action == Action::Kept) {
            output::notice("running pods are kept if --replace made them, or without --all-users if another user did");
        }
        let wider = if cluster.all_namespaces { "" } else { " here; -A looks in every namespace" };
        list.print(self.output, &format!("nothing to remove{wider}"), table)
    }
}
