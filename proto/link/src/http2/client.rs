//! A gRPC client connection over any byte stream.

use std::{
    future::{pending, poll_fn},
    io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use h2::{
    Reason,
    client::{Connection, ResponseFuture, SendRequest},
};
use http::{Request, Response, Uri};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::{body::Body, codegen::Service};

use super::{
    FRAME_BYTES, Incoming, MAX_HEADER_BYTES, SMALL_FRAME_BUDGET, incoming, io_error, outgoing,
    read_ahead::ReadAhead,
    window::{Allowance, BytesRead, Window},
    yielding::{ReadFailure, YieldingIo},
};
use crate::tunnel::Io;

/// At first. It is what a stalled stream buffers.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// Wide enough that a stalled stream leaves room for the others.
const CONNECTION_WINDOW_BYTES: u32 = 8 * STREAM_WINDOW_BYTES;
const SEND_BUFFER_BYTES: usize = 1 << 20;

type Responder = oneshot::Sender<io::Result<Response<Incoming>>>;

/// One HTTP/2 connection. It never reconnects: a new connection needs a new handshake.
#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Bytes>,
    /// Calls run in the connection's task, so that their frames are collected between its reads.
    calls: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    read: BytesRead,
    failure: ReadFailure,
}

/// Runs the connection and all of its calls in one task.
async fn drive(
    mut connection: Connection<YieldingIo<impl Io>>,
    mut window: Window,
    mut new_calls: mpsc::UnboundedReceiver<BoxFuture<'static, ()>>,
) {
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(call) = new_calls.recv() => calls.push(call),
            Some(()) = calls.next() => {}
            bytes = poll_fn(|cx| window.poll_growth(cx)) => drop(connection.set_initial_window_size(bytes)),
            _ = &mut connection => break,
        }
    }
    drop((connection, new_calls));
    // Each call now gets what had arrived for it, and then the reason that the connection ended.
    calls.count().await;
}

async fn receive(response: ResponseFuture, read: BytesRead, mut responder: Responder) {
    let response = tokio::select! {
        response = response => response,
        () = responder.closed() => return,
    };
    match response {
        Ok(response) => {
            let (head, stream) = response.into_parts();
            let (body, pump) = incoming::split(stream, read);
            let _ = responder.send(Ok(Response::from_parts(head, body)));
            pump.run().await;
        }
        Err(error) => drop(responder.send(Err(io_error(error)))),
    }
}

async fn exchange(sender: SendRequest<Bytes>, request: Request<Body>, read: BytesRead, responder: Responder) {
    let (head, body) = request.into_parts();
    let sent = sender.ready().await.and_then(|mut sender| sender.send_request(Request::from_parts(head, ()), false));
    let (response, mut stream) = match sent {
        Ok(sent) => sent,
        Err(error) => return drop(responder.send(Err(io_error(error)))),
    };
    tokio::select! {
        // A caller that gives up drops its requests too. That must cancel the call, and not look like their end.
        biased;
        () = receive(response, read, responder) => {}
        () = outgoing::send(body, &mut stream).then(|()| pending()) => {}
    }
    stream.send_reset(Reason::CANCEL);
}

impl Channel {
    pub async fn over(io: impl Io) -> io::Result<Self> {
        let io = YieldingIo::new(ReadAhead::new(io, 2 * CONNECTION_WINDOW_BYTES as usize));
        let failure = io.failure.clone();
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .enable_push(false)
            .handshake(io)
            .await
            .map_err(io_error)?;
        let (calls, new_calls) = mpsc::unbounded_channel();
        let window = Window::new(STREAM_WINDOW_BYTES, connection.ping_pong(), shared_allowance());
        let read = window.read.clone();
        tokio::spawn(drive(connection, window, new_calls));
        Ok(Self { sender, calls, read, failure })
    }
}

/// All windows of a program grow by 256 MiB at most, however many agents it reads from.
pub fn shared_allowance() -> Allowance {
    static MEBIBYTES: Semaphore = Semaphore::const_new(256);
    let mut held = Vec::new();
    Box::new(move |bytes| MEBIBYTES.try_acquire_many(bytes >> 20).map(|permit| held.push(permit)).is_ok())
}

/// The error of the stream under a [`Channel`], if that is why a call has failed with `error`.
pub fn read_failure<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a io::Error> {
    Some(error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<Arc<io::Error>>()?)
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        // HTTP/2 needs a scheme and an authority, which generated clients leave out.
        let mut parts = Uri::from_static("http://localhost/").into_parts();
        parts.path_and_query = request.uri().path_and_query().cloned();
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
        let (responder, response) = oneshot::channel();
        let _ = self.calls.send(exchange(self.sender.clone(), request, self.read.clone(), responder).boxed());
        let closed = |_| Err(io::Error::new(io::ErrorKind::NotConnected, "the connection has closed"));
        let failure = self.failure.clone();
        let with_cause =
            move |error| failure.get().map_or(error, |cause| io::Error::new(cause.kind(), Arc::clone(cause)));
        response.map(move |response| response.unwrap_or_else(closed).map_err(with_cause)).boxed()
    }
}
