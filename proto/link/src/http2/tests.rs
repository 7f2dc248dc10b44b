use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tonic::{body::Body, codegen::Service};

use super::*;

/// A channel to a server that answers with `response`, and hands the bodies of its requests to the test.
async fn connect(response: impl Fn() -> Body + Send + Sync + 'static) -> (Channel, mpsc::UnboundedReceiver<Incoming>) {
    let (near, far) = tokio::io::duplex(4 << 20);
    let (requests, received) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let handler = |request: Request<Incoming>| {
            requests.send(request.into_body()).unwrap();
            std::future::ready(Response::new(response()))
        };
        Server::over(far, Box::new(|_| true)).await.unwrap().serve(handler).await;
    });
    (Channel::over(near).await.unwrap(), received)
}

fn post(body: Body) -> Request<Body> {
    Request::post("/test").body(body).unwrap()
}

fn body_of(writes: impl futures::Stream<Item = Bytes> + Send + 'static) -> Body {
    Body::new(StreamBody::new(writes.map(|data| Ok::<_, Infallible>(Frame::data(data)))))
}

fn endless() -> Body {
    body_of(stream::pending())
}

/// Numbers below `limit`, the same for each seed.
fn random(seed: u64, limit: usize) -> impl Iterator<Item = usize> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(seed), next).skip(1).map(move |state| (state >> 33) as usize % limit)
}

fn writes(seed: u64, count: usize, largest: usize) -> impl Iterator<Item = Bytes> {
    random(seed, largest).take(count).enumerate().map(|(index, size)| vec![index as u8; size + 1].into())
}

/// The clock is paused, so a sleep ends only once the sender can do no more.
async fn read_slowly(mut body: Incoming, seed: u64, stalls_one_in: usize) -> Vec<u8> {
    let mut all = Vec::new();
    for chance in std::iter::once(0).chain(random(seed, stalls_one_in)) {
        if chance == 0 {
            sleep(Duration::from_secs(1)).await;
        }
        let Some(frame) = body.frame().await else { break };
        all.extend_from_slice(&frame.unwrap().into_data().unwrap());
    }
    all
}

