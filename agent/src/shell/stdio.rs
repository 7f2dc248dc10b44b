//! A session's standard streams: three pipes, or one pseudo-terminal.
//!
//! The agent opens both ends itself. A descriptor handed over by a container could be made to block the agent.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use bytes::Bytes;
use nodescope_proto::v1::WindowSize;
use rustix::{
    fs::{Mode, OFlags, Uid, fchown, openat},
    io::Errno,
    pipe::{PipeFlags, fcntl_setpipe_size, pipe_with},
    pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt},
    termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize},
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{node::Host, readiness};

/// The size of an output pipe, and so the most that one message carries.
pub const CHUNK_BYTES: usize = 256 << 10;

/// Where a session's terminal comes from. It has to be the target's own, or `tty` and `sudo` cannot find it.
pub enum Terminals {
    OfNode(Host),
    OfContainer { root: File, uid: Option<u32> },
}

/// The agent's end of a pipe or a terminal.
#[derive(Clone)]
pub struct End(Arc<AsyncFd<OwnedFd>>);

pub struct Streams {
    pub stdin: End,
    pub stdout: End,
    /// `None` on a terminal.
    pub stderr: Option<End>,
}

impl End {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self(Arc::new(readiness::watch(fd, Interest::READABLE | Interest::WRITABLE)?)))
    }

    fn read_now(fd: impl AsFd, buffer: &mut Vec<u8>) -> io::Result<Bytes> {
        buffer.clear();
        buffer.reserve(CHUNK_BYTES);
        match rustix::io::read(fd, rustix::buffer::spare_capacity(buffer)) {
            // A few bytes are copied, so that they do not hold a whole buffer while they wait.
            Ok(length) if length >= CHUNK_BYTES / 4 => Ok(std::mem::take(buffer).into()),
            // A terminal whose last user has gone reports that as an error.
            Ok(_) | Err(Errno::IO) => Ok(Bytes::copy_from_slice(buffer)),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn readable(&self) -> io::Result<()> {
        self.0.readable().await.map(drop)
    }

    /// What can be read at once: `None` if nothing yet, and empty at the end. `buffer` is scratch space.
    pub fn try_read(&self, buffer: &mut Vec<u8>) -> io::Result<Option<Bytes>> {
        // Through `try_io`, so that tokio learns when the stream has run dry.
        match self.0.try_io(Interest::READABLE, |fd| Self::read_now(fd, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            other => other.map(Some),
        }
    }

    /// Like `try_read`, but asks the kernel even if tokio has not heard of new data yet.
    pub fn read_leftover(&self, buffer: &mut Vec<u8>) -> Option<Bytes> {
        Self::read_now(self.0.get_ref(), buffer).ok().filter(|bytes| !bytes.is_empty())
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.0.writable().await?;
            // A terminal with no reader stays both "ready" and full, which would spin.
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }

    pub fn resize(&self, size: WindowSize) -> io::Result<()> {
        let or = |given: u32, default| u16::try_from(given).ok().filter(|&n| n > 0).unwrap_or(default);
        let size = Winsize { ws_row: or(size.rows, 24), ws_col: or(size.columns, 80), ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(self.0.get_ref(), size)?)
    }
}

/// The agent's ends, and the command's standard input, output and error.
pub fn pipes() -> io::Result<(Streams, [OwnedFd; 3])> {
    let pipe = || {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let _ = fcntl_setpipe_size(&writer, CHUNK_BYTES);
        io::Result::Ok((reader, writer))
    };
    let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
    let ours = Streams { stdin: End::new(stdin.1)?, stdout: End::new(stdout.0)?, stderr: Some(End::new(stderr.0)?) };
    Ok((ours, [stdin.0, stdout.1, stderr.1]))
}

fn open_master(terminals: &Terminals) -> io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    match terminals {
        Terminals::OfNode(host) => Ok(rustix::fs::open(host.path("/dev/ptmx"), flags, Mode::empty())?),
        Terminals::OfContainer { root, .. } => {
            // The container controls these paths: follow no link, and open nothing but a real devpts.
            let folder = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let pts = openat(openat(root, "dev", folder, Mode::empty())?, "pts", folder, Mode::empty())?;
            if nix::sys::statfs::fstatfs(&pts)?.filesystem_type() != nix::sys::statfs::DEVPTS_SUPER_MAGIC {
                return Err(io::Error::other("the container's /dev/pts is not a devpts"));
            }
            Ok(openat(pts, "ptmx", flags | OFlags::NOFOLLOW, Mode::empty())?)
        }
    }
}

pub fn terminal(terminals: &Terminals, size: WindowSize) -> io::Result<(Streams, [OwnedFd; 3])> {
    let master = open_master(terminals)?;
    unlockpt(&master)?;
    let peer = ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    if let Terminals::OfContainer { uid: Some(uid), .. } = terminals {
        fchown(&peer, Some(Uid::from_raw_unchecked(*uid)), None)?;
    }
    // Backspace then erases a whole character.
    let mut modes = tcgetattr(&peer)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&peer, OptionalActions::Now, &modes)?;
    let master = End::new(master)?;
    master.resize(size)?;
    Ok((Streams { stdin: master.clone(), stdout: master, stderr: None }, [peer.try_clone()?, peer.try_clone()?, peer]))
}
