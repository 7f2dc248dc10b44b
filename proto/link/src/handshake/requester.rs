//! Reads whose key a peer holds from its CertificateSigningRequest.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use http::{Request, Response, StatusCode, header};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use x509_parser::{
    prelude::{FromDer, X509CertificationRequest},
    x509::AttributeTypeAndValue,
};

use super::{PeerKey, Role};

const POD_UID: &str = "authentication.kubernetes.io/pod-uid";

/// Who created a peer's CertificateSigningRequest, as the API server recorded it. This is the peer's identity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requester {
    pub username: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
    /// The request's age when it was read, by the API server's clock.
    pub age: Duration,
}

/// Why a peer's identity could not be verified.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequesterError {
    #[error("the key has no signing request")]
    Missing,
    #[error("the key is {} seconds old", .0.as_secs())]
    Stale(Duration),
    #[error("the API server answered {0} when asked for the signing request")]
    Lookup(StatusCode),
    #[error("the signing request is malformed")]
    Malformed,
    #[error("the signing request is for another signer")]
    WrongSigner,
    #[error("the signing request is for another key")]
    WrongKey,
    #[error("the signing request is a copy, filed by someone other than its author")]
    Copied,
}

/// The API request whose answer [`Requester::verify`] reads.
pub fn lookup_request(request_name: &str) -> http::Result<Request<Vec<u8>>> {
    Request::get(format!("/apis/certificates.k8s.io/v1/certificatesigningrequests/{request_name}")).body(vec![])
}

fn first<'a>(mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Option<&'a str> {
    values.next()?.as_str().ok()
}

