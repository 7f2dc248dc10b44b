//! Bounds the work of parsing a DNS message, which both the agent and the CLI take from pods.

/// Each name can lead through thousands of compression pointers, and unfold to kilobytes.
pub const MAX_ANSWERS: u16 = 64;

/// The message with a header that admits to one question, the first answers, and no other record.
/// `None` if it has no header, or several questions, which no server accepts.
pub fn bounded(message: &[u8]) -> Option<Vec<u8>> {
    let [id_and_flags @ .., 0, questions @ (0 | 1), high, low, _, _, _, _] = message.first_chunk::<12>()? else {
        return None;
    };
    let answers = u16::from_be_bytes([*high, *low]).min(MAX_ANSWERS).to_be_bytes();
    Some([&id_and_flags[..], &[0, *questions], &answers, &[0; 4], &message[12..]].concat())
}
