//! Asks the runtime about one pod's sandbox: its namespaces, its addresses, and its containers' environments.
//!
//! The namespaces are reached through the runtime's mounts, so the pod need have no process. CRI-O runs no pause
//! process, so that is every crash-looping pod there.

use std::{collections::HashMap, fs::File, net::IpAddr, time::Duration};

use prost::Message;
use serde_json::Value;
use tokio::time::timeout;

use super::{cri, inventory::Sandbox};
use crate::{
    blocking::blocking,
    linux::{host::Host, root::Root},
};

const DEADLINE: Duration = Duration::from_millis(900);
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
    /// The runtime's own details of a sandbox or a container, as JSON.
    pub(super) async fn details(&self, method: &'static str, id: &str) -> Option<String> {
        let request = StatusRequest { id: id.into(), verbose: true };
        let ask = async { cri::call::<StatusDetails>(&cri::connect(&self.socket).await?, method, request).await };
        timeout(DEADLINE, ask).await.ok()??.info.remove("info")
    }

    /// `None` if the runtime does not say, and for a stopped sandbox, whose addresses may have gone to another pod.
    pub async fn addresses(&self) -> Option<Vec<IpAddr>> {
        let ask = async { cri::sandbox_addresses(&cri::connect(&self.socket).await?, self.id.clone()).await };
        timeout(DEADLINE, ask).await.ok()?.filter(|addresses| self.is_ready && !addresses.is_empty())
    }

    /// The variables that the runtime gave one of its containers, which may have exited.
    pub async fn environment_of(&self, container_id: &str) -> Option<Vec<String>> {
        let mut info: Value = serde_json::from_str(&self.details(cri::CONTAINER_STATUS, container_id).await?).ok()?;
        serde_json::from_value(info.pointer_mut("/runtimeSpec/process/env")?.take()).ok()
    }

    /// By their kinds in the OCI configuration. `None` if the runtime does not say.
    pub async fn namespaces(&self, host: &Host) -> Option<HashMap<String, File>> {
        let paths = paths(&self.details(cri::SANDBOX_STATUS, &self.id).await?);
        let host = host.clone();
        let open = move |(kind, path)| Some((kind, Root::of_node(&host).ok()?.namespace(path)?));
        blocking(move || Ok(paths.into_iter().filter_map(open).collect())).await.ok()
    }

    /// `None` for a pod on the node's network, and once the runtime has taken the network down.
    pub async fn network(&self, host: &Host) -> Option<File> {
        self.namespaces(host).await?.remove("network")
    }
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
