//! HTTP/2 without TLS, and gRPC on it.

use std::collections::BTreeMap;

use nodescope_proto::json::from_bytes;

use super::{
    calls::memory_of,
    decoder::{Chunk, Context, Decoder, Ending, Moment, Next},
    framer::{Fed, Framer, MAX_HEAD_BYTES, Span, Step, number},
    hpack, http1,
};
use crate::{
    exchange::{
        Exchange, Protocol, Side, Verdict,
        status::{OPEN, UNKNOWN},
    },
    fold,
};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_BYTES: usize = 9;
const MAX_STREAMS: usize = 10_000;
const MAX_REVEALED_BYTES: usize = 64 << 10;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const PUSH_PROMISE: u8 = 5;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;

const READ_HEADERS: [&[u8]; 6] = [b":method", b":path", b":authority", b":status", b"content-type", b"grpc-status"];

/// By their numbers. Those that OpenTelemetry counts as the server's errors are failures.
const GRPC_STATUSES: [(&str, Verdict); 17] = [
    ("OK", Verdict::Fine),
    ("CANCELLED", Verdict::Rejected),
    ("UNKNOWN", Verdict::Failed),
    ("INVALID_ARGUMENT", Verdict::Rejected),
    ("DEADLINE_EXCEEDED", Verdict::Failed),
    ("NOT_FOUND", Verdict::Rejected),
    ("ALREADY_EXISTS", Verdict::Rejected),
    ("PERMISSION_DENIED", Verdict::Rejected),
    ("RESOURCE_EXHAUSTED", Verdict::Rejected),
    ("FAILED_PRECONDITION", Verdict::Rejected),
    ("ABORTED", Verdict::Rejected),
    ("OUT_OF_RANGE", Verdict::Rejected),
    ("UNIMPLEMENTED", Verdict::Failed),
    ("INTERNAL", Verdict::Failed),
    ("UNAVAILABLE", Verdict::Failed),
    ("DATA_LOSS", Verdict::Failed),
    ("UNAUTHENTICATED", Verdict::Rejected),
];

