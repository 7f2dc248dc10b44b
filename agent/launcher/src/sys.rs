//! The few things that a session's processes cannot do in safe Rust.

use std::{
    ffi::{CString, OsString},
    io,
    os::{
        fd::{FromRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::Command,
};

use nix::{libc, sys::signal::SigSet};
use rustix::fs::{Mode, OFlags};

/// Where a keeper or launcher finds its control socket.
pub const CONTROL_FD: RawFd = 3;
/// Where a launcher finds the toolbox, and a keeper the namespace that it is to enter.
pub const EXTRA_FD: RawFd = 4;

/// Takes a descriptor that the parent passed. Call it once for each, before anything is opened.
pub fn inherited(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: fcntl accepts any number, and fails if it is not an open descriptor.
    if unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
        return Err(io::Error::other("only the nodescope agent starts this program"));
    }
    // SAFETY: the descriptor is open, and nothing in this process has opened or claimed it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Makes `command` lead a new session with no signal blocked.
pub fn lead_session(command: &mut Command, terminal: bool, reset_oom_score: bool) {
    let prepare = move || {
        SigSet::empty().thread_set_mask()?;
        rustix::process::setsid()?;
        if terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if reset_oom_score {
            // Lowering the score can be refused. The command should run all the same.
            let _ = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
                .and_then(|score| rustix::io::write(score, b"0"));
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

/// Makes `command` run `file` by execv. Its own execvp would hand a file that the kernel cannot load to a shell.
/// Call it last, and only in a process with one thread.
pub fn exec_without_shell(command: &mut Command, file: &Path, arguments: &[OsString]) -> io::Result<()> {
    let file = CString::new(file.as_os_str().as_bytes())?;
    let arguments = arguments.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let exec = move || match nix::unistd::execv(&file, &arguments) {
        Err(error) => Err(error.into()),
    };
    // SAFETY: the closure allocates, which is sound after a fork because no other thread can have held a lock.
    unsafe { command.pre_exec(exec) };
    Ok(())
}
