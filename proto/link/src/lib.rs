//! The connection between a client and an agent. From the outside in: a WebSocket [`tunnel`] through the API server,
//! the mutual TLS [`handshake`], and [`http2`] for gRPC. [`forward`] carries TCP connections in one call.

pub mod forward;
pub mod handshake;
pub mod http2;
pub mod tunnel;
