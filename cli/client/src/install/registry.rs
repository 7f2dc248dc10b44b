//! Uploads the agent's image, with the login that `docker login` or `podman login` has left.

use std::{fs, net::IpAddr, path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http::HeaderValue;
use nodescope_proto::units;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    secrets::RegistryAuth,
};
use serde_json::json;

use super::image::{Blob, Image};
use crate::{
    cluster::tls,
    error::{Context, Error, Result, root_cause},
    notices::Notices,
};

/// The name under which Docker keeps its login for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// With this name, Azure's registry takes an identity token for a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// Where an image goes.
pub struct Repository {
    reference: Reference,
    /// A user and a password.
    login: Option<(String, String)>,
    plain_http: bool,
}

fn stored_login(registry: &str) -> Result<Option<(String, String)>> {
    let server = if registry == "docker.io" { DOCKER_HUB } else { registry };
    for look_up in [docker_credential::get_credential, docker_credential::get_podman_credential] {
        match look_up(server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => return Ok(Some((user, password))),
            Ok(DockerCredential::IdentityToken(token)) => return Ok(Some((TOKEN_USER.into(), token))),
            // A helper says so on its standard output when it has no login for a registry.
            Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains("not found") => {}
            Err(
                CredentialRetrievalError::NoCredentialConfigured
                | CredentialRetrievalError::ConfigNotFound
                | CredentialRetrievalError::ConfigReadError,
            ) => {}
            Err(error) => {
                let error = Error::new(format!(
                    "cannot get your login for {registry}: {}",
                    error.to_string().replace('\n', " ")
                ));
                return Err(error.hint("check the auths, credsStore and credHelpers in Docker's config.json; a helper NAME needs docker-credential-NAME on PATH"));
            }
        }
    }
    Ok(None)
}

/// The certificate authorities that Docker and Podman trust for this registry, beside the machine's.
fn own_authorities(registry: &str) -> Result<Vec<Certificate>> {
    let home = std::env::home_dir().unwrap_or_default();
    let folders =
        [PathBuf::from("/etc/docker"), "/etc/containers".into(), home.join(".docker"), home.join(".config/containers")];
    let files =
        folders.iter().flat_map(|folder| fs::read_dir(folder.join("certs.d").join(registry))).flatten().flatten();
    let mut authorities = Vec::new();
    for path in files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "crt")) {
        let name = path.display().to_string();
        let certificates = tls::certificates(&fs::read(&path).context(format_args!("cannot read {name}"))?, &name)?;
        authorities.extend(
            certificates.iter().map(|der| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() }),
        );
    }
    Ok(authorities)
}

impl Repository {
    pub fn new(name: &str, plain_http: bool) -> Result<Self> {
        let invalid = |cause: String| {
            Error::new(format!("cannot push to {name}: {cause}"))
                .hint("name it as REGISTRY/NAME:TAG, with NAME in lower case")
        };
        let reference: Reference = name.parse().map_err(|error| invalid(format!("{error}")))?;
        if reference.digest().is_some() {
            return Err(invalid("an image gets its digest from its content".into()));
        }
        Ok(Self { login: stored_login(reference.registry())?, reference, plain_http })
    }

    /// A node keeps an image that it has pulled, so only the digest makes it pull another under the same tag.
    pub fn name_of(&self, image: &Image) -> String {
        format!("{}@{}", self.reference.whole(), image.index.digest)
    }

    /// The login, as a pull secret holds it.
    pub fn pull_secret(&self) -> Result<String> {
        let registry = self.reference.registry();
        let none = || {
            Error::new(format!("you have no login for {registry} to share"))
                .hint(format!("log in with: docker login {registry}"))
        };
        let (user, password) = self.login.as_ref().ok_or_else(none)?;
        Ok(json!({"auths": {registry: {"auth": BASE64_STANDARD.encode(format!("{user}:{password}"))}}}).to_string())
    }

