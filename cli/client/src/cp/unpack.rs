//! Turns what `send_files.sh` writes into pieces. A container may send anything.

use std::{
    fs::File,
    io,
    io::{BufRead, BufReader, Read, Seek},
    path::Path,
};

use bytes::Bytes;
use nodescope_files::{Piece, Sink, send_bytes};
use nodescope_proto::{
    json::from_bytes,
    v1::{FileEntry, Mark},
};
use tar::EntryType;

use super::pack::NANOSECONDS;

/// The tar crate holds a long name in memory, and a container can claim any length for it.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// In GNU tar's complaint about a file that it has filled with zeros, and in busybox's about one that it has cut.
pub const SHRANK: [&str; 2] = ["File shrank", "short read"];

fn malformed() -> io::Error {
    io::Error::other("the container has sent something that is not its files")
}

/// A reader that allows only so much until it is told that a header has ended.
struct Metered<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        // An archive has its own end. Without this, the tar crate would take a file that is cut for whole.
        if length == 0 && !buffer.is_empty() {
            return Err(io::Error::other("the archive is cut short"));
        }
        self.1.set(self.1.get().checked_sub(length as u64).ok_or_else(malformed)?);
        Ok(length)
    }
}

/// The archive waits in a file, with the error that tar has ended with. GNU tar fills a file that shrinks with zeros, and
/// says so only afterwards. Other faults spoil no file, so the rest is still copied.
fn spool(mut from: impl Read) -> io::Result<(File, Option<io::Error>)> {
    let mut file = tempfile::tempfile()?;
    match io::copy(&mut from, &mut file).err() {
        Some(error)
            if !error.to_string().starts_with("tar: ") || SHRANK.iter().any(|it| error.to_string().contains(it)) =>
        {
            Err(error)
        }
        failure => file.rewind().map(|()| (file, failure)),
    }
}

fn read_folder(from: impl Read, source: &Path, sink: Sink<'_>) -> io::Result<()> {
    let (file, failure) = spool(from)?;
    let allowance = MAX_HEADER_BYTES.into();
    let mut archive = tar::Archive::new(Metered(BufReader::new(file), &allowance));
    // The names of the open folders, of which the first is ".".
    let mut open: Vec<Bytes> = Vec::new();
    for item in archive.entries()? {
        let item = item?;
        allowance.set(item.size().saturating_add(MAX_HEADER_BYTES));
        let path = item.path_bytes().into_owned();
        let names = Vec::from_iter(path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()));
        let (name, parents) = names.split_last().ok_or_else(malformed)?;
        if parents.is_empty() != open.is_empty() || !open.iter().take(parents.len()).eq(parents) {
            return Err(malformed());
        }
        open.drain(parents.len()..).try_for_each(|_| sink(Piece::FolderEnd(Mark {})))?;
        let entry = FileEntry {
            name: Bytes::copy_from_slice(name),
            mode: item.header().mode().ok(),
            modified_ns: i64::try_from(item.header().mtime()?).unwrap_or_default().saturating_mul(NANOSECONDS),
            link_target: item.link_name_bytes().unwrap_or_default().into_owned().into(),
        };
        let place = source.join(from_bytes(&path).trim_start_matches("./"));
        match item.header().entry_type() {
            EntryType::Directory => {
                open.push(entry.name.clone());
                sink(Piece::Folder(entry))?;
            }
            _ if open.is_empty() => return Err(malformed()),
            EntryType::Regular | EntryType::GNUSparse => send_bytes(entry, item, &place, sink)?,
            EntryType::Symlink => sink(Piece::Link(entry))?,
            EntryType::Link => {
                let other = from_bytes(&entry.link_target);
                sink(Piece::Failed(format!(
                    "cannot read {}: tar gives it only as a hard link to {other}",
                    place.display()
                )))?;
            }
            _ => sink(Piece::Skipped(format!("{} is not a file, a folder or a link", place.display())))?,
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    if let Some(error) = failure {
        sink(Piece::Failed(error.to_string()))?;
    }
    if open.is_empty() {
        return Err(malformed());
    }
    open.iter().try_for_each(|_| sink(Piece::FolderEnd(Mark {})))
}

/// `from` must end with an error unless the script has succeeded. `source` is what it was asked for.
pub fn read(mut from: impl BufRead, source: &Path, sink: Sink<'_>) -> io::Result<()> {
    let mut first_line = String::new();
    from.by_ref().take(100).read_line(&mut first_line)?;
    let mut words = first_line.split_whitespace();
    match words.next() {
        Some("folder") => read_folder(from, source, sink)?,
        Some("file") => {
            let mode = words.next().and_then(|mode| u32::from_str_radix(mode, 8).ok());
            let modified =
                words.next().and_then(|seconds| seconds.parse().ok()).unwrap_or(jiff::Timestamp::now().as_second());
            let entry = FileEntry { mode, modified_ns: modified.saturating_mul(NANOSECONDS), ..Default::default() };
            send_bytes(entry, from, source, sink)?;
        }
        _ => return Err(malformed()),
    }
    sink(Piece::End(Mark {}))
}

#[test]
fn only_a_complaint_that_spoils_no_file_lets_the_rest_be_copied() {
    let is_kept = |complaint: &str| {
        let failure = futures::stream::iter([Err::<Bytes, _>(io::Error::other(complaint.to_owned()))]);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let from = tokio_util::io::StreamReader::new(failure);
        spool(tokio_util::io::SyncIoBridge::new_with_handle(from, runtime.handle().clone())).is_ok()
    };
    assert!(is_kept("tar: ./a: Cannot open: Permission denied"));
    assert!(!is_kept("tar: ./a: File shrank by 3 bytes; padding with zeros") && !is_kept("the connection ended"));
}

#[test]
fn fuzz_archives() {
    let mut archive = tar::Builder::new(b"folder\n".to_vec());
    for (kind, path) in [
        (EntryType::Directory, "."),
        (EntryType::Directory, "./a"),
        (EntryType::Regular, "./a/b"),
        (EntryType::Regular, "./c"),
    ] {
        let mut header = super::pack::header(kind, &FileEntry::default(), 0);
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_cksum();
        archive.append(&header, io::empty()).unwrap();
    }
    let depths = |bytes: &[u8]| {
        let (mut depth, mut of_files) = (0, Vec::new());
        let mut count = |piece| {
            match piece {
                Piece::Folder(_) => depth += 1,
                Piece::FolderEnd(_) => depth -= 1,
                Piece::File(_) => of_files.push(depth),
                _ => {}
            }
            Ok(())
        };
        read(bytes, "/source".as_ref(), &mut count).ok().map(|()| (depth, of_files))
    };
    let sample = archive.into_inner().unwrap();
    assert_eq!(depths(&sample), Some((0, vec![2, 1])));
    assert_eq!(depths(&sample[..sample.len() - 1024]), None);
    nodescope_fuzz::fuzz([sample, b"file 644 1\nx".to_vec()])
        .bytes(|bytes| assert!(depths(bytes).is_none_or(|(depth, _)| depth == 0)));
}
