//! What the analysis finds: requests with their results, faults of connections, and what it could not read.

use std::{borrow::Cow, fmt, net::SocketAddr};

use serde::Serialize;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;
/// A request that has waited less than this when the capture ends may just have been the last.
pub const PATIENCE: u64 = SECOND;

/// The route of a TCP handshake.
pub const CONNECT: &str = "connect";

/// The statuses that are no protocol's own.
pub mod status {
    pub const NO_ANSWER: &str = "no answer";
    /// The capture ended too soon to tell.
    pub const PENDING: &str = "pending";
    /// There may have been an answer, but the capture does not have it.
    pub const UNSEEN: &str = "unseen";
    pub const CONNECTED: &str = "connected";
    pub const REFUSED: &str = "refused";
    pub const UNREACHABLE: &str = "unreachable";
    pub const TIMED_OUT: &str = "timed out";
    /// A stream of messages that goes on.
    pub const OPEN: &str = "open";
    /// HTTP/2 has given it by a number, which it explained before the capture began.
    pub const UNKNOWN: &str = "(unknown)";

    pub(crate) fn reset_by(side: super::Side) -> String {
        format!("reset by {side}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Http2,
    Grpc,
    Dns,
    Redis,
    Postgres,
    Tls,
    Tcp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Client { "client" } else { "server" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It succeeded, or is not known to have failed.
    Fine,
    /// The server turned it down, as with HTTP's 4xx. That is as a rule the caller's doing.
    Rejected,
    Failed,
    /// A DNS name that the resolver only tried, on its way along the search path.
    SearchMiss,
}

impl Verdict {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Rejected | Self::Failed)
    }
}

/// How much is said of each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Only its route.
    #[default]
    Route,
    /// Also the request itself, without the values in it.
    Request,
    /// Also headers, query values and parameters.
    Revealed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peers {
    pub client: SocketAddr,
    pub server: SocketAddr,
    /// The server's address on the other side of a NAT, if the packets were seen there too.
    pub translated: Option<SocketAddr>,
    /// The network namespace in which they were seen. It tells whose loopback an address is on.
    pub source: u32,
}

/// One request and its result.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub protocol: Protocol,
    pub peers: Peers,
    /// When the request's first byte was seen.
    pub start: u64,
    /// From then to the answer's last byte, or for as long as it went unanswered.
    pub duration: Option<u64>,
    /// Whether `duration` ends with a whole answer.
    pub is_answered: bool,
    /// What was asked, with identifiers and values folded.
    pub route: String,
    /// The same unfolded, as far as [`Detail`] allows.
    pub request: Option<String>,
    /// Headers and parameters, with [`Detail::Revealed`].
    pub revealed: Vec<String>,
    pub status: Cow<'static, str>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Retransmit,
    /// This side has no room for more data.
    ZeroWindow(Side),
    Reset(Side),
}

#[derive(Clone, Debug)]
pub enum Event {
    Exchange(Exchange),
    Fault(Peers, Fault),
}

/// What the results leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub packets: u64,
    /// By the kernel that captured.
    pub dropped_packets: u64,
    /// Of a link type that is not known, or with a damaged header.
    pub unreadable_packets: u64,
    /// Sent on a connection and not in the capture, by a drop, a filter or the snap length.
    pub missing_bytes: u64,
    pub answers_without_request: u64,
    /// The times that a connection's bytes stopped making sense as its protocol.
    pub unreadable_messages: u64,
    /// The answers whose status is [`status::UNKNOWN`].
    pub unknown_statuses: u64,
    pub connections_joined_midway: u64,
    pub encrypted_connections: u64,
    /// Those with data in no protocol that is known.
    pub unread_connections: u64,
    /// The connections and lookups that were given up to keep memory bounded.
    pub forgotten: u64,
}

/// `None` if either time is unknown. Packets from two CPUs can be a little out of order.
pub fn between(start: u64, end: u64) -> Option<u64> {
    (start != 0 && end != 0).then(|| end.saturating_sub(start))
}

impl Exchange {
    pub(crate) fn new(protocol: Protocol, peers: Peers, start: u64, route: String) -> Self {
        Self {
            protocol,
            peers,
            start,
            duration: None,
            is_answered: false,
            route,
            request: None,
            revealed: Vec::new(),
            status: status::UNSEEN.into(),
            verdict: Verdict::Fine,
        }
    }

    pub(crate) fn with_status(self, status: impl Into<Cow<'static, str>>, verdict: Verdict) -> Self {
        Self { status: status.into(), verdict, ..self }
    }

    pub(crate) fn answered_at(self, time: u64) -> Self {
        Self { duration: between(self.start, time), is_answered: true, ..self }
    }

    pub(crate) fn failed_at(self, time: u64, status: impl Into<Cow<'static, str>>) -> Self {
        Self { duration: between(self.start, time), ..self.with_status(status, Verdict::Failed) }
    }

    /// For one that is still unanswered when the capture ends. `overdue` is its status if it has waited long.
    pub(crate) fn waiting_at(self, now: u64, overdue: &'static str) -> Self {
        match between(self.start, now) {
            Some(PATIENCE..) => self.failed_at(now, overdue),
            _ => self.with_status(status::PENDING, Verdict::Fine),
        }
    }
}
