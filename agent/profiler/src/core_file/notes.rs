//! The notes of a core file: each thread's registers, and what a debugger needs to find the program and its libraries.
//! Ids are those that the process itself knows, so that they match the ones in its memory.

use object::elf::{NT_AUXV, NT_FILE, NT_FPREGSET, NT_PRPSINFO, NT_PRSTATUS};

use super::regions::Region;
use crate::{
    pause::RegisterSets,
    target::{folder::ProcFolder, maps::Mapping},
};

/// Where `elf_prstatus` has the thread's id, and where its registers begin.
const STATUS_ID: usize = 32;
const STATUS_REGISTERS: usize = 112;
/// Where `elf_prpsinfo` has the user, the process's id, its name and its arguments, and where it ends.
const INFO_USER: usize = 16;
const INFO_ID: usize = 24;
const INFO_NAME: usize = 40;
const INFO_ARGUMENTS: usize = 56;
const INFO_BYTES: usize = 136;

fn add(notes: &mut Vec<u8>, kind: u32, content: &[u8]) {
    let is_standard = [NT_PRSTATUS, NT_FPREGSET, NT_PRPSINFO, NT_AUXV, NT_FILE].contains(&kind);
    let owner = if is_standard { &b"CORE\0"[..] } else { b"LINUX\0" };
    notes.extend([owner.len() as u32, content.len() as u32, kind].map(u32::to_le_bytes).as_flattened());
    for part in [owner, content] {
        notes.extend(part);
        notes.resize(notes.len().next_multiple_of(4), 0);
    }
}

/// Writes as much of `bytes` at `start` as fits before `end`.
fn put(structure: &mut [u8], start: usize, end: usize, bytes: &[u8]) {
    structure[start..end].iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
}

fn number(folder: &ProcFolder, tid: u32, key: &str) -> [u8; 4] {
    (folder.status(tid).map_or(0, |status| status.number(key)) as u32).to_le_bytes()
}

fn process_info(folder: &ProcFolder) -> Vec<u8> {
    let mut info = vec![0; INFO_BYTES];
    let arguments = folder.read("cmdline").unwrap_or_default();
    let arguments = Vec::from_iter(arguments.iter().take(80).map(|&byte| if byte == 0 { b' ' } else { byte }));
    put(&mut info, INFO_USER, INFO_ID, ["Uid", "Gid"].map(|key| number(folder, folder.pid, key)).as_flattened());
    put(&mut info, INFO_ID, INFO_NAME, &number(folder, folder.pid, "NSpid"));
    put(&mut info, INFO_NAME, INFO_ARGUMENTS - 1, folder.name(folder.pid).unwrap_or_default().as_bytes());
    put(&mut info, INFO_ARGUMENTS, INFO_BYTES - 1, arguments.trim_ascii_end());
    info
}

fn mapped_files(regions: &[Region]) -> Vec<u8> {
    let page = rustix::param::page_size() as u64;
    // Shared memory has a path too, which a debugger would try to open.
    let is_file = |mapping: &&Mapping| mapping.inode != 0 && !(mapping.has(b's') && mapping.is_deleted());
    let files = Vec::from_iter(regions.iter().map(|region| &region.mapping).filter(is_file));
    let places = files.iter().flat_map(|file| [file.addresses.start, file.addresses.end, file.offset / page]);
    let numbers = [files.len() as u64, page].into_iter().chain(places).flat_map(u64::to_le_bytes);
    numbers.chain(files.iter().flat_map(|file| file.path().iter().copied().chain([0]))).collect()
}

/// `threads` begin with the one that a debugger is to show first.
pub fn write(folder: &ProcFolder, threads: &[(u32, &RegisterSets)], regions: &[Region]) -> Vec<u8> {
    let mut notes = Vec::new();
    for (index, (tid, RegisterSets(sets))) in threads.iter().enumerate() {
        let Some(((_, general), others)) = sets.split_first() else { continue };
        let mut status = vec![0; STATUS_REGISTERS];
        put(&mut status, STATUS_ID, STATUS_REGISTERS, &number(folder, *tid, "NSpid"));
        status.extend(general);
        status.extend(u64::from(!others.is_empty()).to_le_bytes());
        add(&mut notes, NT_PRSTATUS, &status);
        if index == 0 {
            add(&mut notes, NT_PRPSINFO, &process_info(folder));
            add(&mut notes, NT_AUXV, &folder.read("auxv").unwrap_or_default());
            add(&mut notes, NT_FILE, &mapped_files(regions));
        }
        others.iter().for_each(|(kind, registers)| add(&mut notes, *kind, registers));
    }
    notes
}
