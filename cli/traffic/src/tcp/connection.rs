//! One TCP connection: its handshake, its faults, and its bytes in the order in which they were exchanged.
//!
//! A segment waits for the bytes before it, and for the other side's bytes that it acknowledges. So an answer never
//! reaches the decoder before its request, however the capture has ordered them.

use std::net::SocketAddr;

use super::stream::{Segment, Stream};
use crate::{
    exchange::{CONNECT, Event, Exchange, Fault, Peers, Protocol, SECOND, Side, Verdict, between, status},
    frame::{Packet, TcpHeader, distance},
    output::Output,
    protocols::{Chunk, Conversation, Ending, Moment},
};

/// How long bytes that the receiver has acknowledged are waited for. By then the capture has lost them.
const WAIT_FOR_CAPTURE: u64 = SECOND;
/// How long a connection that is over is kept, so that its last packets do not pass for a new one.
const LINGER: u64 = 5 * SECOND;
const LONGEST_RETRANSMISSION: u64 = 1000 * SECOND;
const MAX_HELD_BYTES: usize = 2 << 20;
/// No window is this large, so an acknowledgement that is further ahead says nothing.
const MAX_WINDOW_BYTES: i32 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connecting,
    Open,
    Over,
    /// It is another connection, as seen after NAT.
    Copy,
}

pub struct Connection {
    state: State,
    peers: Peers,
    /// By [`Side`], what each has sent.
    streams: [Stream; 2],
    /// The sequence number of the client's SYN.
    syn: Option<u32>,
    /// Whether the server has answered the SYN as part of an earlier connection. The client then resets that, and goes on.
    is_challenged: bool,
    first_seen: u64,
    last_seen: u64,
    ended_at: u64,
    /// Who sent the first FIN, and when.
    closed_by: Option<(Side, u64)>,
    conversation: Conversation,
}

impl Connection {
    /// Joined midway, `is_from_client` is a first guess, which the protocol may correct.
    pub fn new(packet: &Packet, header: &TcpHeader, is_from_client: bool) -> Self {
        let (client, server) = if is_from_client { (packet.from, packet.to) } else { (packet.to, packet.from) };
        let syn = header.syn.then(|| header.ack.map_or(header.seq, |ack| ack.wrapping_sub(1)));
        let mut streams = <[Stream; 2]>::default();
        streams[Side::Client as usize].next = syn.map(|syn| syn.wrapping_add(1));
        streams[Side::Client as usize].has_begun = header.syn;
        Self {
            state: if header.syn { State::Connecting } else { State::Open },
            peers: Peers { client, server, translated: None, source: packet.place.source },
            streams,
            syn,
            is_challenged: false,
            // The handshake's time is not known without its first packet.
            first_seen: if header.syn && !is_from_client { 0 } else { packet.time },
            last_seen: packet.time,
            ended_at: 0,
            closed_by: None,
            conversation: Conversation::new(header.syn),
        }
    }

    fn stream(&mut self, side: Side) -> &mut Stream {
        &mut self.streams[side as usize]
    }

    fn side_of(&self, sender: SocketAddr) -> Side {
        if sender == self.peers.client { Side::Client } else { Side::Server }
    }

    pub fn held_bytes(&self) -> usize {
        self.streams[0].held_bytes + self.streams[1].held_bytes + self.conversation.held_bytes()
    }

    pub fn last_seen(&self) -> u64 {
        self.last_seen
    }

    pub fn is_over(&self) -> bool {
        self.state == State::Over
    }

    pub fn is_copy(&self) -> bool {
        self.state == State::Copy
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        let has_begun = |connection: &Self| connection.streams.iter().any(|stream| stream.interface.is_some());
        has_begun(self) && (!has_begun(other) || self.first_seen < other.first_seen)
    }

    /// The sender's address, and then the receiver's.
    pub fn ends_as_sent_by(&self, sender: SocketAddr) -> [SocketAddr; 2] {
        [sender, if self.side_of(sender) == Side::Client { self.peers.server } else { self.peers.client }]
    }

    /// A packet that `sender` sent here had the sender's and the receiver's addresses `elsewhere`.
    pub fn note_translation(&mut self, sender: SocketAddr, elsewhere: [SocketAddr; 2]) {
        let server = elsewhere[usize::from(self.side_of(sender) == Side::Client)];
        self.peers.translated = Some(server).filter(|server| *server != self.peers.server).or(self.peers.translated);
    }

    pub fn become_copy(&mut self) {
        (self.state, self.streams, self.conversation) = (State::Copy, Default::default(), Conversation::new(false));
    }

