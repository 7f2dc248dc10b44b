//! The caller's key: filed with the API server, and kept on disk while it is good.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::api::PostParams;
use nodescope_proto::handshake::{Key, KeyError, Role, tls::CallerTls};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use super::remote::needs_access;
use crate::{
    cluster::Cluster,
    error::{Context, Error, Result},
};

/// Agents accept a key for 15 minutes. The rest is for calls on connections that it opens late.
const REUSE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Serialize, Deserialize)]
struct Filed {
    key: Key,
    at: SystemTime,
}

impl Filed {
    fn is_fresh(&self) -> bool {
        self.at.elapsed().is_ok_and(|age| age < REUSE)
    }
}

impl From<KeyError> for Error {
    fn from(error: KeyError) -> Self {
        Self::new(error.to_string())
    }
}

pub struct Identity {
    cluster: Cluster,
    user: OnceCell<UserInfo>,
    current: Mutex<Option<Filed>>,
}

fn save(path: &Path, filed: &Filed) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > Role::Caller.key_lifetime()) {
            let _ = fs::remove_file(entry.path());
        }
    }
    // A temporary file has mode 0600 from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(filed)?)?;
    file.persist(path)?;
    Ok(())
}

impl Identity {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, user: OnceCell::new(), current: Mutex::default() }
    }

    async fn user(&self) -> Result<&UserInfo> {
        self.user.get_or_try_init(|| self.cluster.whoami()).await
    }

    async fn cache_file(&self) -> Result<Option<PathBuf>> {
        let who = match &self.cluster.credential_digest {
            Some(digest) => digest.clone(),
            // A plugin may give a new token on each run, or another user's. So the API server is asked whose it is.
            None => {
                let mut user = self.user().await?.clone();
                user.extra
                    .iter_mut()
                    .for_each(|extra| drop(extra.remove("authentication.kubernetes.io/credential-id")));
                serde_json::to_string(&user)?
            }
        };
        let name = hex::encode(digest(&SHA256, format!("{}\n{who}", self.cluster.server).as_bytes()));
        Ok(dirs::cache_dir().map(|cache| cache.join("nodescope").join("keys").join(name)))
    }

    async fn file_new_key(&self) -> Result<Filed> {
        let (key, at) = (Key::generate()?, SystemTime::now());
        let request =
            key.signing_request(Role::Caller, self.user().await?.username.as_deref().unwrap_or_default(), None)?;
        let filing = self.cluster.all().create(&PostParams::default(), &request).await;
        filing.map_err(|error| needs_access(error.into())).context("cannot file your key")?;
        Ok(Filed { key, at })
    }

    /// A key to connect with, and its name. `refused` names one that an agent has turned down as stale.
    pub async fn key(&self, refused: Option<&str>) -> Result<(CallerTls, String)> {
        let usable = |filed: &Filed| filed.is_fresh() && Some(filed.key.request_name()) != refused;
        let mut current = self.current.lock().await;
        let filed = match current.take().filter(usable) {
            Some(filed) => filed,
            None => {
                let file = self.cache_file().await?;
                let cached = file.as_ref().and_then(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
                match cached.filter(|filed| usable(filed) && CallerTls::new(&filed.key).is_ok()) {
                    Some(filed) => filed,
                    None => {
                        let filed = self.file_new_key().await?;
                        // With no cache, the next command only takes a little longer.
                        let _ = file.map(|file| save(&file, &filed));
                        filed
                    }
                }
            }
        };
        let filed = current.insert(filed);
        Ok((CallerTls::new(&filed.key)?, filed.key.request_name().into()))
    }
}
