//! Adds packets up into conversations, and notes what went wrong in them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use nodescope_client::fan_out::CallId;
use serde::Serialize;

use super::{Application, Decoded, Header, Tcp, application::Dns};

/// Bounds memory, for conversations and for DNS lookups each.
pub const MOST_TRACKED: usize = 100_000;

pub type Endpoint = (IpAddr, Option<u16>);
/// A protocol, a client and a server.
pub type Key = (&'static str, Endpoint, Endpoint);
/// Where a packet was seen: a source, its interface, and whether it was leaving.
pub type Vantage = (CallId, u32, bool);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// How many of the client's ports took part.
    pub connections: u64,
    pub packets: u64,
    /// Sent by the client, headers included.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub retransmissions: u64,
    pub resets: u64,
    pub resets_by_client: u64,
    pub resets_by_server: u64,
    pub unanswered_syns: u64,
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.connections += 1;
        self.packets += other.packets;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.retransmissions += other.retransmissions;
        self.resets += other.resets_by_client + other.resets_by_server;
        self.resets_by_client += other.resets_by_client;
        self.resets_by_server += other.resets_by_server;
        self.unanswered_syns += other.unanswered_syns;
    }
}

#[derive(Serialize)]
pub struct FailedLookup {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub result: String,
    pub client: IpAddr,
    pub count: u64,
}

/// One direction of a conversation.
#[derive(Default)]
struct Flow {
    /// A packet that crosses several captured interfaces is counted at the first, or it would pass for a retransmission.
    vantage: Option<Vantage>,
    first_seq: Option<u32>,
    next_seq: Option<u32>,
}

impl Flow {
    fn is_retransmission(&mut self, tcp: &Tcp, payload_length: usize) -> bool {
        // The same ports can serve a new connection.
        if tcp.has("SYN") && self.first_seq.replace(tcp.seq) != Some(tcp.seq) {
            self.next_seq = None;
        }
        let controls = u32::from(tcp.has("SYN")) + u32::from(tcp.has("FIN"));
        let end = tcp.seq.wrapping_add(payload_length as u32).wrapping_add(controls);
        if end == tcp.seq || tcp.has("RST") {
            return false;
        }
        let next = self.next_seq.unwrap_or(tcp.seq);
        self.next_seq = Some(if end.wrapping_sub(next).cast_signed() > 0 { end } else { next });
        let is_keepalive = controls == 0 && payload_length == 1 && end == next;
        next.wrapping_sub(tcp.seq).cast_signed() > 0 && !is_keepalive
    }
}

#[derive(Default)]
struct Conversation {
    counts: Counts,
    /// From the client, and from the server.
    flows: [Flow; 2],
}

#[derive(Default)]
pub struct Conversations {
    all: HashMap<Key, Conversation>,
    /// By client, id, name and type: the error, or `None` while there is no answer. A success is forgotten.
    lookups: HashMap<(Endpoint, u16, String, String), Option<String>>,
    pub untracked: u64,
    pub saw_dns_answer: bool,
}

impl Conversations {
    fn add_dns(&mut self, from: Endpoint, to: Endpoint, dns: &Dns) {
        let key = (if dns.result.is_some() { to } else { from }, dns.id, dns.name.clone(), dns.kind.clone());
        self.saw_dns_answer |= dns.result.is_some();
        if dns.result.as_deref() == Some("NOERROR") {
            self.lookups.remove(&key);
        } else if self.lookups.len() < MOST_TRACKED || self.lookups.contains_key(&key) {
            let outcome = self.lookups.entry(key).or_default();
            *outcome = dns.result.clone().or(outcome.take());
        } else {
            self.untracked += 1;
        }
    }

    pub fn add(&mut self, vantage: Vantage, packet: &Decoded, wire_length: u32) {
        let (Some(source), Some(destination)) = (packet.source, packet.destination) else { return };
        let from = (source, packet.source_port);
        let to = (destination, packet.destination_port);
        let tcp = if let Some(Header::Tcp(tcp)) = &packet.header { Some(tcp) } else { None };
        let forward = (packet.protocol, from, to);
        let backward = (packet.protocol, to, from);
        let from_client = match tcp {
            _ if self.all.contains_key(&forward) => true,
            _ if self.all.contains_key(&backward) => false,
            _ if self.all.len() >= MOST_TRACKED => return self.untracked += 1,
            Some(tcp) if tcp.has("SYN") && from != to => !tcp.has("ACK"),
            // It began before the capture. Clients have the higher ports.
            _ => from.1 >= to.1,
        };
        let Conversation { counts, flows } = self.all.entry(if from_client { forward } else { backward }).or_default();
        let flow = &mut flows[usize::from(!from_client)];
        if *flow.vantage.get_or_insert(vantage) != vantage {
            return;
        }
        counts.packets += 1;
        *if from_client { &mut counts.bytes_sent } else { &mut counts.bytes_received } += u64::from(wire_length);
        if let Some(tcp) = tcp {
            counts.retransmissions += u64::from(flow.is_retransmission(tcp, packet.payload_length));
            *if from_client { &mut counts.resets_by_client } else { &mut counts.resets_by_server } +=
                u64::from(tcp.has("RST"));
            // The client's ACK shows that it was answered, even if the filter hides the answer.
            let is_opening = tcp.has("SYN") && !tcp.has("ACK");
            counts.unanswered_syns = if is_opening { counts.unanswered_syns + 1 } else { 0 };
        }
        if let Some(Application::Dns(dns)) = &packet.application {
            self.add_dns(from, to, dns);
        }
    }

    /// A row for each client and server's port: first those with a fault, and then the largest.
    pub fn worst_first(&self) -> Vec<(Key, Counts)> {
        let mut by_peers = HashMap::<Key, Counts>::new();
        for (&(protocol, (client, _), server), conversation) in &self.all {
            by_peers.entry((protocol, (client, None), server)).or_default().add(&conversation.counts);
        }
        let mut rows = Vec::from_iter(by_peers);
        rows.sort_by_key(|(key, counts)| {
            let has_fault = counts.retransmissions + counts.resets + counts.unanswered_syns > 0;
            (Reverse((has_fault, counts.bytes_sent + counts.bytes_received)), *key)
        });
        rows
    }

    /// The most frequent first.
    pub fn failed_lookups(&self) -> Vec<FailedLookup> {
        let mut counts = BTreeMap::new();
        for (((client, _), _, name, kind), result) in &self.lookups {
            *counts.entry((name, kind, result.as_deref().unwrap_or("unanswered"), *client)).or_insert(0) += 1;
        }
        let mut failed = Vec::from_iter(counts.into_iter().map(|((name, kind, result, client), count)| FailedLookup {
            name: name.clone(),
            kind: kind.clone(),
            result: result.into(),
            client,
            count,
        }));
        failed.sort_by_key(|lookup| Reverse(lookup.count));
        failed
    }
}
