//! From bytes, however they were saved, to records.

mod brackets;
mod decode;
mod split;
mod window;
mod yaml;

use std::io::{self, Read};

pub use split::split;
pub use window::Window;

/// The answer to a collection delete of 5,000 pods is about 50 MB.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// The schema of a large custom resource nests about 60 deep.
pub const MAX_DEPTH: usize = 1000;

/// Rotation by copy and truncation leaves as many zeros as the log had bytes, which is 100 MB by default.
const MAX_ZERO_BYTES: usize = 512 << 20;

/// A piece of the input.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    /// A JSON object whose brackets and quotes balance.
    Json(&'a [u8]),
    /// The start of a JSON object that breaks off.
    Cut(&'a [u8]),
    /// A line that does not start as a JSON object.
    Text(&'a [u8]),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20)]
    TooLong,
    #[error("a record nests deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it has more than the limit of {} MiB of zero bytes: take them out with tr -d '\\0'", MAX_ZERO_BYTES >> 20)]
    Zeros,
}

/// Hands each record to `take`. Returns whether the input was whole: false if its compression broke off.
pub fn records(input: impl Read, take: &mut dyn FnMut(Record<'_>) -> Result<(), Fault>) -> Result<bool, Fault> {
    let mut window = Window::over(decode::text(input)?);
    while window.unread().len() < yaml::SNIFF_BYTES && window.fill()? {}
    if yaml::is_yaml(window.unread()) { yaml::split(&mut window, take) } else { split(&mut window, take) }?;
    Ok(!window.damaged)
}
