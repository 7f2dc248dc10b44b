//! Hands merged packets to their consumers on a thread of its own, so that a slow reader stalls neither
//! signals nor heartbeats. The queue needs no bound: each source sends only as much as it has credit for.

mod catalog;
mod file;
mod lines;
mod pcap;
mod pcapng;
mod summary;
mod wireshark;
mod writer;

use std::{
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

use catalog::Catalog;
pub use catalog::SourceInfo;
use nodescope_client::{
    capture::{AddressSampler, Batch, Name},
    error::{Error, Result},
    fan_out::CallId,
};
use nodescope_proto::{units, v1::CaptureInterface};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{decode::decode, options::Capture};

/// Two CPUs of one node can deliver packets slightly out of order. A packet later than this is counted, and reported.
const ORDER_TOLERANCE_NS: u64 = 20_000_000;

/// How many packets of a batch are searched for addresses to name. That is all of them, except in a flood.
const SAMPLED_PACKETS: usize = 64;

pub enum Input {
    Source(CallId, SourceInfo),
    Interface(CallId, CaptureInterface),
    Names(Vec<Name>),
    Dropped(CallId, u64),
    Packets(Vec<Batch>),
}

/// One output of a capture: a file, Wireshark, lines or the summary.
/// The catalog has each source, interface and name before a method is called about it.
trait Consumer: Send {
    fn names(&mut self, _names: &[Name]) -> Result<()> {
        Ok(())
    }

    /// Returns how many bytes of the batch it took. Fewer than all ends the capture there.
    fn packets(&mut self, catalog: &Catalog, batch: &Batch) -> Result<usize>;

    /// Called whenever nothing more is waiting.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, catalog: &Catalog) -> Result<()>;

    /// After a failure, how many of the packets are in a file.
    fn packets_kept(&self) -> Option<u64> {
        None
    }
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Outcome {
    pub errors: Vec<Error>,
    pub remarks: Vec<String>,
    /// The packets in a file that could not take them all.
    pub kept: Option<u64>,
}

struct Worker {
    consumers: Vec<Box<dyn Consumer>>,
    catalog: Catalog,
    sampler: Option<AddressSampler>,
    packets_left: u64,
    latest: u64,
    out_of_order: u64,
    totals: Arc<Mutex<Totals>>,
    stop: CancellationToken,
    outcome: Outcome,
}

impl Worker {
    /// A consumer that fails ends the capture, and the others still get what is on its way.
    fn each(&mut self, mut call: impl FnMut(&mut dyn Consumer, &Catalog) -> Result<()>) {
        self.consumers.retain_mut(|consumer| {
            let Err(error) = call(consumer.as_mut(), &self.catalog) else { return true };
            self.stop.cancel();
            self.outcome.kept = self.outcome.kept.or(consumer.packets_kept());
            self.outcome.errors.extend(Some(error).filter(|error| !error.is_closed_pipe()));
            false
        });
    }

    fn write(&mut self, mut batch: Batch) {
        // A batch holds fewer packets than bytes, so with this many left there is no need to count them.
        if self.packets_left < batch.blocks.len() as u64 {
            let length = batch.packets().take(self.packets_left as usize).map(|packet| packet.block.len()).sum();
            batch.blocks.truncate(length);
        }
        let offered = batch.blocks.len();
        self.each(|consumer, catalog| consumer.packets(catalog, &batch).map(|taken| batch.blocks.truncate(taken)));
        if self.consumers.is_empty() {
            return;
        }
        if let Some(sampler) = &mut self.sampler {
            let decoded = batch.packets().take(SAMPLED_PACKETS).filter_map(|packet| {
                let link_type = self.catalog.interface(batch.source, packet.interface).ok()?.1.link_type;
                Some(decode(link_type, packet.data, packet.wire_length as usize))
            });
            sampler.offer(decoded.flat_map(|packet| [packet.source, packet.destination]).flatten());
        }
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        for packet in batch.packets() {
            self.packets_left -= 1;
            totals.packets += 1;
            totals.bytes += packet.data.len() as u64;
            self.out_of_order += u64::from(packet.nanoseconds.saturating_add(ORDER_TOLERANCE_NS) < self.latest);
            self.latest = self.latest.max(packet.nanoseconds);
        }
        if batch.blocks.len() < offered {
            self.packets_left = 0;
            self.outcome.remarks.push("the file has reached --max-size".into());
        }
        if self.packets_left == 0 {
            self.stop.cancel();
        }
    }

    fn take(&mut self, item: Input) {
        match item {
            Input::Source(id, source_info) => drop(self.catalog.sources.insert(id, source_info)),
            Input::Interface(id, interface) => self.catalog.add_interface(id, interface),
            Input::Dropped(id, dropped) => self.catalog.set_dropped(id, dropped),
            Input::Names(names) => {
                self.catalog.names.extend(names.iter().cloned());
                self.each(|consumer, _| consumer.names(&names));
            }
            Input::Packets(batches) => batches.into_iter().for_each(|batch| self.write(batch)),
        }
    }

    fn run(mut self, items: mpsc::Receiver<Input>) -> Outcome {
        while let Ok(first) = items.recv() {
            std::iter::once(first).chain(items.try_iter()).for_each(|item| self.take(item));
            self.each(|consumer, _| consumer.flush());
        }
        self.each(|consumer, catalog| consumer.finish(catalog));
        if self.out_of_order > 0 {
            let late = units::count(self.out_of_order, "packet");
            self.outcome.remarks.push(format!("{late} came out of time order: a node stalled, or its clock is off"));
        }
        self.outcome
    }
}

pub struct Sink {
    queue: Option<mpsc::Sender<Input>>,
    /// Inputs wait here until the sink is opened.
    unopened: Option<(mpsc::Receiver<Input>, Option<AddressSampler>)>,
    outcome: Option<oneshot::Receiver<Outcome>>,
    totals: Arc<Mutex<Totals>>,
    stop: CancellationToken,
}

impl Sink {
    /// It cancels `stop` when it wants no more packets.
    pub fn new(stop: CancellationToken, sampler: Option<AddressSampler>) -> Self {
        let (queue, items) = mpsc::channel();
        Self { queue: Some(queue), unopened: Some((items, sampler)), outcome: None, totals: Arc::default(), stop }
    }

    pub fn is_open(&self) -> bool {
        self.unopened.is_none()
    }

    /// Creates the file, starts Wireshark and so on, unless that is done.
    pub fn open(&mut self, options: &Capture) -> Result<()> {
        let Some((items, sampler)) = self.unopened.take() else { return Ok(()) };
        let viewer = options.wireshark.then(|| wireshark::start(options, self.stop.clone())).transpose()?;
        // The file is first, because the others get only the packets for which it has room.
        let mut consumers: Vec<Box<dyn Consumer>> = Vec::new();
        if let Some(path) = &options.write {
            consumers.push(Box::new(file::CaptureFile::create(path, options)?));
        }
        if let Some(viewer) = viewer {
            consumers.push(Box::new(viewer));
        }
        if options.summary {
            consumers.push(Box::new(summary::Summary::new(options)));
        }
        if options.prints_lines() {
            consumers.push(Box::new(lines::Lines::new(options)?));
        }
        let worker = Worker {
            consumers,
            catalog: Catalog::default(),
            sampler,
            packets_left: options.count.unwrap_or(u64::MAX),
            latest: 0,
            out_of_order: 0,
            totals: self.totals.clone(),
            stop: self.stop.clone(),
            outcome: Outcome::default(),
        };
        let (done, outcome) = oneshot::channel();
        // If the thread dies, the capture has to stop, since nothing would write its packets.
        let guard = self.stop.clone().drop_guard();
        thread::Builder::new().spawn(move || drop((done.send(worker.run(items)), guard)))?;
        self.outcome = Some(outcome);
        Ok(())
    }

    pub fn send(&self, item: Input) {
        let _ = self.queue.as_ref().map(|queue| queue.send(item));
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until everything is written.
    pub async fn finish(&mut self) -> Outcome {
        self.queue = None;
        let Some(outcome) = self.outcome.take() else { return Outcome::default() };
        outcome.await.unwrap_or_else(|_| Outcome {
            errors: vec![Error::new("writing the packets hit a bug")],
            ..Outcome::default()
        })
    }
}
