//! A body that is being received.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use bytes::{Bytes, BytesMut};
use h2::{FlowControl, RecvStream};
use http::HeaderMap;
use http_body::{Body, Frame};
use tokio::sync::oneshot;

use super::{io_error, window::BytesRead};

/// Smaller frames are copied and joined up to this size. Left as they are, each could hold on to a whole read buffer.
const JOINED_BYTES: usize = 64 << 10;

/// What has arrived and has not been read. The stream's window bounds it.
#[derive(Default)]
struct Buffered {
    chunks: VecDeque<Bytes>,
    /// The small frames that came after `chunks`.
    joined: BytesMut,
    /// The trailers if there are any, or why the stream broke.
    end: Option<io::Result<Option<HeaderMap>>>,
    reader: Option<Waker>,
}

impl Buffered {
    fn push(&mut self, data: Bytes) {
        if !self.joined.is_empty() && self.joined.len() + data.len() > JOINED_BYTES {
            self.chunks.push_back(std::mem::take(&mut self.joined).freeze());
        }
        if data.len() < JOINED_BYTES {
            self.joined.extend_from_slice(&data);
        } else {
            self.chunks.push_back(data);
        }
    }

    fn pop(&mut self) -> Option<Bytes> {
        self.chunks.pop_front().or_else(|| (!self.joined.is_empty()).then(|| std::mem::take(&mut self.joined).freeze()))
    }
}

fn lock(buffered: &Mutex<Buffered>) -> MutexGuard<'_, Buffered> {
    buffered.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The body as its reader sees it. The sender's flow-control window opens only as this is read.
pub struct Incoming {
    buffered: Arc<Mutex<Buffered>>,
    window: FlowControl,
    read: BytesRead,
    _reader_alive: oneshot::Receiver<()>,
}

/// Runs in the connection's task, and moves a body's frames out of `h2` as soon as they arrive.
pub(super) struct FramePump {
    stream: RecvStream,
    buffered: Arc<Mutex<Buffered>>,
    reader_alive: oneshot::Sender<()>,
}

pub(super) fn split(mut stream: RecvStream, read: BytesRead) -> (Incoming, FramePump) {
    let buffered = Arc::<Mutex<Buffered>>::default();
    let (reader_alive, _reader_alive) = oneshot::channel();
    let incoming = Incoming { buffered: buffered.clone(), window: stream.flow_control().clone(), read, _reader_alive };
    (incoming, FramePump { stream, buffered, reader_alive })
}

impl FramePump {
    /// Returns when the stream has ended, or the reader has gone.
    pub(super) async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.reader_alive.poll_closed(cx).is_ready() {
            return Poll::Ready(());
        }
        let mut buffered = lock(&self.buffered);
        let end = loop {
            match self.stream.poll_data(cx) {
                Poll::Ready(Some(Ok(data))) => buffered.push(data),
                Poll::Ready(Some(Err(error))) => break Poll::Ready(Err(error)),
                Poll::Ready(None) => break self.stream.poll_trailers(cx),
                Poll::Pending => break Poll::Pending,
            }
        };
        if let Some(reader) = buffered.reader.take() {
            reader.wake();
        }
        end.map(|end| buffered.end = Some(end.map_err(io_error)))
    }
}

impl Drop for FramePump {
    /// A connection that is dropped midway must not leave its readers waiting, nor look like the end of their bodies.
    fn drop(&mut self) {
        let mut buffered = lock(&self.buffered);
        buffered.end.get_or_insert_with(|| Err(io::ErrorKind::ConnectionAborted.into()));
        if let Some(reader) = buffered.reader.take() {
            reader.wake();
        }
    }
}

impl Drop for Incoming {
    /// What was never read still counts against the window of the whole connection.
    fn drop(&mut self) {
        let unread = self.window.used_capacity();
        let _ = self.window.release_capacity(unread);
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { buffered, window, read, .. } = self.get_mut();
        let mut buffered = lock(buffered);
        if let Some(data) = buffered.pop() {
            // This fails only on a stream that has closed, which needs no window.
            let _ = window.release_capacity(data.len());
            read.fetch_add(data.len() as u64, Relaxed);
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        match &mut buffered.end {
            Some(Ok(trailers)) => Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
            Some(Err(error)) => Poll::Ready(Some(Err(io::Error::new(error.kind(), error.to_string())))),
            None => {
                buffered.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}
