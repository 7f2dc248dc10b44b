//! Reads a Linux machine: /proc, cgroups, namespaces, netlink and files. Nothing here knows the names of pods, or of
//! callers.

pub mod bpf;
pub mod cgroups;
pub mod detached_io;
pub mod host;
pub mod machine;
pub mod mounts;
pub mod namespace;
#[allow(unsafe_code)]
pub mod namespace_relations;
pub mod netlink;
pub mod path_walk;
pub mod proc_handle;
pub mod proc_text;
pub mod process;
pub mod process_memory;
pub mod program;
#[allow(unsafe_code)]
pub mod readiness;
pub mod root;
pub mod users;
