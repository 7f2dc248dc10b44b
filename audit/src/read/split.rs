//! Cuts JSON into records. Arrays and envelopes are stepped into, so that a list of any size needs no memory.

use memchr::memmem;

use super::{
    Fault, MAX_DEPTH, MAX_ZERO_BYTES, Record, Window,
    brackets::{End, end_of_object},
};

/// The keys under which envelopes hold their list of records.
const LIST_KEYS: &[&str] =
    &["items", "records", "events", "results", "logEvents", "entries", "resourceLogs", "scopeLogs", "logRecords"];
/// How far into an envelope its list may start.
const ENVELOPE_BYTES: usize = 16 << 10;
const EVENT_START: &[u8] = br#"{"kind":"Event","#;

/// If the object at the start of `bytes` is an envelope, the offset of its list.
fn list_start(bytes: &[u8]) -> Option<usize> {
    if bytes.starts_with(EVENT_START) {
        return None;
    }
    let bytes = &bytes[..bytes.len().min(ENVELOPE_BYTES)];
    let (mut depth, mut at, mut key) = (0, 0, &bytes[..0]);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => {
                let start = at + 1;
                at = start;
                while *bytes.get(at)? != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                key = &bytes[start..at];
                if depth == 1 && matches!(key, b"auditID" | b"protoPayload" | b"message" | b"log") {
                    return None;
                }
            }
            b'[' if depth == 1 && LIST_KEYS.iter().any(|list| list.as_bytes() == key) => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return None,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    None
}

/// Where a whole event starts that was appended to a cut one on the same line, as after a full disk.
fn glued_event(cut: &[u8]) -> Option<usize> {
    let at = memmem::rfind(cut, EVENT_START).filter(|at| *at > 0)?;
    (end_of_object(&cut[at..], 0) == End::Closed(cut[at..].trim_ascii_end().len())).then_some(at)
}

pub fn split(window: &mut Window<'_>, take: &mut dyn FnMut(Record<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
    // `opened` counts the lists that were opened since the last record.
    let (mut indent, mut opened, mut in_envelope) = (0, 0, false);
    let (mut at_margin, mut zeros) = (true, 0);
    loop {
        if window.unread().len() < ENVELOPE_BYTES && window.fill()? {
            continue;
        }
        let bytes = window.unread();
        at_margin = bytes.starts_with(b"\n") || at_margin && matches!(bytes, [b' ' | b'\t', ..]);
        let length = match bytes {
            [] => return Ok(()),
            [b'\n', ..] => {
                indent = 0;
                1
            }
            [b' ' | b'\t', ..] => {
                indent += usize::from(at_margin);
                1
            }

            [b'\r' | b',' | b'}' | 0x1e, ..] => 1,
            [0, ..] => {
                let length = bytes.iter().take_while(|byte| **byte == 0).count();
                zeros += length;
                if zeros > MAX_ZERO_BYTES {
                    return Err(Fault::Zeros);
                }
                length
            }
            // Joined files leave byte-order marks in the middle.
            [0xef, 0xbb, 0xbf, ..] => 3,
            [b']', ..] => {
                opened = 0;
                1
            }
            [b'[', rest @ ..] if !rest.first().is_some_and(u8::is_ascii_alphanumeric) => {
                opened += 1;
                if opened > MAX_DEPTH {
                    return Err(Fault::TooDeep);
                }
                1
            }
            // The envelope's own fields, after its list.
            [b'"', ..] if in_envelope => memchr::memchr2(b'{', b'\n', bytes).unwrap_or(bytes.len()),
            [b'{', ..] => {
                if let Some(list) = list_start(bytes) {
                    in_envelope = true;
                    window.consume(list);
                    continue;
                }
                opened = 0;
                let cut = match end_of_object(bytes, indent) {
                    End::Closed(length) => {
                        take(Record::Json(&bytes[..length]))?;
                        window.consume(length);
                        continue;
                    }
                    End::TooDeep => return Err(Fault::TooDeep),
                    End::Broken(length) => length,
                    End::Open if window.is_last() => bytes.len(),
                    End::Open => {
                        window.fill()?;
                        continue;
                    }
                };
                let cut = glued_event(&bytes[..cut]).unwrap_or(cut);
                take(Record::Cut(&bytes[..cut]))?;
                cut
            }
            _ => {
                opened = 0;
                let length = window.line_length()?;
                take(Record::Text(&window.unread()[..length]))?;
                length
            }
        };
        window.consume(length);
    }
}