#[derive(Clone, Copy)]
struct FrameHeader {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl FrameHeader {
    fn read(bytes: &[u8]) -> Option<Self> {
        let header = bytes.first_chunk::<HEADER_BYTES>()?;
        Some(Self {
            length: number(&header[..3]),
            kind: header[3],
            flags: header[4],
            stream: number(&header[5..]) as u32,
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether it is as real frames are, so that bytes from the middle of a body seldom pass.
    fn is_plausible(&self) -> bool {
        let is_of_request = self.stream % 2 == 1 && self.stream < 1 << 31;
        match self.kind {
            DATA => is_of_request && self.flags & !(END_STREAM | PADDED) == 0 && self.length <= 1 << 20,
            HEADERS => {
                let known = END_STREAM | END_HEADERS | PADDED | PRIORITY;
                is_of_request && self.flags & !known == 0 && (1..=16 << 10).contains(&self.length)
            }
            RST_STREAM => is_of_request && (self.length, self.flags) == (4, 0),
            // SETTINGS, PING and WINDOW_UPDATE.
            4 => self.stream == 0 && self.length.is_multiple_of(6) && self.length < 128 && self.flags <= 1,
            6 => self.stream == 0 && self.length == 8 && self.flags <= 1,
            8 => (self.length, self.flags) == (4, 0),
            GOAWAY => self.stream == 0 && (8..1024).contains(&self.length),
            _ => false,
        }
    }

    /// A header block without the padding and the other fields of its frame.
    fn block<'a>(&self, mut payload: &'a [u8]) -> Option<&'a [u8]> {
        if self.kind == CONTINUATION {
            return Some(payload);
        }
        let padding = if self.has(PADDED) { *payload.split_off_first()? } else { 0 };
        let fields = if self.kind == PUSH_PROMISE { 4 } else { 5 * usize::from(self.has(PRIORITY)) };
        payload.get(fields..payload.len().checked_sub(padding.into())?)
    }
}

/// The frames that these bytes would be, each with what is there of its payload.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = (FrameHeader, &[u8])> {
    std::iter::from_fn(move || {
        let header = FrameHeader::read(bytes)?;
        let frame = bytes.split_off(..bytes.len().min(HEADER_BYTES + header.length))?;
        Some((header, &frame[HEADER_BYTES..]))
    })
}

fn begins_with_frame(bytes: &[u8]) -> bool {
    bytes.len() >= HEADER_BYTES && frames(bytes).all(|(header, _)| header.is_plausible())
}

/// Who sent a segment, if it is frames with a whole header block among them.
pub fn sender(bytes: &[u8], presumed: Side) -> Option<Side> {
    let mut all = frames(bytes).take_while(|_| bytes.first() == Some(&0));
    let (header, payload) = all.find(|(header, payload)| header.kind == HEADERS && payload.len() == header.length)?;
    let mut sender = presumed;
    let note = |name: &[u8], _: &[u8]| match name {
        b":method" | b":scheme" | b":path" => sender = Side::Client,
        b":status" => sender = Side::Server,
        _ => {}
    };
    hpack::Table::default().decode(header.block(payload)?, |_| false, note)?;
    begins_with_frame(bytes).then_some(sender)
}

/// What matters of one header block.
#[derive(Default)]
struct Fields {
    method: Option<Vec<u8>>,
    path: Option<Vec<u8>>,
    authority: Option<Vec<u8>>,
    status: Option<u16>,
    grpc_status: Option<usize>,
    is_grpc: bool,
    has_length: bool,
    has_unknown: bool,
    revealed: Vec<String>,
}

impl Fields {
    fn read(table: &mut hpack::Table, block: &[u8], mark: char, reveals: bool) -> Option<Self> {
        let mut fields = Self::default();
        let mut room = if reveals { MAX_REVEALED_BYTES } else { 0 };
        let take = |name: &[u8], value: &[u8]| {
            let parsed = || str::from_utf8(value).ok()?.parse::<u16>().ok();
            // Only the first counts, or a short block could have a long entry copied thousands of times.
            match name {
                b"" => fields.has_unknown = true,
                b":method" => drop(fields.method.get_or_insert_with(|| value.into())),
                b":path" => drop(fields.path.get_or_insert_with(|| value.into())),
                b":authority" => drop(fields.authority.get_or_insert_with(|| value.into())),
                b":status" => fields.status = parsed(),
                b"content-length" => fields.has_length = true,
                b"grpc-status" => fields.grpc_status = parsed().map(Into::into),
                b"content-type" => {
                    fields.is_grpc = value == b"application/grpc" || value.starts_with(b"application/grpc+")
                }
                _ => {}
            }
            if let Some(left) = room.checked_sub(name.len() + value.len() + 32).filter(|_| !name.is_empty()) {
                room = left;
                fields.revealed.push(format!("{mark} {}: {}", from_bytes(name), from_bytes(value)));
            }
        };
        table.decode(block, |name| reveals || READ_HEADERS.contains(&name), take)?;
        Some(fields)
    }
}

struct Stream {
    exchange: Exchange,
    is_request_whole: bool,
    is_being_answered: bool,
    /// See [`Ending::of_half_answered`].
    owed_since: Option<u64>,
    /// Whether it is a POST whose content type is not known.
    may_be_grpc: bool,
    /// Whether its answer may have been in a gap.
    may_be_lost: bool,
    counted_bytes: usize,
}

impl Stream {
    fn ended_by(&self, ending: Ending) -> Exchange {
        let mut exchange = self.exchange.clone();
        if self.may_be_grpc && exchange.status == "200" {
            exchange.status = UNKNOWN.into();
        }
        match ending {
            _ if self.may_be_lost && (!self.is_being_answered || exchange.status == OPEN) => {
                Ending::Unseen.of_unanswered(exchange)
            }
            _ if self.may_be_lost => exchange,
            // A stream of messages has no answer until there is something to say.
            Ending::CaptureEnded(_) if !self.is_request_whole && !self.is_being_answered => {
                exchange.with_status(OPEN, Verdict::Fine)
            }
            _ if self.is_being_answered => ending.of_half_answered(exchange, self.owed_since),
            _ => ending.of_unanswered(exchange),
        }
    }
}

/// What one side's frames leave for its next.
#[derive(Default)]
struct Sender {
    table: hpack::Table,
    /// A header block that goes on in the next frame, with its first frame.
    block: Option<(FrameHeader, Moment, Vec<u8>)>,
    /// The stream that ends with the payload that is being skipped.
    ending: Option<u32>,
}

/// All but the framers, which call into this.
#[derive(Default)]
struct Streams {
    senders: [Sender; 2],
    open: BTreeMap<u32, Stream>,
    held_bytes: usize,
    highest_id: u32,
    /// The streams up to this one are marked as `may_be_lost`.
    marked_until: u32,
    awaits_preface: bool,
}

pub struct Http2 {
    framers: [Framer; 2],
    streams: Streams,
}

impl Streams {
    fn remove(&mut self, id: u32) -> Option<Stream> {
        self.open.remove(&id).inspect(|stream| self.held_bytes -= stream.counted_bytes)
    }

