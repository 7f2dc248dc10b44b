//! Follows a finding to the objects that it depends on, and from those on, to the cause at the root.

use std::collections::{BTreeSet, HashSet};

use super::{changes, inside, slowness};
use crate::{
    cause::Cause,
    facts::Facts,
    finding::{Clue, Finding, Lead, Suspect, Weight},
    object::{Kind, Object},
    text::contains_any,
};

/// What is wrong with one object by itself.
pub type Judge = fn(&Facts, &Object) -> Vec<Finding>;

/// The objects that these findings suspect, as far as they were read. `is_suspect` is whether their own object is one.
pub fn suspects<'a>(facts: &'a Facts, findings: &[Finding], is_suspect: bool) -> Vec<&'a Object> {
    let all = findings.iter().flat_map(|finding| &finding.suspects);
    let worth_following = all.filter(|it| is_suspect || it.clue != Clue::OnlyUsed);
    worth_following.filter_map(|it| facts.get(it.kind, &it.namespace, &it.name)).collect()
}

/// Whether a fault of the suspect `of` could lead to `effect`.
fn may_explain(root: &Finding, of: &Object, effect: &Finding) -> bool {
    use Cause::*;
    match of.kind {
        Kind::Node => matches!(root.cause, ProxyStopped | NetworkNotReady | ConntrackFull | NeighboursFull),
        // A server that has an old password looks well, and one that is down refuses no login.
        _ if effect.cause == LoginRefused => matches!(root.cause, StaleConfig | RecentChange),
        // A server's own words tell its state, and a change to it tells why.
        _ if root.cause == RecentChange && effect.cause == ServerError => true,
        _ if root.lead == Some(Lead::Error) && !inside::is_passed_on(root, effect) => false,
        // Connects that fail on the way to a ready pod are what its shaper leads to.
        _ if root.lead == Some(Lead::Shaping) && effect.cause == NetworkFailures => true,
        _ if root.lead.is_some() => !effect.is_fault() || inside::is_open_question(effect),
        _ => root.weight <= Weight::Symptom && root.cause != MemoryLeak,
    }
}

/// One step of a chain, as in "Deployment web: container app is not ready; it cannot reach Service db".
fn step(finding: &Finding, suspect: &Suspect) -> String {
    let whose = String::from_iter(finding.workload.iter().map(|it| format!("{} {}: ", it.kind, it.name)));
    // The part after "because" is what this step replaces.
    let effect = finding.summary.split(" because ").next().unwrap_or_default().trim_end_matches(", probably");
    let effect = [", but it cannot connect", "; a likely cause"]
        .iter()
        .fold(effect, |text, rest| text.split(rest).next().unwrap_or_default());
    let effect = if effect.is_empty() { String::new() } else { format!("{effect}; ") };
    let login = if finding.cause == Cause::LoginRefused { "its login is refused; " } else { "" };
    format!("{whose}{effect}{login}{}", suspect.link)
}

/// That a Service was examined and has no fault, with what is noted of its pods, as evidence.
fn dead_end(other: &Object, findings: &[Finding]) -> Vec<String> {
    let note = findings
        .iter()
        .find(|it| !it.summary.is_empty() && it.lead.is_none())
        .map(|it| format!(", though {}", it.summary));
    let line = format!("it calls {}, in which no fault was found{}", other.kind_and_name(), note.unwrap_or_default());
    let further = findings.iter().flat_map(|it| &it.evidence).filter_map(|line| line.strip_prefix("it calls "));
    let further = further.map(|rest| format!("that calls {rest}"));
    [line]
        .into_iter()
        .chain(further)
        .filter(|_| other.kind == Kind::Service && !findings.iter().any(Finding::is_fault))
        .collect()
}

/// A container whose only callee has no fault, and whose errors are about answers, most likely gets bad ones from that.
fn with_only_callee(finding: Finding) -> Finding {
    const SAYS_BAD_ANSWER: [&str; 8] =
        ["validation", "invalid", "unexpected", "mismatch", "malformed", "unmarshal", "expected", "rejected"];
    let callees = BTreeSet::from_iter(finding.suspects.iter().filter(|it| it.kind == Kind::Service).map(|it| &it.name));
    let logged = finding.repeated_error.as_deref();
    let (Some(callee), 1, Some(line)) = (callees.first(), callees.len(), logged) else { return finding };
    let how = match () {
        () if inside::has_server_error(line) => "fails its requests",
        () if contains_any(line, &SAYS_BAD_ANSWER) => "gives it wrong answers",
        () => return finding,
    };
    let summary =
        format!("{}; a likely cause is that Service {callee}, the only one that it calls, {how}", finding.summary);
    let fix = format!("check the code and the data behind Service {callee}; otherwise {}", finding.fix);
    Finding { summary, fix, ..finding }
}

