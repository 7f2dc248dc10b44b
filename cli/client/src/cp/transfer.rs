//! One copy, from its connections to its summary.

use std::time::Duration;

use bytes::Bytes;
use nodescope_files::Piece;
use tokio::sync::{mpsc, oneshot};

use super::{
    endpoint::{Destination, OpenDestination, OpenSource, Source},
    gather::Gatherer,
    remote::cut_short,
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
/// What a usual umask takes from a mode.
const UMASK: u32 = 0o022;

/// A copy whose agents are connected, and which has not yet read or written anything.
pub struct Transfer {
    client: Client,
    first: OpenSource,
    first_name: Bytes,
    may_be_pattern: bool,
    /// Each is connected when its turn comes.
    others: Vec<Source>,
    destination: OpenDestination,
    /// Whether the copies lose the bits that a usual umask takes away.
    pub applies_umask: bool,
    /// Whether a folder's contents go into the destination, as if its path ended in `/.`.
    pub merges: bool,
}

/// The error of a copy that was cancelled.
pub fn interrupted() -> Error {
    Error::new("the copy was interrupted").hint("files that were not complete are left out")
}

/// Connects to the agents at the two ends of a copy. Several sources go into the destination, which is made if need be.
pub async fn connect(client: &Client, sources: Vec<Source>, destination: Destination) -> Result<Transfer> {
    let mut sources = sources.into_iter();
    let first = sources.next().ok_or_else(|| Error::new("there is nothing to copy"))?;
    Ok(Transfer {
        client: client.clone(),
        first_name: first.name(),
        may_be_pattern: first.may_be_pattern(),
        first: first.open(client).await?,
        others: sources.collect(),
        destination: destination.open(client).await?,
        applies_umask: false,
        merges: false,
    })
}

/// Passes the sources' pieces on to the destination.
struct Relay<'a, R> {
    gatherer: Gatherer,
    counter: &'a mut Counter,
    report: R,
    applies_umask: bool,
    /// The destination cannot begin before it has the tree's name.
    name: Option<oneshot::Sender<Bytes>>,
    to_destination: mpsc::Sender<Piece>,
}

impl<R: FnMut(Progress<'_>)> Relay<'_, R> {
    /// Returns false once the destination has stopped, and its own error says why.
    async fn send(&mut self, pieces: impl IntoIterator<Item = Piece>) -> bool {
        if let Some(name) = &self.gatherer.name {
            self.name.take().map(|sender| sender.send(name.clone()));
        }
        for mut piece in pieces {
            self.counter.count(&piece, &mut self.report);
            if let (Piece::File(entry) | Piece::Folder(entry), true) = (&mut piece, self.applies_umask) {
                entry.mode = entry.mode.map(|mode| mode & !UMASK);
            }
            if self.to_destination.send(piece).await.is_err() {
                return false;
            }
        }
        true
    }

    async fn relay(&mut self, source: OpenSource) -> Result<()> {
        let (sender, mut pieces) = mpsc::channel(QUEUED_PIECES);
        let forward = async move {
            while let Some(piece) = pieces.recv().await {
                let piece = self.gatherer.add(piece);
                if !self.send(piece).await {
                    break;
                }
            }
        };
        tokio::join!(source.read(sender), forward).0
    }

    /// Among several sources, one that fails does not end the copy, unless its connection was lost.
    async fn relay_all(mut self, client: &Client, first: OpenSource, name: Bytes, others: Vec<Source>) -> Result<()> {
        let is_alone = others.is_empty();
        let opening = (!is_alone).then(|| self.gatherer.expect_several()).flatten();
        self.send(opening).await;
        self.gatherer.begin_source(name);
        let mut outcome = self.relay(first).await;
        let mut others = others.into_iter();
        while !self.to_destination.is_closed() {
            if let Err(error) = outcome {
                if is_alone || error.is_passing() {
                    return Err(error);
                }
                let pieces = self.gatherer.fail_source(&error);
                self.send(pieces).await;
            }
            let Some(source) = others.next() else { break };
            self.gatherer.begin_source(source.name());
            outcome = async { self.relay(source.open(client).await?).await }.await;
        }
        let last = self.gatherer.finish();
        self.send(last).await;
        Ok(())
    }
}

impl Transfer {
    /// Copies everything. If the client is cancelled, this fails, and leaves out the files that are not complete.
    pub async fn run(self, report: impl FnMut(Progress<'_>)) -> Result<Summary> {
        let Self { client, first, first_name, others, destination, .. } = self;
        let (to_destination, pieces) = mpsc::channel(QUEUED_PIECES);
        let (name_sender, name) = oneshot::channel();
        let mut gatherer = Gatherer::default();
        gatherer.name =
            if self.merges { Some(Bytes::new()) } else { (!self.may_be_pattern).then(|| first_name.clone()) };
        let mut counter = Counter::default();
        let relay = Relay {
            gatherer,
            counter: &mut counter,
            report,
            applies_umask: self.applies_umask,
            name: Some(name_sender),
            to_destination,
        };
        let mut writing = tokio::spawn(async { destination.write(name.await.map_err(|_| cut_short())?, pieces).await });
        let outcome = tokio::select! {
            // A failed source also makes the destination fail, so its error comes first.
            biased;
            Err(error) = relay.relay_all(&client, first, first_name, others) => Err(error),
            () = client.cancellation().cancelled() => Err(interrupted()),
            outcome = &mut writing => outcome.unwrap_or_else(|panic| Err(Error::new(panic.to_string()))),
        };
        if !writing.is_finished() {
            // Its queue has closed, and it is deleting the file that it was writing.
            let _ = tokio::time::timeout(CLEANUP_TIMEOUT, writing).await;
        }
        outcome.map(|()| counter.summary)
    }
}
