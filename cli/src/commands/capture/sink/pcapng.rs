//! The pcapng format. Packets arrive ready to write, and need at most another interface number.

use std::{collections::BTreeMap, net::IpAddr};

use nodescope_client::{
    capture::{Batch, ETHERNET, INTERFACE_FIELD, Name},
    error::Result,
    fan_out::CallId,
};
use nodescope_proto::{VERSION, v1::CaptureInterface};

use super::{
    catalog::{Catalog, SourceInfo},
    file::Encoder,
    writer::RecordWriter,
};

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const NAME_RESOLUTION: u32 = 4;
const INTERFACE_STATISTICS: u32 = 5;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

const COMMENT: u16 = 1;
const APPLICATION: u16 = 4;
const INTERFACE_NAME: u16 = 2;
const INTERFACE_DESCRIPTION_TEXT: u16 = 3;
const TIME_RESOLUTION: u16 = 9;
const FILTER: u16 = 11;
const NANOSECONDS: u8 = 9;
const IPV4_RECORD: u16 = 1;
const IPV6_RECORD: u16 = 2;
const RECEIVED: u16 = 4;
const DROPPED: u16 = 5;

/// Kept free for each interface, so that its statistics never take the file past its limit.
const STATISTICS_BYTES: u64 = 52;
const NAMES_IN_A_BLOCK: usize = 8;
/// The number of the stand-in interface of a source that has no packet in the file.
const NO_INTERFACE: u32 = u32::MAX;

