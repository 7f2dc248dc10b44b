//! Makes the disk hold what the catalog has. It runs on a thread of its own, so a slow disk delays nothing else.

use std::{fs::File, io, time::Instant};

use super::{
    catalog::{OpenSegment, Unwritten},
    folder,
    folder::{Folder, SegmentFile, size_on_disk},
    order::Span,
    state::Store,
};

struct Journal {
    file: File,
    span: Span,
    frames: usize,
    bytes: usize,
}

pub struct Writer<'a> {
    store: &'a Store,
    folder: Option<Folder>,
    journal: Option<Journal>,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, folder: None, journal: None }
    }

    /// Deletes the oldest segments until `others` more bytes fit under the cap.
    fn make_room(&self, folder: &Folder, others: u64) -> io::Result<()> {
        loop {
            let oldest = {
                let catalog = self.store.catalog();
                let total = others + catalog.on_disk.iter().map(|file| file.size).sum::<u64>();
                catalog.on_disk.front().filter(|_| total > self.store.settings.max_bytes).cloned()
            };
            let Some(oldest) = oldest else { return Ok(()) };
            folder.remove(&oldest.name())?;
            self.store.catalog().on_disk.pop_front();
        }
    }

    fn write_segment(&self, folder: &Folder, Unwritten { span, bytes }: Unwritten) -> io::Result<()> {
        let number = self.store.catalog().on_disk.back().map_or(0, |last| last.number + 1);
        let file = SegmentFile { number, span, size: size_on_disk(bytes.len()) };
        self.make_room(folder, file.size + folder.journal_size())?;
        folder.check_room(file.size, self.store.settings.min_free_percent)?;
        folder.write_segment(&file, &bytes)?;
        let mut catalog = self.store.catalog();
        catalog.unwritten.retain(|unwritten| !unwritten.span.is_same_segment(&span));
        catalog.on_disk.push_back(file);
        Ok(())
    }

    fn write_journal(&self, folder: &Folder, journal: Option<Journal>, open: OpenSegment) -> io::Result<Journal> {
        let journal = journal.filter(|journal| journal.span.is_same_segment(&open.span));
        let (frames, bytes) = journal.as_ref().map_or((0, 0), |journal| (journal.frames, journal.bytes));
        let new = open.frames.get(frames..).unwrap_or_default().concat();
        self.make_room(folder, size_on_disk(bytes + new.len()))?;
        folder.check_room(size_on_disk(new.len()), self.store.settings.min_free_percent)?;
        let mut file = journal.map_or_else(|| folder.start_journal(), |journal| Ok(journal.file))?;
        folder::append(&mut file, &new)?;
        Ok(Journal { file, span: open.span, frames: open.frames.len(), bytes: bytes + new.len() })
    }

    /// After an error everything is opened afresh, since the folder may have been remounted or removed.
    fn write(&mut self) -> io::Result<()> {
        let journal = self.journal.take();
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => {
                let folder = Folder::lock(self.store.path());
                // What cannot be written can often still be read.
                if folder.is_ok() || !self.store.catalog().is_loaded {
                    self.store.load()?;
                }
                folder?
            }
        };
        // The journal is replaced only once the segment that it held is safe.
        let open = loop {
            let catalog = self.store.catalog();
            let Some(unwritten) = catalog.unwritten.front().cloned() else { break catalog.open.clone() };
            drop(catalog);
            self.write_segment(&folder, unwritten)?;
        };
        if !open.frames.is_empty() {
            self.journal = Some(self.write_journal(&folder, journal, open)?);
        }
        self.folder = Some(folder);
        Ok(())
    }

    /// Writes what is new, and notes how that went.
    pub fn catch_up(&mut self) {
        match &mut *self.store.catalog() {
            catalog if catalog.is_closed => return,
            catalog => catalog.busy_since = Some(Instant::now()),
        }
        let write_error = self.write().err().map(|error| error.to_string());
        let mut catalog = self.store.catalog();
        match &write_error {
            _ if write_error == catalog.write_error => {}
            Some(error) => tracing::warn!(error, "history cannot be written, and is kept in memory"),
            None => tracing::info!("history is written to the disk again"),
        }
        (catalog.write_error, catalog.busy_since) = (write_error, None);
    }
}
