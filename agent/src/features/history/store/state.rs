//! The store, as the recorder, the writer and the readers share it.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use nodescope_proto::v1::JournalEntry;

use super::{
    catalog::{Catalog, OpenSegment, Unwritten, span_of},
    folder, frame, reader,
    reader::{DISK_DEADLINE, DISK_HANGS, DISK_KEY, StoredSegment},
};
use crate::linux::{detached_io, host::Host};

/// A write that has taken this long has lost more than the ten seconds that a crash may.
const HUNG_AFTER: Duration = Duration::from_secs(10);
const MAX_JOURNAL_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    /// By the node's path.
    pub folder: PathBuf,
    pub max_bytes: u64,
    pub min_free_percent: u8,
}

pub struct Store {
    pub settings: Settings,
    host: Host,
    /// The folder by the agent's path. Finding that out needs the disk.
    path: OnceLock<PathBuf>,
    catalog: Mutex<Catalog>,
    changed: Condvar,
}

impl Store {
    /// This does not touch the disk.
    pub fn new(host: Host, settings: Settings) -> Self {
        Self { settings, host, path: OnceLock::new(), catalog: Mutex::default(), changed: Condvar::new() }
    }

    pub(super) fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn path(&self) -> PathBuf {
        let path = self.path.get().cloned().unwrap_or_else(|| self.host.path(&self.settings.folder));
        self.path.get_or_init(|| path).clone()
    }

    /// Reads which segments the folder has, and what an earlier agent left in its journal.
    pub(super) fn load(&self) -> io::Result<()> {
        let (on_disk, journal) = folder::read(&self.path())?;
        let left_over = Unwritten::from_journal(&journal);
        self.catalog().load(on_disk, left_over);
        Ok(())
    }

    /// Uses the disk on a thread that can be left behind.
    fn detached(self: &Arc<Self>, work: fn(&Self) -> io::Result<()>) -> io::Result<()> {
        let store = self.clone();
        let answer = detached_io::run_all(DISK_DEADLINE, [(DISK_KEY.into(), move || work(&store))]).pop().flatten();
        answer.unwrap_or_else(|| Err(io::Error::other(DISK_HANGS)))
    }

    /// A view of the folder as it is now, for an agent that does not record. This may block for a few seconds.
    pub fn read_afresh(&self) -> io::Result<Arc<Self>> {
        let store = Arc::new(Self::new(self.host.clone(), self.settings.clone()));
        store.detached(Self::load).map(|()| store)
    }

    fn change(&self, change: impl FnOnce(&mut Catalog)) {
        let mut catalog = self.catalog();
        if !catalog.is_closed {
            change(&mut catalog);
            catalog.has_changed = true;
            self.changed.notify_all();
        }
    }

    /// Returns false once the store is closed.
    pub(super) fn wait_for_change(&self) -> bool {
        let waited = self.changed.wait_while(self.catalog(), |catalog| !catalog.has_changed);
        let mut catalog = waited.unwrap_or_else(PoisonError::into_inner);
        catalog.has_changed = catalog.is_closed;
        !catalog.is_closed
    }

    pub fn append(&self, entry: &JournalEntry) {
        let frame = frame::encode(entry).into();
        self.change(|catalog| {
            catalog.open.span = entry.segment.as_ref().map(span_of).unwrap_or_default();
            catalog.open.frames.push(frame);
        });
    }

    /// Whether the open segment should be finished early, to stay a small part of the cap and of the agent's memory.
    pub fn is_journal_full(&self) -> bool {
        let bytes = self.catalog().open.frames.iter().map(|frame| frame.len() as u64).sum::<u64>();
        bytes >= (self.settings.max_bytes / 8).min(MAX_JOURNAL_BYTES)
    }

    /// Finishes the open segment. The next entry starts another.
    pub fn seal(&self) {
        let frames = self.catalog().open.frames.clone();
        let finished = Unwritten::from_frames(frames.iter().map(|frame| &frame[..]), false);
        self.change(|catalog| {
            catalog.open = OpenSegment::default();
            finished.into_iter().for_each(|segment| catalog.add_unwritten(segment));
        });
    }

    /// Whether the segments of earlier agents are known yet.
    pub fn is_loaded(&self) -> bool {
        self.catalog().is_loaded
    }

    /// Every segment, oldest first.
    pub fn segments(&self, now_ms: i64) -> Vec<StoredSegment> {
        reader::segments(&self.catalog(), &self.path.get().cloned().unwrap_or_default(), now_ms)
    }

    /// Why the newest history is only in memory.
    pub fn write_error(&self) -> Option<String> {
        let catalog = self.catalog();
        let is_hung = catalog.busy_since.is_some_and(|since| since.elapsed() > HUNG_AFTER);
        is_hung.then(|| DISK_HANGS.into()).or_else(|| catalog.write_error.clone())
    }

    /// Ends the writer, and takes no more entries.
    pub fn close(&self) {
        self.change(|catalog| catalog.is_closed = true);
    }

    /// Closes the store, and deletes its files. This may block for a few seconds.
    pub fn purge(self: &Arc<Self>) -> io::Result<()> {
        self.close();
        let deadline = Instant::now() + DISK_DEADLINE;
        while self.catalog().busy_since.is_some() {
            if Instant::now() > deadline {
                return Err(io::Error::other(DISK_HANGS));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        *self.catalog() = Catalog { is_closed: true, has_changed: true, is_loaded: true, ..Default::default() };
        self.detached(|store| folder::purge(&store.path()))
    }
}
