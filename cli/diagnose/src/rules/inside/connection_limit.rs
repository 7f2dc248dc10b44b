//! A server that has no room for another client, and who takes that room.

use std::net::IpAddr;

use nodescope_proto::{units::count, v1::ClientConnections};

use super::{services, symptom::Symptom};
use crate::{
    cause::Cause,
    facts::Pod,
    finding::{Finding, Weight},
    rules::log_line,
};

/// As PostgreSQL, MySQL, Redis, MongoDB, memcached and nginx say it, and their clients after them.
const SAYS_FULL: [&str; 7] = [
    "too many clients",
    "remaining connection slots",
    "too many connections",
    "max_user_connections",
    "max number of clients reached",
    "too many open connections",
    "worker_connections are not enough",
];

fn clients<'a>(pod: Pod<'a>) -> &'a [ClientConnections] {
    pod.evidence().and_then(|it| it.network.as_ref()).map_or(&[], |network| &network.clients)
}

fn address_of(client: &ClientConnections) -> Option<IpAddr> {
    client.address.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// The addresses whose pods a finding would name.
pub fn wanted_addresses(symptom: &Symptom) -> Vec<IpAddr> {
    let is_full = symptom.line_with(&SAYS_FULL).is_some();
    clients(symptom.container.pod).iter().filter(|_| is_full).filter_map(address_of).collect()
}

fn describe(server: Pod, client: &ClientConnections) -> String {
    let who = match address_of(client).and_then(|address| services::pod_at(server, address)) {
        Some(pod) => format!("pod {}", pod.object.name()),
        None => client.address.clone(),
    };
    format!("{who} holds {}", count(client.count, "connection"))
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let (pod, line) = (symptom.container.pod, symptom.line_with(&SAYS_FULL)?);
    // One that calls others may only repeat what they tell it, and then its own clients are not to blame.
    let is_the_server = services::mentioned(symptom).is_empty();
    let holders = Vec::from_iter(clients(pod).iter().filter(|_| is_the_server).map(|client| describe(pod, client)));
    let (summary, fix) = match holders.first() {
        Some(first) => (
            format!("its limit on connections is reached, and {first} to it"),
            "have its clients keep fewer connections, or raise the limit",
        ),
        None => (
            format!("a limit on connections is reached: {}", log_line::cut(line)),
            "have that server's clients keep fewer connections, or raise its limit",
        ),
    };
    let finding = Finding::new(Cause::ConnectionLimit, summary).with_evidence(log_line::quote(line));
    Some(finding.with_evidence_from(holders.iter().skip(1)).fix(fix).weight(Weight::Likely))
}
