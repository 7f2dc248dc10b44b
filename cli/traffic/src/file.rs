//! Reads pcap and pcapng, gzipped or not, as a stream.

use std::{
    collections::BTreeMap,
    io,
    io::{BufRead, BufReader, Read},
    net::IpAddr,
};

use flate2::bufread::MultiGzDecoder;
use pcap_parser::{
    Block, InterfaceDescriptionBlock, NameRecord, NameRecordType, OptionCode, PcapHeader, parse_block_be,
    parse_block_le, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_header,
};

use crate::{exchange::SECOND, frame::Frame};

const BUFFER_BYTES: usize = 256 << 10;
/// Wireshark's own limit.
const MAX_RECORD_BYTES: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
/// A namespace and a pod.
const MAX_LABEL_BYTES: usize = 63 + 1 + 253;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const SECTION_HEADER: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const BIG_ENDIAN_MARK: [u8; 4] = [0x1a, 0x2b, 0x3c, 0x4d];
const PCAP_HEADER_BYTES: usize = 24;
const PCAP_RECORD_HEADER_BYTES: usize = 16;
/// A block's type, its length, and a section's mark of byte order. No block is shorter.
const BLOCK_START_BYTES: usize = 12;
/// Of an interface's statistics: the drops of the interface, and those of the operating system.
const DROP_OPTIONS: [OptionCode; 2] = [OptionCode(5), OptionCode(7)];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty")]
    Empty,
    #[error("it is neither pcap nor pcapng")]
    NotACapture,
    #[error("it is compressed with {0}, and only gzip is read")]
    Compressed(&'static str),
    #[error("it ends in the middle of a packet")]
    Cut,
    #[error("it is damaged after {0} bytes")]
    Damaged(u64),
    #[error(transparent)]
    Io(io::Error),
}

pub enum Record<'a> {
    Frame(Frame<'a>),
    /// The file's own name for an address.
    Name(IpAddr, &'a [u8]),
    /// A source's label, in a file of nodescope's.
    Source(u32, &'a str),
    /// So many more packets were dropped while it was written.
    Dropped(u64),
}

/// Reads whole records into one buffer.
struct Input<R> {
    reader: R,
    record: Vec<u8>,
    offset: u64,
}

impl<R: Read> Input<R> {
    /// Makes the record `length` bytes long.
    fn extend_to(&mut self, length: usize) -> Result<(), Error> {
        let had = self.record.len();
        if !(had..=MAX_RECORD_BYTES).contains(&length) {
            return Err(self.damaged());
        }
        self.record.resize(length, 0);
        self.reader.read_exact(&mut self.record[had..]).map_err(|error| self.failure(error))
    }

    /// Reads the start of the next record. Returns false at the end of the file.
    fn begin(&mut self, length: usize) -> Result<bool, Error>
    where
        R: BufRead,
    {
        self.offset += self.record.len() as u64;
        self.record.clear();
        match self.reader.fill_buf().map(<[u8]>::is_empty) {
            Ok(true) => Ok(false),
            Ok(false) => self.extend_to(length).map(|()| true),
            Err(error) => Err(self.failure(error)),
        }
    }

    fn number(&self, at: usize, is_big_endian: bool) -> usize {
        let bytes = self.record[at..].first_chunk().copied().unwrap_or_default();
        (if is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }) as usize
    }

    fn damaged(&self) -> Error {
        Error::Damaged(self.offset)
    }

    fn failure(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::Cut,
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => self.damaged(),
            _ => Error::Io(error),
        }
    }
}

