//! Whom a container fails to reach, by the kernel's record, its sockets and its log.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, SocketAddr},
};

use nodescope_history::{Details, Item, Kind};

use super::{
    clues,
    symptom::{Phase, Symptom, describe_call},
};
use crate::{
    rules::{listeners, log_line},
    text::contains_any,
    time::{Seconds, duration_text},
};

/// Failures that have paused for longer are over.
const STILL_FAILING: Seconds = 40;
/// Fewer are what many programs cause as they start.
const MANY_FAILURES: u64 = 3;
const SAYS_NO_CONNECTION: [&str; 7] =
    ["refused", "timed out", "timeout", "unreachable", "no route", "can't connect", "failed to connect"];

/// What the client should read, to tell who those are.
pub struct Wanted {
    pub addresses: BTreeSet<IpAddr>,
    /// In any namespace.
    pub service_names: BTreeSet<String>,
    pub is_refused_by_api: bool,
    /// Whether its consumers are wanted, which may be any pods of its namespace.
    pub has_backlog: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Host<'a> {
    Address(IpAddr),
    /// One that does not resolve.
    Name(&'a str),
}

pub struct Peer<'a> {
    pub host: Host<'a>,
    pub port: Option<u16>,
    /// False if it is only mentioned in an error, and may have answered.
    pub is_unreachable: bool,
    /// False if it is only known that some container of the pod dials it.
    pub is_of_container: bool,
    pub evidence: String,
}

impl<'a> Peer<'a> {
    pub fn address(&self) -> Option<IpAddr> {
        if let Host::Address(address) = self.host { Some(address) } else { None }
    }

    pub fn name(&self) -> Option<&'a str> {
        if let Host::Name(name) = self.host { Some(name) } else { None }
    }
}

impl fmt::Display for Peer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, self.port) {
            (Host::Address(address), Some(port)) => SocketAddr::new(*address, port).fmt(f),
            (Host::Address(address), None) => address.fmt(f),
            (Host::Name(name), _) => name.fmt(f),
        }
    }
}

fn recorded<'a>(symptom: &Symptom, item: &Item) -> Option<Peer<'a>> {
    let container = symptom.container;
    let Details::Network { peer_address, peer_port, .. } = &item.details else { return None };
    let age = container.pod.facts.now - item.until.as_second();
    let is_current = match symptom.phase {
        Phase::Ended => {
            container.during_last_run(item.until.as_second())
                || container.during_last_run(item.until.as_second() + 1)
                || age <= STILL_FAILING
        }
        Phase::Unready => age <= STILL_FAILING,
        Phase::Ready => age <= STILL_FAILING && item.count >= MANY_FAILURES,
    };
    let times = if item.count > 1 { format!("{} times, last ", item.count) } else { String::new() };
    (item.kind == Kind::ConnectFailed && is_current).then_some(Peer {
        host: Host::Address(peer_address.as_ref()?.parse().ok()?),
        port: peer_port.and_then(|port| port.try_into().ok()),
        is_unreachable: true,
        is_of_container: false,
        evidence: format!("the kernel saw that the pod's {} ({times}{} ago)", item.summary, duration_text(age)),
    })
}

/// The surest first. Each address is there once.
pub fn of<'a>(symptom: &Symptom<'a>) -> Vec<Peer<'a>> {
    let container = symptom.container;
    let unreachable = |address: SocketAddr, evidence| Peer {
        host: Host::Address(address.ip().to_canonical()),
        port: Some(address.port()),
        is_unreachable: true,
        is_of_container: true,
        evidence,
    };
    let connects = symptom.calls.iter().filter(|(call, _)| call.call == "connect");
    let mut peers = Vec::from_iter(
        connects.filter_map(|failed| Some(unreachable(failed.0.target.parse().ok()?, describe_call(failed)))),
    );
    peers.extend(container.pod.history().iter().rev().filter_map(|item| recorded(symptom, item)));
    let connecting = container
        .pod
        .evidence()
        .and_then(|evidence| evidence.network.as_ref())
        .into_iter()
        .flat_map(|it| &it.connecting);
    for socket in connecting.filter(|socket| container.owns(&socket.owner)) {
        let address = socket.peer_address().parse().map(|address| SocketAddr::new(address, socket.peer_port() as u16));
        peers.extend(address.map(|address| {
            unreachable(
                address,
                format!("{} is connecting to {address}, and gets no answer", listeners::holder(socket)),
            )
        }));
    }
    // A ready container's log may only repeat what its clients tell it, so the kernel has the last word.
    let is_log_believed = symptom.phase != Phase::Ready || container.pod.recorded().is_none();
    for line in &symptom.lines {
        let (evidence, is_unreachable) =
            (log_line::quote(line), is_log_believed && contains_any(line, &SAYS_NO_CONNECTION));
        let of_address = |(address, port)| Peer {
            host: Host::Address(address),
            port,
            is_unreachable,
            is_of_container: true,
            evidence: evidence.clone(),
        };
        match clues::unresolved_name(line) {
            Some((name, port)) => {
                peers.push(Peer { host: Host::Name(name), port, is_unreachable: true, is_of_container: true, evidence })
            }
            None => peers.extend(
                clues::addresses(line).into_iter().filter(|(address, _)| !address.is_unspecified()).map(of_address),
            ),
        }
    }
    let mut known = Vec::<Peer>::new();
    for peer in peers.into_iter().filter(|peer| peer.port != Some(53)) {
        match known.iter_mut().find(|other| other.host == peer.host && (peer.port.is_none() || other.port == peer.port))
        {
            Some(other) => other.is_of_container |= peer.is_of_container,
            None => known.push(peer),
        }
    }
    known
}
