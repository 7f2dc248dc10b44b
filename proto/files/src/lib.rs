//! Turns a file tree into a stream of [`Piece`]s and back, for `cp`. The CLI is one end of the stream, and a process in
//! the target is the other.

mod checksum;
mod destination;
mod platform;
mod read;
mod receive;
mod send;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod write;

use std::{io, path::Path};

pub use checksum::{Checksum, zeros};
pub use destination::own_descriptor;
pub use nodescope_proto::v1::piece::Kind as Piece;
pub use read::Sink;
pub use receive::Receiver;
pub use send::{send_bytes, send_matches, send_stream, send_tree};

/// The most data in one piece.
const DATA_BYTES: usize = 256 << 10;

/// Wraps an error as "cannot OPERATION PATH: ...".
fn error_context(operation: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {operation} {}: {error}", path.display()))
}
