//! Turns a thread's registers and a copy of its stack into frames, whatever languages they are in.

use std::{
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use nodescope_proto::{
    json::from_bytes,
    v1::{Frame, FrameKind},
};

use crate::{
    java,
    perf_map::PerfMap,
    python,
    python::{Chain, Python},
    site::Site,
    target::{
        folder::ProcFolder,
        maps::Mapping,
        memory::StackCopy,
        module::Module,
        registers::Registers,
        space::{AddressSpace, Code},
    },
    unwind::{Cut, Position, Step, tables::Tables},
};

const MAX_FRAMES: usize = 1024;
const PERF_MAP_RETRY: Duration = Duration::from_secs(1);

const OTHER_PYTHON: &str = "only the frames of CPython 3.9 to 3.13 are named, and not those of a free-threaded build";
const OTHER_JVM: &str = "this JVM's methods are not named, since its structures are not those of releases 11 to 22";
const INLINED_LOOPS: &str = "this JVM keeps no record inside loops, so one that it has inlined can count for the method \
                             around or after it: start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
const NODE_WITHOUT_MAP: &str = "its JavaScript functions are not named: start Node.js with --perf-basic-prof and \
                                --interpreted-frames-native-stack, as in NODE_OPTIONS, and give it a writable /tmp";
const NO_PERF_MAP: &str = "its generated code is not named, since it writes no /tmp/perf-PID.map";

/// The frames of one thread, innermost first.
#[derive(Clone, Default)]
pub struct Stack {
    pub sites: Vec<Site>,
    pub cut: Option<Cut>,
}

impl Stack {
    pub fn unknown(cut: Cut) -> Self {
        Self { sites: vec![Site::nameless(FrameKind::Unknown)], cut: Some(cut) }
    }
}

/// A process whose stacks are read, and what has been found of its runtimes.
pub struct Process {
    pub space: AddressSpace,
    /// What its stacks lack, for the user.
    pub notices: BTreeSet<&'static str>,
    /// `None` until it has been looked for.
    python: Option<python::Detected>,
    jvm: Option<java::Detected>,
    perf_map: Option<Rc<PerfMap>>,
    perf_map_sought: Option<Instant>,
}

impl Process {
    pub fn new(space: AddressSpace) -> Self {
        Self { space, notices: BTreeSet::new(), python: None, jvm: None, perf_map: None, perf_map_sought: None }
    }

    /// A child has the same Python at the same addresses.
    pub fn forked(&self, pid: u32) -> Self {
        let python = match &self.python {
            Some(python::Detected::Found(python)) => Some(python::Detected::Found(python.clone())),
            _ => None,
        };
        Self { python, ..Self::new(self.space.forked(pid)) }
    }

    pub fn map(&mut self, mapping: Mapping) {
        if mapping.inode != 0 {
            self.python.take_if(|python| matches!(python, python::Detected::Absent));
            self.jvm.take_if(|jvm| matches!(jvm, java::Detected::Absent));
        }
        self.space.map(mapping);
    }

    pub fn python(&mut self) -> Option<Rc<Python>> {
        match self.python.get_or_insert_with(|| python::detect(&self.space)) {
            python::Detected::Found(python) => return Some(python.clone()),
            python::Detected::Unsupported => drop(self.notices.insert(OTHER_PYTHON)),
            python::Detected::Absent => {}
        }
        None
    }

    fn generated_site(&mut self, address: u64) -> Site {
        if self.perf_map.is_none() && self.perf_map_sought.is_none_or(|time| time.elapsed() > PERF_MAP_RETRY) {
            self.perf_map_sought = Some(Instant::now());
            let folder = ProcFolder::open(self.space.pid);
            self.perf_map = folder.as_ref().and_then(PerfMap::find).map(Rc::new);
            if folder.is_some() && self.perf_map.is_none() && matches!(self.jvm, Some(java::Detected::Absent)) {
                let is_node = self.space.program_and("libnode").any(|loaded| loaded.module.has_v8());
                self.notices.insert(if is_node { NODE_WITHOUT_MAP } else { NO_PERF_MAP });
            }
        }
        self.perf_map.clone().map_or_else(|| Site::nameless(FrameKind::Jit), |map| Site::InPerfMap(map, address))
    }

    fn step_in_generated_code(&mut self, at: &Position, copy: &StackCopy, stack: &mut Stack) -> Step {
        match self.jvm.get_or_insert_with(|| java::detect(&self.space)) {
            java::Detected::Found(jvm) => {
                if let Some(step) = jvm.step(self.space.memory, at, copy, &mut stack.sites) {
                    if at.is_interrupted && jvm.hides_inlined_loops {
                        self.notices.insert(INLINED_LOOPS);
                    }
                    return step;
                }
            }
            java::Detected::Unsupported => drop(self.notices.insert(OTHER_JVM)),
            java::Detected::Absent | java::Detected::Gone => {}
        }
        stack.sites.push(self.generated_site(at.address()));
        // A JVM's compiled code uses the frame pointer for other things.
        if !matches!(self.jvm, Some(java::Detected::Absent)) {
            stack.cut = Some(Cut::NoTable);
        }
        at.step_by_frame_pointer(copy)
    }

    fn step_in_module(
        (module, address): (&'static Module, u64),
        at: &Position,
        copy: &StackCopy,
        tables: &mut Tables,
        stack: &mut Stack,
    ) -> Step {
        stack.sites.push(Site::InModule(module, address));
        if let Some(function) = module.elf.go().and_then(|go| go.function(address)) {
            return at.step_in_go(&function, address, copy);
        }
        if let Some(step) = tables.step(module, address, at, copy) {
            return step;
        }
        // V8's built-in functions have no tables, and keep frame pointers. Other code may have left a caller's there.
        if !module.has_v8() {
            stack.sites.push(Site::nameless(FrameKind::Unknown));
            stack.cut = Some(Cut::NoTable);
        }
        at.step_by_frame_pointer(copy)
    }

    fn walk(
        &mut self,
        registers: Registers,
        copy: &StackCopy,
        tables: &mut Tables,
        stack: &mut Stack,
    ) -> Result<(), Cut> {
        let mut at = Position::at(registers);
        while stack.sites.len() < MAX_FRAMES {
            // What is not the address of code may be any value from the stack, and so is never shown.
            let step = match self.space.code_at(at.address()).ok_or(Cut::BadFrame)? {
                Code::InModule(module, address) => Self::step_in_module((module, address), &at, copy, tables, stack),
                Code::Generated => self.step_in_generated_code(&at, copy, stack),
                Code::Unreadable(mapping) => {
                    let module = Some(from_bytes(mapping.path()));
                    stack.sites.push(Frame { module, ..Frame::of_kind(FrameKind::Native) }.into());
                    Err(Cut::UnreadableFile)
                }
            };
            let Some(caller) = step? else { return Ok(()) };
            let (from, to) = (at.registers.stack_pointer(), caller.registers.stack_pointer());
            if to < from && !caller.is_interrupted || to == from && !at.is_interrupted {
                return Err(Cut::BadFrame);
            }
            at = caller;
        }
        Err(Cut::TooDeep)
    }

    /// `chain` has the thread's Python frames, if they were read at the same moment.
    pub fn unwind(
        &mut self,
        registers: Registers,
        copy: &StackCopy,
        chain: Option<&Chain>,
        tables: &mut Tables,
    ) -> Stack {
        let mut stack = Stack::default();
        let end = self.walk(registers, copy, tables, &mut stack).err();
        if stack.sites.is_empty() {
            return Stack::unknown(Cut::BadFrame);
        }
        stack.cut = stack.cut.or(end);
        let Some(python) = self.python() else { return stack };
        let is_in_python = stack.sites.iter().any(|site| python.is_evaluating(site));
        let Some(chain) = chain.filter(|chain| !chain.frames.is_empty()) else {
            return Stack { cut: stack.cut.or(is_in_python.then_some(Cut::NoPythonFrames)), ..stack };
        };
        // Past the interpreter's innermost frame, the machine's stack is not needed.
        let of_libraries = stack.cut.filter(|_| !is_in_python);
        let cut = of_libraries.or((!chain.is_whole).then_some(Cut::TooDeep));
        let (sites, are_named) = python.merge(self.space.memory, &stack.sites, chain);
        Stack { sites, cut: cut.or((!are_named).then_some(Cut::NoPythonFrames)) }
    }
}
