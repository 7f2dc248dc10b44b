//! A container's log, from the files that the runtime writes under /var/log/pods.

use std::{fs, sync::Arc};

use jiff::Timestamp;
use nodescope_proto::v1::{LogLine, Owner, PodTarget};
use serde::Deserialize;

use super::{
    follow,
    kubelet_folder::{KubeletFolder, names_in, runs},
    lines::{Format, MAX_PIECE_BYTES, Piece, cut_point, line_of},
    range::Range,
    segment::{Segment, with_io_timeout},
    tail,
    watcher::Watcher,
};
use crate::{
    error::{Context, Error, Result},
    features::sink::Sink,
    linux::{
        cgroups::{pod_ids::PodIds, tree},
        host::Host,
    },
    pods::kubelet_files,
};

const STREAMS: [&str; 2] = ["stdout", "stderr"];

/// One line of the file. A runtime splits a long line of the container's into several.
struct Part {
    time: Timestamp,
    stream: usize,
    text: Vec<u8>,
    ends_line: bool,
}

/// `TIME STREAM P|F TEXT`, or Docker's JSON.
fn parse(line: &[u8]) -> Option<Part> {
    #[derive(Deserialize)]
    struct Docker {
        log: String,
        stream: String,
        time: Timestamp,
    }
    let index = |name: &[u8]| STREAMS.iter().position(|stream| stream.as_bytes() == name);
    if line.starts_with(b"{") {
        let Docker { log, stream, time } = serde_json::from_slice(line).ok()?;
        let text = log.strip_suffix('\n').unwrap_or(&log).into();
        return Some(Part { time, stream: index(stream.as_bytes())?, text, ends_line: log.ends_with('\n') });
    }
    let mut fields = line.splitn(4, |&byte| byte == b' ');
    let time = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let stream = index(fields.next()?)?;
    let ends_line = !fields.next()?.starts_with(b"P");
    Some(Part { time, stream, text: fields.next().unwrap_or_default().into(), ends_line })
}

/// Whether the file's line that starts with `head` is the last part of a line that the container wrote.
fn ends_entry(head: &[u8]) -> bool {
    head.starts_with(b"{") || head.split(|&byte| byte == b' ').nth(2).is_none_or(|flags| !flags.starts_with(b"P"))
}

/// What the container has written of a line on one stream.
#[derive(Default)]
struct Unfinished {
    /// `None` between lines.
    began: Option<Timestamp>,
    text: Vec<u8>,
}

/// Joins the runtime's parts into the container's lines.
#[derive(Default)]
struct LineJoiner {
    owner: Owner,
    range: Range,
    unfinished: [Unfinished; 2],
    /// The start of the present line of the file, with no text. `None` if it is torn.
    header: Option<Part>,
    /// The time of the latest part, which stands for that of a torn line.
    latest: Option<Timestamp>,
    /// The log has ended, so what is still unfinished has no newline.
    has_ended: bool,
}

impl LineJoiner {
    fn send(&mut self, stream: usize, ends_line: bool, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        let Unfinished { began, text } = &mut self.unfinished[stream];
        let Some(time) = *began else { return Ok(()) };
        let length = if ends_line { text.len() } else { cut_point(text) };
        let line = line_of(&text[..length], &text[..length]);
        text.drain(..length);
        if ends_line {
            *began = None;
        }
        if !self.range.includes(time) {
            return Ok(());
        }
        sink.item(LogLine {
            time: Some(time.to_string()),
            stream: Some(STREAMS[stream].into()),
            owner: Some(self.owner.clone()),
            partial: !ends_line,
            unterminated: self.has_ended,
            ..line
        })
    }
}

impl Format for LineJoiner {
    fn piece(&mut self, piece: Piece, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        if piece.is_before_tail {
            return Ok(());
        }
        if piece.starts_line {
            self.header = parse(piece.bytes);
        }
        let Some(part) = &mut self.header else {
            // A full disk or a crash leaves torn lines, which may still be of use.
            if self.latest.is_some_and(|time| !self.range.includes(time)) {
                return Ok(());
            }
            let owner = Some(self.owner.clone());
            return sink.item(LogLine { owner, partial: !piece.ends_line, ..line_of(piece.bytes, piece.bytes) });
        };
        self.latest = Some(part.time);
        let stream = part.stream;
        let ends_line = part.ends_line && piece.ends_line;
        let Unfinished { began, text } = &mut self.unfinished[stream];
        began.get_or_insert(part.time);
        if piece.starts_line {
            text.append(&mut part.text);
        } else {
            text.extend(piece.bytes);
        }
        if ends_line || text.len() >= MAX_PIECE_BYTES { self.send(stream, ends_line, sink) } else { Ok(()) }
    }

