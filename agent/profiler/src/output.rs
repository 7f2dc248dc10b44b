//! Sends reports to the agent.

use std::{io, io::IoSlice};

use prost::Message;

use crate::messages::{Envelope, Report};

/// This waits while the client is behind.
pub fn send(report: Report) -> io::Result<()> {
    let body = Envelope { report: Some(report) }.encode_to_vec();
    let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes();
    let mut rest = &mut [IoSlice::new(&length), IoSlice::new(&body)][..];
    // The standard library would search the bytes for line ends.
    let stdout = io::stdout().lock();
    while !rest.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::writev(&stdout, rest))?;
        IoSlice::advance_slices(&mut rest, written);
    }
    Ok(())
}
