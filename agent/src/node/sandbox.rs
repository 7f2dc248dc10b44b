//! Reaches the namespaces of a pod that has no process, through the mounts by which its runtime keeps them.
//!
//! CRI-O runs no pause process, so that is every crash-looping pod there.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::Duration,
};

use futures::future::join_all;
use prost::Message;
use serde_json::Value;
use tokio::time::timeout;

use super::{Host, Inventory, Placement, Pod, Root, cri, process};
use crate::fault::{Result, blocking};

const DEADLINE: Duration = Duration::from_millis(900);
/// Finished pods have no process either, and there can be thousands.
const MAX_ASKED: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub socket: PathBuf,
    pub id: String,
    pub is_ready: bool,
    pub created_at: i64,
}

#[derive(Message)]
struct StatusRequest {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Message)]
struct StatusDetails {
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

/// The kinds and paths of the namespaces in a sandbox's OCI configuration, which containerd and CRI-O give alike.
fn paths(info: &str) -> Vec<(String, String)> {
    let info: Value = serde_json::from_str(info).unwrap_or_default();
    let namespaces = info["runtimeSpec"]["linux"]["namespaces"].as_array().into_iter().flatten();
    namespaces.filter_map(|it| Some((it["type"].as_str()?.into(), it["path"].as_str()?.into()))).collect()
}

impl Sandbox {
    async fn namespaces(&self, host: &Host) -> Option<HashMap<String, File>> {
        let ask = async {
            let request = StatusRequest { id: self.id.clone(), verbose: true };
            cri::call::<StatusDetails>(&cri::connect(&self.socket).await?, cri::SANDBOX_STATUS, request).await
        };
        let (paths, host) = (paths(timeout(DEADLINE, ask).await.ok()??.info.get("info")?), host.clone());
        let open = move |(kind, path)| Some((kind, Root::of_node(&host).ok()?.namespace(path)?));
        blocking(move || Ok(paths.into_iter().filter_map(open).collect())).await.ok()
    }

    /// `None` for a pod on the node's network, and once the runtime has taken the network down.
    pub async fn network(&self, host: &Host) -> Option<File> {
        self.namespaces(host).await?.remove("network")
    }
}

async fn claim(pod: &mut Pod, host: &Host) -> Option<()> {
    let namespaces = pod.sandbox.as_ref()?.namespaces(host).await?;
    pod.idle_namespaces = namespaces.values().filter_map(|file| Some(file.metadata().ok()?.ino())).collect();
    Some(())
}

/// Notes which namespaces belong to the pods that have no process.
pub async fn claim_idle_namespaces(inventory: &mut Inventory, host: &Host) -> Result<()> {
    let in_container = |at: &Placement| at.container_id.is_some();
    let with_process = move || {
        Ok(process::pids()?.into_iter().filter_map(Placement::of).filter(in_container).map(|at| at.pod_uid).collect())
    };
    let with_process: HashSet<_> = blocking(with_process).await?;
    let mut idle = Vec::from_iter(inventory.pods_mut().filter(|pod| !with_process.contains(&pod.uid)));
    idle.sort_by_key(|pod| std::cmp::Reverse(pod.sandbox.as_ref().map(|it| (it.is_ready, it.created_at))));
    join_all(Vec::from_iter(idle.into_iter().take(MAX_ASKED).map(|pod| claim(pod, host)))).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn only_namespaces_with_a_path_are_taken() {
        let info =
            r#"{"runtimeSpec": {"linux": {"namespaces": [{"type": "pid"}, {"type": "network", "path": "/n"}]}}}"#;
        assert_eq!(paths(info), [("network".into(), "/n".into())]);
        assert_eq!([paths("{}"), paths("[")], [[], []]);
    }

    #[test]
    fn fuzz_sandbox_details() {
        let info =
            r#"{"runtimeSpec": {"linux": {"namespaces": [{"type": "pid"}, {"type": "network", "path": "/n"}]}}}"#;
        fuzz([info]).text(|info| assert!(paths(info).len() <= info.matches('{').count()));
    }
}
