//! A systemd unit's journal, through the node's own journalctl, which knows its version's files.

use std::{
    sync::mpsc::RecvTimeoutError,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nodescope_proto::{json::from_bytes, v1::LogLine};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{POLL, Range};
use crate::{
    fault::{Attempt, Kind, Result},
    node::{
        Host, Sink,
        program::{self, Program},
    },
};

/// Each journalctl counts against the agent's own limit of memory.
const MAX_READERS: usize = 16;
static READERS: Semaphore = Semaphore::const_new(MAX_READERS);

/// A unit that has shown no line by now may be misspelled.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(3);

pub fn parse(line: &[u8]) -> Option<LogLine> {
    let entry: Value = serde_json::from_slice(line).ok()?;
    let time = Timestamp::from_microsecond(entry["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?).ok()?;
    let message = match &entry["MESSAGE"] {
        Value::String(text) => text.clone(),
        // What is not plain text comes as an array of bytes.
        other => from_bytes(&serde_json::from_value::<Vec<u8>>(other.clone()).unwrap_or_default()),
    };
    let priority = entry["PRIORITY"].as_str().and_then(|level| level.parse().ok());
    Some(LogLine { time: Some(format!("{time:.6}")), message, priority, ..Default::default() })
}

pub fn read(host: &Host, unit: &str, range: Range, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    if unit.is_empty() || unit.contains(char::is_control) {
        return Err(Kind::Invalid.because(format!("{unit:?} is not the name of a unit")));
    }
    let path = program::find(host, "journalctl")
        .ok_or_else(|| Kind::Unsuitable.because("the node has no journalctl").hint("read a log file with --file"))?;
    let _place = READERS.try_acquire().map_err(|_| {
        let fault = Kind::Exhausted.because(format!("{MAX_READERS} calls are reading the journal, which is the limit"));
        fault.hint("end some: see `nodescope sessions`")
    })?;
    let mut options = vec![format!("--unit={unit}")];
    options.push(range.tail.map_or("--no-tail".into(), |tail| format!("--lines={tail}")));
    options.extend(range.since.map(|since| format!("--since=@{:.3}", since.as_millisecond().max(0) as f64 / 1000.0)));
    options.extend(range.follow.then(|| "--follow".into()));
    let fixed = ["--quiet", "--no-pager", "--all", "--output=json", "--output-fields=MESSAGE,PRIORITY"];
    let arguments: Vec<_> = fixed.into_iter().chain(options.iter().map(String::as_str)).collect();
    let journalctl = Program::start(host, None, &path, &arguments).attempting("run journalctl")?;
    let (mut complaint, mut found_some, mut flushed) = (String::new(), false, Instant::now());
    let began = flushed;
    loop {
        match journalctl.line(POLL).map(|line| parse(&line).ok_or(line)) {
            Ok(Ok(line)) => {
                found_some = true;
                sink.item(line)?;
            }
            Ok(Err(line)) if line.starts_with(b"{") => sink.notice("entries of more than 1 MiB are left out".into()),
            Ok(Err(line)) => complaint = from_bytes(line.trim_ascii()),
            // A sink gives each notice once.
            Err(RecvTimeoutError::Timeout)
                if !found_some && range.tail != Some(0) && began.elapsed() >= SUSPICIOUS_SILENCE =>
            {
                sink.notice(format!("the journal has no such lines of unit {unit} yet"));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if flushed.elapsed() >= POLL {
            sink.flush()?;
            flushed = Instant::now();
        }
    }
    if !journalctl.succeeded() {
        return Err(Kind::Unsuitable.because(format!("journalctl failed: {complaint}")));
    }
    if !found_some {
        sink.notice(format!("the journal has no such lines of unit {unit}"));
    }
    Ok(())
}
