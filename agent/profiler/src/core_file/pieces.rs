//! Packs a file's bytes into pieces with no zero pages, and queues them for the agent.
//!
//! The queue is large, so that a process whose core fits in it goes on however slow the link is.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use nodescope_proto::v1::{DumpExtent, DumpPiece, DumpResponse, dump_response::Step};
use prost::Message;

use crate::{messages::Report, output};

/// Small enough to stay in the CPU's cache between its copies, and for each process on its way to reuse its buffer.
pub const PIECE_BYTES: usize = 256 << 10;
const QUEUE_BYTES: usize = 96 << 20;
const BLOCK_BYTES: usize = 4096;
/// The process is paused meanwhile, so this is the cheapest level that still codes entropy.
const LEVEL: i32 = 1;

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    is_abandoned: AtomicBool,
}

pub struct Pieces {
    compressor: Option<zstd::bulk::Compressor<'static>>,
    extents: Vec<DumpExtent>,
    data: Vec<u8>,
    queue: mpsc::Sender<DumpResponse>,
    backlog: Arc<Backlog>,
    sender: thread::JoinHandle<Result<()>>,
}

fn write(piece: &DumpPiece, file: &File) -> io::Result<()> {
    let mut rest = &piece.data[..];
    for extent in &piece.extents {
        let bytes = rest.split_off(..extent.bytes as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        file.write_all_at(bytes, extent.offset)?;
    }
    Ok(())
}

/// Empties the queue. This has its own thread, so that neither a slow link nor a slow disk prolongs the pause.
fn deliver(queued: mpsc::Receiver<DumpResponse>, backlog: &Backlog, core_file: Option<File>) -> Result<()> {
    let mut files_begun = 0;
    for mut message in queued.into_iter().take_while(|_| !backlog.is_abandoned.load(Relaxed)) {
        backlog.bytes.fetch_sub(message.encoded_len(), Relaxed);
        match (&message.step, &core_file) {
            (Some(Step::File(_)), _) => files_begun += 1,
            (Some(Step::Piece(piece)), Some(file)) if files_begun == 1 && !piece.compressed => {
                write(piece, file).map_err(|error| anyhow!("cannot write the dump: {error}"))?;
                message.step = Some(Step::Written(piece.data.len() as u32));
            }
            _ => {}
        }
        output::send(Report::Dump(message))?;
    }
    Ok(())
}

impl Pieces {
    /// The pieces of the first file go into `core_file`, if there is one.
    pub fn new(compress: bool, core_file: Option<File>) -> Result<Self> {
        let (queue, queued) = mpsc::channel::<DumpResponse>();
        let backlog = Arc::<Backlog>::default();
        let shared = backlog.clone();
        let sender = thread::Builder::new().spawn(move || deliver(queued, &shared, core_file))?;
        let compressor = compress.then(|| zstd::bulk::Compressor::new(LEVEL)).transpose()?;
        Ok(Self { compressor, extents: Vec::new(), data: Vec::new(), queue, backlog, sender })
    }

    /// Returns whether the queue has room, which it has unless `deadline` came first.
    pub fn wait_for_room(&self, deadline: Option<Instant>) -> bool {
        while self.backlog.bytes.load(Relaxed) >= QUEUE_BYTES && !self.sender.is_finished() {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
    }

    fn enqueue(&self, step: Step) -> Result<()> {
        let message = DumpResponse { step: Some(step) };
        self.backlog.bytes.fetch_add(message.encoded_len(), Relaxed);
        self.queue.send(message).ok().context("the agent has gone")
    }

    fn flush(&mut self) -> Result<()> {
        if self.data.is_empty() {
            return Ok(());
        }
        let frame = self.compressor.as_mut().map(|compressor| compressor.compress(&self.data)).transpose()?;
        let frame = frame.filter(|frame| frame.len() < self.data.len());
        let compressed = frame.is_some();
        let mut data = frame.unwrap_or_else(|| std::mem::take(&mut self.data));
        data.shrink_to_fit();
        self.data.clear();
        let extents = std::mem::take(&mut self.extents);
        self.enqueue(Step::Piece(DumpPiece { extents, data: data.into(), compressed }))
    }

    /// Queues a step that is not a piece, after all bytes so far.
    pub fn announce(&mut self, step: Step) -> Result<()> {
        self.flush()?;
        self.enqueue(step)
    }

    /// Adds the bytes at `offset` of the current file.
    pub fn add(&mut self, mut offset: u64, bytes: &[u8]) -> Result<()> {
        for block in bytes.chunks(BLOCK_BYTES) {
            if *block != [0; BLOCK_BYTES][..block.len()] {
                if self.data.len() + block.len() > PIECE_BYTES {
                    self.flush()?;
                }
                self.data.reserve_exact(PIECE_BYTES - self.data.len());
                self.data.extend(block);
                match self.extents.last_mut() {
                    Some(last) if last.offset + u64::from(last.bytes) == offset => last.bytes += block.len() as u32,
                    _ => self.extents.push(DumpExtent { offset, bytes: block.len() as u32 }),
                }
            }
            offset += block.len() as u64;
        }
        Ok(())
    }

    /// Returns once the agent has all that is queued, or with `abandon` once it has the piece that is on its way.
    pub fn close(self, abandon: bool) -> Result<()> {
        self.backlog.is_abandoned.store(abandon, Relaxed);
        drop(self.queue);
        self.sender.join().ok().context("the sender has crashed")?
    }
}
