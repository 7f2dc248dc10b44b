//! The file of a finished segment. Each pod has a frame of its own, so one pod's day is read without the others'.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use nodescope_proto::v1::{HistoryChunk, HistoryPod, HistorySegment, SegmentEntry, SegmentIndex};

use super::frame;

/// Far more than the recorder writes in one segment.
pub const MAX_FILE_BYTES: usize = 64 << 20;

pub fn encode(segment: HistorySegment, chunks: Vec<HistoryChunk>) -> Vec<u8> {
    let mut index = SegmentIndex { segment: Some(segment), entries: Vec::new() };
    let mut frames = Vec::new();
    for mut chunk in chunks {
        let pod = chunk.pod.take();
        let frame = frame::encode(&chunk);
        index.entries.push(SegmentEntry { pod, bytes: frame.len() as u32 });
        frames.extend(frame);
    }
    let index = frame::encode(&index);
    [&index[..], &frames, &index].concat()
}

pub enum Content {
    File(File),
    Memory(Arc<[u8]>),
}

impl Content {
    /// Fewer bytes come back at the end.
    fn read(&self, offset: usize, length: usize) -> io::Result<Vec<u8>> {
        match self {
            Self::Memory(bytes) => Ok(bytes.iter().skip(offset).take(length).copied().collect()),
            Self::File(file) => {
                let left = (file.metadata()?.len() as usize).min(MAX_FILE_BYTES).saturating_sub(offset);
                let mut bytes = vec![0; length.min(left)];
                file.read_exact_at(&mut bytes, offset as u64).map(|()| bytes)
            }
        }
    }

    /// The index, and where the first chunk starts.
    fn index(&self) -> io::Result<Option<(SegmentIndex, usize)>> {
        let size = frame::size(&self.read(0, frame::HEADER_BYTES)?).unwrap_or(0);
        if let Some(index) = frame::decode(&self.read(0, size)?) {
            return Ok(Some((index, size)));
        }
        // Its copy is as long as it was, and ends the file.
        let all = self.read(0, MAX_FILE_BYTES)?;
        let copy = frame::all(&all).last().filter(|(offset, copy)| offset + copy.len() == all.len());
        let index = copy.and_then(|(_, copy)| Some((frame::decode::<SegmentIndex>(copy)?, copy.len())));
        Ok(index.filter(|(index, _)| index.segment.is_some()))
    }

    /// The segment, and the frame of each wanted pod. `None` if both copies of the index are damaged.
    pub fn frames(
        &self,
        is_wanted: impl Fn(&HistoryPod) -> bool,
    ) -> io::Result<Option<(HistorySegment, Vec<PodFrame>)>> {
        let Some((index, mut offset)) = self.index()? else { return Ok(None) };
        let mut frames = Vec::new();
        for SegmentEntry { pod, bytes } in index.entries {
            if let Some(pod) = pod.filter(&is_wanted) {
                frames.push(PodFrame { pod, frame: self.read(offset, bytes as usize)? });
            }
            offset = offset.saturating_add(bytes as usize);
        }
        Ok(index.segment.map(|segment| (segment, frames)))
    }
}

/// A chunk that is still compressed.
pub struct PodFrame {
    pod: HistoryPod,
    frame: Vec<u8>,
}

impl PodFrame {
    pub fn decode(self) -> HistoryChunk {
        let chunk = frame::decode(&self.frame).unwrap_or(HistoryChunk { damaged: true, ..Default::default() });
        HistoryChunk { pod: Some(self.pod), ..chunk }
    }
}
