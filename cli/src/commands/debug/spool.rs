//! Keeps output in a nameless file while its reader is behind.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

const MAX_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    start: u64,
    end: u64,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn is_full(&self) -> bool {
        self.end >= MAX_BYTES
    }

    fn at(&mut self, offset: u64) -> io::Result<&mut File> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.at(self.end)?.write_all(bytes)?;
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// The oldest bytes.
    pub fn pop(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = vec![0; CHUNK_BYTES.min(self.end - self.start) as usize];
        self.at(self.start)?.read_exact(&mut chunk)?;
        self.start += chunk.len() as u64;
        if self.is_empty() {
            *self = Self::default();
        }
        Ok(chunk)
    }
}
