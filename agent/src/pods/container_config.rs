//! Asks the runtime how it set a container up, and where that container's files are. It may have exited.

use std::{path::PathBuf, time::Duration};

use prost::Message;
use serde::Deserialize;
use serde_json::Value;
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

impl ContainerConfig {
    pub fn from_details(details: &Value) -> Option<Self> {
        Self::deserialize(details).ok().filter(|config| !config.oci.process.args.is_empty())
    }

    /// Whether the first of its [layers](Sandbox::layers_of) holds only what the container wrote.
    pub fn has_own_layer(&self, layers: &[PathBuf]) -> bool {
        !self.snapshot_key.is_empty() && layers.len() > 1
    }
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

/// Why the layers of a container are not known.
pub enum NoLayers {
    NoAnswer,
    Removed,
    /// The runtime keeps them in another way, such as in a block device.
    NotFolders,
}

impl Sandbox {
    /// The verbose status, whole. `None` if the runtime does not say.
    pub async fn details_of(&self, container_id: &str) -> Option<Value> {
        serde_json::from_str(&self.details(cri::CONTAINER_STATUS, container_id).await?).ok()
    }

    /// `None` if the runtime does not say.
    pub async fn config_of(&self, container_id: &str) -> Option<ContainerConfig> {
        ContainerConfig::from_details(&self.details_of(container_id).await?)
    }

    /// The node's folders that make up a container's root, the topmost first. containerd unmounts the root of one that
    /// has exited, and keeps its layers. CRI-O names a folder that stays mounted.
    pub async fn layers_of(&self, config: &ContainerConfig) -> Result<Vec<PathBuf>, NoLayers> {
        if config.snapshot_key.is_empty() {
            let root = &config.oci.root.path;
            return root.is_absolute().then(|| vec![root.clone()]).ok_or(NoLayers::NotFolders);
        }
        let mut request =
            Request::new(MountsRequest { snapshotter: config.snapshotter.clone(), key: config.snapshot_key.clone() });
        request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
        let method = "/containerd.services.snapshots.v1.Snapshots/Mounts";
        let ask = async { Some(cri::send::<MountsAnswer>(&cri::connect(&self.socket).await?, method, request).await) };
        match timeout(DEADLINE, ask).await {
            Ok(Some(Ok(answer))) => answer.mounts.first().and_then(SnapshotMount::layers).ok_or(NoLayers::NotFolders),
            Ok(Some(Err(tonic::Code::NotFound))) => Err(NoLayers::Removed),
            _ => Err(NoLayers::NoAnswer),
        }
    }
}
