//! DNS messages, the first lines of HTTP/1, and the server name in a TLS ClientHello.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::Serialize;
use simple_dns::{PacketFlag, QTYPE, RCODE, rdata::RData};

use crate::output::text::from_bytes;

/// Bounds the work and the output for one packet.
const LONGEST_FIRST_LINE: usize = 8192;
/// With the header before it.
const LONGEST_DNS_QUESTION: usize = 272;
/// Where the header says how many answers and other records follow the question.
const DNS_RECORD_COUNTS: std::ops::Range<usize> = 6..12;

#[derive(Serialize)]
pub struct Dns {
    pub id: u16,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// `NOERROR`, `NXDOMAIN` and so on. A query has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<String>,
}

impl Dns {
    /// A message that is cut short is read as far as its question.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        Self::parse_whole(payload).or_else(|| {
            let mut question_only = payload[..payload.len().min(LONGEST_DNS_QUESTION)].to_vec();
            question_only.get_mut(DNS_RECORD_COUNTS)?.fill(0);
            Self::parse_whole(&question_only)
        })
    }

    fn parse_whole(payload: &[u8]) -> Option<Self> {
        let payload = nodescope_proto::dns::bounded(payload)?;
        let message = simple_dns::Packet::parse(&payload).ok()?;
        let question = message.questions.first()?;
        let result = message.has_flags(PacketFlag::RESPONSE).then(|| match message.rcode() {
            RCODE::FormatError => "FORMERR".into(),
            RCODE::ServerFailure => "SERVFAIL".into(),
            RCODE::NameError => "NXDOMAIN".into(),
            RCODE::NotImplemented => "NOTIMP".into(),
            other => format!("{other:?}").to_uppercase(),
        });
        let answers = message.answers.iter().map(|record| match &record.rdata {
            RData::A(a) => Ipv4Addr::from(a.address).to_string(),
            RData::AAAA(aaaa) => Ipv6Addr::from(aaaa.address).to_string(),
            RData::CNAME(name) => name.0.to_string(),
            RData::PTR(name) => name.0.to_string(),
            RData::SRV(service) => format!("{}:{}", service.target, service.port),
            other => format!("{:?}", other.type_code()),
        });
        let kind = match question.qtype {
            QTYPE::TYPE(kind) => format!("{kind:?}"),
            other => format!("{other:?}"),
        };
        Some(Self { id: message.id(), name: question.qname.to_string(), kind, result, answers: answers.collect() })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Http {
    pub first_line: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

impl Http {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let end = payload.iter().take(LONGEST_FIRST_LINE).position(|&byte| byte == b'\n')?;
        let line = &payload[..=end];
        let mut headers = [httparse::EMPTY_HEADER; 32];
        // The headers may be cut short or too many, so only the fields that were reached count.
        let (is_request, status) = {
            let mut request = httparse::Request::new(&mut headers);
            let _ = request.parse(payload);
            let mut response = httparse::Response::new(&mut []);
            let _ = response.parse(line);
            (request.version.is_some(), response.code)
        };
        let host = headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
        ((is_request || status.is_some()) && !line.trim_ascii().is_empty()).then(|| Self {
            first_line: from_bytes(line.trim_ascii_end()),
            host: host.map(|host| from_bytes(host.value)),
            status,
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    pub server_name: Option<String>,
}

impl Tls {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        Some(Self { server_name: nodescope_traffic::tls_server_name(payload)?.map(from_bytes) })
    }
}
