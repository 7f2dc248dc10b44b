//! Answers the kubelet on one port of a container. A held probe passes. Any other request, such as the readiness
//! probe's, goes on to the container.

use std::{error::Error as StdError, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Version, header};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodescope_link::tunnel::Io;
use nodescope_proto::v1::{HttpAction, held_probe::Action};
use prost::Message;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus};

use super::{tls, url::Url};
use crate::{
    error::{Error, Result},
    features::net::dial::Dialer,
};

type Failure = Box<dyn StdError + Send + Sync>;
type Answer = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

const MAX_CONNECTIONS: usize = 64;
/// The kubelet closes a connection after its probe's own timeout.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REQUEST_BYTES: usize = 4096;
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;
/// The first byte of HTTP/2's preface. The kubelet's requests in HTTP/1 begin with GET.
const HTTP2_PREFACE: u8 = b'P';

pub struct StandIn {
    node: Dialer,
    container: SocketAddr,
    held: Vec<Action>,
    tls: TlsAcceptor,
}

/// The kubelet verifies no certificate.
fn self_signed() -> Result<TlsAcceptor, Failure> {
    let own = rcgen::generate_simple_self_signed([])?;
    #[allow(deprecated)] // for lacking post-quantum key exchange, but the alternative is a C library
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.serialize_der().try_into()?)?;
    config.alpn_protocols = vec![tls::HTTP2.into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn grpc_frame(message: impl Message) -> Bytes {
    [&[0], &(message.encoded_len() as u32).to_be_bytes()[..], &message.encode_to_vec()].concat().into()
}

fn is_request_of(probe: &HttpAction, request: &http::request::Parts) -> bool {
    // The kubelet sends `Host` as the authority, and leaves an empty `Accept` out.
    let mut headers = probe.headers.iter().filter(|it| !it.name.eq_ignore_ascii_case("host") && !it.value.is_empty());
    let path = Url::of_probe(probe.tls, "", 0, &probe.path).map(|url| url.path_and_query());
    request.method == Method::GET
        && request.uri.path_and_query().map(|path| path.as_str()) == path.as_deref()
        && headers.all(|it| request.headers.get_all(&it.name).iter().any(|value| value == it.value.trim()))
}

fn passing_http() -> Answer {
    Response::new(Full::from("held by nodescope").map_err(|never| match never {}).boxed_unsync())
}

fn passing_grpc() -> Result<Answer, Failure> {
    let trailers = HeaderMap::from_iter([("grpc-status".try_into()?, 0.into())]);
    let body = Full::new(grpc_frame(HealthCheckResponse { status: ServingStatus::Serving.into() }));
    let body = body.with_trailers(async { Some(Ok(trailers)) }).map_err(|never| match never {}).boxed_unsync();
    Ok(Response::builder().header(header::CONTENT_TYPE, "application/grpc").body(body)?)
}

impl StandIn {
    pub fn new(node: Dialer, container: SocketAddr, held: Vec<Action>) -> Result<Arc<Self>> {
        let tls = self_signed().map_err(|error| Error::internal(format!("cannot make a certificate: {error}")))?;
        Ok(Arc::new(Self { node, container, held, tls }))
    }

    /// An error closes the kubelet's connection, so its probe fails as the container's answer did.
    async fn pass_on(&self, mut request: Request<Full<Bytes>>, has_tls: bool) -> Result<Answer, Failure> {
        let stream = self.node.tcp(self.container).await?;
        let (stream, is_http2): (Box<dyn Io>, _) = match has_tls {
            true => tls::start(stream, "").await.map_err(|verdict| verdict.message)?,
            false => (Box::new(stream), request.version() == Version::HTTP_2),
        };
        let authority = request.uri().authority().map(|it| it.as_str().try_into()).transpose()?;
        // Each connection ends when its response is dropped.
        let response = if is_http2 {
            let (mut sender, connection) =
                client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        } else {
            request.headers_mut().extend(authority.map(|host| (header::HOST, host)));
            *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
            *request.version_mut() = Version::HTTP_11;
            let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        };
        Ok(response.map(BodyExt::boxed_unsync))
    }

    async fn answer(&self, request: Request<Incoming>, has_tls: bool) -> Result<Answer, Failure> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await?.to_bytes();
        for probe in &self.held {
            match probe {
                Action::Http(http) if http.tls == has_tls && is_request_of(http, &head) => {
                    return Ok(passing_http());
                }
                Action::Grpc(grpc)
                    if head.uri.path() == HEALTH_CHECK
                        && body == grpc_frame(HealthCheckRequest { service: grpc.service.clone() }) =>
                {
                    return passing_grpc();
                }
                _ => {}
            }
        }
        self.pass_on(Request::from_parts(head, Full::new(body)), has_tls).await
    }

    /// A `tcpSocket` probe has passed by now, and sends nothing.
    async fn serve_connection(self: Arc<Self>, stream: TcpStream) -> Result<(), Failure> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        let has_tls = first == [TLS_HANDSHAKE];
        let (stream, is_http2): (Box<dyn Io>, _) = if has_tls {
            let stream = self.tls.accept(stream).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
            (Box::new(stream), is_http2)
        } else {
            (Box::new(stream), first == [HTTP2_PREFACE])
        };
        let service = service_fn(move |request| {
            let stand_in = self.clone();
            async move { stand_in.answer(request, has_tls).await.map_err(io::Error::other) }
        });
        let stream = TokioIo::new(stream);
        if is_http2 {
            server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?;
        } else {
            server::conn::http1::Builder::new().serve_connection(stream, service).await?;
        }
        Ok(())
    }

    /// Returns only if no connection can be taken.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Error {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => {
                        connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, self.clone().serve_connection(stream)));
                    }
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => return error,
                },
            }
        }
    }
}
