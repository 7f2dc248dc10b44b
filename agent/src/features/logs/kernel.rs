//! The kernel's ring buffer, with the pod named on each OOM kill.

use std::{
    collections::VecDeque,
    fs::File,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    thread,
};

use jiff::{SignedDuration, Timestamp};
use nodescope_proto::{
    json::from_bytes,
    v1::{LogLine, Owner},
};

use super::range::Range;
use crate::{
    error::{Context, Result},
    features::sink::Sink,
    linux::{cgroups::pod_ids::PodIds, host::Host},
};

/// Starts the kernel's report of an OOM kill. Other lines can start with a process's name, but a name has at most 15
/// bytes and so cannot imitate this.
pub const OOM_REPORT: &str = "oom-kill:constraint=";

/// Turns records into lines. The kernel names an OOM victim's cgroup on one line, and its death on a later one.
pub struct KmsgParser<F> {
    pub boot: Timestamp,
    pub name: F,
    /// The pod of the kill that is being reported.
    pub victim: Option<Owner>,
}

/// The kernel writes each byte that is not printable ASCII as `\xNN`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([&[byte], rest.as_bytes()].concat()),
            None => bytes.extend([b"\\x", piece.as_bytes()].concat()),
        }
    }
    from_bytes(&bytes)
}

impl<F: FnMut(&PodIds) -> Owner> KmsgParser<F> {
    fn owner(&mut self, message: &str) -> Option<Owner> {
        if message.starts_with(OOM_REPORT) {
            let cgroup = message.split_once(",task_memcg=").and_then(|(_, rest)| rest.split(',').next());
            self.victim = cgroup.and_then(PodIds::of_path).map(|pod_ids| (self.name)(&pod_ids));
            return self.victim.clone();
        }
        // With `memory.oom.group`, the rest of the victim's container is killed next.
        let group = message.strip_suffix(" are going to be killed due to memory.oom.group set");
        if let Some(cgroup) = group.and_then(|rest| rest.strip_prefix("Tasks in ")) {
            return PodIds::of_path(cgroup).map(|pod_ids| (self.name)(&pod_ids));
        }
        // Only the first of a burst of kills gets a report, so a new one must not inherit the last one's pod.
        if message.contains(" invoked oom-killer") {
            self.victim = None;
        }
        message.contains(": Killed process ").then(|| self.victim.take()).flatten()
    }

    /// Reads `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT`.
    pub fn line(&mut self, record: &str) -> Option<(Timestamp, LogLine)> {
        let (header, text) = record.lines().next()?.split_once(';')?;
        let mut header = header.split(',');
        let priority: u32 = header.next()?.parse().ok()?;
        let time = self.boot.checked_add(SignedDuration::from_micros(header.nth(1)?.parse().ok()?)).ok()?;
        // Programs can write here too, but not under the kernel's own facility, 0.
        let owner = if priority < 8 { self.owner(text) } else { None };
        let message = unescape(text);
        let priority = Some(priority & 7);
        Some((time, LogLine { time: Some(format!("{time:.6}")), message, priority, owner, ..Default::default() }))
    }
}

/// The most that the kernel puts in one record.
const RECORD_BYTES: usize = 8192;

fn open(host: &Host) -> Result<File> {
    let device = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(host.path("/dev/kmsg"));
    device.context("open /dev/kmsg")
}

fn sequence_number(record: &[u8]) -> Option<u64> {
    str::from_utf8(record.split(|&byte| byte == b',').nth(1)?).ok()?.parse().ok()
}

/// The number of the newest record. Their times cannot mark an end, since the kernel's clock drifts from the node's.
fn newest_sequence_number(host: &Host) -> Result<u64> {
    let mut device = open(host)?;
    let mut record = [0; RECORD_BYTES];
    let mut newest = 0;
    loop {
        match device.read(&mut record) {
            Ok(length @ 1..) => newest = sequence_number(&record[..length]).unwrap_or(newest),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error).context("read /dev/kmsg"),
            _ => return Ok(newest),
        }
    }
}

pub fn read(host: &Host, range: Range, name: impl FnMut(&PodIds) -> Owner, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    let mut device = open(host)?;
    let mut reader = KmsgParser { boot: Timestamp::now() - crate::linux::process::uptime(), name, victim: None };
    let mut record = [0; RECORD_BYTES];
    let mut tail = range.tail.map(|length| (length, VecDeque::new()));
    let mut last_wanted = None;
    loop {
        if last_wanted.is_none() && range.is_over() {
            last_wanted = Some(newest_sequence_number(host)?);
        }
        match device.read(&mut record) {
            Ok(length @ 1..) if last_wanted.is_none() || sequence_number(&record[..length]) <= last_wanted => {
                let line = reader.line(&String::from_utf8_lossy(&record[..length]));
                let Some((_, line)) = line.filter(|(time, _)| range.includes(*time)) else { continue };
                let Some((length, lines)) = &mut tail else {
                    sink.item(line)?;
                    continue;
                };
                lines.push_back(line);
                lines.drain(..lines.len().saturating_sub(*length));
            }
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                reader.victim = None;
                sink.loss("some lines are lost: the kernel overwrote them before they were read".into());
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error).context("read /dev/kmsg"),
            _ => {
                tail.take().into_iter().flat_map(|(_, lines)| lines).try_for_each(|line| sink.item(line))?;
                if !range.follow || last_wanted.is_some() {
                    return Ok(());
                }
                sink.caught_up()?;
                thread::sleep(range.pause());
            }
        }
    }
}
