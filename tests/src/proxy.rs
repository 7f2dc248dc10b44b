//! An HTTP and SOCKS5 proxy on loopback, which leads only to the lab's API server.

use std::{
    io,
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use crate::{data::random_bytes, run::Run};

pub(crate) const API_SERVER: &str = "198.18.0.1:6443";

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    /// Bytes from the server.
    received: AtomicUsize,
    /// Whether everything is dropped, as on a dead link.
    silent: AtomicBool,
    /// The seed for the next delay, or zero for none.
    jitter: AtomicU64,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<State>,
}

fn read_bytes(client: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    client.read_exact(&mut bytes).map(|()| bytes)
}

/// Answers the request with which a SOCKS5 or HTTP client asks for a connection.
fn accept_request(client: &mut TcpStream) -> io::Result<()> {
    let mut request = read_bytes(client, 2)?;
    if request[0] == 5 {
        read_bytes(client, request[1].into())?;
        client.write_all(&[5, 0])?;
        assert_eq!(read_bytes(client, 10)?, [5, 1, 0, 1, 198, 18, 0, 1, 0x19, 0x2b], "CONNECT to {API_SERVER}");
        return client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    }
    while !request.ends_with(b"\r\n\r\n") {
        request.extend(read_bytes(client, 1)?);
    }
    assert!(request.starts_with(format!("CONNECT {API_SERVER} ").as_bytes()));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")
}

fn forward(mut from: TcpStream, mut to: TcpStream, to_server: bool, state: &State) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        state.received.fetch_add(if to_server { 0 } else { length }, Relaxed);
        if to_server && state.jitter.load(Relaxed) > 0 {
            thread::sleep(Duration::from_millis(random_bytes(state.jitter.fetch_add(1, Relaxed), 2)[1].into()));
        }
        if !state.silent.load(Relaxed) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if !state.silent.load(Relaxed) {
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                state.connections.fetch_add(1, Relaxed);
                let state = state.clone();
                thread::spawn(move || {
                    accept_request(&mut client)?;
                    let server = TcpStream::connect(API_SERVER)?;
                    let to_client = client.try_clone()?;
                    let from_server = server.try_clone()?;
                    thread::scope(|scope| {
                        scope.spawn(|| forward(from_server, to_client, false, &state));
                        forward(client, server, true, &state);
                    });
                    io::Result::Ok(())
                });
            }
        });
        proxy
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Relaxed)
    }

    /// How many bytes the API server has sent.
    pub fn received(&self) -> usize {
        self.state.received.load(Relaxed)
    }

    /// From now on each piece of a request is up to a quarter of a second late.
    pub fn jitter(&self) {
        self.state.jitter.store(1, Relaxed);
    }

    /// Has the command use this as its HTTP proxy.
    pub fn apply_to(&self, run: Run) -> Run {
        run.env("HTTPS_PROXY", format!("http://{}", self.address)).env("NO_PROXY", "").env("no_proxy", "")
    }

    /// From now on nothing is passed on, not even the end of a connection.
    pub fn go_silent(&self) {
        self.state.silent.store(true, Relaxed);
    }
}
