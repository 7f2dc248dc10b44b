//! What is particular to one protocol.

use super::{
    scripts,
    scripts::{client_hello, field, frame, record, server_hello},
    wire::{ACK, RST, SYN, Wire, analyze},
};
use crate::{Detail, Side, exchange::MILLISECOND};

const GET: &str = "GET /a HTTP/1.1\r\n\r\n";
const FINE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
const BEGUN: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab";

#[test]
fn a_request_with_no_whole_answer_says_how_it_ended() {
    let asked = || Wire::open().ask(GET);
    let cases = [
        (asked(), "pending"),
        (asked().wait(2000).ask(""), "no answer!"),
        (asked().close(Side::Client), "no answer!"),
        (asked().close(Side::Server), "closed by server!"),
        (asked().packet(Side::Server, RST, b""), "reset by server!"),
        (asked().answer(BEGUN).close(Side::Server), "200 cut short!"),
        (asked().answer(BEGUN).packet(Side::Client, RST, b""), "200"),
        (asked().answer(BEGUN).wait(3000).close(Side::Client), "200 stalled!"),
        (asked().answer("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").wait(3000).close(Side::Client), "200"),
        (asked().answer("SSH-2.0\r\n").close(Side::Server), "malformed answer!"),
        (asked().answer(FINE).lost().wait(2000).ask(""), "unseen"),
    ];
    for (wire, status) in cases {
        assert_eq!(wire.results(), [format!("GET /a: {status}")]);
    }
}

#[test]
fn latency_runs_from_the_requests_first_byte_to_the_answers_last() {
    let wire = Wire::open().ask("GET /a HT").ask("TP/1.1\r\n\r\n").wait(100).answer(BEGUN).wait(50).answer("cd");
    assert_eq!(analyze(&wire.sent, Detail::Route).exchanges()[0].duration, Some(153 * MILLISECOND));
}

#[test]
fn a_body_may_look_like_http_be_lost_or_never_be_sent() {
    let quoting = Wire::open().ask(GET).answer("HTTP/1.1 201 OK\r\nContent-Length: 38\r\n\r\n").answer(FINE);
    let lost = quoting.ask(GET).answer(BEGUN).answer("c").lost().answer("d");
    let refused = lost.ask("PUT /b HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99\r\n\r\n");
    let wire = refused.answer("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n").ask(GET).answer(FINE);
    assert_eq!(wire.results(), ["GET /a: 201", "GET /a: 200", "PUT /b: 413!", "GET /a: 200"]);
}

#[test]
fn a_snap_length_leaves_the_route_and_the_status() {
    let mut wire = Wire::open().ask("GET /a HTTP/1.1\r\nHost: a.example\r\n\r\n").answer(FINE).ask(GET).answer(BEGUN);
    wire.sent.iter_mut().for_each(|sent| sent.snap_length = 66 + 20);
    assert_eq!(wire.results(), ["GET /a: 200", "GET /a: 200"]);
}

#[test]
fn a_capture_of_one_direction_does_not_say_that_there_was_no_answer() {
    let mut wire = Wire::open().ask(GET).answer(FINE).wait(3000).ask(GET).answer(FINE).wait(3000).ask("");
    wire.sent.retain(|sent| sent.from == wire.ends[0]);
    assert_eq!(wire.results(), ["GET /a: unseen"; 2]);
}

#[test]
fn pipelined_answers_to_unseen_requests_are_not_given_to_others() {
    let get = "*2\r\n$3\r\nGET\r\n$1\r\na\r\n";
    let wire = Wire::new([5, 5]).ask(get).lost().ask(get.repeat(2)).answer("-ERR a\r\n+1\r\n+2\r\n");
    let wire = wire.ask(get.repeat(2)).answer("+3\r\n-OOM b\r\n").ask(get).answer("+4\r\n");
    assert_eq!(wire.results(), ["GET: unseen", "GET: unseen", "GET: OK", "GET: OOM!", "GET: OK"]);
}

#[test]
fn another_protocol_may_follow_an_upgrade() {
    let handshake =
        |wire| scripts::tls().steps.iter().fold(wire, |wire: Wire, (side, bytes)| wire.packet(*side, ACK, bytes));
    let tunnel = Wire::open().ask("CONNECT db.example:443 HTTP/1.1\r\n\r\n").answer("HTTP/1.1 200 OK\r\n\r\n");
    assert_eq!(handshake(tunnel).results(), ["CONNECT db.example:443: 200", "db.example: TLS 1.3"]);
    let postgres = Wire::open().ask(b"\0\0\0\x08\x04\xd2\x16\x2f").answer("S");
    assert_eq!(handshake(postgres).results(), ["db.example: TLS 1.3"]);
    let socket = Wire::open().ask(GET).answer("HTTP/1.1 101 Go\r\n\r\n\x01\x02hi").ask([0x81; 40]).close(Side::Server);
    let found = analyze(&socket.sent, Detail::Route);
    assert_eq!((found.results(), found.coverage.unread_connections), (vec!["GET /a: 101".to_owned()], 1));
}

