//! An answer in batches.

use std::{collections::HashSet, mem, sync::Arc};

use nodescope_proto::batch::Batch;
use prost::Message;

use super::{Sender, client_gone};
use crate::{
    fault::Result,
    node::Sink,
    session::{Entry, Session},
};

const BATCH_BYTES: usize = 64 << 10;
/// A short item takes far more memory than it does on the wire.
const BATCH_ITEMS: usize = 512;

struct Batches<B: Batch> {
    entry: Arc<Entry>,
    sender: Sender<B>,
    items: Vec<B::Item>,
    bytes: usize,
    notices: Vec<String>,
    noticed: HashSet<String>,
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

    fn flush(&mut self) -> Result<()> {
        if self.sender.0.is_closed() {
            return Err(client_gone());
        }
        if self.items.is_empty() && self.notices.is_empty() {
            return Ok(());
        }
        self.entry.count_out(mem::take(&mut self.bytes));
        self.sender.blocking_send(B::new(mem::take(&mut self.items), mem::take(&mut self.notices)))
    }
}

/// Runs `work` away from the async workers, and sends what it finds, even if it then fails.
pub async fn send<B: Batch<Item: Send>>(
    session: Arc<Session>,
    sender: Sender<B>,
    work: impl FnOnce(&mut dyn Sink<B::Item>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let entry = session.entry.clone();
    let relay = sender.relay_thread(move |sender| {
        let (items, notices, noticed) = Default::default();
        let mut batches = Batches { entry, sender, items, bytes: 0, notices, noticed };
        let outcome = work(&mut batches);
        outcome.and(batches.flush())
    });
    relay.await
}
