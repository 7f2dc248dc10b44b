//! Names the addresses in events as pods, Services and nodes.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use nodescope_proto::v1::{SnoopEvent, snoop_event::Detail};
use tokio::{sync::Mutex, time::timeout};

use crate::{
    address_names::{AddressSampler, Holder, Names},
    cluster::Cluster,
};

/// How long the first event that has an address waits for the first listing.
const WAIT_FOR_LISTING: Duration = Duration::from_secs(1);
/// In a cluster too large to watch, how long an event waits for its address to be looked up.
const WAIT_FOR_LOOKUP: Duration = Duration::from_millis(300);
/// Nothing says when such an address passes to another pod, so it is looked up again after this long.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(30);

pub struct PeerNames {
    names: Names,
    sampler: AddressSampler,
    watched: HashMap<IpAddr, Holder>,
    looked_up: HashMap<IpAddr, Holder>,
    lookups_since: Instant,
    has_waited: bool,
}

/// Each address of an event, and the place for its name.
fn addresses(event: &mut SnoopEvent) -> impl Iterator<Item = (IpAddr, &mut Option<String>)> {
    let both = match &mut event.detail {
        Some(Detail::Tcp(tcp)) => [tcp.peer_address.as_ref().map(|address| (address, &mut tcp.peer_name)), None],
        Some(Detail::Drop(drop)) => [
            Some((&drop.source_address, &mut drop.source_name)),
            Some((&drop.destination_address, &mut drop.destination_name)),
        ],
        _ => [None, None],
    };
    both.into_iter().flatten().filter_map(|(address, name)| Some((address.parse().ok()?, name)))
}

impl PeerNames {
    pub fn start(cluster: &Cluster) -> Self {
        let (names, sampler) = Names::start(cluster);
        let (watched, looked_up) = Default::default();
        Self { names, sampler, watched, looked_up, lookups_since: Instant::now(), has_waited: false }
    }

    fn catch_up(&mut self) {
        for update in self.names.take_updates() {
            let known = if update.is_watched { &mut self.watched } else { &mut self.looked_up };
            match update.holder {
                Some(holder) => known.insert(update.address, holder),
                None => known.remove(&update.address),
            };
        }
    }

    /// Fills in the names that are known, or can be found in a moment.
    pub async fn fill_in(peers: &Mutex<Self>, events: &mut [SnoopEvent]) {
        let mut unnamed = Vec::from_iter(events.iter_mut().flat_map(addresses));
        let this = &mut *peers.lock().await;
        if !unnamed.is_empty() && !std::mem::replace(&mut this.has_waited, true) {
            let _ = timeout(WAIT_FOR_LISTING, this.names.listed()).await;
        }
        this.catch_up();
        if this.lookups_since.elapsed() > LOOKUP_LIFETIME {
            this.looked_up.clear();
            this.sampler.forget_offers();
            this.lookups_since = Instant::now();
        }
        let unknown = unnamed.iter().map(|(address, _)| *address).filter(|address| !this.watched.contains_key(address));
        if this.sampler.offer(unknown) {
            let _ = timeout(WAIT_FOR_LOOKUP, this.sampler.all_looked_up()).await;
            this.catch_up();
        }
        for (address, name) in &mut unnamed {
            **name = this.watched.get(address).or(this.looked_up.get(address)).map(Holder::to_string);
        }
    }
}