#[tokio::test(start_paused = true)]
async fn writes_of_any_size_reach_a_reader_of_any_speed_in_both_directions() {
    // The first two are far more small frames than `h2` lets wait. The others overrun the windows.
    let cases = [(150_000, 1, 1000), (40_000, 100, 1), (5000, 5000, 3), (200, 150_000, 1), (40, 700_000, 10)];
    for (seed, (count, largest, stalls_one_in)) in (0..).zip(cases) {
        let body = move || body_of(stream::iter(writes(seed, count, largest)));
        let expected = Vec::from_iter(writes(seed, count, largest)).concat();

        let (mut channel, mut requests) = connect(endless).await;
        let _response = channel.call(post(body())).await.unwrap();
        assert!(read_slowly(requests.recv().await.unwrap(), seed, stalls_one_in).await == expected, "up, {seed}");

        let (mut channel, _requests) = connect(body).await;
        let response = channel.call(post(endless())).await.unwrap();
        assert!(read_slowly(response.into_body(), seed, stalls_one_in).await == expected, "down, {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn ends_that_both_write_before_they_read_do_not_wait_for_each_other() {
    let (near, mut far) = tokio::io::duplex(1000);
    let mut near = read_ahead::ReadAhead::new(near, 1 << 20);
    let up = Vec::from_iter(writes(1, 100, 5000)).concat();
    let down = Vec::from_iter(writes(2, 100, 5000)).concat();
    async fn write_then_read(io: &mut (impl AsyncRead + AsyncWrite + Unpin), bytes: &[u8]) -> Vec<u8> {
        io.write_all(bytes).await.unwrap();
        io.shutdown().await.unwrap();
        let mut received = Vec::new();
        io.read_to_end(&mut received).await.unwrap();
        received
    }
    let both = async { tokio::join!(write_then_read(&mut near, &up), write_then_read(&mut far, &down)) };
    assert!(tokio::time::timeout(Duration::from_secs(1), both).await.unwrap() == (down, up));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_holds_the_sender_back() {
    let (mut channel, mut requests) = connect(endless).await;
    let (feed, fed) = mpsc::channel(1);
    let body = body_of(stream::unfold(fed, async |mut fed| Some((fed.recv().await?, fed))));
    let _response = channel.call(post(body)).await.unwrap();
    let _unread = requests.recv().await;
    let mut sent = 0;
    while feed.send_timeout(vec![0; 100].into(), Duration::from_secs(1)).await.is_ok() {
        sent += 100;
        assert!(sent < 2 << 20);
    }
    assert!(sent >= 1 << 20);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_was_never_read_gives_its_window_back() {
    let (mut channel, mut requests) = connect(endless).await;
    let megabyte = || post(body_of(stream::iter([Bytes::from(vec![0; 1_000_000])])));
    let mut responses = Vec::new();
    for _ in 0..3 {
        responses.push(channel.call(megabyte()).await.unwrap());
        let unread = requests.recv().await;
        sleep(Duration::from_secs(1)).await;
        drop(unread);
    }
    responses.push(channel.call(megabyte()).await.unwrap());
    assert_eq!(read_slowly(requests.recv().await.unwrap(), 0, 1).await.len(), 1_000_000);
}

#[tokio::test]
async fn a_call_that_is_given_up_does_not_look_like_the_end_of_its_requests() {
    let (mut channel, mut requests) = connect(endless).await;
    let (feed, fed) = mpsc::channel::<Bytes>(1);
    let body = body_of(stream::unfold(fed, async |mut fed| Some((fed.recv().await?, fed))));
    let response = channel.call(post(body)).await.unwrap();
    drop((feed, response));
    let error = requests.recv().await.unwrap().collect().await.unwrap_err();
    assert_ne!(tonic::Status::from_error(error.into()).code(), tonic::Code::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn what_came_before_a_connection_broke_is_read_and_then_the_error() {
    let (near, far) = tokio::io::duplex(1 << 20);
    let server = tokio::spawn(async move {
        let half = || body_of(stream::iter([Bytes::from("half")]).chain(stream::pending()));
        Server::over(far, Box::new(|_| true)).await.unwrap().serve(|_| std::future::ready(Response::new(half()))).await;
    });
    let mut channel = Channel::over(near).await.unwrap();
    let mut body = channel.call(post(Body::empty())).await.unwrap().into_body();
    sleep(Duration::from_secs(1)).await;
    server.abort();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "half");
    assert!(body.frame().await.unwrap().is_err());
    assert!(channel.call(post(Body::empty())).await.is_err());
}

/// Passes bytes on after `delay`, at `bytes_per_second`.
async fn delay_line(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Duration,
    bytes_per_second: f64,
) {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let send = async {
        // A millisecond at a time, so that a small frame does not wait for the bulk behind it.
        let (mut buffer, mut sent) = (vec![0; (bytes_per_second / 1000.0) as usize], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            sent = sent.max(Instant::now()) + Duration::from_secs_f64(length as f64 / bytes_per_second);
            queue.send((sent + delay, buffer[..length].to_vec())).unwrap();
        }
    };
    let deliver = async {
        while let Some((due, bytes)) = queued.recv().await {
            sleep_until(due).await;
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(send, deliver);
}

/// Sends two seconds' worth to a server and back over a link with a round trip of 50 ms. Returns the share of the link's rate that
/// each way got, by the paused clock, and by how many MiB the server's window grew.
async fn over_far_link(bytes_per_second: f64, may_grow: bool) -> ([f64; 2], u32) {
    let messages = (2.0 * bytes_per_second) as usize >> 17;
    let bulk = move || body_of(stream::repeat(Bytes::from(vec![0; 1 << 17])).take(messages));
    let ((near, near_end), (far_end, far)) = (tokio::io::duplex(4 << 20), tokio::io::duplex(4 << 20));
    let ((from_near, to_near), (from_far, to_far)) = (tokio::io::split(near_end), tokio::io::split(far_end));
    tokio::spawn(delay_line(from_near, to_far, Duration::from_millis(25), bytes_per_second));
    tokio::spawn(delay_line(from_far, to_near, Duration::from_millis(25), bytes_per_second));
    let (channel, server) = tokio::join!(Channel::over(near), Server::over(far, Box::new(move |_| may_grow)));
    let mut server = server.unwrap();
    let widening = server.widening();
    let drain = |body: Incoming| body.into_data_stream().for_each(async |data| drop(data.unwrap()));
    let handler = move |request: Request<Incoming>| drain(request.into_body()).map(move |()| Response::new(bulk()));
    tokio::spawn(async move { server.serve(handler).await });
    let start = Instant::now();
    let response = channel.unwrap().call(post(bulk())).await.unwrap();
    let upload = start.elapsed();
    drain(response.into_body()).await;
    ([upload, start.elapsed() - upload].map(|time| 2.0 / time.as_secs_f64()), widening.claim() >> 20)
}

#[tokio::test(start_paused = true)]
async fn windows_grow_to_fill_a_far_link_and_no_further_than_needed_or_allowed() {
    let ([upload, download], grown) = over_far_link(200e6, true).await;
    assert!(upload > 0.8 && download > 0.9 && grown == 31, "{upload} {download} {grown}");
    let ([upload, download], grown) = over_far_link(2e6, true).await;
    assert!(upload > 0.9 && download > 0.9 && grown == 0, "{upload} {download} {grown}");
    let ([upload, _], grown) = over_far_link(50e6, false).await;
    assert!(upload < 0.5 && grown == 0, "{upload} {grown}");
}
