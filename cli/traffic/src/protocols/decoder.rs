//! What each protocol's decoder is given, and what it must do.

use crate::{
    exchange::{Exchange, PATIENCE, Peers, Protocol, Side, Verdict, between, status},
    output::Output,
};

/// When some bytes were sent, and where both streams stood.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub time: u64,
    /// The sequence number of their segment's first new byte.
    pub seq: u32,
    /// How far their sender had received.
    pub ack: Option<u32>,
}

/// The next bytes of one side. They begin where a segment did.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub bytes: &'a [u8],
    pub at: Moment,
}

/// Why a connection's open requests get no more of an answer, and when.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// This side closed it first.
    Closed(Side, u64),
    Reset(Side, u64),
    CaptureEnded(u64),
    /// They may have, but not in the capture.
    Unseen,
}

impl Ending {
    /// The result of a request with no answer at all.
    pub fn of_unanswered(self, request: Exchange) -> Exchange {
        let mut ended = match self {
            Self::Closed(Side::Client, time) => request.failed_at(time, status::NO_ANSWER),
            Self::Closed(Side::Server, time) => request.failed_at(time, "closed by server"),
            Self::Reset(side, time) => request.failed_at(time, status::reset_by(side)),
            Self::CaptureEnded(time) => request.waiting_at(time, status::NO_ANSWER),
            Self::Unseen => request.with_status(status::UNSEEN, Verdict::Fine),
        };
        // A client that leaves this soon has changed its mind, as it does when it hedges.
        if matches!(self, Self::Closed(Side::Client, _) | Self::Reset(Side::Client, _))
            && ended.duration < Some(PATIENCE)
        {
            ended.verdict = Verdict::Rejected;
        }
        ended
    }

    /// The result of a request whose answer has begun. `owed_since` is when the server last sent part of an answer whose
    /// length it has announced. Any other may be a stream, which is quiet at times, and which its client ends.
    pub fn of_half_answered(self, request: Exchange, owed_since: Option<u64>) -> Exchange {
        let (Self::Closed(_, time) | Self::Reset(_, time) | Self::CaptureEnded(time)) = self else { return request };
        let how = match self {
            Self::Closed(Side::Server, _) | Self::Reset(Side::Server, _) => "cut short",
            _ if owed_since.and_then(|since| between(since, time)) >= Some(PATIENCE) => "stalled",
            _ => return Exchange { duration: between(request.start, time), ..request },
        };
        let status = format!("{} {how}", request.status);
        request.failed_at(time, status)
    }
}

/// What becomes of the connection after some bytes.
#[derive(Default)]
pub enum Next {
    #[default]
    GoOn,
    Encrypted,
    /// It no longer has one answer for each request.
    Unread,
    /// Another protocol begins with these bytes, as after an upgrade.
    Switched(Vec<u8>),
}

pub struct Context<'a> {
    pub peers: Peers,
    pub out: &'a mut Output,
}

impl Context<'_> {
    pub fn begin(&self, protocol: Protocol, at: Moment, route: String) -> Exchange {
        Exchange::new(protocol, self.peers, at.time, route)
    }

    /// More may be known of the peers than when the request began.
    pub fn report(&mut self, exchange: Exchange) {
        self.out.push(Exchange { peers: self.peers, ..exchange });
    }
}

pub trait Decoder: Send {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next;

    /// So many of this side's bytes are not in the capture.
    fn gap(&mut self, side: Side, length: u64, at: Moment, context: &mut Context);

    fn server_has_closed(&mut self, _time: u64, _context: &mut Context) {}

    /// Reports the requests that are still open.
    fn end(&self, ending: Ending, context: &mut Context);

    /// About how much memory it holds. It must be quick.
    fn held_bytes(&self) -> usize;
}
