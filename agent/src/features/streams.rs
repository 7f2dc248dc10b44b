//! The messages between a feature and its client.

use std::{future::pending, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    blocking::blocking,
    error::{Error, Result},
};

/// What a client sends after its first message. An error means that the stream broke, which is not its end.
pub type Requests<T> = BoxStream<'static, Result<T>>;

/// Returns when the client says stop, or `duration_ms` after it is first polled.
pub async fn stop_requested<T>(mut requests: Requests<T>, duration_ms: u64) {
    tokio::select! {
        // A client with nothing more to say, such as grpcurl, still wants its answer.
        Some(Ok(_)) = requests.next() => {}
        () = sleep(Duration::from_millis(duration_ms)), if duration_ms > 0 => {}
        else => pending().await,
    }
}

/// The sending side of a response stream. A slow client makes `send` wait.
pub struct Sender<T>(mpsc::Sender<Result<T>>);

impl<T> Sender<T> {
    pub fn new(channel: mpsc::Sender<Result<T>>) -> Self {
        Self(channel)
    }

    /// Whether the client has gone.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn send(&self, message: T) -> Result<()> {
        self.0.send(Ok(message)).await.map_err(|_| Error::client_gone())
    }

    pub fn blocking_send(&self, message: T) -> Result<()> {
        self.0.blocking_send(Ok(message)).map_err(|_| Error::client_gone())
    }
}

impl<T: Send + 'static> Sender<T> {
    /// Passes on what `work` sends from a thread. A thread cannot be dropped, so it gets a sender of its own that
    /// closes with this future, and must not hold the session.
    pub async fn relay_thread(&self, work: impl FnOnce(Self) -> Result<()> + Send + 'static) -> Result<()> {
        let (inner, mut messages) = mpsc::channel(1);
        // What it sent before it failed still goes out.
        let working = async { Ok(blocking(move || work(Self(inner))).await) };
        let forwarding = async {
            while let Some(Ok(message)) = messages.recv().await {
                self.send(message).await?;
            }
            Result::Ok(())
        };
        tokio::try_join!(working, forwarding)?.0
    }
}
