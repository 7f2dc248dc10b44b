//! Reads what a stack needs of an ELF file: its segments, its build id and its symbols.

use std::{cmp::Reverse, ops::Range};

use object::{
    LittleEndian as LE, ReadRef,
    elf::{self, FileHeader64, ProgramHeader64, Sym64},
    read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable},
};

use crate::{demangle::demangle, go, shorten};

// A sparse file of any size costs its maker nothing. These are far above what a linker writes.
const MAX_HEADERS: usize = 512;
const MAX_SECTION_NAME_BYTES: u64 = 64 << 10;
const MAX_NOTES: usize = 1000;
const MAX_EXPORTED_SYMBOLS: usize = 500_000;
const MAX_SYMBOLS: usize = 10_000_000;
const MAX_RELOCATIONS: usize = 5_000_000;
const MAX_SEARCHED_BYTES: usize = 128 << 20;
/// For one look-up: the bytes of the names that are read, and the addresses that they cover.
const MAX_NAMING_WORK: usize = 100_000_000;

type Header = FileHeader64<LE>;

/// A 64-bit, little-endian ELF file. Only the parts that are asked for are touched.
pub struct Elf<'data, R: ReadRef<'data> = &'data [u8]> {
    data: R,
    segments: &'data [ProgramHeader64<LE>],
    sections: SectionTable<'data, Header, R>,
    go: Option<go::Table<'data>>,
}

/// Bytes of the file, and the address of the first.
#[derive(Clone, Copy)]
pub struct Segment<'data> {
    pub address: u64,
    pub data: &'data [u8],
}

fn extent(symbol: &Sym64<LE>) -> Range<u64> {
    symbol.st_value(LE)..symbol.st_value(LE).saturating_add(symbol.st_size(LE))
}

