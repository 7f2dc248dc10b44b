//! Widens a connection's receive window until it covers the link's round trip.
//!
//! A window is also what a stalled reader leaves in memory. So it starts small, and grows only while the reader takes
//! so much in one round trip that the window is what holds the sender back.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use h2::{Ping, PingPong};
use tokio::time::Instant;

/// Enough for 300 MB/s at 50 ms, since the sender hears of freed room only once that is a third of the window.
const MAX_BYTES: u32 = 32 << 20;
const GROWTH: u32 = 8;

/// Is asked before a window grows by so many bytes, and may refuse. It is dropped with the connection.
pub type Allowance = Box<dyn FnMut(u32) -> bool + Send>;

/// By how many bytes a connection's window has grown, for a reader that has a queue of its own to match.
#[derive(Clone, Default)]
pub struct Widening(Arc<AtomicU32>);

impl Widening {
    /// Each byte is given out once, so that the calls of one connection cannot multiply it.
    pub fn claim(&self) -> u32 {
        self.0.swap(0, Relaxed)
    }
}

/// What the readers of a connection's bodies have taken since it was last measured.
pub(super) type BytesRead = Arc<AtomicU64>;

pub(super) struct Window {
    bytes: u32,
    pub widening: Widening,
    pub read: BytesRead,
    allowance: Allowance,
    pings: Option<PingPong>,
    ping_sent: Option<Instant>,
    /// The shortest so far. A later ping may have queued behind data.
    round_trip: Option<Duration>,
}

impl Window {
    pub fn new(bytes: u32, pings: Option<PingPong>, allowance: Allowance) -> Self {
        let (widening, read) = Default::default();
        Self { bytes, widening, read, allowance, pings, ping_sent: None, round_trip: None }
    }

    /// The next size for each stream's window. This must be polled whenever the connection is.
    pub fn poll_growth(&mut self, cx: &mut Context<'_>) -> Poll<u32> {
        while let Some(pings) = self.pings.as_mut().filter(|_| self.bytes < MAX_BYTES) {
            let Some(sent) = self.ping_sent else {
                // The first ping measures the link while it is empty.
                let is_due = self.round_trip.is_none() || self.read.load(Relaxed) >= u64::from(self.bytes / 4);
                if !is_due || pings.send_ping(Ping::opaque()).is_err() {
                    break;
                }
                self.read.store(0, Relaxed);
                self.ping_sent = Some(Instant::now());
                continue;
            };
            if ready!(pings.poll_pong(cx)).is_err() {
                break;
            }
            self.ping_sent = None;
            let took = sent.elapsed();
            let round_trip = *self.round_trip.insert(self.round_trip.map_or(took, |shortest| shortest.min(took)));
            let per_round_trip = self.read.load(Relaxed) as f64 * round_trip.div_duration_f64(took);
            let more = (self.bytes * GROWTH).min(MAX_BYTES) - self.bytes;
            if per_round_trip >= f64::from(self.bytes / 3) && (self.allowance)(more) {
                self.bytes += more;
                self.widening.0.fetch_add(more, Relaxed);
                return Poll::Ready(self.bytes);
            }
        }
        Poll::Pending
    }
}
