//! Names the Services, pods and node whose own fault would explain a container's finding.

use super::{
    peers,
    peers::Host,
    services::{mentioned, pod_at, service_at, service_named},
    symptom::{Phase, Symptom},
};
use crate::{
    cause::Cause,
    finding::{Clue, Finding},
    object::Kind,
};

const SAYS_DEPENDENCY: [&str; 20] = [
    "connect",
    "timeout",
    "deadline",
    "upstream",
    "backend",
    "unavailable",
    "unreachable",
    "waiting",
    "request",
    "http",
    "dependenc",
    "database",
    "fetch",
    "timed out",
    "reset",
    "retry",
    "respon",
    " 502",
    " 503",
    " 504",
];

/// Whether what is known of its trouble leaves room for a dependency as the cause.
pub fn may_be_about_a_dependency(symptom: &Symptom) -> bool {
    match (symptom.error_line(), symptom.phase) {
        _ if symptom.tolerates_failures() => false,
        (None, Phase::Ready) if symptom.lines.is_empty() => false,
        // Its last words are about something else.
        (Some(_), Phase::Ended) => symptom.line_with(&SAYS_DEPENDENCY).is_some(),
        _ => true,
    }
}

pub fn add(symptom: &Symptom, mut finding: Finding) -> Finding {
    let pod = symptom.container.pod;
    for peer in peers::of(symptom) {
        let other = match peer.host {
            Host::Address(address) if pod.has_address(address) => None,
            Host::Address(address) => service_at(pod, address).or(pod_at(pod, address).map(|other| other.object)),
            Host::Name(name) => service_named(pod, name),
        };
        if let Some(other) = other {
            let verb = if peer.is_unreachable { "it cannot reach" } else { "it gets errors from" };
            let clue = if symptom.tolerates_failures() { Clue::OnlyUsed } else { Clue::Fails };
            finding = finding.with_evidence_from(peer.is_unreachable.then_some(&peer.evidence)).suspecting(
                other,
                clue,
                format!("{verb} {}", other.kind_and_name()),
            );
        }
    }
    let clue = match may_be_about_a_dependency(symptom) {
        true => Some(Clue::Named),
        false => (symptom.phase == Phase::Ready).then_some(Clue::OnlyUsed),
    };
    for ((service, link), clue) in mentioned(symptom).into_iter().zip(clue.into_iter().cycle()) {
        finding = finding.suspecting(service, clue, format!("probably, since {link}"));
    }
    match pod.facts.get(Kind::Node, "", pod.node()).filter(|_| finding.cause == Cause::NetworkFailures) {
        Some(node) => finding.suspecting(node, Clue::Named, format!("its connects from node {} fail", node.name())),
        None => finding,
    }
}
