//! One copy, from its connections to its summary.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    endpoint::{Destination, OpenDestination, OpenSource, Source},
    summary::{Counter, Progress, Summary},
};
use crate::{
    client::Client,
    error::{Error, Result},
};

/// With pieces of 256 KiB, this bounds what a copy holds in memory.
const QUEUED_PIECES: usize = 32;
/// How long the destination has to delete a file that is not complete.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A copy whose agents are connected, and which has not yet read or written anything.
pub struct Transfer {
    source: OpenSource,
    source_name: Bytes,
    destination: OpenDestination,
    cancellation: CancellationToken,
}

/// The error of a copy that was cancelled.
pub fn interrupted() -> Error {
    Error::new("the copy was interrupted").hint("files that were not complete are left out")
}

/// Connects to the agents at the two ends of a copy.
pub async fn connect(client: &Client, source: Source, destination: Destination) -> Result<Transfer> {
    Ok(Transfer {
        source_name: source.name(),
        source: source.open(client).await?,
        destination: destination.open(client).await?,
        cancellation: client.cancellation().clone(),
    })
}

impl Transfer {
    /// Copies everything. If the client is cancelled, this fails, and leaves out the files that are not complete.
    pub async fn run(self, mut report: impl FnMut(Progress<'_>)) -> Result<Summary> {
        let (source_sender, mut from_source) = mpsc::channel(QUEUED_PIECES);
        let (to_destination, destination_receiver) = mpsc::channel(QUEUED_PIECES);
        let mut counter = Counter::default();
        let forward = async {
            // Owned here, so that the destination's queue closes when this ends.
            let to_destination = to_destination;
            while let Some(piece) = from_source.recv().await {
                counter.count(&piece, &mut report);
                if to_destination.send(piece).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let mut writing = tokio::spawn(self.destination.write(self.source_name, destination_receiver));
        let outcome = tokio::select! {
            // A failed source also makes the destination fail, so its error comes first.
            biased;
            Err(error) = async { tokio::try_join!(self.source.read(source_sender), forward) } => Err(error),
            () = self.cancellation.cancelled() => Err(interrupted()),
            outcome = &mut writing => outcome.unwrap_or_else(|panic| Err(Error::new(panic.to_string()))),
        };
        if !writing.is_finished() {
            // Its queue has closed, and it is deleting the file that it was writing.
            let _ = tokio::time::timeout(CLEANUP_TIMEOUT, writing).await;
        }
        outcome.map(|()| counter.summary)
    }
}
