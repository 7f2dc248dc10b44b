//! Where each release of CPython keeps what a stack needs. The offsets are the same on x86-64 and arm64.

use bytemuck::{Pod, Zeroable};
use nodescope_symbols::Elf;

/// In `PyThreadState`, in every release.
pub const NEXT_THREAD: u32 = 8;

/// How to get from the interpreter to a thread's frames. `agent/bpf/python.c` has the same layout.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FramePath {
    /// The address of the pointer to the main interpreter.
    pub interpreter: u64,
    /// In `PyInterpreterState`.
    pub first_thread: u32,
    /// In `PyThreadState`: its `pthread_t`, and its innermost frame.
    pub thread_id: u32,
    pub thread_frame: u32,
    /// If not negative, that is a `_PyCFrame`, which has the frame here.
    pub indirect_frame: i32,
    /// In a frame: its code, its last instruction, and its caller.
    pub code: u32,
    pub position: u32,
    pub caller: u32,
    padding: u32,
}

/// What the kernel copies of one frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawFrame {
    pub code: u64,
    pub position: u64,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u8,
    pub path: FramePath,
    /// In `PyCodeObject`.
    pub file: usize,
    pub name: usize,
    pub first_line: usize,
    pub line_table: usize,
    /// Where its instructions begin. 0 before 3.11, where a frame's position is an index.
    pub instructions: u64,
    /// Where the characters of an ASCII string begin, and those of any other.
    pub ascii_text: u64,
    pub other_text: u64,
}

fn minor_version(elf: &Elf) -> Option<u8> {
    if let Some(variable) = elf.exported("Py_Version") {
        return elf.bytes_from(variable.start)?.data.get(2).copied();
    }
    // Each is the first release that has the function.
    [("Py_NewRef", 10), ("PyFrame_GetCode", 9)]
        .into_iter()
        .find_map(|(name, minor)| elf.exported(name).and(Some(minor)))
}

impl Layout {
    /// `runtime` is where the process has `_PyRuntime`. `None` for a release or a build that is not known.
    pub fn of(elf: &Elf, runtime: u64) -> Option<Self> {
        let minor = minor_version(elf)?;
        // A debugging build of this kind has larger objects.
        if elf.exported("_Py_ForgetReference").is_some() {
            return None;
        }
        // From 3.13 `_PyRuntime` begins with a list of offsets, some of which move between patch releases.
        let listed = |index: usize| {
            let list = elf.bytes_from(elf.exported("_PyRuntime")?.start)?.data.strip_prefix(b"xdebugpy")?;
            Some(u32::from_le_bytes(*list.get(8 * index..)?.first_chunk()?))
        };
        let is_free_threaded = || listed(1) != Some(0);
        let (main, first_thread, thread_id, thread_frame, indirect_frame, [code, position, caller]) = match minor {
            9 => (40, 8, 176, 24, -1, [32, 104, 24]),
            10 => (40, 8, 176, 24, -1, [32, 96, 24]),
            11 => (48, 16, 152, 56, 8, [32, 56, 48]),
            12 => (48, 72, 136, 56, 0, [0, 56, 8]),
            13 if !is_free_threaded() => (listed(4)?.checked_add(8)?, listed(8)?, 152, 72, -1, [0, 56, 8]),
            _ => return None,
        };
        let (file, name, first_line, line_table, instructions) = match minor {
            9 | 10 => (104, 112, 40, 120, 0),
            11 => (112, 128, 72, 136, 184),
            12 => (112, 128, 68, 136, 192),
            _ => (112, 128, 68, 136, 200),
        };
        let (ascii_text, other_text) = if minor < 12 { (48, 72) } else { (40, 56) };
        let interpreter = runtime.checked_add(u64::from(main))?;
        let path = FramePath {
            interpreter,
            first_thread,
            thread_id,
            thread_frame,
            indirect_frame,
            code,
            position,
            caller,
            padding: 0,
        };
        Some(Self { minor, path, file, name, first_line, line_table, instructions, ascii_text, other_text })
    }
}
