//! The table of TCP connections, and its bounds.

mod connection;
mod copies;
mod stream;

use std::{cmp::Reverse, net::SocketAddr};

use foldhash::{HashMap, HashSet};

use self::{
    connection::Connection,
    copies::{Sighting, Sightings},
};
use crate::{
    frame::{Packet, TcpHeader},
    output::Output,
};

const MAX_CONNECTIONS: usize = 50_000;
/// For all that connections hold: segments out of order, parts of messages, and open requests.
const MAX_HELD_BYTES: usize = 24 << 20;

/// The same for both directions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    /// Each source has a loopback of its own. Any other address is the same everywhere.
    loopback_of: Option<u32>,
    ends: [(std::net::IpAddr, u16); 2],
}

impl Key {
    fn of(packet: &Packet) -> Self {
        let mut ends = [packet.from, packet.to].map(|end: SocketAddr| (end.ip(), end.port()));
        ends.sort();
        let is_on_loopback = ends.iter().any(|(address, _)| address.is_loopback());
        Self { loopback_of: is_on_loopback.then_some(packet.place.source), ends }
    }
}

#[derive(Default)]
pub struct Connections {
    by_key: HashMap<Key, Box<Connection>>,
    sightings: Sightings<Key>,
    held_bytes: usize,
    /// The ends that have taken a connection, or that may have. A client's end serves only one at a time.
    possible_servers: HashSet<SocketAddr>,
}

impl Connections {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// For a connection's first packet. With no SYN and neither end known, clients have the higher ports.
    fn is_from_client(&mut self, packet: &Packet, header: &TcpHeader) -> bool {
        if self.possible_servers.len() >= MAX_CONNECTIONS {
            self.possible_servers.clear();
        }
        if header.syn {
            self.possible_servers.insert(if header.ack.is_none() { packet.to } else { packet.from });
            return header.ack.is_none();
        }
        match [packet.from, packet.to].map(|end| self.possible_servers.contains(&end)) {
            [false, true] => true,
            [true, false] => false,
            _ => {
                self.possible_servers.extend([packet.from, packet.to]);
                packet.from.port() >= packet.to.port()
            }
        }
    }

    /// Changes a connection, and keeps count of what it holds.
    fn update(&mut self, key: &Key, change: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.by_key.get_mut(key) else { return };
        self.held_bytes -= connection.held_bytes();
        change(connection);
        self.held_bytes += connection.held_bytes();
    }

    /// Of two connections that are one, before and after NAT, the younger is passed over from now on.
    fn merge(&mut self, own: Key, other: Key, packet: &Packet, earlier: &Sighting<Key>) {
        let (Some(ours), Some(theirs)) = (self.by_key.get(&own), self.by_key.get(&other)) else { return };
        if ours.is_copy() || theirs.is_copy() {
            return;
        }
        let their_ends = theirs.ends_as_sent_by(other.ends[usize::from(earlier.is_from_higher)].into());
        let our_ends = [packet.from, packet.to];
        let (kept, kept_ends, copy, copy_ends) = match ours.is_older_than(theirs) {
            true => (own, our_ends, other, their_ends),
            false => (other, their_ends, own, our_ends),
        };
        self.update(&kept, |connection| connection.note_translation(kept_ends[0], copy_ends));
        self.update(&copy, Connection::become_copy);
    }

    pub fn add(&mut self, packet: &Packet, header: &TcpHeader, out: &mut Output) {
        if self.by_key.len() >= MAX_CONNECTIONS || self.held_bytes > MAX_HELD_BYTES {
            self.make_room(out);
        }
        let key = Key::of(packet);
        if self.by_key.get(&key).is_none_or(|known| known.is_replaced_by(packet, header)) {
            let is_from_client = self.is_from_client(packet, header);
            let earlier = self.by_key.insert(key, Box::new(Connection::new(packet, header, is_from_client)));
            if let Some(mut earlier) = earlier {
                self.held_bytes -= earlier.held_bytes();
                earlier.finish(packet.time, out);
            }
        }
        let sighting = Sighting::new(key, packet);
        if let Some(earlier) = self.sightings.note(header, packet, sighting) {
            if earlier.connection == key {
                if sighting.is_same_packet(&earlier) {
                    return;
                }
            } else if sighting.may_be_translation(
                &earlier,
                header,
                key.ends.iter().any(|it| earlier.connection.ends.contains(it)),
            ) {
                self.merge(key, earlier.connection, packet, &earlier);
            }
        }
        self.update(&key, |connection| connection.add(packet, header, out));
    }

    /// ICMP has said that `packet` did not arrive.
    pub fn refuse(&mut self, packet: &Packet, status: &'static str, out: &mut Output) {
        self.update(&Key::of(packet), |connection| connection.refuse(packet.time, status, out));
    }

    /// Gives up a quarter of the connections, or of the memory. Then the next call is far off.
    fn make_room(&mut self, out: &mut Output) {
        let is_short_of_memory = self.held_bytes > MAX_HELD_BYTES;
        let mut order = Vec::from_iter(self.by_key.iter().map(|(key, connection)| {
            let held = if is_short_of_memory { connection.held_bytes() } else { 0 };
            (Reverse(held), !connection.is_over(), connection.last_seen(), *key)
        }));
        order.sort_unstable();
        for (.., key) in order {
            let has_room = match is_short_of_memory {
                true => self.held_bytes <= MAX_HELD_BYTES / 4 * 3,
                false => self.by_key.len() <= MAX_CONNECTIONS / 4 * 3,
            };
            if has_room {
                break;
            }
            if let Some(mut connection) = self.by_key.remove(&key) {
                self.held_bytes -= connection.held_bytes();
                connection.forget(out);
            }
        }
    }

    pub fn sweep(&mut self, now: u64, out: &mut Output) {
        self.by_key.retain(|_, connection| connection.sweep(now, out));
        self.held_bytes = self.by_key.values().map(|connection| connection.held_bytes()).sum();
    }

    pub fn report_open(&self, now: u64, out: &mut Output) {
        self.by_key.values().for_each(|connection| connection.report_open(now, out));
    }

    pub fn finish(self, now: u64, out: &mut Output) {
        let mut open = Vec::from_iter(self.by_key.into_values().filter(|connection| !connection.is_over()));
        open.sort_by_key(|connection| connection.last_seen());
        open.iter_mut().for_each(|connection| connection.finish(now, out));
    }
}
