//! Puts segments on one time line, whatever the node's clock did while they were written.

/// A clock may be this far off without counting as stepped.
pub const CLOCK_TOLERANCE_MS: i64 = 1000;

/// When a segment was recorded, by the clock of that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub run: u32,
    pub start_ms: i64,
    pub end_ms: i64,
}

impl Span {
    /// Whether both are of the same segment, though one may have been taken before it was finished.
    pub fn is_same_segment(&self, other: &Self) -> bool {
        (self.run, self.start_ms) == (other.run, other.start_ms)
    }
}

/// What to add to the times of each of `spans`, which are in the order of their writing.
///
/// A later clock is believed over an earlier one. So a segment keeps its times unless that would put it after a later
/// one, or unless the clock was far behind for a while, as after a boot with no battery, and was then set right.
pub fn shifts(spans: &[Span], now_ms: i64) -> Vec<i64> {
    let mut shifts = vec![0; spans.len()];
    let mut limit = now_ms.saturating_add(CLOCK_TOLERANCE_MS);
    for (index, span) in spans.iter().enumerate().rev() {
        let room = limit.saturating_sub(span.end_ms);
        let was_stepped_forward =
            room > CLOCK_TOLERANCE_MS && spans.get(index + 1).is_some_and(|next| next.run == span.run);
        let is_overtaken = |older: &Span| (span.start_ms + CLOCK_TOLERANCE_MS..=limit).contains(&older.end_ms);
        if room < 0 || was_stepped_forward && spans[..index].iter().any(is_overtaken) {
            shifts[index] = room;
        }
        limit = span.start_ms.saturating_add(shifts[index]);
    }
    shifts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each span is a run, and a start and an end in minutes.
    fn starts(spans: &[(u32, i64, i64)], now: i64) -> Vec<i64> {
        let span = |&(run, start, end): &(u32, i64, i64)| Span { run, start_ms: start * 60_000, end_ms: end * 60_000 };
        let spans = Vec::from_iter(spans.iter().map(span));
        spans.iter().zip(shifts(&spans, now * 60_000)).map(|(span, shift)| (span.start_ms + shift) / 60_000).collect()
    }

    #[test]
    fn segments_stay_in_the_order_of_their_writing_and_move_no_more_than_needed() {
        // A steady clock, with a restart.
        assert_eq!(starts(&[(1, 0, 10), (1, 10, 20), (2, 25, 30)], 30), [0, 10, 25]);
        // Stepped back by an hour.
        assert_eq!(starts(&[(1, 100, 110), (1, 110, 120), (1, 60, 70)], 70), [40, 50, 60]);
        // Stepped forward, as when a paused machine goes on.
        assert_eq!(starts(&[(1, 0, 10), (1, 70, 80)], 80), [0, 70]);
        // An hour ahead for a while.
        assert_eq!(starts(&[(1, 0, 10), (1, 70, 80), (1, 20, 30)], 30), [0, 10, 20]);
        // A boot at time zero, set right twenty minutes later.
        assert_eq!(starts(&[(1, 990, 1000), (2, 0, 10), (2, 10, 20), (2, 1025, 1030)], 1030), [990, 1005, 1015, 1025]);
    }
}
