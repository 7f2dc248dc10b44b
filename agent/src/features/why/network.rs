//! The sockets that tell whether a pod serves, and what it depends on.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use nodescope_proto::v1::{
    ClientConnections, ConnectionGroup, ListSocketsRequest, NetworkHealth, Socket, SocketProtocol, SocketState,
};

use super::shapers;
use crate::{
    error::Result,
    features::{sink::Sink, sockets},
    pods::{network::Network, view::TargetView},
};

const MAX_LISTENERS: usize = 2000;
const MAX_CONNECTING: usize = 20;
/// A little over the usual range of ephemeral ports. Larger counts are too low.
const MAX_CONNECTIONS: usize = 32_768;
const MAX_GROUPS: usize = 50;
const MAX_CLIENTS: usize = 5;

/// Collects a pod's listeners and pending connections, and notes whether any are missing.
#[derive(Default)]
struct SocketCollector {
    found: NetworkHealth,
    incomplete: bool,
    /// The connections that have yet to be told apart into incoming and outgoing, which takes all listeners.
    ungrouped: Vec<Socket>,
}

fn busiest_clients<'a>(incoming: impl Iterator<Item = &'a Socket>) -> Vec<ClientConnections> {
    let mut counts = BTreeMap::<&str, u32>::new();
    for socket in incoming.filter(|socket| socket.state() == SocketState::Established) {
        *counts.entry(socket.peer_address()).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let busiest = counts.into_iter().take(MAX_CLIENTS);
    busiest.map(|(address, count)| ClientConnections { address: address.into(), count }).collect()
}

impl SocketCollector {
    fn into_health(mut self) -> NetworkHealth {
        let listening = self.found.listeners.iter().filter(|it| it.backlog.is_some()).map(Socket::local_port);
        let listening = HashSet::<u32>::from_iter(listening);
        self.found.clients = busiest_clients(self.ungrouped.iter().filter(|it| listening.contains(&it.local_port())));
        let mut groups = BTreeMap::new();
        for socket in self.ungrouped {
            let (peer_address, port) = match listening.contains(&socket.local_port()) {
                true => (String::new(), socket.local_port()),
                false => (socket.peer_address().to_owned(), socket.peer_port()),
            };
            let container = socket.owner.map(|owner| owner.container).unwrap_or_default();
            let key = (socket.state, peer_address.clone(), port, container.clone());
            let command = socket.command.unwrap_or_default();
            let new =
                ConnectionGroup { state: socket.state, peer_address, port, container, command, ..Default::default() };
            let group = groups.entry(key).or_insert(new);
            group.count += 1;
            group.unanswered_milliseconds =
                group.unanswered_milliseconds.max(socket.unanswered_milliseconds.unwrap_or(0));
            // The peer's FIN counts as one byte.
            group.unread += u32::from(socket.receive_queue > 1);
        }
        self.found.connections.extend(groups.into_values());
        self.found.connections.sort_by_key(|group| Reverse(group.count));
        self.found.connections.truncate(MAX_GROUPS);
        self.found
    }
}

impl Sink<Socket> for SocketCollector {
    fn item(&mut self, socket: Socket) -> Result<()> {
        let NetworkHealth { listeners, connecting, .. } = &mut self.found;
        match socket.state() {
            SocketState::SynSent if connecting.len() < MAX_CONNECTING => connecting.push(socket),
            SocketState::SynSent => {}
            SocketState::Unconnected if socket.protocol() == SocketProtocol::Tcp => {}
            SocketState::Listen | SocketState::Unconnected if listeners.len() < MAX_LISTENERS => listeners.push(socket),
            SocketState::Listen | SocketState::Unconnected => self.incomplete = true,
            _ if socket.protocol() == SocketProtocol::Tcp && self.ungrouped.len() < MAX_CONNECTIONS => {
                self.ungrouped.push(socket)
            }
            _ => {}
        }
        Ok(())
    }

    fn notice(&mut self, _: String) {}

    fn gap(&mut self, _: String) {
        self.incomplete = true;
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// `None` unless every listener is known, since a rule may conclude from one that is absent.
pub fn health(view: &TargetView, network: &Network) -> Option<NetworkHealth> {
    let filter = ListSocketsRequest {
        protocols: [SocketProtocol::Tcp, SocketProtocol::Udp].map(Into::into).into(),
        ..Default::default()
    };
    let shapers = shapers::of(&network.file);
    let network = Network { file: network.file.try_clone().ok()?, inode: network.inode, pod: network.pod.clone() };
    let mut sockets = SocketCollector::default();
    sockets::list(view, Some(network), &filter, &mut sockets).ok()?;
    (!sockets.incomplete).then(|| NetworkHealth { shapers, ..sockets.into_health() })
}