    fn is_loopback(&self) -> bool {
        let host = self.reference.registry().split(':').next().unwrap_or_default();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    fn explain(&self, error: &OciDistributionError) -> Error {
        let registry = self.reference.registry();
        let status = match error {
            OciDistributionError::AuthenticationFailure(_) | OciDistributionError::UnauthorizedError { .. } => {
                Some(401)
            }
            OciDistributionError::ServerError { code, .. } => Some(*code),
            OciDistributionError::RequestError(error) => error.status().map(|status| status.as_u16()),
            _ => None,
        };
        let cause = root_cause(error);
        let log_in = format!("log in with: docker login {registry}");
        match (status, &self.login) {
            (Some(401 | 403), None) => {
                Error::new(format!("{registry} wants a login, and none that can be read is stored for it")).hint(log_in)
            }
            (Some(401 | 403), Some((user, _))) => {
                Error::new(format!("{registry} refuses the login of {user}, or does not let it push there"))
                    .hint(log_in)
            }
            (Some(404), _) => {
                Error::new(cause).hint("check the name; some registries need a repository to be created first")
            }
            _ if cause.contains("InvalidContentType") => {
                Error::new(format!("{registry} does not speak TLS")).hint("add --plain-http")
            }
            _ if cause.contains("certificate") => Error::new(cause).hint(format!(
                "if it has a certificate authority of its own, put that in ~/.docker/certs.d/{registry}/ca.crt"
            )),
            _ => Error::new(cause).hint("check the registry's name, and the network"),
        }
    }

    /// A client that has logged in.
    async fn connect(&self, protocol: ClientProtocol) -> Result<Result<Client, OciDistributionError>> {
        tls::provider();
        let config = ClientConfig {
            protocol,
            extra_root_certificates: own_authorities(self.reference.registry())?,
            // Registries differ in how they take a blob in chunks.
            use_monolithic_push: true,
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout: Some(Duration::from_secs(600)),
            user_agent: concat!("nodescope/", env!("CARGO_PKG_VERSION")),
            ..Default::default()
        };
        let auth =
            self.login.clone().map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
        let client = Client::try_from(config).map_err(|error| self.explain(&error))?;
        Ok(client.auth(&self.reference, &auth, RegistryOperation::Push).await.map(|_| client))
    }

    async fn upload(&self, client: &Client, image: &Image, notices: &Notices) -> Result<(), OciDistributionError> {
        let put = async |reference: &Reference, Blob { media_type, bytes, .. }: &Blob| {
            client.push_manifest_raw(reference, bytes.clone(), HeaderValue::from_static(media_type)).await.map(drop)
        };
        for (architecture, variant) in &image.variants {
            let size = units::bytes(variant.parts.iter().map(|part| part.bytes.len() as u64).sum());
            notices.info(format_args!("pushing the image for {architecture} to {}: {size}", self.reference.whole()));
            for Blob { bytes, digest, .. } in &variant.parts {
                if !client.blob_exists(&self.reference, digest).await? {
                    client.push_blob(&self.reference, bytes.clone(), digest).await?;
                }
            }
            put(&self.reference.clone_with_digest(variant.manifest.digest.clone()), &variant.manifest).await?;
        }
        put(&self.reference, &image.index).await
    }

    pub async fn push(&self, image: &Image, notices: &Notices) -> Result<()> {
        let push = async {
            let mut client =
                self.connect(if self.plain_http { ClientProtocol::Http } else { ClientProtocol::Https }).await?;
            // As for Docker, a registry on this machine needs no TLS.
            if self.is_loopback()
                && client.as_ref().is_err_and(|error| root_cause(error).contains("InvalidContentType"))
            {
                client = self.connect(ClientProtocol::Http).await?;
            }
            async { self.upload(&client?, image, notices).await }.await.map_err(|error| self.explain(&error))
        };
        push.await.context(format_args!("cannot push {}", self.reference.whole()))
    }
}
