//! Who has an address.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use foldhash::HashMap;

use crate::exchange::Peers;

const MAX_NAMES: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// Its workload, or else itself.
    pub group: Arc<str>,
    pub own: Arc<str>,
    /// Whether the address stands for others, as a Service's does.
    pub is_virtual: bool,
}

impl Name {
    pub fn alone(name: &str, is_virtual: bool) -> Self {
        let name = Arc::<str>::from(name);
        Self { group: name.clone(), own: name, is_virtual }
    }
}

/// A name, or an address that has none so far.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Who {
    Named(Arc<str>),
    Address(IpAddr),
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// The two ends of a request, by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parties {
    pub client: Who,
    /// What the client called: a Service, if that is known, or else the workload that answered.
    pub server: Who,
    pub port: u16,
    /// The pod that answered, as far as it is known.
    pub endpoint: Who,
}

#[derive(Default)]
pub struct Directory {
    names: HashMap<IpAddr, Name>,
    /// By source, the pod or node whose loopback that has.
    sources: HashMap<u32, Name>,
}

impl Directory {
    /// The name holds until another is given, since a pod's last packets come after it has gone.
    pub fn name(&mut self, address: IpAddr, name: Name) {
        if self.names.len() < MAX_NAMES || self.names.contains_key(&address) {
            self.names.insert(address, name);
        }
    }

    pub fn name_source(&mut self, source: u32, label: &str) {
        self.sources.insert(
            source,
            Name { group: "localhost".into(), own: format!("localhost of {label}").into(), is_virtual: false },
        );
    }

    fn get(&self, address: IpAddr, source: u32) -> Option<&Name> {
        if address.is_loopback() { self.sources.get(&source) } else { self.names.get(&address) }
    }

    pub fn parties(&self, peers: &Peers) -> Parties {
        let get = |end: SocketAddr| self.get(end.ip(), peers.source);
        let group = |end: SocketAddr| get(end).map_or(Who::Address(end.ip()), |name| Who::Named(name.group.clone()));
        // Which side of a NAT was seen first depends on the nodes' clocks.
        let (server, endpoint) = match peers.translated {
            Some(other) if get(other).is_some_and(|name| name.is_virtual) => (other, peers.server),
            other => (peers.server, other.unwrap_or(peers.server)),
        };
        Parties {
            client: group(peers.client),
            server: group(server),
            port: server.port(),
            endpoint: get(endpoint).map_or(Who::Address(endpoint.ip()), |name| Who::Named(name.own.clone())),
        }
    }

    /// The same with the names that have come since.
    pub(crate) fn renamed(&self, parties: &Parties) -> Parties {
        let rename = |who: &Who, part: fn(&Name) -> &Arc<str>| match who {
            Who::Address(address) => self.names.get(address).map_or(who.clone(), |name| Who::Named(part(name).clone())),
            Who::Named(_) => who.clone(),
        };
        Parties {
            client: rename(&parties.client, |name| &name.group),
            server: rename(&parties.server, |name| &name.group),
            port: parties.port,
            endpoint: rename(&parties.endpoint, |name| &name.own),
        }
    }
}
