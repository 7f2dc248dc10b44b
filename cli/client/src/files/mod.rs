//! Finds where the files are that `shell`, `cp` and `disk` open: in a container that runs or has exited, or on a claim.

pub(crate) mod claims;
mod reader_pod;

use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use nodescope_link::http2::Channel;
use nodescope_proto::v1::ExitedRun;
pub use reader_pod::MountAs;

use crate::{
    client::Client,
    connect,
    error::{Error, Kind, Result},
    target::{Need, Selection, Target, pod},
};

/// Which files of a target are wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Those of the container's run before the present one.
    pub previous: bool,
    /// Whether the volumes of a container that has exited may be written.
    pub writable: bool,
    /// If set, a claim that no pod has gets a temporary one.
    pub mount: Option<MountAs>,
}

/// A node or a container, and which of its files are meant.
#[derive(Clone, Debug)]
pub struct Place {
    /// The node or the container.
    pub target: Target,
    /// With `None`, a container must be running.
    pub exited: Option<ExitedRun>,
    /// For a claim, where the container has it.
    pub folder: Option<String>,
}

impl From<Target> for Place {
    fn from(target: Target) -> Self {
        Self { target, exited: None, folder: None }
    }
}

impl Place {
    /// The target's own path for one that the user gave. On a claim, `/` is the top of the claim.
    pub fn path(&self, given: &[u8]) -> Bytes {
        let Some(folder) = &self.folder else { return Bytes::copy_from_slice(given) };
        let inside = &given[given.iter().take_while(|byte| **byte == b'/').count()..];
        [folder.as_bytes(), b"/", if inside.is_empty() { b"." } else { inside }].concat().into()
    }

    /// The id of the one run that is wanted, if it is not the latest.
    pub(crate) fn earlier_run(&self) -> Option<&str> {
        self.exited.as_ref().map(|run| run.container_id.as_str()).filter(|id| !id.is_empty())
    }

    /// Fails if the agent would take the running container for an earlier run.
    pub(crate) async fn check_agent(&self, channel: &Channel) -> Result<()> {
        match self.earlier_run() {
            Some(_) => connect::require_current(channel, "open an earlier run").await,
            None => Ok(()),
        }
    }
}

fn in_container(pod: &Pod, target: Target, options: Options) -> Result<Place> {
    let container = target.proto.as_pod().map_or("", |pod| &pod.container);
    let container_id = match pod::status_of(pod, container).and_then(pod::previous_run) {
        _ if !options.previous => "",
        Some(id) => id,
        None => {
            let error = Error::new(format!("{target} has no previous run")).kind(Kind::NotFound);
            return Err(error.hint("leave out --previous"));
        }
    };
    let exited = Some(ExitedRun { container_id: container_id.into(), writable: options.writable });
    Ok(Place { target, exited, folder: None })
}

/// The one node or container that is selected. For a workload this picks a pod, and says which.
pub async fn find(client: &Client, selection: &Selection, options: Options) -> Result<Place> {
    if options.mount.is_some() {
        return Err(Error::new("--mount is for a claim").hint("name one as pvc/NAME"));
    }
    let (target, pod) = if selection.local {
        (Target::local(), None)
    } else {
        let cluster = client.cluster().await?;
        cluster.prepare_upgrade();
        selection.resolve_with_pod(cluster, Need::ContainerFiles).await?
    };
    match pod {
        Some(pod) => in_container(&pod, target, options),
        None if options.previous => Err(Error::new("--previous is for a container").hint("name a pod")),
        None => Ok(target.into()),
    }
}

/// A PersistentVolumeClaim, through a pod that has it. A notice says which.
pub async fn find_claim(client: &Client, name: &str, options: Options) -> Result<Place> {
    if options.previous {
        return Err(Error::new("a claim has no previous run").hint("leave out --previous"));
    }
    let cluster = client.cluster().await?;
    let claim = crate::target::get(cluster, name).await?;
    let (pod, mount) = match (claims::pod_with(cluster, &claim).await?, options.mount) {
        (Some(found), None) => found,
        (Some(found), Some(_)) => {
            client
                .notices()
                .warn("a pod has the claim, so none is started: you have its user, and may be able to write");
            found
        }
        (None, Some(user)) => reader_pod::start(client, &claim, user).await?,
        (None, None) => {
            let error = Error::new(format!("no pod has all of claim {name} mounted"));
            return Err(error.hint("add --mount, which starts a temporary pod that has it read-only"));
        }
    };
    let target = pod::target(&pod, Some(&mount.container));
    client.notices().info(format_args!("claim {name} is at {} in {target}", mount.path));
    Ok(Place { folder: Some(mount.path), ..in_container(&pod, target, options)? })
}

#[test]
fn a_path_on_a_claim_starts_at_its_top() {
    let place = Place { folder: Some("/data".into()), ..Target::local().into() };
    let paths = ["/", ".", "/db/a", "db/"].map(|path| place.path(path.as_bytes()));
    assert_eq!(paths, ["/data/.", "/data/.", "/data/db/a", "/data/db/"]);
}
