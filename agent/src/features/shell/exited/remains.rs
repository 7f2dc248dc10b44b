//! Notices when the kubelet removes what a session on an exited container reads.
//!
//! The session's own mounts do not hinder an unmount, but they keep its filesystem in use, and a folder that is being
//! deleted looks like one with fewer files. So the session ends at once, and does not succeed.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::AtFlags;
use serde::{Deserialize, Serialize};

use super::spec::Volume;
use crate::{
    blocking::blocking,
    error::{Error, Result},
    linux::{
        detached_io,
        host::Host,
        root::{Root, cached_stat, device},
    },
};

const POLL: Duration = Duration::from_millis(250);

/// A device and an inode.
type Identity = ((u32, u32), u64);

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    path: PathBuf,
    /// `None` if its mount did not answer.
    identity: Option<Identity>,
    what: String,
}

/// Paths of the node, and what they led to when the session began.
#[derive(Clone, Serialize, Deserialize)]
pub struct Remains {
    host: Host,
    items: Vec<Item>,
}

/// `None` if its mount does not answer.
fn identify(host: &Host, path: &Path) -> Option<io::Result<Identity>> {
    let (host, owned) = (host.clone(), path.to_owned());
    detached_io::run(format!("look-up of {}", path.display()), move || identify_now(&host, &owned))
}

fn identify_now(host: &Host, path: &Path) -> io::Result<Identity> {
    let stat = cached_stat(Root::of_node(host)?.handle(path)?, "", AtFlags::EMPTY_PATH)?;
    Ok((device(&stat), stat.stx_ino))
}

/// The file that the kubelet deletes before it begins to empty an emptyDir.
fn ready_mark(source: &Path) -> Option<PathBuf> {
    let (pod, volume) = source.to_str()?.split_once("/volumes/kubernetes.io~empty-dir/")?;
    Some(format!("{pod}/plugins/kubernetes.io~empty-dir/{volume}/ready").into())
}

impl Item {
    fn check(&self, now: Option<io::Result<Identity>>) -> Result<()> {
        let has_gone = match now {
            Some(Ok(now)) => self.identity.is_some_and(|before| before != now),
            Some(Err(error)) => error.kind() == io::ErrorKind::NotFound,
            None => false,
        };
        if has_gone { Err(Error::aborted(format!("the kubelet has removed {} meanwhile", self.what))) } else { Ok(()) }
    }
}

impl Remains {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), items: Vec::new() }
    }

    /// The same, for a process that finds the node's files elsewhere.
    pub fn on(self, host: Host) -> Self {
        Self { host, ..self }
    }

    /// Returns false, and adds nothing, if it has gone already.
    pub fn add(&mut self, path: &Path, what: &str) -> bool {
        let Ok(identity) = identify(&self.host, path).transpose() else { return false };
        self.items.push(Item { path: path.into(), identity, what: what.into() });
        true
    }

    pub fn add_volume(&mut self, volume: &Volume) -> bool {
        // These go with the pod's sandbox, which is no reason to end the session.
        if volume.is_routine() {
            return !matches!(identify(&self.host, &volume.source), Some(Err(_)));
        }
        let what = format!("the volume at {}", volume.path.display());
        ready_mark(&volume.source).is_none_or(|mark| self.add(&mark, &what)) && self.add(&volume.source, &what)
    }

    pub fn extend(&mut self, other: Self) {
        self.items.extend(other.items);
    }

    /// As [`Remains::check`], for a process that may start no thread.
    pub fn check_now(&self) -> Result<()> {
        self.items.iter().try_for_each(|item| item.check(Some(identify_now(&self.host, &item.path))))
    }

    /// Fails if any of it has gone.
    pub async fn check(&self) -> Result<()> {
        let Self { host, items } = self.clone();
        blocking(move || items.iter().try_for_each(|item| item.check(identify(&host, &item.path)))).await
    }

    pub async fn until_gone(&self) {
        while self.check().await.is_ok() {
            tokio::time::sleep(POLL).await;
        }
    }
}
