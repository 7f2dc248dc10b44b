//! Describes system calls, and the file operations and failed execs among them.

use nix::libc;
use nodescope_proto::{
    json::from_bytes,
    mask::Masker,
    v1::{ExecEvent, FileEvent, FileOperation, SyscallEvent},
};

use super::{arguments, arguments::OMITTED, processes::bits};
use crate::{
    features::ps::drop_unsafe_tail,
    linux::bpf::{
        records::{Call, Text},
        syscalls,
        syscalls::{Argument, Role, Syscall},
    },
};

pub fn error_name(errno: u32) -> String {
    ::syscalls::Errno::new(errno as i32).name().map_or_else(|| format!("E{errno}"), Into::into)
}

pub fn name(number: u32, is_32_bit: bool) -> String {
    syscalls::find(number, is_32_bit).map_or_else(|| format!("syscall_{number}"), |call| call.name.into())
}

/// The kernel counts all numbers past its table as one.
pub fn name_in_summary(number: u32, is_32_bit: bool) -> String {
    if number as usize + 1 == syscalls::CALLS_PER_ABI { "syscall_unknown".into() } else { name(number, is_32_bit) }
}

fn syscall_of(call: &Call) -> Option<&'static Syscall> {
    syscalls::find(call.record.number, call.record.is_32_bit != 0)
}

/// A start from before `since` belongs to an earlier call.
fn elapsed(call: &Call, since: u64) -> Option<u64> {
    (call.record.start >= since).then(|| call.record.header.time.saturating_sub(call.record.start))
}

struct ShownPath {
    text: String,
    is_cut: bool,
}

/// A string as the process gave it, masked.
fn as_given(string: Text, masker: &Masker) -> Option<ShownPath> {
    joined(string, Text::Absent, masker)
}

/// Puts a folder's path before a relative one. `..` stays, since what it means depends on symbolic links.
fn joined(string: Text, folder: Text, masker: &Masker) -> Option<ShownPath> {
    let mut path = Vec::new();
    let (mut relative, is_cut) = match string {
        Text::Whole(bytes) => (bytes, false),
        Text::Cut(bytes) => (bytes, true),
        _ => return None,
    };
    match folder {
        Text::Absent => {}
        Text::Pipe => path.extend(b"(pipe)"),
        Text::Whole(names) | Text::Cut(names) | Text::OutsideRoot(names) => {
            // What lies above the process's root is the node's, so only the last name is shown.
            let shown = if matches!(folder, Text::OutsideRoot(_)) { 1 } else { usize::MAX };
            let names = Vec::from_iter(names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).take(shown));
            path.extend(if matches!(folder, Text::Whole(_)) { "" } else { OMITTED }.as_bytes());
            for name in names.iter().rev() {
                path.push(b'/');
                path.extend(*name);
            }
            while let [b'.', b'/', rest @ ..] | [b'/', rest @ ..] = relative {
                relative = rest;
            }
            if relative == b"." {
                relative = b"";
            }
            if path.is_empty() || !relative.is_empty() {
                path.push(b'/');
            }
        }
    }
    path.extend(relative);
    let mut shown = masker.path(&path);
    if is_cut {
        drop_unsafe_tail(shown.to_mut());
    }
    let text = from_bytes(&shown) + if is_cut { OMITTED } else { "" };
    Some(ShownPath { text, is_cut: is_cut || matches!(folder, Text::Cut(_) | Text::OutsideRoot(_)) })
}

/// The call's first or second path, in full.
fn full_path(call: &Call, syscall: &Syscall, index: usize, masker: &Masker) -> Option<ShownPath> {
    let position = syscall.positions(&[Argument::Path, Argument::Name]).nth(index);
    let is_name = syscall.positions(&[Argument::Name]).any(|name| Some(name) == position);
    let has_folder = call.folders[index] != Text::Absent;
    match call.strings[index] {
        string if is_name => as_given(string, masker),
        // An empty path names nothing, unless a flag says that it is the descriptor's file.
        string @ Text::Whole(b"") if call.record.header.error == libc::ENOENT as u32 => as_given(string, masker),
        // A write names only a descriptor, and so does a null path.
        Text::Absent if has_folder && position.is_none_or(|at| call.record.arguments[at] == 0) => {
            let is_fault = call.record.header.error == libc::EFAULT as u32 && position.is_some();
            joined(Text::Whole(b""), call.folders[index], masker).filter(|_| !is_fault)
        }
        string => joined(string, call.folders[index], masker),
    }
}

pub fn file(call: &Call, since: u64, masker: &Masker) -> Option<FileEvent> {
    let syscall = syscall_of(call)?;
    let Role::File(operation) = syscall.role else { return None };
    let mut paths = [0, 1].map(|index| full_path(call, syscall, index, masker));
    // A link's own path is its second.
    if operation == FileOperation::Create && paths[1].is_some() {
        paths.reverse();
    }
    let argument = |sort| syscall.positions(&[sort]).next().map(|position| call.record.arguments[position] as i32);
    let has_opened = call.record.result >= 0 && (operation == FileOperation::Open || syscall.name == "creat");
    let truncated = paths.iter().flatten().any(|path| path.is_cut);
    let [path, other_path] = paths.map(|path| path.map(|path| path.text));
    Some(FileEvent {
        operation: operation.into(),
        call: syscall.name.into(),
        path,
        other_path,
        truncated,
        flags: argument(Argument::OpenFlags).map(arguments::open_flags),
        fd: has_opened.then_some(call.record.result as i32).or(argument(Argument::Output)),
        elapsed_nanoseconds: elapsed(call, since),
    })
}

