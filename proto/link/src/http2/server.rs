//! The serving end of a connection.

use std::{future::poll_fn, io};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use h2::server::{Connection, SendResponse};
use http::{Request, Response};
use http_body::Body as _;
use tonic::body::Body;

use super::{
    Allowance, FRAME_BYTES, Incoming, MAX_HEADER_BYTES, SMALL_FRAME_BUDGET, Widening, incoming, io_error, outgoing,
    window::Window, yielding::YieldingIo,
};
use crate::tunnel::Io;

// These, and what the allowance adds, bound what a client can make the server buffer.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// What a stalled stream leaves of the connection's window for the others.
const SPARE_WINDOW_BYTES: u32 = 256 << 10;
const SEND_BUFFER_BYTES: usize = 512 << 10;
const MAX_STREAMS: u32 = 32;

pub struct Server<T> {
    connection: Connection<YieldingIo<T>, Bytes>,
    window: Window,
    /// One for each request whose body is still coming.
    pumps: FuturesUnordered<BoxFuture<'static, ()>>,
}

async fn respond(response: impl Future<Output = Response<Body>>, mut responder: SendResponse<Bytes>) {
    let (head, body) = tokio::select! {
        response = response => response.into_parts(),
        _ = poll_fn(|cx| responder.poll_reset(cx)) => return,
    };
    let is_empty = body.is_end_stream();
    if let Ok(mut stream) = responder.send_response(Response::from_parts(head, ()), is_empty)
        && !is_empty
    {
        outgoing::send(body, &mut stream).await;
    }
}

impl<T: Io> Server<T> {
    /// Waits for the client's preface.
    pub async fn over(io: T, allowance: Allowance) -> io::Result<Self> {
        let mut connection = h2::server::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(STREAM_WINDOW_BYTES + SPARE_WINDOW_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .max_frame_size(FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .handshake(YieldingIo::new(io))
            .await
            .map_err(io_error)?;
        let window = Window::new(STREAM_WINDOW_BYTES, connection.ping_pong(), allowance);
        Ok(Self { connection, window, pumps: FuturesUnordered::new() })
    }

    pub fn widening(&self) -> Widening {
        self.window.widening.clone()
    }

    /// Answers each request in a task of its own, until the connection closes. It may be dropped and called again.
    pub async fn serve<F>(&mut self, handler: impl Fn(Request<Incoming>) -> F)
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        loop {
            tokio::select! {
                biased;
                Some(()) = self.pumps.next() => {}
                bytes = poll_fn(|cx| self.window.poll_growth(cx)) => {
                    self.connection.set_target_window_size(bytes + SPARE_WINDOW_BYTES);
                    // This fails only if the client has not acknowledged the last size, a whole round trip later.
                    let _ = self.connection.set_initial_window_size(bytes);
                }
                request = self.connection.accept() => {
                    let Some(Ok((request, responder))) = request else { return };
                    let (head, stream) = request.into_parts();
                    let (body, pump) = incoming::split(stream, self.window.read.clone());
                    self.pumps.push(pump.run().boxed());
                    tokio::spawn(respond(handler(Request::from_parts(head, body)), responder));
                }
            }
        }
    }

    /// Tells the client to start no more calls. Those that are running go on.
    pub fn go_away(&mut self) {
        self.connection.graceful_shutdown();
    }
}
