//! Starts a session's command, reports how it ended, and leaves nothing of it running.
//!
//! On a node, the agent's keeper process calls this as a library. In a container it runs as the
//! static program `nodescope-launcher`, under the container's own confinement.

mod bounds;
pub mod control;
pub mod copy;
pub mod descendants;
mod pattern;
mod program;
pub mod supervise;
#[allow(unsafe_code)]
pub mod sys;
mod terminal;
pub mod toolbox;
