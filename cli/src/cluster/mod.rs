//! The user's way to the API server, from their kubeconfig and flags.

mod config;
mod errors;
mod pages;
mod plugin;
mod transport;

use bytes::Bytes;
use http::{Request, Response};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        authentication::v1::{SelfSubjectReview, UserInfo},
        authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    },
};
use kube::{Api, Client, Resource, api::PostParams, client::Body};

pub use self::{
    errors::refusal,
    pages::{PAGE_SIZE, each_listed},
};
use crate::{
    args::Globals,
    error::{Context, Result},
};

#[derive(Clone)]
pub struct Cluster {
    /// It runs a credential plugin once, and again only when the credential expires.
    pub client: Client,
    pub server: String,
    /// From `-n`, or else the context.
    pub namespace: String,
    pub all_namespaces: bool,
    /// A digest of the credential and of whom it impersonates. `None` if the credential changes from run to run.
    pub credential_digest: Option<String>,
}

impl Cluster {
    /// Loads the kubeconfig and runs its credential plugin. It makes no request.
    pub async fn load(globals: &Globals) -> Result<Self> {
        let config = config::load(globals).await?;
        Ok(Self {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            namespace: config.default_namespace.clone(),
            all_namespaces: globals.all_namespaces,
            credential_digest: config::credential_digest(&config.auth_info),
            client: transport::client(config, globals.request_timeout).await?,
        })
    }

    /// A namespaced kind, in the namespace that `-n` and `-A` ask for.
    pub fn in_scope<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        if self.all_namespaces { Api::all(self.client.clone()) } else { self.in_namespace(&self.namespace) }
    }

    pub fn in_namespace<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// A cluster-scoped kind, or a namespaced one in all namespaces.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Sends a request and returns the whole answer, whatever its status.
    pub async fn fetch(&self, request: Request<Vec<u8>>) -> Result<Response<Bytes>> {
        let (head, body) = self.client.send(request.map(Body::from)).await?.into_parts();
        Ok(Response::from_parts(head, body.collect_bytes().await?))
    }

    /// Who the API server takes the user for.
    pub async fn whoami(&self) -> Result<UserInfo> {
        let review = self.all().create(&PostParams::default(), &SelfSubjectReview::default()).await;
        Ok(review
            .context("cannot find out who you are")?
            .status
            .and_then(|status| status.user_info)
            .unwrap_or_default())
    }

    /// The user's name, or "" if the API server does not say.
    pub async fn user_name(&self) -> String {
        self.whoami().await.ok().and_then(|user| user.username).unwrap_or_default()
    }

    /// As `kubectl auth can-i`.
    pub async fn can_i(&self, attributes: ResourceAttributes) -> Result<bool> {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review =
            self.all().create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() }).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
