//! Pods that nodescope makes: marking them, waiting for them, talking to them and removing them.
//!
//! They are handled as JSON, so that a copy keeps the fields that are newer than this program.

pub mod kubelet;
pub mod marks;
pub mod node_access;
pub mod privileged;
pub mod pull_secrets;
pub mod refusal;
pub mod remote_command;
pub mod start;
pub mod temporary;

use std::fmt;

use http::{Method, Request, header};
use nodescope_proto::names::name_with_suffix;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    error::{ApiReason, Error, Kind, Result},
    objects::{Fields, json_of},
};

pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.items().iter().find(|item| item["name"] == name)
}

/// Appends to a list, which need not exist yet.
pub fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(list) => list.push(item),
        None => *list = json!([item]),
    }
}

pub fn unset(object: &mut Value, key: &str) {
    object.as_object_mut().map(|object| object.remove(key));
}

/// Fails for a name that the API server would take, and with which the kubelet could not make the pod's log folder.
pub fn check_name_length(namespace: &str, name: &str) -> Result<()> {
    const MAX_FILE_NAME: usize = 255;
    let longest =
        MAX_FILE_NAME.saturating_sub(namespace.len() + "__".len() + "00000000-0000-0000-0000-000000000000".len());
    if name.len() > longest {
        let message = format!(
            "the name has {} characters, and in this namespace a kubelet starts no pod with more than {longest}",
            name.len()
        );
        return Err(Error::new(message).hint("choose a shorter one"));
    }
    Ok(())
}

/// `prefix` and five random characters, as the API server would generate them.
pub fn random_name(prefix: &str) -> Result<String> {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let mut bytes = [0; 5];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new("the system gives no random numbers"))?;
    let suffix = bytes.map(|byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()]));
    Ok(name_with_suffix(prefix, &String::from_iter(suffix)))
}

async fn call(cluster: &Cluster, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
    let format = if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
    let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, format);
    let answer = cluster.fetch(request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?).await?;
    json_of(&answer)
}

pub async fn get(cluster: &Cluster, path: &str) -> Result<Value> {
    call(cluster, Method::GET, path, None).await
}

/// Whether a write is carried out, or only passed through admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    ForReal,
    DryRun,
}

impl Write {
    fn query(self) -> &'static str {
        match self {
            Self::ForReal => "fieldManager=nodescope&fieldValidation=Strict",
            Self::DryRun => "fieldManager=nodescope&fieldValidation=Strict&dryRun=All",
        }
    }
}

pub async fn create(cluster: &Cluster, pod: &Value, write: Write) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{}/pods?{}", pod.namespace(), write.query());
    call(cluster, Method::POST, &path, Some(pod)).await
}

/// One pod, and never a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}/{}", self.namespace, self.name)
    }
}

impl PodRef {
    pub fn of(pod: &Value) -> Self {
        let field = |key: &str| pod["metadata"][key].text().to_owned();
        Self { namespace: field("namespace"), name: field("name"), uid: field("uid") }
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub async fn read(&self, cluster: &Cluster) -> Result<Value> {
        match get(cluster, &self.path()).await {
            Ok(pod) if pod["metadata"]["uid"] == self.uid => Ok(pod),
            Err(error) if error.kind != Kind::NotFound => Err(error),
            _ => Err(Error::new(format!("{self} was deleted")).kind(Kind::NotFound)),
        }
    }

    pub async fn add_ephemeral_container(&self, cluster: &Cluster, container: &Value, write: Write) -> Result<Value> {
        let patch = json!({"metadata": {"uid": self.uid}, "spec": {"ephemeralContainers": [container]}});
        let path = format!("{}/ephemeralcontainers?{}", self.path(), write.query());
        call(cluster, Method::PATCH, &path, Some(&patch)).await
    }

    /// Deletes it with no grace period. A pod that has gone already is no error.
    pub async fn delete(&self, cluster: &Cluster) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}});
        match call(cluster, Method::DELETE, &self.path(), Some(&options)).await {
            Err(error) if error.kind != Kind::NotFound && error.api_reason != Some(ApiReason::Conflict) => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_proto::names::is_object_name;

    use super::*;

    #[test]
    fn a_name_made_from_the_longest_node_name_is_valid() {
        for node in ["a".repeat(253), "a.".repeat(126), format!("b{}", "a.".repeat(126))] {
            let name = random_name(&format!("node-debugger-{node}")).unwrap();
            assert!(is_object_name(&name) && !name.contains(".-") && name.len() <= 63, "{name}");
            check_name_length(&"n".repeat(63), &name).unwrap();
        }
    }
}
