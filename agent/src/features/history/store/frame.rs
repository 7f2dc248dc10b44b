//! The unit in which history is stored: one compressed message, behind a mark, its length and a checksum.

use std::io::Read;

use prost::Message;

/// The last byte is the format's version.
const MARK: [u8; 4] = *b"nsh\x01";
pub const HEADER_BYTES: usize = 12;
/// Far more than the recorder writes in one frame.
const MAX_MESSAGE_BYTES: u64 = 32 << 20;
const COMPRESSION_LEVEL: i32 = 3;

fn checksum(payload: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(payload);
    crc.sum().to_le_bytes()
}

pub fn encode(message: &impl Message) -> Vec<u8> {
    // This fails only for lack of memory. An empty payload then reads as damage.
    let payload = zstd::bulk::compress(&message.encode_to_vec(), COMPRESSION_LEVEL).unwrap_or_default();
    [&MARK[..], &(payload.len() as u32).to_le_bytes(), &checksum(&payload), &payload].concat()
}

/// The size of the frame that starts with these bytes, by its header alone.
pub fn size(bytes: &[u8]) -> Option<usize> {
    HEADER_BYTES.checked_add(u32::from_le_bytes(*bytes.strip_prefix(&MARK)?.first_chunk()?) as usize)
}

/// The frame at the start of `bytes`, if it is whole.
fn first(bytes: &[u8]) -> Option<&[u8]> {
    let frame = bytes.get(..size(bytes)?)?;
    (frame.len() > HEADER_BYTES && frame[8..HEADER_BYTES] == checksum(&frame[HEADER_BYTES..])).then_some(frame)
}

/// The message in the frame at the start of `bytes`. `None` if that is damaged.
pub fn decode<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    let mut message = Vec::new();
    let decoder = zstd::Decoder::with_buffer(&first(bytes)?[HEADER_BYTES..]).ok()?;
    decoder.take(MAX_MESSAGE_BYTES).read_to_end(&mut message).ok()?;
    M::decode(&message[..]).ok()
}

/// Each whole frame with its offset. After damage, the next mark is looked for.
pub fn all(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (offset, frame) = (next..bytes.len()).find_map(|offset| Some((offset, first(&bytes[offset..])?)))?;
        next = offset + frame.len();
        Some((offset, frame))
    })
}
