//! Takes the records out of a call's ring, a batch at a time. This runs on a thread that may block.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use nix::libc::SIGKILL;
use nodescope_proto::v1::SnoopResponse;
use prost::Message;

use super::decoder::Decoder;
use crate::{
    error::Result,
    linux::bpf::{
        records,
        records::{Record, SignalOrigin},
        tracer::{Filter, Ring, now},
    },
};

/// A batch is full once it has taken this much from the ring.
const BATCH_BYTES: usize = 128 << 10;
/// While it waits for the OOM killer's mark it may take this much. A message is at most a few times as large.
const MAX_BATCH_BYTES: usize = 512 << 10;
/// The OOM killer marks its victim within microseconds of its SIGKILL, unless its virtual CPU is taken away.
const OOM_MARK_DELAY: Duration = Duration::from_millis(20);
const MAX_WAIT_FOR_MARKS: Duration = Duration::from_millis(200);
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Batch {
    pub message: SnoopResponse,
    /// The size of the message.
    pub bytes: usize,
    /// Whether the ring has more now.
    pub has_more: bool,
}

pub struct Reader {
    ring: Ring,
    decoder: Decoder,
    lost_so_far: u64,
    /// `None` unless system calls are counted.
    last_counted: Option<Instant>,
}

impl Reader {
    pub fn new(ring: Ring, decoder: Decoder, filter: &Filter) -> Self {
        Self { ring, decoder, lost_so_far: 0, last_counted: filter.summary.then(Instant::now) }
    }

    /// Decodes records until the batch is full or the ring is empty. Returns whether it is full.
    fn read_ring(&mut self) -> Result<bool> {
        let mut taken = 0;
        // A SIGKILL from the kernel stays in the batch until the OOM killer's mark has had time to follow.
        let mut mark_due = 0;
        let deadline = now() + MAX_WAIT_FOR_MARKS.as_nanos() as u64;
        loop {
            let Some(bytes) = self.ring.next() else {
                if now() >= mark_due {
                    return Ok(false);
                }
                thread::sleep(Duration::from_millis(1));
                continue;
            };
            taken += bytes.len();
            let Some((header, record)) = records::parse(&bytes) else {
                self.decoder.message.lost += 1;
                continue;
            };
            self.decoder.add(&header, &record)?;
            if let Record::Signal(signal) = record
                && signal.signal == SIGKILL as u32
                && signal.origin() == SignalOrigin::Kernel
            {
                mark_due = (header.time + OOM_MARK_DELAY.as_nanos() as u64).min(deadline);
            }
            if taken >= MAX_BATCH_BYTES || taken >= BATCH_BYTES && header.time >= mark_due {
                return Ok(true);
            }
        }
    }

    /// `is_final` says that the kernel has stopped.
    pub fn next_batch(&mut self, is_final: bool) -> Result<Batch> {
        let began = now();
        let wall_clock = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.decoder.clock_offset = (wall_clock.as_nanos() as u64).wrapping_sub(began);
        let has_more = self.read_ring()?;
        if !has_more {
            self.decoder.networks.forget_before(began);
        }
        if self.last_counted.is_some_and(|last| is_final && !has_more || last.elapsed() >= COUNT_INTERVAL) {
            self.decoder.add_counts()?;
            self.last_counted = Some(Instant::now());
        }
        let lost = self.decoder.subscription.lost()?;
        let mut message = std::mem::take(&mut self.decoder.message);
        message.lost += lost - std::mem::replace(&mut self.lost_so_far, lost);
        Ok(Batch { bytes: message.encoded_len(), message, has_more })
    }
}
