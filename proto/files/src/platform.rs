//! What differs between Unix and Windows.

pub use os::*;

#[cfg(unix)]
mod os {
    pub use std::os::unix::fs::symlink;
    use std::{
        collections::BTreeMap,
        ffi::{OsStr, OsString},
        fs::{File, Metadata, Permissions},
        io,
        ops::Range,
        os::{
            fd::AsRawFd,
            unix::{
                ffi::OsStrExt,
                fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
            },
        },
        path::{Path, PathBuf},
        time::UNIX_EPOCH,
    };

    use rustix::{
        fs::{SeekFrom, seek},
        io::Errno,
    };
    use xattr::FileExt;

    /// The bits of a mode that are copied.
    const COPIED_MODE: u32 = 0o1777;
    /// Extended attributes that are valid only for a file's present contents, and so are not copied to its replacement.
    const CONTENT_ATTRIBUTES: [&str; 3] = ["security.capability", "security.ima", "security.evm"];
    /// Writes through `mmap` update a file's times only once after each writeback, which happens twice a minute. This
    /// is several times as long.
    const UNCHANGED_SECONDS: i64 = 120;

    pub fn path_from(bytes: &[u8]) -> Option<PathBuf> {
        Some(OsStr::from_bytes(bytes).into())
    }

    pub fn mode_of(file: &Metadata) -> u32 {
        file.mode() & 0o7777
    }

