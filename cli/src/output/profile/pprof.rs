//! The format of `go tool pprof`: its `profile.proto`, gzipped.

use std::{collections::HashMap, io, io::Write};

use flate2::{Compression, write::GzEncoder};
use nodescope_client::profile::Profile;
use nodescope_proto::json::word;
use prost::Message;

use super::headline;

// Of each message, the fields that are written. Text is an index into `strings`, and an id is never 0.

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanoseconds: i64,
    #[prost(uint64, tag = "10")]
    duration_nanoseconds: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// This keeps pprof from looking for names in a file of that path on the user's machine.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

fn convert(profile: &Profile) -> Pprof {
    let mut strings = vec![String::new()];
    let mut indexes = HashMap::from([(String::new(), 0)]);
    let mut text = |text: &str| {
        *indexes.entry(text.into()).or_insert_with(|| {
            strings.push(text.into());
            strings.len() as u64 - 1
        })
    };
    let time = ValueType { kind: text(if profile.off_cpu { "off_cpu" } else { "cpu" }), unit: text("nanoseconds") };
    let period = 1_000_000_000 / u64::from(profile.frequency.max(1));
    let mut pprof = Pprof {
        sample_types: vec![ValueType { kind: text("samples"), unit: text("count") }, time],
        time_nanoseconds: profile.started.as_nanosecond().try_into().unwrap_or(0),
        duration_nanoseconds: profile.duration.as_nanos() as u64,
        period_type: Some(time),
        period,
        comments: vec![text(&headline(profile))],
        ..Default::default()
    };
    let mut mappings = HashMap::new();
    for (id, frame) in (1..).zip(&profile.frames) {
        let (file, build_id) = (text(frame.module()), text(frame.build_id()));
        let mapping = *mappings.entry((file, build_id)).or_insert_with(|| {
            pprof.mappings.push(Mapping { id: pprof.mappings.len() as u64 + 1, file, build_id, has_functions: true });
            pprof.mappings.len() as u64
        });
        pprof.functions.push(Function { id, name: text(&frame.name()), file: text(frame.file()) });
        pprof.locations.push(Location { id, mapping, lines: vec![Line { function: id, line: frame.line() }] });
    }
    for stack in &profile.stacks {
        let program = &profile.programs[stack.program as usize];
        let owner = program.owner.clone().unwrap_or_default();
        let reason = if profile.off_cpu { word(stack.reason()) } else { String::new() };
        let labels = [
            ("node", program.node.as_str()),
            ("namespace", &owner.namespace),
            ("pod", &owner.pod),
            ("container", &owner.container),
            ("service", program.service.as_deref().unwrap_or_default()),
            ("command", &program.command),
            ("reason", &reason),
            ("stack", if stack.cut { "cut" } else { "" }),
        ];
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
        pprof.samples.push(Sample {
            locations: stack.frames.iter().map(|frame| u64::from(*frame) + 1).collect(),
            values: vec![stack.count, stack.count.saturating_mul(period)],
            labels: labels.map(|(key, value)| Label { key: text(key), text: text(value) }).collect(),
        });
    }
    Pprof { strings, ..pprof }
}

pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&convert(profile).encode_to_vec())?;
    gzip.finish().map(drop)
}
