//! One end's key, and what the peer learns of it from TLS.

use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use nodescope_proto::names::{PART_OF_LABEL, is_object_name};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use ring::rand::{SystemRandom, generate};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::Role;

const NAME_PREFIX: &str = "nodescope-";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("cannot make a key: the system gave no random numbers")]
    Random,
    #[error("cannot make a key: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("the key is unusable: {0}")]
    Tls(#[from] rustls::Error),
}

/// A private key, with a self-signed certificate that names its signing request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    request_name: String,
    #[serde(with = "hex")]
    pkcs8: Vec<u8>,
    #[serde(with = "hex")]
    certificate: Vec<u8>,
}

fn with_subject(fields: &[(DnType, &str)]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    for (kind, value) in fields {
        params.distinguished_name.push(kind.clone(), *value);
    }
    params
}

impl Key {
    pub fn generate() -> Result<Self, KeyError> {
        let random: [u8; 16] = generate(&SystemRandom::new()).map_err(|_| KeyError::Random)?.expose();
        let request_name = format!("{NAME_PREFIX}{}", hex::encode(random));
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = with_subject(&[(DnType::CommonName, &request_name)]).self_signed(&pair)?.der().to_vec();
        Ok(Self { request_name, pkcs8: pair.serialize_der(), certificate })
    }

    /// The name of this key's CertificateSigningRequest.
    pub fn request_name(&self) -> &str {
        &self.request_name
    }

    /// The CertificateSigningRequest to create for this key. An agent also gives the UID of its pod.
    ///
    /// Anyone can create a copy of a request under their own name. So the signed subject repeats all that the peer will
    /// rely on, and the peer checks it against the requester that the API server recorded.
    pub fn signing_request(
        &self,
        role: Role,
        username: &str,
        pod_uid: Option<&str>,
    ) -> Result<CertificateSigningRequest, KeyError> {
        let mut subject = vec![(DnType::CommonName, username), (DnType::OrganizationName, &self.request_name)];
        subject.extend(pod_uid.map(|uid| (DnType::OrganizationalUnitName, uid)));
        let request = with_subject(&subject).serialize_request(&KeyPair::try_from(&self.pkcs8[..])?)?.pem()?;
        Ok(CertificateSigningRequest {
            metadata: ObjectMeta {
                name: Some(self.request_name.clone()),
                labels: Some([(PART_OF_LABEL.0.into(), PART_OF_LABEL.1.into())].into()),
                ..Default::default()
            },
            spec: CertificateSigningRequestSpec {
                request: ByteString(request.into_bytes()),
                signer_name: role.signer().into(),
                usages: Some(vec!["digital signature".into()]),
                ..Default::default()
            },
            status: None,
        })
    }

    pub(super) fn tls_identity(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![self.certificate.clone().into()], PrivatePkcs8KeyDer::from(self.pkcs8.clone()).into())
    }
}

/// The key that a TLS peer has proved to hold. It says nothing yet about who the peer is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerKey {
    pub(super) request_name: String,
    pub(super) public_key: Vec<u8>,
}

impl PeerKey {
    /// Reads the peer's certificate. `None` if it does not name a request of ours.
    pub fn from_chain(chain: Option<&[CertificateDer<'_>]>) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(chain?.first()?).ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        (name.starts_with(NAME_PREFIX) && is_object_name(name))
            .then(|| Self { request_name: name.into(), public_key: certificate.public_key().raw.to_vec() })
    }

    pub fn request_name(&self) -> &str {
        &self.request_name
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_certificates() {
        fuzz([Key::generate().unwrap().certificate]).words(["/../", "?a="]).bytes(|der| {
            if let Some(peer) = PeerKey::from_chain(Some(&[der.into()])) {
                let path = crate::handshake::lookup_request(peer.request_name()).unwrap().uri().path().to_owned();
                assert_eq!(path.rsplit('/').next(), Some(peer.request_name()));
            }
        });
    }
}
