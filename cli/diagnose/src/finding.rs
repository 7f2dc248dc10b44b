//! One cause, with its evidence and its fix. Also how findings are ranked and grouped.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use nodescope_proto::identity::Identity;
use serde::Serialize;

use crate::{
    cause::Cause,
    facts::Facts,
    object::{Kind, Object},
    time::Seconds,
};

/// How much a finding explains. Findings are shown in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// The node fails, and so does whatever runs on it.
    NodeFault,
    Certain,
    Likely,
    /// It says what happens, but not why. Where a cause is found too, this becomes evidence for that.
    Symptom,
    /// A real mistake, which breaks nothing yet.
    Latent,
    /// The object is starting or stopping, and nothing is known to be wrong.
    Transient,
    /// Worth knowing, and no fault.
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
    pub container: Option<String>,
    /// The objects that suffer from it.
    pub objects: Vec<Identity>,
    /// The workload of the first of those, or that object itself.
    pub workload: Option<Identity>,
    /// What follows from it for other objects, step by step.
    pub chain: Vec<String>,
    /// Other objects whose own fault would explain it.
    #[serde(skip)]
    pub(crate) suspects: Vec<Suspect>,
    /// The error that its container keeps logging, if the summary quotes that.
    #[serde(skip)]
    pub(crate) repeated_error: Option<String>,
    /// Set if it is no fault by itself.
    #[serde(skip)]
    pub(crate) lead: Option<Lead>,
    /// The pid of a process that does not go on, whose stack is worth quoting.
    #[serde(skip)]
    pub(crate) hung_process: Option<u32>,
    /// When it began, if that is known.
    #[serde(skip)]
    pub(crate) since: Option<Seconds>,
    #[serde(skip)]
    pub weight: Weight,
    /// The UID of the workload that those objects belong to. Only findings with the same one are grouped.
    #[serde(skip)]
    pub(crate) workload_uid: String,
}

/// What is odd about something that looks well. It is shown only as the cause of a caller's fault that it fits.
/// Of several, the first in this order is taken: each may be what led to those after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lead {
    /// It routes this path to what seems the wrong Service.
    Route(String),
    /// It was changed at this time.
    Change(Seconds),
    /// Its packets are held back.
    Shaping,
    /// It keeps logging an error.
    Error,
    /// Its queue keeps growing.
    Backlog,
    /// It keeps its callers waiting.
    Slowness,
}

/// What speaks for a suspect, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Clue {
    /// Calls to it fail, or it is all that the other object leads to.
    Fails,
    /// Something that fails has it in its configuration or its log.
    Named,
    /// Something that looks well uses it. That counts only if a third object fails on the one that looks well.
    OnlyUsed,
}

/// An object that another depends on.
#[derive(Clone, Debug)]
pub(crate) struct Suspect {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// How they are connected, as in "its connects to Service db are refused".
    pub link: String,
    pub clue: Clue,
}

/// Equal for findings that are shown as one.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupKey {
    // By name, since the order of keys decides which pods are examined when there are too many.
    cause: &'static str,
    workload_uid: String,
    summary: String,
    container: Option<String>,
    is_transient: bool,
}

impl Finding {
    /// A finding of weight [`Weight::Certain`].
    pub(crate) fn new(cause: Cause, summary: impl Into<String>) -> Self {
        Self {
            cause,
            summary: summary.into(),
            evidence: Vec::new(),
            fix: String::new(),
            container: None,
            objects: Vec::new(),
            workload: None,
            chain: Vec::new(),
            suspects: Vec::new(),
            repeated_error: None,
            lead: None,
            hung_process: None,
            since: None,
            weight: Weight::Certain,
            workload_uid: String::new(),
        }
    }

    /// Something that is worth knowing, and is no fault. Only its text is shown.
    pub(crate) fn note(text: impl Into<String>) -> Self {
        Self::new(Cause::Unknown, text).weight(Weight::Note)
    }

    /// An object that could not be parsed must not pass for healthy.
    pub(crate) fn unreadable(object: &Object) -> Self {
        Self::new(Cause::Unknown, format!("{} cannot be judged, since nodescope cannot parse it", object.identity()))
            .with_evidence(format!("one of its fields does not have the type that a {} should have", object.kind_name))
            .fix("read it with kubectl; if the cluster is newer than nodescope, upgrade nodescope")
            .weight(Weight::Symptom)
    }

    /// Adds a line of evidence, unless it is empty or there already.
    pub(crate) fn add_evidence(&mut self, line: impl ToString) {
        let line = line.to_string();
        if !line.is_empty() && !self.evidence.contains(&line) {
            self.evidence.push(line);
        }
    }

    pub(crate) fn with_evidence(mut self, line: impl ToString) -> Self {
        self.add_evidence(line);
        self
    }

    /// Adds each line of an `Option` or an iterator.
    pub(crate) fn with_evidence_from(self, lines: impl IntoIterator<Item = impl ToString>) -> Self {
        lines.into_iter().fold(self, Self::with_evidence)
    }

    pub(crate) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub(crate) fn weight(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }

    pub(crate) fn into_lead(self, lead: Lead) -> Self {
        Self { lead: Some(lead), weight: Weight::Note, ..self }
    }

