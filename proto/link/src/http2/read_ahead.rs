//! Keeps reading a connection while a write to it waits.
//!
//! `h2` reads nothing while a ping or an acknowledgement waits to be sent. With data flowing both ways, both ends can
//! be in that state at once, and then each waits for the other for good. It is enough that the client reads on.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const BYTES_PER_READ: usize = 64 << 10;

pub struct ReadAhead<T> {
    io: T,
    ahead: BytesMut,
    max_bytes: usize,
    /// How the stream ended after the bytes in `ahead`, if it has.
    end: Option<io::Result<()>>,
}

impl<T: AsyncRead + Unpin> ReadAhead<T> {
    /// `max_bytes` must be more than flow control lets the other end send.
    pub fn new(io: T, max_bytes: usize) -> Self {
        Self { io, ahead: BytesMut::new(), max_bytes, end: None }
    }

    fn read_if_pending<R>(&mut self, cx: &mut Context<'_>, write: Poll<R>) -> Poll<R> {
        while write.is_pending() && self.end.is_none() && self.ahead.len() < self.max_bytes {
            self.ahead.reserve(BYTES_PER_READ);
            let Poll::Ready(read) = pin!(self.io.read_buf(&mut self.ahead)).poll(cx) else { break };
            if !matches!(read, Ok(1..)) {
                self.end = Some(read.map(drop));
            }
            // `h2` may be waiting to read this, and the stream will not announce it again.
            cx.waker().wake_by_ref();
        }
        write
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return match self.end.take() {
                Some(end) => Poll::Ready(end),
                None => Pin::new(&mut self.io).poll_read(cx, buffer),
            };
        }
        let count = self.ahead.len().min(buffer.remaining());
        buffer.put_slice(&self.ahead[..count]);
        self.ahead.advance(count);
        if self.ahead.is_empty() && self.ahead.try_reclaim(4 * BYTES_PER_READ) {
            // A buffer that has grown is given back, since a session may idle for hours.
            self.ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ReadAhead<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.read_if_pending(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.io).poll_write_vectored(cx, slices);
        self.read_if_pending(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.io).poll_flush(cx);
        self.read_if_pending(cx, flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
