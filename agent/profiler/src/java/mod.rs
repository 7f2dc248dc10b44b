//! Unwinds and names the frames of a HotSpot JVM, from outside the process. The JVM needs no flag, and is asked nothing.

mod code;
mod layout;
mod partial_frame;

use std::{
    collections::HashMap,
    rc::Rc,
    time::{Duration, Instant},
};

use nodescope_proto::{json::from_bytes, v1::FrameKind};

use self::{code::CodeCache, layout::Layout, partial_frame::FrameState};
use crate::{
    site::Site,
    target::{
        memory::{Memory, StackCopy},
        registers::{FRAME_POINTER, IS_X86},
        space::AddressSpace,
    },
    unwind::{Cut, Position, Step, word},
};

/// The JVM frees code that it no longer needs, and puts other code there.
const BELIEVED_FOR: Duration = Duration::from_secs(1);
/// Below the frame pointer of an interpreted frame.
const CALLERS_STACK_POINTER: u64 = 8;
const METHOD: u64 = 24;
const MAX_PROLOGUE_BYTES: u64 = 256;
/// A frame pointer that is further from a stub's stack pointer is not the stub's own.
const MAX_STUB_FRAME_BYTES: u64 = 1024;

/// How to get from an instruction to its caller.
enum Shape {
    Interpreted,
    /// A whole frame of this size.
    Sized(u64),
    /// A frame of this size that is not whole.
    Partial(FrameState, u64),
    FramePointer,
    Unknown,
}

struct Instruction {
    /// Innermost first. Empty in the interpreter, whose method is on the stack.
    sites: Vec<Site>,
    shape: Shape,
}

pub struct Jvm {
    layout: Layout,
    /// By address, and by whether the thread was interrupted there.
    instructions: HashMap<(u64, bool), Option<Rc<Instruction>>>,
    methods: HashMap<u64, Option<Site>>,
    cached_since: Instant,
    /// Whether its compiler keeps no record inside a loop, so that an inlined loop cannot be told from what is around it.
    /// That is so with the serial and the parallel collector, and a small pod gets the first.
    pub hides_inlined_loops: bool,
}

pub enum Detected {
    Absent,
    /// Its process has ended.
    Gone,
    Unsupported,
    Found(Box<Jvm>),
}

/// Call this once the process runs generated code. Before that, the JVM may not have been set up.
pub fn detect(space: &AddressSpace) -> Detected {
    let Some(jvm) = space.program_and("libjvm").find(|it| it.address_of("gHotSpotVMStructs").is_some()) else {
        return Detected::Absent;
    };
    if jvm.address_of("gHotSpotVMStructs").and_then(|list| space.memory.pointer(list, 0u32)).is_none() {
        return Detected::Gone;
    }
    let with = |layout: Layout| Jvm {
        hides_inlined_loops: layout.has_any_flag(space.memory, &["UseCountedLoopSafepoints", "DebugNonSafepoints"])
            == Some(false),
        layout,
        instructions: HashMap::new(),
        methods: HashMap::new(),
        cached_since: Instant::now(),
    };
    Layout::read(space.memory, jvm).map_or(Detected::Unsupported, |layout| Detected::Found(Box::new(with(layout))))
}

/// The shape of a compiled method's frame, at an instruction that the thread has yet to run.
fn interrupted_shape(cache: &CodeCache, blob: u64, pc: u64, size: u64) -> Option<Shape> {
    let CodeCache { layout, memory } = *cache;
    let entry = memory.pointer(blob, layout.compiled_entry)?;
    let complete = memory
        .pointer(blob, layout.blob_code)?
        .checked_add(cache.number(blob, layout.blob_frame_complete).unwrap_or(0))?;
    let state = match (pc <= entry, pc < complete) {
        (true, _) => Some(FrameState::Absent),
        (false, true) if IS_X86 && pc - entry <= MAX_PROLOGUE_BYTES => {
            Some(partial_frame::in_prologue(&memory.bytes(entry, (pc - entry) as usize)?)?)
        }
        (false, true) => return None,
        (false, false) => partial_frame::in_epilogue(&memory.get::<[u8; 8]>(pc, 0u32)?).filter(|_| IS_X86),
    };
    Some(state.map_or(Shape::Sized(size), |state| Shape::Partial(state, size)))
}

