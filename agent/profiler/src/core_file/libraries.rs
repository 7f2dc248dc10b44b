//! Finds the program and the libraries that a debugger needs beside a core.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

use nix::libc::{AT_PHDR, AT_PHNUM};
use object::elf::{DT_DEBUG, ELFMAG, PT_DYNAMIC, PT_PHDR};

use super::regions::Region;
use crate::target::{folder::ProcFolder, memory::Memory};

const MAX_ENTRIES: u64 = 4096;

pub struct Library {
    /// Its real path, and then any by which the loader has found it. A debugger goes by those.
    pub paths: Vec<Vec<u8>>,
    /// `None` if it cannot be opened.
    pub file: Option<File>,
    pub is_program: bool,
}

/// A value that the kernel has handed to the program.
fn auxiliary(folder: &ProcFolder, key: u64) -> Option<u64> {
    let vector = folder.read("auxv")?;
    let mut pairs = vector.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
    pairs.find(|[found, _]| *found == key).map(|[_, value]| value)
}

/// The loader's own list: for each library, the name that it was opened by and an address in it.
fn loaded_names(memory: Memory, headers: u64, count: u64) -> Option<Vec<(Vec<u8>, u64)>> {
    let mut segments = (0..count.min(MAX_ENTRIES)).map_while(|index| memory.get::<[u64; 7]>(headers, 56 * index));
    let mut address_of = |kind: u32| segments.find(|segment| segment[0] as u32 == kind).map(|segment| segment[2]);
    // The segment of the headers comes first.
    let dynamic = headers.wrapping_sub(address_of(PT_PHDR)?).wrapping_add(address_of(PT_DYNAMIC)?);
    let mut entries = (0..MAX_ENTRIES).map_while(|index| memory.get::<[u64; 2]>(dynamic, 16 * index));
    let [_, list] = entries.find(|[tag, _]| *tag == 0 || tag.cast_signed() == DT_DEBUG)?;
    let links = std::iter::successors(memory.pointer(list, 8u32), |link| memory.pointer(*link, 24u32));
    let named = |link| Some((memory.c_string(memory.pointer(link, 8u32)?, 4096)?, memory.pointer(link, 16u32)?));
    Some(links.take(MAX_ENTRIES as usize).filter_map(named).collect())
}

pub fn find(folder: &ProcFolder, regions: &[Region]) -> Vec<Library> {
    let path_at =
        |address: u64| regions.iter().find(|it| it.mapping.addresses.contains(&address)).map(|it| it.mapping.path());
    let headers = auxiliary(folder, AT_PHDR).unwrap_or(0);
    let mut libraries = BTreeMap::new();
    let code = regions.iter().map(|region| &region.mapping).filter(|it| it.has(b'x') && it.has(b'p') && it.inode != 0);
    for mapping in code {
        libraries.entry(mapping.path()).or_insert_with(|| Library {
            paths: vec![mapping.path().into()],
            file: mapping.open(folder),
            is_program: path_at(headers) == Some(mapping.path()),
        });
    }
    let names = loaded_names(folder.memory(), headers, auxiliary(folder, AT_PHNUM).unwrap_or(0));
    for (name, address) in names.into_iter().flatten().filter(|(name, _)| name.starts_with(b"/")) {
        let library = path_at(address).and_then(|path| libraries.get_mut(path));
        library.filter(|it| !it.paths.contains(&name)).into_iter().for_each(|it| it.paths.push(name.clone()));
    }
    let is_elf = |file: &File| {
        let mut start = [0; 4];
        file.read_exact_at(&mut start, 0).is_ok() && start == ELFMAG
    };
    libraries.into_values().filter(|library| library.file.as_ref().is_none_or(is_elf)).collect()
}