    pub(crate) fn in_container(self, name: &str) -> Self {
        Self { container: Some(name.into()), ..self }
    }

    /// Names the object that suffers from it. Otherwise that is the object that was judged.
    pub(crate) fn about(self, object: &Object) -> Self {
        Self { objects: vec![object.identity()], workload: self.workload.or(Some(object.identity())), ..self }
    }

    /// For a finding of `other` that explains the object being judged. `link` says how the two are connected.
    /// Along a chain of objects, the finding stays about the last one, and gains one link for each step.
    pub(crate) fn reached_through(self, other: &Object, link: &str) -> Self {
        let finding = if self.objects.is_empty() { self.about(other) } else { self };
        finding.with_evidence(link)
    }

    /// Says that a fault of `other`, if it has one, is the cause of this.
    pub(crate) fn suspecting(mut self, other: &Object, clue: Clue, link: String) -> Self {
        self.suspects.push(Suspect {
            kind: other.kind,
            namespace: other.namespace().into(),
            name: other.name().into(),
            link,
            clue,
        });
        self
    }

    /// Takes a symptom that this finding explains as evidence.
    pub(crate) fn absorb(&mut self, symptom: Self) {
        self.add_evidence(symptom.summary);
        symptom.evidence.into_iter().for_each(|line| self.add_evidence(line));
    }

    /// Its summary, and the lines of logs and events among its evidence.
    pub(crate) fn quotations(&self) -> impl Iterator<Item = &String> {
        let quoted =
            self.evidence.iter().filter(|line| ["log", "the log", "event"].iter().any(|it| line.starts_with(it)));
        quoted.chain([&self.summary])
    }

    pub(crate) fn about_hung(self, pid: impl Into<Option<u32>>) -> Self {
        Self { hung_process: pid.into(), ..self }
    }

    pub fn is_fault(&self) -> bool {
        self.weight != Weight::Note
    }

    /// Summaries quote logs, so words with digits are left out: addresses, ids and times. Exit and HTTP statuses stay.
    pub(crate) fn group_key(&self) -> GroupKey {
        // A note's cause means nothing, and must not group it with a fault.
        let cause = if self.is_fault() { self.cause.name() } else { "" };
        if self.weight == Weight::NodeFault {
            let summary = self.summary.clone();
            return GroupKey { cause, workload_uid: String::new(), summary, container: None, is_transient: false };
        }
        let is_status = |word: &str| word.trim_end_matches([':', ',']).parse::<u16>().is_ok_and(|number| number < 600);
        let is_stable = |word: &&str| is_status(word) || !word.contains(|c: char| c.is_ascii_digit());
        GroupKey {
            cause,
            workload_uid: self.workload_uid.clone(),
            summary: self.summary.split(' ').filter(is_stable).collect(),
            container: self.container.clone(),
            // A pod that may only be starting must not be grouped with one that is overdue.
            is_transient: self.weight == Weight::Transient,
        }
    }
}

/// Makes each finding that names no object one about `object`.
pub(crate) fn attribute(mut findings: Vec<Finding>, facts: &Facts, object: &Object) -> Vec<Finding> {
    for finding in findings.iter_mut().filter(|finding| finding.objects.is_empty()) {
        // A Deployment's pods belong together, whichever ReplicaSet they are of.
        let top = facts.controller(object).and_then(|controller| facts.controller(controller));
        finding.workload_uid = top.map(Object::uid).or(object.owners().next()).unwrap_or(object.uid()).into();
        finding.objects.push(object.identity());
        finding.workload = Some(facts.workload_of(object).identity());
    }
    findings
}

/// Puts the likeliest cause of one object first, and turns symptoms into evidence for it.
pub(crate) fn rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.weight);
    let mut ranked: Vec<Finding> = Vec::new();
    for finding in findings {
        let shares_container = |other: &Finding| finding.container.is_some() && other.container == finding.container;
        let explains = |other: &Finding| {
            other.weight < Weight::Symptom && (finding.container.is_none() || shares_container(other))
        };
        let makes_redundant = |other: &Finding| match finding.weight {
            Weight::Transient => other.weight <= Weight::Symptom,
            _ => finding.is_fault() && other.cause == finding.cause && shares_container(other),
        };
        match ranked.iter().position(explains).filter(|_| finding.weight == Weight::Symptom) {
            Some(root) => ranked[root].absorb(finding),
            None if ranked.iter().any(makes_redundant) => {}
            None => ranked.push(finding),
        }
    }
    ranked
}

/// Makes one finding of those that several objects share. Of equal weights, the most widespread comes first.
pub(crate) fn group(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    let mut groups = Vec::<Finding>::new();
    let mut places = HashMap::new();
    for finding in findings {
        let place = *places.entry(finding.group_key()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => {
                group.objects.extend(finding.objects);
                group.suspects.extend(finding.suspects);
                let new_steps = Vec::from_iter(finding.chain.into_iter().filter(|step| !group.chain.contains(step)));
                group.chain.extend(new_steps);
            }
            None => groups.push(finding),
        }
    }
    for group in &mut groups {
        let mut seen = BTreeSet::new();
        group.objects.retain(|object| seen.insert(object.clone()));
    }
    groups.sort_by_key(|group| (group.weight, Reverse(group.objects.len() + group.chain.len())));
    groups
}
