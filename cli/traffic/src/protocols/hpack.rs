//! Decodes HTTP/2's header blocks, RFC 7541.
//!
//! Crates fail on an index that their table lacks, which on a connection joined midway is most of them. Indexes count
//! from the newest entry, so here the entries that have been seen stay right, and any older one is just unknown.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

const DEFAULT_TABLE_BYTES: usize = 4096;
const MAX_TABLE_BYTES: usize = 64 << 10;
/// Two bytes of a block can ask for a copy of a name.
const MAX_NAME_BYTES: usize = 128;
const ENTRY_OVERHEAD_BYTES: usize = 32;

#[rustfmt::skip]
const STATIC_TABLE: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"), (":path", "/index.html"),
    (":scheme", "http"), (":scheme", "https"), (":status", "200"), (":status", "204"), (":status", "206"),
    (":status", "304"), (":status", "400"), (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""), ("accept", ""),
    ("access-control-allow-origin", ""), ("age", ""), ("allow", ""), ("authorization", ""), ("cache-control", ""),
    ("content-disposition", ""), ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""), ("date", ""),
    ("etag", ""), ("expect", ""), ("expires", ""), ("from", ""), ("host", ""), ("if-match", ""),
    ("if-modified-since", ""), ("if-none-match", ""), ("if-range", ""), ("if-unmodified-since", ""),
    ("last-modified", ""), ("link", ""), ("location", ""), ("max-forwards", ""), ("proxy-authenticate", ""),
    ("proxy-authorization", ""), ("range", ""), ("referer", ""), ("refresh", ""), ("retry-after", ""),
    ("server", ""), ("set-cookie", ""), ("strict-transport-security", ""), ("transfer-encoding", ""),
    ("user-agent", ""), ("vary", ""), ("via", ""), ("www-authenticate", ""),
];

/// An empty name is one that is not known.
struct Entry {
    name: Vec<u8>,
    value: Vec<u8>,
}

impl Entry {
    /// Never more than its sender counts, so an entry is kept for at least as long as it can be referred to.
    fn size(&self) -> usize {
        self.name.len() + self.value.len() + ENTRY_OVERHEAD_BYTES
    }
}

/// What one side has indexed, the newest first.
#[derive(Default)]
pub struct Table {
    entries: VecDeque<Entry>,
    size: usize,
    /// The largest size that its sender has announced.
    announced_size: usize,
}

/// A number that begins in the lowest `bits` of a byte.
fn integer(bytes: &mut &[u8], bits: u32) -> Option<usize> {
    let most = (1 << bits) - 1;
    let mut number = usize::from(*bytes.split_off_first()?) & most;
    if number < most {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *bytes.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// It is empty unless `is_wanted`, since decoding it is most of the work.
fn string(bytes: &mut &[u8], is_wanted: bool) -> Option<Vec<u8>> {
    let is_huffman = *bytes.first()? >= 0x80;
    let length = integer(bytes, 7)?;
    let encoded = bytes.split_off(..length)?;
    let mut decoded = Vec::new();
    match (is_wanted, is_huffman) {
        (false, _) => {}
        (true, false) => decoded.extend(encoded),
        (true, true) => httlib_huffman::decode(encoded, &mut decoded, DecoderSpeed::FourBits).ok()?,
    }
    Some(decoded)
}

impl Table {
    pub fn held_bytes(&self) -> usize {
        2 * self.size
    }

    /// After a gap, in which entries may have been added.
    pub fn forget(&mut self) {
        *self = Self { announced_size: self.announced_size, ..Self::default() };
    }

    fn get(&self, index: usize) -> Option<(&[u8], &[u8])> {
        match index.checked_sub(STATIC_TABLE.len() + 1) {
            Some(place) => Some(self.entries.get(place).map_or((&[], &[]), |entry| (&entry.name, &entry.value))),
            None => STATIC_TABLE.get(index.checked_sub(1)?).map(|(name, value)| (name.as_bytes(), value.as_bytes())),
        }
    }

    fn add(&mut self, entry: Entry) {
        self.size += entry.size();
        self.entries.push_front(entry);
        while self.size > self.announced_size.clamp(DEFAULT_TABLE_BYTES, MAX_TABLE_BYTES) {
            self.size -= self.entries.pop_back().map_or(self.size, |oldest| oldest.size());
        }
    }

    /// Gives each field to `take`, with an empty name if it is not known, and an empty value unless it is wanted.
    /// `None` if the block is malformed.
    pub fn decode(
        &mut self,
        mut block: &[u8],
        is_wanted: impl Fn(&[u8]) -> bool,
        mut take: impl FnMut(&[u8], &[u8]),
    ) -> Option<()> {
        let bytes = &mut block;
        while let Some(&first) = bytes.first() {
            match first {
                0x80.. => self.get(integer(bytes, 7)?).map(|(name, value)| take(name, value))?,
                0x20..0x40 => self.announced_size = self.announced_size.max(integer(bytes, 5)?),
                _ => {
                    let is_added = first >= 0x40;
                    let name = match integer(bytes, if is_added { 6 } else { 4 })? {
                        0 => Some(string(bytes, true)?)
                            .filter(|name| name.len() <= MAX_NAME_BYTES)
                            .unwrap_or("(long name)".into()),
                        index => self.get(index)?.0.into(),
                    };
                    let value = string(bytes, name.is_empty() || is_wanted(&name))?;
                    take(&name, &value);
                    if is_added {
                        self.add(Entry { name, value });
                    }
                }
            }
        }
        Some(())
    }
}
