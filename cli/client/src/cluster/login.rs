//! Turns a kubeconfig's user into what a request carries.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};

use super::{
    kubeconfig::{CHECK_IT, Selected, embedded_or_file, file::UserEntry},
    oidc, plugin,
    tls::ClientCertificate,
};
use crate::error::{Context, Error, Result};

/// A credential is renewed this long before it expires, or half-way if it is that short.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// The kubelet replaces a service account's token long before it expires.
const TOKEN_FILE_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub struct Login {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<ClientCertificate>,
    pub renew_at: Option<Timestamp>,
    /// Whether a plugin or an identity provider made it, so that it may differ on each run.
    pub is_issued: bool,
}

fn authorization(scheme: &str, credential: &str) -> Result<HeaderValue> {
    let value = HeaderValue::from_bytes(format!("{scheme} {}", credential.trim()).as_bytes());
    let mut value =
        value.map_err(|_| Error::new("the token has a line break or a control character in it").hint(CHECK_IT))?;
    value.set_sensitive(true);
    Ok(value)
}

fn own_certificate(user: &UserEntry) -> Result<Option<ClientCertificate>> {
    let certificate =
        embedded_or_file("client-certificate", user.client_certificate_data.given(), user.client_certificate.given())?;
    let Some(certificate) = certificate else { return Ok(None) };
    let key = embedded_or_file("client-key", user.client_key_data.given(), user.client_key.given())?;
    let no_key = || Error::new("the kubeconfig has a client-certificate, and no client-key").hint(CHECK_IT);
    Ok(Some(ClientCertificate { certificate, key: key.ok_or_else(no_key)? }))
}

fn token_in_file(path: &str) -> Result<String> {
    let token = fs::read_to_string(path).context(format_args!("cannot read the kubeconfig's tokenFile {path}"));
    let token = token.map_err(|error| error.hint(CHECK_IT))?.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() {
        Err(Error::new(format!("the kubeconfig's tokenFile {path} is empty")).hint("log in again"))
    } else {
        Ok(token)
    }
}

impl Login {
    fn issued(token: Option<&str>, certificate: Option<ClientCertificate>, expiry: Option<Timestamp>) -> Result<Self> {
        let margin = |expiry: Timestamp| RENEWAL_MARGIN.min(expiry.duration_since(Timestamp::now()).abs() / 2);
        Ok(Self {
            authorization: token.map(|token| authorization("Bearer", token)).transpose()?,
            certificate,
            renew_at: expiry.and_then(|expiry| expiry.checked_sub(margin(expiry)).ok()),
            is_issued: true,
        })
    }

    /// The ways of logging in are tried in kubectl's order.
    pub async fn of(selected: &Selected, first_run: bool) -> Result<Self> {
        let user = &selected.user;
        let mut login = Self { certificate: own_certificate(user)?, ..Self::default() };
        if let Some(path) = user.token_file.given() {
            let token = token_in_file(path).or_else(|error| user.token.given().map(Into::into).ok_or(error))?;
            login.authorization = Some(authorization("Bearer", &token)?);
            login.renew_at = Timestamp::now().checked_add(TOKEN_FILE_LIFETIME).ok();
        } else if let Some(token) = user.token.given() {
            login.authorization = Some(authorization("Bearer", token)?);
        } else if let Some(name) = user.username.given() {
            login.authorization =
                Some(authorization("Basic", &BASE64_STANDARD.encode(format!("{name}:{}", *user.password)))?);
        } else if let Some((provider, file)) = user.auth_provider.as_ref().zip(selected.user_file.as_ref()) {
            if *provider.name != "oidc" {
                let error =
                    Error::new(format!("the auth-provider {:?} has been removed from Kubernetes", *provider.name));
                return Err(
                    error.hint("use your cloud's credential plugin, such as gke-gcloud-auth-plugin or kubelogin")
                );
            }
            let (token, expiry) = oidc::id_token(file, &selected.user_name).await?;
            return Self::issued(Some(&token), login.certificate, expiry);
        } else if let Some(exec) = user.exec.as_ref().filter(|_| login.certificate.is_none()) {
            let issued = plugin::run(exec, &selected.cluster, first_run).await?;
            let certificate = issued.client_certificate_data.given().map(|certificate| ClientCertificate {
                certificate: certificate.into(),
                key: issued.client_key_data.as_str().into(),
            });
            return Self::issued(issued.token.given(), certificate, issued.expiration_timestamp);
        }
        Ok(login)
    }

    /// Names the credential, and whom it impersonates, without revealing it. `None` if it is issued anew.
    pub fn digest(&self, impersonation: &HeaderMap) -> Option<String> {
        let authorization = self.authorization.as_ref().map(HeaderValue::as_bytes);
        let certificate = self.certificate.as_ref().map(|it| &it.certificate);
        let material = format!("{authorization:?} {certificate:?} {impersonation:?}");
        (!self.is_issued).then(|| hex::encode(digest(&SHA256, material.as_bytes())))
    }
}

/// The headers for `--as` and the like.
pub fn impersonation(user: &UserEntry) -> Result<HeaderMap> {
    let mut pairs = vec![("user".to_owned(), &user.as_user), ("uid".into(), &user.as_uid)];
    pairs.extend(user.as_groups.iter().map(|group| ("group".into(), group)));
    for (key, values) in user.as_user_extra.iter() {
        pairs.extend(
            values.iter().map(|value| (format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), value)),
        );
    }
    let mut headers = HeaderMap::new();
    for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        let header = HeaderName::try_from(format!("impersonate-{name}"))
            .ok()
            .zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let invalid = || Error::new(format!("{:?} cannot be impersonated: it has a control character", **value));
        let (name, value) = header.ok_or_else(invalid)?;
        headers.try_append(name, value).map_err(|_| Error::new("the kubeconfig impersonates too many groups"))?;
    }
    Ok(headers)
}
