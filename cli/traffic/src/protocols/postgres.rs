//! PostgreSQL's protocol, version 3. A request is a login, a simple query, or the execution of a prepared statement.

use foldhash::HashMap;

use super::{
    calls::Calls,
    decoder::{Chunk, Context, Decoder, Ending, Moment, Next},
    framer::{Fed, Framer, Span, Step, number},
};
use crate::{
    exchange::{Exchange, Protocol, Side, Verdict},
    fold,
};

/// A type and a length.
const HEADER_BYTES: usize = 5;
/// How much of a message is read.
const KEPT_BYTES: usize = 8 << 10;
const MAX_STATEMENTS: usize = 1024;
const MAX_REVEALED_PARAMETERS: usize = 64;
const VERSION_3: usize = 3 << 16;
const ENCRYPTION_REQUESTS: [usize; 2] = [80_877_103, 80_877_104];
/// The classes of SQLSTATE that are about the server's own state: connections, resources, operators and the system.
const SERVER_ERROR_CLASSES: [&[u8]; 6] = [b"08", b"53", b"57", b"58", b"F0", b"XX"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A login or a simple query. Each is over when the server is ready again.
    Whole,
    Execute,
    /// It ends a batch of the extended protocol, and takes the errors that no execution does.
    Sync,
}

#[derive(Clone, Default)]
struct Statement {
    route: String,
    /// With `--reveal`.
    text: Option<String>,
    parameters: Vec<String>,
}

impl Statement {
    fn new(sql: &[u8], is_cut: bool, context: &Context) -> Self {
        let text =
            context.out.reveals().then(|| nodescope_proto::json::from_bytes(sql) + if is_cut { "…" } else { "" });
        Self { route: fold::statement(sql, is_cut), text, parameters: Vec::new() }
    }

    fn unknown() -> Self {
        Self { route: "(unknown statement)".into(), ..Self::default() }
    }

    fn memory(&self) -> usize {
        256 + self.route.len() + self.text.iter().chain(&self.parameters).map(String::len).sum::<usize>()
    }

    fn begin(self, at: Moment, context: &Context) -> Exchange {
        Exchange { request: self.text, revealed: self.parameters, ..context.begin(Protocol::Postgres, at, self.route) }
    }
}

/// Statements by their names, or by those of the portals that they are bound to.
#[derive(Default)]
struct Named {
    by_name: HashMap<Vec<u8>, Statement>,
    held_bytes: usize,
}

impl Named {
    fn set(&mut self, name: &[u8], statement: Statement) {
        self.remove(name);
        if self.by_name.len() < MAX_STATEMENTS || name.is_empty() {
            self.held_bytes += statement.memory() + name.len();
            self.by_name.insert(name.into(), statement);
        }
    }

    fn remove(&mut self, name: &[u8]) {
        self.held_bytes -= self.by_name.remove(name).map_or(0, |old| old.memory() + name.len());
    }

    fn get(&self, name: &[u8]) -> Statement {
        self.by_name.get(name).cloned().unwrap_or_else(Statement::unknown)
    }
}

/// All but the framers, which call into this.
struct Messages {
    calls: Calls<Kind>,
    statements: Named,
    portals: Named,
    /// When the next execution began, and what has been prepared for it.
    batch: Option<(Moment, Statement)>,
    awaits_startup: bool,
    awaits_encryption: bool,
}

pub struct Postgres {
    framers: [Framer; 2],
    messages: Messages,
}

pub fn is_startup(bytes: &[u8]) -> bool {
    let Some(header) = bytes.first_chunk::<8>() else { return false };
    let (length, code) = (number(&header[..4]), number(&header[4..]));
    length == 8 && ENCRYPTION_REQUESTS.contains(&code) || (9..10_000).contains(&length) && code & !0xf == VERSION_3
}

/// Whether the bytes are messages of these types. The last may go on.
fn is_messages(mut bytes: &[u8], types: &[u8]) -> bool {
    while let Some([kind, length @ ..]) = bytes.first_chunk::<HEADER_BYTES>() {
        if !types.contains(kind) || !(4..1 << 24).contains(&number(length)) {
            return false;
        }
        bytes = bytes.get(1 + number(length)..).unwrap_or_default();
    }
    bytes.is_empty()
}

/// Whether a segment is a whole query, or a whole batch.
pub fn is_query(bytes: &[u8]) -> bool {
    match bytes {
        [b'Q', a, b, c, d, first, .., 0] => number(&[*a, *b, *c, *d]) + 1 == bytes.len() && first.is_ascii(),
        [b'P' | b'B', .., b'S', 0, 0, 0, 4] => is_messages(bytes, b"PBDECHS"),
        _ => false,
    }
}

/// Splits off a string that ends in a zero byte, or else takes all.
fn string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let text = bytes.split_off(..memchr::memchr(0, bytes).unwrap_or(bytes.len())).unwrap_or_default();
    bytes.split_off_first();
    text
}

