//! Turns what `send_files.sh` writes into pieces, and pieces into what `receive_files.sh` reads.

use std::{
    io,
    io::{BufRead, Read, Seek, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use nodescope_files::{Checksum, Piece, Sink, send_bytes, zeros};
use nodescope_proto::{
    json::from_bytes,
    v1::{FileEntry, Mark},
};
use tar::{EntryType, Header};

const NANOSECONDS: i64 = 1_000_000_000;
/// The tar crate holds a long name in memory, and a container can claim any length for it.
const MAX_HEADER_BYTES: u64 = 1 << 20;

fn malformed() -> io::Error {
    io::Error::other("the container has sent something that is not its files")
}

/// A reader that allows only so much until it is told that a header has ended.
struct Metered<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.set(self.1.get().checked_sub(length as u64).ok_or_else(malformed)?);
        Ok(length)
    }
}

fn read_folder(from: impl Read, source: &Path, sink: Sink<'_>) -> io::Result<()> {
    let allowance = MAX_HEADER_BYTES.into();
    let mut archive = tar::Archive::new(Metered(from, &allowance));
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
    // tar goes on past what it cannot read, and fails only at its end.
    if let Err(error) = io::copy(&mut archive.into_inner(), &mut io::sink()) {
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

fn header(kind: EntryType, entry: &FileEntry, bytes: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(entry.mode.unwrap_or(0o644) & 0o1777);
    header.set_mtime((entry.modified_ns / NANOSECONDS).try_into().unwrap_or_default());
    header.set_size(bytes);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn text(name: &[u8]) -> io::Result<&str> {
    str::from_utf8(name).map_err(|_| io::Error::other(format!("the name \"{}\" is not UTF-8", name.escape_ascii())))
}

/// Each file waits in a temporary one, since an archive has a file's length before its bytes.
pub fn write(pieces: impl Iterator<Item = Piece>, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    let mut folder = PathBuf::new();
    let mut file = None;
    let mut checksum = Checksum::default();
    let path_in = |folder: &Path, entry: &FileEntry| {
        let name = if folder.as_os_str().is_empty() { "item" } else { text(&entry.name)? };
        let is_bare = Path::new(name).file_name().is_some_and(|last| last == name);
        is_bare.then(|| folder.join(name)).ok_or_else(malformed)
    };
    for piece in pieces {
        let mut add = |bytes: &[u8]| {
            checksum.add(bytes);
            file.as_mut().map_or(Ok(()), |(_, spool): &mut (FileEntry, std::fs::File)| spool.write_all(bytes))
        };
        match piece {
            Piece::Data(bytes) => add(&bytes)?,
            Piece::Hole(length) => zeros(length).try_for_each(add)?,
            Piece::Folder(entry) => {
                folder = path_in(&folder, &entry)?;
                archive.append_data(&mut header(EntryType::Directory, &entry, 0), &folder, io::empty())?;
            }
            Piece::FolderEnd(_) => drop(folder.pop()),
            Piece::File(entry) => (file, checksum) = (Some((entry, tempfile::tempfile()?)), Checksum::default()),
            Piece::FileSha256(expected) => {
                checksum.verify(&expected)?;
                let (entry, mut spool) = file.take().ok_or_else(malformed)?;
                let mut header = header(EntryType::Regular, &entry, spool.stream_position()?);
                spool.rewind()?;
                archive.append_data(&mut header, path_in(&folder, &entry)?, spool)?;
            }
            Piece::Link(entry) => {
                let mut header = header(EntryType::Symlink, &entry, 0);
                archive.append_link(&mut header, path_in(&folder, &entry)?, text(&entry.link_target)?)?;
            }
            Piece::Failed(_) => file = None,
            Piece::TotalBytes(_) | Piece::Skipped(_) => {}
            Piece::End(_) => {
                archive.append_data(&mut header(EntryType::Regular, &FileEntry::default(), 0), "whole", io::empty())?;
                return archive.into_inner()?.flush();
            }
        }
    }
    Err(io::Error::other("the source ended before the copy did"))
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
        let mut header = header(kind, &FileEntry::default(), 0);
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
    nodescope_fuzz::fuzz([sample, b"file 644 1\nx".to_vec()])
        .bytes(|bytes| assert!(depths(bytes).is_none_or(|(depth, _)| depth == 0)));
}
