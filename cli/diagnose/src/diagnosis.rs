//! The answer: states, findings, and what they rest on.

use std::collections::BTreeSet;

use nodescope_proto::mask;
use serde::Serialize;

use crate::{
    facts::Facts,
    finding::{Finding, Weight},
    object::{Kind, Object},
    rules,
    state::ObjectState,
    text::short_list,
};

/// Evidence that could not be had.
#[derive(Clone, Debug, Serialize)]
pub struct MissingEvidence {
    /// What is missing.
    pub evidence: String,
    /// Why it is missing, with any credentials masked.
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// Whether the hint is only the general advice for any refusal, which the text form leaves out.
    #[serde(skip)]
    pub is_general_hint: bool,
}

/// The input of a diagnosis.
#[derive(Default)]
pub struct Collected {
    pub facts: Facts,
    /// The objects to judge.
    pub targets: Vec<Object>,
    /// Whether the targets are everything in a namespace or a cluster, and were not named.
    pub is_sweep: bool,
    /// The kinds of evidence that were read.
    pub checked: BTreeSet<&'static str>,
    pub missing: Vec<MissingEvidence>,
}

#[derive(Serialize)]
pub struct Diagnosis {
    pub healthy: bool,
    /// The past moment that it is of, if it is not of the present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<jiff::Timestamp>,
    /// The likeliest cause first.
    pub findings: Vec<Finding>,
    /// What is worth knowing, and is no fault.
    pub notes: Vec<String>,
    /// The target's state, if there is one target.
    pub state: Option<ObjectState>,
    /// The states of the target's pods, or of several targets.
    pub related: Vec<ObjectState>,
    pub checked: Vec<&'static str>,
    pub missing: Vec<MissingEvidence>,
    /// Whether it is of a whole namespace or cluster.
    #[serde(skip)]
    pub is_sweep: bool,
    /// How many objects were judged.
    #[serde(skip)]
    pub judged: usize,
}

/// One entry for all the objects that could not be parsed.
fn unreadable_objects(facts: &Facts) -> Option<MissingEvidence> {
    let (identities, errors): (Vec<_>, Vec<_>) = facts.unreadable().unzip();
    Some(MissingEvidence {
        evidence: short_list(&identities),
        message: format!("cannot parse {}: {}", identities.first()?, mask::text(errors.first()?)),
        hint: Some("if the cluster is newer than nodescope, upgrade nodescope".into()),
        is_general_hint: false,
    })
}

impl Diagnosis {
    /// Judges the targets. Credentials in what the findings quote are masked.
    pub fn of(mut collected: Collected) -> Self {
        collected.facts.mask();
        for target in &mut collected.targets {
            // The copy among the facts also knows the values of the pod's Secrets.
            match collected
                .facts
                .get(Kind::Pod, target.namespace(), target.name())
                .filter(|pod| pod.uid() == target.uid())
            {
                Some(masked) => target.clone_from(masked),
                None => target.mask(),
            }
        }
        Self::judge(collected)
    }

    /// The same with nothing masked, for `--reveal`.
    pub fn unmasked(mut collected: Collected) -> Self {
        collected.facts.reveal();
        Self::judge(collected)
    }

    fn judge(Collected { facts, targets, is_sweep, checked, mut missing }: Collected) -> Self {
        let mut findings = rules::judge_all(&facts, &targets);
        if let [target] = &targets[..] {
            rules::add_sampled(&facts, target, &rules::pods_of(&facts, target), &mut findings);
        }
        let (mut findings, notes): (Vec<_>, Vec<_>) = findings.into_iter().partition(Finding::is_fault);
        let mut notes: Vec<_> = notes.into_iter().map(|note| note.summary).collect();
        let (state, related) = match &targets[..] {
            _ if is_sweep => (None, Vec::new()),
            [target] if target.kind == Kind::Pod => (Some(target), Vec::new()),
            [target] => (Some(target), rules::pods_of(&facts, target)),
            several => (None, several.iter().collect()),
        };
        if is_sweep {
            // A busy cluster always has something starting or stopping.
            let passing = findings.extract_if(.., |finding| finding.weight == Weight::Transient);
            let passing = BTreeSet::from_iter(passing.filter_map(|finding| finding.workload));
            notes.clear();
            notes.extend(
                (!passing.is_empty())
                    .then(|| format!("still starting or stopping, and not judged: {}", short_list(&passing))),
            );
        }
        missing.extend(unreadable_objects(&facts));
        Self {
            healthy: findings.is_empty(),
            at: None,
            findings,
            notes,
            state: state.map(|object| ObjectState::of(&facts, object)),
            related: related.into_iter().map(|object| ObjectState::of(&facts, object)).collect(),
            checked: checked.into_iter().collect(),
            missing,
            is_sweep,
            judged: targets.len(),
        }
    }

    /// Judges a past moment. What it quotes was masked when it was recorded.
    pub fn of_past(past: &rules::Past, checked: Vec<&'static str>, missing: Vec<MissingEvidence>) -> Self {
        let (findings, notes): (Vec<_>, Vec<_>) = past.judge().into_iter().partition(Finding::is_fault);
        let is_quoted = |line: &&String| findings.iter().any(|finding| finding.evidence.contains(line));
        let neighbours = past.neighbours.iter().map(|(_, line)| line).filter(|line| !is_quoted(line)).cloned();
        let notes = notes.into_iter().map(|note| note.summary).chain(neighbours).collect();
        Self {
            healthy: findings.is_empty(),
            at: Some(past.at),
            findings,
            notes,
            state: None,
            related: Vec::new(),
            checked,
            missing,
            is_sweep: false,
            judged: 0,
        }
    }

    /// The names of the containers in the diagnosed pod and in the related pods.
    pub fn container_names(&self) -> BTreeSet<&str> {
        let states = self.state.iter().chain(&self.related);
        states.flat_map(|state| &state.containers).map(|container| &*container.name).collect()
    }

    /// Keeps the findings that are about this container, or about whole pods.
    pub fn narrow_to(&mut self, container: &str) {
        self.findings.retain(|finding| finding.container.as_deref().is_none_or(|name| name == container));
        self.healthy = self.findings.is_empty();
    }
}
