//! Any text file on the node.

use std::{fs::File, sync::Arc};

use jiff::Timestamp;
use nodescope_proto::{json::from_bytes, v1::LogLine};

use super::{
    Range,
    follow::{self, Log},
};
use crate::{
    fault::{Attempt, Kind, Result},
    node::{Host, Root, Sink, patient},
};

/// How far into a line its time is looked for.
const TIME_WITHIN_BYTES: usize = 100;

struct TextFile<'a> {
    root: Arc<Root>,
    path: &'a str,
    range: Range,
    /// The time of the latest line that had one. Lines with none, as in a stack trace, belong to it.
    latest: Option<Timestamp>,
    skipped_some: bool,
}

/// An RFC 3339 time near the start, bare or as a value in logfmt or JSON.
fn time_of(line: &str) -> Option<Timestamp> {
    let words = line[..line.floor_char_boundary(TIME_WITHIN_BYTES)].split([' ', '\t', '"', '=', '[', ']']);
    words.filter(|word| word.len() >= 20 && word.as_bytes()[4] == b'-').find_map(|word| word.parse().ok())
}

impl Log for TextFile<'_> {
    fn look_back(&mut self, before: &[u8]) {
        self.latest = before.rsplit(|&byte| byte == b'\n').find_map(|line| time_of(&from_bytes(line)));
    }

    fn line(&mut self, line: &[u8], sink: &mut dyn Sink<LogLine>) -> Result<()> {
        let message = from_bytes(line.strip_suffix(b"\r").unwrap_or(line));
        let time = time_of(&message);
        self.latest = time.or(self.latest);
        if self.latest.map_or(self.range.since.is_some(), |latest| !self.range.includes(latest)) {
            self.skipped_some = true;
            return Ok(());
        }
        sink.item(LogLine { time: time.map(|time| time.to_string()), message, ..Default::default() })
    }

    fn caught_up(&mut self, _: &mut dyn Sink<LogLine>) -> Result<()> {
        if self.skipped_some && self.latest.is_none() {
            return Err(Kind::Unsuitable
                .because("its lines have no RFC 3339 times to compare")
                .hint("use --tail in place of --since"));
        }
        Ok(())
    }

    fn current(&mut self, _: &mut dyn Sink<LogLine>) -> Option<File> {
        self.root.file(self.path).ok()
    }
}

pub fn read(host: &Host, path: &str, range: Range, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    if !path.starts_with('/') {
        return Err(Kind::Invalid.because(format!("{path:?} is not an absolute path")).hint("start it with /"));
    }
    let root = Arc::new(Root::of_node(host).attempting("open the node's root")?);
    let (shared, owned) = (root.clone(), path.to_owned());
    let file = patient::one(format!("file {path}"), move || shared.file(owned))
        .ok_or_else(|| Kind::Unavailable.because(format!("{path} is on a mount that does not answer")))?
        .map_err(|error| Kind::NotFound.because(format!("{path}: {error}")))?;
    follow::read(vec![file], range, &mut TextFile { root, path, range, latest: None, skipped_some: false }, sink)
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;
    use crate::logs::tests::lines_of;

    #[test]
    fn fuzz_text_logs() {
        let root = Root::of_node(&Host::Here).unwrap().into();
        let mut log = TextFile { root, path: "", range: Range::default(), latest: None, skipped_some: false };
        fuzz(["2030-01-01T00:00:00Z old\r\n at a\n\ntime=\"2030-01-02T00:00:00.5Z\" new\n at b"]).rounds(200).bytes(
            |bytes| {
                let [whole, tail] = [None, Some(2)].map(|tail| lines_of(bytes, tail, &mut log));
                assert_eq!(whole.len(), bytes.split_inclusive(|&byte| byte == b'\n').count());
                assert_eq!(tail, whole[whole.len().saturating_sub(2)..]);
            },
        );
    }
}
