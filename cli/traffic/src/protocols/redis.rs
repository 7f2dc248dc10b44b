//! Redis, in RESP2 and RESP3. A value may be hundreds of megabytes, so it is counted through and never held.

use super::{
    calls::Calls,
    decoder::{Chunk, Context, Decoder, Ending, Moment, Next},
    framer::{Fed, Framer, Span, Step, line},
};
use crate::{
    exchange::{Protocol, Side, Verdict},
    fold,
};

/// Of a command's words, so many are kept with `--reveal`, and so much of each.
const KEPT_WORDS: usize = 32;
const KEPT_WORD_BYTES: usize = 256;
const REPLY_TYPES: &[u8] = b"+-:$*_,#!=(%~>|";

/// Enough of them to know Redis in the middle of a connection, where an array may also be a reply.
const COMMON_COMMANDS: &str = "GET SET MGET MSET DEL UNLINK EXISTS EXPIRE PEXPIRE TTL INCR INCRBY DECR SETEX SETNX GETEX PING \
    ECHO INFO AUTH HELLO SELECT HGET HSET HMGET HMSET HGETALL HDEL HINCRBY LPUSH RPUSH LPOP RPOP BLPOP BRPOP LRANGE LLEN SADD \
    SREM SMEMBERS SISMEMBER ZADD ZREM ZRANGE ZSCORE ZRANGEBYSCORE XADD XREAD XREADGROUP XACK EVAL EVALSHA MULTI EXEC WATCH \
    PUBLISH SCAN KEYS CLIENT CONFIG CLUSTER";
/// Their first argument is part of their name.
const WITH_SUBCOMMAND: &str = "ACL CLIENT CLUSTER COMMAND CONFIG FUNCTION LATENCY MEMORY MODULE OBJECT PUBSUB SCRIPT SENTINEL \
    SLOWLOG XGROUP XINFO";
/// After these the server speaks unasked.
const ENDING_REPLIES: [&str; 6] = ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR", "SYNC", "PSYNC"];

fn is_among(names: &str, word: &[u8]) -> bool {
    names.split(' ').any(|name| name.as_bytes().eq_ignore_ascii_case(word))
}

/// The number in a line such as `*3` or `$-1`.
fn count(line: &[u8]) -> Option<i64> {
    str::from_utf8(line.get(1..)?).ok()?.parse().ok()
}

fn is_name(word: &[u8]) -> bool {
    (1..=32).contains(&word.len()) && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
}

fn first_word(bytes: &[u8]) -> Option<&[u8]> {
    let (array, length) = line(bytes.get(..bytes.len().min(16)).filter(|it| it.starts_with(b"*"))?)?;
    let rest = Some(&bytes[length..]).filter(|rest| rest.starts_with(b"$") && count(array) > Some(0))?;
    let (bulk, length) = line(rest)?;
    line(&rest[length..]).map(|(word, _)| word).filter(|word| count(bulk) == Some(word.len() as i64) && is_name(word))
}

pub fn is_command(bytes: &[u8]) -> bool {
    first_word(bytes).is_some()
}

pub fn is_known_command(bytes: &[u8]) -> bool {
    first_word(bytes).is_some_and(|word| is_among(COMMON_COMMANDS, word))
}

/// A command as people type it looks like memcached's, so only the reply tells.
pub fn is_inline_exchange(client: &[u8], server: &[u8]) -> bool {
    let word = line(client).and_then(|(line, _)| line.split(|byte| *byte == b' ').next());
    word.is_some_and(|word| is_among(COMMON_COMMANDS, word)) && server.first().is_some_and(|it| b"+-:$*%".contains(it))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Ordinary,
    /// One of [`ENDING_REPLIES`].
    LastPaired,
}

/// One that is still coming.
struct Command {
    began: Moment,
    first_words: Vec<Vec<u8>>,
    words_left: i64,
}

/// One that is still coming.
#[derive(Clone, Copy)]
struct Reply {
    values_left: u64,
    has_request: bool,
}

/// All but the framers, which call into this.
struct Messages {
    calls: Calls<Kind>,
    command: Option<Command>,
    reply: Option<Reply>,
    /// For how many commands the client has asked not to get replies.
    silenced: u64,
}

