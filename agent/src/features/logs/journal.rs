//! A systemd unit's journal, through the node's own journalctl, which knows its version's files.

use std::{
    sync::mpsc::RecvTimeoutError,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nodescope_proto::{json::from_bytes, v1::LogLine};
use serde_json::Value;

use super::range::{POLL, Range};
use crate::{
    error::{Context, Error, Result},
    features::sink::Sink,
    linux::{host::Host, program, program::NodeProgram},
    memory::{MemoryBudget, MemoryUse},
};

/// What one journalctl is taken to need.
const READER_MIB: usize = 8;
const MAX_READERS: usize = MemoryUse::JournalReaders.limit_mib() / READER_MIB;
/// A unit that has shown no line by now may be misspelled.
const NO_LINES_NOTICE_AFTER: Duration = Duration::from_secs(3);

pub struct JournalEntry {
    pub line: LogLine,
    time: Timestamp,
    /// Where a later journalctl can go on from.
    cursor: Option<String>,
}

pub fn parse(line: &[u8]) -> Option<JournalEntry> {
    let entry: Value = serde_json::from_slice(line).ok()?;
    let time = Timestamp::from_microsecond(entry["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?).ok()?;
    let message = match &entry["MESSAGE"] {
        Value::String(text) => text.clone(),
        // What is not plain text comes as an array of bytes.
        other => from_bytes(&serde_json::from_value::<Vec<u8>>(other.clone()).unwrap_or_default()),
    };
    let priority = entry["PRIORITY"].as_str().and_then(|level| level.parse().ok());
    let line = LogLine { time: Some(format!("{time:.6}")), message, priority, ..Default::default() };
    Some(JournalEntry { line, time, cursor: entry["__CURSOR"].as_str().map(Into::into) })
}

fn time_option(name: &str, time: Timestamp) -> String {
    let microseconds = time.as_microsecond().max(0);
    format!("--{name}=@{}.{:06}", microseconds / 1_000_000, microseconds % 1_000_000)
}

/// Accepts `lines_left` lines without sending them, and fails at the next.
struct LineCounter<'a> {
    lines_left: usize,
    sink: &'a mut dyn Sink<LogLine>,
}

impl Sink<LogLine> for LineCounter<'_> {
    fn item(&mut self, _: LogLine) -> Result<()> {
        self.lines_left = self.lines_left.checked_sub(1).ok_or_else(|| Error::resource_exhausted("there are more"))?;
        Ok(())
    }

    fn notice(&mut self, _: String) {}

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }
}

struct Journal<'a> {
    host: &'a Host,
    journalctl: String,
    unit: &'a str,
    range: Range,
    found_some: bool,
    /// The cursor of the last entry that was read.
    cursor: Option<String>,
}

