//! The part of TLS that is in the clear: the server's name, the version, alerts, and when the handshake ends.

use rustls::AlertDescription;

use super::{
    decoder::{Chunk, Context, Decoder, Ending, Moment, Next},
    framer::{Fed, Framer, Span, Step, number},
};
use crate::{
    exchange::{Exchange, Protocol, Side, Verdict},
    fold,
};

const HEADER_BYTES: usize = 5;
const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const MAX_RECORD_BYTES: usize = (16 << 10) + 2048;
const TLS_1_3: usize = 0x0304;
/// An alert, its real type and a tag. TLS 1.3's Finished is longer than any such record.
const ENCRYPTED_ALERT_BYTES: usize = 19;
const SERVER_NAME: usize = 0;
const SUPPORTED_VERSIONS: usize = 43;
/// After a hello's type and length: its version and its random bytes.
const HELLO_START_BYTES: usize = 4 + 2 + 32;

pub fn is_client_hello(bytes: &[u8]) -> bool {
    matches!(bytes, [HANDSHAKE, 3, _, _, _, 1, _, _, _, 3, ..])
}

pub fn is_encrypted_record(bytes: &[u8]) -> bool {
    let [APPLICATION_DATA, 3, 3, high, low, rest @ ..] = bytes else { return false };
    let length = number(&[*high, *low]);
    length <= MAX_RECORD_BYTES && rest.get(length..).is_none_or(|next| next.is_empty() || next[0] == APPLICATION_DATA)
}

/// Splits off a field that starts with its length in `width` bytes.
fn field<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = number(bytes.split_off(..width)?);
    bytes.split_off(..length)
}

/// `extensions` begins with the length of all of them, and may be cut short.
fn extension(extensions: &[u8], wanted: usize) -> Option<&[u8]> {
    let mut rest = extensions.get(2..)?;
    loop {
        let kind = number(rest.split_off(..2)?);
        let body = field(&mut rest, 2)?;
        if kind == wanted {
            return Some(body);
        }
    }
}

/// The name that a ClientHello asks for. `None` if the bytes are no such record.
///
/// It is read by hand, because parsers want the whole message, and one with a post-quantum key fills two packets.
pub fn server_name(record: &[u8]) -> Option<Option<&[u8]>> {
    let name = || {
        let mut rest = record.get(HEADER_BYTES + HELLO_START_BYTES..)?;
        // The session, the ciphers and the compression methods.
        [1, 2, 1].into_iter().try_for_each(|width| field(&mut rest, width).map(drop))?;
        field(&mut extension(rest, SERVER_NAME)?.get(3..)?, 2)
    };
    is_client_hello(record).then(name)
}

fn version_of_server_hello(hello: &[u8]) -> Option<usize> {
    let mut rest = hello.get(HELLO_START_BYTES..4 + number(hello.get(1..4)?))?;
    field(&mut rest, 1)?;
    // The cipher and the compression method come first.
    Some(number(extension(rest.get(3..)?, SUPPORTED_VERSIONS).filter(|it| it.len() == 2).unwrap_or(&hello[4..6])))
}

/// All but the framers, which call into this.
#[derive(Default)]
struct Handshake {
    exchange: Option<Exchange>,
    version: Option<usize>,
    /// By [`Side`].
    has_changed_cipher: [bool; 2],
}

#[derive(Default)]
pub struct Tls {
    framers: [Framer; 2],
    handshake: Handshake,
}

impl Handshake {
    fn stop(&mut self, status: String, verdict: Verdict, time: u64, context: &mut Context) -> Step {
        if let Some(exchange) = self.exchange.take() {
            context.out.coverage.encrypted_connections += u64::from(verdict == Verdict::Fine);
            context.report(exchange.with_status(status, verdict).answered_at(time));
        }
        Step::Stop(0)
    }

