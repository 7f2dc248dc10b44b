//! Copies a container's writable layer into memory. In a crash loop the kubelet deletes it as soon as the next run has
//! ended, which may be in ten seconds.

use std::{
    fs,
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
};

use nix::{
    fcntl::{AT_FDCWD, OFlag, openat, readlinkat},
    sys::{
        stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat},
        time::TimeSpec,
    },
};

/// A larger layer is read where it lies.
pub const MAX_BYTES: u64 = 64 << 20;
/// What a tmpfs takes for a file, beside its bytes.
const ENTRY_BYTES: u64 = 8 << 10;
const MAX_DEPTH: usize = 100;

/// What is left of `room` after this folder.
fn room_after(folder: &Path, depth: usize, mut room: u64) -> Option<u64> {
    for entry in fs::read_dir(folder).ok().filter(|_| depth < MAX_DEPTH)? {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        room = room.checked_sub(ENTRY_BYTES.saturating_add(metadata.len()))?;
        if metadata.is_dir() {
            room = room_after(&entry.path(), depth + 1, room)?;
        }
    }
    Some(room)
}

pub fn is_small(layer: &Path) -> bool {
    room_after(layer, 0, MAX_BYTES).is_some()
}

/// Another container of the pod may still hold the layer open and change it. So each entry is opened once, as itself
/// and never as what it links to, and is read only through that descriptor.
fn copy_entry(handle: &File, to: &Path, depth: usize) -> io::Result<()> {
    let from = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
    let metadata = handle.metadata()?;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(&from)? {
            let name = entry?.file_name();
            let child = openat(handle, &*name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
            let depth = depth.checked_sub(1).ok_or_else(|| io::Error::other("its folders are nested too deeply"))?;
            copy_entry(&child.into(), &to.join(&name), depth)?;
        }
    } else if metadata.is_symlink() {
        symlink(readlinkat(handle, "")?, to)?;
    } else if metadata.is_file() {
        fs::copy(&from, to)?;
    } else {
        // Among these are the marks of deleted files.
        mknod(to, SFlag::from_bits_truncate(metadata.mode()) & SFlag::S_IFMT, Mode::empty(), metadata.rdev())?;
    }
    lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    if !metadata.is_symlink() {
        fs::set_permissions(to, fs::Permissions::from_mode(metadata.mode()))?;
        for name in xattr::list_deref(&from).into_iter().flatten() {
            let set = xattr::set(to, &name, &xattr::get_deref(&from, &name)?.unwrap_or_default());
            // Only overlayfs's own decide which files there are. An older tmpfs takes none of a user's.
            if name.as_encoded_bytes().starts_with(b"trusted.overlay.") {
                set?;
            }
        }
    }
    let accessed = TimeSpec::new(metadata.atime(), metadata.atime_nsec());
    let modified = TimeSpec::new(metadata.mtime(), metadata.mtime_nsec());
    Ok(utimensat(AT_FDCWD, to, &accessed, &modified, UtimensatFlags::NoFollowSymlink)?)
}

pub fn copy(layer: &File, to: &Path) -> io::Result<()> {
    copy_entry(layer, to, MAX_DEPTH)
}

#[test]
fn a_link_is_copied_as_a_link() {
    let top = tempfile::tempdir().unwrap();
    let [layer, copied] = ["layer", "copy"].map(|name| top.path().join(name));
    fs::create_dir_all(layer.join("a")).unwrap();
    fs::write(layer.join("a/file"), "text").unwrap();
    symlink("/etc", layer.join("a/link")).unwrap();
    copy(&File::open(layer).unwrap(), &copied).unwrap();
    assert_eq!(fs::read_to_string(copied.join("a/file")).unwrap(), "text");
    assert_eq!(fs::read_link(copied.join("a/link")).unwrap(), Path::new("/etc"));
}
