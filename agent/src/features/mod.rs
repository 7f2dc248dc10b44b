//! The work of each call. A feature takes a checked session and a request, and sends messages. It knows nothing of
//! gRPC.

mod arguments;
pub mod audit_log;
pub mod batches;
pub mod capture;
pub mod cp;
pub mod debug_tools;
pub mod disk;
pub mod dump;
pub mod forward;
pub mod history;
pub mod inspect;
pub mod logs;
pub mod net;
pub mod ns;
mod pod_network;
pub mod probe;
pub mod profile;
pub mod profiler;
pub mod ps;
pub mod reach;
pub mod sessions;
pub mod shell;
pub mod sink;
pub mod snoop;
pub mod sockets;
pub mod stacks;
pub mod streams;
pub mod top;
pub mod why;
