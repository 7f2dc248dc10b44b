//! The agent's hold on a running command: its input, and its output followed by its status.

use std::{collections::VecDeque, future::pending, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use nodescope_launcher::control::{self, Order, Report};
use tokio::{
    net::unix::{OwnedReadHalf, OwnedWriteHalf},
    time::{Instant, sleep_until},
};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    sync::CancellationToken,
};

use super::stdio::{End, Streams};
use crate::fault::{Attempt, Kind, Result};

/// After the command has exited, what it left in the background is ended once it has been silent this long.
const QUIET: Duration = Duration::from_secs(2);
/// The keeper needs at most this long to end a session, unless a process cannot be killed.
const ENDING: Duration = Duration::from_secs(6);
/// A container can write to the control socket.
const MAX_REPORT_BYTES: usize = 16 << 10;
/// The most reads that can be left in a stream whose writers are gone. One that escaped cannot hold the session.
const MAX_LEFTOVER_READS: usize = 64;
const CTRL_D: u8 = 4;

pub enum Event {
    /// Only for a bare program.
    Started,
    Stdout(Bytes),
    Stderr(Bytes),
    Notice(String),
    /// Always last.
    Exit(u8),
}

pub struct Input {
    stdin: Option<End>,
    terminal: Option<End>,
    at_line_start: bool,
    keeper_gone: CancellationToken,
    control: Control,
}

#[derive(Clone)]
pub struct Control(Arc<OwnedWriteHalf>);

pub struct Output {
    /// Standard output and standard error, until each ends.
    streams: [Option<End>; 2],
    /// Whether what the command leaves in the background ends with it.
    ends_at_once: bool,
    reports: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    control: Control,
    phase: Phase,
    queued: VecDeque<Event>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The command has exited, and processes that it started may still write.
    Lingering {
        status: u8,
    },
    /// The keeper is ending those processes.
    Ending {
        status: u8,
        deadline: Instant,
    },
    Over,
}

pub fn split(
    streams: Streams,
    reports: OwnedReadHalf,
    orders: Arc<OwnedWriteHalf>,
    keeper_gone: CancellationToken,
    notice: Option<String>,
    bare: bool,
) -> (Input, Output) {
    let (control, terminal) = (Control(orders), streams.stderr.is_none());
    let input = Input {
        terminal: terminal.then(|| streams.stdin.clone()),
        stdin: Some(streams.stdin),
        at_line_start: true,
        keeper_gone,
        control: control.clone(),
    };
    let output = Output {
        streams: [Some(streams.stdout), streams.stderr],
        ends_at_once: terminal || bare,
        reports: LengthDelimitedCodec::builder().max_frame_length(MAX_REPORT_BYTES).new_read(reports),
        control,
        phase: Phase::Running,
        queued: notice.map(Event::Notice).into_iter().collect(),
        scratch: Vec::new(),
    };
    (input, output)
}

impl Control {
    pub fn signal(&self, number: i32) {
        // A few bytes are written whole or not at all, and a supervisor that is not reading is past caring.
        let _ = control::encode(&Order::Signal(number)).and_then(|order| self.0.try_write(&order));
    }

    /// Has every process of the session ended.
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown((*self.0).as_ref(), rustix::net::Shutdown::Write);
    }
}

impl Input {
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Input for a command that no longer reads is discarded, as a closed pipe would.
    pub async fn write(&mut self, bytes: &[u8]) {
        self.at_line_start = bytes.last().map_or(self.at_line_start, |last| b"\r\n".contains(last));
        if let Some(stdin) = &self.stdin
            && stdin.write_all(bytes).await.is_err()
        {
            self.stdin = None;
        }
    }

    pub async fn close(&mut self) {
        if self.terminal.is_some() {
            // In mid-line, the first Ctrl-D only passes the line on.
            self.write(if self.at_line_start { &[CTRL_D] } else { &[CTRL_D, CTRL_D] }).await;
        }
        self.stdin = None;
    }

    /// Lets the command see the end of its input as soon as the session is cut.
    pub fn end_when_dropped(&mut self) {
        self.keeper_gone = CancellationToken::new();
        self.keeper_gone.cancel();
    }

    pub fn terminal(&self) -> Option<End> {
        self.terminal.clone()
    }
}

