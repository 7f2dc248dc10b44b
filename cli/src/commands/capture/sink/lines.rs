//! A line for each packet, as text or as JSON.

use std::fmt::Write;

use jiff::{Timestamp, tz::TimeZone};
use nodescope_client::{capture::Batch, error::Result};
use serde::Serialize;

use super::{Consumer, catalog::Catalog, writer::RecordWriter};
use crate::{
    commands::capture::{
        decode::{Decoded, decode},
        options::Capture,
    },
    output,
    output::{Format, text},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    time: Timestamp,
    node: &'a str,
    target: &'a str,
    interface: &'a str,
    direction: &'static str,
    length: u32,
    captured_length: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_name: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    destination_name: Option<&'a String>,
    #[serde(flatten)]
    decoded: &'a Decoded<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<String>,
}

pub struct Lines {
    out: RecordWriter,
    format: Format,
    ascii: bool,
    hex: bool,
    zone: TimeZone,
    /// The terminal's.
    width: Option<usize>,
}

fn printable(byte: u8) -> char {
    if byte == b' ' || byte.is_ascii_graphic() { byte.into() } else { '.' }
}

/// Indented, so that a payload cannot pass for a packet's line.
fn ascii_dump(payload: &[u8], out: &mut String) {
    for line in payload.split_inclusive(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        out.extend("    ".chars().chain(line.iter().copied().map(printable)).chain(['\n']));
    }
}

fn hex_dump(bytes: &[u8], out: &mut String) {
    for (row, bytes) in bytes.chunks(16).enumerate() {
        let pairs = Vec::from_iter(bytes.chunks(2).map(hex::encode)).join(" ");
        let _ = writeln!(
            out,
            "    0x{:04x}:  {pairs:39}  {}",
            row * 16,
            String::from_iter(bytes.iter().copied().map(printable))
        );
    }
}

impl Lines {
    pub fn new(options: &Capture) -> Result<Self> {
        Ok(Self {
            out: RecordWriter::stdout()?,
            format: options.output,
            ascii: options.ascii,
            hex: options.hex,
            zone: TimeZone::system(),
            width: output::terminal_width(),
        })
    }

    fn text(&self, catalog: &Catalog, record: &Record) -> String {
        let Record { target, interface, direction, decoded, .. } = record;
        let time = self.zone.to_datetime(record.time).time();
        let mut line = format!("{time:.6} {target}/{interface} {direction:3} ");
        if let (Some(source), Some(destination)) = (decoded.source, decoded.destination) {
            let from = catalog.endpoint(source, decoded.source_port);
            let to = catalog.endpoint(destination, decoded.destination_port);
            let _ = write!(line, "{from} > {to} ");
        }
        let _ = write!(line, "{}", decoded.describe(|address| catalog.endpoint(address, None)));
        let mut lines = text::wrap(&text::escape(&line), self.width.unwrap_or(usize::MAX)) + "\n";
        if self.ascii {
            ascii_dump(decoded.payload, &mut lines);
        }
        if self.hex {
            hex_dump(decoded.network_bytes, &mut lines);
        }
        lines
    }
}

impl Consumer for Lines {
    fn packets(&mut self, catalog: &Catalog, batch: &Batch) -> Result<usize> {
        let json = self.format.is_data();
        for packet in batch.packets() {
            let (source_info, interface) = catalog.interface(batch.source, packet.interface)?;
            let decoded = decode(interface.link_type, packet.data, packet.wire_length as usize);
            let record = Record {
                time: Timestamp::from_nanosecond(packet.nanoseconds.into()).unwrap_or_default(),
                node: &source_info.node,
                target: &source_info.label,
                interface: &interface.name,
                direction: if packet.is_outgoing() { "out" } else { "in" },
                length: packet.wire_length,
                captured_length: packet.data.len(),
                source_name: decoded.source.and_then(|address| catalog.names.get(&address)),
                destination_name: decoded.destination.and_then(|address| catalog.names.get(&address)),
                decoded: &decoded,
                payload: (json && self.ascii).then(|| text::from_bytes(decoded.payload)),
                hex: (json && self.hex).then(|| hex::encode(packet.data)),
            };
            let line = match self.format {
                Format::Data(syntax) => syntax.line(&record)?,
                Format::Text => self.text(catalog, &record),
            };
            self.out.write(line.as_bytes())?;
        }
        Ok(batch.blocks.len())
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }

    fn finish(&mut self, _: &Catalog) -> Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::{assert_harmless, fuzz};

    use super::*;

    #[test]
    fn dumps_hold_nothing_that_a_terminal_acts_on() {
        let mut out = String::new();
        ascii_dump(b"a\x1b[2J\r\n\x9b\rb", &mut out);
        hex_dump(b"\x1b[0", &mut out);
        assert_eq!(out, format!("    a.[2J\n    ..b\n    0x0000:  {:39}  .[0\n", "1b5b 30"));
    }

    #[test]
    fn fuzz_dumps() {
        fuzz(["GET / HTTP/1.1\r\nHost: é\r\n\r\n"]).rounds(200).bytes(|payload| {
            let mut out = String::new();
            ascii_dump(payload, &mut out);
            hex_dump(payload, &mut out);
            assert_harmless(&out);
            assert!(out.lines().all(|line| line.starts_with("    ")));
        });
    }
}
