//! The analyzer on made-up packets. `tests/e2e/requests` has real servers, beside tshark.

mod connections;
mod files;
mod lookups;
mod protocols;
mod reassembly;
mod scripts;
mod tables;
mod wire;
