//! Reads a file on a thread of its own. The kernel's copying is otherwise a third of the time that a capture takes.

use std::{
    io,
    io::{BufRead, Cursor, Read},
    sync::mpsc,
    thread,
};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 4;

pub struct ReadAhead {
    chunk: Cursor<Vec<u8>>,
    read: mpsc::Receiver<io::Result<Vec<u8>>>,
    used: mpsc::Sender<Vec<u8>>,
}

impl ReadAhead {
    pub fn new(mut file: impl Read + Send + 'static) -> io::Result<Self> {
        let (to_reader, read) = mpsc::sync_channel(CHUNKS_AHEAD);
        let (used, reusable) = mpsc::channel::<Vec<u8>>();
        thread::Builder::new().spawn(move || {
            loop {
                let mut chunk = reusable.try_recv().unwrap_or_default();
                chunk.resize(CHUNK_BYTES, 0);
                let outcome = match file.read(&mut chunk) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    outcome => outcome.map(|length| chunk.truncate(length)).map(|()| chunk),
                };
                let is_last = outcome.as_ref().ok().is_none_or(Vec::is_empty);
                if to_reader.send(outcome).is_err() || is_last {
                    return;
                }
            }
        })?;
        Ok(Self { chunk: Cursor::default(), read, used })
    }
}

impl BufRead for ReadAhead {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.fill_buf()?.is_empty()
            && let Ok(next) = self.read.recv()
        {
            let _ = self.used.send(std::mem::replace(&mut self.chunk, Cursor::new(next?)).into_inner());
        }
        self.chunk.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.chunk.consume(length);
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.chunk.read(buffer)
    }
}
