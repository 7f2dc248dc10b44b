//! Reads the node: its files, its pods and their processes. Nothing here knows of callers or of the API server.

mod cri;
mod host;
mod inventory;
mod kubelet_files;
mod placement;
pub mod process;
pub mod users;

use std::path::PathBuf;

pub use host::Host;
pub use inventory::{Container, Inventory, Pod};
pub use placement::Placement;

use crate::fault::{Result, blocking};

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
        if !complete {
            let host = self.host.clone();
            inventory.fill_in(blocking(move || Ok(kubelet_files::inventory(&host))).await?);
        }
        Ok(inventory)
    }
}