pub struct Redis {
    framers: [Framer; 2],
    messages: Messages,
}

impl Messages {
    fn begin(&mut self, words: &[Vec<u8>], at: Moment, context: &mut Context) {
        let Some(first) = words.first() else { return };
        let name_words = if is_among(WITH_SUBCOMMAND, first) { 2 } else { 1 };
        let name = |word: &Vec<u8>| if is_name(word) { fold::shortened(word).to_uppercase() } else { "?".into() };
        let route = Vec::from_iter(words.iter().take(name_words).map(name)).join(" ");
        let kind = if ENDING_REPLIES.contains(&route.as_str()) { Kind::LastPaired } else { Kind::Ordinary };
        if let Some(mode) = words.get(2).filter(|_| route == "CLIENT REPLY") {
            self.silenced = match &mode.to_ascii_uppercase()[..] {
                b"OFF" => u64::MAX,
                b"SKIP" => self.silenced.max(2),
                b"ON" => 0,
                _ => self.silenced,
            };
        }
        let mut exchange = context.begin(Protocol::Redis, at, route);
        if context.out.reveals() {
            exchange.request = Some(Vec::from_iter(words.iter().map(|word| fold::shortened(word))).join(" "));
        }
        if let Some(left) = self.silenced.checked_sub(1) {
            self.silenced = left;
            return context.report(exchange.with_status("no reply wanted", Verdict::Fine));
        }
        self.calls.push(exchange, kind, at, context);
    }

    fn command(&mut self, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        if let Some(command) = self.command.take_if(|command| command.words_left <= 0) {
            self.begin(&command.first_words, command.began, context);
        }
        let Some((line, length)) = line(bytes) else { return Step::NeedLine };
        match (&mut self.command, line.first(), count(line)) {
            (None, Some(b'*'), Some(words_left)) => {
                self.command = Some(Command { began: span.first, first_words: Vec::new(), words_left })
            }
            (None, None | Some(b'a'..=b'z' | b'A'..=b'Z'), _) => {
                let words = line.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).take(KEPT_WORDS);
                self.begin(&Vec::from_iter(words.map(Into::into)), span.first, context);
            }
            (Some(Command { first_words: words, words_left: left, .. }), Some(b'$'), Some(size @ 0..)) => {
                let is_kept = words.len() < if context.out.reveals() { KEPT_WORDS } else { 3 };
                let kept = if is_kept { size.min(KEPT_WORD_BYTES as i64) as usize } else { 0 };
                let Some(word) = bytes[length..].get(..kept) else { return Step::Need(length + kept) };
                words.extend(is_kept.then(|| word.into()));
                *left -= 1;
                return Step::Took(length + kept, size.cast_unsigned() + 2 - kept as u64);
            }
            _ => return Step::Bad,
        }
        Step::Took(length, 0)
    }

    /// Gives the first open request the status of a reply that begins with this line. Returns whether there is one.
    fn answer(&mut self, line: &[u8], at: Moment, context: &mut Context) -> bool {
        let is_pushed = line.starts_with(b">") && !self.calls.first().is_some_and(|call| call.kind == Kind::LastPaired);
        let has_request = !is_pushed && self.calls.answered(at, context).is_some();
        if has_request {
            self.set_status(line, context);
        }
        has_request
    }

    /// Of the first open request, unless it has an error already.
    fn set_status(&mut self, line: &[u8], context: &Context) {
        let Some(call) = self.calls.first().filter(|call| !call.is_being_answered || call.exchange.status == "OK")
        else {
            return;
        };
        let code = line[1..].split(|byte| *byte == b' ').next().unwrap_or_default();
        let is_code = is_name(code) && code.iter().all(u8::is_ascii_uppercase);
        (call.exchange.status, call.exchange.verdict) = match line {
            // A cluster sends its clients on in this way, and a script is loaded after its first miss.
            [b'-', ..] if matches!(code, b"MOVED" | b"ASK" | b"NOSCRIPT") => {
                (fold::shortened(code).into(), Verdict::Fine)
            }
            [b'-', ..] if matches!(code, b"ERR" | b"WRONGTYPE" | b"NOAUTH" | b"WRONGPASS" | b"NOPERM") => {
                (fold::shortened(code).into(), Verdict::Rejected)
            }
            [b'-', ..] if is_code => (fold::shortened(code).into(), Verdict::Failed),
            [b'-' | b'!', ..] => ("ERR".into(), Verdict::Rejected),
            _ => ("OK".into(), Verdict::Fine),
        };
        if line.starts_with(b"-") && context.out.reveals() {
            call.exchange.revealed.push(format!("< {}", fold::shortened(&line[1..])));
        }
        call.is_being_answered = true;
        if line.starts_with(b"-") {
            call.kind = Kind::Ordinary;
        }
    }

    fn reply(&mut self, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        if self.reply.take_if(|reply| reply.values_left == 0).is_some_and(|reply| reply.has_request)
            && self.calls.complete(span.last.time, context) == Some(Kind::LastPaired)
        {
            return Step::Stop(0);
        }
        let Some((line, length)) = line(bytes) else { return Step::NeedLine };
        let size = count(line).map(|size| u64::try_from(size).ok());
        let (inner_values, to_skip) = match (line.first(), size) {
            (Some(b'$' | b'=' | b'!'), Some(size)) => (0, size.map_or(0, |size| size + 2)),
            (Some(b'*' | b'~' | b'>'), Some(size)) => (size.unwrap_or(0), 0),
            (Some(b'%'), Some(Some(pairs))) => (pairs * 2, 0),
            // Attributes stand before the value that they are about.
            (Some(b'|'), Some(Some(pairs))) => (pairs * 2 + 1, 0),
            (Some(b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'('), _) => (0, 0),
            _ => return Step::Bad,
        };
        // A transaction's reply holds those of its commands.
        if line.starts_with(b"-") && self.reply.is_some_and(|reply| reply.has_request) {
            self.set_status(line, context);
        }
        let reply =
            self.reply.unwrap_or_else(|| Reply { values_left: 1, has_request: self.answer(line, span.first, context) });
        self.reply = Some(Reply { values_left: (reply.values_left - 1).saturating_add(inner_values), ..reply });
        Step::Took(length, to_skip)
    }
}

