//! Reads the stack of every thread of some processes, once.
//!
//! A thread that sleeps is read as it lies, since a pause would make some of its calls fail with EINTR. One that runs
//! is paused, as is a sleeping one whose registers the kernel cannot list, for as long as it takes to copy its stack.

mod awaited;
pub mod state;

use std::{collections::HashMap, rc::Rc, time::Duration};

use anyhow::{Context, Result};
use nodescope_proto::{
    numbered::Numbered,
    v1::{Frame, WaitReason},
};

use self::{awaited::Owner, state::ThreadState};
use crate::{
    kernel::threads::ThreadLister,
    messages::{Awaited, Failure, Report, StacksJob, Thread, Threads},
    names,
    names::Detail,
    output,
    pause::while_paused,
    python::Chain,
    site::Site,
    stack::{Process, Stack},
    target::{folder::ProcFolder, memory::StackCopy, module::Modules, registers::Registers, space::AddressSpace},
    unwind::{Cut, tables::Tables},
};

const MAX_STACK_BYTES: usize = 512 << 10;
/// A throttled thread stops only when it gets a CPU again. Until then it is not paused.
const MAX_WAIT_FOR_PAUSE: Duration = Duration::from_secs(2);
const RETRIES: usize = 2;
const RETRY_DELAY: Duration = Duration::from_micros(200);
const GOROUTINES: &str =
    "goroutines that wait have no thread, and so are not shown; a core from `nodescope dump` has them";

/// All that a stack needs of the thread's memory.
pub struct Snapshot {
    registers: Registers,
    copy: StackCopy,
    chain: Option<Chain>,
}

impl Snapshot {
    /// The thread must not run meanwhile.
    pub fn take(process: &mut Process, tid: u32, registers: Registers, limit: usize) -> Self {
        let AddressSpace { memory, pid, .. } = process.space;
        let copy = memory.stack(registers.stack_pointer(), limit);
        let chain = process.python().and_then(|python| python.chain(memory, &copy, limit, tid == pid));
        Self { registers, copy, chain }
    }

    pub fn unwind(&self, process: &mut Process, tables: &mut Tables) -> Stack {
        process.unwind(self.registers, &self.copy, self.chain.as_ref(), tables)
    }
}

/// One thread, before its frames have names.
struct RawThread {
    thread: Thread,
    /// The id that the process itself knows.
    inner_tid: u32,
    lock_owner: Option<Owner>,
    sites: Vec<Site>,
}

struct Reader {
    may_pause: bool,
    modules: Rc<Modules>,
    tables: Tables,
    /// `None` until a stack needs it, since loading it takes longer than all the rest.
    lister: Option<Option<ThreadLister>>,
    listed: HashMap<u32, Registers>,
    /// Of the process that is being read.
    is_32_bit: bool,
}

impl Reader {
    /// The thread must not run meanwhile. Since its code was listed, it may have loaded a library or another program.
    fn snapshot(&self, folder: &ProcFolder, process: &mut Process, tid: u32, registers: Registers) -> Snapshot {
        let snapshot = Snapshot::take(process, tid, registers, MAX_STACK_BYTES);
        if process.space.still_holds(folder, registers.pc, &snapshot.copy) {
            return snapshot;
        }
        let space = AddressSpace::read(folder, self.modules.clone());
        let notices = std::mem::take(&mut process.notices);
        *process = Process::new(space.unwrap_or_else(|_| AddressSpace::empty(folder.pid, self.modules.clone())));
        process.notices = notices;
        Snapshot::take(process, tid, registers, MAX_STACK_BYTES)
    }

    fn list_registers(&mut self, folder: &ProcFolder) {
        let threads = folder.threads();
        let lister = self.lister.get_or_insert_with(|| ThreadLister::load().ok()).as_mut();
        let listed = lister.and_then(|lister| lister.registers(|tid| threads.binary_search(&tid).is_ok()).ok());
        self.listed = listed.unwrap_or_default();
    }

    /// `None` once the thread has ended. The stack is absent if it runs, or has run meanwhile.
    fn read_without_pause(
        &mut self,
        folder: &ProcFolder,
        process: &mut Process,
        tid: u32,
    ) -> Option<(RawThread, Option<Stack>)> {
        let state = ThreadState::of(folder, tid, self.listed.get(&tid))?;
        let thread = Thread { tid, name: folder.name(tid)?, state: "R".into(), ..Default::default() };
        let mut read =
            RawThread { thread, inner_tid: state.status.number("NSpid") as u32, lock_owner: None, sites: Vec::new() };
        let Some(entry) = &state.entry else { return Some((read, None)) };
        // A thread of the kernel has no stack of the user's. A 32-bit program has other frames and other calls.
        let snapshot = (entry.registers.stack_pointer() != 0 && !self.is_32_bit)
            .then(|| self.snapshot(folder, process, tid, entry.registers));
        let call = state.call().filter(|_| snapshot.is_some());
        let (mut wait, owner) =
            call.map(|(number, arguments)| awaited::of_call(folder, tid, number, arguments)).unwrap_or_default();
        if !state.still_holds(folder, tid) {
            return Some((read, None));
        }
        wait.set_reason(state.reason());
        read.lock_owner = owner;
        if matches!(state.status.state(), 'T' | 't') {
            let other_process = Some(state.status.number("TracerPid") as u32).filter(|pid| *pid != 0);
            wait = Awaited { reason: WaitReason::Stopped.into(), other_process, ..Default::default() };
            read.lock_owner = None;
        }
        read.thread.state = state.status.state().into();
        read.thread.wait = Some(wait);
        read.sites = state.kernel_frames;
        let stack = snapshot.map(|snapshot| snapshot.unwind(process, &mut self.tables));
        Some((read, Some(stack.or(self.is_32_bit.then(|| Stack::unknown(Cut::NotA64BitProgram))).unwrap_or_default())))
    }

