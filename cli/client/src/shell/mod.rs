//! Runs a command, or an interactive shell, on a node or in a container.
//!
//! [`run`] returns a command's whole output. [`start`] gives its input and output as streams, [`run_many`] does that
//! for many targets, and [`detach`] leaves it running.
//!
//! ```no_run
//! use nodescope_client::{Client, shell, target::Target};
//!
//! # async fn example(client: &Client) -> nodescope_client::error::Result<()> {
//! let finished = shell::run(client, &Target::node("node1"), &shell::Options::command(["uname", "-r"])).await?;
//! assert_eq!(finished.exit.status, 0);
//! # Ok(())
//! # }
//! ```

pub(crate) mod by_exec;
mod detach;
mod many;
mod one;
mod options;
mod session;

pub use detach::{Detached, detach};
pub use many::{Broadcast, run_many};
pub use one::{run, start};
pub use options::Options;
pub(crate) use session::start_on;
pub use session::{Event, Exit, Finished, INPUT_CHUNK_BYTES, Input, MAX_COLLECTED_BYTES, Output};
