//! The answer: states, findings, and what they rest on.

use serde::Serialize;

use super::{
    collect::{Collected, Gap, pods_of},
    facts::kind_of,
    finding::{Finding, Weight},
    rules,
    state::State,
};

#[derive(Serialize)]
pub struct Diagnosis {
    pub healthy: bool,
    /// The likeliest cause first.
    pub findings: Vec<Finding>,
    /// What is worth knowing, and is no fault.
    pub notes: Vec<String>,
    /// The target's, if there is one target.
    pub state: Option<State>,
    /// Those of the target's pods, or of several targets.
    pub related: Vec<State>,
    pub checked: Vec<&'static str>,
    pub missing: Vec<Gap>,
    /// How many objects were judged.
    #[serde(skip)]
    pub judged: usize,
}

impl Diagnosis {
    pub fn of(Collected { facts, targets, is_sweep, checked, missing }: Collected) -> Self {
        let (mut findings, notes): (Vec<_>, Vec<_>) =
            rules::judge_all(&facts, &targets).into_iter().partition(Finding::is_fault);
        let mut notes: Vec<_> = notes.into_iter().map(|note| note.summary).collect();
        let (state, related) = match &targets[..] {
            _ if is_sweep => (None, Vec::new()),
            [target] if kind_of(target) == "Pod" => (Some(target), Vec::new()),
            [target] => (Some(target), pods_of(&facts, target)),
            several => (None, several.iter().collect()),
        };
        if is_sweep {
            // A busy cluster always has something starting or stopping.
            findings.retain(|finding| finding.weight != Weight::Passing);
            notes.clear();
        }
        Self {
            healthy: findings.is_empty(),
            findings,
            notes,
            state: state.map(|object| State::of(&facts, object)),
            related: related.into_iter().map(|object| State::of(&facts, object)).collect(),
            checked: checked.into_iter().collect(),
            missing,
            judged: targets.len(),
        }
    }

    /// Keeps what is about one container, or about whole pods.
    pub fn narrow_to(&mut self, container: &str) {
        self.findings.retain(|finding| finding.container.as_deref().is_none_or(|name| name == container));
        self.healthy = self.findings.is_empty();
    }
}
