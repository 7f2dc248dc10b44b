//! The sampled processes, kept up to date from the kernel's records. So a sample is read by what its process was at
//! that moment, also if it has run another program or ended since.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    time::{Duration, Instant},
};

use super::records::{Kind, Record};
use crate::{
    stack::Process,
    target::{folder::ProcFolder, module::Modules, space::AddressSpace},
};

/// A process is still sampled while it frees its memory.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(2);
const MAX_ANCESTORS: usize = 64;

pub struct Sampled {
    pub process: Process,
    pub command: Rc<str>,
    /// Whether the kernel has been told to copy its Python frames.
    pub is_watched_python: bool,
    exited: Option<Instant>,
}

impl Sampled {
    fn new(process: Process, command: Rc<str>) -> Self {
        Self { process, command, is_watched_python: false, exited: None }
    }
}

#[derive(Default)]
pub struct Processes {
    pub modules: Rc<Modules>,
    by_pid: HashMap<u32, Sampled>,
    /// If set, only these count, and those that they start.
    only: Option<HashSet<u32>>,
    /// Whether records were lost, which may have told of new code.
    is_stale: bool,
}

fn descends_from(pid: u32, ancestor: u32) -> bool {
    let parent = |pid: &u32| Some(ProcFolder::open(*pid)?.status(*pid)?.number("PPid") as u32);
    std::iter::successors(Some(pid), parent).take(MAX_ANCESTORS).any(|pid| pid == ancestor)
}

impl Processes {
    /// Leaves out all but `ancestor` and those of `candidates` that descend from it.
    pub fn narrow_to(&mut self, ancestor: u32, candidates: impl Iterator<Item = u32>) {
        self.only = Some(candidates.filter(|pid| descends_from(*pid, ancestor)).collect());
    }

    pub fn counts(&self, pid: u32) -> bool {
        pid != 0 && pid != std::process::id() && self.only.as_ref().is_none_or(|only| only.contains(&pid))
    }

    /// One that is not known yet is read as it is now. `None` if it does not count.
    pub fn get(&mut self, pid: u32) -> Option<&mut Sampled> {
        self.counts(pid).then_some(())?;
        let read = || {
            let folder = ProcFolder::open(pid);
            let space = folder.as_ref().and_then(|folder| AddressSpace::read(folder, self.modules.clone()).ok());
            let command = folder.and_then(|folder| folder.name(pid)).unwrap_or("[unknown]".into());
            Sampled::new(
                Process::new(space.unwrap_or_else(|| AddressSpace::empty(pid, self.modules.clone()))),
                command.into(),
            )
        };
        Some(self.by_pid.entry(pid).or_insert_with(read))
    }

    pub fn read_again(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
        self.get(pid);
    }

    pub fn apply(&mut self, Record { pid, tid, kind, .. }: Record) {
        match kind {
            Kind::Forked { parent } => {
                let child = self.get(parent).map(|it| Sampled::new(it.process.forked(pid), it.command.clone()));
                if let Some(only) = &mut self.only {
                    let _ = if child.is_some() { only.insert(pid) } else { only.remove(&pid) };
                }
                self.by_pid.remove(&pid);
                self.by_pid.extend(child.map(|child| (pid, child)));
            }
            Kind::Renamed { name, is_exec: true } if self.counts(pid) => {
                let process = Process::new(AddressSpace::empty(pid, self.modules.clone()));
                self.by_pid.insert(pid, Sampled::new(process, name.into()));
            }
            Kind::Renamed { name, .. } if pid == tid => {
                self.get(pid).into_iter().for_each(|it| it.command = name.as_str().into())
            }
            Kind::Mapped(mapping) => {
                if let Some(sampled) = self.get(pid) {
                    sampled.process.map(mapping);
                }
            }
            Kind::Exited if pid == tid => {
                self.by_pid.get_mut(&pid).into_iter().for_each(|it| it.exited = Some(Instant::now()))
            }
            Kind::Lost(_) => self.is_stale = true,
            _ => {}
        }
    }

    /// Forgets the processes that have ended, and returns their pids. After a loss, it has the others read again.
    pub fn remove_ended(&mut self) -> Vec<u32> {
        if std::mem::take(&mut self.is_stale) {
            self.by_pid.retain(|_, sampled| sampled.exited.is_some());
        }
        let ended = self.by_pid.extract_if(|_, it| it.exited.is_some_and(|time| time.elapsed() > KEPT_AFTER_EXIT));
        ended.map(|(pid, _)| pid).collect()
    }
}
