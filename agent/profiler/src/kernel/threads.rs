//! Asks `agent/bpf/threads.c` about the threads that are not on a CPU. Nothing is paused, and no hook is attached.

use std::{collections::HashMap, io::Read};

use anyhow::{Context, Result};
use aya::{Ebpf, programs::Iter};
use bytemuck::{Pod, Zeroable};

use super::object;
use crate::target::registers::Registers;

const REGISTERS: &str = "list_registers";
const RUNNABLE: &str = "list_runnable";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RunnableThread {
    tid: u32,
    is_throttled: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ThreadRegisters {
    tid: u64,
    registers: [u64; 34],
}

pub struct ThreadLister(Ebpf);

impl ThreadLister {
    pub fn load() -> Result<Self> {
        let (object, btf) = object::load()?;
        let mut lister = Self(object);
        for name in [REGISTERS, RUNNABLE] {
            lister.program(name)?.load("task", &btf)?;
        }
        Ok(lister)
    }

    fn program(&mut self, name: &str) -> Result<&mut Iter> {
        Ok(self.0.program_mut(name).context("a kernel program is missing")?.try_into()?)
    }

    fn list<T: Pod>(&mut self, name: &str) -> Result<Vec<T>> {
        let program = self.program(name)?;
        let link = program.attach()?;
        let mut bytes = Vec::with_capacity(32 << 10);
        program.take_link(link)?.into_file()?.read_to_end(&mut bytes)?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// By thread id, for the threads that `is_wanted` picks: the registers with which it last entered the kernel.
    pub fn registers(&mut self, is_wanted: impl Fn(u32) -> bool) -> Result<HashMap<u32, Registers>> {
        let wanted = self.list::<ThreadRegisters>(REGISTERS)?.into_iter().filter(|it| is_wanted(it.tid as u32));
        Ok(wanted.filter_map(|it| Some((it.tid as u32, Registers::from_user_words(&it.registers)?))).collect())
    }

    /// The threads that wait for a CPU, each with whether its cgroup is throttled.
    pub fn runnable(&mut self) -> Result<HashMap<u32, bool>> {
        Ok(self.list::<RunnableThread>(RUNNABLE)?.into_iter().map(|it| (it.tid, it.is_throttled != 0)).collect())
    }
}
