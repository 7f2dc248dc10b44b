//! Finds and names the frames of CPython 3.9 to 3.13, from outside the process.

mod fingerprint;
pub mod layout;
mod lines;

use std::{cell::RefCell, collections::HashMap, ops::Range, rc::Rc};

use nodescope_proto::v1::{Frame, FrameKind};
use nodescope_symbols::shorten;

use self::layout::{Layout, NEXT_THREAD, RawFrame};
use crate::{
    site::Site,
    target::{
        memory::{Memory, StackCopy},
        module::Module,
        space::AddressSpace,
    },
};

const MAX_THREADS: usize = 8192;
const MAX_FRAMES: usize = 1024;
const MAX_CHARACTERS: u64 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;
const MAX_CACHED_FRAMES: usize = 10_000;
/// In every object. Strings and bytes have their length next.
const TYPE: u32 = 8;
const LENGTH: u32 = 16;

/// The frames of one thread, innermost first.
#[derive(Clone, Default)]
pub struct Chain {
    pub frames: Vec<RawFrame>,
    pub is_whole: bool,
}

/// A code object's address and fingerprint, and an instruction's offset.
type Instruction = (u64, u64, Option<u64>);

pub struct Python {
    pub layout: Layout,
    module: &'static Module,
    /// The function that runs bytecode, by the module's addresses.
    evaluator: Range<u64>,
    code_type: u64,
    string_type: u64,
    none: u64,
    /// `None` for a frame that the interpreter has added for itself.
    known: RefCell<HashMap<Instruction, Option<Site>>>,
}

pub enum Detected {
    Absent,
    Unsupported,
    Found(Rc<Python>),
}

pub fn detect(space: &AddressSpace) -> Detected {
    // A program that only starts the library may have a copy of the variable, but never the function.
    let found =
        space.program_and("python").find_map(|it| Some((it, it.module.elf.exported("_PyEval_EvalFrameDefault")?)));
    let Some((loaded, evaluator)) = found else { return Detected::Absent };
    let python = || {
        Some(Python {
            layout: Layout::of(&loaded.module.elf, loaded.address_of("_PyRuntime")?)?,
            module: loaded.module,
            evaluator,
            code_type: loaded.address_of("PyCode_Type")?,
            string_type: loaded.address_of("PyUnicode_Type")?,
            none: loaded.address_of("_Py_NoneStruct")?,
            known: RefCell::default(),
        })
    };
    python().map_or(Detected::Unsupported, |python| Detected::Found(Rc::new(python)))
}

impl Python {
    /// The frames of the thread that has `stack`, which must not run meanwhile. `None` if Python does not know it.
    pub fn chain(&self, memory: Memory, stack: &StackCopy, limit: usize, is_first_thread: bool) -> Option<Chain> {
        const USUAL_STACK_BYTES: u64 = 8 << 20;
        let path = &self.layout.path;
        let first = memory.pointer(memory.pointer(path.interpreter, 0u32)?, path.first_thread);
        let states = std::iter::successors(first, |state| memory.pointer(*state, NEXT_THREAD)).take(MAX_THREADS);
        let states =
            Vec::from_iter(states.filter_map(|state| Some((memory.get::<u64>(state, path.thread_id)?, state))));
        // A `pthread_t` lies at the end of its thread's stack, but for that of the first thread, whose state is the oldest.
        let end = if stack.bytes.len() < limit { stack.end() } else { stack.start.saturating_add(USUAL_STACK_BYTES) };
        let own = states.iter().filter(|(id, _)| (stack.start..end).contains(id)).min();
        let (_, state) = own.or(states.last().filter(|_| is_first_thread))?;
        let mut frame: u64 = memory.get(*state, path.thread_frame)?;
        if let Ok(offset) = u32::try_from(path.indirect_frame) {
            frame = memory.get(frame, offset)?;
        }
        let mut frames = Vec::new();
        let mut fingerprints = HashMap::new();
        while frame != 0 && frames.len() < MAX_FRAMES {
            let code = memory.get(frame, path.code)?;
            let fingerprint = *fingerprints.entry(code).or_insert_with(|| fingerprint::of(memory, path, code));
            frames.push(RawFrame { code, position: memory.get(frame, path.position)?, fingerprint });
            frame = memory.get(frame, path.caller)?;
        }
        Some(Chain { frames, is_whole: frame == 0 })
    }

