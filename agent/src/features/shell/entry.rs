//! Finds the place that a session enters, and requires the right on the node where that gives more than the pod has.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use nodescope_proto::v1::{Entry, PodTarget, RunStart};

use super::{
    container::{Overrides, RunningContainer},
    destination::Destination,
    input::Input,
    output::{Leftovers, Output},
    purpose::Purpose,
    spawn,
    spawn::SpawnRequest,
};
use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::{Error, Result},
    linux::namespace::Namespace,
    pods::{network::TargetNetwork, view::TargetView},
};

/// Finds a pod's container, and requires the right on the node if entering it would give more than the pod has.
pub async fn container(session: &Session, pod: &PodTarget, overrides: Overrides) -> Result<Destination> {
    if pod.container.is_empty() {
        return Err(Error::invalid_argument("the target names no container").hint("name one with -c"));
    }
    if overrides.privileged || overrides.user.is_some() {
        session.require_node("--user and --privileged give more than the pod has").await?;
    }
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

/// Where the command of a shell runs.
pub async fn destination(session: &Session, start: &RunStart) -> Result<Destination> {
    let overrides =
        Overrides { user: Some(start.user.clone()).filter(|user| !user.is_empty()), privileged: start.privileged };
    let entry = Entry::try_from(start.entry).map_err(|_| {
        Error::invalid_argument(format!("this agent has no entry mode {}", start.entry))
            .hint("upgrade the agents: nodescope install --image REF")
    })?;
    match (session.pod(), entry) {
        (Some(pod), Entry::Unspecified) => container(session, pod, overrides).await,
        _ if overrides.user.is_some() => Err(Error::invalid_argument("--user applies to containers only")),
        (None, Entry::Unspecified) => Ok(Destination::Node),
        (None, Entry::Chroot) => Ok(Destination::NodeByChroot),
        (Some(_), Entry::PodNetwork) => {
            session.require_node("--net runs the node's own programs as root").await?;
            let found = TargetNetwork::find(&session.view().await?).await?;
            Ok(Destination::NodeInNetwork(found.in_use()?.network.file))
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
