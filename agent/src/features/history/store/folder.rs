//! The history's folder on the node. Everything here may block for as long as the disk does.

use std::{
    fs,
    fs::{DirBuilder, File},
    io,
    io::{Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::{libc::O_NOFOLLOW, sys::statvfs::fstatvfs};

use super::{order::Span, segment::MAX_FILE_BYTES};

const JOURNAL: &str = "journal";
/// A segment has this name until all of it is on the disk.
const UNFINISHED: &str = "unfinished";
const SEGMENT_ENDING: &str = ".segment";
const BLOCK_BYTES: u64 = 4096;
/// The kubelet evicts pods at 5%.
const MIN_FREE_INODES_PERCENT: u64 = 6;

/// What a file of this length takes on the disk.
pub fn size_on_disk(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(BLOCK_BYTES)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentFile {
    /// The order of writing, which no clock affects.
    pub number: u64,
    pub span: Span,
    pub size: u64,
}

impl SegmentFile {
    pub fn name(&self) -> String {
        let Span { run, start_ms, end_ms } = self.span;
        format!("{:010}_{run:08x}_{start_ms}_{end_ms}{SEGMENT_ENDING}", self.number)
    }

    /// `None` for any name that the recorder would not give.
    fn named(name: &str, size: u64) -> Option<Self> {
        let [number, run, start, end] = name.strip_suffix(SEGMENT_ENDING)?.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let time = |text: &str| text.parse::<i64>().ok().filter(|time| time.unsigned_abs() < 1 << 48);
        let span = Span { run: u32::from_str_radix(run, 16).ok()?, start_ms: time(start)?, end_ms: time(end)? };
        Some(Self { number: number.parse::<u32>().ok()?.into(), span, size }).filter(|file| file.name() == name)
    }
}

fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

/// The segments, oldest first, and the journal.
pub fn read(path: &Path) -> io::Result<(Vec<SegmentFile>, Vec<u8>)> {
    let entries = unless_absent(fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>))?;
    let segment = |entry: &fs::DirEntry| {
        SegmentFile::named(entry.file_name().to_str()?, size_on_disk(entry.metadata().ok()?.len() as usize))
    };
    let mut segments = Vec::from_iter(entries.iter().filter_map(segment));
    segments.sort_by_key(|segment| segment.number);
    let mut journal = Vec::new();
    let read_journal = |file: File| file.take(MAX_FILE_BYTES as u64).read_to_end(&mut journal);
    unless_absent(File::open(path.join(JOURNAL)).and_then(read_journal))?;
    Ok((segments, journal))
}

/// Deletes the recorder's own files, and then the folders that it made, if they hold nothing else.
pub fn purge(path: &Path) -> io::Result<()> {
    let segments = read(path)?.0.into_iter().map(|segment| segment.name());
    for name in segments.chain([JOURNAL, UNFINISHED].map(String::from)) {
        unless_absent(fs::remove_file(path.join(name)))?;
    }
    if fs::remove_dir(path).is_ok() && path.ends_with("nodescope/history") {
        let _ = path.parent().map(fs::remove_dir);
    }
    Ok(())
}

/// The folder, locked for writing.
pub struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    pub fn lock(path: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let handle = File::open(&path)?;
        handle.try_lock().map_err(|_| io::Error::other("another agent is writing there"))?;
        Ok(Self { path, handle })
    }

    /// Fails if writing `bytes` more would leave less than this share of the filesystem free.
    pub fn check_room(&self, bytes: u64, min_free_percent: u8) -> io::Result<()> {
        let disk = fstatvfs(&self.handle)?;
        let free = (disk.blocks_available() * disk.fragment_size()).saturating_sub(bytes);
        if u128::from(free) * 100 < u128::from(disk.blocks() * disk.fragment_size()) * u128::from(min_free_percent) {
            return Err(io::Error::other(format!("less than {min_free_percent}% of its disk is free")));
        }
        if min_free_percent > 0 && disk.files_available() < disk.files() / 100 * MIN_FREE_INODES_PERCENT {
            return Err(io::Error::other("its disk is short of inodes"));
        }
        Ok(())
    }

    /// A file of that name is replaced, and never written into.
    fn create(&self, name: &str) -> io::Result<File> {
        self.remove(name)?;
        File::options().append(true).create_new(true).mode(0o600).custom_flags(O_NOFOLLOW).open(self.path.join(name))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        unless_absent(fs::remove_file(self.path.join(name)))
    }

    pub fn write_segment(&self, file: &SegmentFile, bytes: &[u8]) -> io::Result<()> {
        let mut unfinished = self.create(UNFINISHED)?;
        let written = unfinished.write_all(bytes).and_then(|()| unfinished.sync_data());
        written.inspect_err(|_| drop(self.remove(UNFINISHED)))?;
        fs::rename(self.path.join(UNFINISHED), self.path.join(file.name()))?;
        self.handle.sync_all()
    }

    pub fn start_journal(&self) -> io::Result<File> {
        self.remove(UNFINISHED)?;
        self.create(JOURNAL).and_then(|journal| self.handle.sync_all().map(|()| journal))
    }

    pub fn journal_size(&self) -> u64 {
        self.path.join(JOURNAL).metadata().map_or(0, |journal| size_on_disk(journal.len() as usize))
    }
}

/// Appends to a journal, and returns once that would survive a loss of power.
pub fn append(journal: &mut File, bytes: &[u8]) -> io::Result<()> {
    journal.write_all(bytes)?;
    journal.sync_data()?;
    if journal.metadata()?.nlink() == 0 { Err(io::Error::other("its files were deleted")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_segment_names() {
        fuzz(["0000000007_0000abcd_-5_1767225600000.segment"]).text(|name| {
            assert!(SegmentFile::named(name, 0).is_none_or(|file| file.name() == name && !name.contains('/')));
        });
    }
}
