//! DNS over TCP, where each message follows its length.

use super::{
    decoder::{Chunk, Context, Decoder, Ending, Moment, Next},
    framer::{Fed, Framer, Step, number},
};
use crate::{
    dns::{MAX_QUESTION_BYTES, Message},
    exchange::Side,
    frame::{Packet, Place},
};

pub struct DnsOverTcp([Framer; 2]);

/// Who sent these bytes, if they begin with a message.
pub fn sender(bytes: &[u8]) -> Option<Side> {
    let (length, rest) = bytes.split_first_chunk::<2>()?;
    let message = Message::read(rest.get(..number(length).min(MAX_QUESTION_BYTES))?)?;
    Some(if message.is_answer() { Side::Server } else { Side::Client })
}

impl DnsOverTcp {
    pub fn new(is_from_start: bool) -> Self {
        Self([Framer::new(is_from_start), Framer::new(is_from_start)])
    }
}

impl Decoder for DnsOverTcp {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next {
        let framer = &mut self.0[side as usize];
        if framer.is_lost() && sender(chunk.bytes) == Some(side) {
            framer.resume();
        }
        let (peers, out) = (context.peers, &mut *context.out);
        let (from, to) = if side == Side::Client { (peers.client, peers.server) } else { (peers.server, peers.client) };
        let fed = framer.feed(chunk, |bytes, span| {
            let Some((length, rest)) = bytes.split_first_chunk::<2>() else { return Step::Need(2) };
            let kept = number(length).min(MAX_QUESTION_BYTES);
            let Some(payload) = rest.get(..kept) else { return Step::Need(2 + kept) };
            let Some(message) = Message::read(payload) else { return Step::Bad };
            let place = Place { source: peers.source, interface: 0 };
            let packet = Packet { time: span.first.time, place, from, to, ip_id: 0, payload, missing: 0 };
            out.lookups.add(&packet, message, &mut out.events, &mut out.coverage);
            Step::Took(2 + kept, (number(length) - kept) as u64)
        });
        out.coverage.unreadable_messages += u64::from(matches!(fed, Fed::Lost));
        Next::GoOn
    }

    fn gap(&mut self, side: Side, length: u64, _: Moment, _: &mut Context) {
        if !self.0[side as usize].bridges(length) {
            self.0[side as usize].lose();
        }
    }

    /// A lookup that is still open runs out by itself.
    fn end(&self, _: Ending, _: &mut Context) {}

    fn held_bytes(&self) -> usize {
        self.0.iter().map(Framer::held_bytes).sum()
    }
}