fn read_pcap(
    mut input: Input<impl BufRead>,
    header: &PcapHeader,
    take: &mut dyn FnMut(Record) -> bool,
) -> Result<(), Error> {
    let parse = if header.is_bigendian() { parse_pcap_frame_be } else { parse_pcap_frame };
    let unit = if header.is_nanosecond_precision() { 1 } else { 1000 };
    while input.begin(PCAP_RECORD_HEADER_BYTES)? {
        input.extend_to(PCAP_RECORD_HEADER_BYTES.saturating_add(input.number(8, header.is_bigendian())))?;
        let (_, packet) = parse(&input.record).map_err(|_| input.damaged())?;
        let frame = Frame {
            time: u64::from(packet.ts_sec) * SECOND + u64::from(packet.ts_usec) * unit,
            source: 0,
            interface: 0,
            // The upper half says whether frames end in a checksum.
            link_type: header.network.0.cast_unsigned() & 0xffff,
            data: packet.data,
            wire_length: packet.origlen,
        };
        if !take(Record::Frame(frame)) {
            break;
        }
    }
    Ok(())
}

struct Interface {
    link_type: u32,
    source: u32,
    ticks_per_second: u64,
    offset_seconds: i64,
    dropped: u64,
}

impl Interface {
    fn new(block: &InterfaceDescriptionBlock, source: u32) -> Option<Self> {
        let (base, exponent) =
            if block.if_tsresol < 0x80 { (10u64, block.if_tsresol) } else { (2, block.if_tsresol - 0x80) };
        let ticks_per_second = base.checked_pow(exponent.into())?;
        let link_type = block.linktype.0.cast_unsigned();
        Some(Self { link_type, source, ticks_per_second, offset_seconds: block.ts_offset(), dropped: 0 })
    }

    fn frame<'a>(&self, id: u32, ticks: Option<u64>, data: &'a [u8], wire_length: u32) -> Record<'a> {
        let time = ticks.and_then(|ticks| {
            let seconds = (ticks / self.ticks_per_second).checked_add_signed(self.offset_seconds)?;
            let part =
                u128::from(ticks % self.ticks_per_second) * u128::from(SECOND) / u128::from(self.ticks_per_second);
            seconds.checked_mul(SECOND)?.checked_add(part as u64)
        });
        let Self { link_type, source, .. } = *self;
        Record::Frame(Frame { time: time.unwrap_or(0), source, interface: id, link_type, data, wire_length })
    }
}

fn name_of<'a>(record: &NameRecord<'a>) -> Option<Record<'a>> {
    let (address, names) = match record.record_type {
        NameRecordType::Ipv4 => record.record_value.split_first_chunk::<4>().map(|(it, rest)| ((*it).into(), rest))?,
        NameRecordType::Ipv6 => record.record_value.split_first_chunk::<16>().map(|(it, rest)| ((*it).into(), rest))?,
        _ => return None,
    };
    Some(Record::Name(address, names.split(|byte| *byte == 0).next()?))
}

/// Reads one file after another, as one capture.
#[derive(Default)]
pub struct Reader {
    /// By label, the pods and nodes of nodescope's own files. Any other file is source 0.
    sources: BTreeMap<String, u32>,
    interfaces: Vec<Interface>,
    is_own_file: bool,
}

impl Reader {
    /// nodescope names an interface `LABEL/NAME`.
    fn source_of(&mut self, block: &InterfaceDescriptionBlock, take: &mut dyn FnMut(Record) -> bool) -> u32 {
        let name =
            block.if_name().and_then(Result::ok).filter(|_| self.is_own_file && self.sources.len() < MAX_INTERFACES);
        let Some((label, _)) = name.and_then(|name| name.rsplit_once('/')) else { return 0 };
        let next = self.sources.len() as u32 + 1;
        let label = &label[..label.floor_char_boundary(MAX_LABEL_BYTES)];
        let source = *self.sources.entry(label.into()).or_insert(next);
        take(Record::Source(source, label));
        source
    }