    /// Whether this packet is of a new connection with the same addresses.
    pub fn is_replaced_by(&self, packet: &Packet, header: &TcpHeader) -> bool {
        if header.syn {
            let is_same = header.ack.map_or(self.syn == Some(header.seq), |ack| self.answers_syn(ack));
            let is_reused =
                self.is_over() && header.ack.is_none() && packet.time > self.ended_at.saturating_add(SECOND);
            return !is_same || is_reused;
        }
        // The peers have ignored what looked like its end, as they do a reset that is out of the window.
        let end = header.seq.wrapping_add(packet.payload.len() as u32);
        self.is_over()
            && packet.time > self.ended_at.saturating_add(SECOND)
            && !packet.payload.is_empty()
            && self.streams[self.side_of(packet.from) as usize].goes_further(end)
    }

    fn connect(&self) -> Exchange {
        Exchange::new(Protocol::Tcp, self.peers, self.first_seen, CONNECT.into())
    }

    fn end(&mut self, time: u64) {
        (self.state, self.ended_at, self.conversation) = (State::Over, time, Conversation::new(false));
    }

    /// The handshake has failed.
    pub fn refuse(&mut self, time: u64, status: &'static str, out: &mut Output) {
        if self.state == State::Connecting {
            out.push(self.connect().failed_at(time, status));
            self.end(time);
        }
    }

    /// With Fast Open, a SYN also has data.
    fn answers_syn(&self, ack: u32) -> bool {
        self.syn.is_some_and(|syn| (1..1 << 16).contains(&distance(ack, syn)))
    }

    /// How long its client went on waiting after its last SYN does not show.
    fn unanswered_connect(&self, now: u64) -> Exchange {
        let duration = between(self.first_seen, self.last_seen).filter(|waited| *waited > 0);
        Exchange { duration, ..self.connect().waiting_at(now, status::TIMED_OUT) }
    }

    fn is_of_earlier_connection(&self, side: Side, header: &TcpHeader) -> bool {
        let answers_syn = header.ack.is_some_and(|ack| self.answers_syn(ack));
        match side {
            Side::Server => !header.syn && !header.rst && !answers_syn,
            Side::Client => header.rst && self.is_challenged,
        }
    }

    fn add_to_handshake(&mut self, side: Side, time: u64, header: &TcpHeader, out: &mut Output) {
        if header.rst && side == Side::Server {
            return self.refuse(time, status::REFUSED, out);
        }
        // The client's ACK shows that it was answered, even if the capture lacks the answer.
        if header.ack.is_some() && !header.rst {
            let connected = self.connect().with_status(status::CONNECTED, Verdict::Fine);
            out.push(if header.syn { connected.answered_at(time) } else { connected });
            self.state = State::Open;
            self.stream(Side::Server).has_begun = true;
        }
    }

    pub fn add(&mut self, packet: &Packet, header: &TcpHeader, out: &mut Output) {
        let time = packet.time;
        self.last_seen = time;
        // Another pod or node has another clock, and nothing new.
        if matches!(self.state, State::Over | State::Copy) || packet.place.source != self.peers.source {
            return;
        }
        let side = self.side_of(packet.from);
        let is_first = self.stream(side).interface.is_none();
        let counts = *self.stream(side).interface.get_or_insert(packet.place.interface) == packet.place.interface;
        if self.state == State::Connecting {
            if self.is_of_earlier_connection(side, header) {
                return self.is_challenged = true;
            }
            self.add_to_handshake(side, time, header, out);
        }
        if header.rst {
            return self.reset(side, time, header, out);
        }
        let seq = header.seq.wrapping_add(header.syn.into());
        let segment =
            Segment { seq, ack: header.ack, time, bytes: packet.payload, missing: packet.missing, fin: header.fin };
        let is_empty = segment.end() == seq;
        let is_repeated = counts && if header.syn { !is_first } else { !is_empty && self.stream(side).note(&segment) };
        let is_full = counts && header.window == 0 && !header.syn && !header.fin;
        let faults = [is_repeated.then_some(Fault::Retransmit), is_full.then_some(Fault::ZeroWindow(side))];
        out.events.extend(faults.into_iter().flatten().map(|fault| Event::Fault(self.peers, fault)));

        if let Some(ack) = header.ack {
            let other = self.stream(side.other());
            other.next.get_or_insert(ack);
            other.acknowledge(ack);
        }
        // A keepalive is numbered one before the next byte, so an empty segment does not show where the stream is.
        if header.syn || !is_empty {
            self.stream(side).next.get_or_insert(seq);
        }
        if !is_empty {
            self.accept(side, segment, out);
        }
        self.release(Some(time), out);
    }

    /// Passes over what is known to have been sent, and has not been delivered.
    fn skip_acknowledged(&mut self, out: &mut Output) {
        self.release(None, out);
        for side in [Side::Client, Side::Server] {
            // A single one may be a FIN.
            let length = self.awaited_from_other(side.other(), self.streams[side as usize].acknowledged);
            if length > 1 && self.state == State::Open {
                self.skip(side, length, 0, out);
            }
        }
    }