impl Journal<'_> {
    /// The options that choose the first line. Given both `--since` and `--lines`, some releases of journalctl
    /// print the first lines from that time on, not the last. So a tail is read whole, and its old lines are dropped
    /// here.
    fn start(&self) -> Vec<String> {
        match self.range.tail {
            Some(tail) => vec![format!("--lines={tail}")],
            None => {
                ["--no-tail".into()].into_iter().chain(self.range.since.map(|it| time_option("since", it))).collect()
            }
        }
    }

    /// Forgets a tail that is longer than what was written since the start time. It could reach far back in the
    /// journal.
    fn drop_needless_tail(&mut self, sink: &mut dyn Sink<LogLine>) {
        let (Some(tail @ 1..), Some(since)) = (self.range.tail, self.range.since) else { return };
        let options = ["--no-tail".into(), time_option("since", since)];
        if self.relay(&options, false, &mut LineCounter { lines_left: tail, sink }).is_ok() {
            self.range.tail = None;
        }
        self.cursor = None;
    }

    /// Passes on what one journalctl prints. Returns once it has ended, or if it follows, at the deadline.
    fn relay(&mut self, options: &[String], follow: bool, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        let unit = format!("--unit={}", self.unit);
        let mut arguments = vec!["--quiet", "--no-pager", "--all", "--output=json", "--output-fields=MESSAGE,PRIORITY"];
        arguments.push(&unit);
        arguments.extend(options.iter().map(String::as_str));
        arguments.extend(follow.then_some("--follow"));
        let journalctl = NodeProgram::start(self.host, None, &self.journalctl, &arguments).context("run journalctl")?;
        let began = Instant::now();
        let mut flushed = began;
        let mut warning = None;
        let mut is_in_long_entry = false;
        while !(follow && self.range.is_over()) {
            let line = journalctl.line(POLL);
            let is_quiet = line.is_err();
            match line {
                Ok(line) if is_in_long_entry || line.starts_with(b"{") && !line.ends_with(b"\n") => {
                    is_in_long_entry = !line.ends_with(b"\n");
                    sink.loss("some lines are lost: journalctl gave an entry that is cut or over 1 MiB".into());
                }
                Ok(line) => match parse(&line) {
                    Some(entry) => {
                        self.cursor = entry.cursor;
                        if self.range.includes(entry.time) {
                            self.found_some = true;
                            sink.item(entry.line)?;
                        }
                    }
                    // It warns of a damaged file, leaves that out, and succeeds.
                    None => {
                        let text = warning.insert(from_bytes(line.trim_ascii()));
                        sink.loss(format!("journalctl: {text}"));
                    }
                },
                // A sink gives each notice once.
                Err(RecvTimeoutError::Timeout)
                    if !self.found_some && self.range.tail != Some(0) && began.elapsed() >= NO_LINES_NOTICE_AFTER =>
                {
                    sink.notice(format!("the journal has no such lines of unit {} yet", self.unit));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    if journalctl.succeeded() && !follow {
                        return Ok(());
                    }
                    let cause = warning.unwrap_or("it ended early".into());
                    return Err(Error::failed_precondition(format!("journalctl failed: {cause}")));
                }
            }
            if flushed.elapsed() >= POLL {
                if is_quiet && follow { sink.caught_up() } else { sink.flush() }?;
                flushed = Instant::now();
            }
        }
        Ok(())
    }

    /// A journalctl that follows never says that it has caught up. So at the deadline a second one takes over,
    /// which ends once it has given all that was written by then.
    fn follow(&mut self, began: Timestamp, end: Timestamp, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        self.relay(&self.start(), true, sink)?;
        let mut options = match &self.cursor {
            Some(cursor) => vec!["--no-tail".into(), format!("--after-cursor={cursor}")],
            None => {
                // Nothing has come yet. Counted back from the deadline, a tail would leave out older lines.
                if self.range.tail != Some(0) && self.range.includes(began) {
                    self.relay(&[self.start(), vec![time_option("until", began)]].concat(), false, sink)?;
                }
                vec!["--no-tail".into(), time_option("since", began.max(self.range.since.unwrap_or(began)))]
            }
        };
        if !self.range.includes(end) {
            return Ok(());
        }
        options.push(time_option("until", end));
        self.relay(&options, false, sink)
    }
}

pub fn read(host: &Host, memory: &MemoryBudget, unit: &str, range: Range, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    if unit.is_empty() || unit.contains(char::is_control) {
        return Err(Error::invalid_argument(format!("{unit:?} is not the name of a unit")));
    }
    let journalctl = program::find(host, "journalctl")
        .ok_or_else(|| Error::not_found("the node has no journalctl").hint("read a log file with --file"))?;
    let _memory = memory.reserve(MemoryUse::JournalReaders, READER_MIB).ok_or_else(|| {
        let error =
            Error::resource_exhausted(format!("{MAX_READERS} calls are reading the journal, which is the limit"));
        error.hint("end some: see `nodescope sessions`")
    })?;
    let mut journal = Journal { host, journalctl, unit, range, found_some: false, cursor: None };
    let began = Timestamp::now();
    let length = range.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let end = length.and_then(|length| began.checked_add(length).ok()).unwrap_or(Timestamp::MAX);
    journal.drop_needless_tail(sink);
    if range.follow {
        journal.follow(began, end, sink)?;
    } else {
        journal.relay(&journal.start(), false, sink)?;
    }
    if !journal.found_some && range.tail != Some(0) {
        sink.notice(format!("the journal has no such lines of unit {unit}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With both, systemd 252 prints the oldest lines in place of the newest.
    #[test]
    fn journalctl_is_never_given_a_start_time_with_a_tail() {
        let start = |tail| {
            let range = Range { since: "2001-09-09T01:46:40.05Z".parse().ok(), tail, ..Default::default() };
            Journal { host: &Host::Here, journalctl: String::new(), unit: "", range, found_some: false, cursor: None }
                .start()
        };
        assert_eq!(start(Some(2)), ["--lines=2"]);
        assert_eq!(start(None), ["--no-tail", "--since=@1000000000.050000"]);
    }
}
