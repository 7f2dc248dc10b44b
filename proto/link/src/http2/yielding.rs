//! Makes a connection's task yield after a fixed number of bytes, so that it collects the frames which `h2` has parsed
//! before it reads more.

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

/// The most that is read between two yields.
pub const BYTES_PER_YIELD: usize = 64 << 10;

/// Why reading has failed. `h2` keeps only an error's text.
pub type ReadFailure = Arc<OnceLock<Arc<io::Error>>>;

pub struct YieldingIo<T> {
    io: Take<T>,
    pub failure: ReadFailure,
}

impl<T: AsyncRead + Unpin> YieldingIo<T> {
    pub fn new(io: T) -> Self {
        Self { io: io.take(BYTES_PER_YIELD as u64), failure: ReadFailure::default() }
    }

    fn inner(&mut self) -> Pin<&mut T> {
        Pin::new(self.io.get_mut())
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for YieldingIo<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.io.limit() == 0 {
            self.io.set_limit(BYTES_PER_YIELD as u64);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut self.io).poll_read(cx, buffer).map_err(|error| {
            let copy = io::Error::new(error.kind(), error.to_string());
            let _ = self.failure.set(error.into());
            copy
        })
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for YieldingIo<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.inner().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_shutdown(cx)
    }
}
