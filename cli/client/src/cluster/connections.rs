//! The connections to the API server, of which each new one costs two round trips.
//!
//! Requests with a short answer share one HTTP/2 connection. An upgrade needs HTTP/1.1, and a stream gets that too:
//! `h2` would end the shared connection if many small frames waited for a slow reader.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodescope_link::tunnel::Io;
use rustls::ClientConfig;
use tokio_util::task::AbortOnDropHandle;

use super::server::{HTTP_1, HTTP_2, Server};
use crate::error::{Error, Result};

/// A load balancer may drop a quiet connection without a word, and the API server closes an unused one after 32 seconds.
const MAX_IDLE: Duration = Duration::from_secs(25);
const STREAM_WINDOW_BYTES: u32 = 8 << 20;

type Sole = http1::SendRequest<Full<Bytes>>;
type Multiplexed = http2::SendRequest<Full<Bytes>>;
/// It gives `None` if the server has no HTTP/2.
type Opening = Shared<BoxFuture<'static, Result<Option<Multiplexed>>>>;

/// Each with the time of its last use.
#[derive(Default)]
struct Pool {
    multiplexed: Option<(Opening, Instant)>,
    idle: Vec<(Sole, Instant)>,
    /// Opened ahead for an upgrade.
    spare: Option<(AbortOnDropHandle<Result<Sole>>, Instant)>,
}

/// Its clones share one pool.
#[derive(Clone)]
pub struct Connections {
    server: Arc<Server>,
    tls: Arc<ClientConfig>,
    pool: Arc<Mutex<Pool>>,
}

/// Whether the server is known not to have acted on the request.
fn was_refused(error: &hyper::Error) -> bool {
    let of_http2 = std::error::Error::source(error).and_then(|source| source.downcast_ref::<h2::Error>());
    error.is_canceled()
        || of_http2.is_some_and(|it| {
            matches!(it.reason(), Some(h2::Reason::REFUSED_STREAM))
                || it.is_go_away() && it.reason() == Some(h2::Reason::NO_ERROR)
        })
}

async fn collect(response: Response<Incoming>) -> hyper::Result<Response<Bytes>> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}

impl Connections {
    pub fn new(server: Arc<Server>, tls: ClientConfig) -> Self {
        Self { server, tls: Arc::new(tls), pool: Arc::default() }
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn start_http1(&self, io: Box<dyn Io>) -> Result<Sole> {
        let (sender, connection) =
            http1::handshake(TokioIo::new(io)).await.map_err(|it| self.server.unreachable(&it))?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    async fn open_sole(self) -> Result<Sole> {
        self.start_http1(self.server.connect(&self.tls, &[HTTP_1]).await?.0).await
    }

    async fn open_multiplexed(self) -> Result<Option<Multiplexed>> {
        let (io, is_http2) = self.server.connect(&self.tls, &[HTTP_2, HTTP_1]).await?;
        if !is_http2 {
            let sender = self.start_http1(io).await?;
            self.pool().idle.push((sender, Instant::now()));
            return Ok(None);
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW_BYTES).initial_connection_window_size(8 * STREAM_WINDOW_BYTES);
        let (sender, connection) =
            builder.handshake(TokioIo::new(io)).await.map_err(|it| self.server.unreachable(&it))?;
        tokio::spawn(connection);
        Ok(Some(sender))
    }

    fn multiplexed(&self) -> Opening {
        let mut pool = self.pool();
        let is_usable = |(opening, used): &(Opening, Instant)| match opening.peek() {
            Some(Ok(None)) => true,
            Some(Ok(Some(sender))) => !sender.is_closed() && used.elapsed() < MAX_IDLE,
            Some(Err(_)) => false,
            None => used.elapsed() < MAX_IDLE,
        };
        let opening = pool.multiplexed.take().filter(is_usable).map(|(opening, _)| opening).unwrap_or_else(|| {
            // In a task of its own, so that its deadline does not depend on the request that came first.
            let task = tokio::spawn(self.clone().open_multiplexed());
            task.map(|joined| joined.map_err(|error| Error::new(error.to_string()))?).boxed().shared()
        });
        pool.multiplexed.insert((opening, Instant::now())).0.clone()
    }

    /// Has the next request open a new shared connection. Those under way keep the old one.
    pub fn distrust(&self) {
        self.pool().multiplexed = None;
    }

    /// Opens the connection for an upgrade that is likely to follow.
    pub fn prepare_upgrade(&self) {
        let open = || (AbortOnDropHandle::new(tokio::spawn(self.clone().open_sole())), Instant::now());
        self.pool().spare.get_or_insert_with(open);
    }

    async fn sole(&self, for_upgrade: bool) -> Result<Sole> {
        let spare = self.pool().spare.take_if(|_| for_upgrade).filter(|(_, since)| since.elapsed() < MAX_IDLE);
        if let Some((opening, since)) = spare {
            let is_old = opening.is_finished() && since.elapsed() > Duration::from_secs(1);
            match opening.await {
                Ok(Ok(mut sender)) => {
                    if let Ok(()) = sender.ready().await {
                        return Ok(sender);
                    }
                }
                Ok(Err(error)) if !is_old => return Err(error),
                _ => {}
            }
        }
        let next_idle = || self.pool().idle.pop();
        while let Some((mut sender, used)) = next_idle() {
            if used.elapsed() < MAX_IDLE && sender.ready().await.is_ok() {
                return Ok(sender);
            }
        }
        self.clone().open_sole().await
    }

    /// `request` has only a path.
    fn address(&self, request: &Request<Bytes>, for_http2: bool) -> Result<Request<Full<Bytes>>> {
        let mut request = request.clone().map(Full::new);
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let url = if for_http2 { format!("{}{path}", self.server) } else { format!("{}{path}", self.server.prefix()) };
        *request.uri_mut() = url.parse().map_err(http::Error::from)?;
        if !for_http2 {
            request.headers_mut().insert(header::HOST, self.server.authority().parse().map_err(http::Error::from)?);
        }
        Ok(request)
    }

    /// Sends a request on a connection that nothing else uses, and leaves the answer's body to the caller.
    pub async fn stream(&self, request: &Request<Bytes>) -> Result<Response<Incoming>> {
        let mut sender = self.sole(request.headers().contains_key(header::UPGRADE)).await?;
        sender.send_request(self.address(request, false)?).await.map_err(|error| self.server.unreachable(&error))
    }

    /// The outer error is that there is no connection.
    async fn try_fetch(&self, request: &Request<Bytes>) -> Result<hyper::Result<Response<Bytes>>> {
        if self.server.has_tls()
            && let Some(mut sender) = self.multiplexed().await?
        {
            let request = self.address(request, true)?;
            let answer = async { collect(sender.send_request(request).await?).await }.await;
            return Ok(answer.inspect_err(|_| self.distrust()));
        }
        let mut sender = self.sole(false).await?;
        let request = self.address(request, false)?;
        let answer = async { collect(sender.send_request(request).await?).await }.await;
        Ok(answer.inspect(|_| self.pool().idle.push((sender, Instant::now()))))
    }

    /// Sends a request, and reads the whole answer.
    pub async fn fetch(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let answer = match self.try_fetch(request).await? {
            // A server may close a connection at any time, and some do so on purpose, to spread the load.
            Err(error) if request.method() == Method::GET || was_refused(&error) => self.try_fetch(request).await?,
            answer => answer,
        };
        answer.map_err(|error| self.server.unreachable(&error))
    }
}