pub fn failed_exec(call: &Call, masker: &Masker) -> ExecEvent {
    let path = syscall_of(call).and_then(|syscall| full_path(call, syscall, 0, masker));
    ExecEvent {
        truncated: path.as_ref().is_none_or(|path| path.is_cut),
        path: path.map(|path| path.text).unwrap_or_default(),
        bits: bits(call.record.is_32_bit != 0),
        ..Default::default()
    }
}

/// Whether the call has any text of the process, and so needs a masker.
pub fn has_text(call: &Call) -> bool {
    call.strings != [Text::Absent; 2]
}

pub fn syscall(call: &Call, since: u64, masker: &Masker) -> SyscallEvent {
    let record = &call.record;
    let is_32_bit = record.is_32_bit != 0;
    let mut event = SyscallEvent {
        name: name(record.number, is_32_bit),
        result: (record.has_returned != 0).then_some(if record.header.error == 0 { record.result } else { -1 }),
        elapsed_nanoseconds: elapsed(call, since),
        bits: bits(is_32_bit),
        ..Default::default()
    };
    // The result is sign-extended, but an address above 2 GiB is not negative.
    if is_32_bit && record.header.error == 0 {
        event.result = event.result.map(|result| i64::from(result as u32));
    }
    let syscall = syscall_of(call);
    let Some(sorts) = syscall.and_then(|syscall| syscall.arguments.as_ref()) else {
        event.arguments.push(OMITTED.into());
        return event;
    };
    // A successful exec has cleared the registers.
    let is_new_program = syscall.is_some_and(|syscall| syscall.role == Role::Exec) && record.header.error == 0;
    let mut strings = call.strings.into_iter();
    let mut takes_mode = true;
    for (sort, value) in sorts.iter().copied().zip(record.arguments) {
        let text = match sort {
            Argument::Offset if is_32_bit => {
                event.arguments.push(OMITTED.into());
                break;
            }
            Argument::Mode if !takes_mode => break,
            Argument::Path | Argument::Name => as_given(strings.next().unwrap_or(Text::Absent), masker).map(|path| {
                let quoted = format!("\"{}\"", path.text.replace('"', "\\\""));
                if sort == Argument::Path {
                    event.path.get_or_insert(path.text);
                }
                quoted
            }),
            Argument::Address => match call.strings[0] {
                Text::Whole(bytes) => {
                    arguments::socket_address(bytes).map(|it| from_bytes(&masker.path(it.as_bytes())))
                }
                _ => None,
            },
            Argument::OpenFlags => {
                takes_mode = value as i32 & libc::O_CREAT != 0 || value as i32 & libc::O_TMPFILE == libc::O_TMPFILE;
                None
            }
            _ => is_new_program.then(|| OMITTED.into()),
        };
        event.arguments.push(text.unwrap_or_else(|| arguments::number(sort, value)));
    }
    event
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;
    use crate::linux::bpf::records::{self, CallRecord, Record};

    #[test]
    fn a_relative_path_follows_its_folder() {
        for (string, folder, expected) in [
            (&b"./a/../b"[..], Text::Whole(b"app\0srv\0"), "/srv/app/a/../b"),
            (b".", Text::Whole(b""), "/"),
            (b"x", Text::Whole(b""), "/x"),
            (b"", Text::Whole(b"log\0var\0"), "/var/log"),
            (b"x", Text::Cut(b"b\0a\0"), "…/a/b/x"),
            (b"", Text::OutsideRoot(b"0.log\0other-pod\0pods\0"), "…/0.log"),
            (b"/etc/\xff", Text::Absent, "/etc/\\xff"),
        ] {
            assert_eq!(joined(Text::Whole(string), folder, &Masker::default()).unwrap().text, expected);
        }
    }

    #[test]
    fn a_path_that_is_cut_inside_a_credential_shows_none_of_it() {
        let masker = Masker::default().with_environment([&b"DB_PASSWORD=Zq8xK2mPw9Lr7"[..]]);
        let path = "/".repeat(4083) + "Zq8xK2mPw9Lr";
        assert_eq!(as_given(Text::Cut(path.as_bytes()), &masker).unwrap().text.trim_start_matches('/'), "…");
    }

    #[test]
    fn fuzz_call_records() {
        let mut record: CallRecord = bytemuck::Zeroable::zeroed();
        (record.header.record_type, record.number) = (5, libc::SYS_renameat2 as u32);
        (record.text_bytes, record.text_states) = ([1, 2, 4, 0], [1; 4]);
        fuzz([[bytemuck::bytes_of(&record), b"a/bsrv\0"].concat()]).bytes(|bytes| {
            if let Some((_, Record::File(call) | Record::Syscall(call) | Record::FailedExec(call))) =
                records::parse(bytes)
            {
                let masker = Masker::default();
                assert!(syscall(&call, 0, &masker).arguments.len() <= 6);
                assert!(file(&call, 0, &masker).is_none_or(|event| !event.call.is_empty()));
                assert!([32, 64].contains(&failed_exec(&call, &masker).bits));
            }
        });
    }
}
