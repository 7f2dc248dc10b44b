//! Holds the facts while they are collected. Each of the sibling modules adds one step of the collection to it.

use std::{
    cell::{Ref, RefCell, RefMut},
    collections::HashMap,
    sync::Arc,
};

use nodescope_diagnose::{Collected, MissingEvidence, facts::Facts, object::Object};
use nodescope_link::http2::Channel;
use nodescope_proto::mask;

use crate::{
    Client,
    connect::Agents,
    error::{Error, Result},
};

/// Its requests run concurrently in one task. None may hold a borrow of the facts across an `await`.
pub struct Collector {
    pub client: Client,
    pub agents: Arc<Agents>,
    pub replay_probes: bool,
    /// By UID, the JSON of the pods whose probes may be run again. That needs more of a pod than the facts keep.
    /// It is held as text, which takes far less memory than a parsed pod.
    pub probed_pods: RefCell<HashMap<String, String>>,
    /// By node, the connections that were opened before they were needed.
    pub opened_ahead: RefCell<HashMap<String, Result<Channel>>>,
    collected: RefCell<Collected>,
}

pub fn missing_evidence(evidence: String, error: &Error) -> MissingEvidence {
    MissingEvidence {
        evidence,
        message: mask::text(&error.message).into(),
        hint: error.next_step().map(|hint| mask::text(hint).into()),
        is_general_hint: error.hint.is_none(),
    }
}

impl Collector {
    pub async fn new(client: &Client, replay_probes: bool) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            agents: client.agents().await?.clone(),
            replay_probes,
            probed_pods: RefCell::default(),
            opened_ahead: RefCell::default(),
            collected: RefCell::default(),
        })
    }

    pub fn facts(&self) -> Ref<'_, Facts> {
        Ref::map(self.collected.borrow(), |collected| &collected.facts)
    }

    pub fn facts_mut(&self) -> RefMut<'_, Facts> {
        RefMut::map(self.collected.borrow_mut(), |collected| &mut collected.facts)
    }

    /// Records that this kind of evidence was read.
    pub fn record_checked(&self, evidence: &'static str) {
        self.collected.borrow_mut().checked.insert(evidence);
    }

    /// Records that this evidence could not be had. If it is missing for several pods, the first error is kept.
    pub fn record_missing(&self, evidence: impl Into<String>, error: Error) {
        let evidence = evidence.into();
        let missing = &mut self.collected.borrow_mut().missing;
        if missing.iter().all(|known| known.evidence != evidence) {
            missing.push(missing_evidence(evidence, &error));
        }
    }

    pub fn finish(self, targets: Vec<Object>, is_sweep: bool) -> Collected {
        let mut collected = self.collected.into_inner();
        collected.missing.sort_by(|one, other| one.evidence.cmp(&other.evidence));
        Collected { targets, is_sweep, ..collected }
    }
}
