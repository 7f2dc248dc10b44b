//! Finds what lies at an address of a JVM's code cache, and names its methods.

use nodescope_proto::{json::from_bytes, v1::FrameKind};

use super::layout::Layout;
use crate::{site::Site, target::memory::Memory};

const MAX_HEAPS: u64 = 8;
const MAX_RECORD_BYTES: u64 = 1 << 20;
const MAX_INLINED: usize = 64;
const MAX_HOPS: usize = 4096;

pub struct CodeCache<'a> {
    pub layout: &'a Layout,
    pub memory: Memory,
}

/// Takes one of the numbers that the JVM packs into one to five bytes. From release 20 they leave out the byte 0.
fn take_packed(bytes: &mut impl Iterator<Item = u8>, skips_zero: bool) -> Option<u64> {
    let mut value = 0;
    for shift in [0, 6, 12, 18, 24] {
        let byte = bytes.next()?;
        value += u64::from(byte.checked_sub(skips_zero.into())?) << shift;
        if byte < 192 {
            break;
        }
    }
    Some(value)
}

impl CodeCache<'_> {
    /// An `int` field that is not negative.
    pub fn number(&self, object: u64, field: u64) -> Option<u64> {
        self.memory.get::<i32>(object, field)?.try_into().ok()
    }

    fn blob_in(&self, heap: u64, address: u64) -> Option<u64> {
        const FREE: u8 = 0xff;
        let Self { layout, memory } = *self;
        let bound = |space: u64, field| memory.pointer(heap.checked_add(space)?, field);
        let space = bound(layout.heap_space, layout.space_start)?..bound(layout.heap_space, layout.space_end)?;
        let segments = bound(layout.heap_segments, layout.space_start).filter(|_| space.contains(&address))?;
        let bits = self.number(heap, layout.heap_segment_bits).filter(|bits| *bits < 32)?;
        // Each segment's byte says how far to go back towards the start of its block.
        let mut segment = (address - space.start) >> bits;
        for _ in 0..MAX_HOPS {
            match memory.get::<u8>(segments, segment).filter(|hop| *hop != FREE)? {
                0 => return (space.start + (segment << bits)).checked_add(layout.block_size),
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    /// The `CodeBlob` that holds `address`.
    pub fn blob_at(&self, address: u64) -> Option<u64> {
        let Self { layout, memory } = *self;
        let heaps = memory.pointer(layout.heaps, 0u32)?;
        let items = memory.pointer(heaps, layout.array_items)?;
        let count = self.number(heaps, layout.array_length)?.min(MAX_HEAPS);
        (0..count).find_map(|index| self.blob_in(memory.pointer(items, 8 * index)?, address))
    }

    fn symbol(&self, symbol: u64) -> Option<String> {
        let length = self.memory.get::<u16>(symbol, self.layout.symbol_length)?.min(1024);
        Some(from_bytes(&self.memory.bytes(symbol.checked_add(self.layout.symbol_text)?, length.into())?))
    }

    /// `None` unless `method` points to a `Method`.
    pub fn method(&self, method: u64) -> Option<Site> {
        let Self { layout, memory } = *self;
        let details = memory.pointer(method, layout.method_details)?;
        let pool = memory.pointer(details, layout.details_pool)?;
        // Other memory would not lead back to the pool.
        let class = memory
            .pointer(pool, layout.pool_class)
            .filter(|it| memory.pointer(*it, layout.class_pool) == Some(pool))?;
        let index = u64::from(memory.get::<u16>(details, layout.details_name)?);
        let name = self.symbol(memory.pointer(pool, layout.pool_size.checked_add(8 * index)?)? & !1)?;
        let class = self.symbol(memory.pointer(class, layout.class_name)?)?;
        // The class of a lambda has its address in its name, which differs from pod to pod.
        let class = class.split("+0x").next()?.replace('/', ".");
        Some(Site::named(FrameKind::Java, &format!("{class}.{name}")))
    }

    /// The methods that the compiler has merged at `address` of a compiled method, innermost first. The JVM keeps a
    /// record for each call and each safepoint, so between those this is what holds at the next one.
    pub fn inlined_methods(&self, blob: u64, address: u64) -> Option<Vec<u64>> {
        let Self { layout, memory } = *self;
        let start = self.number(blob, layout.compiled_records)?;
        let length =
            self.number(blob, layout.compiled_records_end)?.checked_sub(start).filter(|it| *it <= MAX_RECORD_BYTES)?;
        let records = memory.bytes(blob.checked_add(start)?, length as usize)?;
        let position = i32::try_from(address.checked_sub(memory.pointer(blob, layout.blob_code)?)?).ok()?;
        let field =
            |record: &[u8], offset: u64| Some(i32::from_ne_bytes(*record.get(offset as usize..)?.first_chunk()?));
        let mut records = records.chunks_exact(layout.record_size.max(1) as usize);
        let record = records.find(|record| field(record, layout.record_position) > Some(position))?;

        let scopes = memory.pointer(blob, layout.compiled_scopes)?;
        let metadata = blob.checked_add(self.number(blob, layout.compiled_metadata)?)?;
        let skips_zero = self.number(layout.release, 0)? >= 20;
        let mut scope = u64::try_from(field(record, layout.record_scope)?).ok()?;
        let mut methods = Vec::new();
        while scope != 0 && methods.len() < MAX_INLINED {
            let mut bytes = memory.get::<[u8; 10]>(scopes, scope)?.into_iter();
            scope = take_packed(&mut bytes, skips_zero)?;
            methods.push(memory.pointer(metadata, 8 * take_packed(&mut bytes, skips_zero)?.checked_sub(1)?)?);
        }
        Some(methods)
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_packed_numbers() {
        let read = |bytes: &[u8], skips_zero| take_packed(&mut bytes.iter().copied(), skips_zero);
        assert_eq!([read(&[191], false), read(&[200, 2], false), read(&[200, 2], true)], [191, 328, 263].map(Some));
        fuzz([[200, 2]]).bytes(|bytes| assert!(read(bytes, true).is_none_or(|value| value < 1 << 33)));
    }
}