/// The values in a Bind message, after its two names.
fn parameters(mut bytes: &[u8]) -> Option<Vec<String>> {
    let formats = number(bytes.split_off(..2)?);
    bytes.split_off(..2 * formats)?;
    let count = number(bytes.split_off(..2)?).min(MAX_REVEALED_PARAMETERS);
    let parameter = |index| {
        let value = match bytes.split_off(..4)? {
            [0xff, 0xff, 0xff, 0xff] => "NULL".into(),
            length => fold::shortened(bytes.split_off(..number(length).min(bytes.len()))?),
        };
        Some(format!("> ${index}: {value}"))
    };
    Some((1..=count).map_while(parameter).collect())
}

impl Messages {
    fn startup(&mut self, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        let Some(header) = bytes.first_chunk::<8>() else { return Step::Need(8) };
        if !is_startup(header) {
            return Step::Bad;
        }
        self.awaits_encryption = ENCRYPTION_REQUESTS.contains(&number(&header[4..]));
        self.awaits_startup = self.awaits_encryption;
        if !self.awaits_encryption {
            self.calls.push(
                context.begin(Protocol::Postgres, span.first, "(login)".into()),
                Kind::Whole,
                span.first,
                context,
            );
        }
        Step::Took(0, number(&header[..4]) as u64)
    }

    fn request(&mut self, kind: u8, mut body: &[u8], is_cut: bool, at: Moment, context: &mut Context) {
        let body = &mut body;
        let began = self.batch.as_ref().map_or(at, |(began, _)| *began);
        match kind {
            b'Q' => drop(self.calls.push(
                Statement::new(string(body), is_cut, context).begin(at, context),
                Kind::Whole,
                at,
                context,
            )),
            b'F' => drop(self.calls.push(
                context.begin(Protocol::Postgres, at, "(function call)".into()),
                Kind::Whole,
                at,
                context,
            )),
            b'P' => {
                let name = string(body);
                let statement = Statement::new(string(body), is_cut && body.is_empty(), context);
                self.statements.set(name, statement.clone());
                self.batch = Some((began, statement));
            }
            b'B' => {
                let portal = string(body);
                let mut statement = self.statements.get(string(body));
                statement.parameters = context.out.reveals().then(|| parameters(body)).flatten().unwrap_or_default();
                // Portals end with their transaction, so the old ones are the ones to go.
                if self.portals.by_name.len() >= MAX_STATEMENTS {
                    self.portals = Named::default();
                }
                self.portals.set(portal, statement.clone());
                self.batch = Some((began, statement));
            }
            b'E' => {
                self.batch = None;
                self.calls.push(self.portals.get(string(body)).begin(began, context), Kind::Execute, began, context);
            }
            b'C' if body.split_off_first() == Some(&b'S') => self.statements.remove(string(body)),
            b'C' => self.portals.remove(string(body)),
            b'S' => {
                let ending = || Statement { route: "(end of a batch)".into(), ..Statement::default() };
                let exchange = self.batch.take().map_or_else(ending, |(_, statement)| statement).begin(began, context);
                self.calls
                    .push(exchange, Kind::Sync, began, context)
                    .into_iter()
                    .for_each(|call| call.is_silent = true);
            }
            _ => {}
        }
    }

    fn error(&mut self, mut body: &[u8], at: Moment, context: &mut Context) {
        let fields = Vec::from_iter(std::iter::repeat_with(|| string(&mut body)).take_while(|field| !field.is_empty()));
        let field = |code: &[u8]| fields.iter().find_map(|field| field.strip_prefix(code)).unwrap_or_default();
        let state = Some(field(b"C")).filter(|state| state.len() == 5).unwrap_or(b"ERROR");
        let is_servers = SERVER_ERROR_CLASSES.iter().any(|class| state.starts_with(class));
        // The server may also end a session that is idle.
        if self.calls.first().is_none() && field(b"V") == b"FATAL" {
            let session = context.begin(Protocol::Postgres, Moment::default(), "(session)".into());
            let verdict = if is_servers { Verdict::Failed } else { Verdict::Rejected };
            return context.report(Exchange { start: at.time, ..session }.with_status(fold::shortened(state), verdict));
        }
        let Some(call) = self.calls.answered(at, context) else { return };
        call.exchange.status = fold::shortened(state).into();
        call.exchange.verdict = if is_servers { Verdict::Failed } else { Verdict::Rejected };
        call.exchange.revealed.extend(context.out.reveals().then(|| format!("< {}", fold::shortened(field(b"M")))));
        (call.is_being_answered, call.is_silent) = (true, false);
        if call.kind == Kind::Execute || field(b"V") == b"FATAL" {
            self.calls.complete(at.time, context);
        }
        // The server passes over the rest of a batch.
        while let Some(skipped) = self.calls.remove_if(0, |kind| *kind == Kind::Execute) {
            context.report(skipped.exchange.with_status("skipped", Verdict::Fine));
        }
    }

