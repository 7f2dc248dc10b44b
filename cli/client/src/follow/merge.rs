//! Puts the batches of several sources in time order.
//!
//! Each source has a watermark: a time before which it will send nothing more. A later batch or a report of progress
//! raises it. An item is released once every watermark has passed its time.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::fan_out::CallId;

/// How often to call [`Merge::tick`]. Ticks are counted, and not time, so that a program that was suspended does not
/// take its sources for stalled.
pub const MERGE_TICK: Duration = Duration::from_millis(100);
/// A source that holds the others up for this many ticks, and sends nothing, is not waited for until it catches up.
const STALL_TICKS: u32 = 20;

/// Items of one source in time order, such as a batch of packets. Times are in nanoseconds since 1970.
pub trait Timed: Sized {
    /// `None` if it is empty.
    fn first_time(&self) -> Option<u64>;

    /// `None` if it is empty.
    fn last_time(&self) -> Option<u64>;

    /// Takes the items up to and including `time` off the front.
    fn split_until(&mut self, time: u64) -> Self;
}

struct Input<B> {
    queue: VecDeque<B>,
    watermark: u64,
    ticks_waited: u32,
    is_stalled: bool,
}

impl<B> Default for Input<B> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), watermark: 0, ticks_waited: 0, is_stalled: false }
    }
}

impl<B: Timed> Input<B> {
    fn next_time(&self) -> Option<u64> {
        self.queue.front()?.first_time()
    }

    /// The latest time that the other sources may release.
    fn limit(&self) -> u64 {
        self.next_time().unwrap_or(if self.is_stalled { u64::MAX } else { self.watermark })
    }
}

/// Holds batches until they can be released in time order. It sets no bound on them: each source must limit itself.
pub struct Merge<B> {
    inputs: BTreeMap<CallId, Input<B>>,
    released_until: u64,
}

impl<B> Default for Merge<B> {
    fn default() -> Self {
        Self { inputs: BTreeMap::new(), released_until: 0 }
    }
}

impl<B: Timed> Merge<B> {
    /// From now on the others wait for this source.
    pub fn open(&mut self, source: CallId) {
        self.inputs.entry(source).or_default();
    }

    /// The source sends nothing more. What it has sent is still released.
    pub fn close(&mut self, source: CallId) {
        self.advance(source, u64::MAX);
    }

    /// Closes every source.
    pub fn close_all(&mut self) {
        self.inputs.values_mut().for_each(|input| input.watermark = u64::MAX);
    }

    /// Whether the source is open, or has items that are not released yet.
    pub fn has(&self, source: CallId) -> bool {
        self.inputs.contains_key(&source)
    }

    /// The source will send nothing from before `watermark`.
    pub fn advance(&mut self, source: CallId, watermark: u64) {
        let Some(input) = self.inputs.get_mut(&source) else { return };
        input.watermark = input.watermark.max(watermark);
        if input.watermark >= self.released_until {
            input.is_stalled = false;
        }
    }

    /// The time before which everything has been released. `None` if no source is open, or all have stalled.
    pub fn complete_until(&self) -> Option<u64> {
        self.inputs.values().map(Input::limit).min().filter(|time| (1..u64::MAX).contains(time))
    }

    /// Adds a source's next batch.
    pub fn push(&mut self, source: CallId, batch: B) {
        let Some(last) = batch.last_time() else { return };
        let input = self.inputs.entry(source).or_default();
        input.ticks_waited = 0;
        input.queue.push_back(batch);
        self.advance(source, last);
    }

    /// Call this every [`MERGE_TICK`], so that a silent source cannot hold the others up for ever.
    pub fn tick(&mut self) {
        let oldest = self.inputs.values().filter_map(Input::next_time).min();
        for input in self.inputs.values_mut() {
            let holds_up = oldest.is_some_and(|oldest| input.limit() < oldest);
            input.ticks_waited = if holds_up { input.ticks_waited + 1 } else { 0 };
            input.is_stalled |= input.ticks_waited >= STALL_TICKS;
        }
    }

    fn pop(&mut self) -> Option<B> {
        let (time, source) = self.inputs.iter().filter_map(|(&id, input)| Some((input.next_time()?, id))).min()?;
        let others = self.inputs.iter().filter(|(other, _)| **other != source);
        let limit = others.map(|(_, input)| input.limit()).min().unwrap_or(u64::MAX);
        if limit < time {
            return None;
        }
        let queue = &mut self.inputs.get_mut(&source)?.queue;
        let released = queue.front_mut()?.split_until(limit);
        queue.pop_front_if(|rest| rest.first_time().is_none());
        self.released_until = self.released_until.max(released.last_time().unwrap_or(time));
        Some(released)
    }

    /// What can be delivered now, in order.
    pub fn release(&mut self) -> Vec<B> {
        let released: Vec<B> = std::iter::from_fn(|| self.pop()).collect();
        self.inputs.retain(|_, input| input.watermark < u64::MAX || !input.queue.is_empty());
        // Among busy sources a healthy one is always a moment behind, but items keep coming out.
        if !released.is_empty() {
            self.inputs.values_mut().for_each(|input| input.ticks_waited = 0);
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Timed for Vec<u64> {
        fn first_time(&self) -> Option<u64> {
            self.first().copied()
        }

        fn last_time(&self) -> Option<u64> {
            self.last().copied()
        }

        fn split_until(&mut self, time: u64) -> Self {
            self.drain(..self.partition_point(|item| *item <= time)).collect()
        }
    }

    fn merge_of(sources: usize) -> Merge<Vec<u64>> {
        let mut merge = Merge::default();
        (0..sources).for_each(|source| merge.open(CallId(source)));
        merge
    }

    #[test]
    fn every_item_comes_out_once_and_in_order_however_they_arrive() {
        for seed in 1..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut merge = merge_of(4);
            let mut clocks = [1; 4];
            let mut sent = Vec::new();
            let mut released = Vec::new();
            for _ in 0..60 {
                let source = random.usize(..4);
                let times = Vec::from_iter((0..random.u8(..5)).map(|_| {
                    clocks[source] += random.u64(..4);
                    clocks[source]
                }));
                merge.push(CallId(source), times.clone());
                clocks[source] += random.u64(..3);
                merge.advance(CallId(source), clocks[source]);
                sent.extend(times);
                released.extend(merge.release().concat());
            }
            merge.close_all();
            released.extend(merge.release().concat());
            sent.sort_unstable();
            assert_eq!(released, sent);
        }
    }

    #[test]
    fn a_silent_source_is_not_waited_for_until_it_catches_up() {
        let mut merge = merge_of(2);
        merge.push(CallId(0), vec![10, 20]);
        merge.advance(CallId(1), 15);
        assert_eq!(merge.release().concat(), [10]);
        (1..STALL_TICKS).for_each(|_| merge.tick());
        assert!(merge.release().is_empty());
        merge.tick();
        merge.push(CallId(0), vec![30]);
        assert_eq!(merge.release().concat(), [20, 30]);
        merge.push(CallId(1), vec![16, 35]);
        merge.push(CallId(0), vec![40]);
        assert_eq!(merge.release().concat(), [16, 35]);
    }
}
