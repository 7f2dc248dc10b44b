//! Keeps the history. `docs/history-format.md` describes its files.
//!
//! The segment that is being recorded is a journal, to which each sample is appended. After ten minutes it is rewritten
//! as a file that is sorted by pod. Both are in memory first, and a writer copies them to the disk when it can.

mod catalog;
mod folder;
mod frame;
pub mod journal;
pub mod order;
pub mod reader;
mod segment;
mod state;
#[cfg(test)]
mod tests;
mod writer;

pub use state::{Settings, Store};
use writer::Writer;

/// Writes to the disk until the store is closed.
pub fn keep_writing(store: &Store) {
    let mut writer = Writer::new(store);
    loop {
        writer.catch_up();
        if !store.wait_for_change() {
            return;
        }
    }
}
