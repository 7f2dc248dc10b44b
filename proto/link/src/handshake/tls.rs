//! TLS 1.3 between two self-signed keys.
//!
//! TLS here proves only that the peer holds the key in its certificate. `connect` and `accept` return that key, and
//! neither end may send or serve gRPC until it has verified the key's [`Requester`](super::Requester).

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, ring, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        Acceptor,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use tokio::io::AsyncWriteExt;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector, client, server};

use super::{Key, KeyError, PeerKey, Purpose, Route};
use crate::tunnel::Io;

/// The ALPN name of this handshake followed by gRPC. An incompatible successor would get another name.
const PROTOCOL: &[u8] = b"nodescope/1";
/// The ALPN name of the same handshake followed by a renewal.
const RENEWAL_PROTOCOL: &[u8] = b"nodescope-renewal/1";
/// Lets one write fill one tunnel message.
const SEND_BUFFER_BYTES: usize = 240 << 10;

/// Accepts any certificate, and checks only that the peer holds its private key.
#[derive(Debug)]
struct ProofOfPossession(Arc<CryptoProvider>);

fn verifier() -> Arc<ProofOfPossession> {
    #[allow(deprecated)] // for lacking post-quantum key exchange, but the alternative is a C library
    let mut provider = ring::default_provider();
    // The fastest suite wherever the CPU has AES instructions.
    provider.cipher_suites =
        vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256, ring::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(ProofOfPossession(Arc::new(provider)))
}

/// The part that rustls's two verifier traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ECDSA_NISTP256_SHA256]
        }
    };
}

