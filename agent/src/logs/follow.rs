//! Reads a file by lines, from near its end if asked, and goes on as it grows, is rotated or is truncated.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    thread,
};

use nodescope_proto::v1::LogLine;

use super::{MAX_LINE_BYTES, POLL, Range};
use crate::{
    fault::{Attempt, Result},
    node::Sink,
};

const BLOCK_BYTES: u64 = 64 << 10;
/// Enough of a line's start to hold its time and its flags.
const HEAD_BYTES: usize = 64;

/// One log, in one format.
pub trait Log {
    /// Whether a line of the file, of which this is the start, is the last part of a line of the log.
    fn ends_line(&self, _head: &[u8]) -> bool {
        true
    }

    /// Shows what comes just before a tail.
    fn look_back(&mut self, _before: &[u8]) {}

    fn line(&mut self, line: &[u8], sink: &mut dyn Sink<LogLine>) -> Result<()>;

    /// Called at the end of what was there when the reading began.
    fn caught_up(&mut self, sink: &mut dyn Sink<LogLine>) -> Result<()>;

    /// Called once a followed log is over.
    fn finish(&mut self, _sink: &mut dyn Sink<LogLine>) -> Result<()> {
        Ok(())
    }

    /// The file to read from now on, if there is one.
    fn current(&mut self, sink: &mut dyn Sink<LogLine>) -> Option<File>;

    /// Whether nothing will ever be written again.
    fn is_over(&self) -> bool {
        false
    }
}

/// Where the last `wanted` lines start. `None` if there are no more than that, which are then taken off `wanted`.
fn start_of_tail(file: &File, wanted: &mut usize, log: &impl Log) -> io::Result<Option<u64>> {
    let size = file.metadata()?.len();
    let (mut block_end, mut line_end) = (size, size);
    while block_end > 0 {
        let start = block_end.saturating_sub(BLOCK_BYTES);
        let mut block = vec![0; (block_end - start) as usize + HEAD_BYTES];
        let length = file.read_at(&mut block, start)?;
        let inside = length.min((block_end - start) as usize);
        let starts =
            (0..inside).rev().filter(|&at| block[at] == b'\n').map(|at| at + 1).chain((start == 0).then_some(0));
        for at in starts.filter(|&at| start + (at as u64) < size) {
            if log.ends_line(&block[at..length.min(at + HEAD_BYTES)]) {
                let Some(fewer) = wanted.checked_sub(1) else { return Ok(Some(line_end)) };
                *wanted = fewer;
            }
            line_end = start + at as u64;
        }
        block_end = start;
    }
    Ok(None)
}

struct Lines {
    file: BufReader<File>,
    unfinished: Vec<u8>,
    /// The last bytes read. If the file no longer has them there, it has been rewritten.
    last_read: Vec<u8>,
}

impl Lines {
    fn new(file: File) -> Self {
        Self {
            file: BufReader::with_capacity(BLOCK_BYTES as usize, file),
            unfinished: Vec::new(),
            last_read: Vec::new(),
        }
    }

    /// Passes on the whole lines up to the present end.
    fn drain(&mut self, log: &mut impl Log, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        for count in 1u64.. {
            let room = (MAX_LINE_BYTES - self.unfinished.len()) as u64;
            self.file.by_ref().take(room).read_until(b'\n', &mut self.unfinished).attempting("read the log")?;
            if !self.unfinished.ends_with(b"\n") && self.unfinished.len() < MAX_LINE_BYTES {
                break;
            }
            self.finish(log, sink)?;
            // Lines that are skipped send nothing, and so would not show that the client has left.
            if count % 4096 == 0 {
                sink.flush()?;
            }
        }
        self.last_read = self.bytes_before_position().attempting("read the log")?;
        Ok(())
    }

    fn bytes_before_position(&mut self) -> io::Result<Vec<u8>> {
        let (end, mut bytes) = (self.file.stream_position()?, [0; HEAD_BYTES]);
        let start = end.saturating_sub(HEAD_BYTES as u64);
        let length = self.file.get_ref().read_at(&mut bytes[..(end - start) as usize], start)?;
        Ok(bytes[..length].into())
    }

    fn finish(&mut self, log: &mut impl Log, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        if !self.unfinished.is_empty() {
            log.line(self.unfinished.strip_suffix(b"\n").unwrap_or(&self.unfinished), sink)?;
            self.unfinished.clear();
        }
        Ok(())
    }

    fn is_same_file(&self, other: &File) -> bool {
        let identity = |file: &File| file.metadata().ok().map(|is| (is.dev(), is.ino()));
        identity(self.file.get_ref()) == identity(other)
    }

    fn rewind_if_truncated(&mut self) -> io::Result<()> {
        let is_shorter = self.file.get_ref().metadata()?.len() < self.file.stream_position()?;
        if is_shorter || self.bytes_before_position()? != self.last_read {
            self.file.rewind()?;
        }
        Ok(())
    }
}

/// Reads `files`, which are oldest first, and then follows the log if that was asked for.
pub fn read(mut files: Vec<File>, range: Range, log: &mut impl Log, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    if let Some(mut wanted) = range.tail {
        for index in (0..files.len()).rev() {
            if let Some(start) = start_of_tail(&files[index], &mut wanted, log).attempting("read the log")? {
                files[index].seek(SeekFrom::Start(start)).attempting("read the log")?;
                let mut before = vec![0; start.min(MAX_LINE_BYTES as u64) as usize];
                let from = start - before.len() as u64;
                files[index].read_exact_at(&mut before, from).attempting("read the log")?;
                log.look_back(&before);
                files.drain(..index);
                break;
            }
        }
    }
    let Some(newest) = files.pop() else { return Ok(()) };
    for mut lines in files.into_iter().map(Lines::new) {
        lines.drain(log, sink)?;
        lines.finish(log, sink)?;
    }
    let mut lines = Lines::new(newest);
    lines.drain(log, sink)?;
    if !range.follow {
        lines.finish(log, sink)?;
        return log.caught_up(sink);
    }
    log.caught_up(sink)?;
    // A program goes on writing to a rotated file until it is told to reopen its log.
    let mut rotated: Option<Lines> = None;
    loop {
        sink.flush()?;
        // Looking before the wait gives the writer time to finish with the old file.
        let (successor, over) = (log.current(sink).filter(|file| !lines.is_same_file(file)), log.is_over());
        thread::sleep(POLL);
        rotated.iter_mut().try_for_each(|old| old.drain(log, sink))?;
        // Holding a deleted file open would keep its space in use.
        rotated.take_if(|old| old.file.get_ref().metadata().is_ok_and(|is| is.nlink() == 0));
        lines.rewind_if_truncated().attempting("read the log")?;
        lines.drain(log, sink)?;
        if let Some(successor) = successor {
            lines.finish(log, sink)?;
            rotated = Some(std::mem::replace(&mut lines, Lines::new(successor)));
            lines.drain(log, sink)?;
        } else if over {
            lines.finish(log, sink)?;
            return log.finish(sink);
        }
    }
}
