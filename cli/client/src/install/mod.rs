//! Installs, upgrades and removes the agents.

mod apply;
mod contents;
mod history;
mod manifests;
mod objects;
mod revisions;
mod rollout;
mod sessions;
mod uninstall;

pub use apply::{Installed, Options, install, preview};
pub use objects::kind_and_name;
pub use uninstall::{Uninstalled, uninstall};
