//! The pods that the recorder knows by name, with their networks. Those that have gone are kept for their last events.

use std::{collections::HashMap, net::IpAddr, os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use nodescope_proto::v1::{HistoryPod, Owner};

use super::{clock, clock::MonotonicMs};
use crate::{
    linux::{cgroups::pod_ids::PodIds, host::Host},
    pods::inventory::{Inventory, Pod, Sandbox},
};

const KEPT_AFTER_GOING_MS: i64 = 60_000;
/// A pod's labels are stored again in each segment.
const MAX_LABEL_BYTES: usize = 2048;
pub const REQUESTS_AT_ONCE: usize = 4;
/// In one round. A runtime that lists its pods and then hangs must not stop the samples.
pub const TIME_FOR_REQUESTS: Duration = Duration::from_millis(1500);
/// Some runtimes never tell a sandbox's network, so each attempt waits twice as long, up to this.
const MAX_NETWORK_PAUSE_MS: i64 = 120_000;

/// What a sandbox that is ready has had since it was made.
struct PodNetwork {
    sandbox_id: String,
    since: MonotonicMs,
    /// `None` on the node's network.
    inode: Option<u32>,
    addresses: Vec<IpAddr>,
}

pub struct KnownPod {
    pub identity: Arc<HistoryPod>,
    /// As the runtime last listed it, without its labels.
    pub listed: Pod,
    last_listed: MonotonicMs,
    network: Option<PodNetwork>,
    /// The first and the last time that the runtime failed to tell its network.
    network_failures: Option<(MonotonicMs, MonotonicMs)>,
}

#[derive(Default)]
pub struct KnownPods {
    by_uid: HashMap<String, KnownPod>,
    /// Raised whenever a pod or a container comes, goes or changes its state.
    pub generation: u64,
    last_listing: MonotonicMs,
}

fn identity(pod: &mut Pod) -> HistoryPod {
    let mut labels = Vec::from_iter(std::mem::take(&mut pod.labels));
    // The short ones are those that selectors use.
    labels.sort_by_key(|(key, value)| key.len() + value.len());
    let mut bytes = 0;
    labels.retain(|(key, value)| {
        bytes += key.len() + value.len();
        bytes <= MAX_LABEL_BYTES
    });
    HistoryPod {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        labels: labels.into_iter().collect(),
    }
}

async fn network_of(sandbox: Sandbox, host: Host) -> Option<PodNetwork> {
    let file = sandbox.namespaces(&host).await?.remove("network");
    let inode = file.and_then(|file| Some(file.metadata().ok()?.ino() as u32));
    let addresses = if inode.is_some() { sandbox.addresses().await? } else { Vec::new() };
    Some(PodNetwork { since: clock::from_wall(sandbox.created_at), sandbox_id: sandbox.id, inode, addresses })
}

impl KnownPods {
    pub fn get(&self, uid: &str) -> Option<&KnownPod> {
        self.by_uid.get(uid)
    }

    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    /// Those in the last listing.
    pub fn present(&self) -> impl Iterator<Item = &KnownPod> {
        self.by_uid.values().filter(|pod| pod.last_listed == self.last_listing)
    }

    /// The pod of a cgroup, and its container's name. That is empty for the pod itself and for its sandbox.
    pub fn name_of(&self, ids: &PodIds) -> Option<(&Arc<HistoryPod>, &str)> {
        self.get(&ids.pod_uid).map(|pod| (&pod.identity, pod.listed.container_name(ids).unwrap_or_default()))
    }

    /// Adds the names that go with its ids.
    pub fn fill_in(&self, owner: &mut Owner) {
        let ids = PodIds { pod_uid: owner.pod_uid.clone(), container_id: Some(owner.container_id.clone()) };
        if let Some((pod, container)) = self.name_of(&ids) {
            (owner.namespace, owner.pod, owner.container) = (pod.namespace.clone(), pod.name.clone(), container.into());
        }
    }

    /// Takes in a listing of every pod.
    pub fn update(&mut self, listing: &Inventory) {
        let now = clock::now().max(self.last_listing + 1);
        let mut has_changed = self.present().count() != listing.pods().count();
        for mut listed in listing.pods().cloned() {
            let identity = identity(&mut listed);
            listed.containers.sort_by(|one, other| one.id.cmp(&other.id));
            let earlier = self.by_uid.remove(&listed.uid);
            has_changed |= earlier.as_ref().is_none_or(|earlier| earlier.listed != listed);
            let network_failures = earlier.as_ref().and_then(|earlier| earlier.network_failures);
            let (kept, network) = earlier.map_or((None, None), |earlier| (Some(earlier.identity), earlier.network));
            let identity = kept.filter(|kept| **kept == identity).unwrap_or_else(|| Arc::new(identity));
            let is_current = |it: &PodNetwork| listed.sandbox.iter().any(|now| now.is_ready && now.id == it.sandbox_id);
            let network = network.filter(is_current);
            self.by_uid
                .insert(listed.uid.clone(), KnownPod { identity, listed, last_listed: now, network, network_failures });
        }
        self.by_uid.retain(|_, pod| now - pod.last_listed < KEPT_AFTER_GOING_MS);
        self.last_listing = now;
        self.generation += u64::from(has_changed);
    }

    /// Asks the runtime about each new sandbox.
    pub async fn find_networks(&mut self, host: &Host) {
        let now = clock::now();
        let is_due = |(first, last): (MonotonicMs, MonotonicMs)| now - last >= (last - first).min(MAX_NETWORK_PAUSE_MS);
        let lacking = self.present().filter(|pod| pod.network.is_none() && pod.network_failures.is_none_or(is_due));
        let ready =
            |pod: &KnownPod| Some((pod.listed.uid.clone(), pod.listed.sandbox.clone().filter(|it| it.is_ready)?));
        let ask = |(uid, sandbox)| {
            let network = network_of(sandbox, host.clone());
            async move { (uid, network.await) }
        };
        let requests = Vec::from_iter(lacking.filter_map(ready).map(ask));
        let answers = stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE);
        for (uid, network) in answers.take_until(tokio::time::sleep(TIME_FOR_REQUESTS)).collect::<Vec<_>>().await {
            let Some(pod) = self.by_uid.get_mut(&uid) else { continue };
            let first_failure = pod.network_failures.map_or(now, |(first, _)| first);
            pod.network_failures = network.is_none().then_some((first_failure, now));
            pod.network = network;
        }
    }

    /// A sandbox that is still ready has had its namespace and its addresses all along, so they were no other pod's.
    fn with_network(&self, time: MonotonicMs, is_match: impl Fn(&PodNetwork) -> bool) -> Option<&KnownPod> {
        self.present()
            .find(|pod| pod.network.as_ref().is_some_and(|network| network.since <= time && is_match(network)))
    }

    /// The pod that surely had this network namespace at `time`.
    pub fn in_network(&self, inode: u32, time: MonotonicMs) -> Option<&KnownPod> {
        self.with_network(time, |network| network.inode == Some(inode))
    }

    /// The pod that surely had this address at `time`.
    pub fn at_address(&self, address: IpAddr, time: MonotonicMs) -> Option<&KnownPod> {
        self.with_network(time, |network| network.addresses.contains(&address))
    }
}

impl KnownPod {
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.network.iter().any(|network| network.addresses.contains(&address))
    }
}