    /// The first open request has ended, and well unless an error has said otherwise.
    fn finish(&mut self, time: u64, context: &mut Context) {
        if let Some(call) = self.calls.first().filter(|call| !call.is_being_answered) {
            call.exchange.status = "OK".into();
        }
        self.calls.complete(time, context);
    }

    fn response(&mut self, kind: u8, body: &[u8], span: Span, context: &mut Context) {
        let is_executing = self.calls.first().is_some_and(|call| call.kind == Kind::Execute);
        match kind {
            // Complete, empty, and suspended.
            b'C' | b'I' | b's' if is_executing && self.calls.awaits(span.first) => self.finish(span.last.time, context),
            b'E' => self.error(body, span.first, context),
            // While it takes COPY's data, the server passes over a Sync.
            b'G' if is_executing => drop(self.calls.remove_if(1, |kind| *kind == Kind::Sync)),
            b'Z' if is_executing && self.calls.awaits(span.first) => self.calls.lose(Side::Server, context),
            b'Z' if self.calls.answered(span.first, context).is_some() => self.finish(span.last.time, context),
            _ => {}
        }
    }

    fn parse(&mut self, side: Side, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        match (side, bytes.first()) {
            (_, None) => return Step::Need(1),
            (Side::Client, _) if self.awaits_startup => return self.startup(bytes, span, context),
            (Side::Server, Some(answer)) if std::mem::take(&mut self.awaits_encryption) => match answer {
                b'S' | b'G' => return Step::Stop(1),
                b'N' => return Step::Took(1, 0),
                _ => {}
            },
            _ => {}
        }
        let Some(&[kind, ref length @ ..]) = bytes.first_chunk::<HEADER_BYTES>() else {
            return Step::Need(HEADER_BYTES);
        };
        let Some(length) = number(length).checked_sub(4).filter(|_| kind.is_ascii_alphanumeric()) else {
            return Step::Bad;
        };
        let read: &[u8] = if side == Side::Client { b"QPBEC" } else { b"ECZ" };
        let kept = if read.contains(&kind) { length.min(KEPT_BYTES) } else { 0 };
        let Some(body) = bytes[HEADER_BYTES..].get(..kept) else { return Step::Need(HEADER_BYTES + kept) };
        match side {
            Side::Client => self.request(kind, body, kept < length, span.first, context),
            Side::Server => self.response(kind, body, span, context),
        }
        Step::Took(HEADER_BYTES + kept, (length - kept) as u64)
    }
}

impl Postgres {
    pub fn new(is_from_start: bool) -> Self {
        let messages = Messages {
            calls: Calls::new(is_from_start),
            statements: Named::default(),
            portals: Named::default(),
            batch: None,
            awaits_startup: is_from_start,
            awaits_encryption: false,
        };
        Self { framers: [Framer::new(is_from_start), Framer::new(is_from_start)], messages }
    }

    fn lose(&mut self, side: Side, context: &mut Context) {
        self.framers[side as usize].lose();
        let messages = &mut self.messages;
        (messages.awaits_startup, messages.awaits_encryption) = (false, false);
        if side == Side::Client {
            // A name may have been given to another statement meanwhile.
            (messages.statements, messages.portals, messages.batch) = Default::default();
        }
        messages.calls.lose(side, context);
    }
}

impl Decoder for Postgres {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next {
        let framer = &mut self.framers[side as usize];
        let types: &[u8] = if side == Side::Client { b"QPBDECHSX" } else { b"123ACDEGHIKNRSTZnst" };
        if framer.is_lost() && !chunk.bytes.is_empty() && is_messages(chunk.bytes, types) {
            framer.resume();
        }
        match framer.feed(chunk, |bytes, span| self.messages.parse(side, bytes, span, context)) {
            Fed::Fine => {}
            Fed::Stopped(rest) => return Next::Switched(rest),
            Fed::Lost => {
                context.out.coverage.unreadable_messages += 1;
                self.lose(side, context);
            }
        }
        Next::GoOn
    }

    fn gap(&mut self, side: Side, length: u64, _: Moment, context: &mut Context) {
        if !self.framers[side as usize].bridges(length) {
            self.lose(side, context);
        }
    }

    fn end(&self, ending: Ending, context: &mut Context) {
        self.messages.calls.end(ending, context);
    }

    fn held_bytes(&self) -> usize {
        let Messages { calls, statements, portals, .. } = &self.messages;
        let framers = self.framers.iter().map(Framer::held_bytes).sum::<usize>();
        framers + calls.held_bytes() + statements.held_bytes + portals.held_bytes
    }
}
