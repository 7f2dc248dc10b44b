//! Loads the kernel programs of `agent/bpf`, and shares them among subscribers.
//!
//! They are loaded for the first subscriber and unloaded after the last. Only the agent's descriptors hold them, so
//! they cannot outlive it.

mod btf;
pub mod drop_reasons;
mod programs;
pub mod records;
pub mod redirect;
mod rules;
pub mod syscalls;
pub mod tracer;

pub use programs::{Kind, Purpose};
pub use rules::{Scope, WatchedNetwork};