impl Redis {
    pub fn new(is_from_start: bool) -> Self {
        let messages = Messages { calls: Calls::new(is_from_start), command: None, reply: None, silenced: 0 };
        Self { framers: [Framer::new(is_from_start), Framer::new(is_from_start)], messages }
    }

    fn lose(&mut self, side: Side, context: &mut Context) {
        self.framers[side as usize].lose();
        match side {
            Side::Client => self.messages.command = None,
            Side::Server => self.messages.reply = None,
        }
        self.messages.calls.lose(side, context);
    }
}

impl Decoder for Redis {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next {
        let (framer, messages) = (&mut self.framers[side as usize], &mut self.messages);
        let is_reply =
            || chunk.bytes.first().is_some_and(|it| REPLY_TYPES.contains(it)) && messages.calls.awaits(chunk.at);
        if framer.is_lost() && if side == Side::Client { is_command(chunk.bytes) } else { is_reply() } {
            framer.resume();
        }
        let parse = if side == Side::Client { Messages::command } else { Messages::reply };
        match framer.feed(chunk, |bytes, span| parse(messages, bytes, span, context)) {
            Fed::Fine => {}
            Fed::Stopped(_) => return Next::Unread,
            Fed::Lost => {
                context.out.coverage.unreadable_messages += 1;
                self.lose(side, context);
            }
        }
        Next::GoOn
    }

    fn gap(&mut self, side: Side, length: u64, at: Moment, context: &mut Context) {
        if self.framers[side as usize].bridges(length) {
            self.data(side, Chunk { bytes: &[], at }, context);
        } else {
            self.lose(side, context);
        }
    }

    fn end(&self, ending: Ending, context: &mut Context) {
        self.messages.calls.end(ending, context);
    }

    fn held_bytes(&self) -> usize {
        let words = self.messages.command.as_ref().map_or(0, |command| command.first_words.len() * KEPT_WORD_BYTES);
        self.framers.iter().map(Framer::held_bytes).sum::<usize>() + self.messages.calls.held_bytes() + words
    }
}