/// A little-endian block: its fixed fields, then its options. Name records have the form of options.
fn block(kind: u32, fields: &[u32], options: &[(u16, &[u8])]) -> Vec<u8> {
    let mut body: Vec<u8> = fields.iter().flat_map(|field| field.to_le_bytes()).collect();
    for &(code, value) in options.iter().chain(&[(0, &[][..])]) {
        let length = u16::try_from(value.len()).unwrap_or(u16::MAX);
        body.extend([&code.to_le_bytes(), &length.to_le_bytes(), &value[..length.into()]].concat());
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let total = (body.len() as u32 + 12).to_le_bytes();
    [&kind.to_le_bytes(), &total, &body[..], &total].concat()
}

fn name_block(names: &[Name]) -> Vec<u8> {
    let records = Vec::from_iter(names.iter().map(|(address, name)| match address {
        IpAddr::V4(address) => (IPV4_RECORD, [&address.octets(), name.as_bytes(), &[0]].concat()),
        IpAddr::V6(address) => (IPV6_RECORD, [&address.octets(), name.as_bytes(), &[0]].concat()),
    }));
    block(NAME_RESOLUTION, &[], &Vec::from_iter(records.iter().map(|(kind, record)| (*kind, &record[..]))))
}

struct Declared {
    id: u32,
    packets: u64,
}

/// One file. An interface is declared before its first packet there, so each file of a ring stands alone.
pub struct Pcapng {
    filter: String,
    declared: BTreeMap<(CallId, u32), Declared>,
    link_type: u32,
    name_bytes: u64,
    latest: u64,
    /// Each source's drops when the file began.
    dropped_before: BTreeMap<CallId, u64>,
}

impl Pcapng {
    pub fn begin(filter: String, catalog: &Catalog, out: &mut RecordWriter) -> Result<Self> {
        // Version 1.0, and a section of unknown length.
        let fields = [BYTE_ORDER_MAGIC, 1, u32::MAX, u32::MAX];
        out.write(&block(SECTION_HEADER, &fields, &[(APPLICATION, format!("nodescope {VERSION}").as_bytes())]))?;
        let dropped_before = catalog.sources.iter().map(|(&id, source_info)| (id, source_info.dropped)).collect();
        Ok(Self { filter, declared: BTreeMap::new(), link_type: ETHERNET, name_bytes: 0, latest: 0, dropped_before })
    }

    fn has_room(&self, bytes: usize, limit: u64, out: &RecordWriter) -> bool {
        out.length() + bytes as u64 + self.declared.len() as u64 * STATISTICS_BYTES <= limit
    }

    fn description(&self, source_info: &SourceInfo, interface: &CaptureInterface) -> Vec<u8> {
        let name = format!("{}/{}", source_info.label, interface.name);
        let description = format!("{name} on node {}", source_info.node);
        // The first byte says that the filter is a libpcap expression.
        let filter = [&[0], self.filter.as_bytes()].concat();
        let left_out = format!("The capture's own transport is left out: {}", source_info.left_out);
        let mut options = vec![
            (INTERFACE_NAME, name.as_bytes()),
            (INTERFACE_DESCRIPTION_TEXT, description.as_bytes()),
            (TIME_RESOLUTION, &[NANOSECONDS]),
        ];
        options.extend((!self.filter.is_empty()).then_some((FILTER, &filter[..])));
        options.extend((!source_info.left_out.is_empty()).then_some((COMMENT, left_out.as_bytes())));
        options.extend(
            interface
                .ethernet_added
                .then_some((COMMENT, &b"This link has no Ethernet header: nodescope added one"[..])),
        );
        block(INTERFACE_DESCRIPTION, &[interface.link_type, source_info.snap_length], &options)
    }

    fn declare(&mut self, key: (CallId, u32), description: &[u8], out: &mut RecordWriter) -> Result<()> {
        self.declared.insert(key, Declared { id: self.declared.len() as u32, packets: 0 });
        out.write(description)
    }
}

impl Encoder for Pcapng {
    /// Names take at most a quarter of a file.
    fn names(&mut self, names: &[Name], limit: u64, out: &mut RecordWriter) -> Result<()> {
        for block in names.chunks(NAMES_IN_A_BLOCK).map(name_block) {
            if self.name_bytes + block.len() as u64 <= limit / 4 && self.has_room(block.len(), limit, out) {
                self.name_bytes += block.len() as u64;
                out.write(&block)?;
            }
        }
        Ok(())
    }

    fn packets(&mut self, catalog: &Catalog, batch: &Batch, limit: u64, out: &mut RecordWriter) -> Result<usize> {
        // The packets in this range are taken, need no change, and are not written yet.
        let mut pending = 0..0;
        let mut pending_packets = 0;
        for packet in batch.packets() {
            let key = (batch.source, packet.interface);
            let needed = pending.len() + packet.block.len();
            if !self.declared.contains_key(&key) {
                let (source_info, interface) = catalog.interface(batch.source, packet.interface)?;
                let description = self.description(source_info, interface);
                if !self.has_room(needed + description.len() + STATISTICS_BYTES as usize, limit, out) {
                    break;
                }
                self.link_type = interface.link_type;
                self.declare(key, &description, out)?;
            } else if !self.has_room(needed, limit, out) {
                break;
            }
            let Some(declared) = self.declared.get_mut(&key) else { break };
            declared.packets += 1;
            self.latest = packet.nanoseconds;
            let end = pending.end + packet.block.len();
            if declared.id == packet.interface {
                (pending.end, pending_packets) = (end, pending_packets + 1);
            } else {
                let unchanged = &batch.blocks[std::mem::replace(&mut pending, end..end)];
                out.write_packets(std::mem::take(&mut pending_packets), &[unchanged])?;
                let before = &packet.block[..INTERFACE_FIELD.start];
                let after = &packet.block[INTERFACE_FIELD.end..];
                out.write_packets(1, &[before, &declared.id.to_le_bytes(), after])?;
            }
        }
        out.write_packets(pending_packets, &[&batch.blocks[pending.clone()]])?;
        Ok(pending.end)
    }

    fn finish(&mut self, catalog: &Catalog, limit: u64, out: &mut RecordWriter) -> Result<()> {
        // A quiet target is shown too. libpcap also refuses a file with no interface.
        for (&source, source_info) in &catalog.sources {
            let stand_in = CaptureInterface { name: "any".into(), link_type: self.link_type, ..Default::default() };
            let description = self.description(source_info, &stand_in);
            if self.declared.range((source, 0)..=(source, NO_INTERFACE)).next().is_none()
                && self.has_room(description.len() + STATISTICS_BYTES as usize, limit, out)
            {
                self.declare((source, NO_INTERFACE), &description, out)?;
            }
        }
        let time = if self.latest > 0 { self.latest } else { jiff::Timestamp::now().as_nanosecond() as u64 };
        let mut previous = None;
        for (&(source, _), declared) in &self.declared {
            // A target's interfaces share one buffer, so its drops are recorded on the first of them.
            let source_info = catalog.sources.get(&source).filter(|_| previous.replace(source) != Some(source));
            let before = self.dropped_before.get(&source).copied().unwrap_or(0);
            let dropped = source_info.map_or(0, |source_info| source_info.dropped.saturating_sub(before));
            let counts = [
                (RECEIVED, &declared.packets.saturating_add(dropped).to_le_bytes()[..]),
                (DROPPED, &dropped.to_le_bytes()),
            ];
            out.write(&block(INTERFACE_STATISTICS, &[declared.id, (time >> 32) as u32, time as u32], &counts))?;
        }
        Ok(())
    }
}