    fn parse(&mut self, side: Side, bytes: &[u8], span: Span, context: &mut Context) -> Step {
        let time = span.last.time;
        let Some(&[kind, major, _, high, low]) = bytes.first_chunk() else { return Step::Need(HEADER_BYTES) };
        let length = number(&[high, low]);
        if major != 3 || length > MAX_RECORD_BYTES {
            return self.stop(format!("the {side} does not speak TLS"), Verdict::Failed, time, context);
        }
        let is_hello =
            kind == HANDSHAKE && if side == Side::Client { self.exchange.is_none() } else { self.version.is_none() };
        let kept = if is_hello || kind == ALERT { length } else { 0 };
        let Some(body) = bytes[HEADER_BYTES..].get(..kept) else { return Step::Need(HEADER_BYTES + kept) };
        let is_1_3 = self.version == Some(TLS_1_3);
        self.has_changed_cipher[side as usize] |= kind == CHANGE_CIPHER_SPEC;
        let is_finishing = kind == APPLICATION_DATA && side == Side::Client && is_1_3;
        match (kind, body) {
            (HANDSHAKE, _) if is_hello && side == Side::Client => {
                let name = server_name(&bytes[..HEADER_BYTES + kept]).flatten();
                self.exchange =
                    Some(context.begin(Protocol::Tls, span.first, name.map_or("(no name)".into(), fold::shortened)));
            }
            (HANDSHAKE, [2, ..]) => self.version = version_of_server_hello(body),
            // A warning, but not the one that closes the connection.
            (ALERT, [1, code]) if *code != 0 => {}
            (ALERT, [_, code]) => {
                return self.stop(
                    format!("{:?} from {side}", AlertDescription::from(*code)),
                    Verdict::Failed,
                    time,
                    context,
                );
            }
            _ if kind == ALERT || is_finishing && length == ENCRYPTED_ALERT_BYTES => {
                return self.stop(format!("encrypted alert from {side}"), Verdict::Failed, time, context);
            }
            _ if is_finishing || !is_1_3 && self.has_changed_cipher == [true; 2] => {
                let minor = self.version.and_then(|version| version.checked_sub(0x0301)).filter(|minor| *minor <= 3);
                return self.stop(
                    minor.map_or("TLS".into(), |minor| format!("TLS 1.{minor}")),
                    Verdict::Fine,
                    time,
                    context,
                );
            }
            _ => {}
        }
        Step::Took(HEADER_BYTES + kept, (length - kept) as u64)
    }
}

impl Decoder for Tls {
    fn data(&mut self, side: Side, chunk: Chunk, context: &mut Context) -> Next {
        match self.framers[side as usize].feed(chunk, |bytes, span| self.handshake.parse(side, bytes, span, context)) {
            Fed::Fine => Next::GoOn,
            Fed::Lost | Fed::Stopped(_) => Next::Encrypted,
        }
    }

    fn gap(&mut self, side: Side, length: u64, _: Moment, context: &mut Context) {
        if self.framers[side as usize].bridges(length) || self.framers[0].is_lost() {
            return;
        }
        let [(hello, began), _] = self.framers.each_mut().map(Framer::lose);
        let name = server_name(&hello).map(|name| name.map_or("(unknown)".into(), fold::shortened));
        let exchange = self.handshake.exchange.take().or(name.map(|name| context.begin(Protocol::Tls, began, name)));
        exchange.into_iter().for_each(|exchange| context.report(Ending::Unseen.of_unanswered(exchange)));
        context.out.coverage.encrypted_connections += 1;
    }

    fn end(&self, ending: Ending, context: &mut Context) {
        let Some(exchange) = self.handshake.exchange.clone() else { return };
        context.report(match ending {
            Ending::Closed(Side::Client, time) if self.handshake.version.is_some() => {
                exchange.failed_at(time, "closed by client")
            }
            _ => ending.of_unanswered(exchange),
        });
    }

    fn held_bytes(&self) -> usize {
        self.framers.iter().map(Framer::held_bytes).sum()
    }
}
