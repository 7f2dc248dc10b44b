//! What the kernel tells: the names of its functions, why a thread sleeps, and what only a BPF program can read.

mod object;
pub mod python_frames;
pub mod reasons;
pub mod symbols;
pub mod threads;
