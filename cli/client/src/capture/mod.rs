//! Packets from pods and nodes, merged by time.
//!
//! A [`Capture`] makes one call for each target, to that target's agent. It follows a workload's new pods, and a pod's
//! new network.

mod batch;
mod call;
mod filter_check;
mod interfaces;
mod session;
mod source;

pub use crate::address_names::{AddressSampler, Name, Names};
pub use batch::{Batch, ENHANCED_PACKET, ETHERNET, INTERFACE_FIELD, Packet};
pub use interfaces::{Interface, interfaces};
pub use session::{Capture, Event, Options};
