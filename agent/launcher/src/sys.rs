//! The few things that a session's processes cannot do in safe Rust.

use std::{
    ffi::{CString, OsStr, OsString},
    io,
    os::{
        fd::{FromRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::Command,
};

use nix::{libc, sys::signal::SigSet};

use crate::terminal;

/// Where a keeper or launcher finds its control socket.
pub const CONTROL_FD: RawFd = 3;
/// Where a launcher finds the toolbox, and a keeper the namespace that it is to enter.
pub const EXTRA_FD: RawFd = 4;
/// Where a launcher finds the socket on which its command asks the keeper to move it to the container's cgroups.
pub const CGROUP_MOVE_FD: RawFd = 5;

/// Takes a descriptor that the parent passed. Call it once for each, before anything is opened.
pub fn inherited(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: fcntl accepts any number, and fails if it is not an open descriptor.
    if unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
        return Err(io::Error::other("only the nodescope agent starts this program"));
    }
    // SAFETY: the descriptor is open, and nothing in this process has opened or claimed it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Runs `step` in the new process, before its program starts. Only for a process that has one thread.
pub fn before_exec(command: &mut Command, step: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: a step may allocate, which is sound after a fork because no other thread can have held a lock.
    unsafe { command.pre_exec(step) };
}

/// Makes `command` lead a new session, or with a `terminal` be its foreground job, with no signal blocked.
pub fn lead_session(command: &mut Command, terminal: bool) {
    before_exec(command, move || {
        if terminal {
            terminal::become_foreground_job()?;
        } else {
            nix::unistd::setsid()?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    });
}

/// Whether a file's name matches a shell's pattern, in which only a dot matches a leading dot.
pub fn matches_pattern(pattern: &OsStr, name: &OsStr) -> bool {
    let (Ok(pattern), Ok(name)) = (CString::new(pattern.as_bytes()), CString::new(name.as_bytes())) else {
        return false;
    };
    // SAFETY: both strings end in a zero byte, and outlive the call.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), libc::FNM_PERIOD) == 0 }
}

/// Makes `command` run `file` by execv. Its own execvp would hand a file that the kernel cannot load to a shell.
/// Call it last.
pub fn exec_without_shell(command: &mut Command, file: &Path, arguments: &[OsString]) -> io::Result<()> {
    let file = CString::new(file.as_os_str().as_bytes())?;
    let arguments = arguments.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    before_exec(command, move || match nix::unistd::execv(&file, &arguments) {
        Err(error) => Err(error.into()),
    });
    Ok(())
}
