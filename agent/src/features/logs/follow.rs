//! Reads the segments of a log in order, and goes on with what its watcher finds.

use std::{mem, sync::Arc};

use nodescope_proto::v1::LogLine;

use super::{
    lines::{Format, Lines},
    segment::Segment,
    watcher::{WatchEvent, Watcher},
};
use crate::{error::Result, features::sink::Sink};

/// Reads what is new in each, and lets go of those that will not grow again.
fn drain_all(open: &mut Vec<Lines>, format: &mut impl Format, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    for mut lines in mem::take(open) {
        if !lines.segment.is_closed() {
            lines.drain(format, sink)?;
            open.push(lines);
            continue;
        }
        if lines.segment.is_truncated() {
            sink.notice(format!("{} was truncated, and is read from its start again", lines.segment.path));
        }
        lines.read_all(format, sink)?;
    }
    Ok(())
}

/// `segments` are oldest first, and `tail_offset` is in the first of them.
pub fn read(
    segments: Vec<Arc<Segment>>,
    mut tail_offset: u64,
    watcher: Option<Watcher>,
    format: &mut impl Format,
    sink: &mut dyn Sink<LogLine>,
) -> Result<()> {
    let mut open = Vec::new();
    let mut segments = segments.into_iter().peekable();
    while let Some(segment) = segments.next() {
        let lines = Lines::new(segment, mem::take(&mut tail_offset));
        if watcher.is_some() && segments.peek().is_none() {
            open.push(lines);
        } else {
            lines.read_all(format, sink)?;
        }
    }
    let Some(watcher) = watcher else { return format.finish(sink) };
    drain_all(&mut open, format, sink)?;
    loop {
        sink.caught_up()?;
        let event = watcher.next();
        drain_all(&mut open, format, sink)?;
        let mut finish_lines = || open.iter_mut().try_for_each(|lines| lines.finish(format, sink));
        match event {
            None => {}
            Some(WatchEvent::Loss(loss)) => sink.loss(loss),
            Some(WatchEvent::Segment(segment)) => {
                finish_lines()?;
                open.push(Lines::new(segment, 0));
                drain_all(&mut open, format, sink)?;
            }
            Some(WatchEvent::End(outcome)) => {
                finish_lines()?;
                return outcome.and(format.finish(sink));
            }
        }
    }
}
