//! Lets the first call follow the handshake's last message, without a round trip for the agent's verdict between them.
//!
//! An agent serves nothing to a caller that it refuses. So after a refusal, and only then, the same bytes can be sent
//! again on a new connection.

use std::{
    io,
    io::IoSlice,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use nodescope_link::{handshake::receive_admission, tunnel::Io};
use nodescope_proto::v1::Admission;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::mpsc,
};

use crate::error::{Error, Result};

/// What the caller has written before the verdict. HTTP/2 sends at most 64 KiB of data until it hears from the agent.
pub struct EarlyBytes {
    queued: mpsc::UnboundedReceiver<Vec<u8>>,
    sent: Vec<u8>,
}

async fn send(io: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    io.write_all(bytes).await?;
    io.flush().await
}

impl EarlyBytes {
    /// Sends them as they come, until the verdict does.
    pub async fn send_until_verdict(&mut self, stream: &mut impl Io) -> io::Result<Admission> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut admission = pin!(receive_admission(&mut reader));
        loop {
            tokio::select! {
                biased;
                Some(bytes) = self.queued.recv() => {
                    self.sent.extend(&bytes);
                    // An agent that has refused may have closed already. Reading tells.
                    let _ = send(&mut writer, &bytes).await;
                }
                admission = &mut admission => return admission,
            }
        }
    }

    /// Sends those that are left, and takes no more. A `new_connection` gets all of them.
    pub async fn finish(mut self, stream: &mut impl Io, new_connection: bool) -> io::Result<()> {
        self.queued.close();
        let mut bytes = if new_connection { self.sent } else { Vec::new() };
        while let Some(more) = self.queued.recv().await {
            bytes.extend(more);
        }
        if bytes.is_empty() { Ok(()) } else { send(stream, &bytes).await }
    }
}

enum State {
    Waiting(BoxFuture<'static, Result<Box<dyn Io>>>),
    Open(Box<dyn Io>),
    Failed(Error),
}

/// A stream to an agent that is verified, and has yet to admit the caller. One task must both read and write it.
pub struct EarlyStream {
    state: State,
    queue: mpsc::UnboundedSender<Vec<u8>>,
}

impl EarlyStream {
    /// `settle` gives the admitted stream, once it has passed the early bytes on.
    pub fn new<F>(settle: impl FnOnce(EarlyBytes) -> F) -> Self
    where
        F: Future<Output = Result<Box<dyn Io>>> + Send + 'static,
    {
        let (queue, queued) = mpsc::unbounded_channel();
        Self { state: State::Waiting(settle(EarlyBytes { queued, sent: Vec::new() }).boxed()), queue }
    }

    /// The stream, if the caller has been admitted by now.
    fn open(&mut self, cx: &mut Context<'_>) -> Option<Pin<&mut Box<dyn Io>>> {
        if let State::Waiting(settled) = &mut self.state
            && let Poll::Ready(outcome) = settled.poll_unpin(cx)
        {
            self.state = outcome.map_or_else(State::Failed, State::Open);
            // This may be a write, and the reader has to look again too.
            cx.waker().wake_by_ref();
        }
        if let State::Open(stream) = &mut self.state { Some(Pin::new(stream)) } else { None }
    }
}

impl AsyncRead for EarlyStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(stream) = self.open(cx) {
            return stream.poll_read(cx, buffer);
        }
        let State::Failed(error) = &self.state else { return Poll::Pending };
        Poll::Ready(Err(io::Error::other(error.clone())))
    }
}

impl AsyncWrite for EarlyStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// A failure is left for the reader to report, since only that keeps its hint.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(stream) = self.open(cx) {
            return stream.poll_write_vectored(cx, slices);
        }
        let bytes = Vec::from_iter(slices.iter().flat_map(|slice| slice.iter().copied()));
        let length = bytes.len();
        match (self.queue.send(bytes), &self.state) {
            (Err(_), State::Waiting(_)) => Poll::Pending,
            _ => Poll::Ready(Ok(length)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(cx).map_or(Poll::Ready(Ok(())), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.open(cx).map_or(Poll::Ready(Ok(())), |stream| stream.poll_shutdown(cx))
    }
}
