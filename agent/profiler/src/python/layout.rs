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
    /// In `PyCodeObject`.
    pub file: u32,
    pub name: u32,
    pub first_line: u32,
    pub line_table: u32,
    /// Where the characters of an ASCII string begin.
    pub ascii_text: u32,
}

/// What the kernel copies of one frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawFrame {
    pub code: u64,
    pub position: u64,
    pub fingerprint: u64,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u8,
    pub path: FramePath,
    /// Where a code object's instructions begin. 0 before 3.11, where a frame's position is an index.
    pub instructions: u64,
    /// Where the characters of a string begin, if it is not ASCII.
    pub other_text: u32,
}

/// Later releases are written as changes to this one.
const PYTHON_3_9: Layout = Layout {
    minor: 9,
    path: FramePath {
        interpreter: 0,
        first_thread: 8,
        thread_id: 176,
        thread_frame: 24,
        indirect_frame: -1,
        code: 32,
        position: 104,
        caller: 24,
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        ascii_text: 48,
    },
    instructions: 0,
    other_text: 72,
};

// Places in the list of offsets that Python 3.13 has.
const IS_FREE_THREADED: usize = 1;
const NEWEST_INTERPRETER: usize = 4;
const FIRST_THREAD: usize = 8;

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
        let interpreter = |offset: u32| runtime.checked_add(offset.into());
        let path = PYTHON_3_9.path;
        // From 3.11 the name is the qualified one.
        let since_3_11 = FramePath { file: 112, name: 128, first_line: 72, line_table: 136, position: 56, ..path };
        let since_3_12 = FramePath { first_line: 68, ascii_text: 40, code: 0, caller: 8, ..since_3_11 };
        let path = match minor {
            9 => FramePath { interpreter: interpreter(40)?, ..path },
            10 => FramePath { interpreter: interpreter(40)?, position: 96, ..path },
            11 => FramePath {
                interpreter: interpreter(48)?,
                first_thread: 16,
                thread_id: 152,
                thread_frame: 56,
                indirect_frame: 8,
                caller: 48,
                ..since_3_11
            },
            12 => FramePath {
                interpreter: interpreter(48)?,
                first_thread: 72,
                thread_id: 136,
                thread_frame: 56,
                indirect_frame: 0,
                ..since_3_12
            },
            13 if listed(IS_FREE_THREADED)? == 0 => FramePath {
                // The pointer to the main interpreter follows that to the newest.
                interpreter: interpreter(listed(NEWEST_INTERPRETER)?.checked_add(8)?)?,
                first_thread: listed(FIRST_THREAD)?,
                thread_id: 152,
                thread_frame: 72,
                ..since_3_12
            },
            _ => return None,
        };
        Some(match minor {
            ..=10 => Self { minor, path, ..PYTHON_3_9 },
            11 => Self { minor, path, instructions: 184, ..PYTHON_3_9 },
            12 => Self { minor, path, instructions: 192, other_text: 56 },
            _ => Self { minor, path, instructions: 200, other_text: 56 },
        })
    }
}
