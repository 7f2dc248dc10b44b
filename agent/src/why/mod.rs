//! Evidence for `nodescope why`. This measures, and the CLI judges.

mod kernel;
mod kubelet;
pub mod node;
pub mod pod;
mod processes;
pub mod runtime;

use std::time::Duration;

/// How long a daemon may take before it is called silent. A busy one is not to be blamed.
const CHECK_DEADLINE: Duration = Duration::from_secs(2);