    fn reset(&mut self, side: Side, time: u64, header: &TcpHeader, out: &mut Output) {
        if self.state == State::Connecting {
            out.push(self.connect().failed_at(time, status::reset_by(side)));
        }
        if self.is_over() {
            return;
        }
        out.events.push(Event::Fault(self.peers, Fault::Reset(side)));
        // Its receiver ignores one that is outside the window.
        let offset = self.streams[side as usize].next.map_or(0, |next| distance(header.seq, next));
        if self.state == State::Open && offset.unsigned_abs() > MAX_WINDOW_BYTES.cast_unsigned() {
            return;
        }
        self.stream(side).acknowledge(header.seq);
        header.ack.into_iter().for_each(|ack| self.stream(side.other()).acknowledge(ack));
        self.skip_acknowledged(out);
        // A side that has closed resets whatever still comes, and the close is what the request met.
        let ending = self.closed_by.map_or(Ending::Reset(side, time), |(side, time)| Ending::Closed(side, time));
        self.conversation.end(ending, self.peers, out);
        self.end(time);
    }

    /// How many of the other side's bytes this segment acknowledges that have not been delivered.
    fn awaited_from_other(&self, side: Side, ack: Option<u32>) -> u32 {
        let other = &self.streams[side.other() as usize];
        let ahead = ack.zip(other.next).map_or(0, |(ack, next)| distance(ack, next));
        if (1..MAX_WINDOW_BYTES).contains(&ahead) && !other.has_ended { ahead.cast_unsigned() } else { 0 }
    }

    /// How many bytes are lacking before this one.
    fn hole_before(&self, side: Side, seq: u32) -> u32 {
        self.streams[side as usize].next.map_or(0, |next| distance(seq, next).max(0).cast_unsigned())
    }

    fn is_ready(&self, side: Side, seq: u32, ack: Option<u32>) -> bool {
        self.hole_before(side, seq) == 0 && self.awaited_from_other(side, ack) == 0
    }

    fn accept(&mut self, side: Side, segment: Segment<&[u8]>, out: &mut Output) {
        let stream = &self.streams[side as usize];
        if stream.next.is_some_and(|next| distance(segment.end(), next) <= 0) {
            return;
        }
        if self.is_ready(side, segment.seq, segment.ack) {
            self.deliver(side, segment, out);
        } else {
            self.stream(side).hold(segment);
        }
    }

    /// Passes over bytes that will not come. `time` is when they were sent, if that is known.
    fn skip(&mut self, side: Side, length: u32, time: u64, out: &mut Output) {
        let stream = self.stream(side);
        stream.next = stream.next.map(|next| next.wrapping_add(length));
        out.coverage.missing_bytes += if stream.has_begun { u64::from(length) } else { 0 };
        self.conversation.gap(side, length.into(), Moment { time, ..Moment::default() }, self.peers, out);
    }

    fn deliver(&mut self, mut side: Side, mut segment: Segment<&[u8]>, out: &mut Output) {
        let stream = self.stream(side);
        let seq = stream.next.unwrap_or(segment.seq);
        if distance(segment.end(), seq) <= 0 || stream.has_ended {
            return;
        }
        // A clock that was set back is no reason to wait.
        if stream.delivered_at.saturating_sub(segment.time) < LONGEST_RETRANSMISSION {
            segment.time = segment.time.max(stream.delivered_at);
        }
        stream.delivered_at = segment.time;
        let known = seq.wrapping_sub(segment.seq) as usize;
        let bytes = segment.bytes.get(known..).unwrap_or_default();
        (stream.next, stream.has_begun) = (Some(seq.wrapping_add(bytes.len() as u32)), true);
        if !bytes.is_empty() {
            let chunk = Chunk { bytes, at: Moment { time: segment.time, seq, ack: segment.ack } };
            if self.conversation.search(side, bytes, out) != side {
                let Peers { client, server, .. } = self.peers;
                self.peers = Peers { client: server, server: client, translated: None, ..self.peers };
                self.streams.reverse();
                self.closed_by = self.closed_by.map(|(side, time)| (side.other(), time));
                side = side.other();
            }
            self.conversation.data(side, chunk, self.peers, out);
        }
        let cut_off = self.hole_before(side, segment.end().wrapping_sub(segment.fin.into()));
        if cut_off > 0 {
            self.skip(side, cut_off, segment.time, out);
        }
        if segment.fin {
            let stream = self.stream(side);
            (stream.next, stream.has_ended) = (Some(segment.end()), true);
            let (first, time) = *self.closed_by.get_or_insert((side, segment.time));
            self.conversation.fin(side, segment.time, self.peers, out);
            if self.stream(side.other()).has_ended {
                self.conversation.end(Ending::Closed(first, time), self.peers, out);
                self.end(segment.time);
            }
        }
    }