    /// Whether to go on. `None` if the block contradicts those before it.
    fn take_block(&mut self, block: Block, is_big_endian: bool, take: &mut dyn FnMut(Record) -> bool) -> Option<bool> {
        match block {
            Block::SectionHeader(section) => {
                self.interfaces.clear();
                self.is_own_file =
                    section.shb_userappl().is_some_and(|it| it.is_ok_and(|it| it.starts_with("nodescope")));
            }
            Block::InterfaceDescription(block) => {
                let interface = Interface::new(&block, self.source_of(&block, take));
                self.interfaces.push(interface.filter(|_| self.interfaces.len() < MAX_INTERFACES)?);
            }
            Block::EnhancedPacket(packet) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                let data = packet.data.get(..packet.caplen as usize)?;
                let interface = self.interfaces.get(packet.if_id as usize)?;
                return Some(take(interface.frame(packet.if_id, Some(ticks), data, packet.origlen)));
            }
            Block::SimplePacket(packet) => {
                let data = packet.data.get(..packet.origlen as usize).unwrap_or(packet.data);
                return Some(take(self.interfaces.first()?.frame(0, None, data, packet.origlen)));
            }
            Block::NameResolution(names) => return Some(names.nr.iter().filter_map(name_of).all(take)),
            Block::InterfaceStatistics(statistics) => {
                let drops = statistics.options.iter().filter(|option| DROP_OPTIONS.contains(&option.code));
                let counts = drops.filter_map(|option| option.as_u64_le().ok());
                // Each block has the interface's total so far.
                let total =
                    counts.map(|it| if is_big_endian { it.swap_bytes() } else { it }).fold(0, u64::saturating_add);
                let before = std::mem::replace(&mut self.interfaces.get_mut(statistics.if_id as usize)?.dropped, total);
                take(Record::Dropped(total.saturating_sub(before)));
            }
            _ => {}
        }
        Some(true)
    }

    /// `input` holds the start of the first block.
    fn read_pcapng(
        &mut self,
        mut input: Input<impl BufRead>,
        take: &mut dyn FnMut(Record) -> bool,
    ) -> Result<(), Error> {
        let mut is_big_endian = false;
        loop {
            if input.record.starts_with(&SECTION_HEADER) {
                is_big_endian = input.record.ends_with(&BIG_ENDIAN_MARK);
            }
            input.extend_to(input.number(4, is_big_endian))?;
            let parse = if is_big_endian { parse_block_be } else { parse_block_le };
            let goes_on = parse(&input.record).ok().and_then(|(_, block)| self.take_block(block, is_big_endian, take));
            if !goes_on.ok_or_else(|| input.damaged())? || !input.begin(BLOCK_START_BYTES)? {
                return Ok(());
            }
        }
    }

    fn read_plain(&mut self, reader: impl BufRead, take: &mut dyn FnMut(Record) -> bool) -> Result<(), Error> {
        let mut input = Input { reader, record: Vec::new(), offset: 0 };
        let too_short = |error| if matches!(error, Error::Cut) { Error::NotACapture } else { error };
        if !input.begin(4).map_err(too_short)? {
            return Err(Error::Empty);
        }
        match input.record[..] {
            [0x28, 0xb5, 0x2f, 0xfd] => Err(Error::Compressed("zstd")),
            [0x04, 0x22, 0x4d, 0x18] => Err(Error::Compressed("lz4")),
            [0xfd, b'7', b'z', b'X'] => Err(Error::Compressed("xz")),
            [b'P', b'K', 3, 4] => Err(Error::Compressed("zip")),
            _ if input.record == SECTION_HEADER => {
                input.extend_to(BLOCK_START_BYTES)?;
                self.read_pcapng(input, take)
            }
            _ => {
                input.extend_to(PCAP_HEADER_BYTES).map_err(too_short)?;
                let header = parse_pcap_header(&input.record).ok().filter(|(_, header)| !header.is_modified_format());
                let (_, header) = header.ok_or(Error::NotACapture)?;
                read_pcap(input, &header, take)
            }
        }
    }

    /// Gives each record to `take`, until that returns false. After an error, what was given is still right.
    pub fn read(&mut self, mut file: impl BufRead, take: &mut dyn FnMut(Record) -> bool) -> Result<(), Error> {
        let mut start = Vec::new();
        file.by_ref().take(GZIP.len() as u64).read_to_end(&mut start).map_err(Error::Io)?;
        let whole = start.chain(file);
        if start == GZIP {
            self.read_plain(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(whole)), take)
        } else {
            self.read_plain(whole, take)
        }
    }
}
