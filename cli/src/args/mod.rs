//! The flags and the kinds of value that several commands share.

mod files;
mod globals;
mod list;
pub mod manifests;
pub mod switches;
mod targets;
mod values;
pub mod words;

pub use files::FileFlags;
pub use globals::Globals;
pub use list::ListFlags;
pub use targets::{Targets, TargetsAllOrClaim, TargetsOrAll, TargetsOrClaim};
pub use values::{duration, moment, positive, selector};