    fn request(&mut self, id: u32, fields: Fields, at: Moment, context: &mut Context) {
        if id <= self.highest_id || fields.method.is_none() && !fields.has_unknown {
            return;
        }
        self.highest_id = id;
        let [method, path] = [&fields.method, &fields.path].map(|field| field.as_deref().unwrap_or(UNKNOWN.as_bytes()));
        let path =
            fields.authority.as_deref().filter(|_| method == b"CONNECT" && fields.path.is_none()).unwrap_or(path);
        let mut exchange = match fields.is_grpc {
            true => context.begin(
                Protocol::Grpc,
                at,
                fold::shortened(path.split(|byte| *byte == b'?').next().unwrap_or(path)),
            ),
            false => http1::begin(Protocol::Http2, method, path, at, context),
        };
        let may_be_grpc = fields.has_unknown && fields.method.as_ref().is_none_or(|method| method == b"POST");
        exchange.revealed = fields.revealed;
        if self.open.len() >= MAX_STREAMS
            && let Some(oldest) = self.open.keys().next().copied().and_then(|id| self.remove(id))
        {
            context.report(oldest.ended_by(Ending::Unseen));
        }
        let counted_bytes = memory_of(&exchange);
        self.held_bytes += counted_bytes;
        let stream = Stream {
            exchange,
            is_request_whole: false,
            owed_since: None,
            may_be_grpc,
            is_being_answered: false,
            may_be_lost: false,
            counted_bytes,
        };
        self.open.insert(id, stream);
    }

    fn response(&mut self, id: u32, fields: Fields, time: u64, context: &mut Context) {
        let Some(stream) = self.open.get_mut(&id) else {
            context.out.coverage.answers_without_request += u64::from(fields.status.is_some() && id % 2 == 1);
            return;
        };
        let exchange = &mut stream.exchange;
        let (status, verdict) = match (fields.grpc_status, fields.status) {
            (Some(code), _) => GRPC_STATUSES
                .get(code)
                .map_or((code.to_string().into(), Verdict::Failed), |(name, verdict)| ((*name).into(), *verdict)),
            (_, Some(100..200)) => return,
            // gRPC's own status comes last.
            (_, Some(200)) if exchange.protocol == Protocol::Grpc => (OPEN.into(), Verdict::Fine),
            (_, Some(code)) => (code.to_string().into(), http1::verdict(code)),
            // Trailers that cannot be read may hold gRPC's status, which would overrule HTTP's.
            _ if fields.has_unknown => (UNKNOWN.into(), Verdict::Fine),
            _ => return,
        };
        if !stream.is_being_answered || exchange.revealed.len() < 256 {
            exchange.revealed.extend(fields.revealed);
            let before = std::mem::replace(&mut stream.counted_bytes, memory_of(exchange));
            self.held_bytes = self.held_bytes + stream.counted_bytes - before;
        }
        (exchange.status, exchange.verdict, stream.is_being_answered) = (status, verdict, true);
        stream.owed_since = fields.has_length.then_some(time);
        if fields.grpc_status.is_some() && exchange.protocol != Protocol::Grpc {
            let method = exchange.route.split_once(' ').map_or("", |(_, path)| path).to_owned();
            (exchange.protocol, exchange.route, exchange.request) = (Protocol::Grpc, method, None);
        }
    }

    fn end_stream(&mut self, side: Side, id: u32, time: u64, context: &mut Context) {
        if side == Side::Client {
            self.open.entry(id).and_modify(|stream| stream.is_request_whole = true);
        } else if let Some(stream) = self.remove(id) {
            let mut exchange = stream.exchange.answered_at(time);
            if exchange.status == OPEN {
                exchange.status = UNKNOWN.into();
            }
            context.out.coverage.unknown_statuses += u64::from(exchange.status == UNKNOWN);
            context.report(exchange);
        }
    }

    /// `None` if it is malformed.
    fn headers(
        &mut self,
        side: Side,
        header: FrameHeader,
        payload: &[u8],
        span: Span,
        context: &mut Context,
    ) -> Option<()> {
        let sender = &mut self.senders[side as usize];
        let (first, began, mut block) = match header.kind {
            CONTINUATION => sender.block.take().filter(|(.., block)| block.len() < MAX_HEAD_BYTES)?,
            _ => (header, span.first, Vec::new()),
        };
        block.extend(header.block(payload)?);
        if !header.has(END_HEADERS) {
            sender.block = Some((first, began, block));
            return Some(());
        }
        let mark = if side == Side::Client { '>' } else { '<' };
        let mut fields = Fields::read(&mut sender.table, &block, mark, context.out.reveals())?;
        match side {
            _ if first.kind == PUSH_PROMISE => return Some(()),
            Side::Client => self.request(first.stream, fields, began, context),
            Side::Server => {
                // A gRPC error often comes in one block with HTTP's 200.
                let is_final = first.has(END_STREAM) && fields.has_unknown && fields.grpc_status.is_none();
                let may_be_grpc = self.open.get(&first.stream).is_some_and(|it| it.may_be_grpc);
                fields.status.take_if(|status| *status == 200 && is_final && may_be_grpc);
                self.response(first.stream, fields, span.last.time, context);
            }
        }
        if first.has(END_STREAM) {
            self.end_stream(side, first.stream, span.last.time, context);
        }
        Some(())
    }

