//! Counts the packets that the kernel drops in one network namespace, by reason and flow.

use std::{collections::HashMap, fs::File, os::unix::fs::MetadataExt, sync::Arc};

use nodescope_proto::v1::{DropEvent, KernelDrops, PacketDrops};

use crate::{
    error::{Context, Result},
    features::snoop::flows,
    linux::bpf::{
        Kind, Scope, WatchedNetwork, records,
        records::Record,
        tracer::{Filter, Ring, Subscription, Tracer, now},
    },
};

const MAX_FLOWS: usize = 2048;

/// Its methods may block.
pub struct DropCounter {
    subscription: Subscription,
    ring: Ring,
    /// The inode number of the node's own namespace.
    node_network: u32,
    /// On the kernel programs' clock.
    since: u64,
    flows: HashMap<DropEvent, u64>,
    unlisted: u64,
    lost_before: u64,
}

impl DropCounter {
    /// The caller must keep `network` open.
    pub fn open(tracer: &Arc<Tracer>, network: &File, node_network: u32) -> Result<Self> {
        let inode = network.metadata().context("read the network namespace")?.ino() as u32;
        let scope = Scope { networks: vec![WatchedNetwork { inode, addresses: Vec::new() }], ..Scope::default() };
        let (subscription, ring) = tracer.subscribe(Filter { kinds: vec![Kind::Drop], ..Filter::default() }, scope)?;
        Ok(Self { subscription, ring, node_network, since: now(), flows: HashMap::new(), unlisted: 0, lost_before: 0 })
    }

    /// Leaves out what was dropped until now.
    pub fn begin(&mut self) -> Result<()> {
        self.since = now();
        self.lost_before = self.subscription.lost()?;
        Ok(())
    }

    /// Counts what was dropped before this call, and so makes room in the ring.
    pub fn catch_up(&mut self) {
        let until = now();
        while let Some(bytes) = self.ring.next() {
            let Some((header, Record::Drop(record))) = records::parse(&bytes) else { continue };
            if header.time < self.since {
                continue;
            }
            let flow = flows::drop(&record, self.subscription.drop_reason(record.reason), self.node_network);
            if self.flows.len() < MAX_FLOWS || self.flows.contains_key(&flow) {
                *self.flows.entry(flow).or_default() += 1;
            } else {
                self.unlisted += 1;
            }
            if header.time > until {
                return;
            }
        }
    }

    pub fn finish(mut self) -> Result<KernelDrops> {
        self.unlisted += self.subscription.stop()?;
        self.catch_up();
        let flows = self.flows.into_iter().map(|(first, packets)| PacketDrops { first: Some(first), packets });
        Ok(KernelDrops {
            flows: flows.collect(),
            unlisted: self.unlisted + self.subscription.lost()? - self.lost_before,
        })
    }
}
