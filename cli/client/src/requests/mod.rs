//! Which requests fail, between whom, and how slowly: from a live capture, or from files.
//!
//! [`nodescope_traffic`] reads the packets. This gives it the packets and the names of their addresses.

mod files;
mod live;
mod read_ahead;
mod study;

pub use files::read_files;
pub use live::{Live, Options, Update, sample};
pub use nodescope_traffic::{Detail, Grouping, Item, Protocol, Report};
pub use study::{Filter, Request, Study};
