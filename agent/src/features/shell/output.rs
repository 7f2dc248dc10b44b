//! What a running command gives the agent: its output, and then its status.

use std::{collections::VecDeque, future::pending, io, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use nodescope_launcher::{control::Report, toolbox::LAUNCHER};
use nodescope_proto::{SESSION_FAILED, json::from_bytes};
use tokio::{
    net::unix::OwnedReadHalf,
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{
    exited::remains::Remains,
    input::Control,
    leftovers::ProcessActivity,
    stdio::{StreamEnd, Streams},
};
use crate::{
    blocking::blocking,
    error::{Context, Error, Result},
};

/// Most of what a command leaves running ends within this, and needs no notice.
const NOTICE_AFTER: Duration = Duration::from_secs(2);
/// What a command left running is ended once it has done nothing for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// The keeper needs at most this long to end a session, unless a process cannot be killed.
const ENDING_TIMEOUT: Duration = Duration::from_secs(6);
/// A container can write to the control socket.
const MAX_REPORT_BYTES: usize = 16 << 10;
/// The most reads that can be left in a stream whose writers are gone. So a writer that escaped cannot keep the session
/// open.
const MAX_LAST_READS: usize = 64;

/// How much of what a runtime says of its failure is quoted.
const MAX_QUOTED_BYTES: usize = 1000;
/// A runtime that takes longer is not waited for before the session counts as begun.
const START_PATIENCE: Duration = Duration::from_secs(5);

pub enum Event {
    /// The program was found and is running. Its first output can come before this.
    Started,
    Stdout(Bytes),
    Stderr(Bytes),
    Notice(String),
    /// Always last.
    Exit(u8),
}

/// What becomes of the processes that are still running when the command exits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leftovers {
    /// They are ended at once, and the status stays the command's.
    End,
    /// The session lasts while they work. If they have to be ended, its status is not 0.
    WaitWhileWorking,
    /// The session lasts as long as they do.
    Wait,
}

pub struct Output {
    /// Standard output and standard error, until each ends.
    streams: [Option<StreamEnd>; 2],
    reports: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    control: Control,
    interruptions: watch::Receiver<i32>,
    keeper_pid: i32,
    leftovers: Leftovers,
    /// What the leftover processes had done at the last check.
    activity: Option<ProcessActivity>,
    /// Whether output has come since that check. A writer that waits for a slow client looks idle.
    has_new_output: bool,
    has_started: bool,
    phase: Phase,
    queued: VecDeque<Event>,
    /// For a session on an exited container.
    remains: Option<Remains>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The command has exited, and processes that it started are still running.
    Lingering {
        status: u8,
        next_check: Option<Instant>,
    },
    /// The keeper is ending those processes.
    Ending {
        status: u8,
        deadline: Instant,
    },
    Over,
}

async fn readable(stream: &Option<StreamEnd>) -> io::Result<()> {
    match stream {
        Some(stream) => stream.readable().await,
        None => pending().await,
    }
}

fn output_event(stream: usize, bytes: Bytes) -> Event {
    if stream == 0 { Event::Stdout(bytes) } else { Event::Stderr(bytes) }
}

impl Output {
    pub(super) fn new(
        streams: Streams,
        reports: OwnedReadHalf,
        control: Control,
        keeper_pid: i32,
        leftovers: Leftovers,
        notices: Vec<String>,
        remains: Option<Remains>,
    ) -> Self {
        Self {
            streams: [Some(streams.stdout), streams.stderr],
            reports: LengthDelimitedCodec::builder().max_frame_length(MAX_REPORT_BYTES).new_read(reports),
            interruptions: control.interruptions(),
            control,
            keeper_pid,
            leftovers,
            activity: None,
            has_new_output: false,
            has_started: false,
            phase: Phase::Running,
            queued: notices.into_iter().map(Event::Notice).collect(),
            remains,
            scratch: Vec::new(),
        }
    }

    fn read(&mut self, index: usize) -> Result<()> {
        let Some(stream) = &self.streams[index] else { return Ok(()) };
        match stream.try_read(&mut self.scratch).context("read the command's output")? {
            Some(bytes) if bytes.is_empty() => self.streams[index] = None,
            Some(bytes) => {
                self.has_new_output = true;
                self.queued.push_back(output_event(index, bytes));
            }
            None => {}
        }
        Ok(())
    }

    fn queue_last_output(&mut self) {
        for (index, stream) in self.streams.iter().enumerate() {
            let reads = std::iter::from_fn(|| stream.as_ref()?.read_leftover(&mut self.scratch));
            self.queued.extend(reads.take(MAX_LAST_READS).map(|bytes| output_event(index, bytes)));
        }
    }

    fn finish(&mut self, status: u8) {
        self.control.hang_up();
        self.queue_last_output();
        self.queued.push_back(Event::Exit(status));
        self.phase = Phase::Over;
    }

    fn end_leftovers(&mut self, status: u8) {
        self.control.hang_up();
        self.phase = Phase::Ending { status, deadline: Instant::now() + ENDING_TIMEOUT };
    }

    fn command_exited(&mut self, status: u8) {
        // A signal from before this moment was meant for the command.
        self.interruptions.mark_unchanged();
        match self.leftovers {
            Leftovers::End => self.end_leftovers(status),
            Leftovers::Wait => self.phase = Phase::Lingering { status, next_check: None },
            Leftovers::WaitWhileWorking => {
                self.phase = Phase::Lingering { status, next_check: Some(Instant::now() + NOTICE_AFTER) };
            }
        }
    }

    async fn check_leftovers(&mut self, status: u8) -> Result<()> {
        let keeper_pid = self.keeper_pid;
        let activity = blocking(move || Ok(ProcessActivity::take(keeper_pid))).await?;
        let names = activity.names();
        match self.activity.take() {
            // They have ended just now, and the report of that is on its way.
            None if names.is_empty() => {}
            None => {
                let notice = format!("the command has exited; waiting for what it left running: {names}");
                self.queued.push_back(Event::Notice(notice));
            }
            Some(earlier) if self.has_new_output || activity.shows_work_since(&earlier, IDLE_LIMIT) => {}
            Some(_) => {
                self.queued.push_back(Event::Notice(format!(
                    "ending what the command left running, which has done nothing for {IDLE_LIMIT:?}: {names}. \
                     To leave work running, use: nodescope shell --detach"
                )));
                self.end_leftovers(if status == 0 { SESSION_FAILED } else { status });
                return Ok(());
            }
        }
        self.activity = Some(activity);
        self.has_new_output = false;
        self.phase = Phase::Lingering { status, next_check: Some(Instant::now() + IDLE_LIMIT) };
        Ok(())
    }

    /// `None` is the end of the control socket.
    fn handle_report(&mut self, report: Option<Report>) -> Result<()> {
        match (report, self.phase) {
            (Some(Report::Started), Phase::Running) => {
                self.has_started = true;
                self.queued.push_back(Event::Started);
            }
            (Some(Report::RuntimeFailed(message)), Phase::Running) if !self.has_started => {
                self.queue_last_output();
                self.phase = Phase::Over;
                let said = self.remainder().filter_map(|event| match event {
                    Event::Stdout(bytes) | Event::Stderr(bytes) => Some(bytes),
                    _ => None,
                });
                let said = from_bytes(&Vec::from_iter(said.flatten().take(MAX_QUOTED_BYTES)));
                let message = format!("{message}: {}", said.trim()).trim_end_matches([':', ' ']).to_owned();
                // The client turns to `pods/exec` for an unusable runtime, and that needs a running container.
                let error = if self.remains.is_some() { Error::failed_precondition } else { Error::runtime_unusable };
                return Err(error(message));
            }
            (Some(Report::FromToolbox(name)), _) if name == LAUNCHER => {}
            (Some(Report::FromToolbox(name)), _) => {
                self.queued
                    .push_back(Event::Notice(format!("the target has no {name:?}, so it comes from the toolbox")));
            }
            (Some(Report::Exited { status, left_nothing: true }), Phase::Running) => self.finish(status),
            (Some(Report::Exited { status, .. }), Phase::Running) => self.command_exited(status),
            (Some(Report::LeftoversEnded), Phase::Lingering { status, .. }) => self.finish(status),
            (None, Phase::Ending { status, .. }) => self.finish(status),
            (failure, Phase::Running | Phase::Lingering { .. }) => {
                // What is left is the last of the output, or the runtime's own account of the failure.
                self.queue_last_output();
                self.phase = Phase::Over;
                return Err(Error::failed_precondition(match failure {
                    Some(Report::Failed(message) | Report::RuntimeFailed(message)) => message,
                    _ => "the session's keeper process was killed".into(),
                }));
            }
            (_, Phase::Ending { .. } | Phase::Over) => {}
        }
        Ok(())
    }

    /// Events that were read before an error.
    pub fn remainder(&mut self) -> impl Iterator<Item = Event> + use<> {
        std::mem::take(&mut self.queued).into_iter()
    }

    /// Waits for one thing to happen, and queues any event that comes of it.
    async fn advance(&mut self) -> Result<()> {
        let deadline = match self.phase {
            Phase::Running => None,
            Phase::Lingering { next_check, .. } => next_check,
            Phase::Ending { deadline, .. } => Some(deadline),
            Phase::Over => return Err(Error::internal("cannot read the output of a session that has ended")),
        };
        tokio::select! {
            ready = readable(&self.streams[0]) => ready.context("wait for output").and_then(|()| self.read(0))?,
            ready = readable(&self.streams[1]) => ready.context("wait for output").and_then(|()| self.read(1))?,
            report = self.reports.next() => self.handle_report(report.and_then(|frame| serde_json::from_slice(&frame.ok()?).ok()))?,
            Ok(()) = self.interruptions.changed(), if matches!(self.phase, Phase::Lingering { .. }) => {
                let signal = u8::try_from(*self.interruptions.borrow()).ok();
                self.end_leftovers(signal.and_then(|signal| signal.checked_add(128)).unwrap_or(SESSION_FAILED));
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => match self.phase {
                Phase::Lingering { status, .. } => self.check_leftovers(status).await?,
                Phase::Ending { status, .. } => self.finish(status),
                Phase::Running | Phase::Over => {}
            },
        }
        Ok(())
    }

    /// Waits until the command has started or failed to, and takes no event. So a runtime's refusal is known while
    /// the client can still turn to another way.
    pub async fn wait_for_start(&mut self) -> Result<()> {
        let wait = async {
            while !self.has_started && matches!(self.phase, Phase::Running) && self.queued.len() < MAX_LAST_READS {
                self.advance().await?;
            }
            Ok(())
        };
        timeout(START_PATIENCE, wait).await.unwrap_or(Ok(()))
    }

    async fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.queued.pop_front() {
                return Ok(event);
            }
            self.advance().await?;
        }
    }

    pub async fn next(&mut self) -> Result<Event> {
        let event = self.next_event().await;
        if let (Some(remains), Ok(Event::Exit(_)) | Err(_)) = (&self.remains, &event) {
            remains.check().await?;
        }
        event
    }
}

impl Drop for Output {
    /// Nothing runs on once nobody waits for it.
    fn drop(&mut self) {
        self.control.hang_up();
    }
}