    fn read_paused(&mut self, folder: &ProcFolder, process: &mut Process, thread: &mut Thread) -> Result<Stack> {
        let tid = thread.tid;
        let (snapshot, time) = while_paused(folder, Some(tid), MAX_WAIT_FOR_PAUSE, |paused| {
            let sets = paused.threads.get(&tid).and_then(Option::as_ref);
            folder.name(tid).into_iter().for_each(|name| thread.name = name);
            Ok(sets.map(|sets| Some(self.snapshot(folder, process, tid, sets.general()?))))
        })?;
        thread.paused_microseconds = time.as_micros().max(1).try_into().unwrap_or(u32::MAX);
        let snapshot = snapshot.context("the kernel holds it")?;
        Ok(snapshot.map_or_else(|| Stack::unknown(Cut::NotA64BitProgram), |it| it.unwind(process, &mut self.tables)))
    }

    fn read_thread(&mut self, folder: &ProcFolder, process: &mut Process, tid: u32) -> Option<RawThread> {
        let lacks_register =
            |stack: &Option<Stack>| stack.as_ref().is_some_and(|it| it.cut == Some(Cut::UnknownRegister));
        let (mut read, mut stack) = self.read_without_pause(folder, process, tid)?;
        // A thread that wakes often is mostly asleep again a moment later.
        for _ in 0..RETRIES {
            match (&stack, lacks_register(&stack)) {
                (Some(_), false) => break,
                (_, true) => self.list_registers(folder),
                (None, _) => std::thread::sleep(RETRY_DELAY),
            }
            (read, stack) = self.read_without_pause(folder, process, tid)?;
        }
        let mut refusal = None;
        if self.may_pause && (stack.is_none() || lacks_register(&stack) && read.thread.state == "S") {
            match self.read_paused(folder, process, &mut read.thread) {
                Ok(whole) => stack = Some(whole),
                Err(error) => refusal = Some(format!("the thread could not be paused: {error}")),
            }
        }
        let stack = stack.unwrap_or_else(|| Stack::unknown(Cut::Running));
        read.thread.cut = refusal.or(stack.cut.map(|cut| cut.to_string()));
        read.sites.extend(stack.sites);
        Some(read)
    }

    fn read_process(&mut self, folder: &ProcFolder) -> Result<Threads> {
        let refused =
            |error| Failure::hinted(format!("cannot read process {}: {error}", folder.pid), "with --local, use sudo");
        let space = match AddressSpace::read(folder, self.modules.clone()) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Err(refused(error)),
            space => space.unwrap_or_else(|_| AddressSpace::empty(folder.pid, self.modules.clone())),
        };
        let mut process = Process::new(space);
        self.is_32_bit = folder.runs_32_bit_program();
        // This may read files, which must not happen during a pause.
        process.python();
        let mut sites = Numbered::default();
        let mut reads = Vec::new();
        for tid in folder.threads() {
            let Some(mut read) = self.read_thread(folder, &mut process, tid) else { continue };
            read.thread.frames = std::mem::take(&mut read.sites).into_iter().map(|site| sites.number(site)).collect();
            reads.push(read);
            output::send(Report::Alive(()))?;
        }
        let sites = sites.into_list();
        if sites.iter().any(|site| matches!(site, Site::InModule(module, _) if module.elf.go().is_some())) {
            process.notices.insert(GOROUTINES);
        }
        let (frames, indexes) = names::name(&sites, Detail::Instruction, &mut self.tables);
        let on_node = HashMap::from_iter(reads.iter().map(|read| (read.inner_tid, read.thread.tid)));
        let threads = reads.into_iter().map(|read| finish(read, &frames, &indexes, &on_node)).collect();
        Ok(Threads { pid: folder.pid, frames, threads, notices: process.notices.into_iter().map(Into::into).collect() })
    }
}

/// Points the thread to its named frames, and to the thread that holds its lock.
fn finish(
    RawThread { mut thread, lock_owner, .. }: RawThread,
    frames: &[Frame],
    indexes: &[u32],
    on_node: &HashMap<u32, u32>,
) -> Thread {
    thread.frames.iter_mut().for_each(|frame| *frame = indexes[*frame as usize]);
    let locks_mutex = |index: &u32| {
        ["pthread_mutex_lock", "pthread_mutex_timedlock"]
            .iter()
            .any(|name| frames[*index as usize].function().ends_with(name))
    };
    let owner = match lock_owner {
        Some(Owner::Certain(tid)) => Some(tid),
        Some(Owner::IfMutex(tid)) => thread.frames.iter().any(locks_mutex).then_some(tid),
        None => None,
    };
    if let Some(wait) = &mut thread.wait {
        wait.holding_thread = owner.and_then(|tid| on_node.get(&tid).copied());
    }
    thread
}

pub fn run(job: &StacksJob) -> Result<()> {
    let mut reader = Reader {
        may_pause: job.may_pause,
        modules: Rc::default(),
        tables: Tables::default(),
        lister: None,
        listed: HashMap::new(),
        is_32_bit: false,
    };
    for folder in job.processes.iter().copied().filter_map(ProcFolder::of) {
        let threads = reader.read_process(&folder)?;
        if !threads.threads.is_empty() {
            output::send(Report::Threads(threads))?;
        }
    }
    Ok(())
}
