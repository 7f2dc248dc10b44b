use etherparse::PacketBuilder;
use nodescope_client::fan_out::CallId;
use nodescope_fuzz::fuzz;

use super::{conversations::Conversations, *};

const CLIENT: ([u8; 4], u16) = ([10, 0, 0, 1], 40000);
const SERVER: ([u8; 4], u16) = ([10, 0, 0, 2], 80);
const RESOLVER: ([u8; 4], u16) = ([10, 0, 0, 3], 53);
const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;

fn tcp(from: ([u8; 4], u16), to: ([u8; 4], u16), flags: u8, seq: u32, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([0; 6], [0; 6])
        .ipv4(from.0, to.0, 64)
        .tcp(from.1, to.1, seq, 100)
        .write(&mut frame, payload)
        .unwrap();
    frame[47] = flags;
    frame
}

fn udp(from: ([u8; 4], u16), to: ([u8; 4], u16), payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([0; 6], [0; 6])
        .ipv4(from.0, to.0, 64)
        .udp(from.1, to.1)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

fn dns(id: u8, result: Option<u8>) -> Vec<u8> {
    let header = [
        0,
        id,
        if result.is_some() { 0x81 } else { 1 },
        result.unwrap_or(0),
        0,
        1,
        0,
        u8::from(result == Some(0)),
        0,
        0,
        0,
        0,
    ];
    let answer = if result == Some(0) { &b"\xc0\x0c\0\x01\0\x01\0\0\0\x05\0\x04\x0a\0\0\x09"[..] } else { b"" };
    let message = [&header, &b"\x02db\x04shop\0\0\x01\0\x01"[..], answer].concat();
    if result.is_some() { udp(RESOLVER, CLIENT, &message) } else { udp(CLIENT, RESOLVER, &message) }
}

#[allow(deprecated)] // for its lack of post-quantum keys, which no connection here needs
fn client_hello() -> Vec<u8> {
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    rustls::ClientConnection::new(config.into(), "db.example".try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    hello
}

fn samples() -> Vec<(Vec<u8>, &'static str)> {
    let in_vxlan = [&[8, 0, 0, 0, 0, 0, 7, 0], &udp(CLIENT, SERVER, b"abc")[..]].concat();
    let arp = [&[0; 12][..], b"\x81\0\0\x05\x08\x06\0\x01\x08\0\x06\x04\0\x01", &[2; 6], &CLIENT.0, &[0; 6], &SERVER.0]
        .concat();
    vec![
        (tcp(CLIENT, SERVER, SYN, 5, b""), "TCP [SYN] seq 5 win 100 len 0"),
        (tcp(CLIENT, SERVER, ACK, 5, b"GET /a HTTP/1.1\r\nHost: web\r\nAcc"), "len 31: GET /a HTTP/1.1 (host web)"),
        (tcp(SERVER, CLIENT, ACK, 5, b"HTTP/1.1 503 Busy\r\nA: b\r\n\r\n"), ": HTTP/1.1 503 Busy"),
        (tcp(CLIENT, SERVER, ACK, 5, b"GET key value\r\n"), "len 15"),
        (tcp(CLIENT, SERVER, ACK, 5, &client_hello()), ": TLS ClientHello for db.example"),
        (dns(1, None), ": DNS query A db.shop"),
        (dns(1, Some(0)), ": DNS NOERROR A db.shop 10.0.0.9"),
        (dns(1, Some(3)), ": DNS NXDOMAIN A db.shop"),
        (udp(CLIENT, (SERVER.0, 8472), &in_vxlan), "UDP len 3 in VXLAN 7 from 10.0.0.1 to 10.0.0.2"),
        (arp, "ARP who has 10.0.0.2, tell 10.0.0.1 vlan 5"),
    ]
}

fn words(data: &[u8], wire_length: usize) -> String {
    decode(ETHERNET, data, wire_length).describe(|address| address.to_string())
}

#[test]
fn each_protocol_is_put_in_words() {
    for (frame, expected) in samples() {
        let described = words(&frame, frame.len());
        assert!(described.ends_with(expected), "{described}");
    }
    let frame = tcp(CLIENT, SERVER, ACK, 5, &[0; 1000]);
    assert!(words(&frame[..64], frame.len()).ends_with("len 1000"));
    assert_eq!(decode(101, &frame[14..], frame.len() - 14).destination_port, Some(80));
}

/// Each frame is seen leaving one pod and entering another.
fn tally(frames: &[Vec<u8>]) -> Conversations {
    let mut conversations = Conversations::default();
    for frame in frames {
        for vantage in [(CallId(0), 0, true), (CallId(1), 0, false)] {
            conversations.add(vantage, &decode(ETHERNET, frame, frame.len()), frame.len() as u32);
        }
    }
    conversations
}

#[test]
fn faults_are_counted_once_and_across_the_wrap_of_sequence_numbers() {
    let start = u32::MAX - 2;
    let deaf = (SERVER.0, 81);
    let rows = tally(&[
        tcp(CLIENT, SERVER, SYN, start, b""),
        tcp(SERVER, CLIENT, SYN | ACK, 9, b""),
        tcp(CLIENT, SERVER, ACK, start + 1, b"abcd"),
        tcp(CLIENT, SERVER, ACK, start + 1, b"abcd"),
        tcp(CLIENT, SERVER, ACK, 2, b"ef"),
        tcp(CLIENT, SERVER, ACK, 3, b"\0"),
        tcp(SERVER, CLIENT, RST, 10, b""),
        tcp(CLIENT, deaf, SYN, 7, b""),
        tcp(CLIENT, deaf, SYN, 7, b""),
    ])
    .worst_first();
    let rows = Vec::from_iter(
        rows.iter()
            .map(|(key, n)| (key.2.1, n.packets, n.bytes_received, n.retransmissions, n.resets, n.unanswered_syns)),
    );
    assert_eq!(rows, [(Some(80), 7, 108, 1, 1, 0), (Some(81), 2, 0, 1, 0, 2)]);
}

#[test]
fn an_answer_that_is_cut_short_still_answers() {
    let answer = dns(1, Some(0));
    assert_eq!(tally(&[dns(1, None), answer[..answer.len() - 5].to_vec()]).failed_lookups().len(), 0);
}

#[test]
fn lookups_fail_by_an_error_or_by_silence() {
    let failed = tally(&[
        dns(1, None),
        dns(1, Some(0)),
        dns(2, None),
        dns(2, Some(3)),
        dns(3, None),
        dns(3, None),
        dns(4, None),
    ])
    .failed_lookups();
    assert_eq!(
        Vec::from_iter(failed.iter().map(|lookup| (lookup.result.as_str(), lookup.count))),
        [("unanswered", 2), ("NXDOMAIN", 1)]
    );
}

#[test]
fn fuzz_packets() {
    let mut ping = Vec::new();
    let mut frames = Vec::from_iter(samples().into_iter().map(|(frame, _)| frame));
    PacketBuilder::ethernet2([0; 6], [0; 6])
        .ipv6([1; 16], [2; 16], 64)
        .icmpv6_echo_request(1, 2)
        .write(&mut ping, b"x")
        .unwrap();
    frames.push(ping);
    fuzz(frames).rounds(1500).bytes(|frame| {
        for decoded in [decode(ETHERNET, frame, 0), decode(101, frame.get(14..).unwrap_or_default(), 1500)] {
            assert!(decoded.payload.len() <= frame.len().min(decoded.payload_length));
            serde_json::to_string(&decoded).unwrap();
        }
        assert!(words(frame, frame.len()).len() <= 100_000);
        assert!(tally(&[frame.into(), frame.into()]).worst_first().iter().all(|(_, counts)| counts.packets == 2));
    });
}

#[test]
fn only_the_first_dns_answers_are_decoded() {
    let one = dns(1, Some(0));
    let (start, record) = one[42..].split_at(25);
    let many = udp(RESOLVER, CLIENT, &[&start[..7], &[200], &start[8..], &record.repeat(200)].concat());
    assert_eq!(words(&many, many.len()).matches("10.0.0.9").count(), 64);
}

#[test]
fn a_socket_that_connects_to_itself_counts_each_packet_once() {
    assert_eq!(tally(&[tcp(CLIENT, CLIENT, SYN | ACK, 5, b"")]).worst_first()[0].1.packets, 1);
}
