//! The same conversation gives the same results, however its packets are cut, ordered and copied.

use fastrand::Rng;
use nodescope_fuzz::fuzz;

use super::{
    scripts,
    scripts::Script,
    wire::{ACK, Sent, Wire, address, analyze},
};
use crate::{Detail, Side, exchange::MILLISECOND};

/// Its sequence numbers wrap on the way.
fn cut(script: &Script, longest: usize, random: &mut Rng) -> Wire {
    let mut wire = Wire::new([u32::MAX - random.u32(..200), u32::MAX - random.u32(..200)]).connect();
    for (side, bytes) in &script.steps {
        let mut rest = &bytes[..];
        while let Some(piece) = rest.split_off(..random.usize(1..=longest).min(rest.len())).filter(|it| !it.is_empty())
        {
            wire = wire.packet(*side, ACK, piece);
        }
    }
    wire.close(Side::Server)
}

/// Swaps neighbours after the handshake, and sends some packets again. Their times stay in order.
fn disturb(packets: &mut Vec<Sent>, random: &mut Rng) {
    for _ in 0..packets.len() / 2 {
        let at = random.usize(3..packets.len() - 1);
        if random.bool() {
            packets.swap(at, at + 1);
            (packets[at].time, packets[at + 1].time) = (packets[at + 1].time, packets[at].time);
        } else {
            let earlier = packets[random.usize(3..=at)].clone();
            packets.insert(at + 1, Sent { time: packets[at].time, ip_id: random.u16(2..), ..earlier });
        }
    }
}

/// Each packet is also seen on another interface, at the other end, or there after NAT and by a clock that is off.
fn copy(packets: &[Sent], way: u64, random: &mut Rng) -> Vec<Sent> {
    let skew = random.i64(-3..3) * MILLISECOND.cast_signed();
    let translate = |end| if end == packets[0].to { address("10.9.9.9:8080") } else { address("10.8.8.8:61000") };
    let copy = |sent: &Sent| match way {
        0 => sent.clone(),
        1 => Sent { interface: 1, ..sent.clone() },
        2 => Sent { source: 1, time: sent.time + 1000, ..sent.clone() },
        _ => Sent {
            source: 1,
            time: sent.time.saturating_add_signed(skew),
            from: translate(sent.from),
            to: translate(sent.to),
            ..sent.clone()
        },
    };
    let mut all = Vec::from_iter(packets.iter().cloned().chain(packets.iter().map(copy)));
    all.sort_by_key(|sent| sent.time);
    all
}

#[test]
fn cutting_reordering_retransmitting_and_copying_change_no_result() {
    for (index, script) in scripts::all().iter().enumerate() {
        for seed in 0..120 {
            let random = &mut Rng::with_seed(seed);
            let mut packets = cut(script, [1, 7, 60, 1000][seed as usize % 4], random).sent;
            if seed % 3 > 0 {
                disturb(&mut packets, random);
            }
            let once = analyze(&packets, Detail::Request);
            let twice = analyze(&copy(&packets, seed / 4 % 4, random), Detail::Request);
            for found in [&once, &twice] {
                assert_eq!(found.results(), script.results, "script {index}, seed {seed}");
                assert_eq!([found.coverage.missing_bytes, found.coverage.unreadable_messages], [0, 0]);
                assert!(!format!("{:?}", found.events).contains("secret"));
            }
            assert_eq!(twice.faults(), once.faults(), "script {index}, seed {seed}");
            assert_eq!(twice.events.len(), once.events.len());
        }
    }
}

#[test]
fn a_lost_packet_or_a_late_start_leaves_no_wrong_status() {
    for (index, script) in scripts::all().iter().enumerate() {
        let whole = script.steps.iter().fold(Wire::open(), |wire, (side, bytes)| wire.packet(*side, ACK, bytes));
        let packets = whole.close(Side::Server).sent;
        for at in 0..packets.len() {
            let without = [&packets[..at], &packets[at + 1..]].concat();
            for part in [&without, &packets[at..]] {
                let found = analyze(part, Detail::Route);
                for (exchange, result) in found.exchanges().into_iter().zip(found.results()) {
                    let is_unknown =
                        ["unseen", "pending", "open"].contains(&&*exchange.status) || result.contains("(unknown)");
                    // With its content type unknown, a call of gRPC is shown as HTTP/2 is.
                    let is_right = script.results.iter().any(|right| result.ends_with(right));
                    assert!(
                        is_unknown || is_right || result == "(session): 57P01!",
                        "script {index}, at {at}: {result}"
                    );
                }
            }
            let missing = analyze(&without, Detail::Route).coverage.missing_bytes;
            assert!(missing >= packets[at].payload.len() as u64, "script {index}, at {at}");
        }
    }
}

/// Each packet is a line: a byte that says who sends it and what becomes of it, and then its payload.
#[test]
fn fuzz_connections() {
    const END: &[u8] = b"\xff\n";
    let text = |script: Script| {
        Vec::from_iter(script.steps.iter().flat_map(|(side, bytes)| [&[*side as u8], &bytes[..], END].concat()))
    };
    fuzz(scripts::all().map(text)).rounds(3000).bytes(|input| {
        let mut wire = if input.len() % 4 == 0 { Wire::new([7, 7]) } else { Wire::open() };
        let mut start = 0;
        for end in memchr::memmem::find_iter(input, END).chain([input.len()]) {
            let Some((how, payload)) =
                input[std::mem::replace(&mut start, end + END.len()).min(end)..end].split_first()
            else {
                continue;
            };
            let side = if how & 1 == 0 { Side::Client } else { Side::Server };
            wire =
                wire.packet(side, if how >> 4 == 15 { how & 31 } else { ACK }, &payload[..payload.len().min(60_000)]);
            let last = wire.sent.len() - 1;
            match how >> 4 {
                1 => wire = wire.lost(),
                2 => wire = wire.wait(1500).again(),
                3 => wire.sent.swap(last, last.saturating_sub(1)),
                4 => wire.sent[last].snap_length = 66 + usize::from(how & 15) * 4,
                5 => wire.next[side as usize] = wire.next[side as usize].wrapping_sub(u32::from(how & 15) * 3),
                6 => wire.next[side as usize] = wire.next[side as usize].wrapping_add(1 << (how & 15) << 16),
                _ => {}
            }
        }
        for detail in [Detail::Route, Detail::Revealed] {
            let found = analyze(&wire.sent, detail);
            assert!(found.events.len() <= 4 + input.len() && found.exchanges().iter().all(|it| it.route.len() < 600));
        }
    });
}
