//! Downloads the API server's audit logs from the control-plane nodes. The crate `nodescope-audit` reads them.

mod managed;

use std::{cell::Cell, collections::BTreeSet, fs::File, io::Write};

use futures::{StreamExt, future::try_join_all};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use nodescope_link::http2::Channel;
use nodescope_proto::v1::{
    ReadAuditLogRequest, audit_service_client::AuditServiceClient, read_audit_log_response::Part,
};

use crate::{
    client::{Client, PARALLEL},
    cluster::Cluster,
    error::{Context, Error, Result},
    fan_out::ask_each,
    listing::List,
    notices::Notice,
    target::Target,
};

/// The labels by which distributions mark their control-plane nodes.
const ROLES: [&str; 3] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/controlplane"];

async fn control_plane_nodes(cluster: &Cluster) -> Result<Vec<String>> {
    let list = async |query: ListParams| {
        let nodes = cluster.all::<Node>().list_metadata(&query).await.context("cannot list the nodes");
        nodes.map_err(|error| error.hint("name the control-plane nodes with --node, or give the files with --log"))
    };
    let by_role = try_join_all(ROLES.map(|role| list(ListParams::default().labels(role).match_any()))).await?;
    let names = BTreeSet::from_iter(by_role.iter().flatten().map(ResourceExt::name_any));
    if !names.is_empty() {
        return Ok(names.into_iter().collect());
    }
    let nodes = list(ListParams::default().limit(20)).await?;
    Err(nodes.iter().find_map(|node| managed::export_advice(node.labels(), &cluster.server)).unwrap_or_else(|| {
        Error::new("no node is labelled as part of the control plane")
            .hint("name the node that runs the API server with --node, or give its audit log with --log")
    }))
}

/// A copy of one of a node's audit logs.
pub struct LogFile {
    /// The node and the path on it, as `NODE:PATH`.
    pub name: String,
    /// A temporary file that has no name, and so cannot be left behind.
    pub copy: File,
    missing_bytes: u64,
}

/// How far the downloads of all nodes have come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// What has arrived.
    pub received_bytes: u64,
    /// The sizes of the files that have begun to arrive, so this grows.
    pub total_bytes: u64,
}

/// `advance` is given what each message adds to the progress.
async fn download_from(
    node: &Target,
    channel: Channel,
    path: &str,
    advance: impl Fn(Progress),
) -> Result<Vec<LogFile>> {
    let request = ReadAuditLogRequest { target: Some(node.proto.clone()), path: path.into() };
    let mut parts = AuditServiceClient::new(channel).read_audit_log(request).await?.into_inner();
    let cannot_copy = format!("cannot keep a copy in {}", std::env::temp_dir().display());
    let mut files: Vec<LogFile> = Vec::new();
    while let Some(response) = parts.message().await? {
        match (response.part, files.last_mut()) {
            (Some(Part::File(file)), _) => {
                let name = format!("{}:{}", node.label(), file.path);
                let copy = tempfile::tempfile().context(&cannot_copy)?;
                files.push(LogFile { name, copy, missing_bytes: file.size_bytes });
                advance(Progress { received_bytes: 0, total_bytes: file.size_bytes });
            }
            (Some(Part::Data(data)), Some(file)) => {
                file.copy.write_all(&data).context(&cannot_copy)?;
                file.missing_bytes = file.missing_bytes.saturating_sub(data.len() as u64);
                advance(Progress { received_bytes: data.len() as u64, total_bytes: 0 });
            }
            (Some(Part::Data(_)), None) => return Err(Error::new("the agent sent data before it named a file")),
            (None, _) => {}
        }
    }
    if let Some(cut) = files.iter().find(|file| file.missing_bytes > 0) {
        return Err(Error::new(format!("{} became shorter while it was read", cut.name))
            .hint("it was probably rotated by truncation: try again"));
    }
    Ok(files)
}

/// The current and rotated logs of `nodes`, or of the control-plane nodes if none is named.
/// With no `path`, each agent takes it from the API server's flags. It is an error if no node gives its logs.
pub async fn download(
    client: &Client,
    nodes: &[String],
    path: Option<&str>,
    on_progress: impl Fn(Progress),
) -> Result<List<LogFile>> {
    let nodes = if nodes.is_empty() { control_plane_nodes(client.cluster().await?).await? } else { nodes.to_vec() };
    let nodes: Vec<_> = nodes.iter().map(|node| Target::node(node)).collect();
    let progress = Cell::new(Progress::default());
    let advance = |step: Progress| {
        progress.update(|before| Progress {
            received_bytes: before.received_bytes + step.received_bytes,
            total_bytes: before.total_bytes.saturating_add(step.total_bytes),
        });
        on_progress(progress.get());
    };
    let work = async |node: &Target, channel| download_from(node, channel, path.unwrap_or(""), &advance).await;
    let mut answers: Vec<_> = ask_each(client, &nodes, PARALLEL, &work).collect().await;
    answers.sort_by_key(|(node, _)| node.label());
    let mut logs = List { items: Vec::new(), errors: Vec::new() };
    for (node, answer) in answers {
        match answer.context(format_args!("cannot read the audit log of {node}")) {
            Ok(files) => logs.items.extend(files),
            Err(error) => logs.errors.push(node.failure(error)),
        }
    }
    if logs.errors.len() == nodes.len()
        && let Some(last) = logs.errors.pop()
    {
        logs.errors.into_iter().for_each(|failure| client.notices().send(Notice::Error(failure.error)));
        return Err(last.error);
    }
    Ok(logs)
}
