//! The protocol of `pods/exec` and `pods/attach`: numbered channels in one WebSocket.
//!
//! The kube crate's client drops the reason for a refusal, takes a missing status for success, never notices a dead
//! link, and closes the whole socket at the end of input on protocol v4.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use http::header::SEC_WEBSOCKET_PROTOCOL;
use nodescope_link::tunnel::{Io, upgrade_request};
use nodescope_proto::v1::WindowSize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use super::PodRef;
use crate::{
    cluster::{Cluster, upgrade},
    error::{Error, Kind, Result},
    objects::Fields,
    stdio::Stream,
};

const V5: &str = "v5.channel.k8s.io";
const V4: &str = "v4.channel.k8s.io";
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
/// Only in v5. Its payload names the channel to close.
const CLOSE: u8 = 255;

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// The link is dead after this many intervals with nothing received.
const MISSED_PINGS: u32 = 5;
/// A server answers no ping while it waits for the command to read. Less input than this cannot be the cause.
const PIPE_BYTES: u64 = 32 << 10;

type Socket = WebSocketStream<Box<dyn Io>>;

/// The output to ask for. A terminal has no standard error, and servers refuse a request for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outputs {
    None,
    Separate,
    Terminal,
}

pub struct Request<'a> {
    pub pod: &'a PodRef,
    pub container: &'a str,
    /// `None` attaches to the container's own process.
    pub command: Option<&'a [String]>,
    pub stdin: bool,
    pub outputs: Outputs,
}

fn percent_encoded(word: &str) -> String {
    let encode = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    word.bytes().map(encode).collect()
}

impl Request<'_> {
    fn subresource(&self) -> &'static str {
        if self.command.is_some() { "exec" } else { "attach" }
    }

    fn uri(&self) -> String {
        let outputs = match self.outputs {
            Outputs::None => "",
            Outputs::Separate => "&stdout=true&stderr=true",
            Outputs::Terminal => "&stdout=true&tty=true",
        };
        let words = self.command.into_iter().flatten().map(|word| format!("&command={}", percent_encoded(word)));
        let path = self.pod.path();
        let words = words.collect::<String>();
        format!("{path}/{}?container={}&stdin={}{outputs}{words}", self.subresource(), self.container, self.stdin)
    }

    pub async fn open(&self, cluster: &Cluster) -> Result<(Input, Output)> {
        let request = upgrade_request(&self.uri()).header(SEC_WEBSOCKET_PROTOCOL, format!("{V5}, {V4}"));
        let (io, protocol) = upgrade(cluster, request).await.map_err(|error| match error.kind {
            Kind::Forbidden => error.hint(format!("ask for get and create on pods/{}", self.subresource())),
            _ => error,
        })?;
        Ok(over(io, protocol.is_some_and(|protocol| protocol == V5)).await)
    }
}

async fn over(io: Box<dyn Io>, can_end_input: bool) -> (Input, Output) {
    let (sink, stream) = WebSocketStream::from_raw_socket(io, Role::Client, None).await.split();
    let (queue, queued) = mpsc::channel(2);
    let sent = Arc::<AtomicU64>::default();
    tokio::spawn(write(sink, queued, sent.clone()));
    (Input { queue, can_end_input }, Output { stream, sent, acknowledged: 0 })
}

/// Each ping carries the count of bytes sent before it, so that its answer says how far the server has read.
async fn write(mut sink: SplitSink<Socket, Message>, mut queued: mpsc::Receiver<Bytes>, sent: Arc<AtomicU64>) {
    let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            bytes = queued.recv() => {
                let Some(bytes) = bytes else { break };
                sent.fetch_add(bytes.len() as u64, Relaxed);
                Message::Binary(bytes)
            }
            _ = pings.tick() => Message::Ping(sent.load(Relaxed).to_be_bytes().to_vec().into()),
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
    let _ = sink.close().await;
}

/// The standard input and the terminal size of a command that is reached through the API server.
pub struct Input {
    queue: mpsc::Sender<Bytes>,
    can_end_input: bool,
}

impl Input {
    async fn send(&self, channel: u8, bytes: &[u8]) -> bool {
        self.queue.send([&[channel], bytes].concat().into()).await.is_ok()
    }

    /// Waits while the command is not reading. Returns false once the connection is over.
    pub async fn write(&self, bytes: &[u8]) -> bool {
        self.send(STDIN, bytes).await
    }

    /// Tells the command's terminal its new size.
    pub async fn resize(&self, size: WindowSize) {
        self.send(RESIZE, json!({"Width": size.columns, "Height": size.rows}).to_string().as_bytes()).await;
    }

