//! Hands each packet to its connection or its lookup, and keeps the time.

use crate::{
    dns::Message,
    exchange::{Coverage, Detail, Event, MILLISECOND},
    frame::{Decoded, Frame},
    output::Output,
    tcp::Connections,
};

const SWEEP_INTERVAL: u64 = 250 * MILLISECOND;

/// Its memory is bounded, whatever it is given.
#[derive(Default)]
pub struct Analyzer {
    connections: Connections,
    out: Output,
    now: u64,
    swept_at: u64,
    packets_since_sweep: usize,
}

impl Analyzer {
    pub fn new(detail: Detail) -> Self {
        Self { out: Output { detail, ..Output::default() }, ..Self::default() }
    }

    /// Frames should come in about the order of their times.
    pub fn add(&mut self, frame: &Frame) {
        self.now = frame.time;
        self.packets_since_sweep += 1;
        // A sweep looks at everything that is open, so there must be packets enough to share its cost.
        let is_affordable = self.packets_since_sweep * 8 >= self.connections.len() + self.out.lookups.len();
        if is_affordable && self.now.abs_diff(self.swept_at) >= SWEEP_INTERVAL {
            self.advance(self.now);
        }
        let out = &mut self.out;
        out.coverage.packets += 1;
        match frame.decode() {
            Decoded::Tcp(packet, header) => self.connections.add(&packet, &header, out),
            Decoded::Udp(packet) => {
                if let Some(message) = Message::read(packet.payload).filter(|_| !packet.to.ip().is_multicast()) {
                    out.lookups.add(&packet, message, &mut out.events, &mut out.coverage);
                }
            }
            Decoded::Undelivered { packet, is_tcp: true, status } => self.connections.refuse(&packet, status, out),
            Decoded::Undelivered { packet, status, .. } => out.lookups.refuse(&packet, status, &mut out.events),
            Decoded::Other => {}
            Decoded::Unreadable => out.coverage.unreadable_packets += 1,
        }
    }

    /// Says that every packet from before `now` has been added, so that what has waited too long can be given up.
    pub fn advance(&mut self, now: u64) {
        self.now = self.now.max(now);
        (self.swept_at, self.packets_since_sweep) = (self.now, 0);
        self.connections.sweep(self.now, &mut self.out);
        self.out.lookups.sweep(self.now, &mut self.out.events);
    }

    pub fn count_dropped(&mut self, packets: u64) {
        self.out.coverage.dropped_packets = self.out.coverage.dropped_packets.saturating_add(packets);
    }

    /// What has been found since the last call.
    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.out.events.drain(..)
    }

    /// What is still open, with the results that it would have if the capture ended now.
    pub fn unfinished(&self) -> Vec<Event> {
        let mut out = Output::default();
        self.connections.report_open(self.now, &mut out);
        self.out.lookups.report_open(self.now, &mut out.events);
        out.events
    }

    /// Ends the capture. [`Analyzer::take_events`] then has the last results.
    pub fn finish(&mut self) {
        std::mem::take(&mut self.connections).finish(self.now, &mut self.out);
        std::mem::take(&mut self.out.lookups).report_open(self.now, &mut self.out.events);
    }

    pub fn coverage(&self) -> Coverage {
        self.out.coverage
    }
}
