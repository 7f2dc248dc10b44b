//! A process's mappings, as /proc lists them.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    os::unix::fs::MetadataExt,
};

use super::folder::ProcFolder;

const DELETED: &[u8] = b" (deleted)";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// As in `r-xp`.
    pub permissions: [u8; 4],
    pub offset: u64,
    /// The major and the minor number.
    pub device: (u32, u32),
    /// 0 for memory that no file backs.
    pub inode: u64,
    /// A path, a name such as `[stack]`, or nothing.
    pub name: Vec<u8>,
}

impl Mapping {
    /// Reads a line of `maps`, or the first line of an entry in `smaps`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        let addresses = hex(start)?..hex(end)?;
        let permissions = next()?.as_bytes().try_into().ok()?;
        let offset = hex(next()?)?;
        let (major, minor) = next()?.split_once(':')?;
        let device = (hex(major)? as u32, hex(minor)? as u32);
        let inode = next()?.parse().ok()?;
        let name = fields.next().unwrap_or_default().trim_ascii_start().into();
        Some(Self { addresses, permissions, offset, device, inode, name }).filter(|it| !it.addresses.is_empty())
    }

    pub fn has(&self, permission: u8) -> bool {
        self.permissions.contains(&permission)
    }

    pub fn is_deleted(&self) -> bool {
        self.name.ends_with(DELETED)
    }

    /// The path that its file has, or had.
    pub fn path(&self) -> &[u8] {
        self.name.strip_suffix(DELETED).unwrap_or(&self.name)
    }

    pub fn file_name(&self) -> &[u8] {
        self.path().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    fn link(&self) -> String {
        format!("map_files/{:x}-{:x}", self.addresses.start, self.addresses.end)
    }

    /// Whether the process still has this file at these addresses.
    pub fn is_still_in(&self, folder: &ProcFolder) -> bool {
        match std::fs::read_link(folder.path(self.link())) {
            Ok(path) => path.as_os_str().as_encoded_bytes() == self.name,
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        }
    }

    /// Opens the mapped file through `folder`: that of the process itself, or of another with the same root.
    pub fn open(&self, folder: &ProcFolder) -> Option<File> {
        // overlayfs may put the number of a layer in the upper bits, and has a device of its own.
        let is_same = |file: &File| file.metadata().is_ok_and(|found| found.ino() as u32 == self.inode as u32);
        folder.linked_file(&self.link()).filter(is_same).or_else(|| folder.file_in_root(self.path()).filter(is_same))
    }
}

/// The lines of `maps` or `smaps`. A path in them need not be UTF-8.
pub fn lines(folder: &ProcFolder, entry: &str) -> std::io::Result<impl Iterator<Item = Vec<u8>> + use<>> {
    Ok(BufReader::with_capacity(64 << 10, File::open(folder.path(entry))?).split(b'\n').map_while(Result::ok))
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_mappings() {
        let line = b"7f00-8f00 r-xp 00001000 fd:01 42                 /app/my lib.so (deleted)";
        let mapping = Mapping::parse(line).unwrap();
        assert_eq!((mapping.offset, mapping.device, mapping.inode), (4096, (253, 1), 42));
        assert_eq!((mapping.path(), mapping.file_name()), (&b"/app/my lib.so"[..], &b"my lib.so"[..]));
        assert_eq!(Mapping::parse(b"Rss:                   4 kB"), None);
        fuzz([&line[..], b"1-2 rw-p 00000000 00:00 0"])
            .bytes(|line| assert!(Mapping::parse(line).is_none_or(|it| it.addresses.start < it.addresses.end)));
    }
}
