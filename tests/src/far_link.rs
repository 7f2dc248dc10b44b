//! A relay on loopback that adds a round-trip time, as a link to a cloud does. It may limit the rate too.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{lab::Lab, proxy::API_SERVER};

const CHUNK_BYTES: usize = 256 << 10;
/// With full chunks, this is 64 MiB on its way.
const QUEUED_CHUNKS: usize = 256;

#[derive(Clone, Copy)]
pub struct FarLink {
    pub round_trip: Duration,
    pub bytes_per_second: f64,
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

impl FarLink {
    fn carry(self, mut from: TcpStream, mut to: TcpStream) {
        let (queue, queued) = mpsc::sync_channel::<(Instant, Vec<u8>)>(QUEUED_CHUNKS);
        thread::spawn(move || {
            for (due, bytes) in queued {
                sleep_until(due);
                if to.write_all(&bytes).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
        let (mut buffer, mut sent) = (vec![0; CHUNK_BYTES], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            sent = sent.max(Instant::now()) + Duration::from_secs_f64(length as f64 / self.bytes_per_second);
            if queue.send((sent + self.round_trip / 2, buffer[..length].to_vec())).is_err() {
                break;
            }
            // A router queues about one round trip's worth.
            sleep_until(sent - self.round_trip);
        }
    }

    /// Returns the address that leads to `server`.
    pub fn to(self, server: SocketAddr) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                thread::spawn(move || {
                    // TCP's own handshake.
                    thread::sleep(self.round_trip);
                    let far = TcpStream::connect(server).unwrap();
                    [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                    let (near_too, far_too) = (near.try_clone().unwrap(), far.try_clone().unwrap());
                    thread::spawn(move || self.carry(far_too, near_too));
                    self.carry(near, far);
                });
            }
        });
        address
    }

    /// Sends all of a test's commands, kubectl's too, over this link from now on.
    pub fn apply_to(self, lab: &Lab) {
        let path = lab.kubeconfig("admin");
        let config = fs::read_to_string(&path).unwrap();
        let old = config.split("https://").nth(1).and_then(|rest| rest.lines().next()).unwrap();
        fs::write(path, config.replace(old, &self.to(API_SERVER.parse().unwrap()).to_string())).unwrap();
    }
}
