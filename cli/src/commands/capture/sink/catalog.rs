//! What is known about a capture beside its packets: its sources, their interfaces, and the names of addresses.

use std::{collections::BTreeMap, net::IpAddr};

use nodescope_client::{
    error::{Error, Result},
    fan_out::CallId,
};
use nodescope_proto::v1::{CaptureInterface, CaptureStarted};

/// A source that has started.
pub struct SourceInfo {
    /// `node1`, or `shop/cart`.
    pub label: String,
    pub node: String,
    pub snap_length: u32,
    pub left_out: String,
    pub dropped: u64,
    interfaces: Vec<CaptureInterface>,
}

impl SourceInfo {
    pub fn new(label: String, node: String, started: CaptureStarted) -> Self {
        let CaptureStarted { snap_length, left_out, .. } = started;
        Self { label, node, snap_length, left_out, dropped: 0, interfaces: Vec::new() }
    }
}

#[derive(Default)]
pub struct Catalog {
    pub sources: BTreeMap<CallId, SourceInfo>,
    pub names: BTreeMap<IpAddr, String>,
}

impl Catalog {
    pub fn add_interface(&mut self, source: CallId, interface: CaptureInterface) {
        self.sources.entry(source).and_modify(|source_info| source_info.interfaces.push(interface));
    }

    pub fn set_dropped(&mut self, source: CallId, dropped: u64) {
        self.sources.entry(source).and_modify(|source_info| source_info.dropped = dropped);
    }

    pub fn interface(&self, source: CallId, id: u32) -> Result<(&SourceInfo, &CaptureInterface)> {
        let found = self
            .sources
            .get(&source)
            .and_then(|source_info| Some((source_info, source_info.interfaces.get(id as usize)?)));
        found.ok_or_else(|| Error::new("an agent sent a packet from an interface that it had not announced"))
    }

    /// As `web.shop.pod:80`, or `10.0.0.1:80` if the address has no name.
    pub fn endpoint(&self, address: IpAddr, port: Option<u16>) -> String {
        match (self.names.get(&address), port) {
            (Some(name), Some(port)) => format!("{name}:{port}"),
            (Some(name), None) => name.clone(),
            (None, Some(port)) => std::net::SocketAddr::new(address, port).to_string(),
            (None, None) => address.to_string(),
        }
    }
}

#[cfg(test)]
impl Catalog {
    /// Pods `shop/pod0` and so on, each with one Ethernet interface.
    pub fn of(sources: usize) -> Self {
        let mut catalog = Self::default();
        for source in 0..sources {
            let started = CaptureStarted { snap_length: 262_144, ..Default::default() };
            catalog
                .sources
                .insert(CallId(source), SourceInfo::new(format!("shop/pod{source}"), "node1".into(), started));
            catalog.add_interface(
                CallId(source),
                CaptureInterface { name: "eth0".into(), link_type: 1, ..Default::default() },
            );
        }
        catalog
    }
}
