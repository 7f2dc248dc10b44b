//! What the recorder learns from the kernel programs. It has a small set of its own, which stays loaded.

mod budget;
mod exits;
mod failures;
mod suspects;
mod watch;

pub use exits::Exit;
pub use watch::{Counted, Kernel};
