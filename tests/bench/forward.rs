//! `forward` beside `kubectl port-forward`, with no delay and from 50 ms away.

use std::{
    io,
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use nodescope_tests::{BUSYBOX, FarLink, Lab, Running, server};
use serde_json::json;

use crate::measure::{median, row};

const BYTES: u64 = 500_000_000;
const ROUNDS: usize = 3;
const CONNECTIONS: usize = 41;

/// Returns the local ports that lead to the server's HTTP, its source and its sink.
fn start(lab: &Lab, program: &str) -> (Running, [u16; 3]) {
    let arguments =
        format!("port-forward web --address 127.0.0.1 :{} :{} :{}", server::HTTP, server::SOURCE, server::SINK);
    let running = lab.command(program, &arguments).spawn().until(&format!("-> {}\n", server::SINK));
    let text = running.stdout();
    let ports = Vec::from_iter(text.lines().map(|line| line.split([':', ' ']).nth(3).unwrap().parse().unwrap()));
    (running, ports.try_into().unwrap())
}

fn seconds(port: u16, talk: impl FnOnce(&mut TcpStream)) -> f64 {
    let start = Instant::now();
    talk(&mut TcpStream::connect(("127.0.0.1", port)).unwrap());
    start.elapsed().as_secs_f64()
}

/// Until the first byte of the answer, since kubectl takes a second to pass its end on.
fn request(stream: &mut TcpStream) {
    let mut status = [0; 12];
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").and_then(|()| stream.read_exact(&mut status)).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

fn download(stream: &mut TcpStream, bytes: u64) {
    stream.write_all(&bytes.to_be_bytes()).unwrap();
    let mut all = io::BufReader::with_capacity(1 << 20, stream.take(bytes));
    assert_eq!(io::copy(&mut all, &mut io::sink()).unwrap(), bytes);
}

fn upload(stream: &mut TcpStream, bytes: u64) {
    stream.write_all(&bytes.to_be_bytes()).unwrap();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, io::repeat(0).take(bytes)), stream).unwrap();
    let mut count = [0; 8];
    stream.read_exact(&mut count).unwrap();
    assert_eq!(u64::from_be_bytes(count), bytes);
}

fn compare(lab: &Lab, link: &str, bytes: u64) {
    let both = ["nodescope", "kubectl"].map(|program| start(lab, program));
    let in_turns = |rounds, port: usize, talk: &dyn Fn(&mut TcpStream)| {
        let times = Vec::from_iter((0..rounds).map(|_| both.each_ref().map(|(_, ports)| seconds(ports[port], talk))));
        [0, 1].map(|index| median(times.iter().map(|round| round[index])))
    };
    let [ours, peer] = in_turns(CONNECTIONS, 0, &request);
    let time = |seconds: f64| format!("{:.1} ms", seconds * 1000.0);
    row(
        &format!("A new connection's first answer, {link}"),
        &time(ours),
        &format!("kubectl {}", time(peer)),
        peer / ours,
        Some(1.0),
    );
    let rate = |seconds: f64| format!("{:.0} MB/s", bytes as f64 / 1e6 / seconds);
    for (measure, port, talk) in [("Download", 1, download as fn(&mut TcpStream, u64)), ("Upload", 2, upload)] {
        let [ours, peer] = in_turns(ROUNDS, port, &|stream| talk(stream, bytes));
        row(&format!("{measure}, {link}"), &rate(ours), &format!("kubectl {}", rate(peer)), peer / ours, Some(2.0));
    }
}

pub fn run(lab: &Lab) {
    lab.create_pod("web", BUSYBOX, server::server("app"), json!({"volumes": server::volumes(lab)}));
    lab.ready("web");
    compare(lab, "no delay", BYTES);
    FarLink { round_trip: Duration::from_millis(50), bytes_per_second: f64::INFINITY }.apply_to(lab);
    compare(lab, "50 ms away", BYTES / 2);
}
