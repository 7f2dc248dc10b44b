//! Whether the NetworkPolicies allow a connection. Rules ask only about one that fails, since not every network plugin
//! enforces them.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    apimachinery::pkg::util::intstr::IntOrString,
};

use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight},
    object::{Kind, KindFields, Labels, Object, selects},
    text::{key_values, short_list},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Ingress,
    Egress,
}

/// The other end of a connection.
#[derive(Clone, Copy)]
enum End<'a> {
    Pod(Pod<'a>),
    Outside(IpAddr),
    /// Wherever the cluster's DNS is.
    Any,
}

struct Connection<'a> {
    other: End<'a>,
    /// For the names of its ports.
    server: Option<Pod<'a>>,
    port: Option<u16>,
    protocol: &'static str,
}

fn spec(policy: &Object) -> Option<&NetworkPolicySpec> {
    if let KindFields::NetworkPolicy(fields) = &policy.fields { Some(&fields.spec) } else { None }
}

fn applies_to(spec: &NetworkPolicySpec, pod: &Object) -> bool {
    selects(&spec.pod_selector.clone().unwrap_or_default(), &pod.metadata.labels)
}

/// What is not known counts as allowed.
fn matches_peer(facts: &Facts, namespace: &str, peer: &NetworkPolicyPeer, other: End) -> bool {
    let is_in = |range: &String, address: IpAddr| range.parse::<IpNet>().is_ok_and(|range| range.contains(&address));
    let in_block = |address| {
        peer.ip_block
            .iter()
            .any(|it| is_in(&it.cidr, address) && !it.except.iter().flatten().any(|range| is_in(range, address)))
    };
    let pod = match other {
        End::Any => return true,
        End::Outside(address) => return in_block(address),
        End::Pod(pod) if peer.ip_block.is_some() => {
            return pod.status.pod_ip.iter().filter_map(|it| it.parse().ok()).any(in_block);
        }
        End::Pod(pod) => pod.object,
    };
    let labels = |name| facts.get(Kind::Namespace, "", name).map(|namespace| &namespace.metadata.labels);
    let is_in_namespace = match &peer.namespace_selector {
        Some(selector) => labels(pod.namespace()).is_none_or(|labels: &Labels| selects(selector, labels)),
        None => pod.namespace() == namespace,
    };
    is_in_namespace && peer.pod_selector.iter().all(|selector| selects(selector, &pod.metadata.labels))
}

fn matches_port(allowed: &NetworkPolicyPort, connection: &Connection) -> bool {
    let named = |name: &str| connection.server?.containers().find_map(|container| container.port_named(name));
    allowed.protocol.as_deref().unwrap_or("TCP") == connection.protocol
        && match (&allowed.port, connection.port) {
            (Some(IntOrString::Int(first)), Some(port)) => {
                (*first..=allowed.end_port.unwrap_or(*first)).contains(&port.into())
            }
            (Some(IntOrString::String(name)), Some(port)) => {
                connection.server.is_none() || named(name) == Some(port.into())
            }
            _ => true,
        }
}

/// The policies that isolate the pod in this direction, if none of them allows the connection.
fn denying(pod: Pod, direction: Direction, connection: &Connection) -> Option<String> {
    let namespace = pod.object.namespace();
    let name = if direction == Direction::Ingress { "Ingress" } else { "Egress" };
    let isolates = |spec: &NetworkPolicySpec| {
        applies_to(spec, pod.object) && spec.policy_types.iter().flatten().any(|it| it == name)
    };
    let policies =
        pod.facts.all(Kind::NetworkPolicy, namespace).filter_map(|policy| Some((policy.name(), spec(policy)?)));
    let policies = Vec::from_iter(policies.filter(|(_, spec)| isolates(spec)));
    let allows = |peers: &Option<Vec<NetworkPolicyPeer>>, ports: &Option<Vec<NetworkPolicyPort>>| {
        let (peers, ports) = (peers.as_deref().unwrap_or_default(), ports.as_deref().unwrap_or_default());
        (peers.is_empty() || peers.iter().any(|peer| matches_peer(pod.facts, namespace, peer, connection.other)))
            && (ports.is_empty() || ports.iter().any(|port| matches_port(port, connection)))
    };
    let is_allowed = policies.iter().any(|(_, spec)| match direction {
        Direction::Ingress => spec.ingress.iter().flatten().any(|rule| allows(&rule.from, &rule.ports)),
        Direction::Egress => spec.egress.iter().flatten().any(|rule| allows(&rule.to, &rule.ports)),
    });
    let is_denied = !policies.is_empty() && !is_allowed && !pod.spec.host_network;
    is_denied.then(|| format!("NetworkPolicy {}", short_list(policies.iter().map(|(name, _)| name))))
}

fn finding(summary: String, client: Pod) -> Finding {
    Finding::new(Cause::NetworkPolicy, summary)
        .with_evidence(format!("the client's labels: {}", key_values(&client.object.metadata.labels)))
        .fix("add a rule that allows this connection")
        .weight(Weight::Likely)
}

pub fn denial(client: Pod, server: Pod, port: u16) -> Option<Finding> {
    let connection =
        |other| Connection { other: End::Pod(other), server: Some(server), port: Some(port), protocol: "TCP" };
    let name = server.object.name();
    let out = || {
        Some(format!(
            "{} does not let it connect to port {port} of pod {name}",
            denying(client, Direction::Egress, &connection(server))?
        ))
    };
    let into = || {
        Some(format!(
            "{} does not let it into port {port} of pod {name}",
            denying(server, Direction::Ingress, &connection(client))?
        ))
    };
    Some(finding(out().or_else(into)?, client))
}

pub fn egress_denial(client: Pod, address: IpAddr, port: Option<u16>) -> Option<Finding> {
    let policies = denying(
        client,
        Direction::Egress,
        &Connection { other: End::Outside(address), server: None, port, protocol: "TCP" },
    )?;
    Some(finding(format!("{policies} does not let it connect to {address}"), client))
}

pub fn blocks_dns(client: Pod) -> Option<String> {
    let policies = denying(
        client,
        Direction::Egress,
        &Connection { other: End::Any, server: None, port: Some(53), protocol: "UDP" },
    )?;
    Some(format!("{policies} allows it no UDP to port 53"))
}

/// A policy that selects no pod protects nothing.
pub fn judge(facts: &Facts, policy: &Object) -> Option<Finding> {
    let (spec, namespace) = (spec(policy)?, policy.namespace());
    let is_idle =
        facts.has_whole_list(Kind::Pod, namespace) && !facts.all(Kind::Pod, namespace).any(|pod| applies_to(spec, pod));
    is_idle.then(|| Finding::note(format!("{} selects no pod", policy.kind_and_name())))
}
