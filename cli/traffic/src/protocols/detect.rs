//! Knows a protocol by its bytes, and never by its port.

use super::{
    decoder::Decoder,
    dns_over_tcp::{self, DnsOverTcp},
    framer::{line, number},
    http1::{self, Http1},
    http2::{self, Http2},
    postgres::{self, Postgres},
    redis::{self, Redis},
    tls::{self, Tls},
};
use crate::exchange::Side;

const PROXY_1: &[u8] = b"PROXY ";
const PROXY_2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Less than this rules no protocol out.
const TELLING_BYTES: usize = 32;

pub enum Detected {
    /// Its decoder, and how many of the client's bytes come before it.
    Known(Box<dyn Decoder>, usize),
    NotYet,
    Unknown,
}

/// The length of the header by which a load balancer names the real client. `None` while that is not whole.
fn proxy_header(bytes: &[u8]) -> Option<usize> {
    if bytes.starts_with(PROXY_1) {
        return line(bytes).map(|(_, length)| length);
    }
    if bytes.starts_with(PROXY_2) {
        return Some(16 + number(bytes.get(14..16)?)).filter(|length| *length <= bytes.len());
    }
    Some(0)
}

/// By all that each side has sent since the connection began.
pub fn opening(client: &[u8], server: &[u8]) -> Detected {
    let Some(skipped) = proxy_header(client) else { return Detected::NotYet };
    let client = &client[skipped..];
    let decoder: Box<dyn Decoder> = match client {
        _ if client.starts_with(http2::PREFACE) => Box::new(Http2::new(true)),
        _ if http2::PREFACE.starts_with(client) => return Detected::NotYet,
        _ if tls::is_client_hello(client) => Box::new(Tls::default()),
        _ if postgres::is_startup(client) => Box::new(Postgres::new(true)),
        _ if http1::is_request(client.strip_prefix(b"\r\n").unwrap_or(client)) => Box::new(Http1::new(true)),
        _ if redis::is_command(client) || redis::is_inline_exchange(client, server) => Box::new(Redis::new(true)),
        _ if dns_over_tcp::sender(client) == Some(Side::Client) => Box::new(DnsOverTcp::new(true)),
        _ if client.len() < TELLING_BYTES || server.is_empty() => return Detected::NotYet,
        _ => return Detected::Unknown,
    };
    Detected::Known(decoder, skipped)
}

/// By one segment from somewhere in a connection. Returns no decoder for TLS, and the side that sends such bytes.
pub fn midway(bytes: &[u8], presumed: Side) -> Option<(Option<Box<dyn Decoder>>, Side)> {
    let (decoder, sender): (Box<dyn Decoder>, _) = match bytes {
        _ if tls::is_encrypted_record(bytes) => return Some((None, presumed)),
        _ if bytes.starts_with(http2::PREFACE) => (Box::new(Http2::new(true)), Side::Client),
        _ if tls::is_client_hello(bytes) => (Box::new(Tls::default()), Side::Client),
        _ if postgres::is_startup(bytes) => (Box::new(Postgres::new(true)), Side::Client),
        _ if http1::is_request(bytes) => (Box::new(Http1::new(false)), Side::Client),
        _ if http1::is_response(bytes) => (Box::new(Http1::new(false)), Side::Server),
        _ if redis::is_known_command(bytes) => (Box::new(Redis::new(false)), Side::Client),
        _ if postgres::is_query(bytes) => (Box::new(Postgres::new(false)), Side::Client),
        _ => match http2::sender(bytes, presumed) {
            Some(sender) => (Box::new(Http2::new(false)), sender),
            None => (Box::new(DnsOverTcp::new(false)), dns_over_tcp::sender(bytes)?),
        },
    };
    Some((Some(decoder), sender))
}
