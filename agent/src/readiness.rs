//! Lets tokio wait on a descriptor that is not one of its own types.

use std::{io, os::fd::OwnedFd};

use tokio::io::{Interest, unix::AsyncFd};

pub fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    // SAFETY: an `OwnedFd` stays open, with the same number, until it is dropped, and the agent never swaps it out.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
