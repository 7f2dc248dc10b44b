//! Go's `pclntab`, from Go 1.18 on. The runtime needs it for its own tracebacks, so stripping leaves it in.

/// Where the table's header has the address of the first Go function.
pub(crate) const TEXT_IN_HEADER: u64 = 24;
/// From Go 1.26 only the runtime's `moduledata` has it.
pub(crate) const TEXT_IN_MODULE: u64 = 22 * 8;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// A function's table of frame sizes has an entry for each change. Real ones have a few hundred at most.
const MAX_SIZE_CHANGES: usize = 1 << 14;

pub struct Table<'data> {
    text: u64,
    /// The size of the smallest instruction, in which the distances between addresses are counted.
    quantum: u64,
    count: usize,
    names: &'data [u8],
    values: &'data [u8],
    /// `count + 1` pairs of a function's distance from `text` and of its record's place, and then the records.
    functions: &'data [u8],
    flags_in_record: usize,
}

pub struct Function<'table, 'data> {
    table: &'table Table<'data>,
    pub start: u64,
    record: &'data [u8],
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u32::from(byte & 0x7f)))
}

impl<'data> Table<'data> {
    pub(crate) fn may_start(bytes: &[u8]) -> bool {
        matches!(u32_at(bytes, 0), Some(GO_1_18 | GO_1_20)) && matches!(bytes.get(4..8), Some([0, 0, 1 | 4, 8]))
    }

    pub(crate) fn parse(bytes: &'data [u8], text: impl FnOnce() -> Option<u64>) -> Option<Self> {
        let word = |index: usize| usize::try_from(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?)).ok();
        let count = word(1).filter(|_| Self::may_start(bytes))?;
        Some(Self {
            quantum: bytes[6].into(),
            count,
            names: bytes.get(word(4)?..)?,
            values: bytes.get(word(7)?..)?,
            functions: bytes.get(word(8)?..).filter(|functions| functions.len() / 8 > count)?,
            flags_in_record: if u32_at(bytes, 0)? == GO_1_18 { 37 } else { 41 },
            text: text()?,
        })
    }

    pub fn function(&self, address: u64) -> Option<Function<'_, 'data>> {
        let distance = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let entries = &self.functions.as_chunks::<8>().0[..=self.count];
        let after = entries.partition_point(|entry| u32_at(entry, 0) <= Some(distance));
        let entry = entries.get(after.checked_sub(1)?).filter(|_| after <= self.count)?;
        let record = self.functions.get(u32_at(entry, 4)? as usize..)?;
        Some(Function { table: self, start: self.text.checked_add(u32_at(entry, 0)?.into())?, record })
    }
}

impl<'data> Function<'_, 'data> {
    pub fn name(&self) -> Option<&'data [u8]> {
        let from = self.table.names.get(u32_at(self.record, 4)? as usize..)?;
        from[..from.len().min(4096)].split(|&byte| byte == 0).next().filter(|name| !name.is_empty())
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.record.get(self.table.flags_in_record).is_some_and(|flags| flags & flag != 0)
    }

    /// Whether nothing has called it, as the first function of a goroutine or of a thread.
    pub fn is_outermost(&self) -> bool {
        // These move to the scheduler's stack, and never return.
        self.has_flag(1) || matches!(self.name(), Some(b"runtime.mcall" | b"runtime.clone" | b"runtime.morestack"))
    }

    /// Whether it moves to another stack, so that its frame's size does not lead to its caller.
    pub fn switches_stacks(&self) -> bool {
        self.has_flag(2)
    }

    /// How far it has moved the stack pointer at `address`.
    pub fn frame_size(&self, address: u64) -> Option<u64> {
        let mut changes = self.table.values.get(u32_at(self.record, 16).filter(|&start| start != 0)? as usize..)?;
        let mut size = -1i64;
        let mut end = self.start;
        for _ in 0..MAX_SIZE_CHANGES {
            let zigzag = take_varint(&mut changes).filter(|&change| change != 0 || end == self.start)?;
            size += i64::from(zigzag >> 1) ^ -i64::from(zigzag & 1);
            end = end.checked_add(u64::from(take_varint(&mut changes)?) * self.table.quantum)?;
            if address < end {
                return size.try_into().ok();
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    /// One function of 32 bytes, whose frame has 24 bytes after its first 4.
    fn table() -> Vec<u8> {
        let header = [1, 0, 0, 72, 0, 0, 80, 88].map(u64::to_le_bytes).concat();
        let functions = [0, 16, 32, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0].map(u32::to_le_bytes).concat();
        [&GO_1_20.to_le_bytes()[..], &[0, 0, 1, 8], &header, b"main.f\0\0", &[0, 2, 4, 48, 28, 0, 0, 0], &functions]
            .concat()
    }

    #[test]
    fn fuzz_go_tables() {
        let bytes = table();
        let whole = Table::parse(&bytes, || Some(4096)).unwrap();
        let function = whole.function(4100).unwrap();
        assert_eq!(function.name().unwrap(), b"main.f");
        assert_eq!([4099, 4100, 4128].map(|address| function.frame_size(address)), [Some(0), Some(24), None]);
        assert!(whole.function(4095).is_none() && whole.function(4128).is_none());
        fuzz([&bytes]).rounds(2000).bytes(|bytes| {
            let Some(table) = Table::parse(bytes, || Some(4096)) else { return };
            let Some(function) = table.function(4100) else { return };
            assert!(function.name().is_none_or(|name| !name.contains(&0)));
            let _ = (function.frame_size(4100), function.is_outermost(), function.switches_stacks());
        });
    }
}
