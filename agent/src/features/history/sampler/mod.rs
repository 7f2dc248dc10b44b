//! Takes one sample of the node, its pods, containers, processes and volumes. It needs no kernel program, and may block.

mod cgroups;
mod processes;
mod sample;
mod totals;
mod volumes;

pub use sample::{NodeFacts, Sampler};