    fn string(&self, memory: Memory, object: u64) -> Option<String> {
        const STATE: u32 = 32;
        const IS_COMPACT: u8 = 1 << 5;
        const IS_ASCII: u8 = 1 << 6;
        memory.get::<u64>(object, TYPE).filter(|kind| *kind == self.string_type)?;
        let state = memory.get::<u8>(object, STATE).filter(|state| state & IS_COMPACT != 0)?;
        let width = Some(usize::from(state >> 2 & 7)).filter(|width| matches!(width, 1 | 2 | 4))?;
        let start = if state & IS_ASCII != 0 { self.layout.path.ascii_text } else { self.layout.other_text };
        let length = memory.get::<u64>(object, LENGTH)?.min(MAX_CHARACTERS) as usize;
        let bytes = memory.bytes(object.checked_add(start.into())?, length * width)?;
        let character = |bytes: &[u8]| bytes.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte));
        let characters =
            bytes.chunks(width).map(|it| char::from_u32(character(it)).unwrap_or(char::REPLACEMENT_CHARACTER));
        Some(shorten(&String::from_iter(characters)))
    }

    fn line(&self, memory: Memory, table: u64, first_line: i32, offset: u64) -> Option<u32> {
        const BYTES: u64 = 32;
        let length = memory.get::<u64>(table, LENGTH).filter(|length| *length <= MAX_LINE_TABLE_BYTES)?;
        lines::line_of(
            self.layout.minor,
            &memory.bytes(table.checked_add(BYTES)?, length as usize)?,
            first_line,
            offset,
        )
    }

    /// The outer `None` is for code that has been freed since.
    fn site(&self, memory: Memory, frame: RawFrame) -> Option<Option<Site>> {
        let layout = &self.layout;
        if frame.code == self.none {
            return Some(None);
        }
        let offset = match layout.minor {
            9 => u64::try_from(frame.position as i32).ok(),
            10 => u64::try_from(frame.position as i32).ok().map(|index| 2 * index),
            _ => frame.position.checked_sub(frame.code.checked_add(layout.instructions)?),
        };
        let path = &layout.path;
        let present = || fingerprint::of(memory, path, frame.code);
        let expected = if frame.fingerprint == fingerprint::UNKNOWN { present() } else { frame.fingerprint };
        let instruction = (frame.code, expected, offset);
        let mut known = self.known.borrow_mut();
        if let Some(site) = known.get(&instruction) {
            return Some(site.clone());
        }
        if known.len() >= MAX_CACHED_FRAMES {
            known.clear();
        }
        let is_same = || present() == expected;
        let code = memory.get::<[u64; 18]>(frame.code, 0u32).filter(|code| code[1] == self.code_type && is_same())?;
        let [name, file, table] = [path.name, path.file, path.line_table].map(|offset| code[offset as usize / 8]);
        let first_line = bytemuck::cast_slice::<_, i32>(&code)[path.first_line as usize / 4];
        // A frame with no position has only just been entered.
        let line = offset.map_or(first_line.try_into().ok(), |offset| self.line(memory, table, first_line, offset));
        let function = Some(self.string(memory, name)?);
        let file = Some(self.string(memory, file)?).filter(|file| !file.is_empty() && file != "<shim>");
        let site = file.is_some().then(|| Frame { function, file, line, ..Frame::of_kind(FrameKind::Python) }.into());
        is_same().then(|| known.entry(instruction).or_insert(site).clone())
    }

    pub fn is_evaluating(&self, site: &Site) -> bool {
        matches!(site, Site::InModule(module, address) if *module == self.module && self.evaluator.contains(address))
    }

    /// The Python frames, after those of the libraries that the innermost has called. The interpreter's own are left out.
    /// Also tells whether all have their names.
    pub fn merge(&self, memory: Memory, native: &[Site], chain: &Chain) -> (Vec<Site>, bool) {
        let is_own = |site: &Site| matches!(site, Site::InModule(module, _) if *module == self.module);
        let end = native.iter().position(|site| self.is_evaluating(site)).or_else(|| native.iter().position(is_own));
        let called = native[..end.unwrap_or(native.len())].iter().filter(|site| !is_own(site)).cloned();
        let found = Vec::from_iter(chain.frames.iter().map(|frame| self.site(memory, *frame)));
        let are_named = found.iter().all(Option::is_some);
        let own = found.into_iter().filter_map(|site| site.unwrap_or_else(|| Some(Site::nameless(FrameKind::Python))));
        (called.chain(own).collect(), are_named)
    }
}
