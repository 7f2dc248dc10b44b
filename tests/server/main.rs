//! Servers that misbehave in known ways. `nodescope_tests::server` lists their ports, and puts them in a pod.

use std::{
    convert::Infallible,
    future::pending,
    io,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use nodescope_link::tunnel::Io;
use nodescope_tests::server::*;
use rustls::{SupportedProtocolVersion, version};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UdpSocket},
};
use tokio_rustls::TlsAcceptor;
use tonic_health::ServingStatus;

const BULK_BYTES: usize = 256 << 10;

static FLAPS: AtomicUsize = AtomicUsize::new(0);

fn answer(status: &str, header: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{header}Content-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
}

/// Logs each request on one line, with its headers sorted. `own` is the address that it came to.
async fn http(stream: impl Io, own: String, from_outside: bool) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    if !stream.fill_buf().await?.starts_with(b"GET") {
        return stream.write_all(answer("400", "", "").as_bytes()).await;
    }
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    let mut lines: Vec<_> = head.trim_end().lines().collect();
    lines[1..].sort_unstable();
    println!("{}", lines.join(" | "));
    let path = head.split(' ').nth(1).unwrap_or_default();
    let (action, argument) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
    let number = argument.parse().unwrap_or(0);
    let fine = answer("200", "", "fine");
    let redirect = |to: &str| answer("302", &format!("Location: {to}\r\n"), "moved");
    let cut = "HTTP/1.1 500 X\r\nContent-Length: 99999\r\n\r\n".to_owned() + &"x".repeat(number);
    let text = match action {
        "status" => answer(argument, "", if argument == "204" { "" } else { "database \x1b[2Jis down" }),
        "to" => redirect(&argument.replace("OWN", &own)),
        "hops" if number > 0 => redirect(&format!("/hops/{}", number - 1)),
        "host" if !lines.contains(&format!("Host: {argument}").as_str()) => answer("404", "", ""),
        "flap" if from_outside && !FLAPS.fetch_add(1, Relaxed).is_multiple_of(3) => answer("503", "", ""),
        "garbage" => "SSH-2.0-lab\r\n".into(),
        "close" => String::new(),
        "cut" | "stall" => cut,
        _ => fine,
    };
    if action == "sleep" {
        tokio::time::sleep(Duration::from_secs(number as u64)).await;
    }
    stream.write_all(text.as_bytes()).await?;
    if action == "stall" {
        stream.read_line(&mut head).await?;
    }
    stream.shutdown().await
}

async fn plain(stream: TcpStream) -> io::Result<()> {
    let own = stream.local_addr()?.ip();
    let peer = stream.peer_addr()?.ip();
    http(stream, own.to_string(), own != peer).await
}

/// Answers every HTTP/2 request with this gRPC status, and with HTTP's 200.
async fn bare_http2(stream: impl Io, grpc_status: u32) -> io::Result<()> {
    let answer =
        http::Response::builder().header("content-type", "application/grpc").header("grpc-status", grpc_status);
    let answer = answer.body(String::new()).unwrap();
    let service = service_fn(|_| std::future::ready(Ok::<_, Infallible>(answer.clone())));
    http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

fn tls(version: &'static SupportedProtocolVersion, protocol: &str, wants_certificate: bool) -> TlsAcceptor {
    let own = rcgen::generate_simple_self_signed(["wrong-name.test".into()]).unwrap();
    let mut config = tls_config(&own, version, wants_certificate);
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}

async fn listen<F>(port: u16, serve: impl FnOnce(TcpStream) -> F + Clone + Send + 'static)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let address = if port == LOOPBACK_ONLY { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let listener = TcpListener::bind((address, port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve.clone()(stream));
        }
    });
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let echo = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, HTTP)).await?;
    listen(HTTP, plain).await;
    listen(LOOPBACK_ONLY, plain).await;
    let acceptor = tls(&version::TLS13, "h2", false);
    listen(HTTPS_2, |stream| async move { bare_http2(acceptor.accept(stream).await?, 0).await }).await;
    for (port, version) in [(HTTPS_TLS_12, &version::TLS12), (WANTS_CERTIFICATE, &version::TLS13)] {
        let acceptor = tls(version, "http/1.1", port == WANTS_CERTIFICATE);
        listen(port, |stream| async move { http(acceptor.accept(stream).await?, String::new(), false).await }).await;
    }
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("sick", ServingStatus::NotServing).await;
    listen(GRPC, |stream| async move {
        let builder = http2::Builder::new(TokioExecutor::new());
        let service = TowerToHyperService::new(health);
        builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    })
    .await;
    listen(GRPC_WITHOUT_HEALTH, |stream| bare_http2(stream, tonic::Code::Unimplemented as u32)).await;
    let ignore =
        |mut stream: TcpStream| async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop) };
    listen(HUNG, ignore).await;
    listen(EAGER, move |mut stream| async move {
        stream.write_all(answer("200", "", "early").as_bytes()).await?;
        ignore(stream).await
    })
    .await;
    listen(SOURCE, |mut stream| async move {
        let zeros = vec![0; BULK_BYTES];
        let mut left = stream.read_u64().await? as usize;
        while left > 0 {
            left -= stream.write(&zeros[..left.min(BULK_BYTES)]).await?;
        }
        Ok(())
    })
    .await;
    listen(SINK, |mut stream| async move {
        let count = stream.read_u64().await?;
        let mut all = BufReader::with_capacity(BULK_BYTES, (&mut stream).take(count));
        let received = tokio::io::copy_buf(&mut all, &mut tokio::io::sink()).await?;
        stream.write_u64(received).await
    })
    .await;
    listen(LAST, ignore).await;
    while let Ok((_, peer)) = echo.recv_from(&mut [0; 1]).await {
        echo.send_to(b"here", peer).await?;
    }
    pending().await
}
