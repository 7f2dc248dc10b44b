//! The file in which a runtime lists the code that it has generated, as Node.js does with `--perf-basic-prof`.

use std::{
    fs,
    fs::File,
    hash::{Hash, Hasher},
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    rc::Rc,
    time::Duration,
};

use nix::time::ClockId;
use nodescope_proto::{
    json::from_bytes,
    v1::{Frame, FrameKind},
};
use nodescope_symbols::shorten;

use crate::target::folder::ProcFolder;

/// Of a larger file only the end is read, whose lines are the ones that hold.
const MAX_BYTES: u64 = 256 << 20;
/// How often one file's lines may give an address a name. A line can cover them all.
const MAX_NAMINGS: usize = 10_000_000;
const MAX_LINE_BYTES: u64 = 16 << 10;
/// A runtime opens its map as it starts.
const MAX_DESCRIPTORS: usize = 64;

/// It is held open, and so outlives its process and its container.
pub struct PerfMap(File);

impl PartialEq for PerfMap {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for PerfMap {}

impl Hash for PerfMap {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// V8 writes `JS:*handle /app/server.js:12:3`, where the mark tells how far it has optimized the function.
fn frame_of(name: &str) -> Frame {
    // Its pattern follows, which may have been built from the program's data.
    let name = if name.starts_with("RegExp") { "RegExp" } else { name };
    let tags = ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];
    let of_script = || {
        let rest = tags.iter().find_map(|tag| name.strip_prefix(tag))?.trim_start_matches(['*', '~', '^', '+', '\'']);
        let (rest, line) = rest.rsplit_once(':')?.0.rsplit_once(':')?;
        // A function's name may have spaces, as in `get size`, and so may a path.
        let gap = [" /", " file:", " node:"].iter().find_map(|start| rest.find(start)).or_else(|| rest.rfind(' '))?;
        let function = Some(&rest[..gap]).filter(|name| !name.is_empty()).unwrap_or("(anonymous)");
        Some((function, Some(shorten(&rest[gap + 1..])), Some(line.parse().ok()?)))
    };
    let (function, file, line) = of_script().unwrap_or((name, None, None));
    Frame { function: Some(shorten(function)), file, line, ..Frame::of_kind(FrameKind::Jit) }
}

/// The frame at each of `addresses`, which are sorted. A later line replaces an earlier one.
fn look_up(mut map: impl BufRead, addresses: &[u64]) -> Vec<Option<Frame>> {
    let mut names = vec![None; addresses.len()];
    let mut line = Vec::new();
    let mut namings = 0;
    while matches!(map.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..)) {
        // A line with no end is still being written.
        let mut fields = line.strip_suffix(b"\n").unwrap_or_default().splitn(3, |&byte| byte == b' ');
        let mut number = || u64::from_str_radix(str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"), 16).ok();
        if let (Some(start), Some(size), Some(name)) = (number(), number(), fields.next()) {
            let place = |address| addresses.partition_point(|&other| other < address);
            let covered = &mut names[place(start)..place(start.saturating_add(size))];
            if !covered.is_empty() {
                namings += covered.len();
                if namings > MAX_NAMINGS {
                    return vec![None; addresses.len()];
                }
                covered.fill(Some(Rc::<[u8]>::from(name)));
            }
        }
        line.clear();
    }
    names.into_iter().map(|name| Some(frame_of(from_bytes(&name?).trim_end()))).collect()
}

impl PerfMap {
    pub fn find(folder: &ProcFolder) -> Option<Self> {
        let name = format!("perf-{}.map", folder.status(folder.pid)?.number("NSpid"));
        let links = folder.entries("fd").into_iter().take(MAX_DESCRIPTORS).map(|fd| format!("fd/{fd}"));
        let mut own = links.filter(|link| fs::read_link(folder.path(link)).is_ok_and(|path| path.ends_with(&name)));
        own.find_map(|link| folder.linked_file(&link)).map(Self).or_else(|| {
            // A container's earlier run had the same pid, and its map may be left in a volume.
            let started = Duration::from_millis(folder.start_ticks()? * 1000 / rustix::param::clock_ticks_per_second());
            let age = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).saturating_sub(started);
            let file = folder.file_in_root(format!("/tmp/{name}").as_bytes())?;
            (file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default() <= age).then_some(Self(file))
        })
    }

    /// It reads no more than `budget` bytes, and takes what it reads from that.
    pub fn frames(&self, addresses: &[u64], budget: &mut u64) -> Vec<Option<Frame>> {
        // A file of /proc in its place has no length, and reading it could have an effect.
        let end = self.0.metadata().map_or(0, |file| file.len());
        let length = end.min(MAX_BYTES).min(*budget);
        *budget -= length;
        let is_placed = (&self.0).seek(SeekFrom::Start(end - length)).is_ok();
        let mut map = BufReader::with_capacity(256 << 10, (&self.0).take(if is_placed { length } else { 0 }));
        if length < end {
            let _ = map.skip_until(b'\n');
        }
        look_up(map, addresses)
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    const MAP: &str = "10 10 JS:~old /a.js:1:1\n10 8 JS:*get size /my app/a.js:7:2\r\n0x20 0x8 JS:^ node:fs:3:1\n\
                       30 8 Builtin:Add\n40 8 JS:*half /a.j";

    #[test]
    fn fuzz_perf_maps() {
        let addresses = [0x17, 0x18, 0x20, 0x28, 0x30, 0x40];
        let shown =
            look_up(MAP.as_bytes(), &addresses).into_iter().map(|it| it.map_or("-".into(), |it| it.to_string()));
        assert_eq!(
            Vec::from_iter(shown),
            ["get size (/my app/a.js:7)", "old (/a.js:1)", "(anonymous) (node:fs:3)", "-", "Builtin:Add", "-"]
        );
        fuzz([MAP]).bytes(|map| assert!(look_up(map, &addresses).iter().flatten().all(|it| it.name().len() < 1030)));
    }
}
