//! The caller's key. It is registered with the API server as a CertificateSigningRequest, which records who made it,
//! and is cached on disk until it is too old to use.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::api::PostParams;
use nodescope_link::handshake::{Key, KeyError, Role, tls::CallerTls};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use super::{cache::CacheEntry, needs_access};
use crate::{
    cluster::Cluster,
    error::{Context, Error, Result},
};

/// How long a key opens new connections. Agents accept it for 15 minutes, and the rest is for renewing them.
pub const REUSE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Serialize, Deserialize)]
struct RegisteredKey {
    key: Key,
    at: SystemTime,
}

impl RegisteredKey {
    /// A time in the future means that the clock was set back, so that the key's age is unknown.
    fn is_fresh(&self, asked: SystemTime, max_age: Duration) -> bool {
        self.at <= SystemTime::now() && asked.duration_since(self.at).unwrap_or_default() < max_age
    }
}

impl From<KeyError> for Error {
    fn from(error: KeyError) -> Self {
        Self::new(error.to_string())
    }
}

pub struct Identity {
    cluster: Cluster,
    current: Mutex<Option<RegisteredKey>>,
}

/// The key for one handshake.
#[derive(Clone)]
pub struct CallerKey {
    pub tls: CallerTls,
    pub name: String,
    pub age: Duration,
}

impl Identity {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, current: Mutex::default() }
    }

    /// `user` caches the API server's answer to who the caller is, for one look-up of a key.
    async fn cache_entry(&self, user: &OnceCell<UserInfo>) -> Result<CacheEntry> {
        let who = match &self.cluster.credential_digest {
            Some(digest) => digest.clone(),
            // A plugin may give a new token on each run, or another user's. So the API server is asked whose it is.
            None => {
                let mut user = user.get_or_try_init(|| self.cluster.whoami()).await?.clone();
                if let Some(extra) = &mut user.extra {
                    extra.remove("authentication.kubernetes.io/credential-id");
                }
                serde_json::to_string(&user)?
            }
        };
        Ok(CacheEntry::new("keys", &self.cluster.server, &who))
    }

    async fn register_new_key(&self, user: &UserInfo) -> Result<RegisteredKey> {
        let key = Key::generate()?;
        let at = SystemTime::now();
        let request = key.signing_request(Role::Caller, user.username.as_deref().unwrap_or_default(), None)?;
        let created = self.cluster.all().create(&PostParams::default(), &request).await;
        created.map_err(|error| needs_access(error.into())).context("cannot register your key")?;
        Ok(RegisteredKey { key, at })
    }

    /// Takes a key from the disk if one is `usable`, and otherwise registers a new one.
    async fn load_or_register(&self, usable: impl Fn(&RegisteredKey) -> bool) -> Result<RegisteredKey> {
        // Asked anew each time, since a long command's credential can come to stand for other groups.
        let user = OnceCell::new();
        let entry = self.cache_entry(&user).await?;
        if let Some(registered) =
            entry.load().filter(|registered| usable(registered) && CallerTls::new(&registered.key).is_ok())
        {
            return Ok(registered);
        }
        let registered = self.register_new_key(user.get_or_try_init(|| self.cluster.whoami()).await?).await?;
        entry.save(&registered, Role::Caller.key_lifetime());
        Ok(registered)
    }

    /// A key that was registered at most `max_age` ago. `refused` names one that an agent found stale.
    pub async fn key(&self, max_age: Duration, refused: Option<&str>) -> Result<CallerKey> {
        // Measured from before the wait for the lock, so that a key registered during that wait is shared.
        let asked = SystemTime::now();
        let usable = |registered: &RegisteredKey| {
            registered.is_fresh(asked, max_age) && Some(registered.key.request_name()) != refused
        };
        let mut current = self.current.lock().await;
        let registered = match current.clone().filter(usable) {
            Some(registered) => registered,
            None => current.insert(self.load_or_register(usable).await?).clone(),
        };
        let RegisteredKey { key, at } = registered;
        Ok(CallerKey {
            tls: CallerTls::new(&key)?,
            name: key.request_name().into(),
            age: at.elapsed().unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_fresh_only_within_the_age_asked_for_and_never_from_the_future() {
        let now = SystemTime::now();
        let minute = Duration::from_secs(60);
        let registered_at = |at| RegisteredKey { key: Key::generate().unwrap(), at };
        assert!(registered_at(now - 5 * minute).is_fresh(now, REUSE));
        assert!(!registered_at(now - 5 * minute).is_fresh(now, minute));
        assert!(registered_at(now).is_fresh(now - minute, minute));
        assert!(!registered_at(now + 60 * minute).is_fresh(now, REUSE));
    }
}
