//! Makes up the packets of connections, and reads them.

use std::net::SocketAddrV4;

use etherparse::{PacketBuilder, TcpOptionElement};

use crate::{
    Analyzer, Coverage, Detail, Event, Exchange, Frame, Side,
    exchange::{MILLISECOND, SECOND},
};

pub const START: u64 = 1_700_000_000 * SECOND;
pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;

#[derive(Clone)]
pub struct Sent {
    pub time: u64,
    pub source: u32,
    pub interface: u32,
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    /// Flags, sequence number, acknowledgement and window. `None` for UDP.
    pub tcp: Option<(u8, u32, u32, u16)>,
    pub ip_id: u16,
    pub payload: Vec<u8>,
    pub snap_length: usize,
}

pub fn address(text: &str) -> SocketAddrV4 {
    text.parse().unwrap()
}

impl Sent {
    pub fn udp(time: u64, from: SocketAddrV4, to: SocketAddrV4, payload: Vec<u8>) -> Self {
        let ip_id = (time / MILLISECOND) as u16;
        Self { time, source: 0, interface: 0, from, to, tcp: None, ip_id, payload, snap_length: usize::MAX }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        let ip = PacketBuilder::ethernet2([0; 6], [0; 6]).ipv4(self.from.ip().octets(), self.to.ip().octets(), 64);
        match self.tcp {
            None => ip.udp(self.from.port(), self.to.port()).write(&mut frame, &self.payload).unwrap(),
            Some((flags, seq, ack, window)) => {
                let tcp = ip.tcp(self.from.port(), self.to.port(), seq, window).ack(ack);
                let timestamp = [TcpOptionElement::Timestamp(self.ip_id.into(), 0)];
                tcp.options(&timestamp).unwrap().write(&mut frame, &self.payload).unwrap();
                frame[47] = flags;
            }
        }
        frame[18..20].copy_from_slice(&self.ip_id.to_be_bytes());
        frame
    }
}

/// One connection. Each packet comes a millisecond after the last.
#[derive(Clone)]
pub struct Wire {
    pub sent: Vec<Sent>,
    pub now: u64,
    pub ends: [SocketAddrV4; 2],
    pub next: [u32; 2],
}

impl Wire {
    /// The server's port is the higher, so that nothing rests on the guess by ports.
    pub fn new(first_numbers: [u32; 2]) -> Self {
        Self {
            sent: Vec::new(),
            now: START,
            ends: ["10.0.0.1:4000", "10.0.0.2:50000"].map(address),
            next: first_numbers,
        }
    }

    pub fn open() -> Self {
        Self::new([0x1234_5678, 0x7654_3210]).connect()
    }

    pub fn connect(self) -> Self {
        self.packet(Side::Client, SYN, b"").packet(Side::Server, SYN | ACK, b"").packet(Side::Client, ACK, b"")
    }

    pub fn packet(mut self, side: Side, flags: u8, payload: &[u8]) -> Self {
        let [own, other] = [side, side.other()].map(|side| side as usize);
        self.now += MILLISECOND;
        let tcp = Some((flags, self.next[own], self.next[other], 1000));
        self.sent.push(Sent { tcp, ..Sent::udp(self.now, self.ends[own], self.ends[other], payload.into()) });
        self.next[own] = self.next[own].wrapping_add(payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0));
        self
    }

    pub fn ask(self, bytes: impl AsRef<[u8]>) -> Self {
        self.packet(Side::Client, ACK, bytes.as_ref())
    }

    pub fn answer(self, bytes: impl AsRef<[u8]>) -> Self {
        self.packet(Side::Server, ACK, bytes.as_ref())
    }

    pub fn wait(self, milliseconds: u64) -> Self {
        Self { now: self.now + milliseconds * MILLISECOND, ..self }
    }

    /// The capture lacks the last packet.
    pub fn lost(mut self) -> Self {
        self.sent.pop();
        self
    }

    /// The last packet is sent again.
    pub fn again(mut self) -> Self {
        let last = self.sent.last().unwrap().clone();
        self.sent.push(Sent { time: self.now, ip_id: last.ip_id.wrapping_add(999), ..last });
        self
    }

    pub fn close(self, first: Side) -> Self {
        self.packet(first, FIN | ACK, b"").packet(first.other(), FIN | ACK, b"").packet(first, ACK, b"")
    }

    pub fn results(&self) -> Vec<String> {
        analyze(&self.sent, Detail::Route).results()
    }
}

pub struct Found {
    pub events: Vec<Event>,
    pub coverage: Coverage,
}

pub fn analyze(packets: &[Sent], detail: Detail) -> Found {
    let mut analyzer = Analyzer::new(detail);
    for sent in packets {
        let bytes = sent.bytes();
        let data = &bytes[..bytes.len().min(sent.snap_length)];
        let Sent { time, source, interface, .. } = *sent;
        analyzer.add(&Frame { time, source, interface, link_type: 1, data, wire_length: bytes.len() as u32 });
    }
    analyzer.finish();
    Found { events: analyzer.take_events().collect(), coverage: analyzer.coverage() }
}

impl Found {
    /// All but the connects that succeeded.
    pub fn exchanges(&self) -> Vec<&Exchange> {
        let all = self.events.iter().filter_map(|event| if let Event::Exchange(it) = event { Some(it) } else { None });
        all.filter(|exchange| exchange.status != "connected").collect()
    }

    /// As `GET /a: 200`, with `!` after a failure.
    pub fn results(&self) -> Vec<String> {
        let words =
            |it: &Exchange| format!("{}: {}{}", it.route, it.status, if it.verdict.is_failure() { "!" } else { "" });
        self.exchanges().into_iter().map(words).collect()
    }

    pub fn faults(&self) -> String {
        let faults =
            self.events.iter().filter_map(|event| if let Event::Fault(_, it) = event { Some(it) } else { None });
        Vec::from_iter(faults.map(|fault| format!("{fault:?}"))).join(" ")
    }
}
