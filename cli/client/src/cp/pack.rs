//! Turns pieces into the archive that `receive_files.sh` reads.

use std::{
    io,
    io::{Seek, Write},
    path::{Path, PathBuf},
};

use nodescope_files::{Checksum, Piece, zeros};
use nodescope_proto::v1::FileEntry;
use tar::{EntryType, Header};

pub const NANOSECONDS: i64 = 1_000_000_000;

fn malformed() -> io::Error {
    io::Error::other("the source has sent something that is not a tree of files")
}

pub fn header(kind: EntryType, entry: &FileEntry, bytes: u64) -> Header {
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
    let mut locked_folders = 0;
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
                let mode = entry.mode.unwrap_or(0o755) & 0o1777;
                let writable = FileEntry { mode: Some(mode | 0o700), ..entry };
                archive.append_data(&mut header(EntryType::Directory, &writable, 0), &folder, io::empty())?;
                // busybox's tar could not fill it. So the script sets its mode afterwards, by a link that is named for that.
                if writable.mode != Some(mode) {
                    locked_folders += 1;
                    let link = format!("lock-{:010}-{mode:o}", u32::MAX - locked_folders);
                    archive.append_link(&mut header(EntryType::Symlink, &writable, 0), link, &folder)?;
                }
            }
            Piece::FolderEnd(_) => drop(folder.pop()),
            Piece::Matches(_) => return Err(malformed()),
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