/// `back` is the finding itself, as it was reached again by way of `other`.
fn cycle(finding: &Finding, other: &Object, back: &Finding) -> Finding {
    let whose = finding.workload.as_ref().map_or("it".into(), |it| format!("{} {}", it.kind, it.name));
    let summary = format!("{whose} needs {}, which in turn needs it", other.kind_and_name());
    let cycle = Finding::new(Cause::DependencyCycle, summary).fix("let one of them start without the other");
    let Finding { objects, workload, workload_uid, evidence, .. } = finding.clone();
    Finding { objects, workload, workload_uid, evidence, chain: back.chain.clone(), ..cycle }.weight(Weight::Likely)
}

/// A search from one finding. It judges each object once.
struct Search<'a> {
    facts: &'a Facts,
    judge: Judge,
    visited: HashSet<&'a str>,
    /// The finding that it starts from.
    start: Finding,
}

impl<'a> Search<'a> {
    /// A change explains only a fault that began with it, slowness only timeouts, and a route only errors on its path.
    fn fits(&self, root: &Finding) -> bool {
        let start = &self.start;
        match &root.lead {
            None | Some(Lead::Error) => true,
            // A ready container's note about its errors may have a cause. A finding with no summary tells of no trouble.
            _ if start.summary.is_empty() => false,
            Some(Lead::Backlog) => {
                let says_waiting =
                    |line: &String| contains_any(line, &["queue", "backlog", "pending", "stale", "behind"]);
                start.is_fault() || slowness::tells_of_timeouts(start) || start.quotations().any(says_waiting)
            }
            Some(Lead::Change(at)) => start.is_fault() && changes::may_have_begun(*at, start.since),
            Some(Lead::Shaping | Lead::Slowness) => slowness::tells_of_timeouts(start),
            Some(Lead::Route(path)) => start
                .quotations()
                .any(|line| line.contains(path) || line.contains("HTTP/1.0 404") || line.contains("HTTP/1.1 404")),
        }
    }

    /// The fault that explains the finding, or else the finding.
    fn root_of(&mut self, finding: Finding, is_of_suspect: bool) -> Finding {
        let facts = self.facts;
        let is_new = |suspect: &'_ Suspect| {
            let other = facts.get(suspect.kind, &suspect.namespace, &suspect.name)?;
            let is_due = is_of_suspect || suspect.clue != Clue::OnlyUsed;
            (is_due && facts.can_judge(other) && self.visited.insert(other.uid())).then_some(other)
        };
        // All are marked first, so that each is reached by the shortest way.
        let others = Vec::from_iter(finding.suspects.iter().map(is_new));
        let (mut roots, mut dead_ends) = (Vec::new(), Vec::new());
        for (suspect, other) in finding.suspects.iter().zip(others) {
            let Some(other) = other else { continue };
            let theirs = Vec::from_iter((self.judge)(facts, other).into_iter().map(|it| self.root_of(it, true)));
            dead_ends.extend(dead_end(other, &theirs));
            let mut come_back = theirs.iter().filter(|it| it.objects == finding.objects && it.cause == finding.cause);
            if let Some(back) = come_back.find(|it| !it.chain.is_empty() && suspect.clue == Clue::Fails) {
                roots.push((suspect, cycle(&finding, other, back)));
            }
            // A peer that fails because of this very object is no cause.
            let is_cause = |root: &Finding| {
                may_explain(root, other, &finding)
                    && self.fits(root)
                    && !root.objects.iter().any(|it| finding.objects.contains(it))
            };
            roots.extend(
                theirs
                    .into_iter()
                    .filter(is_cause)
                    .min_by_key(|root| (root.lead.clone(), root.weight))
                    .map(|root| (suspect, root)),
            );
        }
        match roots
            .into_iter()
            .min_by_key(|(suspect, root)| (root.lead.clone(), suspect.clue, root.chain.len(), root.weight))
        {
            Some((suspect, mut root)) => {
                root.chain.push(step(&finding, suspect));
                // An old password or a change is only a note until a client suffers from it.
                root.weight = if root.is_fault() { root.weight } else { Weight::Likely };
                // An error that a caller has passed on is a fault for those further up.
                root.lead.take_if(|lead| *lead == Lead::Error);
                root
            }
            None if dead_ends.is_empty() => finding,
            None => with_only_callee(finding).with_evidence_from(dead_ends),
        }
    }
}

/// The object's findings, with each that a fault of another object explains replaced by that fault.
pub fn follow(facts: &Facts, judge: Judge, object: &Object) -> Vec<Finding> {
    let root_of = |finding: Finding| {
        Search { facts, judge, visited: [object.uid()].into(), start: finding.clone() }.root_of(finding, false)
    };
    let mut followed = Vec::from_iter(judge(facts, object).into_iter().map(root_of));
    // These only carry suspects, or a lead for a caller's fault.
    followed.retain(|finding| !finding.summary.is_empty() && (finding.is_fault() || finding.lead.is_none()));
    followed.sort_by_key(|finding| finding.weight);
    followed
}
