//! Tells a code object from a later one at the same address.
//!
//! A frame is named some time after it was copied. Code from `exec` or a template may have been freed by then, and its
//! strings too. `agent/bpf/python.c` computes the same number.

use super::{LENGTH, layout::FramePath};
use crate::target::memory::Memory;

/// The code's strings could not be read when its frame was copied, so it is named as it is found.
pub const UNKNOWN: u64 = 0;
const FACTOR: u64 = 1_000_003;

pub fn of(memory: Memory, path: &FramePath, code: u64) -> u64 {
    let mix_string = |fingerprint: u64, string: u64| {
        let length = memory.get::<u64>(string, LENGTH).filter(|length| *length != 0)?;
        let end = string.wrapping_add(path.ascii_text.into()).wrapping_add(length);
        let tail: [u64; 4] = memory.get(end.wrapping_sub(32), 0u32)?;
        let mixed = tail.iter().fold(fingerprint, |sum, word| sum.wrapping_mul(FACTOR).wrapping_add(*word));
        Some(mixed.wrapping_mul(FACTOR) | 1)
    };
    let compute = || {
        let field = |offset: u32| memory.get::<u64>(code, offset);
        let start = field(path.line_table)?.wrapping_add(field(path.first_line)? << 32);
        mix_string(mix_string(start, field(path.name)?)?, field(path.file)?)
    };
    compute().unwrap_or(UNKNOWN)
}