    /// Owners are not copied, so a set-user-id bit would hand out the rights of whoever copies.
    pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(mode & COPIED_MODE))
    }

    /// The extended attributes, which hold access control lists and security labels.
    fn attributes(
        names: io::Result<xattr::XAttrs>,
        get: impl Fn(&OsStr) -> io::Result<Option<Vec<u8>>>,
    ) -> io::Result<BTreeMap<OsString, Vec<u8>>> {
        // A filesystem that has none cannot list them.
        let names = names.into_iter().flatten().filter(|name| !CONTENT_ATTRIBUTES.iter().any(|other| name == other));
        names.map(|name| Ok((name.clone(), get(&name)?.unwrap_or_default()))).collect()
    }

    /// Gives a new file the owner, mode and attributes of the one that it is to replace, or fails.
    pub fn copy_access_from(new: &File, old_path: &Path, old: &Metadata) -> io::Result<()> {
        let wanted = attributes(xattr::list(old_path), |name| xattr::get(old_path, name))?;
        let present = attributes(new.list_xattr(), |name| new.get_xattr(name))?;
        present.keys().filter(|name| !wanted.contains_key(*name)).try_for_each(|name| new.remove_xattr(name))?;
        for (name, value) in wanted.iter().filter(|(name, value)| present.get(*name) != Some(value)) {
            new.set_xattr(name, value)?;
        }
        // Errors are ignored and the result is checked instead, since a filesystem with one owner and mode for all
        // files refuses these calls. The owner is set last, because only the owner may set the rest.
        let _ = set_mode(new, old.mode());
        let _ = fchown(new, Some(old.uid()), Some(old.gid()));
        let access = |file: &Metadata| (file.uid(), file.gid(), file.mode() & COPIED_MODE);
        if access(&new.metadata()?) == access(old) { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    /// A private file with no name (`O_TMPFILE`), if the filesystem supports that.
    #[cfg(target_os = "linux")]
    pub fn unnamed_file(folder: &Path) -> Option<File> {
        // A process with no capabilities can give it a name later only through /proc.
        static HAS_PROC: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        HAS_PROC.get_or_init(|| Path::new("/proc/self/fd").exists()).then_some(())?;
        File::options().read(true).write(true).mode(0o600).custom_flags(nix::libc::O_TMPFILE).open(folder).ok()
    }

    #[cfg(not(target_os = "linux"))]
    pub fn unnamed_file(_: &Path) -> Option<File> {
        None
    }

    pub fn link_unnamed_file(unnamed: &File, path: &Path) -> io::Result<()> {
        use nix::{
            fcntl::{AT_FDCWD, AtFlags},
            unistd::linkat,
        };
        let by_descriptor = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
        Ok(linkat(AT_FDCWD, Path::new(&by_descriptor), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?)
    }

    /// The device and inode, which stay the same when a file is renamed.
    pub fn identity(file: &Metadata) -> Option<(u64, u64)> {
        Some((file.dev(), file.ino()))
    }

    pub fn open_to_overwrite(path: &Path) -> io::Result<File> {
        File::options().write(true).custom_flags(nix::libc::O_NOFOLLOW).open(path)
    }

    /// A network filesystem may report a failed write only when a descriptor is closed, and `drop` would ignore that.
    pub fn check_written(file: &File) -> io::Result<()> {
        Ok(nix::unistd::close(file.try_clone()?)?)
    }

    pub fn has_no_blocks(file: &Metadata) -> bool {
        file.blocks() == 0
    }

    pub fn is_sparse(file: &Metadata) -> bool {
        file.blocks().saturating_mul(512) < file.len()
    }

    /// The next part of a file that is not a hole, from `offset` on. This moves the file's position.
    pub fn next_extent(file: &File, offset: u64) -> io::Result<Range<u64>> {
        match seek(file, SeekFrom::Data(offset)) {
            Ok(start) => Ok(start..seek(file, SeekFrom::Hole(start)).unwrap_or(u64::MAX)),
            // There is only a hole from here to the end.
            Err(Errno::NXIO) => Ok(file.metadata()?.len()..u64::MAX),
            // The filesystem cannot find holes, so the rest counts as data.
            Err(_) => Ok(offset..u64::MAX),
        }
    }

    /// The file's metadata, bypassing the cache of a network filesystem, which would miss what another machine has
    /// written.
    pub fn fresh_metadata(file: &File) -> io::Result<Metadata> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, StatxFlags, statx};
            let _ = statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
        }
        file.metadata()
    }

    pub fn is_same_version(before: &Metadata, after: &Metadata) -> bool {
        let version = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
        version(before) == version(after)
    }

    /// Whether the file has been left alone for so long that any write would show in its times.
    pub fn is_long_unchanged(file: &File, metadata: &Metadata) -> bool {
        let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed());
        now.saturating_sub(metadata.ctime()) > UNCHANGED_SECONDS && !is_in_memory(file)
    }

    /// Whether the file is on a tmpfs. That has no writeback, so writes through `mmap` never update the file's times.
    #[cfg(target_os = "linux")]
    fn is_in_memory(file: &File) -> bool {
        use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
        fstatfs(file).is_ok_and(|filesystem| filesystem.filesystem_type() == TMPFS_MAGIC)
    }

    #[cfg(not(target_os = "linux"))]
    fn is_in_memory(_: &File) -> bool {
        false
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
        ops::Range,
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

    /// A new file would get its folder's access control list, so the old one is always written in place.
    pub fn copy_access_from(_: &File, _: &Path, _: &Metadata) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn open_to_overwrite(path: &Path) -> io::Result<File> {
        File::options().write(true).open(path)
    }

    pub fn unnamed_file(_: &Path) -> Option<File> {
        None
    }

    pub fn link_unnamed_file(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn identity(_: &Metadata) -> Option<(u64, u64)> {
        None
    }

    pub fn check_written(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub fn has_no_blocks(_: &Metadata) -> bool {
        false
    }

    pub fn is_sparse(_: &Metadata) -> bool {
        false
    }

    pub fn next_extent(_: &File, offset: u64) -> io::Result<Range<u64>> {
        Ok(offset..u64::MAX)
    }

    pub fn fresh_metadata(file: &File) -> io::Result<Metadata> {
        file.metadata()
    }

    pub fn is_same_version(before: &Metadata, after: &Metadata) -> bool {
        before.len() == after.len() && before.modified().ok() == after.modified().ok()
    }

    /// Windows may not update a file's times until its writer closes it.
    pub fn is_long_unchanged(_: &File, _: &Metadata) -> bool {
        false
    }

    pub fn open_folder(path: &Path) -> io::Result<File> {
        const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
        File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
    }
}
