//! Ports that are taken or used up.

use std::{collections::BTreeMap, net::SocketAddr};

use nodescope_proto::units::count;

use super::{
    clues,
    symptom::{Symptom, describe_call},
};
use crate::{
    cause::Cause,
    facts::Pod,
    finding::Finding,
    rules::{listeners, log_line},
};

/// The port of a bind that failed so, if that is known, and the evidence.
pub fn failed_bind(symptom: &Symptom, error: &str, phrases: &[&str]) -> Option<(Option<u16>, Vec<String>)> {
    let call = symptom.calls.iter().find(|(call, _)| call.call == "bind" && call.error == error);
    let line = symptom.line_with(phrases);
    let port =
        call.and_then(|(call, _)| Some(call.target.parse::<SocketAddr>().ok()?.port())).or(line.and_then(clues::port));
    let evidence = Vec::from_iter(line.map(log_line::quote).into_iter().chain(call.map(describe_call)));
    (!evidence.is_empty()).then_some((port, evidence))
}

pub fn taken(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let (port, evidence) =
        failed_bind(symptom, "EADDRINUSE", &["address already in use", "address in use", "eaddrinuse"])?;
    let is_wanted =
        |number: u32| port.map_or(container.declared_ports().contains(&number), |port| number == u32::from(port));
    let others = Vec::from_iter(container.pod.listeners()?.iter().filter(|socket| !container.owns(&socket.owner)));
    let only = others.first().filter(|_| others.len() == 1 && port.is_none());
    let socket = others.iter().find(|socket| is_wanted(socket.local_port())).or(only)?;
    let whose = match socket.owner.as_ref() {
        Some(owner) if owner.pod_uid == container.pod.uid_on_node() => {
            format!("container {} of the same pod", owner.container)
        }
        Some(owner) => format!("pod {} on the node's network", owner.pod_label()),
        None => "the node".into(),
    };
    let summary = format!(
        "port {} is taken: {} in {whose} listens on {}",
        socket.local_port(),
        listeners::holder(socket),
        listeners::address(socket)
    );
    Some(Finding::new(Cause::PortTaken, summary).with_evidence_from(evidence).fix("give one of them another port"))
}

/// How many local ports its connections can have, and the setting that says so.
fn local_ports(pod: Pod) -> (u32, String) {
    const NAME: &str = "net.ipv4.ip_local_port_range";
    let setting = pod.spec.security_context.sysctls.iter().find(|sysctl| sysctl.name.replace('/', ".") == NAME);
    let bounds = Vec::from_iter(
        setting.iter().flat_map(|it| it.value.split_whitespace()).filter_map(|it| it.parse::<u16>().ok()),
    );
    match bounds[..] {
        [low, high] => (u32::from(high.saturating_sub(low)) + 1, format!("the pod's sysctl {NAME} is {low} to {high}")),
        _ => (28_232, format!("{NAME} is by default 32768 to 60999")),
    }
}

pub fn exhausted(symptom: &Symptom) -> Option<Finding> {
    let pod = symptom.container.pod;
    let mut by_peer = BTreeMap::<_, u32>::new();
    let outgoing = pod.evidence()?.network.as_ref()?.connections.iter().filter(|group| !group.peer_address.is_empty());
    outgoing.for_each(|group| *by_peer.entry((&group.peer_address, group.port)).or_default() += group.count);
    let ((address, port), used) = by_peer.into_iter().max_by_key(|(_, used)| *used)?;
    let (available, setting) = local_ports(pod);
    let summary =
        format!("it has no local port left: {setting}, and it has {} to {address}:{port}", count(used, "connection"));
    (used >= available - available / 20).then(|| {
        Finding::new(Cause::PortsExhausted, summary)
            .with_evidence_from(symptom.error_line().map(log_line::quote))
            .with_evidence("connections in TIME_WAIT hold a port too")
            .fix("widen that range, or have it reuse and close its connections")
    })
}
