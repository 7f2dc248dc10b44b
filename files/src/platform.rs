//! What differs between Unix and Windows.

pub use os::*;

#[cfg(unix)]
mod os {
    pub use std::os::unix::fs::symlink;
    use std::{
        ffi::OsStr,
        fs::{File, Metadata, Permissions},
        io,
        os::unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt, fchown},
        },
        path::{Path, PathBuf},
    };

    pub fn path_from(bytes: &[u8]) -> Option<PathBuf> {
        Some(OsStr::from_bytes(bytes).into())
    }

    pub fn mode_of(file: &Metadata) -> u32 {
        file.mode() & 0o7777
    }

    /// Owners are not copied, so a set-user-id bit would hand out the rights of whoever copies.
    pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(mode & 0o1777))
    }

    /// A file that is replaced keeps its owner, where the writer may arrange that.
    pub fn keep_owner(new: &File, old: &Metadata) {
        let _ = fchown(new, Some(old.uid()), Some(old.gid()));
    }

    pub fn open_folder(path: &Path) -> io::Result<File> {
        File::open(path)
    }
}

#[cfg(windows)]
mod os {
    pub use std::os::windows::fs::symlink_file as symlink;
    use std::{
        fs::{File, Metadata},
        io,
        os::windows::fs::OpenOptionsExt,
        path::{Path, PathBuf},
    };

    /// A colon would name a drive or a hidden stream, and Windows drops a dot or a space at the end.
    pub fn path_from(bytes: &[u8]) -> Option<PathBuf> {
        str::from_utf8(bytes).ok().filter(|text| !text.contains(':') && !text.ends_with(['.', ' '])).map(PathBuf::from)
    }

    pub fn mode_of(file: &Metadata) -> u32 {
        if file.is_dir() { 0o755 } else { 0o644 }
    }

    pub fn set_mode(_: &File, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn keep_owner(_: &File, _: &Metadata) {}

    pub fn open_folder(path: &Path) -> io::Result<File> {
        const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
        File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
    }
}
