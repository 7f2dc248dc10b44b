//! Mutual authentication, with the API server as the notary. `docs/security.md` describes the protocol.
//!
//! Each end holds a self-signed TLS [`Key`], and files a CertificateSigningRequest for it that nobody signs.
//! The API server stamps the true requester on that request. TLS proves that the peer holds its key,
//! and [`Stamp::verify`] says whose key it is.

mod key;
mod stamp;
pub mod tls;

use std::{io, time::Duration};

pub use key::{Key, KeyError, PeerKey};
use prost::Message;
pub use stamp::{Stamp, StampError, lookup_request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::v1::Admission;

/// Which end a key belongs to. The two use different signers, so that neither can pose as the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Caller,
    Agent,
}

impl Role {
    pub fn signer(self) -> &'static str {
        match self {
            Self::Caller => "nodescope.io/caller",
            Self::Agent => "nodescope.io/agent",
        }
    }

    /// How long a key is good for. A caller's is short, because its groups are frozen in the stamp.
    /// An agent's ends when Kubernetes collects the unsigned request.
    pub fn key_lifetime(self) -> Duration {
        match self {
            Self::Caller => Duration::from_secs(15 * 60),
            Self::Agent => Duration::from_secs(24 * 60 * 60),
        }
    }
}

const MAX_ADMISSION_BYTES: u32 = 16 << 10;

/// Tells the caller whether it is admitted.
pub async fn send_admission(io: &mut (impl AsyncWrite + Unpin), admission: &Admission) -> io::Result<()> {
    let body = admission.encode_to_vec();
    io.write_all(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat()).await?;
    io.flush().await
}

/// Reads the agent's verdict.
pub async fn receive_admission(io: &mut (impl AsyncRead + Unpin)) -> io::Result<Admission> {
    let length = io.read_u32().await?;
    if length > MAX_ADMISSION_BYTES {
        return Err(io::Error::other("the agent's answer is too long"));
    }
    let mut body = vec![0; length as usize];
    io.read_exact(&mut body).await?;
    Admission::decode(&body[..]).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_admissions() {
        use futures::FutureExt;
        fuzz([b"\0\0\0\x09\x08\x01\x12\x02no\x1a\x01x"]).bytes(|mut bytes| {
            let Ok(admission) = receive_admission(&mut bytes).now_or_never().unwrap() else { return };
            let mut again = Vec::new();
            send_admission(&mut again, &admission).now_or_never().unwrap().unwrap();
            assert_eq!(receive_admission(&mut &again[..]).now_or_never().unwrap().unwrap(), admission);
        });
    }
}
