//! Runs a command on the node or in a container.
//!
//! The agent never enters a target itself. It starts a [`keeper`], a fresh copy of this program, and
//! talks to it over a control socket. Closing that socket, on purpose or by dying, ends the session.

pub mod agent_program;
pub mod attached;
pub mod cgroup;
pub mod container;
mod container_cgroups;
pub mod destination;
pub mod detach;
#[allow(unsafe_code)]
mod device_rules;
mod enter_container;
pub mod entry;
pub mod exited;
pub mod image_command;
pub mod input;
pub mod keeper;
mod leftovers;
pub mod output;
mod pod_resolver;
pub mod purpose;
mod recorder;
pub mod recording;
mod runtime_state;
pub mod spawn;
mod stdio;
mod toolbox;
mod user;