impl Drop for Input {
    /// Holds standard input open until the command is gone, or it would take input that was cut short for all of it.
    fn drop(&mut self) {
        let (stdin, keeper_gone) = (self.stdin.take(), self.keeper_gone.clone());
        tokio::spawn(async move {
            keeper_gone.cancelled().await;
            drop(stdin);
        });
    }
}

async fn readable(stream: &Option<End>) -> io::Result<()> {
    match stream {
        Some(stream) => stream.readable().await,
        None => pending().await,
    }
}

fn output_event(stream: usize, bytes: Bytes) -> Event {
    if stream == 0 { Event::Stdout(bytes) } else { Event::Stderr(bytes) }
}

impl Output {
    fn read(&mut self, index: usize) -> Result<()> {
        let Some(stream) = &self.streams[index] else { return Ok(()) };
        match stream.try_read(&mut self.scratch).attempting("read the command's output")? {
            Some(bytes) if bytes.is_empty() => self.streams[index] = None,
            Some(bytes) => self.queued.push_back(output_event(index, bytes)),
            None => {}
        }
        Ok(())
    }

    fn queue_leftovers(&mut self) {
        for (index, stream) in self.streams.iter().enumerate() {
            let reads = std::iter::from_fn(|| stream.as_ref()?.read_leftover(&mut self.scratch));
            self.queued.extend(reads.take(MAX_LEFTOVER_READS).map(|bytes| output_event(index, bytes)));
        }
    }

    fn finish(&mut self, status: u8) {
        self.control.hang_up();
        self.queue_leftovers();
        self.queued.push_back(Event::Exit(status));
        self.phase = Phase::Over;
    }

    fn end_the_rest(&mut self, status: u8) {
        self.control.hang_up();
        self.phase = Phase::Ending { status, deadline: Instant::now() + ENDING };
    }

    fn hear(&mut self, report: Option<Report>) -> Result<()> {
        match (report, self.phase) {
            (Some(Report::Started), Phase::Running) => self.queued.push_back(Event::Started),
            (Some(Report::FromToolbox(name)), _) => {
                self.queued
                    .push_back(Event::Notice(format!("the target has no {name:?}, so it comes from the toolbox")));
            }
            (Some(Report::Exited { status, alone: true }), Phase::Running) => self.finish(status),
            (Some(Report::Exited { status, .. }), Phase::Running) if self.ends_at_once => self.end_the_rest(status),
            (Some(Report::Exited { status, .. }), Phase::Running) => self.phase = Phase::Lingering { status },
            (None, Phase::Lingering { status } | Phase::Ending { status, .. }) => self.finish(status),
            (failure, Phase::Running) => {
                // What is left is the last of the output, or the runtime's own account of the failure.
                self.queue_leftovers();
                self.phase = Phase::Over;
                return Err(Kind::Unsuitable.because(match failure {
                    Some(Report::Failed(message)) => message,
                    _ => "the session's keeper process was killed".into(),
                }));
            }
            _ => {}
        }
        Ok(())
    }

    /// Events that were read before an error.
    pub fn remainder(&mut self) -> impl Iterator<Item = Event> + use<> {
        std::mem::take(&mut self.queued).into_iter()
    }

    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.queued.pop_front() {
                return Ok(event);
            }
            let deadline = match self.phase {
                Phase::Running => None,
                Phase::Lingering { .. } if self.streams.iter().all(Option::is_none) => Some(Instant::now()),
                // Counted from here, so that time spent waiting for a slow client is not taken for silence.
                Phase::Lingering { .. } => Some(Instant::now() + QUIET),
                Phase::Ending { deadline, .. } => Some(deadline),
                Phase::Over => return Err(Kind::System.because("the session is over")),
            };
            tokio::select! {
                ready = readable(&self.streams[0]) => ready.attempting("wait for output").and_then(|()| self.read(0))?,
                ready = readable(&self.streams[1]) => ready.attempting("wait for output").and_then(|()| self.read(1))?,
                report = self.reports.next() => self.hear(report.and_then(|frame| serde_json::from_slice(&frame.ok()?).ok()))?,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => match self.phase {
                    Phase::Lingering { status } => {
                        if self.streams.iter().any(Option::is_some) {
                            self.queued.push_back(Event::Notice("ending what the command left in the background".into()));
                        }
                        self.end_the_rest(status);
                    }
                    Phase::Ending { status, .. } => self.finish(status),
                    Phase::Running | Phase::Over => {}
                },
            }
        }
    }
}
