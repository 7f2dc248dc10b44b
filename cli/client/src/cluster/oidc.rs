//! The `oidc` auth-provider of a kubeconfig: uses its ID token, and refreshes that once it has expired.
//!
//! Many providers void a refresh token when it is used. So, as kubectl does, this writes the new tokens back into the
//! kubeconfig. The kube crate keeps them in memory, which would log the user out of kubectl.

use std::{collections::BTreeMap, fs, io::Write, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    kubeconfig::{embedded_or_file, file, file::Text},
    tls,
};
use crate::error::{Context, Error, Result, root_cause};

/// A token this close to its end counts as expired.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(20);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    refresh_token: Option<String>,
}

struct Settings(BTreeMap<String, Text>);

impl Settings {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.given()
    }

    fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::new(format!("the kubeconfig has no {name}")))
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? as i64).ok()
}

fn failed(error: reqwest::Error) -> Error {
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the issuer");
    Error::new(format!("{host}: {}", root_cause(&error)))
}

async fn ask<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T> {
    let answer = request.send().await.map_err(failed)?;
    let status = answer.status();
    let body = answer.bytes().await.map_err(failed)?;
    serde_json::from_slice(&body).map_err(|_| {
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = body["error_description"].as_str().or(body["error"].as_str()).unwrap_or("not what OIDC defines");
        Error::new(format!("the issuer answered {status}: {reason}"))
    })
}

async fn refresh(settings: &Settings) -> Result<Tokens> {
    const AUTHORITY: &str = "idp-certificate-authority";
    let (refresh_token, client_id) = (settings.require("refresh-token")?, settings.require("client-id")?);
    let authority =
        embedded_or_file(AUTHORITY, settings.get("idp-certificate-authority-data"), settings.get(AUTHORITY))?;
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls::config(authority.as_deref(), false, None)?);
    let http = builder.timeout(TIMEOUT).build().map_err(failed)?;
    let issuer = settings.require("idp-issuer-url")?.trim_end_matches('/');
    let Discovery { token_endpoint } = ask(http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
    let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token), ("client_id", client_id)];
    let Some(secret) = settings.get("client-secret") else { return ask(http.post(&token_endpoint).form(&grant)).await };
    // Providers differ in where they want the client's secret, and most do not say.
    match ask(http.post(&token_endpoint).form(&[&grant[..], &[("client_secret", secret)]].concat())).await {
        Err(_) => ask(http.post(&token_endpoint).basic_auth(client_id, Some(secret)).form(&grant[..2])).await,
        tokens => tokens,
    }
}

fn settings_in<'a>(kubeconfig: &'a mut Value, user: &str) -> Result<&'a mut Value> {
    let mut users = kubeconfig.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    let settings =
        users.find(|entry| entry["name"] == user).and_then(|it| it.pointer_mut("/user/auth-provider/config"));
    settings.filter(|it| it.is_object()).ok_or_else(|| Error::new("the kubeconfig's auth-provider has no config"))
}

/// Keeps two commands from spending one refresh token. The folder is locked, since the file is replaced. kubectl's own
/// lock is a file, which a command that is killed would leave behind.
async fn lock_folder_of(path: &Path) -> Option<fs::File> {
    let folder = fs::File::open(fs::canonicalize(path).ok()?.parent()?).ok()?;
    let locking = async {
        while let Err(fs::TryLockError::WouldBlock) = folder.try_lock() {
            tokio::time::sleep(LOCK_INTERVAL).await;
        }
    };
    tokio::time::timeout(TIMEOUT, locking).await.ok().map(|()| folder)
}

async fn current_token(path: &Path, user: &str) -> Result<String> {
    let _lock = lock_folder_of(path).await;
    // Read anew, since kubectl or another command may have refreshed it.
    let settings = Settings(serde_json::from_value(settings_in(&mut file::read(path)?, user)?.take())?);
    let is_valid = |token: &&str| expiry(token).is_some_and(|end| end.duration_since(Timestamp::now()) > MARGIN);
    if let Some(token) = settings.get("id-token").filter(is_valid) {
        return Ok(token.into());
    }
    // Made first: a refresh token must not be used up if its successor cannot be kept.
    let path = fs::canonicalize(path)?;
    let cannot_save = format!("cannot write {}", path.display());
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path)).context(&cannot_save)?;
    let Tokens { id_token, refresh_token } = refresh(&settings).await?;
    let mut kubeconfig = file::read(&path)?;
    let saved = settings_in(&mut kubeconfig, user)?;
    saved["id-token"] = id_token.as_str().into();
    if let Some(token) = refresh_token.filter(|token| !token.is_empty()) {
        saved["refresh-token"] = token.into();
    }
    let text = serde_saphyr::to_string(&kubeconfig).map_err(|error| Error::new(error.to_string()))?;
    let save = || {
        let old = fs::metadata(&path)?;
        new.write_all(text.as_bytes())?;
        new.as_file().set_permissions(old.permissions())?;
        // Under sudo, the file would otherwise become root's.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let _ = fchown(&new, Some(old.uid()), Some(old.gid()));
        }
        new.as_file().sync_all()?;
        // A file that is itself a mount, as in a container, cannot be replaced.
        new.persist(&path).map(drop).or_else(|_| fs::write(&path, &text))
    };
    save().context(cannot_save)?;
    Ok(id_token)
}

/// The ID token of `user` in the kubeconfig at `path`, and when it expires.
pub async fn id_token(path: &Path, user: &str) -> Result<(String, Option<Timestamp>)> {
    let token = current_token(path, user).await.context("your OIDC login has expired, and cannot be refreshed");
    let token = token.map_err(|error| error.hint("log in again with your identity provider"))?;
    let expiry = expiry(&token);
    Ok((token, expiry))
}
