//! The harness's own requests to the API server, as the admin.
//!
//! Each start of kubectl costs a tenth of a second of CPU, and the suite makes thousands of these requests.

use std::{path::Path, sync::mpsc};

use kube::config::{Config, Kubeconfig};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::wait::PATIENCE;

pub struct Api {
    runtime: Runtime,
    client: kube::Client,
}

pub async fn client(kubeconfig: &Path) -> kube::Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap().try_into().unwrap()
}

/// The path that `kubectl get ARGUMENTS` would read, for the kinds and flags that tests poll.
pub fn path_of(arguments: &str, own_namespace: &str) -> Option<String> {
    let words = Vec::from_iter(arguments.split(' '));
    let (namespace, words) = match &words[..] {
        ["-n", namespace, rest @ ..] => (*namespace, rest),
        rest => (own_namespace, rest),
    };
    let (object, query) = match words {
        [object] => (object, String::new()),
        [object, "--field-selector", fields] => (object, format!("?fieldSelector={fields}")),
        _ => return None,
    };
    let (kind, name) = object.split_once('/').unwrap_or((object, ""));
    let (group, resource) = match kind {
        "node" => return Some(format!("/api/v1/nodes/{name}{query}")),
        "pod" | "pods" => ("api/v1", "pods"),
        "events" => ("api/v1", "events"),
        "svc" => ("api/v1", "services"),
        "pvc" => ("api/v1", "persistentvolumeclaims"),
        "deploy" => ("apis/apps/v1", "deployments"),
        "sts" => ("apis/apps/v1", "statefulsets"),
        "ds" => ("apis/apps/v1", "daemonsets"),
        "job" => ("apis/batch/v1", "jobs"),
        _ => return None,
    };
    Some(format!("/{group}/namespaces/{namespace}/{resource}/{name}").trim_end_matches('/').to_owned() + &query)
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(client(kubeconfig));
        Self { runtime, client }
    }

    pub fn get(&self, path: &str) -> Result<Value, String> {
        self.request("GET", path, Vec::new())
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value, String> {
        self.request("POST", path, object.to_string().into_bytes())
    }

    pub fn delete(&self, path: &str) -> Result<Value, String> {
        self.request("DELETE", path, Vec::new())
    }

    fn request(&self, method: &str, path: &str, body: Vec<u8>) -> Result<Value, String> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", "application/json");
        let request = request.body(body).unwrap();
        let client = self.client.clone();
        // `block_on` would panic in a test that is inside a runtime of its own.
        let (sender, receiver) = mpsc::channel();
        self.runtime.spawn(async move { sender.send(client.request(request).await).is_ok() });
        match receiver.recv_timeout(PATIENCE) {
            Ok(answer) => answer.map_err(|error| format!("{method} {path}: {error}")),
            Err(_) => Err(format!("{method} {path}: the API server did not answer")),
        }
    }
}
