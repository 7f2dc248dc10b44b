//! Finds the place that a session enters, and requires the right on the node where that gives more than the pod has.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use nodescope_proto::v1::{Entry, ExitedRun, PodTarget, RunStart};

use super::{
    container::{Overrides, RunningContainer},
    destination::Destination,
    exited,
    input::Input,
    output::{Leftovers, Output},
    pod_resolver::ResolverFiles,
    purpose::Purpose,
    spawn,
    spawn::SpawnRequest,
};
use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::{Error, Result},
    features::net::resolver_files,
    linux::{namespace::Namespace, root::Root},
    pods::{network::TargetNetwork, view::TargetView},
};

/// Finds a pod's container, and requires the right on the node if entering it would give more than the pod has.
/// With no `exited`, it must be running.
pub async fn container(
    session: &Session,
    pod: &PodTarget,
    exited: Option<&ExitedRun>,
    overrides: Overrides,
) -> Result<Destination> {
    if pod.container.is_empty() {
        return Err(Error::invalid_argument("the target names no container").hint("name one with -c"));
    }
    if overrides.is_elevated() {
        session.require_node("--user and --privileged give more than the pod has").await?;
    }
    if overrides.folder.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
        return Err(Error::invalid_argument("the folder to start in must be an absolute path"));
    }
    let Some(run) = exited else { return running_container(session, overrides).await };
    let runs = async { session.view().await?.read(TargetView::main_process).await };
    if run.container_id.is_empty() && runs.await.is_ok() {
        return running_container(session, overrides).await;
    }
    match exited::find(session, pod, run, overrides.clone()).await? {
        Some(container) => Ok(Destination::Exited(Box::new(container))),
        None => running_container(session, overrides).await,
    }
}

async fn running_container(session: &Session, overrides: Overrides) -> Result<Destination> {
    let view = session.view().await?;
    if let Some(notice) = view.sandbox_notices().pop() {
        return Err(Error::runtime_unusable(notice));
    }
    let main_process = view.read(TargetView::main_process).await?;
    for (kind, name) in [(Namespace::Net, "network"), (Namespace::Pid, "processes"), (Namespace::Ipc, "IPC namespace")]
    {
        if view.shares(&main_process, kind)? {
            session.require_node(&format!("the pod shares the node's {name}")).await?;
            break;
        }
    }
    blocking(move || {
        Ok(Destination::Container(Box::new(RunningContainer::find(&view.host, &main_process, &overrides)?)))
    })
    .await
}

fn resolver_files_of(view: &TargetView) -> Result<Option<ResolverFiles>> {
    // The pod's file is mounted over the node's, so that must exist.
    let can_be_covered = Root::of_node(&view.host).is_ok_and(|node| node.handle("/etc/resolv.conf").is_ok());
    let Some(config) = resolver_files::config(view)?.filter(|_| can_be_covered) else { return Ok(None) };
    Ok(Some(ResolverFiles { resolv_conf: resolver_files::resolver_text(&config), hosts: resolver_files::hosts(view)? }))
}

/// Where the command of a shell runs.
pub async fn destination(session: &Session, start: &RunStart) -> Result<Destination> {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let overrides = Overrides { user: given(&start.user), privileged: start.privileged, folder: given(&start.folder) };
    let entry = Entry::try_from(start.entry).map_err(|_| {
        Error::invalid_argument(format!("this agent has no entry mode {}", start.entry))
            .hint("upgrade the agents: nodescope install --image REF")
    })?;
    match (session.pod(), entry) {
        (Some(pod), Entry::Unspecified) => container(session, pod, start.exited.as_ref(), overrides).await,
        _ if overrides.user.is_some() => Err(Error::invalid_argument("--user applies to containers only")),
        (None, Entry::Unspecified) => Ok(Destination::Node),
        (None, Entry::Chroot) => Ok(Destination::NodeByChroot),
        (Some(_), Entry::PodNetwork) => {
            session.require_node("--net runs the node's own programs as root").await?;
            let view = session.view().await?;
            let network = TargetNetwork::find(&view).await?.in_use()?.network.file;
            Ok(Destination::NodeInNetwork(network, view.read(resolver_files_of).await?))
        }
        (None, Entry::PodNetwork) => Err(Error::invalid_argument("--net applies to pods only")),
        (Some(_), Entry::Chroot) => Err(Error::invalid_argument("--chroot applies to nodes only")),
    }
}

/// Starts the command of a session.
pub async fn launch(session: &Session, start: &RunStart, leftovers: Leftovers) -> Result<(Input, Output)> {
    let request = SpawnRequest {
        session_id: session.record.id.clone(),
        destination: destination(session, start).await?,
        command: start.command.iter().map(|word| OsString::from_vec(word.to_vec())).collect(),
        purpose: Purpose::Command,
        terminal: start.terminal.clone(),
        leftovers,
    };
    let ends = spawn::start(&session.node().host, request).await?;
    session.post_event();
    Ok(ends)
}