    fn finish(&mut self, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        self.has_ended = true;
        (0..STREAMS.len()).try_for_each(|stream| self.send(stream, true, sink))
    }
}

/// The container's log folder, and whose it is.
fn locate(host: &Host, target: &PodTarget) -> Result<(String, Owner)> {
    let inventory = kubelet_files::inventory(host)?;
    let modified = |pod: &&crate::pods::inventory::Pod| {
        fs::metadata(host.path(pod.log_folder())).and_then(|metadata| metadata.modified()).ok()
    };
    let pod = inventory.matching(target).unwrap_or_default().into_iter().max_by_key(modified);
    let pod = pod.ok_or_else(|| Error::not_found("the node has no logs of that pod"))?;
    let started = names_in(host, &pod.log_folder()).context("list the pod's logs")?;
    let container = match (&target.container, &started[..]) {
        (named, [only]) if named.is_empty() => only.clone(),
        (named, all) if all.contains(named) => named.clone(),
        (_, []) => return Err(Error::not_found("none of its containers has started, so it has no log")),
        (_, all) => {
            let error = Error::not_found("the node has no log of that container");
            return Err(error.hint(format!("the containers that have started: {}", all.join(", "))));
        }
    };
    let namespace = pod.namespace.clone();
    let name = pod.name.clone();
    let pod_uid = pod.uid.clone();
    Ok((
        format!("{}/{container}", pod.log_folder()),
        Owner { namespace, pod: name, pod_uid, container, ..Default::default() },
    ))
}

struct OpenedLog {
    owner: Owner,
    folder: KubeletFolder,
    segments: Vec<Arc<Segment>>,
    has_ended: bool,
}

fn open(host: Host, target: &PodTarget, previous: bool, follow: bool) -> Result<OpenedLog> {
    let (path, owner) = locate(&host, target)?;
    let mut pod_cgroups = if follow { tree::pod_cgroups(&host, None) } else { Default::default() };
    let pod_cgroup = pod_cgroups.remove(&PodIds::of_pod(&owner.pod_uid));
    // On a node that shows no pod's cgroup, a missing one says nothing.
    let has_ended = pod_cgroup.is_none() && !pod_cgroups.is_empty();
    let names = names_in(&host, &path).context("list the container's logs")?;
    let run = runs(&names).into_iter().nth_back(previous.into()).ok_or_else(|| {
        if previous {
            Error::not_found("the node has no log of an earlier run")
                .hint("a run that has just ended is read without --previous")
        } else {
            Error::not_found("the container has not started, so it has no log")
        }
    })?;
    let mut folder = KubeletFolder::new(host, path, run, pod_cgroup).context("open the node's root")?;
    let segments = folder.open_run().and_then(|files| files.into_iter().map(Segment::existing).collect());
    let segments: Vec<_> = segments.context("open the log")?;
    if segments.is_empty() {
        return Err(Error::not_found("the log of that run has been removed"));
    }
    Ok(OpenedLog { owner, folder, segments, has_ended })
}

pub fn read(host: &Host, target: &PodTarget, previous: bool, range: Range, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    let host = host.clone();
    let target = target.clone();
    let opened = with_io_timeout("/var/log/pods", move || Ok(open(host, &target, previous, range.follow)));
    let OpenedLog { owner, folder, mut segments, has_ended } = opened.context("open the log")??;
    let range = Range { follow: range.follow && !previous && !has_ended, ..range };
    let watcher = Watcher::start(&segments, folder, range)?;
    let tail_offset = tail::start(&mut segments, range.tail, ends_entry, sink)?;
    follow::read(segments, tail_offset, watcher, &mut LineJoiner { owner, range, ..Default::default() }, sink)
}
