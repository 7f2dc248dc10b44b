//! Takes the identifiers and the values out of a request, so that like ones add up and nothing private is shown.

mod path;
mod sql;

use nodescope_proto::json::from_bytes;
pub use path::{path, target};
pub use sql::statement;

/// A longer route is cut.
const MAX_ROUTE_BYTES: usize = 256;

fn cut(mut text: String) -> String {
    if text.len() > MAX_ROUTE_BYTES {
        text = format!("{}…", &text[..text.floor_char_boundary(MAX_ROUTE_BYTES)]);
    }
    text
}

/// Any bytes as text of a bounded length.
pub fn shortened(bytes: &[u8]) -> String {
    cut(from_bytes(&bytes[..bytes.len().min(MAX_ROUTE_BYTES + 4)]))
}
