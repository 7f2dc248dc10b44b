//! TLS to the API server, with the certificates and keys that Go accepts.

use std::sync::Arc;

use pem::Pem;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::time::ASN1Time;

use super::kubeconfig::CHECK_IT;
use crate::error::{Error, Result};

/// A client certificate and its key, as PEM text.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// The one provider of this program, which is also made the default for crates that take theirs from the process.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated)] // for lacking post-quantum key exchange, but the alternative is a C library
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

/// As in Go, text between blocks and blocks that are damaged are passed over.
fn pem_blocks(text: &[u8]) -> Vec<Pem> {
    let text = String::from_utf8_lossy(text);
    text.split("-----BEGIN ").skip(1).filter_map(|block| pem::parse(format!("-----BEGIN {block}")).ok()).collect()
}

pub fn certificates(text: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let blocks = pem_blocks(text).into_iter().filter(|block| block.tag() == "CERTIFICATE");
    let certificates = Vec::from_iter(blocks.map(|block| block.into_contents().into()));
    if certificates.is_empty() {
        return Err(Error::new(format!("{what} has no certificate in PEM form")).hint(CHECK_IT));
    }
    Ok(certificates)
}

fn certified_key(
    ClientCertificate { certificate, key }: &ClientCertificate,
    provider: &CryptoProvider,
) -> Result<CertifiedKey> {
    let chain = certificates(certificate, "the client certificate")?;
    let block = pem_blocks(key).into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
    let block = block.ok_or_else(|| Error::new("the client key has no private key in PEM form").hint(CHECK_IT))?;
    if block.tag().starts_with("ENCRYPTED") || block.headers().get("Proc-Type").is_some() {
        return Err(Error::new("the client key is encrypted").hint("take its password off with: openssl pkey"));
    }
    // Go goes by a key's content, and not by its label.
    let key = PrivateKeyDer::try_from(block.into_contents()).ok();
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok()).ok_or_else(|| {
        Error::new("the client key is of a type that is not supported")
            .hint("use RSA of 2048 to 4096 bits, ECDSA with P-256 or P-384, or Ed25519; or log in with a token")
    })?;
    // `from_der` would refuse a certificate of X.509 version 1, which MicroK8s issues.
    let certified = CertifiedKey::new(chain, key);
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(Error::new("the client key does not belong to the client certificate").hint(CHECK_IT));
    }
    Ok(certified)
}

/// Verifies a server as the kubeconfig says.
#[derive(Debug)]
struct Verifier {
    /// `None` for `insecure-skip-tls-verify`.
    chains: Option<Arc<dyn ServerCertVerifier>>,
    /// As in Go, a server may present one of the trusted certificates itself.
    trusted: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

fn verify_trusted(certificate: &CertificateDer<'_>, name: &ServerName<'_>, now: UnixTime) -> Result<(), rustls::Error> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    if !ASN1Time::from_timestamp(now.as_secs().cast_signed()).is_ok_and(|now| parsed.validity().is_valid_at(now)) {
        return Err(CertificateError::Expired.into());
    }
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.chains {
            None => {}
            Some(_) if self.trusted.contains(certificate) => verify_trusted(certificate, name, now)?,
            Some(chains) => return chains.verify_server_cert(certificate, intermediates, name, ocsp, now),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn verifier(authority: Option<&[u8]>, is_insecure: bool, provider: Arc<CryptoProvider>) -> Result<Verifier> {
    const AUTHORITY: &str = "the kubeconfig's certificate-authority";
    let mut trusted = Vec::new();
    let chains: Option<Arc<dyn ServerCertVerifier>> = match authority {
        _ if is_insecure => None,
        Some(text) => {
            trusted = certificates(text, AUTHORITY)?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            Some(chains.map_err(|_| Error::new(format!("{AUTHORITY} has only damaged certificates")).hint(CHECK_IT))?)
        }
        None => Some(Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(|error| {
            Error::new(format!(
                "the kubeconfig has no certificate-authority, and this machine's cannot be read: {error}"
            ))
            .hint(CHECK_IT)
        })?)),
    };
    Ok(Verifier { chains, trusted, provider })
}

/// With no `authority`, those of this machine are trusted.
pub fn config(authority: Option<&[u8]>, is_insecure: bool, client: Option<&ClientCertificate>) -> Result<ClientConfig> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier(authority, is_insecure, provider.clone())?));
    Ok(match client {
        Some(client) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key(client, &provider)?)))
        }
        None => builder.with_no_client_auth(),
    })
}

#[test]
fn fuzz_pem_text() {
    let block = "-----BEGIN CERTIFICATE-----\r\nYW\r\nJj\r\n-----END CERTIFICATE-----";
    let text = format!("subject=x\n-----BEGIN CERTIFICATE-----\n!\n{block}\n# end");
    assert_eq!(certificates(text.as_bytes(), "it").unwrap(), [b"abc".to_vec().into()]);
    nodescope_fuzz::fuzz([text])
        .bytes(|text| assert!(pem_blocks(text).iter().all(|it| it.contents().len() < text.len())));
}
