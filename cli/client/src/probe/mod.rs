//! Runs a container's probes as the kubelet would, and says what the kubelet would do about each result.

mod action;
mod by_exec;
mod explain;
mod hold;
mod pod;
mod repeat;
mod result;
mod run;
mod schedule;

pub use action::{Handler, containers};
pub use hold::{Hold, hold};
pub use nodescope_proto::probe::ProbeKind;
pub use pod::{Options, pick_pod, run_all};
pub use repeat::{Progress, repeat};
pub use result::ProbeResult;
pub use run::{PreparedProbe, ProbeRun, RunOptions, run_once};
pub use schedule::{Forecast, Phase, Settings};