    /// Closes the command's input. That fails on a server whose protocol has no such message.
    pub async fn end(&self) -> Result<()> {
        if !self.can_end_input {
            return Err(Error::new(format!(
                "the server speaks only {V4}, which cannot tell a command that input has ended"
            ))
            .hint("give --no-stdin, or install the agent"));
        }
        self.send(CLOSE, &[STDIN]).await;
        Ok(())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Output(Stream, Bytes),
    /// After attach, this is 0 whatever the container's status.
    Exit(u8),
}

pub struct Output {
    stream: SplitStream<Socket>,
    sent: Arc<AtomicU64>,
    acknowledged: u64,
}

fn exit_status(status: &[u8]) -> Result<u8> {
    let status: Value = serde_json::from_slice(status).map_err(|_| Error::new(String::from_utf8_lossy(status)))?;
    if status["status"] == "Success" {
        return Ok(0);
    }
    let code = status["details"]["causes"].items().iter().find(|cause| cause["reason"] == "ExitCode");
    code.and_then(|cause| cause["message"].text().parse().ok()).ok_or_else(|| Error::new(status["message"].text()))
}

impl Output {
    /// A connection that ends before [`Reply::Exit`] is an error, never a success.
    pub async fn next(&mut self) -> Result<Reply> {
        let lost = |cause: &str| {
            Error::new(format!("the connection ended before the command's status came: {cause}"))
                .kind(Kind::NoApiServer)
        };
        let mut missed = 0;
        loop {
            let Ok(message) = timeout(PING_INTERVAL, self.stream.next()).await else {
                missed += u32::from(self.sent.load(Relaxed).saturating_sub(self.acknowledged) < PIPE_BYTES);
                if missed >= MISSED_PINGS {
                    return Err(lost("the server has stopped answering"));
                }
                continue;
            };
            missed = 0;
            match message.transpose().map_err(|error| lost(&error.to_string()))? {
                Some(Message::Binary(mut bytes)) if bytes.len() > 1 => match bytes.get_u8() {
                    STDOUT => return Ok(Reply::Output(Stream::Out, bytes)),
                    STDERR => return Ok(Reply::Output(Stream::Err, bytes)),
                    STATUS => return exit_status(&bytes).map(Reply::Exit),
                    _ => {}
                },
                Some(Message::Pong(mut count)) => self.acknowledged = count.try_get_u64().unwrap_or(self.acknowledged),
                Some(Message::Close(_)) | None => return Err(lost("the server closed it")),
                Some(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    async fn connected(v5: bool) -> (Input, Output, WebSocketStream<tokio::io::DuplexStream>) {
        let (near, far) = tokio::io::duplex(4096);
        let (input, output) = over(Box::new(near), v5).await;
        (input, output, WebSocketStream::from_raw_socket(far, Role::Server, None).await)
    }

    #[test]
    fn a_terminal_is_never_asked_for_with_stderr() {
        let pod = PodRef { namespace: "n".into(), name: "p".into(), uid: String::new() };
        let command = ["a b&tty=é".to_owned()];
        let uri = |outputs| Request { pod: &pod, container: "c", command: Some(&command), stdin: true, outputs }.uri();
        let query = "container=c&stdin=true&stdout=true&tty=true&command=a%20b%26tty%3D%C3%A9";
        assert_eq!(uri(Outputs::Terminal), format!("/api/v1/namespaces/n/pods/p/exec?{query}"));
        assert!(uri(Outputs::Separate).contains("stderr=true") && !uri(Outputs::Separate).contains("tty="));
    }

    #[tokio::test]
    async fn on_v5_output_and_status_follow_the_end_of_input() {
        let (input, mut output, mut server) = connected(true).await;
        input.end().await.unwrap();
        assert_eq!(server.next().await.unwrap().unwrap(), Message::binary(&b"\xff\0"[..]));
        let status = b"\x03{\"details\": {\"causes\": [{\"reason\": \"ExitCode\", \"message\": \"7\"}]}}";
        for message in [&b"\x01"[..], b"\x02late", status] {
            server.send(Message::binary(message)).await.unwrap();
        }
        assert_eq!(output.next().await.unwrap(), Reply::Output(Stream::Err, "late".into()));
        assert_eq!(output.next().await.unwrap(), Reply::Exit(7));
    }

    #[tokio::test]
    async fn on_v4_the_end_of_input_is_a_failure() {
        let (input, _output, _server) = connected(false).await;
        assert!(input.end().await.unwrap_err().message.contains(V4));
    }

    #[tokio::test]
    async fn a_missing_status_is_a_failure() {
        let (_input, mut output, mut server) = connected(true).await;
        server.close(None).await.unwrap();
        assert!(output.next().await.unwrap_err().message.contains("before the command's status"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_is_noticed_unless_input_holds_it_up() {
        let (_input, mut output, _server) = connected(true).await;
        let silent = timeout(Duration::from_secs(30), output.next()).await;
        assert!(silent.unwrap().unwrap_err().message.contains("stopped answering"));
        let (input, mut output, _server) = connected(true).await;
        input.write(&[0; 1 << 20]).await;
        assert!(timeout(Duration::from_secs(600), output.next()).await.is_err());
    }

    #[test]
    fn fuzz_replies() {
        let frame = |message: &str| [&[0x82, message.len() as u8], message.as_bytes()].concat();
        let failure = "\x03{\"message\":\"no\",\"details\":{\"causes\":[{\"reason\":\"ExitCode\",\"message\":\"7\"}]}}";
        let samples = [failure, "\x03{\"status\":\"Success\"}"]
            .map(|status| [frame("\x01out"), b"\x8a\0".into(), frame(status)].concat());
        fuzz(samples).rounds(300).bytes(|bytes| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            let io = tokio::io::join(std::io::Cursor::new(bytes.to_vec()), tokio::io::sink());
            let (_input, mut output) = runtime.block_on(over(Box::new(io), true));
            let mut replies = std::iter::from_fn(|| runtime.block_on(output.next()).ok());
            if replies.any(|reply| reply == Reply::Exit(0)) {
                assert!(["Success", "ExitCode"].iter().any(|word| String::from_utf8_lossy(bytes).contains(word)));
            }
        });
    }
}
