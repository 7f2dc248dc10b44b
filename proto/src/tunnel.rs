//! A byte stream inside a WebSocket, which is the one kind of upgrade that every gateway passes on.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use http::{Request, header};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        handshake::{client::generate_key, server},
        protocol::{Role, WebSocketConfig},
    },
};

const HEARTBEAT: Duration = Duration::from_secs(4);
/// The link is dead after this many heartbeats with nothing received: 20 to 24 seconds.
/// Counting beats, not time, keeps a process that was itself paused from blaming the link.
const MISSED_HEARTBEATS: u32 = 5;
const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// The subprotocol of `pods/portforward`.
pub const PORT_FORWARD_PROTOCOL: &str = "v4.channel.k8s.io";

/// Any byte stream that a tunnel or gRPC can run over.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// What a client asks of an agent in the path of its upgrade request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Normal,
    /// The agent's signing request was not found, so it should check whether to make a new one.
    RenewKey,
}

impl Opening {
    pub fn path(self) -> &'static str {
        match self {
            Self::Normal => "/tunnel",
            Self::RenewKey => "/tunnel/renew",
        }
    }
}

/// A WebSocket upgrade request for `uri`.
pub fn upgrade_request(uri: &str) -> http::request::Builder {
    Request::get(uri)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, generate_key())
}

enum Framing {
    /// To an agent. Both ends send an empty message as a heartbeat: a gateway might answer a ping by itself.
    Agent { heartbeat: Interval, missed: u32, flushing: bool },
    /// To a runtime's port forwarder. Each message starts with its channel: 0 for data, 1 for errors.
    /// Each channel starts with the two bytes of the port's number.
    PortForward { port_bytes_left: [usize; 2] },
}

/// A byte stream carried in binary WebSocket messages.
pub struct Tunnel<S> {
    socket: WebSocketStream<S>,
    framing: Framing,
    unread: Bytes,
}

fn config() -> Option<WebSocketConfig> {
    let limit = Some(MAX_MESSAGE_BYTES + 1);
    Some(WebSocketConfig::default().read_buffer_size(64 << 10).max_message_size(limit).max_frame_size(limit))
}

fn io_error(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}

impl<S: Io> Tunnel<S> {
    fn with_heartbeat(socket: WebSocketStream<S>) -> Self {
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { socket, framing: Framing::Agent { heartbeat, missed: 0, flushing: false }, unread: Bytes::new() }
    }

    /// The client's end of a connection to an agent that is already upgraded.
    pub async fn upgraded(io: S) -> Self {
        Self::with_heartbeat(WebSocketStream::from_raw_socket(io, Role::Client, config()).await)
    }

    /// The client's end of an upgraded `pods/portforward` connection.
    pub async fn port_forward(io: S) -> Self {
        let socket = WebSocketStream::from_raw_socket(io, Role::Client, config()).await;
        Self { socket, framing: Framing::PortForward { port_bytes_left: [2, 2] }, unread: Bytes::new() }
    }

    /// Upgrades a plain connection to an agent's port.
    pub async fn open(io: S, opening: Opening) -> io::Result<Self> {
        let url = format!("ws://nodescope{}", opening.path());
        let (socket, _) = tokio_tungstenite::client_async_with_config(url, io, config()).await.map_err(io_error)?;
        Ok(Self::with_heartbeat(socket))
    }

    /// The agent's end.
    pub async fn accept(io: S) -> io::Result<(Self, Opening)> {
        let mut opening = Opening::Normal;
        #[allow(clippy::result_large_err)] // tungstenite fixes the callback's type
        let note_path = |request: &server::Request, response| {
            if request.uri().path() == Opening::RenewKey.path() {
                opening = Opening::RenewKey;
            }
            Ok(response)
        };
        let socket =
            tokio_tungstenite::accept_hdr_async_with_config(io, note_path, config()).await.map_err(io_error)?;
        Ok((Self::with_heartbeat(socket), opening))
    }

