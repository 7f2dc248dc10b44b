//! What the nodescope CLI and agent must agree on: the gRPC API, the rights, well-known names, and masking.

pub mod batch;
pub mod dns;
mod frame;
pub mod hint;
pub mod history;
pub mod identity;
pub mod json;
pub mod mask;
pub mod names;
pub mod numbered;
pub mod probe;
pub mod quote;
pub mod right;
pub mod similar;
mod target;
pub mod units;
mod wait;

/// The gRPC API, generated from `proto/nodescope/v1` by `make generate`.
#[allow(clippy::all, clippy::unwrap_used)]
pub mod v1 {
    include!("generated/nodescope.v1.rs");
}

/// The API as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!("generated/descriptors.binpb");

/// This release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The static busybox in the agent's image, where `deploy/stage-root` puts it.
pub const AGENTS_BUSYBOX: &str = "/usr/lib/nodescope/busybox";

/// How much standard input an agent queues for a session at first.
pub const STDIN_QUEUE_BYTES: usize = 1 << 20;
/// What that can grow to over a far link.
pub const MAX_STDIN_QUEUE_BYTES: usize = 32 << 20;

/// The exit status of a command that ran out of time, as from `timeout`.
pub const TIMED_OUT: u8 = 124;

/// The exit status of a session in which nodescope itself failed, or had to end the command's work.
pub const SESSION_FAILED: u8 = 125;

/// The largest gRPC message that an agent accepts.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
