//! Capture files, and the link types and tunnels in them.

use std::io::Write;

use nodescope_fuzz::fuzz;

use super::wire::{Sent, Wire, address};
use crate::{
    Analyzer, Detail, Event,
    file::{Reader, Record},
};

fn frames() -> Vec<(u64, Vec<u8>)> {
    let wire = Wire::open().ask("GET /a HTTP/1.1\r\n\r\n").answer("HTTP/1.1 204 OK\r\n\r\n");
    wire.sent.iter().map(|sent| (sent.time, sent.bytes())).collect()
}

fn words(order: fn(u32) -> [u8; 4], words: &[u32]) -> Vec<u8> {
    words.iter().copied().flat_map(order).collect()
}

fn pcap(order: fn(u32) -> [u8; 4], link_type: u32, wrap: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut file = words(order, &[0xa1b2_c3d4, 0, 0, 0, 65535, link_type]);
    for (time, frame) in frames() {
        let (frame, microseconds) = (wrap(&frame), time / 1000);
        let length = frame.len() as u32;
        file.extend(words(
            order,
            &[(microseconds / 1_000_000) as u32, (microseconds % 1_000_000) as u32, length, length],
        ));
        file.extend(frame);
    }
    file
}

fn pcapng(order: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let block = |kind, fields: &[u32], data: &[u8]| {
        let mut body = [&words(order, fields), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = body.len() as u32 + 12;
        [words(order, &[kind, length]), body, words(order, &[length])].concat()
    };
    // Two numbers of 16 bits, of which the first is 1.
    let one = if order(1)[0] == 1 { 1 } else { 1 << 16 };
    let mut file =
        [block(0x0a0d_0d0a, &[0x1a2b_3c4d, one, u32::MAX, u32::MAX], b""), block(1, &[one, 0], b"")].concat();
    for (time, frame) in frames() {
        let length = frame.len() as u32;
        file.extend(block(6, &[0, ((time / 1000) >> 32) as u32, (time / 1000) as u32, length, length], &frame));
    }
    file
}

/// Each request with its duration in nanoseconds, and then the error.
fn read(file: &[u8]) -> String {
    let mut analyzer = Analyzer::new(Detail::Route);
    let outcome = Reader::default().read(file, &mut |record| {
        if let Record::Frame(frame) = record {
            analyzer.add(&frame);
        }
        true
    });
    analyzer.finish();
    let words = analyzer.take_events().filter_map(|event| match event {
        Event::Exchange(it) if it.route != "connect" => Some(format!("{} {} {:?}", it.route, it.status, it.duration)),
        _ => None,
    });
    Vec::from_iter(words.chain(outcome.err().map(|error| error.to_string()))).join("; ")
}

fn gzipped(file: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(file).unwrap();
    encoder.finish().unwrap()
}

fn forms() -> Vec<Vec<u8>> {
    let little = |link_type, header: &[u8]| pcap(u32::to_le_bytes, link_type, |frame| [header, &frame[14..]].concat());
    let tunnel = |port: &str, header: &[u8]| {
        let [from, to] = ["192.0.2.1:1", port].map(address);
        pcap(u32::to_le_bytes, 1, |frame| Sent::udp(0, from, to, [header, frame].concat()).bytes())
    };
    vec![
        pcap(u32::to_be_bytes, 1, <[u8]>::to_vec),
        pcapng(u32::to_le_bytes),
        pcapng(u32::to_be_bytes),
        gzipped(&pcapng(u32::to_le_bytes)),
        little(101, b""),
        little(0, &[2, 0, 0, 0]),
        little(113, &[&[0; 14][..], &[8, 0]].concat()),
        little(276, &[&[8, 0][..], &[0; 18]].concat()),
        little(1, &[&[0; 12][..], &[0x81, 0, 0, 5, 8, 0]].concat()),
        tunnel("192.0.2.2:8472", &[8, 0, 0, 0, 0, 0, 1, 0]),
        tunnel("192.0.2.2:6081", &[1, 0, 0x65, 0x58, 0, 0, 1, 0, 9, 9, 9, 9]),
    ]
}

#[test]
fn every_form_gives_the_same_request() {
    for (index, file) in forms().iter().enumerate() {
        assert_eq!(read(file), "GET /a 204 Some(1000000)", "form {index}");
    }
}

#[test]
fn a_file_that_is_cut_gives_what_it_has_and_says_so() {
    for file in &forms()[..3] {
        assert_eq!(read(&file[..file.len() - 9]), "GET /a pending None; it ends in the middle of a packet");
    }
    let zipped = &forms()[3];
    assert!(read(&zipped[..zipped.len() - 3]).ends_with("it ends in the middle of a packet"));
    assert_eq!(
        [read(b""), read(b"GET / HTTP/1.1 and some more text")],
        ["it is empty", "it is neither pcap nor pcapng"]
    );
}

#[test]
fn fuzz_files() {
    fuzz(forms()).rounds(3000).bytes(|file| assert!(read(file).len() < 1000 + 300 * file.len()));
}
