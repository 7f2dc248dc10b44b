//! Where the API server is, and how to open a connection to it.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Uri, uri::Authority};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::TokioIo,
};
use nodescope_link::tunnel::Io;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};

use super::{
    kubeconfig::{CHECK_IT, file::ClusterEntry},
    proxy,
    proxy::bare_host,
};
use crate::error::{Error, Kind, Result, root_cause};

/// For DNS, TCP and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const HTTP_1: &[u8] = b"http/1.1";
pub const HTTP_2: &[u8] = b"h2";

/// It displays as its URL.
pub struct Server {
    /// With no path.
    origin: Uri,
    /// What a gateway wants before every path.
    prefix: String,
    tls_name: ServerName<'static>,
    proxy: Option<Intercept>,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.origin.scheme_str().unwrap_or_default(), self.authority(), self.prefix)
    }
}

type Opening = BoxFuture<'static, Result<Box<dyn Io>, BoxError>>;

fn tcp(to: Uri) -> Opening {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Nagle's algorithm would delay keystrokes by 40 ms.
    tcp.set_nodelay(true);
    // Notices a watch whose connection has silently died.
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    tcp.oneshot(to).map(|opened| Ok(Box::new(opened?.into_inner()) as _)).boxed()
}

/// Returns the stream, and whether the other end has chosen HTTP/2.
async fn start_tls(
    io: Box<dyn Io>,
    name: ServerName<'static>,
    config: &ClientConfig,
    protocols: &[&[u8]],
) -> Result<(Box<dyn Io>, bool), BoxError> {
    let mut config = config.clone();
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    let stream = TlsConnector::from(Arc::new(config)).connect(name, io).await?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP_2);
    Ok((Box::new(stream), is_http2))
}

/// As in kubectl, an HTTPS proxy is verified by the cluster's certificate authority.
fn through_proxy(proxy: &Intercept, to: Uri, tls: &Arc<ClientConfig>) -> Opening {
    let tls = tls.clone();
    let to_proxy = service_fn(move |url: Uri| {
        let tls = tls.clone();
        async move {
            let mut io = tcp(url.clone()).await?;
            if url.scheme_str() == Some("https") {
                io = start_tls(io, bare_host(&url).to_owned().try_into()?, &tls, &[HTTP_1]).await?.0;
            }
            Ok::<_, BoxError>(TokioIo::new(io))
        }
        .boxed()
    });
    let url = proxy.uri().clone();
    if url.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let with_login =
            |socks: SocksV5<_>, (user, password): (&str, &str)| socks.with_auth(user.into(), password.into());
        let socks = proxy.raw_auth().into_iter().fold(SocksV5::new(url, to_proxy), with_login);
        socks.oneshot(to).map_ok(TokioIo::into_inner).err_into().boxed()
    } else {
        let tunnel = proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(url, to_proxy), Tunnel::with_auth);
        tunnel.oneshot(to).map_ok(TokioIo::into_inner).err_into().boxed()
    }
}

impl Server {
    pub fn of(cluster: &ClusterEntry) -> Result<Self> {
        let text = cluster.server.trim();
        // The URL is not quoted, since it may hold a password.
        let invalid = || {
            let fault = if text.is_empty() { "has no server" } else { "has a server that is not an HTTP or HTTPS URL" };
            Error::new(format!("the kubeconfig's cluster {fault}")).hint(CHECK_IT)
        };
        let has_tls_settings = *cluster.insecure_skip_tls_verify || cluster.authority()?.is_some();
        let (scheme, rest) = text.split_once("://").unwrap_or((if has_tls_settings { "https" } else { "http" }, text));
        let scheme = Some(scheme.to_lowercase()).filter(|it| it == "http" || it == "https").ok_or_else(invalid)?;
        let url: Uri = format!("{scheme}://{rest}").parse().map_err(|_| invalid())?;
        let host_and_port = url.authority().and_then(|it| it.as_str().rsplit('@').next()).ok_or_else(invalid)?;
        let has_port = host_and_port.len() > url.host().unwrap_or_default().len() + 1;
        if has_port && url.port_u16().is_none() {
            return Err(invalid());
        }
        let origin: Uri = format!("{scheme}://{host_and_port}").parse().map_err(|_| invalid())?;
        let name = cluster.tls_server_name.given().unwrap_or(bare_host(&origin));
        let tls_name = ServerName::try_from(name.to_owned()).map_err(|_| {
            Error::new(format!("the kubeconfig's cluster has the name {name:?}, which no host can have")).hint(CHECK_IT)
        })?;
        let proxy = proxy::for_server(&origin, cluster.proxy_url.given())?;
        Ok(Self { prefix: url.path().trim_end_matches('/').into(), origin, tls_name, proxy })
    }

