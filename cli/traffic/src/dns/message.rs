//! The header and the question of a DNS message.

use simple_dns::{CLASS, Packet, QCLASS, QTYPE};

use crate::fold;

/// A header, the longest name, a type and a class.
pub const MAX_QUESTION_BYTES: usize = 12 + 255 + 4;
const RESULTS: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET", "NOTAUTH",
    "NOTZONE",
];

/// What an answer repeats of its query.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub id: u16,
    /// In lower case, and with no dot at its end.
    pub name: String,
    pub kind: String,
}

pub struct Message {
    pub question: Question,
    /// `None` in a query.
    pub result: Option<&'static str>,
}

impl Message {
    /// `None` unless the bytes begin as an ordinary query or its answer does. It is tried on every datagram.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let result = match *bytes.first_chunk::<12>()? {
            [_, _, 0..=1, flags, 0, 1, 0, 0, 0, 0..=1, 0, 0..=2] if flags & 0x4f == 0 => None,
            [_, _, 0x80..=0x87, flags, 0, 1, ..] if flags & 0x40 == 0 => {
                Some(*RESULTS.get(usize::from(flags & 0xf)).unwrap_or(&"RESERVED"))
            }
            _ => return None,
        };
        // The records are of no interest, and one that is cut short would fail the whole.
        let mut question_only = bytes[..bytes.len().min(MAX_QUESTION_BYTES)].to_vec();
        question_only[6..12].fill(0);
        let packet = Packet::parse(&question_only).ok()?;
        let question =
            packet.questions.first().filter(|it| matches!(it.qclass, QCLASS::CLASS(CLASS::IN | CLASS::CH)))?;
        let kind = match question.qtype {
            QTYPE::TYPE(kind) => format!("{kind:?}"),
            other => format!("{other:?}"),
        };
        let name = fold::shortened(question.qname.to_string().to_ascii_lowercase().as_bytes());
        Some(Self { question: Question { id: packet.id(), name, kind }, result })
    }

    pub fn is_answer(&self) -> bool {
        self.result.is_some()
    }
}