/// The API server's time, so that a wrong clock on a node or a laptop does no harm.
fn server_time<B>(answer: &Response<B>) -> SystemTime {
    let date = answer.headers().get(header::DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.unwrap_or_else(SystemTime::now)
}

impl Requester {
    /// Checks the API server's `answer` to [`lookup_request`]: signer, key, authorship and age.
    pub fn verify(
        peer: &PeerKey,
        role: Role,
        lifetime: Duration,
        answer: &Response<impl AsRef<[u8]>>,
    ) -> Result<Self, RequesterError> {
        match answer.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Err(RequesterError::Missing),
            other => return Err(RequesterError::Lookup(other)),
        }
        let CertificateSigningRequest { metadata, spec, .. } =
            serde_json::from_slice(answer.body().as_ref()).map_err(|_| RequesterError::Malformed)?;
        if spec.signer_name != role.signer() {
            return Err(RequesterError::WrongSigner);
        }
        let created = metadata.creation_timestamp.and_then(|time| u64::try_from(time.0.as_second()).ok());
        let created = SystemTime::UNIX_EPOCH + Duration::from_secs(created.ok_or(RequesterError::Malformed)?);
        let requester = Self {
            username: spec.username.filter(|name| !name.is_empty()).ok_or(RequesterError::Malformed)?,
            uid: spec.uid,
            groups: spec.groups.unwrap_or_default(),
            extra: spec.extra.unwrap_or_default(),
            age: server_time(answer).duration_since(created).unwrap_or_default(),
        };
        requester.check_authorship(peer, role, &spec.request.0)?;
        if requester.age >= lifetime {
            return Err(RequesterError::Stale(requester.age));
        }
        Ok(requester)
    }

    /// Checks that the request is signed by the peer's key, and that its signed subject names this requester. Otherwise
    /// someone has copied another's request.
    fn check_authorship(&self, peer: &PeerKey, role: Role, request_pem: &[u8]) -> Result<(), RequesterError> {
        let block = pem::parse(request_pem).map_err(|_| RequesterError::Malformed)?;
        let (_, request) =
            X509CertificationRequest::from_der(block.contents()).map_err(|_| RequesterError::Malformed)?;
        request.verify_signature().map_err(|_| RequesterError::Malformed)?;
        let signed = &request.certification_request_info;
        if signed.subject_pki.raw != peer.public_key {
            return Err(RequesterError::WrongKey);
        }
        let subject = &signed.subject;
        // All agents share one user name, so for them the pod is part of the author.
        let same_pod = self.pod_uid().is_some() && first(subject.iter_organizational_unit()) == self.pod_uid();
        let genuine = first(subject.iter_common_name()) == Some(&self.username)
            && first(subject.iter_organization()) == Some(&peer.request_name)
            && (role == Role::Caller || same_pod);
        if genuine { Ok(()) } else { Err(RequesterError::Copied) }
    }

    /// The pod whose service account token created the request, if a pod's did.
    pub fn pod_uid(&self) -> Option<&str> {
        self.extra.get(POD_UID)?.first().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use nodescope_fuzz::fuzz;

    use super::*;
    use crate::handshake::Key;

    struct TestRequest {
        key: Key,
        request: CertificateSigningRequest,
    }

    impl TestRequest {
        /// A request that names `author` in its signed subject, and that the API server recorded as created by
        /// `requester`. Each is a user name and a pod UID.
        fn new(role: Role, author: (&str, Option<&str>), requester: (&str, Option<&str>)) -> Self {
            let key = Key::generate().unwrap();
            let mut request = key.signing_request(role, author.0, author.1).unwrap();
            request.metadata.creation_timestamp = Some(Time("2001-01-01T00:00:00Z".parse().unwrap()));
            request.spec.username = Some(requester.0.into());
            request.spec.groups = Some(vec!["developers".into()]);
            request.spec.extra = requester.1.map(|uid| [(POD_UID.into(), vec![uid.into()])].into());
            Self { key, request }
        }

        fn genuine() -> Self {
            Self::new(Role::Caller, ("zoë", None), ("zoë", None))
        }

        fn verify(&self, role: Role, server_time: &str) -> Result<Requester, RequesterError> {
            let peer = PeerKey::from_chain(Some(&self.key.tls_identity().0)).unwrap();
            let answer = Response::builder().header("date", format!("Mon, 01 Jan 2001 {server_time} GMT"));
            let answer = answer.body(serde_json::to_vec(&self.request).unwrap()).unwrap();
            Requester::verify(&peer, role, role.key_lifetime(), &answer)
        }
    }

    #[test]
    fn age_is_by_the_servers_clock() {
        let requester = TestRequest::genuine().verify(Role::Caller, "00:14:59").unwrap();
        assert_eq!((requester.username.as_str(), &requester.groups[..]), ("zoë", &["developers".to_owned()][..]));
        let stale = TestRequest::genuine().verify(Role::Caller, "00:15:00");
        assert_eq!(stale, Err(RequesterError::Stale(Duration::from_secs(900))));
    }

    #[test]
    fn a_request_filed_by_another_user_is_a_copy() {
        let copy = TestRequest::new(Role::Caller, ("admin", None), ("guest", None));
        assert_eq!(copy.verify(Role::Caller, "00:00:01"), Err(RequesterError::Copied));
    }

    #[test]
    fn a_request_filed_by_another_agent_is_a_copy() {
        let verify = |author, requester| {
            TestRequest::new(Role::Agent, ("agent", author), ("agent", requester)).verify(Role::Agent, "00:00:01")
        };
        assert_eq!(verify(Some("a"), Some("a")).unwrap().pod_uid(), Some("a"));
        assert_eq!(verify(Some("a"), Some("b")), Err(RequesterError::Copied));
        assert_eq!(verify(None, None), Err(RequesterError::Copied));
    }

    #[test]
    fn naming_anothers_request_proves_nothing() {
        let thief = TestRequest { key: Key::generate().unwrap(), ..TestRequest::genuine() };
        assert_eq!(thief.verify(Role::Caller, "00:00:01"), Err(RequesterError::WrongKey));
    }

    #[test]
    fn a_caller_cannot_pose_as_an_agent() {
        assert_eq!(TestRequest::genuine().verify(Role::Agent, "00:00:01"), Err(RequesterError::WrongSigner));
    }

    #[test]
    fn an_edited_subject_breaks_the_signature() {
        let mut forged = TestRequest::new(Role::Caller, ("admin", None), ("guest", None));
        let mut der = pem::parse(&forged.request.spec.request.0).unwrap().into_contents();
        let at = der.windows(5).position(|window| window == b"admin").unwrap();
        der[at..at + 5].copy_from_slice(b"guest");
        forged.request.spec.request.0 = pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", der)).into_bytes();
        assert_eq!(forged.verify(Role::Caller, "00:00:01"), Err(RequesterError::Malformed));
    }

    #[test]
    fn fuzz_signing_requests() {
        let mut test_request = TestRequest::new(Role::Caller, ("zoë", None), ("admin", None));
        let der = pem::parse(&test_request.request.spec.request.0).unwrap().into_contents();
        fuzz([der]).rounds(200).words(["admin"]).bytes(|der| {
            test_request.request.spec.request.0 = pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", der)).into_bytes();
            assert!(test_request.verify(Role::Caller, "00:00:01").is_err());
        });
    }

    #[test]
    fn fuzz_requesters() {
        let TestRequest { key, request } = TestRequest::new(Role::Agent, ("agent", Some("a")), ("agent", Some("a")));
        let peer = PeerKey::from_chain(Some(&key.tls_identity().0)).unwrap();
        fuzz([serde_json::to_vec(&request).unwrap()]).rounds(200).bytes(|body| {
            if let Ok(requester) = Requester::verify(&peer, Role::Agent, Duration::MAX, &Response::new(body)) {
                assert_eq!((requester.username.as_str(), requester.pod_uid()), ("agent", Some("a")));
            }
        });
    }
}
