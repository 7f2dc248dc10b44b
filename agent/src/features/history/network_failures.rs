//! Gives the kernel's counts of failed connects, resets and drops to their pods.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use nodescope_proto::v1::{HistoryPod, NetworkTrouble, TroubleKind, history_event::Detail};

use super::{clock, clock::MonotonicMs, kernel::Counted, known_pods::KnownPods, note::Note};
use crate::{features::snoop::flows, linux::bpf::records::Trouble};

/// For one pod in one round. The smaller counts are added up, so a pod with many peers takes no more room than others.
const MAX_PEERS: usize = 6;

/// `None` if it happened in a network that is neither the node's nor surely a pod's.
fn attribute(counted: &Counted, pods: &KnownPods, node_network: u32) -> Option<(Arc<HistoryPod>, NetworkTrouble)> {
    let Counted { key, first, .. } = counted;
    let [source, destination] = key.addresses();
    let at = |address: Option<_>| pods.at_address(address?, *first);
    let is_drop = key.kind()? == Trouble::Drop;
    let pod = match key.network {
        // The node's firewall and routes drop a pod's packets outside the pod.
        network if network == node_network => at(source).or(at(destination)).filter(|_| is_drop),
        0 => Some(at(destination)?),
        network => Some(pods.in_network(network, *first)?),
    };
    let is_own = |address: Option<_>| pod.zip(address).is_some_and(|(pod, address)| pod.has_address(address));
    let kind = match key.kind()? {
        Trouble::Connect => TroubleKind::Connect,
        Trouble::ResetSent => TroubleKind::ResetSent,
        Trouble::ResetReceived => TroubleKind::ResetReceived,
        Trouble::Drop if is_own(destination) && !is_own(source) => TroubleKind::DropIncoming,
        Trouble::Drop => TroubleKind::DropOutgoing,
        Trouble::UnlistedDeaths => return None,
    };
    let peer = if kind == TroubleKind::DropIncoming { source } else { destination };
    let trouble = NetworkTrouble {
        kind: kind.into(),
        reason: counted.reason.clone(),
        peer: peer.map(|peer| peer.to_string()).unwrap_or_default(),
        port: key.port.into(),
        protocol: flows::protocol(key.protocol),
        count: counted.count,
        length_ms: (counted.last - first).try_into().unwrap_or(0),
    };
    Some((pod.map(|pod| pod.identity.clone()).unwrap_or_default(), trouble))
}

/// Adds up those that differ only in their counts, and then all but the largest.
fn condense(all: Vec<(MonotonicMs, NetworkTrouble)>) -> Vec<(MonotonicMs, NetworkTrouble)> {
    fn add(sums: &mut Vec<(MonotonicMs, NetworkTrouble)>, (time, trouble): (MonotonicMs, NetworkTrouble)) {
        match sums
            .iter_mut()
            .find(|(_, sum)| *sum == NetworkTrouble { count: sum.count, length_ms: sum.length_ms, ..trouble.clone() })
        {
            Some((first, sum)) => {
                let last = (*first + i64::from(sum.length_ms)).max(time + i64::from(trouble.length_ms));
                *first = time.min(*first);
                (sum.count, sum.length_ms) = (sum.count + trouble.count, (last - *first) as u32);
            }
            None => sums.push((time, trouble)),
        }
    }
    let mut all = all;
    all.sort_by_key(|(_, trouble)| Reverse(trouble.count));
    let mut sums = Vec::new();
    for (time, mut trouble) in all {
        let is_known =
            sums.iter().any(|(_, sum): &(_, NetworkTrouble)| (&sum.peer, sum.port) == (&trouble.peer, trouble.port));
        if sums.len() >= MAX_PEERS && !is_known {
            (trouble.peer, trouble.port) = Default::default();
        }
        add(&mut sums, (time, trouble));
    }
    sums
}

/// `node_network` is the inode number of the node's own namespace.
pub fn notes(counts: &[Counted], pods: &KnownPods, node_network: u32) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut by_pod = BTreeMap::<String, (Arc<HistoryPod>, Vec<_>)>::new();
    for counted in counts {
        if counted.key.kind() == Some(Trouble::UnlistedDeaths) {
            let named = counted.ids.as_ref().and_then(|ids| pods.name_of(ids));
            let (pod, container) = named.map_or((Arc::default(), ""), |(pod, container)| (pod.clone(), container));
            notes.push(
                Note::new(&pod, counted.first, Detail::UnlistedDeaths(counted.count)).in_container(container, ""),
            );
        } else if let Some((pod, trouble)) = attribute(counted, pods, node_network) {
            by_pod
                .entry(pod.uid.clone())
                .or_insert((pod, Vec::new()))
                .1
                .push((counted.first.min(clock::now()), trouble));
        }
    }
    for (pod, troubles) in by_pod.into_values() {
        notes.extend(
            condense(troubles).into_iter().map(|(time, trouble)| Note::new(&pod, time, Detail::Trouble(trouble))),
        );
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_peers_take_few_entries_and_lose_no_count() {
        let trouble =
            |n: u64| NetworkTrouble { peer: format!("192.0.2.{n}"), port: 80, count: n, ..Default::default() };
        let sums = condense((1..=100).map(|n| (n as MonotonicMs, trouble(n))).collect());
        assert_eq!((sums.len(), &sums[0].1), (MAX_PEERS + 1, &trouble(100)));
        assert_eq!(sums.iter().map(|(_, sum)| sum.count).sum::<u64>(), 5050);
    }
}
