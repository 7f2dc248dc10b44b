//! Reads the node: its files, its pods and their processes. Nothing here knows of callers or of the API server.

pub mod cgroups;
pub mod cri;
pub mod held;
mod host;
pub mod image;
mod inventory;
pub mod kubelet_files;
pub mod mounts;
pub mod namespace;
pub mod netlink;
mod network;
pub mod patient;
mod placement;
pub mod process;
pub mod program;
pub mod root;
pub mod sandbox;
pub mod users;
mod view;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use held::Held;
pub use host::Host;
pub use inventory::{Container, Inventory, Pod};
pub use namespace::Namespace;
pub use network::{Network, TargetNetwork};
use nodescope_proto::v1::PodTarget;
pub use placement::Placement;
pub use root::Root;
pub use view::{Sink, View};

use crate::fault::{Result, blocking};

/// How long ago the node started.
pub fn uptime() -> Duration {
    let seconds = held::numbers(&std::fs::read_to_string("/proc/uptime").unwrap_or_default(), "").next();
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default()
}

pub struct Node {
    pub name: String,
    pub host: Host,
    pub runtimes: cri::Runtimes,
}

impl Node {
    pub fn new(name: String, host: Host, runtime_sockets: Vec<PathBuf>) -> Self {
        Self { name, runtimes: cri::Runtimes::new(host.clone(), runtime_sockets), host }
    }

    /// The pods on this node, from its container runtimes. The kubelet's files stand in for one that is silent.
    pub async fn inventory(&self) -> Result<Inventory> {
        let (mut inventory, complete) = self.runtimes.inventory().await?;
        inventory.is_partial = !complete;
        if !complete {
            let host = self.host.clone();
            // With no names at all, a node's processes are still worth showing.
            inventory.fill_in(blocking(move || kubelet_files::inventory(&host)).await.unwrap_or_default());
        }
        Ok(inventory)
    }

    /// What a call on `pod`, or else on the node, may see.
    pub async fn view(&self, pod: Option<PodTarget>) -> Result<Arc<View>> {
        Ok(Arc::new(View { host: self.host.clone(), inventory: self.inventory().await?, pod }))
    }
}
