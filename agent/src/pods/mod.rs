//! Names the node's pods and containers, living and dead, and limits a call to its own pod.
//! Nothing here knows of callers or of the API server.

pub mod container_config;
pub mod container_status;
pub mod container_tree;
pub mod cri;
pub mod environments;
pub mod image;
pub mod index;
pub mod inventory;
pub mod kubelet_files;
mod listing;
mod name_history;
pub mod namespaces;
pub mod network;
pub mod node;
mod sandbox;
#[cfg(test)]
mod tests;
pub mod view;