    fn reset(&mut self, side: Side, id: u32, time: u64, context: &mut Context) {
        let Some(stream) = self.remove(id) else { return };
        context.report(match side {
            Side::Client if stream.exchange.protocol == Protocol::Grpc && stream.is_being_answered => {
                stream.exchange.with_status("CANCELLED", Verdict::Rejected)
            }
            _ => stream.ended_by(Ending::Reset(side, time)),
        });
    }

    /// The server will not answer the streams after `last`.
    fn go_away(&mut self, last: u32, time: u64, context: &mut Context) {
        for stream in self.open.split_off(&(last + 1)).into_values() {
            self.held_bytes -= stream.counted_bytes;
            context.report(stream.exchange.failed_at(time, "GOAWAY"));
        }
    }

    fn parse(&mut self, side: Side, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        if side == Side::Client && std::mem::take(&mut self.awaits_preface) {
            return Step::Took(0, PREFACE.len() as u64);
        }
        if let Some(id) = self.senders[side as usize].ending.take() {
            self.end_stream(side, id, span.last.time, context);
        }
        let Some(header) = FrameHeader::read(bytes) else { return Step::Need(HEADER_BYTES) };
        let wanted = match header.kind {
            HEADERS | PUSH_PROMISE | CONTINUATION => header.length,
            GOAWAY => header.length.min(4),
            _ => 0,
        };
        let Some(payload) = bytes[HEADER_BYTES..].get(..wanted) else { return Step::Need(HEADER_BYTES + wanted) };
        match header.kind {
            DATA => {
                self.senders[side as usize].ending = header.has(END_STREAM).then_some(header.stream);
                let stream = self.open.get_mut(&header.stream).filter(|_| side == Side::Server);
                stream.into_iter().flat_map(|stream| &mut stream.owed_since).for_each(|since| *since = span.last.time);
            }
            HEADERS | PUSH_PROMISE | CONTINUATION if self.headers(side, header, payload, span, context).is_none() => {
                return Step::Bad;
            }
            RST_STREAM => self.reset(side, header.stream, span.last.time, context),
            GOAWAY if side == Side::Server => {
                self.go_away(number(payload) as u32 & 0x7fff_ffff, span.last.time, context)
            }
            _ => {}
        }
        Step::Took(HEADER_BYTES + wanted, (header.length - wanted) as u64)
    }

    fn lose(&mut self, side: Side) {
        let sender = &mut self.senders[side as usize];
        sender.table.forget();
        (sender.block, sender.ending) = (None, None);
        if side == Side::Server {
            self.open.range_mut(self.marked_until..).for_each(|(_, stream)| stream.may_be_lost = true);
            self.marked_until = self.highest_id;
        }
    }
}

impl Http2 {
    pub fn new(is_from_start: bool) -> Self {
        let streams = Streams { awaits_preface: is_from_start, ..Streams::default() };
        Self { framers: [Framer::new(is_from_start), Framer::new(is_from_start)], streams }
    }
}

impl Decoder for Http2 {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next {
        let framer = &mut self.framers[side as usize];
        if framer.is_lost() {
            if begins_with_frame(chunk.bytes) { framer.resume() } else { self.streams.lose(side) }
        }
        if let Fed::Lost = framer.feed(chunk, |bytes, span| self.streams.parse(side, bytes, span, context)) {
            context.out.coverage.unreadable_messages += 1;
            self.streams.lose(side);
        }
        Next::GoOn
    }

    fn gap(&mut self, side: Side, length: u64, at: Moment, context: &mut Context) {
        if self.framers[side as usize].bridges(length) {
            self.data(side, Chunk { bytes: &[], at }, context);
        } else {
            self.framers[side as usize].lose();
            self.streams.lose(side);
        }
    }

    fn end(&self, ending: Ending, context: &mut Context) {
        self.streams.open.values().for_each(|stream| context.report(stream.ended_by(ending)));
    }

    fn held_bytes(&self) -> usize {
        let of_sender =
            |it: &Sender| it.table.held_bytes() + it.block.as_ref().map_or(0, |(.., block)| block.capacity());
        let parts = self.framers.iter().map(Framer::held_bytes).chain(self.streams.senders.iter().map(of_sender));
        self.streams.held_bytes + parts.sum::<usize>()
    }
}
