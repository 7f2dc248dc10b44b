//! Reads our recordings, and kubespy's.

use std::{
    fmt,
    io::{BufRead, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use nodescope_proto::{mask::Masker, units};
use serde::{
    de,
    de::{Deserializer, SeqAccess, Visitor},
};
use serde_json::Value;

use super::format::{FORMAT, Line, VERSION};
use crate::{
    error::{Error, Result},
    notices::Notices,
    objects::Fields,
    watcher::{Event, MAX_LINE_BYTES, Origin, Store},
};

/// What a recording holds.
pub enum Entry {
    /// A recording begins. A file may hold several. kubespy's have no such entry.
    Start {
        /// Whether its objects were selected by label, so that a deletion may mean only that one no longer matches.
        by_label: bool,
    },
    /// A change, or a gap.
    Event(Event),
}

/// Hands each entry of a recording to `each`, and stops at the first error, also one of `each`.
/// A last line that was cut short is only a warning. `masker` hides the values of Secrets.
pub fn read(
    input: impl Read,
    masker: &Masker,
    notices: &Notices,
    mut each: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    // Windows PowerShell writes redirected output as UTF-16.
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
    let mut start = Vec::new();
    input.by_ref().take(64).read_to_end(&mut start)?;
    let is_array = start.trim_ascii_start().starts_with(b"[");
    let input = start.as_slice().chain(input);
    let mut reader = Reader { masker, notices, each: &mut each };
    if is_array { reader.array(input) } else { reader.lines(input) }
}

struct Reader<'a> {
    masker: &'a Masker,
    notices: &'a Notices,
    each: &'a mut dyn FnMut(Entry) -> Result<()>,
}

fn not_a_recording() -> Error {
    Error::new("line 1 is not the start of a recording")
        .hint("give a file as `nodescope record` or `kubespy record` wrote it; pipe a compressed one into: nodescope replay -")
}

fn damaged(line: usize, cause: impl fmt::Display) -> Error {
    let cause = cause.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
    Error::new(format!("line {line} is damaged: {cause}"))
        .hint("everything before it has been shown; fix or remove that line to see the rest")
}

/// The header of a recording that was added to a file whose last line had been cut off.
fn appended_header(line: &[u8]) -> Option<Value> {
    const START: &[u8] = br#"{"format":"#;
    let at = line.windows(START.len()).rposition(|window| window == START)?;
    serde_json::from_slice(&line[at..]).ok().filter(|header: &Value| header["format"] == FORMAT)
}

fn is_named(object: &Value) -> bool {
    !object.name().is_empty() && !object["kind"].text().is_empty()
}

impl Reader<'_> {
    fn deliver(&mut self, event: Event) -> Result<()> {
        (self.each)(Entry::Event(event))
    }

    fn cut_short(&self, line: usize) {
        self.notices
            .warn(format_args!("the recording was cut short at line {line}; everything before it has been shown"));
    }

    /// Recordings may follow one another in a file, so a header can be on any line.
    fn header(&mut self, header: &Value) -> Result<()> {
        let Some(version @ 1..) = header["version"].as_u64() else {
            let message = format!("its version, {}, is not a whole number from 1 up", header["version"]);
            return Err(Error::new(message).hint("another program may have rewritten it: replay the original file"));
        };
        if version > VERSION {
            let message = format!("it is of version {version}, and this program reads version {VERSION}");
            return Err(Error::new(message).hint("upgrade nodescope"));
        }
        if header["secretsMasked"] == true && self.masker.reveals() {
            self.notices.warn("Secrets were masked when this was recorded, so their values cannot be shown");
        }
        (self.each)(Entry::Start { by_label: header["selector"].is_string() })
    }

    fn event(&self, entry: Value) -> serde_json::Result<Event> {
        if entry["type"] == "GAP" {
            return serde_json::from_value(entry).map(Event::Gap);
        }
        let mut line: Line<Value> = serde_json::from_value(entry)?;
        self.masker.secret(&mut line.object);
        if is_named(&line.object) { Ok(line.into()) } else { Err(de::Error::custom("its object has no kind or name")) }
    }

    fn lines(&mut self, mut input: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        let mut started = false;
        for number in 1.. {
            line.clear();
            let length = input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
            let complete = line.ends_with(b"\n");
            match serde_json::from_slice::<Value>(&line) {
                _ if length == 0 => break,
                Ok(entry) if entry["format"] == FORMAT => self.header(&entry).map(|()| started = true)?,
                _ if line.trim_ascii().is_empty() => {}
                _ if !started => return Err(not_a_recording()),
                _ if length == MAX_LINE_BYTES && !complete => {
                    return Err(damaged(number, format_args!("it is longer than {}", units::bytes(length as u64))));
                }
                Ok(entry) => self.deliver(self.event(entry).map_err(|error| damaged(number, error))?)?,
                Err(error) if error.is_eof() && !complete => self.cut_short(number),
                Err(error) => {
                    let header = appended_header(&line).ok_or_else(|| damaged(number, error))?;
                    self.notices
                        .warn(format_args!("a recording was cut short at line {number}, and another follows it"));
                    self.header(&header)?;
                }
            }
        }
        if started {
            Ok(())
        } else {
            Err(Error::new("it is empty").hint("make one with: nodescope record TARGET -w FILE"))
        }
    }

    /// kubespy writes the closing bracket only if it is stopped by a signal that it can catch.
    fn array(&mut self, input: impl Read) -> Result<()> {
        let mut snapshots = Snapshots { reader: self, failure: None };
        let mut parser = serde_json::Deserializer::from_reader(input);
        match (parser.deserialize_seq(&mut snapshots).and_then(|()| parser.end()), snapshots.failure) {
            (_, Some(failure)) => return Err(failure),
            (Err(error), _) if error.is_eof() => self.cut_short(error.line()),
            (Err(error), _) => return Err(damaged(error.line(), error)),
            (Ok(()), _) => {}
        }
        Ok(())
    }
}

/// Delivers each element of kubespy's array as it is read.
struct Snapshots<'a, 'b> {
    reader: &'a mut Reader<'b>,
    failure: Option<Error>,
}

impl<'de> Visitor<'de> for &mut Snapshots<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let mut store = Store::default();
        while let Some(mut object) = elements.next_element::<Value>()? {
            if !is_named(&object) {
                return Err(de::Error::custom("the element that ends here has no kind or name"));
            }
            self.reader.masker.secret(&mut object);
            let origin = if store.is_empty() { Origin::Initial } else { Origin::Live };
            let mut events = store.observe(object, None, origin).into_iter().map(Event::Change);
            self.failure = events.try_for_each(|event| self.reader.deliver(event)).err();
            if self.failure.is_some() {
                break;
            }
        }
        Ok(())
    }
}
