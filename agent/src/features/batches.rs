//! Sends the results of an inspection in batches.

use std::{
    collections::HashSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use nodescope_proto::batch::Batch;
use prost::Message;

use super::{sink::Sink, streams::Sender};
use crate::{
    access::sessions::{record::SessionRecord, session::Session},
    error::{Error, Result},
};

const BATCH_BYTES: usize = 64 << 10;
/// A short item takes far more memory than it does on the wire.
const BATCH_ITEMS: usize = 512;
/// An empty batch after this long tells the client that the work goes on, and that the agent has not frozen.
const HEARTBEAT: Duration = Duration::from_secs(1);

struct Batches<B: Batch> {
    record: Arc<SessionRecord>,
    sender: Sender<B>,
    items: Vec<B::Item>,
    bytes: usize,
    notices: Vec<String>,
    noticed: HashSet<String>,
    first_loss: Option<String>,
    last_sent: Instant,
    /// Whether the client expects more items at once.
    is_behind: bool,
}

impl<B: Batch> Sink<B::Item> for Batches<B> {
    fn item(&mut self, item: B::Item) -> Result<()> {
        // An empty item still takes its tag and its length.
        self.bytes += item.encoded_len() + 2;
        self.items.push(item);
        if self.bytes < BATCH_BYTES && self.items.len() < BATCH_ITEMS { Ok(()) } else { self.flush() }
    }

    fn notice(&mut self, notice: String) {
        if self.noticed.insert(notice.clone()) {
            self.notices.push(notice);
        }
    }

    fn loss(&mut self, loss: String) {
        self.first_loss.get_or_insert_with(|| loss.clone());
        self.notice(loss);
    }

    fn flush(&mut self) -> Result<()> {
        self.send(self.is_behind || !self.items.is_empty())
    }

    fn caught_up(&mut self) -> Result<()> {
        self.send(false)
    }
}

impl<B: Batch> Batches<B> {
    fn send(&mut self, is_behind: bool) -> Result<()> {
        if self.sender.is_closed() {
            return Err(Error::client_gone());
        }
        let has_news = !self.items.is_empty() || !self.notices.is_empty() || is_behind != self.is_behind;
        if !has_news && self.last_sent.elapsed() < HEARTBEAT {
            return Ok(());
        }
        self.record.count_out(mem::take(&mut self.bytes));
        let mut batch = B::new(mem::take(&mut self.items), mem::take(&mut self.notices));
        if self.first_loss.is_some() {
            batch.mark_incomplete();
        }
        if is_behind {
            batch.mark_behind();
        }
        self.is_behind = is_behind;
        self.sender.blocking_send(batch)?;
        self.last_sent = Instant::now();
        Ok(())
    }
}

/// Runs `work` away from the async workers, and sends what it finds, even if it then fails.
pub async fn send<B: Batch<Item: Send>>(
    session: Arc<Session>,
    sender: Sender<B>,
    work: impl FnOnce(&mut dyn Sink<B::Item>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let record = session.record.clone();
    let relay = sender.relay_thread(move |sender| {
        let mut batches = Batches {
            record,
            sender,
            items: Vec::new(),
            bytes: 0,
            notices: Vec::new(),
            noticed: HashSet::new(),
            first_loss: None,
            last_sent: Instant::now(),
            is_behind: true,
        };
        let outcome = work(&mut batches);
        outcome.and(batches.flush())?;
        batches.first_loss.map_or(Ok(()), |loss| Err(Error::failed_precondition(loss)))
    });
    relay.await
}

/// Sends notices in a batch of their own, if there are any.
pub async fn send_notices<B: Batch>(sender: &Sender<B>, notices: Vec<String>) -> Result<()> {
    if notices.is_empty() { Ok(()) } else { sender.send(B::new(Vec::new(), notices)).await }
}