    /// Whether what this side's first held segment waits for is worth waiting for no longer. A hole that the receiver
    /// has not acknowledged is one on the wire too, and the sender will fill it.
    fn is_overdue(&self, side: Side, held: &Segment<Vec<u8>>, now: Option<u64>) -> bool {
        let Some(now) = now.filter(|_| self.streams[0].held_bytes + self.streams[1].held_bytes <= MAX_HELD_BYTES)
        else {
            return true;
        };
        let is_acknowledged = self.streams[side as usize].acknowledged.is_some_and(|ack| distance(ack, held.seq) >= 0);
        now.saturating_sub(held.time) >= WAIT_FOR_CAPTURE && (is_acknowledged || self.hole_before(side, held.seq) == 0)
    }

    /// Gives up the first thing that this side's first held segment waits for.
    fn give_up(&mut self, side: Side, seq: u32, ack: Option<u32>, out: &mut Output) {
        let awaited = self.awaited_from_other(side, ack);
        let other = self.streams[side.other() as usize].first_held();
        let before_others = other.map_or(awaited, |held| self.hole_before(side.other(), held.seq).min(awaited));
        match (self.hole_before(side, seq), before_others) {
            (0, 0) => {
                // Each side acknowledges what the other sent later, which no real connection does.
                if let Some(held) = self.stream(side).take_held() {
                    self.deliver(side, held.borrowed(), out);
                }
            }
            (0, length) => self.skip(side.other(), length, 0, out),
            (length, _) => self.skip(side, length, 0, out),
        }
    }

    /// Delivers the held segments whose turn has come. With no `now`, nothing is waited for.
    fn release(&mut self, now: Option<u64>, out: &mut Output) {
        loop {
            let first = |side: Side| Some((side, self.streams[side as usize].first_held()?));
            let firsts = [Side::Client, Side::Server].map(first);
            let waiting = || firsts.iter().flatten();
            if let Some(&(side, _)) = waiting().find(|(side, held)| self.is_ready(*side, held.seq, held.ack)) {
                if let Some(held) = self.stream(side).take_held() {
                    self.deliver(side, held.borrowed(), out);
                }
                continue;
            }
            let overdue = waiting().filter(|(side, held)| self.is_overdue(*side, held, now));
            // One that waits only for the other side's segments goes after those.
            let order = |(side, held): &&(Side, &Segment<_>)| (self.hole_before(*side, held.seq) == 0, held.time);
            let Some(&(side, &Segment { seq, ack, .. })) = overdue.min_by_key(order) else { return };
            self.give_up(side, seq, ack, out);
        }
    }

    /// Returns false once it can be dropped.
    pub fn sweep(&mut self, now: u64, out: &mut Output) -> bool {
        let idle = now.saturating_sub(self.last_seen);
        match self.state {
            State::Open => self.release(Some(now), out),
            // The pauses between SYNs double, so by now the client has given up.
            State::Connecting if idle > self.last_seen.saturating_sub(self.first_seen).saturating_add(3 * SECOND) => {
                out.push(self.unanswered_connect(now));
                self.end(now);
            }
            State::Connecting => {}
            // A copy that goes on is known again by its next packet.
            State::Over | State::Copy => return idle < LINGER,
        }
        true
    }

    /// Whether bytes of the server's are known to have been sent that the decoder has not had.
    fn lacks_answers(&self) -> bool {
        let server = &self.streams[Side::Server as usize];
        server.first_held().is_some() || self.awaited_from_other(Side::Client, server.acknowledged) > 0
    }

    pub fn report_open(&self, now: u64, out: &mut Output) {
        let ending = match (self.state, self.closed_by) {
            (State::Over | State::Copy, _) => return,
            (State::Connecting, _) => return out.push(self.unanswered_connect(now)),
            _ if self.lacks_answers() => Ending::Unseen,
            (_, Some((Side::Server, time))) => Ending::Closed(Side::Server, time),
            _ => Ending::CaptureEnded(now),
        };
        self.conversation.end(ending, self.peers, out);
    }

    pub fn finish(&mut self, now: u64, out: &mut Output) {
        self.skip_acknowledged(out);
        self.report_open(now, out);
    }

    /// It is given up for lack of room.
    pub fn forget(&mut self, out: &mut Output) {
        self.release(None, out);
        match self.state {
            State::Over | State::Copy => return,
            State::Connecting => out.push(self.connect()),
            State::Open => self.conversation.end(Ending::Unseen, self.peers, out),
        }
        out.coverage.forgotten += 1;
    }
}
