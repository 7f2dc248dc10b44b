//! `install --push`: puts the agent's image where the nodes can pull it.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};
use nodescope_proto::names::{NAMESPACE, PART_OF_LABEL};
use serde_json::json;

use super::{image::Image, registry::Repository};
use crate::{
    cluster::Cluster,
    error::{Context, Error, Result},
    objects::well_known::why_no_agent,
};

/// The pull secret that [`Push::share_login`] makes.
pub const SHARED_LOGIN: &str = "nodescope-registry";

/// How to upload the image.
#[derive(Clone, Debug, Default)]
pub struct Push {
    /// One archive for each architecture. With none, those beside this program are used.
    pub archives: Vec<PathBuf>,
    /// Whether the registry has no TLS.
    pub plain_http: bool,
    /// Whether to store the user's login for the registry in the cluster, so that the nodes pull with it.
    pub share_login: bool,
}

/// An image that has been read, and not yet uploaded.
pub struct Prepared {
    image: Image,
    repository: Repository,
}

pub fn pull_secret(docker_config: &str) -> Result<DynamicObject> {
    Ok(serde_json::from_value(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": SHARED_LOGIN, "namespace": NAMESPACE, "labels": {PART_OF_LABEL.0: PART_OF_LABEL.1}},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": docker_config},
    }))?)
}

impl Prepared {
    pub fn new(name: &str, push: &Push) -> Result<Self> {
        Ok(Self { repository: Repository::new(name, push.plain_http)?, image: Image::read(&push.archives)? })
    }

    /// The name by which the nodes are to pull it.
    pub fn name(&self) -> String {
        self.repository.name_of(&self.image)
    }

    pub fn pull_secret(&self) -> Result<DynamicObject> {
        pull_secret(&self.repository.pull_secret()?)
    }

    async fn require_every_architecture(&self, cluster: &Cluster) -> Result<()> {
        let nodes =
            cluster.all::<Node>().list_metadata(&ListParams::default()).await.context("cannot list the nodes")?;
        for node in nodes.iter().filter(|node| why_no_agent(node.labels()).is_none()) {
            if let Some(needed) =
                node.labels().get("kubernetes.io/arch").filter(|it| !self.image.variants.contains_key(*it))
            {
                let built = Vec::from_iter(self.image.variants.keys().map(String::as_str)).join(" and ");
                return Err(Error::new(format!(
                    "node {} is {needed}, and the image is only for {built}",
                    node.name_any()
                ))
                .hint(
                    "a release's archive has amd64 and arm64; from the source, add the other with: make build-cross",
                ));
            }
        }
        Ok(())
    }

    pub async fn push(&self, cluster: &Cluster) -> Result<()> {
        self.require_every_architecture(cluster).await?;
        self.repository.push(&self.image, &cluster.notices).await
    }
}
