//! HTTP/2 on one connection whose caller is known.

use std::{convert::Infallible, future::pending, io, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodescope_proto::{channel::FRAME_BYTES, tunnel::Io};
use tokio_util::task::TaskTracker;

use super::router::Router;
use crate::access::{Caller, Peer, Route};

// These bound what a client can make the agent buffer.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 5 << 18;
const SEND_BUFFER_BYTES: usize = 512 << 10;
const MAX_STREAMS: u32 = 32;
/// How long a client with an expired key has to read the end of its last session.
const LAST_OUTPUT: Duration = Duration::from_secs(20);

/// The next connection. Errors, such as a lack of descriptors, pass with time.
pub async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

pub async fn serve(io: impl Io, caller: Arc<Caller>, route: Route, router: Router) {
    until_closed(io, caller, route, router).await;
    crate::heap::give_back_soon();
}

async fn until_closed(io: impl Io, caller: Arc<Caller>, route: Route, router: Router) {
    let (stopping, time_left) = (router.agent.stopping.clone(), caller.time_left());
    let sessions = TaskTracker::new();
    let peer = Arc::new(Peer { caller, route, sessions: sessions.clone() });
    let service = service_fn(move |request| router.clone().dispatch(request, peer.clone()).map(Ok::<_, Infallible>));
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .max_frame_size(FRAME_BYTES)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(io), service)
    );
    let key_expired = async {
        match time_left {
            Some(time_left) => tokio::time::sleep(time_left).await,
            None => pending().await,
        }
    };
    tokio::select! {
        _ = connection.as_mut() => return,
        () = key_expired => {}
        () = stopping.cancelled() => {}
    }
    // Running calls go on, and a client that wants new ones reconnects.
    connection.as_mut().graceful_shutdown();
    sessions.close();
    // Only sessions are checked again, so nothing else may keep the connection open.
    let unused = async {
        sessions.wait().await;
        tokio::time::sleep(LAST_OUTPUT).await;
    };
    tokio::select! {
        _ = connection => {}
        () = unused => {}
    }
}
