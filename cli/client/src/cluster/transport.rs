//! The HTTP client under `kube::Client`: it adds the login, keeps that fresh, and gives each request a deadline.
//!
//! The crate's own has no HTTP/2, leaves Nagle's algorithm on, runs a credential plugin three times, and refuses much
//! that kubectl accepts.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use jiff::Timestamp;
use kube::client::Body;
use tokio::{sync::Mutex, time::timeout};

use super::{connections::Connections, kubeconfig::Selected, login, login::Login, server::Server, tls};
use crate::error::{Error, Result};

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(60);

type Answer = Response<Either<Full<Bytes>, Incoming>>;

/// A login, and the connections that have shown its certificate.
struct Current {
    login: Login,
    connections: Connections,
}

pub struct Transport {
    selected: Selected,
    pub server: Arc<Server>,
    /// See [`Login::digest`].
    pub credential_digest: Option<String>,
    impersonation: HeaderMap,
    current: Mutex<Current>,
    deadline: Option<Duration>,
}

fn connections(selected: &Selected, server: &Arc<Server>, login: &Login) -> Result<Connections> {
    let cluster = &selected.cluster;
    let authority = cluster.authority()?;
    if *cluster.insecure_skip_tls_verify && authority.is_some() && server.has_tls() {
        let error = Error::new("the kubeconfig has both a certificate-authority and insecure-skip-tls-verify");
        return Err(error.hint("remove one of them; kubectl refuses the pair too"));
    }
    // Where there is no TLS, this machine's certificates need not be read.
    let verifies_nothing = *cluster.insecure_skip_tls_verify || !server.needs_tls_settings();
    let tls = tls::config(authority.as_deref(), verifies_nothing, login.certificate.as_ref())?;
    Ok(Connections::new(server.clone(), tls))
}

impl Transport {
    /// Runs the credential plugin, if there is one. It makes no request.
    pub async fn new(selected: Selected, request_timeout: Option<Duration>) -> Result<Self> {
        let server = Arc::new(Server::of(&selected.cluster)?);
        let impersonation = login::impersonation(&selected.user)?;
        // As in kubectl, no credential is sent in the clear.
        let login = if server.has_tls() { Login::of(&selected, true).await? } else { Login::default() };
        let connections = connections(&selected, &server, &login)?;
        Ok(Self {
            credential_digest: login.digest(&impersonation),
            current: Mutex::new(Current { login, connections }),
            deadline: Some(request_timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT)).filter(|time| !time.is_zero()),
            selected,
            server,
            impersonation,
        })
    }

    pub fn prepare_upgrade(&self) {
        if let Ok(current) = self.current.try_lock() {
            current.connections.prepare_upgrade();
        }
    }

    async fn authorize(&self, headers: &mut HeaderMap) -> Result<Connections> {
        let mut current = self.current.lock().await;
        if current.login.renew_at.is_some_and(|at| Timestamp::now() >= at) {
            let too_slow =
                |_| Error::new("the credential plugin did not renew your login in time").hint("log in again");
            let login = timeout(RENEWAL_TIMEOUT, Login::of(&self.selected, false)).await.map_err(too_slow)??;
            if login.certificate != current.login.certificate {
                current.connections = connections(&self.selected, &self.server, &login)?;
            }
            current.login = login;
        }
        headers.extend(current.login.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        headers.extend(self.impersonation.clone());
        Ok(current.connections.clone())
    }

    async fn exchange(&self, connections: &Connections, request: &Request<Bytes>) -> Result<Answer> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        // The answer to an upgrade comes from a node, so its caller decides how much of it to read.
        if query.any(|pair| pair == "watch=true" || pair == "follow=true")
            || request.headers().contains_key(header::UPGRADE)
        {
            return Ok(connections.stream(request).await?.map(Either::Right));
        }
        if request.uri().path().ends_with("/log") {
            // A log comes in many small frames, as a stream does.
            let (head, body) = connections.stream(request).await?.into_parts();
            let body = body.collect().await.map_err(|error| self.server.unreachable(&error))?;
            return Ok(Response::from_parts(head, Either::Left(body.to_bytes().into())));
        }
        Ok(connections.fetch(request).await?.map(|body| Either::Left(body.into())))
    }

    pub async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Answer> {
        let (mut head, body) = request.into_parts();
        let agent = HeaderValue::from_static(concat!("nodescope/", env!("CARGO_PKG_VERSION")));
        head.headers.insert(header::USER_AGENT, agent);
        let connections = self.authorize(&mut head.headers).await?;
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let exchange = self.exchange(&connections, &request);
        let answer = match self.deadline {
            Some(deadline) => timeout(deadline, exchange).await.map_err(|_| {
                connections.distrust();
                Error::new(format!("the API server at {} did not answer within {deadline:?}", self.server))
                    .hint("allow more time with --request-timeout")
            })??,
            None => exchange.await?,
        };
        if answer.status() == 401 {
            // A plugin need not say when its credential expires. As in kubectl, a refusal has it run again.
            let login = &mut self.current.lock().await.login;
            login.renew_at = if login.is_issued { Some(Timestamp::MIN) } else { login.renew_at };
        }
        Ok(answer)
    }
}
