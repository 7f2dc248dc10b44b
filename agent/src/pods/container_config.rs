//! Asks the runtime how it set a container up, and where that container's files are. It may have exited.

use std::{path::PathBuf, time::Duration};

use prost::Message;
use serde::Deserialize;
use tokio::time::timeout;
use tonic::{Request, metadata::MetadataValue};

use super::{cri, inventory::Sandbox};

const DEADLINE: Duration = Duration::from_millis(900);

/// The runtime's verbose status. containerd and CRI-O give the OCI configuration alike.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerConfig {
    #[serde(rename = "runtimeSpec")]
    pub oci: Oci,
    snapshotter: String,
    snapshot_key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Oci {
    pub process: Process,
    pub root: RootFolder,
    pub mounts: Vec<Mount>,
    pub linux: Linux,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Process {
    pub user: User,
    pub args: Vec<String>,
    pub env: Vec<String>,
    pub cwd: PathBuf,
    pub capabilities: Capabilities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub additional_gids: Vec<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub bounding: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RootFolder {
    pub path: PathBuf,
    pub readonly: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub destination: PathBuf,
    pub source: PathBuf,
    pub options: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Linux {
    pub uid_mappings: Vec<serde::de::IgnoredAny>,
}

impl Mount {
    pub fn has_option(&self, option: &str) -> bool {
        self.options.iter().any(|it| it == option)
    }
}

// The few fields of containerd's `Snapshots.Mounts`, which only reads.

#[derive(Message)]
struct MountsRequest {
    #[prost(string, tag = "1")]
    snapshotter: String,
    #[prost(string, tag = "2")]
    key: String,
}

#[derive(Message)]
struct MountsAnswer {
    #[prost(message, repeated, tag = "1")]
    mounts: Vec<SnapshotMount>,
}

#[derive(Message)]
struct SnapshotMount {
    #[prost(string, tag = "1")]
    filesystem: String,
    #[prost(string, tag = "2")]
    source: String,
    #[prost(string, repeated, tag = "4")]
    options: Vec<String>,
}

impl SnapshotMount {
    fn layers(&self) -> Option<Vec<PathBuf>> {
        let option = |name| self.options.iter().filter_map(move |option| option.strip_prefix(name));
        let folders = option("upperdir=").chain(option("lowerdir=").flat_map(|folders| folders.split(':')));
        match &*self.filesystem {
            "overlay" => Some(folders.map(Into::into).collect()),
            "bind" => Some(vec![self.source.as_str().into()]),
            _ => None,
        }
    }
}

impl Sandbox {
    /// `None` if the runtime does not say.
    pub async fn config_of(&self, container_id: &str) -> Option<ContainerConfig> {
        let config: ContainerConfig =
            serde_json::from_str(&self.details(cri::CONTAINER_STATUS, container_id).await?).ok()?;
        Some(config).filter(|config| !config.oci.process.args.is_empty())
    }

    /// The node's folders that make up a container's root, the topmost first. containerd unmounts the root of one that
    /// has exited, and keeps its layers. CRI-O names a folder that stays mounted.
    pub async fn layers_of(&self, config: &ContainerConfig) -> Option<Vec<PathBuf>> {
        if config.snapshot_key.is_empty() {
            return config.oci.root.path.is_absolute().then(|| vec![config.oci.root.path.clone()]);
        }
        let mut request =
            Request::new(MountsRequest { snapshotter: config.snapshotter.clone(), key: config.snapshot_key.clone() });
        request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
        let method = "/containerd.services.snapshots.v1.Snapshots/Mounts";
        let ask = async { cri::send::<MountsAnswer>(&cri::connect(&self.socket).await?, method, request).await };
        timeout(DEADLINE, ask).await.ok()??.mounts.first()?.layers()
    }
}
