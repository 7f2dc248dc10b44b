//! Unwinds by the `.eh_frame` tables that compilers emit for exceptions. They need no frame pointers, and survive
//! stripping.

use std::collections::HashMap;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Value,
};
use nodescope_symbols::Elf;

use super::{Cut, Position, Step, word};
use crate::target::{
    memory::StackCopy,
    module::Module,
    registers::{FRAME_POINTER, IS_X86, RETURN_ADDRESS},
};

const MAX_CACHED_ROWS: usize = 28_000;
/// For a file that has no index of its own. A static program has a few thousand functions.
const MAX_INDEXED_FUNCTIONS: usize = 500_000;
const MAX_EXPRESSION_STEPS: u32 = 64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

enum Index<'a> {
    InFile(ParsedEhFrameHdr<Bytes<'a>>),
    /// The start of each function, sorted, with the place of its entry.
    Built(Vec<(u64, usize)>),
}

/// The table of one file.
struct Table<'a> {
    entries: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    index: Index<'a>,
}

/// How to find the caller's registers at one address.
struct Row<'a> {
    entries: EhFrame<Bytes<'a>>,
    encoding: Encoding,
    /// The canonical frame address, which is the caller's stack pointer.
    frame: CfaRule<usize>,
    registers: Vec<(u16, RegisterRule<usize>)>,
    is_signal_return: bool,
}

fn eh_frame(data: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut entries = EhFrame::new(data, LittleEndian);
    entries.set_address_size(8);
    if !IS_X86 {
        entries.set_vendor(gimli::Vendor::AArch64);
    }
    entries
}

impl<'a> Table<'a> {
    fn with_own_index(elf: &Elf<'a>) -> Option<Self> {
        let header = elf.eh_frame_hdr()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
        let index =
            EhFrameHdr::new(header.data, LittleEndian).parse(&bases, 8).ok().filter(|it| it.table().is_some())?;
        let entries = elf.bytes_from(index.eh_frame_ptr().direct().ok()?)?;
        Some(Self {
            entries: eh_frame(entries.data),
            bases: bases.set_eh_frame(entries.address),
            index: Index::InFile(index),
        })
    }

    fn with_built_index(data: &'a [u8], address: u64) -> Self {
        let entries = eh_frame(data);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut index = Vec::new();
        let mut all = entries.entries(&bases);
        while let Some(entry) = all.next().ok().flatten().filter(|_| index.len() < MAX_INDEXED_FUNCTIONS) {
            if let CieOrFde::Fde(partial) = entry {
                index.extend(partial.parse(EhFrame::cie_from_offset).map(|it| (it.initial_address(), it.offset())));
            }
        }
        index.sort_unstable();
        Self { entries, bases, index: Index::Built(index) }
    }

    fn of(elf: &Elf<'a>) -> Option<Self> {
        let built = || elf.section(".eh_frame").map(|section| Self::with_built_index(section.data, section.address));
        Self::with_own_index(elf).or_else(built)
    }

    fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let offset = match &self.index {
            Index::InFile(header) => {
                let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                usize::try_from(entry.checked_sub(header.eh_frame_ptr().direct().ok()?)?).ok()?
            }
            Index::Built(index) => index[index.partition_point(|(start, _)| *start <= address).checked_sub(1)?].1,
        };
        let entry = self.entries.fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    fn row(&self, address: u64) -> Option<Row<'a>> {
        let entry = self.entry(address)?;
        let context = &mut UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.entries, &self.bases, context, address).ok()?;
        Some(Row {
            entries: self.entries,
            encoding: entry.cie().encoding(),
            frame: row.cfa().clone(),
            registers: row.registers().map(|(register, rule)| (register.0, rule.clone())).collect(),
            is_signal_return: entry.is_signal_trampoline(),
        })
    }
}

