//! HTTP/1.0 and 1.1.

use std::mem::MaybeUninit;

use httparse::{Header, ParserConfig, Status};
use nodescope_proto::json::from_bytes;

use super::{
    calls::Calls,
    decoder::{Chunk, Context, Decoder, Ending, Moment, Next},
    framer::{Fed, Framer, Span, Step, line},
};
use crate::{
    exchange::{Exchange, Protocol, Side, Verdict},
    fold,
};

const MAX_HEADERS: usize = 512;
const METHODS: [&[u8]; 8] = [b"GET", b"POST", b"PUT", b"DELETE", b"HEAD", b"PATCH", b"OPTIONS", b"TRACE"];

/// What decides the form of a request's answer.
#[derive(Clone, Copy)]
struct Asked {
    is_head: bool,
    is_connect: bool,
    /// Whether its body is sent only once the server has said 100.
    awaits_continue: bool,
}

/// What one side sends next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Head,
    ChunkSize,
    Trailer,
    /// The message is whole.
    End,
    UntilClose,
}

/// All but the framers, which call into this.
struct Messages {
    /// By [`Side`].
    parts: [Part; 2],
    calls: Calls<Asked>,
    /// Whether the response that is coming has a request.
    is_paired: bool,
    /// Whether a request was turned down whose body may or may not follow.
    is_body_in_doubt: bool,
}

pub struct Http1 {
    framers: [Framer; 2],
    messages: Messages,
}

pub fn is_request(bytes: &[u8]) -> bool {
    let Some(space) = bytes.iter().take(24).position(|byte| *byte == b' ') else { return false };
    match line(bytes) {
        Some((line, _)) => {
            let is_method = space > 0 && bytes[..space].iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'-');
            is_method && (line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0"))
        }
        None => METHODS.contains(&&bytes[..space]) && bytes[space..].starts_with(b" /"),
    }
}

pub fn is_response(bytes: &[u8]) -> bool {
    matches!(bytes.strip_prefix(b"HTTP/1."), Some([b'0' | b'1', b' ', b'1'..=b'5', b'0'..=b'9', b'0'..=b'9', ..]))
}

pub fn verdict(status: u16) -> Verdict {
    match status {
        500.. => Verdict::Failed,
        400.. => Verdict::Rejected,
        _ => Verdict::Fine,
    }
}

/// A request of any version of HTTP.
pub fn begin(protocol: Protocol, method: &[u8], target: &[u8], at: Moment, context: &Context) -> Exchange {
    let (method, target) = (fold::shortened(method), from_bytes(target));
    let mut exchange = context.begin(protocol, at, format!("{method} {}", fold::path(&target)));
    exchange.request = fold::target(&target, context.out.detail).map(|target| format!("{method} {target}"));
    exchange
}

/// As servers do, this takes what is malformed but clear.
fn lenient() -> ParserConfig {
    let mut config = ParserConfig::default();
    config
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_requests(true)
        .ignore_invalid_headers_in_responses(true);
    config
}

fn value<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().rfind(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value.trim_ascii())
}

/// What follows a head, and how many bytes come before that. `None` if its length is no number.
fn body(headers: &[Header], with_no_length: Part) -> Option<(Part, u64)> {
    if value(headers, "transfer-encoding").is_some_and(|it| it.to_ascii_lowercase().ends_with(b"chunked")) {
        return Some((Part::ChunkSize, 0));
    }
    let Some(length) = value(headers, "content-length") else { return Some((with_no_length, 0)) };
    Some((Part::End, str::from_utf8(length).ok()?.split(',').next()?.trim().parse().ok()?))
}

fn reveal(headers: &[Header], mark: char, context: &Context, exchange: &mut Exchange) {
    let line = |header: &Header| format!("{mark} {}: {}", header.name, from_bytes(header.value));
    exchange.revealed.extend(headers.iter().filter(|_| context.out.reveals()).map(line));
}

