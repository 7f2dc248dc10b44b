//! Takes one sample of the node, its pods, containers, processes and volumes. It needs no kernel program, and may block.

mod cgroups;
mod everything;
mod processes;
mod totals;
mod volumes;

pub use everything::{NodeFacts, Sampler};