impl Row<'_> {
    fn evaluate(
        &self,
        code: UnwindExpression<usize>,
        frame: Option<u64>,
        at: &Position,
        stack: &StackCopy,
    ) -> Result<u64, Cut> {
        let mut evaluation = code.get(&self.entries).map_err(|_| Cut::NoTable)?.evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        frame.into_iter().for_each(|frame| evaluation.set_initial_value(frame));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Cut::NoTable)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(word(stack, address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let is_pc = IS_X86 && register.0 == RETURN_ADDRESS;
                    let value = if is_pc { at.registers.pc } else { at.register(register.0)? };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return Err(Cut::NoTable),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(Cut::NoTable),
        }
    }

    fn restore(
        &self,
        number: u16,
        rule: &RegisterRule<usize>,
        frame: u64,
        at: &Position,
        stack: &StackCopy,
    ) -> Result<u64, Cut> {
        match *rule {
            RegisterRule::SameValue => at.register(number),
            // On its way out, a function has taken the value back before its table says so.
            RegisterRule::Offset(offset) if frame.wrapping_add_signed(offset) < stack.start => at.register(number),
            RegisterRule::Offset(offset) => word(stack, frame.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Ok(frame.wrapping_add_signed(offset)),
            RegisterRule::Register(other) => at.register(other.0),
            RegisterRule::Expression(code) => word(stack, self.evaluate(code, Some(frame), at, stack)?),
            RegisterRule::ValExpression(code) => self.evaluate(code, Some(frame), at, stack),
            _ => Err(Cut::NoTable),
        }
    }

    fn step(&self, at: &Position, stack: &StackCopy) -> Step {
        let return_rule = match self.registers.iter().find(|(number, _)| *number == RETURN_ADDRESS) {
            Some((_, RegisterRule::Undefined)) => return Ok(None),
            Some((_, rule)) => rule,
            None if !IS_X86 && at.is_interrupted => &RegisterRule::SameValue,
            None => return Err(Cut::NoTable),
        };
        let frame = match self.frame {
            // The frame pointer shows where this frame's own record is, and the table how far that is from its end.
            _ if at.is_above_record => match self.registers.iter().find(|(number, _)| *number == FRAME_POINTER) {
                Some((_, RegisterRule::Offset(offset))) => at.register(FRAME_POINTER)?.wrapping_sub(*offset as u64),
                _ => return Err(Cut::NoTable),
            },
            CfaRule::RegisterAndOffset { register, offset } => at.register(register.0)?.wrapping_add_signed(offset),
            CfaRule::Expression(code) => self.evaluate(code, None, at, stack)?,
        };
        let mut restored = *at;
        for (number, rule) in &self.registers {
            restored.registers.set(*number, self.restore(*number, rule, frame, at, stack).ok());
        }
        let caller = restored.returned(self.restore(RETURN_ADDRESS, return_rule, frame, at, stack)?, frame);
        Ok(Some(Position { is_interrupted: self.is_signal_return, ..caller }))
    }
}

/// The tables of all modules, with the rows that have been used lately.
#[derive(Default)]
pub struct Tables {
    tables: HashMap<&'static Module, Option<Table<'static>>>,
    rows: HashMap<(&'static Module, u64), Option<Row<'static>>>,
    /// In the indexes that were built for `tables`.
    indexed_functions: usize,
}

impl Tables {
    fn table(&mut self, module: &'static Module) -> Option<&Table<'static>> {
        if self.indexed_functions > MAX_INDEXED_FUNCTIONS && !self.tables.contains_key(module) {
            self.tables.clear();
            self.indexed_functions = 0;
        }
        let build = || {
            let table = Table::of(&module.elf)?;
            self.indexed_functions += if let Index::Built(index) = &table.index { index.len() } else { 0 };
            Some(table)
        };
        self.tables.entry(module).or_insert_with(build).as_ref()
    }

    pub fn function_start(&mut self, module: &'static Module, address: u64) -> Option<u64> {
        Some(self.table(module)?.entry(address)?.initial_address())
    }

    /// `None` if no table covers the address.
    pub fn step(&mut self, module: &'static Module, address: u64, at: &Position, stack: &StackCopy) -> Option<Step> {
        if self.rows.len() >= MAX_CACHED_ROWS {
            self.rows.clear();
        }
        if !self.rows.contains_key(&(module, address)) {
            let row = self.table(module).and_then(|table| table.row(address));
            self.rows.insert((module, address), row);
        }
        Some(self.rows.get(&(module, address))?.as_ref()?.step(at, stack))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;
    use crate::target::registers::{Registers, STACK_POINTER};

    /// One function at 4096, whose frame has 16 bytes and ends with the return address.
    fn entries() -> Vec<u8> {
        let (column, pointer) = (RETURN_ADDRESS as u8, STACK_POINTER as u8);
        let common = [0, 0, 0, 0, 1, 0, 1, 0x78, column, 0x0c, pointer, 16, 0x80 | column, 1, 0, 0];
        let function = [&24u32.to_le_bytes()[..], &4096u64.to_le_bytes(), &64u64.to_le_bytes(), &[0; 4]].concat();
        [&16u32.to_le_bytes()[..], &common, &24u32.to_le_bytes(), &function].concat()
    }

    #[test]
    fn fuzz_unwinding_tables() {
        let stack = StackCopy { start: 800, bytes: [1u64, 5000].map(u64::to_ne_bytes).concat() };
        let at = Position::at(Registers::with_only(4100, 800));
        let step = |entries: &[u8], address| {
            let row = Table::with_built_index(entries, 0).row(address)?;
            Some(row.step(&at, &stack).map(|caller| caller.map(|it| (it.registers.pc, it.registers.stack_pointer()))))
        };
        assert_eq!([4100, 4160].map(|address| step(&entries(), address)), [Some(Ok(Some((5000, 816)))), None]);
        fuzz([entries()]).rounds(2000).bytes(|entries| assert_eq!(step(entries, 4100), step(entries, 4100)));
    }
}
