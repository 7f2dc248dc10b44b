//! One `Run` call.

use bytes::Bytes;
use nodescope_proto::{
    MAX_REQUEST_BYTES,
    channel::Channel,
    v1::{
        RunRequest, RunResponse, RunStart, run_request, run_response::Event, shell_service_client::ShellServiceClient,
    },
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::{
    args::SESSION_FAILED,
    error::{Error, Result, connection_lost},
    output::Stream,
};

/// The most standard input in one message.
pub const INPUT_CHUNK_BYTES: usize = 128 << 10;

pub enum Reply {
    Output(Stream, Bytes),
    Notice(String),
    Exit { status: u8, timed_out: bool },
}

pub struct Call(Streaming<RunResponse>);

/// The sending half. Keep it until the call is over: to the agent, dropping it is the end of input.
#[derive(Clone)]
pub struct Requests(mpsc::Sender<RunRequest>);

impl Requests {
    /// Waits while the command is not reading. Returns false once the call is over.
    pub async fn send(&self, event: run_request::Event) -> bool {
        self.0.send(RunRequest { event: Some(event) }).await.is_ok()
    }

    pub async fn end_input(&self) {
        self.send(run_request::Event::StdinEnd(Default::default())).await;
    }
}

impl Call {
    /// Returns once the session exists. With no `input`, the command's standard input is empty.
    pub async fn start(channel: Channel, start: RunStart, input: bool) -> Result<(Self, Requests)> {
        if start.command.iter().map(|word| word.len() + 4).sum::<usize>() > MAX_REQUEST_BYTES - 4096 {
            return Err(Error::new("the command line is longer than the limit of 1 MiB")
                .hint("pass the data on standard input"));
        }
        let (sender, queued) = mpsc::channel(2);
        let requests = Requests(sender);
        requests.send(run_request::Event::Start(start)).await;
        if !input {
            requests.end_input().await;
        }
        let mut replies = ShellServiceClient::new(channel).run(ReceiverStream::new(queued)).await?.into_inner();
        match replies.message().await?.and_then(|reply| reply.event) {
            Some(Event::Started(_)) => Ok((Self(replies), requests)),
            _ => Err(connection_lost("it ended before the session began")),
        }
    }

    /// A stream that ends before [`Reply::Exit`] is an error, never a success.
    pub async fn next(&mut self) -> Result<Reply> {
        loop {
            let reply =
                self.0.message().await?.ok_or_else(|| connection_lost("it ended before the command's status came"))?;
            return Ok(match reply.event {
                Some(Event::Stdout(bytes)) => Reply::Output(Stream::Out, bytes),
                Some(Event::Stderr(bytes)) => Reply::Output(Stream::Err, bytes),
                Some(Event::Notice(text)) => Reply::Notice(text),
                Some(Event::Exit(exit)) => {
                    Reply::Exit { status: exit.status.try_into().unwrap_or(SESSION_FAILED), timed_out: exit.timed_out }
                }
                Some(Event::Started(_)) | None => continue,
            });
        }
    }
}