impl<'data, R: ReadRef<'data>> Elf<'data, R> {
    pub fn parse(data: R) -> Option<Self> {
        let header = Header::parse(data).ok().filter(|header| header.endian().is_ok())?;
        // A program runs without its sections, and some are shipped so.
        let is_plausible = |sections: &SectionTable<'data, Header, R>| {
            let names = header.section_strings_index(LE, data).and_then(|index| sections.section(index));
            sections.len() <= MAX_HEADERS && names.is_ok_and(|names| names.sh_size(LE) <= MAX_SECTION_NAME_BYTES)
        };
        let sections = header.sections(LE, data).ok().filter(is_plausible).unwrap_or_default();
        let segments = header.program_headers(LE, data).ok().filter(|segments| segments.len() <= MAX_HEADERS)?;
        let mut file = Self { data, segments, sections, go: None };
        file.go = file.find_go_table();
        Some(file)
    }

    fn loaded(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    /// The address of the byte at this offset in the file.
    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        self.loaded().find_map(|segment| {
            let inside = offset.checked_sub(segment.p_offset(LE)).filter(|&inside| inside < segment.p_filesz(LE))?;
            segment.p_vaddr(LE).checked_add(inside)
        })
    }

    /// An address and its offset in the file, both of its first code.
    pub fn first_code(&self) -> Option<(u64, u64)> {
        let code = self.loaded().find(|segment| segment.p_flags(LE) & elf::PF_X != 0)?;
        Some((code.p_vaddr(LE), code.p_offset(LE)))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<Segment<'data>> {
        let data = self.loaded().find_map(|segment| {
            let inside = usize::try_from(address.checked_sub(segment.p_vaddr(LE))?).ok()?;
            segment.data(LE, self.data).ok()?.get(inside..).filter(|rest| !rest.is_empty())
        })?;
        Some(Segment { address, data })
    }

    pub fn section(&self, name: &str) -> Option<Segment<'data>> {
        let (_, section) = self.sections.section_by_name(LE, name.as_bytes())?;
        Some(Segment { address: section.sh_addr(LE), data: section.data(LE, self.data).ok()? })
    }

    /// The sorted index of its unwinding tables.
    pub fn eh_frame_hdr(&self) -> Option<Segment<'data>> {
        let segment = self.segments.iter().find(|segment| segment.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        Some(Segment { address: segment.p_vaddr(LE), data: segment.data(LE, self.data).ok()? })
    }

    /// In hexadecimal. A separate file of debugging symbols has that of its program.
    pub fn build_id(&self) -> Option<String> {
        const MAX_BYTES: usize = 64;
        let of_sections = self.sections.iter().filter_map(|section| section.notes(LE, self.data).ok()?);
        let of_segments = self.segments.iter().filter_map(|segment| segment.notes(LE, self.data).ok()?);
        let mut notes = of_sections.chain(of_segments).flat_map(|notes| notes.map_while(Result::ok)).take(MAX_NOTES);
        let id = notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
        Some(id.desc()).filter(|id| (1..=MAX_BYTES).contains(&id.len())).map(hex::encode)
    }

    fn symbols(&self, kind: u32) -> SymbolTable<'data, Header, R> {
        self.sections.symbols(LE, self.data, kind).unwrap_or_default()
    }

    /// The addresses of a function or a variable that the file exports.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        let table = self.symbols(elf::SHT_DYNSYM);
        let names = self.sections.section(table.string_section()).ok()?.data(LE, self.data).ok()?;
        let is_named = |symbol: &&Sym64<LE>| {
            let rest = names.get(symbol.st_name(LE) as usize..).and_then(|from| from.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.starts_with(&[0]))
        };
        table.iter().take(MAX_EXPORTED_SYMBOLS).filter(|symbol| !symbol.is_undefined(LE)).find(is_named).map(extent)
    }

    /// The value that the loader gives the pointer at `address`, for a file that is loaded at address 0.
    fn pointer_at(&self, address: u64) -> Option<u64> {
        let relocations = self.sections.iter().filter_map(|section| section.rela(LE, self.data).ok()?);
        match relocations
            .flat_map(|(entries, _)| entries)
            .take(MAX_RELOCATIONS)
            .find(|entry| entry.r_offset.get(LE) == address)
        {
            Some(relocation) => u64::try_from(relocation.r_addend.get(LE)).ok(),
            None => Some(u64::from_le_bytes(*self.bytes_from(address)?.data.first_chunk()?)),
        }
    }

    fn find_go_table(&self) -> Option<go::Table<'data>> {
        self.section(".go.buildinfo")?;
        let read = |table: Segment<'data>| {
            let in_header = || self.pointer_at(table.address.checked_add(go::TEXT_IN_HEADER)?);
            let in_module = || self.pointer_at(self.section(".go.module")?.address.checked_add(go::TEXT_IN_MODULE)?);
            go::Table::parse(table.data, || in_header().filter(|&text| text != 0).or_else(in_module))
        };
        let named = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().find_map(|name| self.section(name));
        named.and_then(read).or_else(|| {
            // A C linker merges it into this section of a position-independent program.
            let Segment { address, data } = self.section(".data.rel.ro")?;
            let starts = (0..data.len().min(MAX_SEARCHED_BYTES))
                .step_by(8)
                .filter(|&start| go::Table::may_start(&data[start..]));
            starts.take(8).find_map(|at| read(Segment { address: address.checked_add(at as u64)?, data: &data[at..] }))
        })
    }

    /// Go's table of functions, which survives stripping.
    pub fn go(&self) -> Option<&go::Table<'data>> {
        self.go.as_ref()
    }

    /// The name of the function at each of `addresses`, which are sorted. An address past the end of the symbol before
    /// it gets none. The symbols are read once, and not kept.
    pub fn names(&self, addresses: &[u64]) -> Vec<Option<String>> {
        let mut best: Vec<Option<(_, &[u8])>> = vec![None; addresses.len()];
        let mut work = 0;
        for table in [elf::SHT_SYMTAB, elf::SHT_DYNSYM].map(|kind| self.symbols(kind)) {
            let is_code = |symbol: &&Sym64<LE>| matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
            for symbol in table.iter().take(MAX_SYMBOLS).filter(is_code).filter(|symbol| !symbol.is_undefined(LE)) {
                let Range { start, end } = extent(symbol);
                let first = addresses.partition_point(|&address| address < start);
                let covered = first..addresses.partition_point(|&address| address < end);
                if covered.is_empty() {
                    continue;
                }
                let name = symbol.name(LE, table.strings());
                // A name with no end has been read to the end of its table.
                work += covered.len() + name.map_or(MAX_NAMING_WORK / 10, <[u8]>::len);
                if work > MAX_NAMING_WORK {
                    return vec![None; addresses.len()];
                }
                let Ok(name) = name else { continue };
                // The innermost symbol wins, and among the aliases of one function that which a programmer would call.
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let rank = (Reverse(start), underscores, symbol.is_local(), name.len());
                for known in best[covered].iter_mut().filter(|known| known.is_none_or(|(other, _)| rank < other)) {
                    *known = Some((rank, name));
                }
            }
        }
        let name = |(&address, symbol): (&u64, Option<(_, &[u8])>)| {
            let in_go = self.go().and_then(|go| go.function(address)?.name());
            in_go.map(|name| shorten(&String::from_utf8_lossy(name))).or_else(|| Some(demangle(symbol?.1)))
        };
        addresses.iter().zip(best).map(name).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use nodescope_fuzz::fuzz;

    use super::*;

    /// A library of a few kilobytes, and what `nm` says of it.
    fn library() -> (Vec<u8>, String) {
        let folder = tempfile::tempdir().unwrap();
        let source = "static int inner(int x) { return x * 3; }\nint outer(int x) { return inner(x) + 1; }\n";
        fs::write(folder.path().join("lib.c"), source).unwrap();
        let build = "cc -shared -nostdlib -Wl,-N,--build-id=0x0badc0de -o lib.so lib.c && nm -S lib.so";
        let output = Command::new("sh").args(["-c", build]).current_dir(&folder).output().unwrap();
        (fs::read(folder.path().join("lib.so")).unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn names_are_those_of_nm_and_end_with_their_function() {
        let (file, listing) = library();
        let line = Vec::from_iter(listing.lines().find(|line| line.ends_with(" outer")).unwrap().split(' '));
        let [start, size] = [line[0], line[1]].map(|number| u64::from_str_radix(number, 16).unwrap());
        let elf = Elf::parse(&file[..]).unwrap();
        let names = elf.names(&[start - 1, start, start + size - 1, start + size]);
        assert_eq!(
            Vec::from_iter(names.iter().map(Option::as_deref)),
            [Some("inner"), Some("outer"), Some("outer"), None]
        );
        assert_eq!(elf.build_id().unwrap(), "0badc0de");
        assert_eq!((elf.exported("outer"), elf.exported("inner")), (Some(start..start + size), None));
    }

    #[test]
    fn fuzz_elf_files() {
        fuzz([library().0]).bytes(|bytes| {
            let Some(elf) = Elf::parse(bytes) else { return };
            let addresses = Vec::from_iter((0..4096).step_by(16));
            assert_eq!(elf.names(&addresses).len(), addresses.len());
            assert!(elf.build_id().is_none_or(|id| id.len() <= 128));
            assert!(elf.bytes_from(600).is_none_or(|rest| rest.data.len() <= bytes.len()));
            let _ = (elf.exported("outer"), elf.eh_frame_hdr(), elf.address_of_offset(600), elf.pointer_at(600));
        });
    }
}
