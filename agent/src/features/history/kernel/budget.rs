//! Keeps system calls hooked for at most 5% of any hour, since the hooks slow every process on the node.

use std::collections::VecDeque;

use crate::features::history::clock::MonotonicMs;

const HOUR_MS: i64 = 3_600_000;
/// A little is kept back for the time that detaching takes.
const ALLOWED_MS: i64 = HOUR_MS / 20 - 2000;
/// A crash counts if it comes within this time of the container's start.
pub const EARLY_CRASH_MS: i64 = 60_000;
/// The runtime takes up to this long from making a container's cgroup to starting its command.
const START_MS: i64 = 2000;

#[derive(Default)]
pub struct Budget {
    /// When each stretch ended, and how long it was.
    spent: VecDeque<(MonotonicMs, i64)>,
    /// While the hooks are attached, since when that has not been added to `spent`.
    hooked_since: Option<MonotonicMs>,
    unreported_ms: u64,
}

impl Budget {
    /// Adds time that an earlier agent has spent.
    pub fn add_earlier(&mut self, end: MonotonicMs, length_ms: u64) {
        self.spent.push_back((end, length_ms.min(HOUR_MS as u64) as i64));
    }

    fn settle(&mut self, now: MonotonicMs) {
        if let Some(since) = self.hooked_since.as_mut() {
            let length = now - std::mem::replace(since, now);
            self.spent.push_back((now, length));
            self.unreported_ms += length as u64;
        }
        self.spent.retain(|(end, length)| now - end < HOUR_MS && *length > 0);
    }

    pub fn set_hooked(&mut self, is_hooked: bool, now: MonotonicMs) {
        self.settle(now);
        self.hooked_since = is_hooked.then_some(now);
    }

    /// The hooked time since the last call.
    pub fn take_hooked_ms(&mut self, now: MonotonicMs) -> u64 {
        self.settle(now);
        std::mem::take(&mut self.unreported_ms)
    }

    /// For how long to watch a run whose last one crashed after `lifetime_ms`. `None` if the hour's time is used up.
    ///
    /// A run gets at most a third of what is left beyond its need, so that containers which recover do not use it all.
    /// One whose calls have been recorded before gets only its need, and only from the first half of the allowance.
    pub fn window_ms(&mut self, now: MonotonicMs, lifetime_ms: i64, is_repeat: bool) -> Option<i64> {
        self.settle(now);
        let left = ALLOWED_MS - self.spent.iter().map(|(_, length)| length).sum::<i64>();
        let longest = EARLY_CRASH_MS + START_MS;
        let need = (lifetime_ms + lifetime_ms / 4 + START_MS).min(longest);
        match is_repeat {
            true => (left - need >= ALLOWED_MS / 2).then_some(need),
            false => (need <= left).then(|| (left * 7 / 20).clamp(need, longest)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_many_crash_no_hour_has_more_than_five_percent_and_quick_crashes_still_get_their_turn() {
        for (every_seconds, lifetime_ms) in [(1, 5), (7, 59_000), (45, 20_000), (400, 3000)] {
            let mut budget = Budget::default();
            let (mut deadline, mut hooked_seconds) = (0, Vec::new());
            // Every run outlives its window, which is the worst case.
            for now in (0..4 * HOUR_MS).step_by(1000) {
                if now % (every_seconds * 1000) == 0 {
                    deadline = deadline.max(now + budget.window_ms(now, lifetime_ms, false).unwrap_or(0));
                }
                budget.set_hooked(now + 1000 <= deadline, now);
                hooked_seconds.push(u32::from(now + 1000 <= deadline));
            }
            let most = hooked_seconds.windows(3600).step_by(7).map(|hour| hour.iter().sum::<u32>()).max().unwrap();
            assert!((100..=180).contains(&most), "{every_seconds}: {most}");
        }
        let mut budget = Budget::default();
        assert_eq!(budget.window_ms(0, 5, false), Some(62_000));
        budget.add_earlier(0, 170_000);
        assert_eq!([false, true].map(|is_repeat| budget.window_ms(1, 5, is_repeat)), [Some(2800), None]);
    }
}
