//! Cuts one side's bytes into messages. It keeps only a message's head, and counts its way through the rest.

use super::decoder::{Chunk, Moment};

/// A head that is longer cannot be read.
pub const MAX_HEAD_BYTES: usize = 128 << 10;

/// What a parser makes of the bytes at a message's start.
#[derive(Clone, Copy, Default)]
pub enum Step {
    /// It needs at least this many.
    Need(usize),
    /// It needs more, up to another newline.
    #[default]
    NeedLine,
    /// It needs more, up to an empty line.
    NeedEmptyLine,
    /// It has read so many. So many more are of no interest, and after them it is called again, if only with no bytes.
    Took(usize, u64),
    /// They are not of this protocol.
    Bad,
    /// What follows so many bytes is not for this parser.
    Stop(usize),
}

pub enum Fed {
    Fine,
    /// The bytes made no sense, and where the next message begins is not known.
    Lost,
    /// The parser has stopped before these bytes.
    Stopped(Vec<u8>),
}

/// When the first of a parser's bytes was sent, and when the last.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: Moment,
    pub last: Moment,
}

#[derive(Default)]
pub struct Framer {
    head: Vec<u8>,
    head_began: Moment,
    /// What the parser last said. It is not called again before that is there, or a long head would take quadratic time.
    needed: Step,
    to_skip: u64,
    is_lost: bool,
}

impl Framer {
    pub fn new(is_from_start: bool) -> Self {
        Self { is_lost: !is_from_start, ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.head.capacity()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// Forgets where it is. Returns the part of a head that it had.
    pub fn lose(&mut self) -> (Vec<u8>, Moment) {
        let Self { head, head_began, .. } = std::mem::replace(self, Self::new(false));
        (head, head_began)
    }

    /// The next chunk begins with a message.
    pub fn resume(&mut self) {
        self.is_lost = false;
    }

    /// Whether a gap lies wholly in what was to be skipped. If so, feed it an empty chunk next.
    pub fn bridges(&mut self, gap: u64) -> bool {
        self.to_skip.checked_sub(gap).map(|left| self.to_skip = left).is_some()
    }

    /// Skips what is due, and returns whether that is done.
    fn skip(&mut self, bytes: &mut &[u8]) -> bool {
        let length = self.to_skip.min(bytes.len() as u64);
        *bytes = &bytes[length as usize..];
        self.to_skip -= length;
        self.to_skip == 0
    }

    /// Calls `parse` for each message. It does nothing while it is lost.
    pub fn feed(&mut self, chunk: Chunk, mut parse: impl FnMut(&[u8], Span) -> Step) -> Fed {
        if self.is_lost {
            return Fed::Fine;
        }
        let mut span = Span { first: chunk.at, last: chunk.at };
        let mut joined = std::mem::take(&mut self.head);
        if !joined.is_empty() {
            joined.extend(chunk.bytes);
            span.first = self.head_began;
            let new = &joined[joined.len().saturating_sub(chunk.bytes.len() + 2)..];
            let has_enough = match self.needed {
                Step::Need(needed) => joined.len() >= needed,
                Step::NeedEmptyLine => {
                    [&b"\n\n"[..], b"\n\r\n"].iter().any(|end| memchr::memmem::find(new, end).is_some())
                }
                _ => chunk.bytes.contains(&b'\n'),
            };
            if !has_enough && joined.len() <= MAX_HEAD_BYTES {
                self.head = joined;
                return Fed::Fine;
            }
        }
        let mut rest = if joined.is_empty() { chunk.bytes } else { &joined };
        while self.skip(&mut rest) {
            self.needed = parse(rest, span);
            match self.needed {
                Step::Took(used, to_skip) => {
                    (rest, self.to_skip, span.first) = (&rest[used..], to_skip, chunk.at);
                    continue;
                }
                Step::Stop(used) => return Fed::Stopped(rest[used..].into()),
                Step::Need(needed) if needed <= MAX_HEAD_BYTES => {}
                Step::NeedLine | Step::NeedEmptyLine if rest.len() <= MAX_HEAD_BYTES => {}
                _ => {
                    self.lose();
                    return Fed::Lost;
                }
            }
            (self.head, self.head_began) = (rest.into(), span.first);
            break;
        }
        Fed::Fine
    }
}

/// A line without its end, and its length with that.
pub fn line(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let end = memchr::memchr(b'\n', bytes)?;
    Some((bytes[..end].strip_suffix(b"\r").unwrap_or(&bytes[..end]), end + 1))
}

/// A big-endian number of any width up to four bytes.
pub fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}
