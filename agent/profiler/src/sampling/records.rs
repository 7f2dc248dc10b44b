//! The records of a perf event, as `rings.rs` asks for them.

use nix::libc;
use nodescope_proto::json::from_bytes;
use perf_event_open_sys::bindings as perf;

use crate::target::{
    maps::Mapping,
    memory::StackCopy,
    registers::{PERF_MASK, Registers},
};

pub const SAMPLE_FIELDS: u64 = (perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_CALLCHAIN
    | perf::PERF_SAMPLE_REGS_USER
    | perf::PERF_SAMPLE_STACK_USER
    | perf::PERF_SAMPLE_CGROUP) as u64;

pub struct Record {
    /// In nanoseconds of the monotonic clock.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: Kind,
}

pub enum Kind {
    Sample(Box<Sample>),
    Mapped(Mapping),
    /// The thread has a new name. With `is_exec` it has a new program too.
    Renamed {
        name: String,
        is_exec: bool,
    },
    /// A process has started. The record's ids are the new one's.
    Forked {
        parent: u32,
    },
    Exited,
    SwitchedIn,
    /// It has left the CPU, and could have run on.
    Preempted,
    /// This many records found no room.
    Lost(u64),
    /// The kernel has skipped samples, to keep its time in interrupts down.
    Skipped,
}

pub struct Sample {
    /// Innermost first. Empty if the thread was in its own code.
    pub kernel_chain: Vec<u64>,
    pub user: User,
    pub stack: StackCopy,
    pub cgroup: u64,
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "nearly every sample has registers")]
pub enum User {
    /// It is a thread of the kernel.
    Absent,
    NotA64BitProgram,
    At(Registers),
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn next<T: bytemuck::Pod>(&mut self) -> Option<T> {
        self.bytes(size_of::<T>() as u64).map(bytemuck::pod_read_unaligned)
    }

    fn words(&mut self, count: u64) -> Option<Vec<u64>> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

fn sample(mut fields: Fields) -> Option<Sample> {
    let count = fields.next()?;
    let mut kernel_chain = fields.words(count)?;
    kernel_chain.retain(|&address| address < perf::PERF_CONTEXT_MAX);
    let user = match fields.next::<u64>()? as u32 {
        perf::PERF_SAMPLE_REGS_ABI_NONE => User::Absent,
        abi => {
            let registers = Registers::from_sample(&fields.words(PERF_MASK.count_ones().into())?)?;
            if abi == perf::PERF_SAMPLE_REGS_ABI_64 { User::At(registers) } else { User::NotA64BitProgram }
        }
    };
    let room = fields.next()?;
    let bytes = fields.bytes(room)?;
    let filled = if room == 0 { 0 } else { usize::try_from(fields.next::<u64>()?).ok()? };
    let start = if let User::At(registers) = user { registers.stack_pointer() } else { 0 };
    Some(Sample {
        kernel_chain,
        user,
        stack: StackCopy { start, bytes: bytes.get(..filled)?.into() },
        cgroup: fields.next()?,
    })
}

fn mapping(mut fields: Fields) -> Option<Mapping> {
    let [_ids, start, length, offset] = fields.next::<[u64; 4]>()?;
    let [major, minor] = fields.next::<[u32; 2]>()?;
    let [inode, _generation] = fields.next::<[u64; 2]>()?;
    let [_protection, flags] = fields.next::<[i32; 2]>()?;
    let permissions = if flags & libc::MAP_SHARED == 0 { *b"r-xp" } else { *b"r-xs" };
    let addresses = Some(start..start.checked_add(length)?).filter(|addresses| !addresses.is_empty())?;
    Some(Mapping { addresses, permissions, offset, device: (major, minor), inode, name: fields.text().into() })
}

/// `None` for a record that the profiler has no use for.
pub fn parse(bytes: &[u8]) -> Option<Record> {
    let mut fields = Fields(bytes);
    let kind: u32 = fields.next()?;
    let [flags, _size] = fields.next::<[u16; 2]>()?.map(u32::from);
    // A sample begins with the ids and the time, and any other record ends with them.
    let mut identity = match kind {
        perf::PERF_RECORD_SAMPLE => Fields(fields.bytes(16)?),
        _ => Fields(fields.0.split_off(fields.0.len().checked_sub(16)?..)?),
    };
    let [mut pid, mut tid] = identity.next::<[u32; 2]>()?;
    let kind = match kind {
        perf::PERF_RECORD_SAMPLE => Kind::Sample(Box::new(sample(fields)?)),
        perf::PERF_RECORD_MMAP2 => Kind::Mapped(mapping(fields)?),
        perf::PERF_RECORD_COMM => {
            [pid, tid] = fields.next()?;
            Kind::Renamed { name: from_bytes(fields.text()), is_exec: flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        perf::PERF_RECORD_FORK => {
            let parent;
            [pid, parent, tid, _] = fields.next::<[u32; 4]>().filter(|[child, parent, ..]| child != parent)?;
            Kind::Forked { parent }
        }
        perf::PERF_RECORD_EXIT => {
            [pid, _, tid, _] = fields.next()?;
            Kind::Exited
        }
        perf::PERF_RECORD_SWITCH_CPU_WIDE if flags & perf::PERF_RECORD_MISC_SWITCH_OUT == 0 => Kind::SwitchedIn,
        perf::PERF_RECORD_SWITCH_CPU_WIDE if flags & perf::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 => Kind::Preempted,
        perf::PERF_RECORD_LOST => Kind::Lost(fields.next::<[u64; 2]>()?[1]),
        perf::PERF_RECORD_THROTTLE => Kind::Skipped,
        _ => return None,
    };
    Some(Record { time: identity.next()?, pid, tid, kind })
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    fn record(kind: u32, words: &[u64]) -> Vec<u8> {
        [&[kind.into()], words].concat().into_iter().flat_map(u64::to_ne_bytes).collect()
    }

    #[test]
    fn fuzz_perf_records() {
        let registers = vec![64; PERF_MASK.count_ones() as usize];
        let words =
            [&[8 << 32 | 7, 99, 2, perf::PERF_CONTEXT_KERNEL, 5, 2][..], &registers, &[16, 11, 12, 8, 42]].concat();
        let sample = record(perf::PERF_RECORD_SAMPLE, &words);
        let Some(Record { time: 99, pid: 7, tid: 8, kind: Kind::Sample(read) }) = parse(&sample) else { panic!() };
        assert_eq!(
            (read.kernel_chain, read.stack.word(64), read.stack.word(72), read.cgroup),
            (vec![5], Some(11), None, 42)
        );
        let others =
            [perf::PERF_RECORD_MMAP2, perf::PERF_RECORD_COMM, perf::PERF_RECORD_FORK].map(|it| record(it, &[3; 12]));
        fuzz(others.into_iter().chain([sample])).bytes(|bytes| {
            if let Some(Record { kind: Kind::Sample(sample), .. }) = parse(bytes) {
                assert!(sample.stack.bytes.len() < bytes.len());
            }
        });
    }
}
