//! The code in one process's address space.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    rc::Rc,
};

use super::{
    folder::{ProcFolder, cgroup_members},
    maps,
    maps::Mapping,
    memory::{Memory, StackCopy},
    module::{Module, Modules, VDSO},
};

const MAX_NEIGHBOURS_TRIED: usize = 4;
/// Code past this many mappings, or bytes of their paths, is not known. A process can have 65,000 of 4 KiB each.
const MAX_REGIONS: usize = 16_000;
const MAX_PATH_BYTES: usize = 1 << 20;

#[derive(Clone)]
struct Region {
    mapping: Mapping,
    module: OnceCell<&'static Module>,
}

#[derive(Clone)]
pub struct AddressSpace {
    pub pid: u32,
    pub memory: Memory,
    /// Its cgroup's folder. If the process has gone, its files are looked for through others there.
    pub cgroup: Option<Rc<PathBuf>>,
    modules: Rc<Modules>,
    /// The executable mappings, by their start. A child shares its parent's until either changes.
    regions: Rc<BTreeMap<u64, Rc<Region>>>,
    path_bytes: usize,
}

/// What is at an address.
pub enum Code<'a> {
    /// With the address in that file.
    InModule(&'static Module, u64),
    /// In a file that could not be read.
    Unreadable(&'a Mapping),
    /// A runtime has made it.
    Generated,
}

/// A module, and what to add to an address of its own to get the process's.
#[derive(Clone, Copy)]
pub struct Loaded {
    pub module: &'static Module,
    bias: u64,
}

impl Loaded {
    /// Where the process has a function or a variable that the module exports.
    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        Some(self.module.elf.exported(symbol)?.start.wrapping_add(self.bias))
    }
}

fn is_file(mapping: &Mapping) -> bool {
    // Some runtimes map their code twice, through a file that only lives in memory.
    mapping.name == VDSO || mapping.inode != 0 && !(mapping.has(b's') && mapping.is_deleted())
}

impl AddressSpace {
    pub fn empty(pid: u32, modules: Rc<Modules>) -> Self {
        Self { pid, memory: Memory::of(pid), cgroup: None, modules, regions: Rc::default(), path_bytes: 0 }
    }

    /// As it is now.
    pub fn read(folder: &ProcFolder, modules: Rc<Modules>) -> std::io::Result<Self> {
        let mut space = Self { memory: folder.memory(), ..Self::empty(folder.pid, modules) };
        let mappings = maps::lines(folder, "maps")?.filter_map(|line| Mapping::parse(&line));
        mappings.filter(|mapping| mapping.has(b'x')).for_each(|mapping| space.map(mapping));
        Ok(space)
    }

    /// That of a child, just after the fork.
    pub fn forked(&self, pid: u32) -> Self {
        Self { pid, memory: Memory::of(pid), ..self.clone() }
    }

    /// Adds code. What was at its addresses goes.
    pub fn map(&mut self, mapping: Mapping) {
        let new = mapping.addresses.clone();
        let regions = Rc::make_mut(&mut self.regions);
        let earlier = regions.range(..new.end).rev().map(|(_, region)| region);
        for old in Vec::from_iter(earlier.take_while(|it| it.mapping.addresses.end > new.start).cloned()) {
            let whole = old.mapping.addresses.clone();
            regions.remove(&whole.start);
            self.path_bytes -= old.mapping.name.len();
            for addresses in [whole.start..new.start, new.end..whole.end].into_iter().filter(|it| !it.is_empty()) {
                let mut rest = Region::clone(&old);
                rest.mapping.offset = rest.mapping.offset.wrapping_add(addresses.start - whole.start);
                rest.mapping.addresses = addresses;
                self.path_bytes += rest.mapping.name.len();
                regions.insert(rest.mapping.addresses.start, Rc::new(rest));
            }
        }
        if regions.len() < MAX_REGIONS && self.path_bytes < MAX_PATH_BYTES {
            self.path_bytes += mapping.name.len();
            regions.insert(new.start, Rc::new(Region { mapping, module: OnceCell::new() }));
        }
    }

    fn module(&self, region: &Region) -> Option<&'static Module> {
        if region.module.get().is_none() {
            let through = |pid| region.mapping.open(&ProcFolder::open(pid)?);
            let neighbours = self.cgroup.iter().flat_map(|cgroup| cgroup_members(cgroup)).take(MAX_NEIGHBOURS_TRIED);
            let open = || [self.pid].into_iter().chain(neighbours).find_map(through);
            let _ = region.module.set(self.modules.get(&region.mapping, open)?);
        }
        region.module.get().copied()
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        region.mapping.addresses.contains(&address).then_some(region)
    }

    /// `None` where there is no code.
    pub fn code_at(&self, address: u64) -> Option<Code<'_>> {
        let region = self.region_at(address)?;
        let mapping = &region.mapping;
        if !is_file(mapping) {
            return Some(Code::Generated);
        }
        let offset = mapping.offset.wrapping_add(address - mapping.addresses.start);
        let found = self.module(region).and_then(|module| Some((module, module.elf.address_of_offset(offset)?)));
        Some(found.map_or(Code::Unreadable(mapping), |(module, address)| Code::InModule(module, address)))
    }

    /// Whether the process still has the same files at `pc`, and wherever `stack` points into code.
    pub fn still_holds(&self, folder: &ProcFolder, pc: u64, stack: &StackCopy) -> bool {
        let is_full = self.regions.len() >= MAX_REGIONS || self.path_bytes >= MAX_PATH_BYTES;
        let words = stack.bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned::<u64>);
        let mut checked = BTreeSet::new();
        let mut mappings = words.chain([pc]).filter_map(|address| Some(&self.region_at(address)?.mapping));
        (is_full || self.region_at(pc).is_some())
            && mappings.all(|it| it.inode == 0 || !checked.insert(it.addresses.start) || it.is_still_in(folder))
    }

    /// The first file, which is the program, and those whose names have `word`.
    pub fn program_and(&self, word: &str) -> impl Iterator<Item = Loaded> {
        let files = self.regions.values().filter(|region| is_file(&region.mapping)).enumerate();
        let has_word = move |name: &[u8]| name.windows(word.len()).any(|part| part == word.as_bytes());
        files.filter(move |(index, it)| *index == 0 || has_word(it.mapping.file_name())).filter_map(|(_, region)| {
            let module = self.module(region)?;
            let (address, offset) = module.elf.first_code()?;
            let loaded_at = region.mapping.addresses.start.wrapping_add(offset.wrapping_sub(region.mapping.offset));
            region
                .mapping
                .addresses
                .contains(&loaded_at)
                .then(|| Loaded { module, bias: loaded_at.wrapping_sub(address) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::empty(0, Rc::default());
        space.map(Mapping { addresses: 100..400, offset: 7, inode: 1, ..Default::default() });
        space.map(Mapping { addresses: 200..300, ..Default::default() });
        let offset_at = |address| match space.code_at(address)? {
            Code::Unreadable(mapping) => Some(mapping.offset),
            _ => Some(0),
        };
        assert_eq!([99, 199, 200, 299, 300, 400].map(offset_at), [None, Some(7), Some(0), Some(0), Some(207), None]);
    }
}