impl ServerCertVerifier for ProofOfPossession {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for ProofOfPossession {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}

fn peer_key(chain: Option<&[CertificateDer<'_>]>) -> io::Result<PeerKey> {
    PeerKey::from_chain(chain).ok_or_else(|| io::Error::other("the peer's certificate names no signing request"))
}

/// A caller's key, ready for TLS.
#[derive(Clone)]
pub struct CallerTls(Arc<CertifiedKey>);

impl CallerTls {
    pub fn new(key: &Key) -> Result<Self, KeyError> {
        let (chain, private) = key.tls_identity();
        Ok(Self(Arc::new(CertifiedKey::from_der(chain, private, &verifier().0)?)))
    }
}

/// TLS needs the caller's key only once the agent has answered.
#[derive(Debug, Default)]
struct LateKey(OnceLock<Arc<CertifiedKey>>);

impl ResolvesClientCert for LateKey {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.get().cloned()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// A caller's first TLS message. It needs neither a connection nor a key, so it can travel with the request for the
/// tunnel. It has no secret, and no data of a call.
pub struct CallerHello {
    config: Arc<ClientConfig>,
    connection: Box<ClientConnection>,
    key: Arc<LateKey>,
    bytes: Vec<u8>,
}

fn agent_name() -> io::Result<ServerName<'static>> {
    ServerName::try_from("nodescope").map_err(io::Error::other)
}

impl CallerHello {
    /// A connection for calls tells the agent that it came by `route`. One for a renewal states no route, because an
    /// agent recognizes a renewal by its offering no other ALPN name.
    pub fn new(purpose: Purpose, route: Option<Route>) -> io::Result<Self> {
        match purpose {
            Purpose::Calls => Self::offering([PROTOCOL].into_iter().chain(route.map(Route::alpn_name))),
            Purpose::Renewal => Self::offering([RENEWAL_PROTOCOL]),
        }
    }

    fn offering(alpn_names: impl IntoIterator<Item = &'static [u8]>) -> io::Result<Self> {
        let verifier = verifier();
        let key = Arc::<LateKey>::default();
        let mut config = ClientConfig::builder_with_provider(verifier.0.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(key.clone());
        config.alpn_protocols = alpn_names.into_iter().map(<[u8]>::to_vec).collect();
        config.resumption = Resumption::disabled();
        let config = Arc::new(config);
        let mut connection = Box::new(ClientConnection::new(config.clone(), agent_name()?).map_err(io::Error::other)?);
        let mut bytes = Vec::new();
        connection.write_tls(&mut bytes)?;
        Ok(Self { config, connection, key, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Sends the hello, and finishes the handshake.
    pub async fn connect<S: Io>(self, mut io: S, key: &CallerTls) -> io::Result<(client::TlsStream<S>, PeerKey)> {
        let _ = self.key.0.set(key.0.clone());
        io.write_all(&self.bytes).await?;
        io.flush().await?;
        let resume = |connection: &mut ClientConnection| *connection = *self.connection;
        let mut stream = TlsConnector::from(self.config).connect_with(agent_name()?, io, resume).await?;
        stream.get_mut().1.set_buffer_limit(Some(SEND_BUFFER_BYTES));
        let peer = peer_key(stream.get_ref().1.peer_certificates())?;
        Ok((stream, peer))
    }
}

/// An agent's TLS settings.
#[derive(Clone)]
pub struct AgentTls(Arc<ServerConfig>);

/// A connection whose client has begun TLS.
pub struct Hello<S>(StartHandshake<S>);

impl<S: Io> Hello<S> {
    /// Waits for the TLS ClientHello, so that a mere port probe never makes the agent create a signing request.
    pub async fn receive(io: S) -> io::Result<Self> {
        LazyConfigAcceptor::new(Acceptor::default(), io).await.map(Self)
    }

    pub fn purpose(&self) -> Purpose {
        let hello = self.0.client_hello();
        let is_renewal = hello.alpn().is_some_and(|offered| offered.eq([RENEWAL_PROTOCOL]));
        if is_renewal { Purpose::Renewal } else { Purpose::Calls }
    }

    /// The route that the caller says it took. `None` for an older client, and for a route that is not known here.
    /// Nothing proves the claim, so no right or limit may depend on it.
    pub fn stated_route(&self) -> Option<Route> {
        self.0.client_hello().alpn()?.find_map(Route::from_alpn_name)
    }
}

impl AgentTls {
    pub fn new(key: &Key) -> Result<Self, KeyError> {
        let verifier = verifier();
        let (chain, private) = key.tls_identity();
        let mut config = ServerConfig::builder_with_provider(verifier.0.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, private)?;
        config.alpn_protocols = vec![PROTOCOL.to_vec(), RENEWAL_PROTOCOL.to_vec()];
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config)))
    }

    pub async fn accept<S: Io>(&self, hello: Hello<S>) -> io::Result<(server::TlsStream<S>, PeerKey)> {
        let mut stream = hello.0.into_stream(self.0.clone()).await?;
        stream.get_mut().1.set_buffer_limit(Some(SEND_BUFFER_BYTES));
        let peer = peer_key(stream.get_ref().1.peer_certificates())?;
        Ok((stream, peer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tunnel::{Opening, Tunnel};

    #[tokio::test]
    async fn a_stated_route_reaches_the_agent_and_never_changes_the_protocol() {
        let caller = CallerTls::new(&Key::generate().unwrap()).unwrap();
        let agent = AgentTls::new(&Key::generate().unwrap()).unwrap();
        for (hello, route, purpose, protocol) in [
            (CallerHello::new(Purpose::Calls, Some(Route::Proxy)), Some(Route::Proxy), Purpose::Calls, PROTOCOL),
            (
                CallerHello::new(Purpose::Calls, Some(Route::PortForward)),
                Some(Route::PortForward),
                Purpose::Calls,
                PROTOCOL,
            ),
            (CallerHello::new(Purpose::Calls, None), None, Purpose::Calls, PROTOCOL),
            (CallerHello::offering([b"nodescope-route/unknown", PROTOCOL]), None, Purpose::Calls, PROTOCOL),
            (CallerHello::new(Purpose::Renewal, Some(Route::Proxy)), None, Purpose::Renewal, RENEWAL_PROTOCOL),
        ] {
            let (near, far) = tokio::io::duplex(4096);
            let accept = async {
                let hello = Hello::receive(far).await?;
                assert_eq!(hello.stated_route(), route);
                assert_eq!(hello.purpose(), purpose);
                agent.accept(hello).await
            };
            let ((stream, _), _) = tokio::try_join!(hello.unwrap().connect(near, &caller), accept).unwrap();
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol));
        }
    }

    #[tokio::test]
    async fn each_end_learns_the_others_key_through_a_tunnel() {
        let caller = Key::generate().unwrap();
        let agent = Key::generate().unwrap();
        let (near, far) = tokio::io::duplex(4096);
        let connect = async {
            let tunnel = Tunnel::open(near, Opening::Normal).await?;
            CallerHello::new(Purpose::Calls, None)?.connect(tunnel, &CallerTls::new(&caller).unwrap()).await
        };
        let accept =
            async { AgentTls::new(&agent).unwrap().accept(Hello::receive(Tunnel::accept(far).await?.0).await?).await };
        let ((_, seen_agent), (_, seen_caller)) = tokio::try_join!(connect, accept).unwrap();
        assert_eq!(
            (seen_agent.request_name(), seen_caller.request_name()),
            (agent.request_name(), caller.request_name())
        );
    }
}