impl Messages {
    fn request(&mut self, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        let mut room = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let length = match lenient().parse_request_with_uninit_headers(&mut request, bytes, &mut room) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) => return if line(bytes).is_some() { Step::NeedEmptyLine } else { Step::NeedLine },
            Err(_) => return Step::Bad,
        };
        let (method, target) = request.method.zip(request.path).unwrap_or_default();
        let mut exchange = begin(Protocol::Http, method.as_bytes(), target.as_bytes(), span.first, context);
        reveal(request.headers, '>', context, &mut exchange);
        let awaits_continue = value(request.headers, "expect").is_some();
        let asked = Asked { is_head: method == "HEAD", is_connect: method == "CONNECT", awaits_continue };
        self.calls.push(exchange, asked, span.first, context);
        let Some((part, to_skip)) = body(request.headers, Part::End) else { return Step::Bad };
        self.parts[Side::Client as usize] = part;
        Step::Took(length, to_skip)
    }

    fn response(&mut self, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        let mut room = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let length = match lenient().parse_response_with_uninit_headers(&mut response, bytes, &mut room) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) => return if line(bytes).is_some() { Step::NeedEmptyLine } else { Step::NeedLine },
            Err(_) => return Step::Bad,
        };
        let status = response.code.unwrap_or_default();
        if matches!(status, 100 | 102..200) {
            self.calls.first().into_iter().for_each(|call| call.kind.awaits_continue &= status != 100);
            return Step::Took(length, 0);
        }
        let call = self.calls.answered(span.first, context);
        self.is_paired = call.is_some();
        // Without its request, nothing tells whether it has a body.
        let Some(call) = call else { return Step::Stop(bytes.len()) };
        (call.exchange.status, call.exchange.verdict) = (status.to_string().into(), verdict(status));
        call.is_being_answered = true;
        reveal(response.headers, '<', context, &mut call.exchange);
        let asked = call.kind;
        self.is_body_in_doubt |= asked.awaits_continue;
        if status == 101 || asked.is_connect && status < 300 {
            self.calls.complete(span.last.time, context);
            return Step::Stop(length);
        }
        let has_no_body = asked.is_head || matches!(status, 204 | 304);
        let next = if has_no_body { Some((Part::End, 0)) } else { body(response.headers, Part::UntilClose) };
        let Some((part, to_skip)) = next else { return Step::Bad };
        self.parts[Side::Server as usize] = part;
        Step::Took(length, to_skip)
    }

    fn parse(&mut self, side: Side, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        let part = &mut self.parts[side as usize];
        match *part {
            Part::End => {
                *part = Part::Head;
                if side == Side::Server {
                    self.calls.complete(span.last.time, context);
                }
                Step::Took(0, 0)
            }
            Part::UntilClose => Step::Took(0, u64::MAX),
            _ if bytes.is_empty() => Step::NeedLine,
            Part::Head if b"\r\n".contains(&bytes[0]) => Step::Took(1, 0),
            Part::Head if side == Side::Client => self.request(bytes, span, context),
            Part::Head => self.response(bytes, span, context),
            Part::ChunkSize => match httparse::parse_chunk_size(bytes) {
                Ok(Status::Complete((length, 0))) => {
                    *part = Part::Trailer;
                    Step::Took(length, 0)
                }
                Ok(Status::Complete((length, size))) => Step::Took(length, size.saturating_add(2)),
                Ok(Status::Partial) => Step::NeedLine,
                Err(_) => Step::Bad,
            },
            Part::Trailer => line(bytes).map_or(Step::NeedLine, |(line, length)| {
                *part = if line.is_empty() { Part::End } else { Part::Trailer };
                Step::Took(length, 0)
            }),
        }
    }
}

impl Http1 {
    pub fn new(is_from_start: bool) -> Self {
        let calls = Calls::new(is_from_start);
        Self {
            framers: [Framer::new(is_from_start), Framer::new(is_from_start)],
            messages: Messages { parts: [Part::Head; 2], calls, is_paired: false, is_body_in_doubt: false },
        }
    }

    /// Returns the part of a head that it had.
    fn lose_place(&mut self, side: Side) -> (Vec<u8>, Moment) {
        let was_in_head = std::mem::replace(&mut self.messages.parts[side as usize], Part::Head) == Part::Head;
        Some(self.framers[side as usize].lose()).filter(|_| was_in_head).unwrap_or_default()
    }
}

impl Decoder for Http1 {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next {
        if side == Side::Client && std::mem::take(&mut self.messages.is_body_in_doubt) && is_request(chunk.bytes) {
            self.lose_place(side);
        }
        let framer = &mut self.framers[side as usize];
        if framer.is_lost() && if side == Side::Client { is_request(chunk.bytes) } else { is_response(chunk.bytes) } {
            framer.resume();
        }
        match framer.feed(chunk, |bytes, span| self.messages.parse(side, bytes, span, context)) {
            Fed::Fine if side == Side::Server => {
                let has_length = self.messages.parts[side as usize] == Part::End;
                self.messages
                    .calls
                    .first()
                    .into_iter()
                    .for_each(|call| call.owed_since = has_length.then_some(chunk.at.time));
            }
            Fed::Fine => {}
            Fed::Stopped(rest) if self.messages.is_paired => {
                self.end(Ending::Unseen, context);
                return Next::Switched(rest);
            }
            Fed::Stopped(_) => drop(self.lose_place(side)),
            Fed::Lost => {
                context.out.coverage.unreadable_messages += 1;
                if let Some(call) =
                    self.messages.calls.first().filter(|call| side == Side::Server && !call.is_being_answered)
                {
                    (call.exchange.status, call.exchange.verdict) = ("malformed answer".into(), Verdict::Failed);
                    call.is_being_answered = true;
                }
                self.lose_place(side);
                self.messages.calls.lose(side, context);
            }
        }
        Next::GoOn
    }

    fn gap(&mut self, side: Side, length: u64, at: Moment, context: &mut Context) {
        if self.framers[side as usize].bridges(length) {
            self.data(side, Chunk { bytes: &[], at }, context);
            return;
        }
        // A snap length often leaves the first line, which has the route or the status.
        let (head, began) = self.lose_place(side);
        if let Some((_, length)) = line(&head) {
            let first_line = [&head[..length], b"\r\n"].concat();
            self.messages.parse(side, &first_line, Span { first: began, last: began }, context);
            self.lose_place(side);
        }
        self.messages.calls.lose(side, context);
    }

    fn server_has_closed(&mut self, time: u64, context: &mut Context) {
        if self.messages.parts[Side::Server as usize] == Part::UntilClose {
            self.lose_place(Side::Server);
            self.messages.calls.complete(time, context);
        }
    }

    fn end(&self, ending: Ending, context: &mut Context) {
        self.messages.calls.end(ending, context);
    }

    fn held_bytes(&self) -> usize {
        self.framers.iter().map(Framer::held_bytes).sum::<usize>() + self.messages.calls.held_bytes()
    }
}
