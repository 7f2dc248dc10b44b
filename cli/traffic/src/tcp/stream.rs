//! One direction of a connection: which bytes come next, and the segments that wait for their turn.

use std::collections::VecDeque;

use crate::{exchange::MILLISECOND, frame::distance};

/// A segment that comes this soon after a later one has taken another way. It has not been sent again.
const REORDERED_WITHIN: u64 = 3 * MILLISECOND;
/// What a held segment costs beside its bytes.
const SEGMENT_OVERHEAD_BYTES: usize = 128;

pub struct Segment<B> {
    pub seq: u32,
    pub ack: Option<u32>,
    pub time: u64,
    pub bytes: B,
    /// What the snap length cut off.
    pub missing: u32,
    pub fin: bool,
}

impl<B: AsRef<[u8]>> Segment<B> {
    /// A FIN counts as a byte.
    pub fn end(&self) -> u32 {
        self.seq.wrapping_add(self.bytes.as_ref().len() as u32).wrapping_add(self.missing).wrapping_add(self.fin.into())
    }

    pub fn borrowed(&self) -> Segment<&[u8]> {
        Segment {
            seq: self.seq,
            ack: self.ack,
            time: self.time,
            bytes: self.bytes.as_ref(),
            missing: self.missing,
            fin: self.fin,
        }
    }
}

#[derive(Default)]
pub struct Stream {
    /// The first byte that has not been delivered. `None` until something shows where the stream is.
    pub next: Option<u32>,
    /// Whether `next` is from a SYN or from delivered bytes, and not only from the other side's acknowledgement.
    pub has_begun: bool,
    /// The end of the furthest segment, and when that came.
    furthest: Option<(u32, u64)>,
    /// The furthest byte that the other side has acknowledged.
    pub acknowledged: Option<u32>,
    /// By sequence number.
    held: VecDeque<Segment<Vec<u8>>>,
    pub held_bytes: usize,
    /// A packet that crosses several captured interfaces has its faults counted at the first.
    pub interface: Option<u32>,
    pub has_ended: bool,
    /// When its latest delivered bytes came. Those that waited for a retransmission were of no use before that did.
    pub delivered_at: u64,
}

impl Stream {
    /// Whether this segment has bytes that no earlier one had.
    pub fn goes_further(&self, end: u32) -> bool {
        self.furthest.is_none_or(|(furthest, _)| distance(end, furthest) > 0)
    }

    pub fn acknowledge(&mut self, ack: u32) {
        self.acknowledged = self.acknowledged.filter(|known| distance(*known, ack) > 0).or(Some(ack));
    }

    fn position_of(&self, seq: u32) -> usize {
        self.held.partition_point(|held| distance(held.seq, seq) < 0)
    }

    /// Notes a segment that has data or a FIN. Returns whether it is a retransmission.
    pub fn note(&mut self, segment: &Segment<&[u8]>) -> bool {
        let earlier = self.furthest;
        if self.goes_further(segment.end()) {
            self.furthest = Some((segment.end(), segment.time));
        }
        let Some((furthest, time)) = earlier.filter(|(furthest, _)| distance(segment.seq, *furthest) < 0) else {
            return false;
        };
        let is_keepalive = segment.bytes.len() == 1 && !segment.fin && segment.end() == furthest;
        let is_known = self.next.is_some_and(|next| distance(segment.seq, next) < 0)
            || self.held.get(self.position_of(segment.seq)).is_some_and(|held| held.seq == segment.seq);
        !is_keepalive && (is_known || segment.time.saturating_sub(time) >= REORDERED_WITHIN)
    }

    pub fn hold(&mut self, segment: Segment<&[u8]>) {
        let position = self.position_of(segment.seq);
        let covers = |held: &Segment<_>| held.seq == segment.seq && distance(held.end(), segment.end()) >= 0;
        if !self.held.get(position).is_some_and(covers) {
            self.held_bytes += segment.bytes.len() + SEGMENT_OVERHEAD_BYTES;
            let Segment { seq, ack, time, bytes, missing, fin } = segment;
            self.held.insert(position, Segment { seq, ack, time, bytes: bytes.into(), missing, fin });
        }
    }

    pub fn first_held(&self) -> Option<&Segment<Vec<u8>>> {
        self.held.front()
    }

    pub fn take_held(&mut self) -> Option<Segment<Vec<u8>>> {
        let segment = self.held.pop_front()?;
        self.held_bytes -= segment.bytes.len() + SEGMENT_OVERHEAD_BYTES;
        if self.held.is_empty() {
            self.held.shrink_to_fit();
        }
        Some(segment)
    }
}
