//! Tells the kernel programs which cgroups, networks and addresses each slot watches.

use std::{collections::HashMap, hash::Hash, net::IpAddr};

use aya::{
    Pod,
    maps::{HashMap as KernelMap, MapData, MapError},
};

use super::programs::Programs;

/// What one subscriber watches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// Every process of the node.
    pub whole_node: bool,
    /// The ids of cgroups, each with all below it.
    pub cgroups: Vec<u64>,
    /// Those below them that are left out.
    pub excluded_cgroups: Vec<u64>,
    pub networks: Vec<WatchedNetwork>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchedNetwork {
    /// The subscriber must hold the namespace open, or its number could pass to another.
    pub inode: u32,
    /// Drops of packets from or to these are also watched in the node's own namespace.
    pub addresses: Vec<IpAddr>,
}

/// A kernel map, and a copy of what is in it.
struct Mirrored<K: Pod, V: Pod> {
    map: KernelMap<MapData, K, V>,
    entries: HashMap<K, V>,
}

impl<K: Pod + Eq + Hash, V: Pod + PartialEq> Mirrored<K, V> {
    fn take(programs: &mut Programs, name: &str) -> Result<Self, String> {
        Ok(Self { map: programs.take_map(name)?, entries: HashMap::new() })
    }

    fn replace(&mut self, wanted: HashMap<K, V>) -> Result<(), MapError> {
        for key in Vec::from_iter(self.entries.keys().filter(|key| !wanted.contains_key(key)).copied()) {
            self.map.remove(&key)?;
            self.entries.remove(&key);
        }
        for (key, value) in wanted {
            if self.entries.get(&key) != Some(&value) {
                self.map.insert(key, value, 0)?;
                self.entries.insert(key, value);
            }
        }
        Ok(())
    }
}

pub struct Rules {
    /// The slots that include a cgroup, and those that exclude it.
    cgroups: Mirrored<u64, [u64; 2]>,
    networks: Mirrored<u32, u64>,
    addresses: Mirrored<[u8; 16], u64>,
}

impl Rules {
    pub fn take(programs: &mut Programs) -> Result<Self, String> {
        Ok(Self {
            cgroups: Mirrored::take(programs, "cgroup_rules")?,
            networks: Mirrored::take(programs, "networks")?,
            addresses: Mirrored::take(programs, "addresses")?,
        })
    }

    /// Makes the maps say what these slots watch, and nothing else.
    pub fn write<'a>(&mut self, scopes: impl Iterator<Item = (usize, &'a Scope)>) -> Result<(), MapError> {
        let mut cgroups = HashMap::<_, [u64; 2]>::new();
        let mut networks = HashMap::<_, u64>::new();
        let mut addresses = HashMap::<_, u64>::new();
        for (slot, scope) in scopes {
            let bit = 1 << slot;
            scope.cgroups.iter().for_each(|id| cgroups.entry(*id).or_default()[0] |= bit);
            scope.excluded_cgroups.iter().for_each(|id| cgroups.entry(*id).or_default()[1] |= bit);
            for network in &scope.networks {
                *networks.entry(network.inode).or_default() |= bit;
                for address in &network.addresses {
                    let as_ipv6 = match address {
                        IpAddr::V4(address) => address.to_ipv6_mapped(),
                        IpAddr::V6(address) => *address,
                    };
                    *addresses.entry(as_ipv6.octets()).or_default() |= bit;
                }
            }
        }
        self.cgroups.replace(cgroups)?;
        self.networks.replace(networks)?;
        self.addresses.replace(addresses)
    }
}
