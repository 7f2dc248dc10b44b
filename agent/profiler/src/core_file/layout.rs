//! Lays a core file out: its headers, its notes, and the place of each piece of memory.

use std::ops::Range;

use object::{
    LittleEndian as LE, U16, U32, U64, bytes_of,
    elf::{self, FileHeader64, Ident, ProgramHeader64, SectionHeader64},
};

use super::regions::Region;
use crate::target::registers::IS_X86;

/// A longer stretch of zeros takes no room in the file. Runtimes reserve terabytes, and touch little of that.
const MAX_HOLE_BYTES: u64 = 1 << 20;

/// Memory that is copied to the file.
pub struct Part<'a> {
    pub region: &'a Region,
    pub addresses: Range<u64>,
    pub offset: u64,
}

pub struct Layout<'a> {
    /// The start of the file.
    pub head: Vec<u8>,
    pub parts: Vec<Part<'a>>,
    pub bytes: u64,
}

/// A range of addresses, of which the file has the start. A debugger reads the rest from a mapped file, or as zeros.
struct Segment<'a> {
    region: &'a Region,
    addresses: Range<u64>,
    filled: &'a [Range<u64>],
}

fn segments(region: &Region) -> Vec<Segment<'_>> {
    let whole = region.mapping.addresses.clone();
    let mut segments = vec![Segment { region, addresses: whole.clone(), filled: &[] }];
    for filled in region.filled.chunk_by(|one, next| next.start - one.end <= MAX_HOLE_BYTES) {
        // A segment starts at a page.
        let start = filled[0].start - filled[0].start % rustix::param::page_size() as u64;
        segments.last_mut().into_iter().for_each(|before| before.addresses.end = start);
        segments.push(Segment { region, addresses: start..whole.end, filled });
    }
    segments.retain(|segment| !segment.addresses.is_empty());
    segments
}

fn program_header(
    kind: u32,
    flags: u32,
    in_file: Range<u64>,
    addresses: &Range<u64>,
    align: u64,
) -> ProgramHeader64<LE> {
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, in_file.start),
        p_vaddr: U64::new(LE, addresses.start),
        p_paddr: U64::new(LE, 0),
        p_filesz: U64::new(LE, in_file.end - in_file.start),
        p_memsz: U64::new(LE, addresses.end - addresses.start),
        p_align: U64::new(LE, align),
    }
}

/// The file's header. A count that is too large for it stands in a section's header, which follows.
fn file_header(segments: usize) -> Vec<u8> {
    let own_size = size_of::<FileHeader64<LE>>();
    let section_size = if segments >= elf::PN_XNUM.into() { size_of::<SectionHeader64<LE>>() } else { 0 };
    let short = |value: usize| U16::new(LE, value as u16);
    let header = FileHeader64 {
        e_ident: Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_CORE),
        e_machine: U16::new(LE, if IS_X86 { elf::EM_X86_64 } else { elf::EM_AARCH64 }),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::new(LE, 0),
        e_phoff: U64::new(LE, (own_size + section_size) as u64),
        e_shoff: U64::new(LE, if section_size > 0 { own_size as u64 } else { 0 }),
        e_flags: U32::new(LE, 0),
        e_ehsize: short(own_size),
        e_phentsize: short(size_of::<ProgramHeader64<LE>>()),
        e_phnum: short(segments.min(elf::PN_XNUM.into())),
        e_shentsize: short(section_size),
        e_shnum: short((section_size > 0).into()),
        e_shstrndx: short(0),
    };
    let mut section = [0; size_of::<SectionHeader64<LE>>()];
    section[std::mem::offset_of!(SectionHeader64<LE>, sh_info)..][..4]
        .copy_from_slice(&(segments as u32).to_le_bytes());
    [bytes_of(&header), &section[..section_size]].concat()
}

impl<'a> Layout<'a> {
    pub fn new(regions: &'a [Region], notes: &[u8]) -> Self {
        let page = rustix::param::page_size() as u64;
        let segments = Vec::from_iter(regions.iter().flat_map(segments));
        let mut head = file_header(segments.len() + 1);
        let notes_start = (head.len() + (segments.len() + 1) * size_of::<ProgramHeader64<LE>>()) as u64;
        let mut end = notes_start + notes.len() as u64;
        head.extend(bytes_of(&program_header(elf::PT_NOTE, 0, notes_start..end, &(0..0), 4)));
        let mut parts = Vec::new();
        for Segment { region, addresses, filled } in segments {
            let start = end.next_multiple_of(page);
            let offset_of = |address: u64| start + (address - addresses.start);
            end = filled.last().map_or(start, |last| offset_of(last.end).next_multiple_of(page));
            parts.extend(filled.iter().map(|it| Part { region, addresses: it.clone(), offset: offset_of(it.start) }));
            let flags = [(b'r', elf::PF_R), (b'w', elf::PF_W), (b'x', elf::PF_X)];
            let flags = flags.into_iter().filter(|(letter, _)| region.mapping.has(*letter)).map(|(_, flag)| flag).sum();
            head.extend(bytes_of(&program_header(elf::PT_LOAD, flags, start..end, &addresses, page)));
        }
        head.extend(notes);
        Self { head, parts, bytes: end }
    }
}

#[cfg(test)]
mod tests {
    use object::read::elf::{FileHeader, ProgramHeader};

    use super::*;
    use crate::target::maps::Mapping;

    #[test]
    fn a_terabyte_with_few_pages_makes_a_small_file_and_any_number_of_segments_is_counted() {
        let page = rustix::param::page_size() as u64;
        for islands in [3, 70_000] {
            let filled = Vec::from_iter((1..=islands).map(|island| island << 22..(island << 22) + page));
            let mapping = Mapping { addresses: 0..1 << 40, permissions: *b"rw-p", ..Default::default() };
            let regions = [Region { mapping, filled, backing: None, is_withheld: false, is_partial: false }];
            let layout = Layout::new(&regions, b"");
            assert_eq!(layout.bytes, (layout.head.len() as u64).next_multiple_of(page) + islands * page);
            let head = &layout.head[..];
            let segments = FileHeader64::<LE>::parse(head).unwrap().program_headers(LE, head).unwrap();
            assert_eq!(segments.len() as u64, islands + 2);
            assert_eq!(segments.iter().map(|segment| segment.p_memsz(LE)).sum::<u64>(), 1 << 40);
            assert_eq!(segments[2].p_offset(LE), layout.parts[0].offset);
        }
    }
}
