//! Joins the reading and writing of files, which block, to the rest of a copy, which does not.

use std::io;

use nodescope_files::{Piece, Sink};
use tokio::{
    sync::mpsc,
    sync::mpsc::{Receiver, Sender},
    task::spawn_blocking,
};
use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;

const BATCH_BYTES: usize = 256 << 10;
const BATCH_PIECES: usize = 1024;

/// Runs `read` on a thread that may block, and sends on the pieces that it gives.
pub async fn read_blocking(
    out: Sender<Piece>,
    read: impl FnOnce(Sink<'_>) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let reading = spawn_blocking(move || {
        let outcome = read(&mut |piece| out.blocking_send(piece).map_err(|_| io::ErrorKind::BrokenPipe.into()));
        // If the destination has stopped taking pieces, its own error says why.
        if out.is_closed() { Ok(()) } else { outcome }
    });
    Ok(reading.await.map_err(io::Error::from)??)
}

/// Gathers what comes while the last batch is being written. Waking a thread for each piece would cost more than a small file does.
async fn gather(mut pieces: Receiver<Piece>, batches: Sender<Vec<Piece>>) {
    let (mut batch, mut bytes, mut is_open) = (Vec::new(), 0, true);
    while is_open || !batch.is_empty() {
        tokio::select! {
            biased;
            room = batches.reserve(), if !batch.is_empty() => {
                let Ok(room) = room else { return };
                room.send(std::mem::take(&mut batch));
                bytes = 0;
            }
            piece = pieces.recv(), if is_open && bytes < BATCH_BYTES && batch.len() < BATCH_PIECES => {
                is_open = piece.is_some();
                bytes += piece.as_ref().map_or(0, Piece::encoded_len);
                batch.extend(piece);
            }
        }
    }
}

/// Runs `write` on a thread that may block, and gives it the pieces.
pub async fn write_blocking(
    pieces: Receiver<Piece>,
    write: impl FnOnce(&mut dyn Iterator<Item = Piece>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (batches, mut queued) = mpsc::channel(1);
    let writing = spawn_blocking(move || write(&mut std::iter::from_fn(|| queued.blocking_recv()).flatten()));
    let _gathering = AbortOnDropHandle::new(tokio::spawn(gather(pieces, batches)));
    writing.await.map_err(io::Error::from)?
}
