//! Copies files and trees between this machine, nodes and containers. Each file is verified by its checksum.
//!
//! ```no_run
//! use nodescope_client::{Client, cp, target::Target};
//!
//! # async fn example(client: &Client) -> nodescope_client::error::Result<()> {
//! let from = cp::Source::Remote(Target::node("node1").into(), "/etc/hosts".into());
//! let transfer = cp::connect(client, vec![from], cp::Destination::Local("hosts".into())).await?;
//! let summary = transfer.run(|_progress| {}).await?;
//! # Ok(())
//! # }
//! ```

mod blocking;
mod by_exec;
mod endpoint;
mod gather;
mod pack;
mod remote;
mod summary;
mod transfer;
mod unpack;

pub use endpoint::{Destination, Source};
pub use summary::{Progress, Summary};
pub use transfer::{Transfer, connect, interrupted};