#[test]
fn a_handshake_ends_with_its_version_or_its_alert() {
    let hello = || Wire::open().ask(client_hello());
    let cases = [
        (hello().answer(server_hello(b"")).ask(record(20, &[1])).answer(record(20, &[1])), "TLS 1.2"),
        (hello().answer(record(21, &[2, 40])), "HandshakeFailure from server!"),
        (hello().answer(server_hello(b"")).ask(record(21, &[2, 48])), "UnknownCA from client!"),
        (hello().answer(server_hello(scripts::ONLY_TLS_1_3)).ask(record(23, &[0; 19])), "encrypted alert from client!"),
        (hello().answer("HTTP/1.1 400 Bad\r\n"), "the server does not speak TLS!"),
    ];
    for (wire, status) in cases {
        assert_eq!(wire.results(), [format!("db.example: {status}")]);
    }
}

#[test]
fn http2_joined_midway_names_only_the_headers_that_it_has_seen() {
    let new_call = [&[0x83][..], &field(":path", "/a.B/C"), &field("content-type", "application/grpc")].concat();
    let wire = Wire::new([5, 5])
        .ask(frame(1, 5, 101, &[0x83, 0xc1, 0xc0]))
        .answer(frame(1, 5, 101, &[0x88, 0xbe]))
        .ask(frame(1, 5, 103, &new_call))
        .answer(frame(1, 5, 103, &[&[0x88][..], &field("grpc-status", "5")].concat()))
        .ask(frame(1, 5, 105, &[0x83, 0xbf, 0xbe]))
        .answer(frame(1, 5, 105, &[0x88, 0xbe]))
        .ask(frame(1, 5, 107, &[0x83, 0xbf, 0xc9]))
        .answer(frame(1, 5, 107, &[0x88, 0xc9]));
    assert_eq!(
        wire.results(),
        ["POST (unknown): (unknown)", "/a.B/C: NOT_FOUND!", "/a.B/C: NOT_FOUND!", "POST /a.B/C: (unknown)"]
    );
}

#[test]
fn values_are_shown_when_revealed() {
    let revealed = |script: scripts::Script| {
        let wire = script.steps.iter().fold(Wire::open(), |wire, (side, bytes)| wire.packet(*side, ACK, bytes));
        format!("{:?}", analyze(&wire.sent, Detail::Revealed).events)
    };
    assert!(["/users/7?token=secret", "> Cookie: secret"].iter().all(|it| revealed(scripts::http1()).contains(it)));
    assert!(revealed(scripts::http2()).contains("> :authority: www.example.com"));
    assert!(revealed(scripts::redis()).contains("INCR secret"));
    assert!(["select 'secret'", "> $1: secret"].iter().all(|it| revealed(scripts::postgres()).contains(it)));
}

#[test]
fn other_protocols_are_not_taken_for_these() {
    let others: [(&[u8], &[u8]); 3] = [
        (b"get key\r\n", b"END\r\n"),
        (b"SSH-2.0-x\r\n", b"SSH-2.0-y\r\n"),
        (b"OPTIONS rtsp://a RTSP/1.0\r\n\r\n", b"RTSP/1.0 200 OK\r\n\r\n"),
    ];
    for (asked, answered) in others {
        let found = analyze(&Wire::open().ask(asked).answer(answered).close(Side::Client).sent, Detail::Route);
        assert_eq!((found.results().len(), found.coverage.unread_connections), (0, 1));
    }
}

#[test]
fn a_request_may_be_in_the_syn_or_follow_an_empty_line() {
    let fast = Wire::new([1, 1]).packet(Side::Client, SYN, GET.as_bytes()).packet(Side::Server, SYN | ACK, b"");
    for wire in [fast, Wire::open().ask(format!("\r\n{GET}"))] {
        assert_eq!(wire.answer(FINE).results(), ["GET /a: 200"]);
    }
}

#[test]
fn redis_replies_may_be_skipped_nested_or_a_refusal_to_subscribe() {
    let wire =
        Wire::open().ask("PING\r\n").answer("+PONG\r\n").ask("CLIENT REPLY SKIP\r\nSET a b\r\nSUBSCRIBE a\r\nEXEC\r\n");
    let expected =
        ["PING: OK", "CLIENT REPLY: no reply wanted", "SET: no reply wanted", "SUBSCRIBE: NOPERM!", "EXEC: ERR!"];
    assert_eq!(wire.answer("-NOPERM\r\n*2\r\n+OK\r\n-ERR a\r\n").results(), expected);
}

#[test]
fn a_value_that_looks_like_another_protocol_does_not_decide_for_good() {
    let incr = "*2\r\n$4\r\nINCR\r\n$1\r\na\r\n";
    let wire = Wire::new([5, 5]).ask("GET /secret HTTP/1.1\r\n\r\n\r\n").answer("+OK\r\n").ask(incr).answer("-ERR\r\n");
    assert_eq!(wire.ask(incr).answer("-ERR\r\n").results(), ["INCR: ERR!"]);
}
