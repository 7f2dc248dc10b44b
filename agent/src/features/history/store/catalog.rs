//! Which segments there are, on the disk and in memory. Its lock is never held while the disk is used.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use nodescope_proto::v1::HistorySegment;

use super::{folder::SegmentFile, frame, journal, order::Span, segment};

/// While the disk cannot be written, this much is kept: some hours of a full node.
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;

pub const DAMAGED: &str = "its stored data is damaged";

/// A finished segment that is not on the disk yet.
#[derive(Clone)]
pub struct Unwritten {
    pub span: Span,
    pub bytes: Arc<[u8]>,
}

/// The segment that is being recorded.
#[derive(Clone, Default)]
pub struct OpenSegment {
    pub span: Span,
    /// The frames of its journal.
    pub frames: Vec<Arc<[u8]>>,
}

#[derive(Default)]
pub struct Catalog {
    /// Oldest first. All are older than the rest.
    pub on_disk: VecDeque<SegmentFile>,
    pub unwritten: VecDeque<Unwritten>,
    pub open: OpenSegment,
    /// Whether the folder has been read.
    pub is_loaded: bool,
    /// Whether the writer has work.
    pub has_changed: bool,
    /// When the writer began what it is doing.
    pub busy_since: Option<Instant>,
    /// Why its last attempt failed.
    pub write_error: Option<String>,
    pub is_closed: bool,
}

pub fn span_of(segment: &HistorySegment) -> Span {
    let end_ms = segment.start_ms.saturating_add(segment.length_ms.into());
    Span { run: segment.run, start_ms: segment.start_ms, end_ms }
}

impl Unwritten {
    /// `None` if no frame is whole.
    pub fn from_frames<'a>(frames: impl IntoIterator<Item = &'a [u8]>, is_damaged: bool) -> Option<Self> {
        let (mut segment, chunks) = journal::replay(frames, |_| true)?;
        segment.damage = is_damaged.then(|| DAMAGED.into());
        Some(Self { span: span_of(&segment), bytes: segment::encode(segment, chunks).into() })
    }

    /// From a journal that an earlier agent left. A torn end is no damage: it is only where that agent stopped.
    pub fn from_journal(journal: &[u8]) -> Option<Self> {
        let frames = Vec::from_iter(frame::all(journal));
        let (offset, last) = frames.last()?;
        let is_damaged = frames.iter().map(|(_, frame)| frame.len()).sum::<usize>() < offset + last.len();
        Self::from_frames(frames.iter().map(|(_, frame)| *frame), is_damaged)
    }
}

impl Catalog {
    /// Takes in what the folder has. `left_over` is from its journal, and may be a segment that is known already.
    pub fn load(&mut self, on_disk: Vec<SegmentFile>, left_over: Option<Unwritten>) {
        self.on_disk = on_disk.into();
        let is_on_disk = |span: &Span| self.on_disk.iter().rev().any(|file| file.span.is_same_segment(span));
        if let Some(left_over) = left_over.filter(|it| !it.span.is_same_segment(&self.open.span)) {
            let known = self.unwritten.iter_mut().find(|known| known.span.is_same_segment(&left_over.span));
            match known {
                Some(known) if known.span.end_ms < left_over.span.end_ms => *known = left_over,
                Some(_) => {}
                None => self.unwritten.push_front(left_over),
            }
        }
        self.unwritten.retain(|unwritten| !is_on_disk(&unwritten.span));
        self.is_loaded = true;
    }

    pub fn add_unwritten(&mut self, segment: Unwritten) {
        self.unwritten.push_back(segment);
        while self.unwritten.len() > 1
            && self.unwritten.iter().map(|it| it.bytes.len()).sum::<usize>() > MAX_UNWRITTEN_BYTES
        {
            self.unwritten.pop_front();
        }
    }
}
