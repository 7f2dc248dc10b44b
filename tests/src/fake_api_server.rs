//! A stand-in API server on loopback, for answers that the lab's own will not give on request.

use std::{
    io,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConnection, StreamOwned, version::TLS13};
use serde_json::Value;

use crate::server::tls_config;

type Connection = StreamOwned<ServerConnection, TcpStream>;

fn reply(mut connection: Connection, answer: impl Fn(&str) -> Option<(u16, Value)>) -> io::Result<()> {
    let mut request = String::new();
    let mut reader = BufReader::new(&mut connection);
    while reader.read_line(&mut request)? > 2 {}
    if request.is_empty() {
        return Ok(());
    }
    match answer(&request) {
        Some((code, body)) => write!(connection, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}\n")?,
        None => {
            write!(connection, "HTTP/1.1 200 OK\r\n\r\n")?;
            io::copy(&mut connection, &mut io::sink())?;
        }
    }
    connection.conn.send_close_notify();
    connection.flush()
}

/// Returns its URL. Its certificate is self-signed.
/// `answer` gets the head of each request, and gives a status and a body, or nothing to leave a watch open.
pub fn serve(answer: impl FnMut(&str) -> Option<(u16, Value)> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let mut tls = tls_config(&rcgen::generate_simple_self_signed(["localhost".into()]).unwrap(), &TLS13, false);
    tls.alpn_protocols.clear();
    let (tls, answer) = (Arc::new(tls), Arc::new(Mutex::new(answer)));
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let connection = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
            let answer = answer.clone();
            // The client opens connections ahead of its requests, and may go at any time.
            thread::spawn(move || reply(connection, |request| answer.lock().unwrap()(request)));
        }
    });
    url
}
