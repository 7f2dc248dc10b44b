use futures::{SinkExt, StreamExt};
use nodescope_fuzz::{fuzz, pieces};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::frame::Frame},
};

use super::*;

async fn pair(opening: Opening) -> (Tunnel<DuplexStream>, (Tunnel<DuplexStream>, Opening)) {
    let (near, far) = duplex(4096);
    tokio::try_join!(Tunnel::open(near, opening), Tunnel::accept(far)).unwrap()
}

#[tokio::test]
async fn carries_more_than_one_message_holds() {
    let (mut client, (mut agent, opening)) = pair(Opening::RenewKey).await;
    assert_eq!(opening, Opening::RenewKey);
    let sent: Vec<u8> = (0..3 * MAX_MESSAGE_BYTES).map(|i| (i % 251) as u8).collect();
    let mut received = vec![0; sent.len()];
    let write = async { client.write_all(&sent).await.and(client.flush().await) };
    tokio::try_join!(write, agent.read_exact(&mut received)).unwrap();
    assert!(sent == received);
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_is_noticed_within_30_seconds() {
    let (mut client, _frozen_agent) = pair(Opening::Normal).await;
    let start = Instant::now();
    assert_eq!(client.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert!((20..30).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn an_idle_link_stays_up() {
    let (mut client, (mut agent, _)) = pair(Opening::Normal).await;
    let idle = async { tokio::try_join!(client.read_u8(), agent.read_u8()) };
    assert!(tokio::time::timeout(Duration::from_secs(600), idle).await.is_err());
}

#[tokio::test]
async fn port_forwarding_strips_the_port_and_reports_the_error_channel() {
    let (near, far) = duplex(4096);
    let mut client = PortForward::over(near).await;
    let mut runtime = WebSocketStream::from_raw_socket(far, Role::Server, None).await;
    for message in [&b"\0\x0a\x28"[..], b"\x01\x0a\x28", b"\0hi", b"\x01connection refused"] {
        runtime.send(Message::binary(message)).await.unwrap();
    }
    assert_eq!(client.read_u16().await.unwrap().to_be_bytes(), *b"hi");
    assert_eq!(client.read_u8().await.unwrap_err().to_string(), "connection refused");
}

/// tungstenite's own socket is the other end, as a gateway's would be. Small pipes cut frames at every byte.
#[tokio::test]
async fn either_end_agrees_with_another_websocket_wherever_frames_are_cut() {
    let sent: Vec<u8> = (0..70_000).map(|i| (i % 251) as u8).collect();
    let roles = [(Role::Client, Role::Server), (Role::Server, Role::Client)];
    for (pipe_bytes, (role, other)) in [1, 3, 7, 4096].into_iter().flat_map(|bytes| roles.map(|roles| (bytes, roles))) {
        let (near, far) = duplex(pipe_bytes);
        let (mut reader, mut writer) = tokio::io::split(Tunnel::new(near, role));
        let (mut sink, mut stream) = WebSocketStream::from_raw_socket(far, other, None).await.split();
        let fragment =
            |bytes: &[u8], kind, last| Message::Frame(Frame::message(bytes.to_vec(), OpCode::Data(kind), last));
        let send = async {
            for message in [
                Message::binary(Vec::new()),
                fragment(&sent[..5], Data::Binary, false),
                Message::Ping("there?".into()),
                fragment(&sent[5..300], Data::Continue, true),
                Message::binary(sent[300..].to_vec()),
            ] {
                sink.send(message).await.unwrap();
            }
        };
        let echo = async {
            let mut received = vec![0; sent.len()];
            reader.read_exact(&mut received).await.unwrap();
            writer.write_all(&received[..9]).await.unwrap();
            writer.write_all(&received[9..]).await.unwrap();
            writer.shutdown().await.unwrap();
        };
        let mut echoed = Vec::new();
        let mut pongs = Vec::new();
        let collect = async {
            loop {
                match stream.next().await.unwrap().unwrap() {
                    Message::Binary(bytes) => echoed.extend(bytes),
                    Message::Pong(bytes) => pongs.push(bytes),
                    _ => break,
                }
            }
        };
        tokio::join!(send, echo, collect);
        assert!(echoed == sent && pongs == ["there?"], "{role:?} over {pipe_bytes}: {pongs:?}");
    }
}

#[tokio::test]
async fn a_cut_or_foreign_frame_is_an_error_and_only_a_close_is_the_end() {
    let huge_ping = b"\x89\x7f\xff\xff\xff\xff\xff\xff\xff\xff";
    for (bytes, ends_well) in [
        (&b"\x82\x01a\x88\0"[..], true),
        (b"\x82\x01a", false),
        (b"\x82\x05a", false),
        (b"\x81\x01a\x88\0", false),
        (b"\xc2\x01a\x88\0", false),
        (b"\x83\0\x88\0", false),
        (huge_ping, false),
    ] {
        let mut tunnel = Tunnel::upgraded(tokio::io::join(bytes, tokio::io::sink()));
        assert_eq!(tunnel.read_to_end(&mut Vec::new()).await.is_ok(), ends_well, "{bytes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_takes_minutes_is_no_silence() {
    let (near, mut far) = duplex(4096);
    let trickle = async {
        for byte in [0x82, 100].into_iter().chain([7; 100]) {
            far.write_u8(byte).await.unwrap();
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    };
    let mut tunnel = Tunnel::upgraded(near);
    let mut received = [0; 100];
    tokio::join!(trickle, tunnel.read_exact(&mut received)).1.unwrap();
    assert_eq!(received, [7; 100]);
}

/// What a tunnel makes of bytes that come in these reads, and whether they end well.
async fn received(reads: Vec<&[u8]>) -> (Vec<u8>, bool) {
    let chain = |so_far: Box<dyn AsyncRead + Unpin + Send>, read: &&[u8]| {
        Box::new(so_far.chain(io::Cursor::new(read.to_vec()))) as _
    };
    let source = reads.iter().fold(Box::new(tokio::io::empty()) as _, chain);
    let mut tunnel = Tunnel::upgraded(tokio::io::join(source, tokio::io::sink()));
    let mut bytes = Vec::new();
    let ends_well = tunnel.read_to_end(&mut bytes).await.is_ok();
    (bytes, ends_well)
}

fn paused() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[test]
fn fuzz_frames() {
    let long = [&b"\x82\x7e\x02\x10"[..], &[7; 0x210], b"\x88\0"].concat();
    let masked = b"\x02\x85maskhello\x89\x82masknp\x82\0\x80\x7f\0\0\0\0\0\0\0\x02ab\x8a\0\x88\x02\x03\xe8";
    let runtime = paused();
    fuzz([&long[..], masked]).bytes(|bytes| {
        let whole = runtime.block_on(received(vec![bytes]));
        let mut reads = Vec::from_iter(pieces(bytes).take(100));
        reads.push(&bytes[reads.iter().map(|read| read.len()).sum()..]);
        assert!(whole.0.len() <= bytes.len());
        assert_eq!(runtime.block_on(received(reads)), whole);
    });
}

#[test]
fn fuzz_port_forwarding() {
    let runtime = paused();
    fuzz([b"\x82\x03\0\x0a\x28\x82\x03\x01\x0a\x28\x02\x02\0h\x89\0\x80\x01i\x82\x03\x01no\x88\0"]).bytes(|bytes| {
        let io = tokio::io::join(io::Cursor::new(bytes.to_vec()), tokio::io::sink());
        let mut read = Vec::new();
        let _ = runtime.block_on(async { PortForward::over(io).await.read_to_end(&mut read).await });
        assert!(read.len() <= bytes.len());
    });
}

#[tokio::test]
async fn first_bytes_are_read_before_the_client_sends_them_and_only_once() {
    for piece_bytes in [1, 3, 5, 100] {
        let (mut near, far) = tokio::io::duplex(4096);
        let request = upgrade_request("ws://agent/tunnel").header(header::HOST, "agent");
        let request = with_first_bytes(request, b"hello").body(()).unwrap();
        let (opened, accepted) = tokio::join!(tokio_tungstenite::client_async(request, &mut near), Tunnel::accept(far));
        drop(opened.unwrap());
        let (mut agent, _) = accepted.unwrap();
        let mut first = [0; 5];
        agent.read_exact(&mut first).await.unwrap();
        let mut client = Tunnel::upgraded(near);
        for piece in b"hello, agent".chunks(piece_bytes) {
            client.write_all(piece).await.unwrap();
        }
        client.shutdown().await.unwrap();
        let mut rest = String::new();
        agent.read_to_string(&mut rest).await.unwrap();
        assert_eq!((&first, &*rest), (b"hello", ", agent"));
    }
}
