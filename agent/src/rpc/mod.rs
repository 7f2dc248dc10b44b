//! The gRPC handlers. Each unpacks a request, says what the log shows of it, has it authorized, and hands it to a
//! feature.

mod agent;
mod audit;
mod capture;
mod cp;
mod debug;
mod disk;
mod dump;
mod forward;
pub mod handlers;
mod history;
mod inspect;
mod logs;
mod net;
mod ns;
mod probe;
mod profile;
mod ps;
mod reach;
mod sessions;
mod shell;
mod snoop;
mod sockets;
mod stacks;
mod status;
#[cfg(test)]
mod tests;
mod top;
mod why;
