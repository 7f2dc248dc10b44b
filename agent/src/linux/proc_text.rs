//! Picks values out of the text files in /proc and /sys.

use std::{fs::File, io::Read, path::Path, str::FromStr};

use crate::shortage::NoteShortage;

/// Reads a file of the kernel's in as few calls as can be. The kernel fills a page at a time, so a read that leaves
/// room for many more lines has reached the end.
pub fn read_whole(path: &Path) -> Option<String> {
    const SURELY_ALL: usize = 3072;
    let mut file = File::open(path).note_shortage().ok()?;
    let mut buffer = [0; 4096];
    let length = file.read(&mut buffer).note_shortage().ok()?;
    let mut bytes = buffer[..length].to_vec();
    if length > SURELY_ALL {
        file.read_to_end(&mut bytes).note_shortage().ok()?;
    }
    String::from_utf8(bytes).ok()
}

/// What follows `key` on the first line that starts with it.
pub fn field<'a>(file: &'a str, key: &str) -> Option<&'a str> {
    file.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// The numbers on the line that starts with `key`.
pub fn numbers<'a, T: FromStr>(file: &'a str, key: &str) -> impl Iterator<Item = T> + 'a {
    field(file, key).unwrap_or_default().split_ascii_whitespace().filter_map(|number| number.parse().ok())
}

/// The set of signals or capabilities on the line that starts with `key`.
pub fn mask(file: &str, key: &str) -> u64 {
    field(file, key).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0)
}

/// The number in a link such as `socket:[123]`.
pub fn inode_in(link: &[u8], kind: &str) -> Option<u64> {
    str::from_utf8(link).ok()?.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}
