//! Turns a file tree into [`Piece`]s and back. The CLI does one, and a process in the target does the other.

mod platform;
mod receive;
mod send;

use std::{io, path::Path};

pub use nodescope_proto::v1::piece::Kind as Piece;
pub use receive::{Checksum, Receiver};
pub use send::{send_stream, send_tree};

/// Names the operation and its file.
fn failed(doing: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {doing} {}: {error}", path.display()))
}
