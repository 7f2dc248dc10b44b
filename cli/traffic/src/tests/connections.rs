//! Handshakes, faults, and the bounds of the table.

use super::wire::{ACK, RST, SYN, Sent, Wire, address, analyze};
use crate::{Detail, Side};

const GET: &str = "GET /a HTTP/1.1\r\n\r\n";
const FINE: &str = "HTTP/1.1 204 OK\r\n\r\n";

#[test]
fn a_connect_is_refused_or_times_out_once() {
    let syn = || Wire::new([9, 0]).packet(Side::Client, SYN, b"");
    let refused = analyze(&syn().packet(Side::Server, RST | ACK, b"").sent, Detail::Route);
    assert_eq!((refused.results(), refused.faults()), (vec!["connect: refused!".to_owned()], String::new()));
    let silent = analyze(&syn().wait(1000).again().wait(2000).again().sent, Detail::Route);
    assert_eq!(
        (silent.results(), silent.faults()),
        (vec!["connect: timed out!".to_owned()], "Retransmit Retransmit".into())
    );
    assert_eq!(syn().results(), ["connect: pending"]);
}

#[test]
fn faults_name_their_side_and_a_keepalive_is_none() {
    let mut wire = Wire::open().ask("data").wait(200).again().answer("");
    wire.sent.last_mut().unwrap().tcp.as_mut().unwrap().3 = 0;
    wire.next[0] -= 1;
    let wire = wire.wait(9000).ask("\0").packet(Side::Client, RST, b"").wait(20).again();
    assert_eq!(analyze(&wire.sent, Detail::Route).faults(), "Retransmit ZeroWindow(Server) Reset(Client)");
}

#[test]
fn connections_that_only_look_alike_are_kept_apart() {
    let one = Wire::new([1000, 2000]).connect().ask(GET).answer(FINE).close(Side::Client);
    let on_other_port = one.sent.iter().map(|sent| {
        let moved = |end| if end == one.ends[0] { address("10.0.0.1:4001") } else { end };
        Sent { from: moved(sent.from), to: moved(sent.to), ..sent.clone() }
    });
    let reusing = Wire { sent: Vec::new(), next: [5000, 6000], ..one.clone() }.connect().ask(GET).answer(FINE);
    let all = Vec::from_iter(one.sent.iter().cloned().chain(on_other_port).chain(reusing.sent));
    assert_eq!(analyze(&all, Detail::Route).results(), ["GET /a: 204"; 3]);

    let in_pod = |source| {
        let wire = Wire { ends: ["127.0.0.1:4000", "127.0.0.1:80"].map(address), ..Wire::new([source << 28; 2]) };
        wire.connect().ask(GET).answer(FINE).sent.into_iter().map(move |sent| Sent { source, ..sent })
    };
    let mut both = Vec::from_iter(in_pod(1).chain(in_pod(2)));
    both.sort_by_key(|sent| sent.time);
    assert_eq!(analyze(&both, Detail::Route).results(), ["GET /a: 204"; 2]);
}

#[test]
fn what_does_not_fit_is_given_up_and_counted() {
    let head = format!("GET /a HTTP/1.1\r\nA: {}", "a".repeat(60_000));
    for (connections, bytes) in [(500u32, head.as_str()), (52_000, GET)] {
        let connection = |index: u32| {
            let client = std::net::SocketAddrV4::new((0x0b00_0000 + index).into(), 60_000);
            Wire { ends: [client, address("10.0.0.2:80")], ..Wire::new([index << 8, 1]) }.ask(bytes).sent
        };
        let found = analyze(&Vec::from_iter((0..connections).flat_map(connection)), Detail::Route);
        let unseen = found.exchanges().iter().filter(|it| it.status == "unseen").count() as u64;
        assert!(found.coverage.forgotten > 0 && (bytes != GET || unseen == found.coverage.forgotten));
        assert_eq!(found.exchanges().len() as u32, if bytes == GET { connections } else { 0 });
    }
}

#[test]
fn a_challenge_or_a_stray_reset_does_not_end_a_connection() {
    let mut reused = Wire::new([1 << 30, 5]).packet(Side::Client, SYN, b"").answer("").packet(Side::Client, RST, b"");
    reused.sent[1].tcp.as_mut().unwrap().2 = 77;
    let mut wire = Wire { next: [1 << 30, 9], ..reused }.wait(20).connect().ask(GET).packet(Side::Server, RST, b"");
    wire.sent.last_mut().unwrap().tcp.as_mut().unwrap().1 = 1 << 29;
    assert_eq!(wire.answer(FINE).results(), ["GET /a: 204"]);
}

#[test]
fn a_reset_after_an_answer_that_the_capture_lost_is_no_failure() {
    for side in [Side::Client, Side::Server] {
        assert_eq!(
            Wire::open().ask(GET).answer(FINE).lost().packet(side, RST | ACK, b"").results(),
            ["GET /a: unseen"]
        );
    }
}

#[test]
fn an_answer_is_whole_only_once_its_lost_part_has_come_again() {
    let mut wire = Wire::open().ask(GET).answer("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n").answer("a").answer("b");
    let late = wire.sent.remove(5);
    wire.sent.push(Sent { time: late.time + 200_000_000, ..late });
    assert_eq!(analyze(&wire.sent, Detail::Route).exchanges()[0].duration, Some(202_000_000));
}
