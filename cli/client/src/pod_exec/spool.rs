//! Keeps output in a temporary file while its reader is behind.
//!
//! The kubelet and the runtime drop output that waits for a slow client, so this client is never slow.

use std::{
    fs::File,
    io,
    io::{Read, Seek, SeekFrom, Write},
    pin::pin,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use nodescope_proto::SESSION_FAILED;

use crate::{
    error::{Context, Result},
    pods::remote_command::{Output, Reply},
    stdio::{OutputSender, Stream},
};

const MAX_BYTES: u64 = 1 << 30;

/// Each record is its stream, its length, and its bytes.
#[derive(Default)]
struct Spool {
    file: Option<File>,
    start: u64,
    end: u64,
}

impl Spool {
    fn is_empty(&self) -> bool {
        self.start == self.end
    }

    fn at(&mut self, offset: u64) -> io::Result<&mut File> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    fn push(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let record = [&[stream as u8][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
        self.at(self.end)?.write_all(&record)?;
        self.end += record.len() as u64;
        Ok(())
    }

    fn pop(&mut self) -> io::Result<(Stream, Vec<u8>)> {
        let file = self.at(self.start)?;
        let mut header = [0; 5];
        file.read_exact(&mut header)?;
        let [stream, length @ ..] = header;
        let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
        file.read_exact(&mut bytes)?;
        self.start += (header.len() + bytes.len()) as u64;
        if self.is_empty() {
            *self = Self::default();
        }
        Ok((if stream == Stream::Out as u8 { Stream::Out } else { Stream::Err }, bytes))
    }
}

/// Writes all of `output`, and what came before an error too.
pub async fn pass_on(output: impl futures::Stream<Item = Result<(Stream, Bytes)>>, out: &OutputSender) -> Result<()> {
    let mut output = pin!(output);
    let mut spool = Spool::default();
    let mut outcome = None;
    while outcome.is_none() || !spool.is_empty() {
        tokio::select! {
            next = output.next(), if outcome.is_none() && spool.end < MAX_BYTES => match next {
                Some(Ok((stream, bytes))) if spool.is_empty() && out.try_send((stream, bytes.clone())).is_ok() => {}
                Some(Ok((stream, bytes))) => spool.push(stream, &bytes).context("cannot keep output for later")?,
                Some(Err(error)) => outcome = Some(Err(error)),
                None => outcome = Some(Ok(())),
            },
            room = out.reserve(), if !spool.is_empty() => {
                let (stream, bytes) = spool.pop()?;
                // If the reader has gone, the console reports why.
                if let Ok(room) = room {
                    room.send((stream, bytes.into()));
                }
            }
        }
    }
    outcome.unwrap_or(Ok(()))
}

/// Writes all output, and returns the status.
pub async fn drain(output: &mut Output, out: &OutputSender) -> Result<u8> {
    let mut status = SESSION_FAILED;
    let pieces = stream::try_unfold((output, &mut status), async |(output, status)| match output.next().await? {
        Reply::Output(stream, bytes) => Ok(Some(((stream, bytes), (output, status)))),
        Reply::Exit(code) => {
            *status = code;
            Ok(None)
        }
    });
    pass_on(pieces, out).await.map(|()| status)
}
