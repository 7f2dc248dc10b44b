//! Installs, upgrades and removes the agents.

mod apply;
mod bindings;
mod contents;
mod history;
mod image;
mod installer;
mod manifests;
mod objects;
mod placement;
mod push;
mod registry;
mod revisions;
mod rollout;
mod sessions;
mod uninstall;

pub use apply::{Installed, Options, install, preview};
pub use bindings::Subject;
pub use objects::kind_and_name;
pub use push::Push;
pub use uninstall::{Uninstalled, uninstall};
