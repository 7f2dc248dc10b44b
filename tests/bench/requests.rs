//! `requests` on a large file beside tshark, on many connections, and live under load.

use std::fs;

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, Lab, nginx};
use serde_json::{Value, json};

use crate::measure::{median, peak_mib, row, time};

const FILE_BYTES: u64 = 1_000_000_000;
const FEW_CONNECTIONS: u32 = 50_000;
const LIVE_RATE: f64 = 20_000.0;

fn requests_in(report: &Value) -> u64 {
    let items = report["items"].as_array().unwrap().iter().filter(|item| item["protocol"] == "http");
    items.map(|item| item["statuses"]["200"].as_u64().unwrap_or(0)).sum()
}

/// The median time, and the requests that were found.
fn read(lab: &Lab, file: &str) -> (f64, u64) {
    let runs = Vec::from_iter((0..3).map(|_| time(lab.nodescope(&format!("requests -r {file} -o json")))));
    (median(runs.iter().map(|(seconds, _)| *seconds)), requests_in(&serde_json::from_str(&runs[0].1).unwrap()))
}

fn large_file(lab: &Lab, address: &str) {
    let _load = lab.command("wrk", &format!("-t1 -c32 -d10m http://{address}:{}/page/1", nginx::PORT)).spawn();
    lab.nodescope(&format!("capture web -w big.pcapng --max-size {FILE_BYTES}")).ok();
}

fn beside_tshark(lab: &Lab) {
    let (ours, found) = read(lab, "big.pcapng");
    let (peer, statistics) = time(lab.command("tshark", "-n -q -r big.pcapng -z http,stat"));
    let counted = statistics
        .lines()
        .find_map(|line| line.trim().strip_prefix("200 OK")?.split_whitespace().last()?.parse::<u64>().ok());
    // tshark also counts the answers whose requests came before the capture, or were dropped.
    println!("| Answers in a file of 1 GB | {found} | tshark {} | | |", counted.expect(&statistics));
    row("Reading it", &format!("{ours:.2} s"), &format!("tshark {peer:.1} s"), peer / ours, Some(10.0));
    println!("| Peak memory | {:.0} MiB | | | 100 MiB |", peak_mib(lab, "requests -r big.pcapng"));
    fs::remove_file(lab.file("big.pcapng")).unwrap();
}

/// Classic pcap of raw IP: so many connections, each with one request, and none ever closed.
fn open_connections(count: u32) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4u32, 0x0004_0002, 0, 0, 65535, 101].map(u32::to_le_bytes).concat();
    let (request, response): (&[u8], &[u8]) =
        (b"GET /page/1 HTTP/1.1\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    for index in 0..count {
        let ends = [((10 << 24) + index / 1000, 30_000 + (index % 1000) as u16), (11 << 24, 80)];
        let mut next = [index.wrapping_mul(2_654_435_761), index.wrapping_mul(40_503)];
        for (side, flags, payload) in [(0, 2, &[][..]), (1, 18, &[]), (0, 16, request), (1, 16, response)] {
            let ((from, from_port), (to, to_port), length) = (ends[side], ends[1 - side], 40 + payload.len() as u32);
            file.extend([1 + index / 10_000, index % 10_000 * 100, length, length].map(u32::to_le_bytes).concat());
            let ports = u32::from(from_port) << 16 | u32::from(to_port);
            let header = [
                0x4500_0000 | length,
                0,
                0x4006_0000,
                from,
                to,
                ports,
                next[side],
                next[1 - side],
                0x5000_ffff | flags << 16,
                0,
            ];
            file.extend([&header.map(u32::to_be_bytes).concat(), payload].concat());
            next[side] = next[side].wrapping_add(payload.len().max(1) as u32);
        }
    }
    file
}

fn many_connections(lab: &Lab) {
    let [few, many] = [FEW_CONNECTIONS, 10 * FEW_CONNECTIONS].map(|count| {
        fs::write(lab.file("open.pcap"), open_connections(count)).unwrap();
        let (seconds, found) = read(lab, "open.pcap");
        assert_eq!(found, u64::from(count));
        seconds
    });
    let ours = format!("{many:.2} s, {:.0} MiB", peak_mib(lab, "requests -r open.pcap"));
    row(
        "500,000 connections that stay open",
        &ours,
        &format!("ten times 50,000, {:.2} s", 10.0 * few),
        10.0 * few / many,
        None,
    );
}

fn live(lab: &Lab, address: &str) {
    let capture = lab.nodescope("requests web -o json").spawn().until("capturing in");
    let load = lab.command("wrk", &format!("-t1 -c32 -d10s http://{address}:{}/small/1", nginx::PORT)).ok();
    capture.signal(Signal::SIGINT);
    let report: Value = serde_json::from_str(&capture.finish().ok()).unwrap();
    let sent: u64 = load.lines().find_map(|line| line.trim().split_once(" requests in")?.0.parse().ok()).unwrap();
    let (found, dropped, rate) = (requests_in(&report), &report["coverage"]["droppedPackets"], sent as f64 / 10.0);
    // wrk does not count the answers that are on their way when it stops.
    let verdict = if found >= sent && *dropped == 0 && rate >= LIVE_RATE { "met" } else { "MISSED" };
    println!(
        "| Live, at {rate:.0} requests a second | {found}, with {dropped} packets dropped | wrk {sent} | | 20,000/s and none lost, {verdict} |"
    );
}

pub fn run(lab: &Lab) {
    let locations =
        format!("location /small/ {{ return 200 ok; }} location /page/ {{ return 200 {}; }}", "x".repeat(2000));
    lab.create_pod("web", BUSYBOX, json!({}), nginx::pod_spec(lab, &locations));
    let address = lab.ready("web");
    live(lab, &address);
    large_file(lab, &address);
    beside_tshark(lab);
    many_connections(lab);
}
