//! Decides which of a process's memory goes into its core. That is what the kernel itself would write by default.
//!
//! Only pages that exist are read. Reading others would create them, and charge them to the process.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use rustix::fs::{SeekFrom, seek};

use crate::target::{folder::ProcFolder, maps, maps::Mapping};

const PAGES_AT_ONCE: u64 = 1 << 16;
const IS_PRESENT_OR_SWAPPED: u64 = 3 << 62;

pub struct Region {
    pub mapping: Mapping,
    /// The addresses that may hold anything but zeros, in rising order. Empty if it is left out.
    pub filled: Vec<Range<u64>>,
    /// For shared memory, which has pages that the process has not touched.
    pub backing: Option<File>,
    /// Whether the process has asked to keep it out of cores.
    pub is_withheld: bool,
    /// Whether it is shared memory of which only the pages that the process itself has touched can be read.
    pub is_partial: bool,
}

#[derive(Default)]
struct Usage {
    /// Whether it has pages that no file has, in memory or in swap.
    has_own_pages: bool,
    is_withheld: bool,
    is_device: bool,
    /// Whether it has huge pages, which belong to a file with no content.
    is_huge: bool,
}

fn read_usage(folder: &ProcFolder) -> io::Result<Vec<(Mapping, Usage)>> {
    let mut all: Vec<(Mapping, Usage)> = Vec::new();
    for line in maps::lines(folder, "smaps")? {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match (words.next().unwrap_or_default(), all.last_mut()) {
            (b"Anonymous:" | b"Swap:" | b"Private_Hugetlb:", Some((_, usage))) => {
                usage.has_own_pages |= words.next() != Some(b"0")
            }
            (b"VmFlags:", Some((_, usage))) => words.for_each(|flag| {
                usage.is_withheld |= flag == b"dd";
                usage.is_device |= flag == b"io" || flag == b"pf";
                usage.is_huge |= flag == b"ht";
            }),
            (key, _) if key.ends_with(b":") => {}
            _ => all.extend(Mapping::parse(&line).map(|mapping| (mapping, Usage::default()))),
        }
    }
    Ok(all)
}

fn existing_pages(
    pagemap: &File,
    addresses: &Range<u64>,
    check: &impl Fn() -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Range<u64>>> {
    let size = rustix::param::page_size() as u64;
    let pages = addresses.start / size..addresses.end / size;
    let mut runs: Vec<Range<u64>> = Vec::new();
    let mut entries = vec![0u64; PAGES_AT_ONCE.min(pages.end - pages.start) as usize];
    for first in pages.clone().step_by(PAGES_AT_ONCE as usize) {
        check()?;
        let entries = &mut entries[..PAGES_AT_ONCE.min(pages.end - first) as usize];
        pagemap.read_exact_at(bytemuck::cast_slice_mut(entries), 8 * first)?;
        for (page, _) in (first..).zip(entries).filter(|(_, entry)| **entry & IS_PRESENT_OR_SWAPPED != 0) {
            match runs.last_mut() {
                Some(run) if run.end == page * size => run.end += size,
                _ => runs.push(page * size..(page + 1) * size),
            }
        }
    }
    Ok(runs)
}

/// The addresses at which a mapped file has no hole.
fn parts_with_data(file: &File, mapping: &Mapping) -> Vec<Range<u64>> {
    let Range { start, end } = mapping.addresses;
    let address = |offset: u64| start.saturating_add(offset - mapping.offset).min(end);
    let next_part = |from: u64| {
        let data = seek(file, SeekFrom::Data(from)).ok().filter(|data| *data >= from && address(*data) < end)?;
        Some(data..seek(file, SeekFrom::Hole(data)).ok().filter(|hole| *hole > data)?)
    };
    let parts = std::iter::successors(next_part(mapping.offset), |part| next_part(part.end));
    parts.map(|part| address(part.start)..address(part.end)).collect()
}

/// `check` fails once the work is to be given up.
pub fn read(folder: &ProcFolder, check: &impl Fn() -> anyhow::Result<()>) -> anyhow::Result<Vec<Region>> {
    let pagemap = File::open(folder.path("pagemap"))?;
    let mut regions = Vec::new();
    for (mapping, usage) in read_usage(folder)? {
        let whole = mapping.addresses.clone();
        let is_shared_memory = mapping.has(b's') && mapping.is_deleted();
        let is_left_out = usage.is_withheld || usage.is_device;
        let backing = (is_shared_memory && !is_left_out && !usage.is_huge).then(|| mapping.open(folder)).flatten();
        let starts_file = mapping.inode != 0 && mapping.offset == 0 && mapping.has(b'r') && mapping.has(b'p');
        let filled = match &backing {
            Some(file) => parts_with_data(file, &mapping),
            None if mapping.name == crate::target::module::VDSO => vec![whole],
            None if is_left_out => Vec::new(),
            None if usage.has_own_pages && mapping.inode != 0 && !usage.is_huge => vec![whole],
            None if usage.has_own_pages || is_shared_memory => existing_pages(&pagemap, &whole, check)?,
            // A program's first page has its build id, by which a debugger finds it.
            None if starts_file && folder.memory().get(whole.start, 0u32) == Some(*b"\x7fELF") => {
                Vec::from_iter(Some(whole.start..whole.start + rustix::param::page_size() as u64))
            }
            None => Vec::new(),
        };
        let is_withheld = usage.is_withheld && usage.has_own_pages && !usage.is_device;
        let is_partial = is_shared_memory && !is_left_out && !usage.is_huge && backing.is_none();
        regions.push(Region { mapping, filled, backing, is_withheld, is_partial });
    }
    Ok(regions)
}
