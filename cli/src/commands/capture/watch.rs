//! Keeps up with a set of API objects for as long as a capture runs.

use std::{collections::HashSet, fmt::Debug, time::Duration};

use futures::TryStreamExt;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;

use crate::{cluster::each_listed, error::Result};

pub enum Change<K> {
    /// It exists in this state, which may not be new.
    Present(K),
    /// The object with this UID no longer matches.
    Gone(String),
}

pub struct Watch<K> {
    api: Api<K>,
    query: ListParams,
    version: String,
    known: HashSet<String>,
}

impl<K: Resource + Clone + DeserializeOwned + Debug> Watch<K> {
    pub fn new(api: Api<K>, query: ListParams) -> Self {
        Self { api, query, version: String::new(), known: HashSet::new() }
    }

    /// Reports everything that matches now.
    pub async fn list(&mut self, report: &mut impl FnMut(Change<K>)) -> Result<()> {
        let mut present = HashSet::new();
        let note = |object: K| {
            present.extend(object.uid());
            report(Change::Present(object));
        };
        self.version = each_listed(&self.api, self.query.clone(), note).await?;
        // Only the first list may come from a cache, since another API server's could be behind it.
        (self.query.resource_version, self.query.version_match) = (None, None);
        self.known.difference(&present).for_each(|uid| report(Change::Gone(uid.clone())));
        self.known = present;
        Ok(())
    }

    /// Returns true if the server ended the watch in the ordinary way, so that it can be resumed.
    async fn watch(&mut self, report: &mut impl FnMut(Change<K>)) -> Result<bool> {
        let ListParams { label_selector, field_selector, .. } = self.query.clone();
        let query = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let mut events = Box::pin(self.api.watch(&query, &self.version.clone()).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.version = object.resource_version().unwrap_or_default();
                    self.known.extend(object.uid());
                    report(Change::Present(object));
                }
                WatchEvent::Deleted(object) => {
                    self.version = object.resource_version().unwrap_or_default();
                    let uid = object.uid().unwrap_or_default();
                    self.known.remove(&uid);
                    report(Change::Gone(uid));
                }
                WatchEvent::Bookmark(bookmark) => self.version = bookmark.metadata.resource_version,
                WatchEvent::Error(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Goes on from [`Watch::list`] for ever. While it cannot watch, it lists after each `pause`.
    pub async fn follow(
        mut self,
        pause: Duration,
        mut report: impl FnMut(Change<K>),
        mut failed: impl FnMut(crate::error::Error),
    ) {
        loop {
            if let Ok(true) = self.watch(&mut report).await {
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
            tokio::time::sleep(pause).await;
            if let Err(error) = self.list(&mut report).await {
                failed(error);
            }
        }
    }
}
