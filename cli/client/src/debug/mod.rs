//! Adds an ephemeral container to a pod, makes a copy of a pod, or starts a pod on a node, and joins the user to it.
//!
//! Objects are built as JSON, so that a copy keeps the fields that are newer than this program.
//!
//! ```no_run
//! use nodescope_client::{Client, debug, debug::{DebugTarget, DryRun}, target::TargetName};
//!
//! # async fn example(client: &Client) -> nodescope_client::error::Result<()> {
//! let options = debug::Options { copy_to: Some("web-debug".into()), ..Default::default() };
//! let target = DebugTarget::resolve(client, &TargetName::Pod("web".into()), None, &options).await?;
//! let copy = debug::preview(client, &target, &options, DryRun::Server).await?;
//! # Ok(())
//! # }
//! ```

mod attach;
mod builder;
mod busybox;
mod console;
mod custom;
mod debugger;
mod inherit;
mod keep_alive;
mod lease;
mod options;
mod preflight;
mod profile;
mod program;
mod running;
mod sharing;
mod target;
mod trial;

use builder::PodBuilder;
pub use console::Console;
pub use custom::PartialContainer;
use debugger::Debugger;
pub use debugger::DryRun;
pub use options::{DEFAULT_IMAGE, Options, Stdio, Streams};
pub use profile::Profile;
use serde_json::Value;
pub use target::DebugTarget;

pub use crate::pods::remote_command::Input as ApiInput;
use crate::{client::Client, error::Result};

async fn with_debugger<T>(
    client: &Client,
    target: &DebugTarget,
    options: &Options,
    output_is_terminal: bool,
    work: impl AsyncFnOnce(Debugger<'_>) -> Result<T>,
) -> Result<T> {
    options.validate()?;
    let agents = client.agents().await?;
    let cluster = &agents.cluster;
    let (user, other_system) = tokio::join!(cluster.user_name(), target.other_system(cluster));
    let builder = PodBuilder {
        options,
        target,
        other_system: other_system.as_deref(),
        namespace: &cluster.namespace,
        user: &user,
        trial: None,
    };
    work(Debugger {
        agents,
        notices: client.notices(),
        cancellation: client.cancellation(),
        builder,
        output_is_terminal,
    })
    .await
}

/// The pod as [`run`] would leave it, but with the command as the container's main process. This changes nothing.
pub async fn preview(client: &Client, target: &DebugTarget, options: &Options, dry_run: DryRun) -> Result<Value> {
    with_debugger(client, target, options, false, async |debugger| debugger.preview(dry_run).await).await
}

/// Creates the debug container, or joins one that is running. Returns the command's exit status if [`Stdio::attach`]
/// is set, and otherwise 0.
///
/// Cancelling the client gives up the wait for the container to start. Once the user is joined, `console` decides
/// when the session ends.
pub async fn run(client: &Client, target: &DebugTarget, options: &Options, console: &impl Console) -> Result<u8> {
    with_debugger(client, target, options, console.output_is_terminal(), async |debugger| debugger.run(console).await)
        .await
}
