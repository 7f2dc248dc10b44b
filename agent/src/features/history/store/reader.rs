//! Reads the segments of a stretch of time.

use std::{fs::File, io, path::PathBuf, sync::Arc, time::Duration};

use nodescope_proto::v1::{HistoryChunk, HistoryPod, HistorySegment};

use super::{
    catalog::{Catalog, DAMAGED},
    journal, order,
    order::Span,
    segment::{Content, PodFrame},
};
use crate::linux::detached_io;

pub const DISK_DEADLINE: Duration = Duration::from_secs(3);
/// Names the folder to `detached_io`.
pub const DISK_KEY: &str = "the history's folder";
pub const DISK_HANGS: &str = "its disk does not answer";

enum Place {
    File(PathBuf),
    Memory(Arc<[u8]>),
    Journal(Vec<Arc<[u8]>>),
}

/// One segment that has yet to be read.
pub struct StoredSegment {
    /// On the one time line of all segments.
    pub span: Span,
    place: Place,
}

pub type Chunks = Box<dyn Iterator<Item = HistoryChunk>>;
pub type PodFilter = Arc<dyn Fn(&HistoryPod) -> bool + Send + Sync>;

/// Every segment, oldest first. `folder` is where those on the disk are.
pub fn segments(catalog: &Catalog, folder: &std::path::Path, now_ms: i64) -> Vec<StoredSegment> {
    let files = catalog.on_disk.iter().map(|file| (file.span, Place::File(folder.join(file.name()))));
    let unwritten = catalog.unwritten.iter().map(|it| (it.span, Place::Memory(it.bytes.clone())));
    let open =
        (!catalog.open.frames.is_empty()).then(|| (catalog.open.span, Place::Journal(catalog.open.frames.clone())));
    let (spans, places): (Vec<_>, Vec<_>) = files.chain(unwritten).chain(open).unzip();
    let shifted = spans.iter().zip(order::shifts(&spans, now_ms)).map(|(span, shift)| Span {
        start_ms: span.start_ms.saturating_add(shift),
        end_ms: span.end_ms.saturating_add(shift),
        ..*span
    });
    shifted.zip(places).map(|(span, place)| StoredSegment { span, place }).collect()
}

fn unpack(read: io::Result<Option<(HistorySegment, Vec<PodFrame>)>>) -> Result<(HistorySegment, Chunks), String> {
    let (segment, frames) = read.map_err(|error| format!("its file cannot be read: {error}"))?.ok_or(DAMAGED)?;
    Ok((segment, Box::new(frames.into_iter().map(PodFrame::decode))))
}

impl StoredSegment {
    /// One that cannot be read comes with no ticks, and says why. This may block for a few seconds.
    pub fn read(self, is_wanted: &PodFilter) -> (HistorySegment, Chunks) {
        let read = match self.place {
            Place::Memory(bytes) => unpack(Content::Memory(bytes).frames(&**is_wanted)),
            Place::File(path) => {
                let is_wanted = is_wanted.clone();
                let read = move || Content::File(File::open(path)?).frames(&*is_wanted);
                let answer = detached_io::run_all(DISK_DEADLINE, [(DISK_KEY.into(), read)]).pop().flatten();
                answer.ok_or(DISK_HANGS.into()).and_then(unpack)
            }
            Place::Journal(frames) => journal::replay(frames.iter().map(|frame| &frame[..]), &**is_wanted)
                .map(|(segment, chunks)| (segment, Box::new(chunks.into_iter()) as Chunks))
                .ok_or(DAMAGED.into()),
        };
        let Span { run, start_ms, end_ms } = self.span;
        let (segment, chunks) = read.unwrap_or_else(|damage| {
            let length_ms = (end_ms - start_ms).try_into().unwrap_or(0);
            (HistorySegment { run, length_ms, damage: Some(damage), ..Default::default() }, Box::new([].into_iter()))
        });
        (HistorySegment { start_ms, ..segment }, chunks)
    }
}
