//! Reads a tree. What cannot be read is reported, and the rest is still sent.

use std::{
    collections::HashSet,
    fs,
    fs::{File, Metadata},
    io,
    io::Read,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use nodescope_proto::v1::{FileEntry, Mark};

use crate::{
    Piece, error_context, platform, read,
    read::{SendError, Sink},
};

fn nanoseconds(time: SystemTime) -> i64 {
    let clamped = |time: std::time::Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
    time.duration_since(UNIX_EPOCH).map_or_else(|earlier| -clamped(earlier.duration()), clamped)
}

fn entry(path: &Path, metadata: &Metadata) -> FileEntry {
    FileEntry {
        name: path.file_name().unwrap_or_default().as_encoded_bytes().to_vec().into(),
        mode: Some(platform::mode_of(metadata)),
        modified_ns: metadata.modified().map(nanoseconds).unwrap_or_default(),
        link_target: Default::default(),
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|child| Ok(child?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn size(path: &Path, metadata: &Metadata) -> u64 {
    if !metadata.is_dir() {
        return if metadata.is_file() { metadata.len() } else { 0 };
    }
    let child = |path: PathBuf| Some(size(&path, &path.symlink_metadata().ok()?));
    children(path).into_iter().flatten().filter_map(child).fold(0, u64::saturating_add)
}

fn unreadable(path: &Path, error: io::Error) -> Piece {
    Piece::Failed(error_context("read", path)(error).to_string())
}

/// Ends the file that is being sent: with its digest, or with the reason that it could not be read.
fn close_file(path: &Path, digest: Result<Vec<u8>, SendError>, sink: Sink<'_>) -> io::Result<()> {
    match digest {
        Ok(digest) => sink(Piece::FileSha256(digest.into())),
        Err(SendError::Source(error)) => sink(unreadable(path, error)),
        Err(SendError::Sink(error)) => Err(error),
    }
}

fn send_file(path: &Path, sink: Sink<'_>) -> io::Result<()> {
    // The path may name another file by now, so the metadata is taken from the open file.
    let (metadata, file) = match File::open(path).and_then(|file| Ok((file.metadata()?, file))) {
        Ok(opened) => opened,
        Err(error) => return sink(unreadable(path, error)),
    };
    sink(Piece::File(entry(path, &metadata)))?;
    close_file(path, read::send_file(file, sink), sink)
}

/// Each path with its file's device, inode and creation time, which survive a rename. The time is needed because inodes
/// are reused.
fn file_identities(children: &[PathBuf]) -> impl Iterator<Item = ((u64, u64, Option<SystemTime>), &PathBuf)> {
    children.iter().filter_map(|child| {
        let metadata = child.symlink_metadata().ok()?;
        let (device, inode) = platform::identity(&metadata)?;
        Some(((device, inode, metadata.created().ok()), child))
    })
}

fn send_folder(path: &Path, entry: FileEntry, listed: &[PathBuf], sink: Sink<'_>) -> io::Result<()> {
    let names_before = HashSet::<_>::from_iter(file_identities(listed));
    sink(Piece::Folder(entry))?;
    for child in listed {
        match child.symlink_metadata() {
            Ok(metadata) => send_entry(child, &metadata, sink)?,
            Err(error) => sink(unreadable(child, error))?,
        }
    }
    // Report files that were renamed meanwhile. After a log rotation every listed name can still be read, and yet one
    // file's contents were never sent.
    let files_before = HashSet::<_>::from_iter(names_before.iter().map(|(file, _)| *file));
    for (file, name) in file_identities(&children(path).unwrap_or_default()) {
        if files_before.contains(&file) && !names_before.contains(&(file, name)) {
            let cause = "it got this name during the copy, which may therefore lack it; try again";
            sink(unreadable(name, io::Error::other(cause)))?;
        }
    }
    sink(Piece::FolderEnd(Mark {}))
}

fn send_entry(path: &Path, metadata: &Metadata, sink: Sink<'_>) -> io::Result<()> {
    let entry = entry(path, metadata);
    let attempt = if metadata.is_dir() {
        children(path).map(|children| send_folder(path, entry, &children, sink))
    } else if metadata.is_symlink() {
        let link =
            |target: PathBuf| FileEntry { link_target: target.into_os_string().into_encoded_bytes().into(), ..entry };
        fs::read_link(path).map(|target| sink(Piece::Link(link(target))))
    } else if metadata.is_file() {
        Ok(send_file(path, sink))
    } else {
        Ok(sink(Piece::Skipped(format!("{} is not a file, a folder or a link", path.display()))))
    };
    attempt.unwrap_or_else(|error| sink(unreadable(path, error)))
}

/// Sends the file or folder at `path`, following it if it is itself a link.
pub fn send_tree(path: &Path, sink: Sink<'_>) -> io::Result<()> {
    let metadata = path.metadata().map_err(error_context("read", path))?;
    if !metadata.is_dir() && !metadata.is_file() {
        return Err(io::Error::other(format!("{} is neither a file nor a folder", path.display())));
    }
    sink(Piece::TotalBytes(size(path, &metadata)))?;
    send_entry(path, &metadata, sink)?;
    sink(Piece::End(Mark {}))
}

/// Sends what a pattern has matched, each as [`send_tree`] would, and under its own name.
pub fn send_matches(paths: &[PathBuf], sink: Sink<'_>) -> io::Result<()> {
    sink(Piece::Matches(paths.len() as u64))?;
    let sizes = paths.iter().filter_map(|path| Some(size(path, &path.metadata().ok()?)));
    sink(Piece::TotalBytes(sizes.fold(0, u64::saturating_add)))?;
    for path in paths {
        match path.metadata() {
            Ok(metadata) => send_entry(path, &metadata, sink)?,
            Err(error) => sink(unreadable(path, error))?,
        }
    }
    sink(Piece::End(Mark {}))
}

/// Sends one file of a tree, with the bytes of `from`. `source` names that in an error.
pub fn send_bytes(entry: FileEntry, from: impl Read, source: &Path, sink: Sink<'_>) -> io::Result<()> {
    sink(Piece::File(entry))?;
    close_file(source, read::send_all(from, sink), sink)
}

/// Sends a stream of bytes as one new file.
pub fn send_stream(from: impl Read, sink: Sink<'_>) -> io::Result<()> {
    let entry = FileEntry { modified_ns: nanoseconds(SystemTime::now()), ..Default::default() };
    send_bytes(entry, from, "standard input".as_ref(), sink)?;
    sink(Piece::End(Mark {}))
}