    pub fn has_tls(&self) -> bool {
        self.origin.scheme_str() == Some("https")
    }

    pub fn needs_tls_settings(&self) -> bool {
        self.has_tls() || self.proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() == Some("https"))
    }

    pub fn authority(&self) -> &str {
        self.origin.authority().map_or("", Authority::as_str)
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    async fn open(&self, tls: &Arc<ClientConfig>, protocols: &[&[u8]]) -> Result<(Box<dyn Io>, bool), BoxError> {
        let port = self.origin.port_u16().unwrap_or(if self.has_tls() { 443 } else { 80 });
        let to: Uri = format!("http://{}:{port}", self.origin.host().unwrap_or_default()).parse()?;
        let io = match &self.proxy {
            Some(proxy) => through_proxy(proxy, to, tls).await?,
            None => tcp(to).await?,
        };
        if self.has_tls() { start_tls(io, self.tls_name.clone(), tls, protocols).await } else { Ok((io, false)) }
    }

    /// Returns a connection, and whether the server has chosen HTTP/2 from `protocols`.
    pub async fn connect(&self, tls: &Arc<ClientConfig>, protocols: &[&[u8]]) -> Result<(Box<dyn Io>, bool)> {
        let opened = timeout(CONNECT_TIMEOUT, self.open(tls, protocols)).await;
        let opened = opened.unwrap_or_else(|_| Err(format!("no answer within {CONNECT_TIMEOUT:?}").into()));
        opened.map_err(|error| self.unreachable(&*error))
    }

    pub fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = root_cause(error);
        let has = |words: &[&str]| words.iter().any(|word| cause.contains(word));
        let hint = if has(&["CaUsedAsEndEntity"]) {
            "the server presents a CA certificate as its own: give that very certificate as the certificate-authority"
        } else if has(&["UnsupportedSignatureAlgorithm", "HandshakeFailure"]) {
            "the server's and the CA's keys must be RSA of 2048 bits or more, ECDSA with P-256 or P-384, or Ed25519"
        } else if has(&["UnknownIssuer", "BadSignature"]) {
            "the kubeconfig's certificate-authority must be the CA that signed the server's certificate"
        } else if has(&["certificate", "Certificate"]) {
            "check the kubeconfig's certificates, server and tls-server-name, and this machine's clock"
        } else if has(&["InvalidContentType"]) {
            "what answers does not speak TLS: check the port and the scheme of the kubeconfig's server"
        } else if self.proxy.is_some() {
            "check the proxy and its login, or leave it out with NO_PROXY or in the kubeconfig's proxy-url"
        } else {
            "check the network or VPN, and that --context names the right cluster"
        };
        let proxy = self.proxy.as_ref().map(|proxy| format!(" through the proxy at {}", bare_host(proxy.uri())));
        Error::new(format!("cannot reach the API server at {self}{}: {cause}", proxy.unwrap_or_default()))
            .kind(Kind::NoApiServer)
            .hint(hint)
    }
}

#[test]
fn fuzz_server_urls() {
    let of = |url: &str, is_insecure| {
        let (server, proxy_url) = (Some(url.to_owned()).into(), Some("proxy:1".to_owned()).into());
        let entry = ClusterEntry {
            server,
            proxy_url,
            insecure_skip_tls_verify: Some(is_insecure).into(),
            ..Default::default()
        };
        Server::of(&entry).ok().map(|server| server.to_string())
    };
    assert_eq!(of("HTTPS://u:pw@gate.test/k8s/c-1/?x#y ", false).unwrap(), "https://gate.test/k8s/c-1");
    assert_eq!([false, true].map(|tls| of("[::1]:80", tls).unwrap()), ["http://[::1]:80", "https://[::1]:80"]);
    assert!(["", "https://", "ftp://a", "https://a:99999", "https://a b"].iter().all(|url| of(url, true).is_none()));
    nodescope_fuzz::fuzz(["https://u:p@[::1]:1/a?b"]).bytes(|url| {
        let Some(shown) = of(&String::from_utf8_lossy(url), true) else { return };
        assert_eq!(of(&shown, true), Some(shown));
    });
}
