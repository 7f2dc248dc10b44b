//! A container whose calls time out while the kernel drops its packets, or holds them back.

use nodescope_history::{Details, Item, Kind as ItemKind};
use nodescope_proto::units::count;

use super::{
    dependencies,
    symptom::{Phase, Symptom},
};
use crate::{
    cause::Cause,
    facts::Pod,
    finding::{Finding, Weight},
    object::Kind,
    rules::{log_line, slowness, slowness::SAYS_TOO_SLOW},
    text::contains_any,
    time::{Seconds, duration_text},
};

/// Drops that have paused for longer are over.
const STILL_DROPPING: Seconds = 40;
const MIN_DROPS: u64 = 5;

/// What has dropped the packets, for the reasons that someone has configured.
fn dropper(reason: &str) -> Option<&'static str> {
    match reason {
        "NETFILTER_DROP" => Some("a firewall rule"),
        "TC_INGRESS" | "TC_EGRESS" | "XDP" => Some("a BPF program or a tc filter"),
        _ => reason.starts_with("QDISC_").then_some("a queueing discipline"),
    }
}

/// The pod's drops that go on, each with its peer's address and what drops them.
fn ongoing<'a>(pod: Pod<'a>) -> impl Iterator<Item = (&'a Item, &'a str, &'static str)> {
    pod.history().iter().rev().filter_map(move |item| {
        let Details::Network { peer_address, reason, .. } = &item.details else { return None };
        let goes_on = item.count >= MIN_DROPS && pod.facts.now - item.until.as_second() <= STILL_DROPPING;
        (item.kind == ItemKind::Drop && goes_on).then_some((
            item,
            peer_address.as_deref()?,
            dropper(reason.as_deref()?)?,
        ))
    })
}

/// A shaper in its own pod slows its calls, and its answers to probes.
pub fn shaped(symptom: &Symptom) -> Option<Finding> {
    let probe_event = symptom.container.events("Unhealthy").find(|event| contains_any(&event.message, &SAYS_TOO_SLOW));
    let probe_event = probe_event.filter(|_| symptom.phase != Phase::Ready).map(ToString::to_string);
    let sign = symptom.line_with(&SAYS_TOO_SLOW).map(log_line::quote).or(probe_event)?;
    Some(slowness::shaping(symptom.container)?.with_evidence(sign).weight(Weight::Likely))
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let pod = symptom.container.pod;
    let line = symptom.line_with(&SAYS_TOO_SLOW).filter(|_| !symptom.tolerates_failures())?;
    let is_own = |address: &str| address.parse().is_ok_and(|address| pod.has_address(address));
    // Other addresses may be kept out on purpose.
    let at_peer = |object| {
        let other = Pod::new(pod.facts, object);
        ongoing(other).find(|(_, from, _)| is_own(from)).map(|(item, _, dropper)| (other, item, dropper))
    };
    let others = pod.facts.all(Kind::Pod, "").filter(|other| other.uid() != pod.object.uid());
    let (server, item, dropper) = others.filter(|_| !pod.spec.host_network).find_map(at_peer)?;
    // A NetworkPolicy or a wrong port says more than the drops that follow from it.
    if dependencies::judge(symptom).is_some_and(|finding| finding.cause != Cause::NetworkFailures) {
        return None;
    }
    let summary = format!("{dropper} drops packets between it and pod {}", server.object.name());
    let age = duration_text(pod.facts.now - item.until.as_second());
    let finding = Finding::new(Cause::PacketsDropped, summary)
        .with_evidence(format!(
            "the kernel saw there: {} ({}, last {age} ago)",
            item.summary,
            count(item.count, "time")
        ))
        .with_evidence(log_line::quote(line))
        .fix(format!(
            "find the rule, and remove it if it is not meant: nodescope net {} --window 10s",
            server.command_arguments()
        ));
    Some(finding.weight(if symptom.phase == Phase::Ready { Weight::Likely } else { Weight::Certain }))
}
