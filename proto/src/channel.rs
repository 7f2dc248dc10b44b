//! A gRPC client connection over any byte stream.

use std::task::{Context, Poll};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, Uri};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::{body::Body, codegen::Service};

use crate::tunnel::Io;

/// Enough in flight for 80 MB/s on a link with a 100 ms round trip. Also the most that a stalled stream buffers.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// The HTTP/2 frame size that both ends offer.
pub const FRAME_BYTES: u32 = 256 << 10;

/// One HTTP/2 connection. It never reconnects: a new connection needs a new handshake.
#[derive(Clone)]
pub struct Channel(http2::SendRequest<Body>);

impl Channel {
    pub async fn over(io: impl Io) -> hyper::Result<Self> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            // Wide enough that a stalled stream leaves room for the others.
            .initial_connection_window_size(8 * STREAM_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .handshake(TokioIo::new(io))
            .await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        // HTTP/2 needs a scheme and an authority, which generated clients leave out.
        let mut parts = Uri::from_static("http://localhost/").into_parts();
        parts.path_and_query = request.uri().path_and_query().cloned();
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
        self.0.send_request(request).boxed()
    }
}
