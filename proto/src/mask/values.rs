//! Finds known values in a text.
//!
//! `ps` may meet thousands of environments, some of them hostile, and searches a short text for each. A sorted set
//! costs next to nothing to build, where an Aho-Corasick automaton takes tens of bytes for each byte of its values.

use std::{
    collections::BTreeSet,
    ops::Bound::{Excluded, Included, Unbounded},
};

use super::{NUL, Span, extent::before};

/// Shorter values would be found everywhere, and hiding them protects nothing.
const MIN_VALUE_BYTES: usize = 3;
/// This much of the start of a value is masked even if the rest does not follow, as when the text was cut.
/// So the search either does a bounded amount of work at a position, or moves on by as much as it compared.
const MASKED_PREFIX_BYTES: usize = 32;
const FILTER_WORDS: usize = 32;
/// The memory that the set needs for each value, beyond the value's own bytes.
const OVERHEAD_BYTES: usize = 48;

#[derive(Default)]
pub struct KnownValues {
    sorted: BTreeSet<Vec<u8>>,
    /// A Bloom filter over the first bytes of each value, which rules out most positions in a text.
    filter: [u64; FILTER_WORDS],
    bytes: usize,
    /// Values that look like plain names, and are credentials all the same.
    plain_credentials: BTreeSet<Vec<u8>>,
}

/// The index and the bit mask that stand for this prefix in the filter.
fn filter_bit(start: &[u8]) -> (usize, u64) {
    let hash = start.iter().take(MIN_VALUE_BYTES).fold(0, |hash, &byte| hash * 31 + usize::from(byte));
    (hash / 64 % FILTER_WORDS, 1 << (hash % 64))
}

impl FromIterator<Vec<u8>> for KnownValues {
    fn from_iter<T: IntoIterator<Item = Vec<u8>>>(values: T) -> Self {
        let sorted = values.into_iter().filter(|value| value.len() >= MIN_VALUE_BYTES).collect();
        let mut set = Self { sorted, ..Self::default() };
        for value in &set.sorted {
            let (word, bit) = filter_bit(value);
            set.filter[word] |= bit;
            set.bytes += value.len() + OVERHEAD_BYTES;
        }
        set
    }
}

/// Whether a match is a short value inside a longer word, and so probably a coincidence.
fn is_coincidence(text: &[u8], span: &Span) -> bool {
    let value = &text[span.clone()];
    let is_common = value.len() < 6 || value.len() <= 8 && value.iter().all(u8::is_ascii_lowercase);
    let follows_flag = matches!(text[..span.start], [.., b' ', b'-', _]);
    let is_inside_word = before(text, span.start).is_ascii_alphanumeric() && !follows_flag
        || text.get(span.end).is_some_and(u8::is_ascii_alphanumeric);
    is_common && is_inside_word
}

impl KnownValues {
    pub fn with_plain_credentials(mut self, plain_credentials: BTreeSet<Vec<u8>>) -> Self {
        self.bytes += plain_credentials.iter().map(|value| value.len() + OVERHEAD_BYTES).sum::<usize>();
        Self { plain_credentials, ..self }
    }

    pub fn has_plain_credential(&self, value: &[u8]) -> bool {
        self.plain_credentials.contains(value)
    }

    pub fn contains(&self, value: &[u8]) -> bool {
        self.sorted.contains(value)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The longest prefix that `rest` shares with any value. Only its two neighbours in sorted order need to be
    /// compared.
    fn longest_common_prefix(&self, rest: &[u8]) -> usize {
        let below = self.sorted.range::<[u8], _>((Unbounded, Included(rest))).next_back();
        let above = self.sorted.range::<[u8], _>((Excluded(rest), Unbounded)).next();
        let common = |value: &Vec<u8>| value.iter().zip(rest).take_while(|(one, other)| one == other).count();
        below.into_iter().chain(above).map(common).max().unwrap_or(0)
    }

    fn length_at(&self, text: &[u8], start: usize) -> Option<usize> {
        let rest = &text[start..];
        let (word, bit) = filter_bit(rest);
        if self.filter[word] & bit == 0 {
            return None;
        }
        let common = self.longest_common_prefix(rest);
        if common >= MASKED_PREFIX_BYTES {
            let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
            return Some(common + rest[common..].iter().take(3).take_while(is_continuation).count());
        }
        let is_value =
            |&length: &usize| self.contains(&rest[..length]) && !is_coincidence(text, &(start..start + length));
        (MIN_VALUE_BYTES..=common).rev().find(is_value)
    }

    /// Finds the start of a value that has a `/` later on. Each folder on the way to such a path has one.
    pub fn find_parent_folders(&self, path: &[u8], spans: &mut Vec<Span>) {
        const MIN_BYTES: usize = 6;
        let folder = path.strip_suffix(b"/").unwrap_or(path);
        for start in 0..path.len().saturating_sub(MIN_BYTES - 1) {
            let (word, bit) = filter_bit(&path[start..]);
            if self.filter[word] & bit == 0 {
                continue;
            }
            // A longer start is masked anyway.
            let rest = &folder[start..folder.len().min(start + MASKED_PREFIX_BYTES)];
            let rest = [rest, b"/"].concat();
            let shared = &rest[..self.longest_common_prefix(&rest)];
            let length = shared.iter().rposition(|&byte| byte == b'/').filter(|length| *length >= MIN_BYTES);
            spans.extend(length.map(|length| start..start + length));
        }
    }

    pub fn find(&self, text: &[u8], spans: &mut Vec<Span>) {
        // A value with spaces may have become several arguments.
        let text: Vec<u8> = text.iter().map(|&byte| if byte == NUL { b' ' } else { byte }).collect();
        let mut start = 0;
        while start < text.len() {
            let length = self.length_at(&text, start);
            spans.extend(length.map(|length| start..start + length));
            // Another value may start inside this one.
            start += length.unwrap_or(0).saturating_sub(MASKED_PREFIX_BYTES).max(1);
        }
    }
}
