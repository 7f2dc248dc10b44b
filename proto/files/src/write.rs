//! Writes one file. What it replaces is not touched until all of it has arrived and matches its checksum.

use std::{
    fs,
    fs::File,
    io,
    io::{Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use nodescope_proto::v1::FileEntry;
use tempfile::{Builder, TempPath};

use crate::{Checksum, destination, platform, zeros};

const NEW_FILE_MODE: u32 = 0o644;

/// Where a file's data is held until all of it has arrived.
enum Staging {
    /// A device or a descriptor is written as the data comes.
    None,
    /// In its folder with no name, so that nothing is left if the writer is killed.
    Unnamed,
    /// Where the filesystem has no unnamed files. It is deleted when dropped.
    Named(TempPath),
}

pub struct OpenFile {
    file: File,
    staging: Staging,
    pub path: PathBuf,
    entry: FileEntry,
    checksum: Checksum,
    /// Whether nothing was at `path` when the data began to come.
    is_new: bool,
}

/// Errors are ignored, since some filesystems cannot store times.
fn set_time(entry: &FileEntry, file: &File) {
    let offset = Duration::from_nanos(entry.modified_ns.unsigned_abs());
    let time = if entry.modified_ns < 0 { UNIX_EPOCH.checked_sub(offset) } else { UNIX_EPOCH.checked_add(offset) };
    let _ = time.map(|time| file.set_modified(time));
}

/// For a new file or folder. Errors are ignored, since some filesystems cannot store modes.
pub fn set_time_and_mode(entry: &FileEntry, file: &File) {
    set_time(entry, file);
    let _ = platform::set_mode(file, entry.mode.unwrap_or(NEW_FILE_MODE));
}

/// A builder of temporary names, and the folder of `path`, in which to create them.
pub fn temporary_names_beside(path: &Path) -> (Builder<'static, 'static>, &Path) {
    let mut builder = Builder::new();
    builder.prefix(".nodescope-");
    (builder, destination::folder_of(path))
}

fn private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create_new(true).open(path)
}

/// Copies `new` into the existing file, which therefore keeps its owner, mode and attributes.
fn overwrite(mut new: &File, mut old: &File) -> io::Result<()> {
    let new_length = new.metadata()?.len();
    let shared_length = old.metadata()?.len().min(new_length);
    // Write the part past the old end first, so that a full disk leaves the old file as it was.
    new.seek(SeekFrom::Start(shared_length))?;
    old.seek(SeekFrom::Start(shared_length))?;
    if let Err(error) = io::copy(&mut new, &mut old) {
        old.set_len(shared_length)?;
        return Err(error);
    }
    new.rewind()?;
    old.rewind()?;
    io::copy(&mut new.take(shared_length), &mut old)?;
    old.set_len(new_length)?;
    platform::check_written(old)
}

impl OpenFile {
    /// `is_users_path` is true if the user gave this path, and false if its name came from the sender.
    pub fn create(path: PathBuf, entry: FileEntry, is_users_path: bool) -> io::Result<Self> {
        if is_users_path && !path.exists() && path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::new(io::ErrorKind::NotFound, "there is no such folder"));
        }
        let old = path.symlink_metadata().ok();
        let is_new = old.is_none();
        let (file, staging) = match old {
            // Another process's output may be a log, which is added to and not replaced.
            _ if is_users_path && destination::is_descriptor(&path) => {
                (File::options().append(true).open(&path)?, Staging::None)
            }
            Some(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            // Renaming over /dev/null would destroy it.
            Some(old) if !old.is_file() && !old.is_symlink() && is_users_path => {
                (File::options().write(true).open(&path)?, Staging::None)
            }
            Some(old) if !old.is_file() && !old.is_symlink() => {
                return Err(io::Error::other("a special file is in the way"));
            }
            _ => {
                let (builder, folder) = temporary_names_beside(&path);
                match platform::unnamed_file(folder) {
                    Some(file) => (file, Staging::Unnamed),
                    None => {
                        let (file, temporary) = builder.make_in(folder, private_file)?.into_parts();
                        (file, Staging::Named(temporary))
                    }
                }
            }
        };
        Ok(Self { file, staging, path, entry, checksum: Checksum::default(), is_new })
    }

    pub fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.checksum.add(data);
        self.file.write_all(data)
    }

    pub fn skip(&mut self, hole: u32) -> io::Result<()> {
        if matches!(self.staging, Staging::None) {
            return zeros(hole).try_for_each(|zeros| self.write(zeros));
        }
        zeros(hole).for_each(|zeros| self.checksum.add(zeros));
        let length = self.file.seek(SeekFrom::Current(hole.into()))?;
        self.file.set_len(length)
    }

    pub fn commit(mut self, sha256: &[u8]) -> io::Result<()> {
        self.checksum.verify(sha256)?;
        platform::check_written(&self.file)?;
        let temporary = match self.staging {
            Staging::None => return Ok(()),
            Staging::Named(temporary) => temporary,
            Staging::Unnamed => {
                // A new file needs no temporary name, which for a small one would be a third of its cost.
                if self.is_new {
                    set_time_and_mode(&self.entry, &self.file);
                    if platform::link_unnamed_file(&self.file, &self.path).is_ok() {
                        return Ok(());
                    }
                }
                let (builder, folder) = temporary_names_beside(&self.path);
                builder.make_in(folder, |name| platform::link_unnamed_file(&self.file, name))?.into_temp_path()
            }
        };
        match fs::symlink_metadata(&self.path).ok().filter(|old| old.is_file()) {
            None => set_time_and_mode(&self.entry, &self.file),
            Some(old) => {
                set_time(&self.entry, &self.file);
                if platform::copy_access_from(&self.file, &self.path, &old).is_err() {
                    let old = platform::open_to_overwrite(&self.path).map_err(|error| {
                        let cause =
                            "a new file could not get its owner and permissions, nor can it be written in place";
                        io::Error::new(error.kind(), format!("{cause}: {error}"))
                    })?;
                    return overwrite(&self.file, &old).map(|()| set_time(&self.entry, &old));
                }
            }
        }
        temporary.persist(&self.path).map_err(|failure| match failure.error.kind() {
            io::ErrorKind::ResourceBusy => {
                io::Error::other("it is a mount, so it cannot be replaced; write it in place with `shell -- tee`")
            }
            _ => failure.error,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_overwritten_by_a_longer_or_a_shorter_one() {
        let file = |text: &str| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file
        };
        for new in ["", "new", "a much longer text"] {
            let mut old = file("old text");
            overwrite(&file(new), &old).unwrap();
            old.rewind().unwrap();
            assert_eq!(io::read_to_string(old).unwrap(), new);
        }
    }
}
