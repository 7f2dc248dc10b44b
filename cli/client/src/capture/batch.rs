//! Packets as agents send them: pcapng Enhanced Packet Blocks, back to back.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::{fan_out::CallId, follow::Timed};

/// The pcap LINKTYPE of Ethernet. The only other one that agents use is raw IP.
pub const ETHERNET: u32 = 1;
/// The pcapng block type of a packet.
pub const ENHANCED_PACKET: u32 = 6;
/// Where a block holds the number of its interface.
pub const INTERFACE_FIELD: std::ops::Range<usize> = 8..12;
const DATA_OFFSET: usize = 28;
const FLAGS_OPTION: u32 = 2 | 4 << 16;

/// Consecutive packets of one source.
#[derive(Clone)]
pub struct Batch {
    /// The call that captured them.
    pub source: CallId,
    /// The blocks.
    pub blocks: Bytes,
    /// The source reads no further ahead than its credit allows, and gets this back when the batch is dropped.
    credit: Option<Arc<OwnedSemaphorePermit>>,
}

/// A view of one block. Making it reads the block's header, and not the packet.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    /// The whole block.
    pub block: &'a [u8],
    /// The number of the interface, among its source's.
    pub interface: u32,
    /// When it was captured, since 1970, by its node's clock.
    pub nanoseconds: u64,
    /// Its length before it was cut to the snap length.
    pub wire_length: u32,
    /// The bytes that were captured.
    pub data: &'a [u8],
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

impl<'a> Packet<'a> {
    fn first_of(blocks: &'a [u8]) -> Option<Self> {
        let length = word(blocks, 4).filter(|length| length % 4 == 0 && word(blocks, 0) == Some(ENHANCED_PACKET))?;
        let block = blocks.get(..length as usize)?;
        Some(Self {
            block,
            interface: word(block, INTERFACE_FIELD.start)?,
            nanoseconds: u64::from(word(block, 12)?) << 32 | u64::from(word(block, 16)?),
            wire_length: word(block, 24)?,
            data: block.get(DATA_OFFSET..block.len() - 4)?.get(..word(block, 20)? as usize)?,
        })
    }

    /// Whether the interface sent it.
    pub fn is_outgoing(&self) -> bool {
        let options = DATA_OFFSET + self.data.len().next_multiple_of(4);
        word(self.block, options) == Some(FLAGS_OPTION)
            && word(self.block, options + 4).is_some_and(|flags| flags & 3 == 2)
    }
}

/// Ends early at a block that is malformed.
pub fn packets(mut blocks: &[u8]) -> impl Iterator<Item = Packet<'_>> {
    std::iter::from_fn(move || {
        let packet = Packet::first_of(blocks)?;
        blocks = &blocks[packet.block.len()..];
        Some(packet)
    })
}

impl Batch {
    /// The blocks are not checked: reading them ends at the first that is malformed.
    pub fn new(source: CallId, blocks: Bytes) -> Self {
        Self { source, blocks, credit: None }
    }

    pub(super) fn with_credit(self, credit: Option<OwnedSemaphorePermit>) -> Self {
        Self { credit: credit.map(Arc::new), ..self }
    }

    /// The packets, in order.
    pub fn packets(&self) -> impl Iterator<Item = Packet<'_>> {
        packets(&self.blocks)
    }
}

impl Timed for Batch {
    fn first_time(&self) -> Option<u64> {
        self.packets().next().map(|packet| packet.nanoseconds)
    }

    /// Found from the length that ends each block.
    fn last_time(&self) -> Option<u64> {
        let length = word(&self.blocks, self.blocks.len().checked_sub(4)?)? as usize;
        Some(Packet::first_of(&self.blocks[self.blocks.len().checked_sub(length)?..])?.nanoseconds)
    }

    fn split_until(&mut self, time: u64) -> Self {
        let length = match self.last_time() {
            Some(last) if last <= time => self.blocks.len(),
            _ => self.packets().take_while(|packet| packet.nanoseconds <= time).map(|packet| packet.block.len()).sum(),
        };
        Self { source: self.source, blocks: self.blocks.split_to(length), credit: self.credit.clone() }
    }
}

impl Batch {
    /// Makes up a batch of received packets on interface 0, each with its time, for tests of code that reads them.
    pub fn of(source: usize, packets: &[(u64, &[u8])]) -> Self {
        let block = |&(time, data): &(u64, &[u8])| {
            let length = data.len() as u32;
            let total = 44 + length.next_multiple_of(4);
            let head =
                [ENHANCED_PACKET, total, 0, (time >> 32) as u32, time as u32, length, length].map(u32::to_le_bytes);
            let tail = [FLAGS_OPTION, 1, 0, total].map(u32::to_le_bytes);
            [head.as_flattened(), data, &[0; 3][..(4 - data.len() % 4) % 4], tail.as_flattened()].concat()
        };
        Self { source: CallId(source), blocks: packets.iter().flat_map(block).collect(), credit: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_blocks_end_the_walk_without_a_panic() {
        let whole = Batch::of(0, &[(1, b"abc"), (2, b"defgh")]);
        assert_eq!(whole.packets().map(|packet| packet.data).collect::<Vec<_>>(), [&b"abc"[..], b"defgh"]);
        for at in 0..whole.blocks.len() {
            assert!(packets(&whole.blocks[..at]).count() < 2);
            for value in [0, 4, 28, 255] {
                let mut blocks = whole.blocks.to_vec();
                blocks[at] = value;
                let mut damaged = Batch { blocks: blocks.into(), ..whole.clone() };
                assert!(damaged.split_until(1).packets().filter(Packet::is_outgoing).count() <= 1);
            }
        }
    }
}