impl Jvm {
    fn method(&mut self, memory: Memory, method: u64) -> Option<Site> {
        let cache = CodeCache { layout: &self.layout, memory };
        self.methods.entry(method).or_insert_with(|| cache.method(method)).clone()
    }

    fn look_up(&mut self, memory: Memory, at: &Position) -> Option<Instruction> {
        let layout = &self.layout;
        let cache = CodeCache { layout, memory };
        let blob = cache.blob_at(at.address())?;
        let name = from_bytes(&memory.c_string(memory.pointer(blob, layout.blob_name)?, 128)?);
        let size = 8 * cache.number(blob, layout.blob_frame_words).unwrap_or(0);
        if !name.ends_with("nmethod") {
            let shape = match name.as_str() {
                "Interpreter" => return Some(Instruction { sites: Vec::new(), shape: Shape::Interpreted }),
                "vtable chunks" | "InlineCacheBuffer" => Shape::Partial(FrameState::Absent, 0),
                "I2C/C2I adapters" => Shape::Unknown,
                _ if size > 0 && !at.is_interrupted => Shape::Sized(size),
                _ => Shape::FramePointer,
            };
            return Some(Instruction { sites: vec![Site::named(FrameKind::Jit, &name)], shape });
        }
        let shape = match at.is_interrupted {
            true => interrupted_shape(&cache, blob, at.registers.pc, size).unwrap_or(Shape::Unknown),
            false => Shape::Sized(size),
        };
        let outermost = memory.pointer(blob, layout.compiled_method)?;
        let inlined = matches!(shape, Shape::Sized(_)).then(|| cache.inlined_methods(blob, at.address())).flatten();
        let methods = inlined.filter(|methods| methods.last() == Some(&outermost)).unwrap_or_else(|| vec![outermost]);
        let name = |method| self.method(memory, method).unwrap_or_else(|| Site::nameless(FrameKind::Java));
        Some(Instruction { sites: methods.into_iter().map(name).collect(), shape })
    }

    fn step_in_interpreter(&mut self, memory: Memory, at: &Position, stack: &StackCopy, sites: &mut Vec<Site>) -> Step {
        let in_frame = |offset| word(stack, at.register(FRAME_POINTER)?.wrapping_sub(offset));
        let method = in_frame(METHOD).and_then(|method| self.method(memory, method).ok_or(Cut::BadFrame));
        sites.push(method.clone().unwrap_or_else(|_| Site::nameless(FrameKind::Java)));
        method?;
        // The interpreter has made room for its variables in the caller's frame.
        let stack_pointer = in_frame(CALLERS_STACK_POINTER)?;
        Ok(at.step_by_frame_pointer(stack)?.map(|caller| caller.returned(caller.registers.pc, stack_pointer)))
    }

    /// Adds the frames at `at` to `sites`. `None` if that code is not the JVM's.
    pub fn step(&mut self, memory: Memory, at: &Position, stack: &StackCopy, sites: &mut Vec<Site>) -> Option<Step> {
        if self.cached_since.elapsed() > BELIEVED_FOR {
            self.instructions.clear();
            self.methods.clear();
            self.cached_since = Instant::now();
        }
        let key = (at.address(), at.is_interrupted);
        if !self.instructions.contains_key(&key) {
            let found = self.look_up(memory, at).map(Rc::new);
            self.instructions.insert(key, found);
        }
        let instruction = self.instructions.get(&key)?.clone()?;
        sites.extend_from_slice(&instruction.sites);
        let top = at.registers.stack_pointer();
        let is_near = |frame_pointer: u64| frame_pointer.wrapping_sub(top) <= MAX_STUB_FRAME_BYTES;
        Some(match instruction.shape {
            Shape::Interpreted => self.step_in_interpreter(memory, at, stack, sites),
            Shape::Sized(size) => at.step_by_record(top.wrapping_add(size).wrapping_sub(16), stack),
            Shape::Partial(FrameState::Absent, _) => at.step_by_size(0, stack),
            Shape::Partial(FrameState::OnlyRecord, _) => at.step_by_record(top, stack),
            Shape::Partial(FrameState::Reserved, size) => at.step_by_size(size.saturating_sub(8), stack),
            Shape::FramePointer if !at.is_interrupted || at.register(FRAME_POINTER).is_ok_and(is_near) => {
                at.step_by_frame_pointer(stack)
            }
            Shape::FramePointer | Shape::Unknown => Err(Cut::NoTable),
        })
    }
}
