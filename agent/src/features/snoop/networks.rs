//! The network namespaces that a call watches, and whose each was at the time of an event.
//!
//! Each is held open while it is watched, so its inode number cannot pass to another pod's.

use std::{
    collections::BTreeSet,
    fs::File,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use nodescope_proto::v1::Owner;
use tokio::time::sleep;

use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::Result,
    features::{net::route::Routing, pod_network},
    linux::{
        bpf::{
            WatchedNetwork,
            tracer::{Subscription, now},
        },
        cgroups::{pod_ids::PodIds, tree},
    },
    pods::{
        namespaces,
        network::{Network, TargetNetwork},
        view::TargetView,
    },
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The kernel's list has room for twice this many, for all calls together.
const MAX_NETWORKS: usize = 2048;

/// Times are on the kernel programs' clock.
struct Known {
    inode: u32,
    owner: Option<Owner>,
    /// What the runtime gave the pod. A pod may put any address on its own interfaces.
    addresses: Vec<IpAddr>,
    /// The last time at which it surely had those. They pass to another pod soon after its interface is removed.
    addresses_confirmed: u64,
    since: u64,
    /// `None` while it is watched.
    until: Option<u64>,
    file: Option<File>,
}

pub struct Networks {
    /// The inode number of the node's own.
    pub of_node: u32,
    is_for_pod: bool,
    known: Mutex<Vec<Known>>,
}

impl Known {
    fn covers(&self, time: u64) -> bool {
        time >= self.since && self.until.is_none_or(|until| time <= until)
    }

    /// Whether it still has its addresses.
    fn confirm_addresses(&mut self) -> bool {
        let began = now();
        let present = self.file.as_ref().and_then(|file| Routing::open(file).ok()?.ip_addresses().ok());
        let has_all = present.is_some_and(|present| self.addresses.iter().all(|address| present.contains(address)));
        if has_all {
            self.addresses_confirmed = began;
        }
        has_all
    }
}

impl Networks {
    pub fn new(session: &Session) -> Result<Self> {
        let of_node = Network::of_node(&TargetView::without_names(&session.node().host))?.inode as u32;
        Ok(Self { of_node, is_for_pod: session.pod().is_some(), known: Mutex::default() })
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Known>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the kernel. A node's own namespace is watched whole, so its pods' addresses are not needed there.
    pub fn watched(&self) -> Vec<WatchedNetwork> {
        let addresses = |known: &Known| if self.is_for_pod { known.addresses.clone() } else { Vec::new() };
        let known = self.lock();
        let watched = known.iter().filter(|known| known.until.is_none());
        watched.map(|known| WatchedNetwork { inode: known.inode, addresses: addresses(known) }).collect()
    }

    /// The pod that had this namespace at `time`.
    pub fn owner_of(&self, inode: u32, time: u64) -> Option<Owner> {
        self.lock().iter().find(|known| known.inode == inode && known.covers(time))?.owner.clone()
    }

    /// The pod that surely had this address at `time`. This may block.
    pub fn owner_of_address(&self, address: IpAddr, time: u64) -> Option<Owner> {
        let mut known = self.lock();
        let mut candidates = known.iter_mut().filter(|known| known.covers(time) && known.addresses.contains(&address));
        candidates
            .find_map(|it| (time <= it.addresses_confirmed || it.confirm_addresses()).then(|| it.owner.clone()))?
    }

    /// Forgets the namespaces that can have no event after `time`.
    pub fn forget_before(&self, time: u64) {
        self.lock().retain(|known| known.until.is_none_or(|until| until >= time));
    }

    fn add(&self, network: Network) {
        let mut known = self.lock();
        let inode = network.inode as u32;
        if !known.iter().any(|known| known.inode == inode && known.until.is_none()) {
            let (owner, file) = (network.pod, Some(network.file));
            let addresses = Vec::new();
            known.push(Known { inode, owner, addresses, addresses_confirmed: 0, since: now(), until: None, file });
        }
    }

    /// Asks the runtime for the addresses that are not known yet. Returns whether it gave all of them.
    async fn add_addresses(&self, session: &Session) -> Result<bool> {
        let lacks = |known: &&Known| known.until.is_none() && known.addresses.is_empty();
        let uid_of = |known: &Known| Some((known.inode, known.owner.as_ref()?.pod_uid.clone()));
        let lacking = Vec::from_iter(self.lock().iter().filter(lacks).filter_map(uid_of));
        if lacking.is_empty() {
            return Ok(true);
        }
        let inventory = session.node().pods.running(None).await?;
        let ask = async |uid: &str| inventory.pod(uid)?.sandbox.as_ref()?.addresses().await;
        let answers = join_all(Vec::from_iter(lacking.iter().map(|(_, uid)| ask(uid)))).await;
        let mut known = self.lock();
        for ((inode, _), addresses) in lacking.iter().zip(&answers) {
            if let Some(known) = known.iter_mut().find(|known| known.inode == *inode && known.until.is_none()) {
                known.addresses = addresses.clone().unwrap_or_default();
            }
        }
        Ok(answers.iter().all(Option::is_some))
    }

    /// Tells the kernel of the namespaces to watch. Those that `has_gone` picks are let go once it knows.
    async fn publish(&self, subscription: &Arc<Subscription>, has_gone: impl Fn(u32) -> bool) -> Result<()> {
        let mut watched = self.watched();
        watched.retain(|network| !has_gone(network.inode));
        let subscription = subscription.clone();
        blocking(move || subscription.change_scope(|scope| scope.networks = watched)).await?;
        for known in self.lock().iter_mut().filter(|known| known.until.is_none() && has_gone(known.inode)) {
            known.until = Some(now());
            known.file = None;
        }
        Ok(())
    }

    /// Adds the node's namespaces, and returns their inode numbers.
    async fn scan_node(&self, session: &Session) -> Result<BTreeSet<u32>> {
        let view = namespaces::view_with_idle_pods(session.node(), None).await?;
        let mut found = view.read(namespaces::networks).await?;
        found.truncate(MAX_NETWORKS);
        let inodes = found.iter().map(|network| network.inode as u32).collect();
        found.into_iter().for_each(|network| self.add(network));
        Ok(inodes)
    }

    /// Adds what can be watched from the start. Returns notices about what cannot.
    pub async fn find_first(&self, session: &Session) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        if session.pod().is_none() {
            self.scan_node(session).await?;
        } else if let Ok(found) = pod_network::find(session).await {
            // A pod that is being set up starts in the node's network.
            let is_being_set_up = found.main_process.as_ref().is_some_and(|process| process.is_runtime_helper());
            if !found.shares_node {
                self.add(found.network);
            } else if !is_being_set_up {
                notices.push(
                    "the pod shares the node's network, so tcp and drop show only the connections that its own \
                     processes open or accept from now on"
                        .into(),
                );
            }
        }
        if !self.add_addresses(session).await? && self.is_for_pod {
            notices
                .push("the runtime does not give the pod's address, so drops outside the pod show once it does".into());
        }
        Ok(notices)
    }

    /// Keeps the pod's addresses right for as long as it is polled. It returns only with an error.
    async fn track_addresses(self: &Arc<Self>, session: &Session, subscription: &Arc<Subscription>) -> Result<()> {
        while !self.add_addresses(session).await? {
            sleep(CHECK_INTERVAL / 5).await;
        }
        self.publish(subscription, |_| false).await?;
        let mut had_them = true;
        loop {
            sleep(CHECK_INTERVAL).await;
            let networks = self.clone();
            let confirm = move || Ok(networks.lock().last_mut().is_some_and(Known::confirm_addresses));
            let has_them = blocking(confirm).await?;
            if has_them && !had_them {
                self.publish(subscription, |_| false).await?;
            } else if had_them && !has_them {
                let subscription = subscription.clone();
                let forget = |network: &mut WatchedNetwork| network.addresses.clear();
                blocking(move || subscription.change_scope(|scope| scope.networks.iter_mut().for_each(forget))).await?;
            }
            had_them = has_them;
        }
    }

    /// A pod gets a new network with each new sandbox.
    async fn follow_pod(self: &Arc<Self>, session: &Session, subscription: &Arc<Subscription>) -> Result<()> {
        loop {
            let TargetNetwork { network, main_process, .. } = pod_network::wait_for(session, false).await;
            let inode = network.inode;
            self.add(network);
            self.publish(subscription, |known| u64::from(known) != inode).await?;
            tokio::select! {
                () = pod_network::gone(session, inode, main_process) => {}
                failure = self.track_addresses(session, subscription) => return failure,
            }
            self.publish(subscription, |_| true).await?;
        }
    }

    async fn follow_node(&self, session: &Session, subscription: &Arc<Subscription>) -> Result<()> {
        let mut last = BTreeSet::<PodIds>::new();
        let mut scans_due = 0;
        loop {
            sleep(CHECK_INTERVAL).await;
            let host = session.node().host.clone();
            let cgroups = blocking(move || Ok(tree::pod_cgroups(&host, None).into_keys().collect())).await?;
            // A sandbox has its cgroup a moment before it has its network and its address, so each change gets two.
            if cgroups != last {
                (last, scans_due) = (cgroups, 2);
            }
            if scans_due > 0 {
                scans_due -= 1;
                let present = self.scan_node(session).await?;
                self.publish(subscription, |inode| !present.contains(&inode)).await?;
                self.add_addresses(session).await?;
            }
        }
    }

    /// Follows the namespaces as they come and go. It returns only with an error.
    pub async fn keep_current(self: &Arc<Self>, session: &Session, subscription: &Arc<Subscription>) -> Result<()> {
        match self.is_for_pod {
            true => self.follow_pod(session, subscription).await,
            false => self.follow_node(session, subscription).await,
        }
    }
}
