//! TLS as the kubelet's probes use it: nothing is verified, and no certificate is offered.

use std::{io, sync::Arc};

use nodescope_link::tunnel::Io;
use nodescope_proto::v1::ProbeCause;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::ring,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{attempt::Verdict, connection};
use crate::features::net::dial::describe_error;

pub const HTTP2: &[u8] = b"h2";

/// It skips the handshake's signature too, since rustls cannot read every certificate that Go can.
#[derive(Debug)]
struct NoVerification;

type Checked = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for NoVerification {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Checked {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Checked {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::*;
        let rsa =
            [RSA_PSS_SHA256, RSA_PSS_SHA384, RSA_PSS_SHA512, RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512];
        [ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ECDSA_NISTP521_SHA512, ED25519].into_iter().chain(rsa).collect()
    }
}

fn connector() -> io::Result<TlsConnector> {
    #[allow(deprecated)] // for lacking post-quantum key exchange, but the alternative is a C library
    let provider = Arc::new(ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous();
    let mut config = builder.with_custom_certificate_verifier(Arc::new(NoVerification)).with_no_client_auth();
    config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// The stream, and whether the server chose HTTP/2. An address for `host` sends no server name.
pub async fn start(stream: TcpStream, host: &str) -> Result<(Box<dyn Io>, bool), Verdict> {
    let name = ServerName::try_from(host.to_owned()).unwrap_or(std::net::Ipv4Addr::UNSPECIFIED.into());
    let (stream, first_bytes) = connection::record_first_bytes(stream);
    match async { connector()?.connect(name, stream).await }.await {
        Ok(stream) => {
            let http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
            Ok((Box::new(stream), http2))
        }
        Err(_) if first_bytes.bytes().starts_with(b"HTTP/") => {
            Err(Verdict::failure(ProbeCause::Tls, "http: server gave HTTP response to HTTPS client"))
        }
        Err(error) => Err(Verdict::failure(ProbeCause::Tls, format!("tls: {}", describe_error(&error)))),
    }
}