    /// Sends heartbeats that are due, and fails once the peer has been silent for too long.
    fn keep_alive(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let Framing::Agent { heartbeat, missed, flushing } = &mut self.framing else { return Ok(()) };
        while heartbeat.poll_tick(cx).is_ready() {
            *missed += 1;
            // A socket that is not ready has data on its way, which serves as well.
            if self.socket.poll_ready_unpin(cx).map_err(io_error)?.is_ready() {
                self.socket.start_send_unpin(Message::Binary(Bytes::new())).map_err(io_error)?;
                *flushing = true;
            }
        }
        if *flushing {
            *flushing = self.socket.poll_flush_unpin(cx).map_err(io_error)?.is_pending();
        }
        if *missed > MISSED_HEARTBEATS {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "nothing was heard from the other end for 20 seconds"));
        }
        Ok(())
    }

    fn receive(&mut self, mut payload: Bytes) -> io::Result<()> {
        match &mut self.framing {
            Framing::Agent { missed, .. } => *missed = 0,
            Framing::PortForward { port_bytes_left } => {
                let Ok(channel) = payload.try_get_u8() else { return Ok(()) };
                let left = port_bytes_left.get_mut(usize::from(channel));
                let left = left.ok_or_else(|| io::Error::other("the port forwarder used an unknown channel"))?;
                let skipped = payload.len().min(*left);
                payload.advance(skipped);
                *left -= skipped;
                if channel == 1 && !payload.is_empty() {
                    return Err(io::Error::other(String::from_utf8_lossy(&payload).into_owned()));
                }
            }
        }
        self.unread = payload;
        Ok(())
    }
}

impl<S: Io> AsyncRead for Tunnel<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.keep_alive(cx)?;
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(io_error)? {
                Some(Message::Binary(payload)) => self.receive(payload)?,
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl<S: Io> AsyncWrite for Tunnel<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.keep_alive(cx)?;
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io_error)?;
        let length = parts.iter().map(|part| part.len()).sum::<usize>().min(MAX_MESSAGE_BYTES);
        let mut message = Vec::with_capacity(length + 1);
        if matches!(self.framing, Framing::PortForward { .. }) {
            message.push(0);
        }
        let end = message.len() + length;
        for part in parts {
            message.extend_from_slice(&part[..part.len().min(end - message.len())]);
        }
        self.socket.start_send_unpin(Message::Binary(message.into())).map_err(io_error)?;
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.keep_alive(cx)?;
        self.socket.poll_flush_unpin(cx).map_err(io_error)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.keep_alive(cx)?;
        self.socket.poll_close_unpin(cx).map_err(io_error)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    async fn pair(opening: Opening) -> (Tunnel<DuplexStream>, (Tunnel<DuplexStream>, Opening)) {
        let (near, far) = duplex(4096);
        tokio::try_join!(Tunnel::open(near, opening), Tunnel::accept(far)).unwrap()
    }

    #[tokio::test]
    async fn carries_more_than_one_message_holds() {
        let (mut client, (mut agent, opening)) = pair(Opening::RenewKey).await;
        assert_eq!(opening, Opening::RenewKey);
        let sent: Vec<u8> = (0..3 * MAX_MESSAGE_BYTES).map(|i| (i % 251) as u8).collect();
        let mut received = vec![0; sent.len()];
        let write = async { client.write_all(&sent).await.and(client.flush().await) };
        tokio::try_join!(write, agent.read_exact(&mut received)).unwrap();
        assert!(sent == received);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_is_noticed_within_30_seconds() {
        let (mut client, _frozen_agent) = pair(Opening::Normal).await;
        let start = Instant::now();
        assert_eq!(client.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!((20..30).contains(&start.elapsed().as_secs()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_link_stays_up() {
        let (mut client, (mut agent, _)) = pair(Opening::Normal).await;
        let idle = async { tokio::try_join!(client.read_u8(), agent.read_u8()) };
        assert!(tokio::time::timeout(Duration::from_secs(600), idle).await.is_err());
    }

    #[tokio::test]
    async fn port_forwarding_strips_the_port_and_reports_the_error_channel() {
        let (near, far) = duplex(4096);
        let mut client = Tunnel::port_forward(near).await;
        let mut runtime = WebSocketStream::from_raw_socket(far, Role::Server, None).await;
        for message in [&b"\0\x0a\x28"[..], b"\x01\x0a\x28", b"\0hi", b"\x01connection refused"] {
            runtime.send(Message::binary(message)).await.unwrap();
        }
        assert_eq!(client.read_u16().await.unwrap().to_be_bytes(), *b"hi");
        assert_eq!(client.read_u8().await.unwrap_err().to_string(), "connection refused");
    }
}
