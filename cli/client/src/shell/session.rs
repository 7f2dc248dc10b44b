//! One running command: the two halves of a `Run` call.

use std::{pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use nodescope_link::http2::Channel;
use nodescope_proto::{
    MAX_STDIN_QUEUE_BYTES, SESSION_FAILED, STDIN_QUEUE_BYTES, TIMED_OUT, v1,
    v1::{
        RunRequest, RunResponse, RunStart, WindowSize, run_request, run_response,
        shell_service_client::ShellServiceClient,
    },
};
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc},
    time::{Instant, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;

use super::options::Options;
use crate::{
    error::{Error, Result, connection_lost},
    stdio::Stream,
};

/// The most standard input in one message, and so a good size for a read.
pub const INPUT_CHUNK_BYTES: usize = 128 << 10;
/// The most that is held in memory of each of a command's outputs.
pub const MAX_COLLECTED_BYTES: usize = 16 << 20;

/// If the agent is silent for this long after the time limit, the command counts as timed out.
const TIMEOUT_GRACE: Duration = Duration::from_secs(4);

/// How a command ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// As a shell would report it.
    pub status: u8,
    /// Whether [`Options::timeout`] ended it.
    pub timed_out: bool,
}

/// What comes from a running command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Bytes that the command wrote.
    Output(Stream, Bytes),
    /// A remark of the agent's, such as that it is waiting for processes that the command left running.
    Notice(String),
    /// The last event.
    Exit(Exit),
}

/// A command that has ended, with its output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finished {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

/// The sending half. Only [`Input::end`] ends the input, so that a failure is never taken for its end.
#[derive(Clone)]
pub struct Input {
    requests: mpsc::Sender<RunRequest>,
    /// The free bytes in the agent's queue for input. Sending no more than that keeps a signal from waiting behind it.
    agent_queue_space: Arc<Semaphore>,
}

impl Input {
    pub(super) fn new(requests: mpsc::Sender<RunRequest>) -> Self {
        Self { requests, agent_queue_space: Arc::new(Semaphore::new(STDIN_QUEUE_BYTES)) }
    }

    async fn send(&self, event: run_request::Event) -> bool {
        self.requests.send(RunRequest { event: Some(event) }).await.is_ok()
    }

    /// Sends standard input, and waits while the command is not reading. Returns false once the session is over.
    pub async fn write(&self, bytes: Bytes) -> bool {
        for chunk in bytes.chunks(INPUT_CHUNK_BYTES) {
            let _ = self.agent_queue_space.acquire_many(chunk.len() as u32).await.map(SemaphorePermit::forget);
            if !self.send(run_request::Event::Stdin(bytes.slice_ref(chunk))).await {
                return false;
            }
        }
        true
    }

    /// Closes the command's standard input.
    pub async fn end(&self) {
        self.send(run_request::Event::StdinEnd(Default::default())).await;
    }

    /// Sends the command a signal, by its number on Linux.
    pub async fn signal(&self, number: u32) {
        self.send(run_request::Event::Signal(number)).await;
    }

    /// Changes the size of the command's terminal.
    pub async fn resize(&self, size: WindowSize) {
        self.send(run_request::Event::Resize(size)).await;
    }
}

/// The receiving half. Dropping it ends the command.
pub struct Output {
    replies: Pin<Box<dyn futures::Stream<Item = Result<RunResponse>> + Send + Sync>>,
    agent_queue_space: Arc<Semaphore>,
    agent_queue_bytes: usize,
    /// When the agent should end the command.
    deadline: Option<Instant>,
}

impl Output {
    pub(super) fn new(
        replies: impl futures::Stream<Item = Result<RunResponse>> + Send + Sync + 'static,
        input: &Input,
        options: &Options,
    ) -> Self {
        Self {
            replies: Box::pin(replies),
            agent_queue_space: input.agent_queue_space.clone(),
            agent_queue_bytes: STDIN_QUEUE_BYTES,
            deadline: options.timeout.filter(|limit| !limit.is_zero()).map(|limit| Instant::now() + limit),
        }
    }

    /// The next event. A stream that ends before [`Event::Exit`] is an error, never a success.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            let reply = match self.deadline {
                Some(deadline) => {
                    timeout_at(deadline.max(Instant::now()) + TIMEOUT_GRACE, self.replies.try_next()).await
                }
                None => Ok(self.replies.try_next().await),
            };
            let Ok(reply) = reply else { return Ok(Event::Exit(Exit { status: TIMED_OUT, timed_out: true })) };
            let reply = reply?.ok_or_else(|| connection_lost("it ended before the command's status came"))?;
            match reply.event {
                Some(run_response::Event::Stdout(bytes)) => return Ok(Event::Output(Stream::Out, bytes)),
                Some(run_response::Event::Stderr(bytes)) => return Ok(Event::Output(Stream::Err, bytes)),
                Some(run_response::Event::Notice(text)) => return Ok(Event::Notice(text)),
                Some(run_response::Event::Exit(exit)) => {
                    let status = exit.status.try_into().unwrap_or(SESSION_FAILED);
                    return Ok(Event::Exit(Exit { status, timed_out: exit.timed_out }));
                }
                Some(run_response::Event::StdinTaken(bytes)) => {
                    let in_flight = self.agent_queue_bytes - self.agent_queue_space.available_permits();
                    self.agent_queue_space.add_permits(in_flight.min(bytes as usize));
                }
                Some(run_response::Event::StdinQueueGrown(bytes)) => {
                    let more = (MAX_STDIN_QUEUE_BYTES - self.agent_queue_bytes).min(bytes as usize);
                    self.agent_queue_bytes += more;
                    self.agent_queue_space.add_permits(more);
                }
                Some(run_response::Event::Started(_)) | None => {}
            }
        }
    }

    /// Waits for the command's end. Returns `None` as soon as an output is over [`MAX_COLLECTED_BYTES`].
    pub async fn collect(mut self, on_notice: impl Fn(String)) -> Result<Option<Finished>> {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        while stdout.len().max(stderr.len()) <= MAX_COLLECTED_BYTES {
            match self.next().await? {
                Event::Output(Stream::Out, bytes) => stdout.extend_from_slice(&bytes),
                Event::Output(Stream::Err, bytes) => stderr.extend_from_slice(&bytes),
                Event::Notice(text) => on_notice(text),
                Event::Exit(exit) => return Ok(Some(Finished { exit, stdout, stderr })),
            }
        }
        Ok(None)
    }
}

/// Has the agent at the other end of `channel` start a command, and returns once its session exists.
pub async fn start_on(channel: Channel, target: &v1::Target, options: &Options) -> Result<(Input, Output)> {
    let start = RunStart { acknowledge_stdin: true, ..options.to_request(target)? };
    let (requests, queued) = mpsc::channel(2);
    let input = Input::new(requests);
    input.send(run_request::Event::Start(start)).await;
    // On a terminal the end of input is a Ctrl-D, which a command that gets no input should not be sent.
    if !options.stdin && options.terminal.is_none() {
        input.end().await;
    }
    let requests = ReceiverStream::new(queued).chain(stream::pending());
    let mut replies = ShellServiceClient::new(channel).run(requests).await?.into_inner();
    let Some(run_response::Event::Started(_)) = replies.message().await?.and_then(|reply| reply.event) else {
        return Err(connection_lost("it ended before the session began"));
    };
    let output = Output::new(replies.map_err(Error::from), &input, options);
    Ok((input, output))
}
