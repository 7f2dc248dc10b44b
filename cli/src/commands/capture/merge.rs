//! Puts the packets of several sources in time order.
//!
//! A packet is released once every source has vouched for its time, by a later packet or by a report of progress.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::batch::{Batch, SourceId};

/// How often [`Merge::tick`] is called. Counting ticks keeps a program that was paused from blaming its sources.
pub const TICK: Duration = Duration::from_millis(100);
/// A source that holds the others up for this many ticks, and sends no packet, is passed over until it catches up.
const PATIENCE_TICKS: u32 = 20;

#[derive(Default)]
struct Lane {
    queue: VecDeque<Batch>,
    /// It will send nothing from before this time.
    complete_until: u64,
    ticks_waited: u32,
    passed_over: bool,
}

impl Lane {
    fn head(&self) -> Option<u64> {
        self.queue.front()?.first_time()
    }

    /// How far the others may go.
    fn bound(&self) -> u64 {
        self.head().unwrap_or(if self.passed_over { u64::MAX } else { self.complete_until })
    }
}

#[derive(Default)]
pub struct Merge {
    lanes: BTreeMap<SourceId, Lane>,
    released_until: u64,
}

impl Merge {
    /// From now on the others wait for this source.
    pub fn open(&mut self, source: SourceId) {
        self.lanes.entry(source).or_default();
    }

    pub fn close(&mut self, source: SourceId) {
        self.advance(source, u64::MAX);
    }

    pub fn close_all(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.complete_until = u64::MAX);
    }

    pub fn advance(&mut self, source: SourceId, complete_until: u64) {
        let Some(lane) = self.lanes.get_mut(&source) else { return };
        lane.complete_until = lane.complete_until.max(complete_until);
        if lane.complete_until >= self.released_until {
            lane.passed_over = false;
        }
    }

    /// The batch must be well formed.
    pub fn push(&mut self, batch: Batch) {
        let (source, Some(last)) = (batch.source, batch.last_time()) else { return };
        let lane = self.lanes.entry(source).or_default();
        lane.ticks_waited = 0;
        lane.queue.push_back(batch);
        self.advance(source, last);
    }

    pub fn tick(&mut self) {
        let oldest = self.lanes.values().filter_map(Lane::head).min();
        for lane in self.lanes.values_mut() {
            let holds_up = oldest.is_some_and(|oldest| lane.bound() < oldest);
            lane.ticks_waited = if holds_up { lane.ticks_waited + 1 } else { 0 };
            lane.passed_over |= lane.ticks_waited >= PATIENCE_TICKS;
        }
    }

    fn pop(&mut self) -> Option<Batch> {
        let (time, source) = self.lanes.iter().filter_map(|(&source, lane)| Some((lane.head()?, source))).min()?;
        let others = self.lanes.iter().filter(|(other, _)| **other != source);
        let bound = others.map(|(_, lane)| lane.bound()).min().unwrap_or(u64::MAX);
        if bound < time {
            return None;
        }
        let queue = &mut self.lanes.get_mut(&source)?.queue;
        let released = queue.front_mut()?.split_until(bound);
        queue.pop_front_if(|rest| rest.blocks.is_empty());
        self.released_until = self.released_until.max(released.last_time().unwrap_or(time));
        Some(released)
    }

    /// The packets that can be written now, in order.
    pub fn release(&mut self) -> Vec<Batch> {
        let released: Vec<Batch> = std::iter::from_fn(|| self.pop()).collect();
        self.lanes.retain(|_, lane| lane.complete_until < u64::MAX || !lane.queue.is_empty());
        // On a busy link a healthy source is always a moment behind, but packets keep coming out.
        if !released.is_empty() {
            self.lanes.values_mut().for_each(|lane| lane.ticks_waited = 0);
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(source: usize, times: &[u64]) -> Batch {
        Batch::of(source, &times.iter().map(|&time| (time, &b"x"[..])).collect::<Vec<_>>())
    }

    fn released(merge: &mut Merge) -> Vec<u64> {
        merge.release().iter().flat_map(Batch::packets).map(|packet| packet.nanoseconds).collect()
    }

    fn merge_of(sources: usize) -> Merge {
        let mut merge = Merge::default();
        (0..sources).for_each(|source| merge.open(SourceId(source)));
        merge
    }

    #[test]
    fn every_packet_comes_out_once_and_in_order_however_they_arrive() {
        for mut seed in 1..200u64 {
            let mut random = |below: u64| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                (seed >> 33) % below
            };
            let (mut merge, mut clocks, mut sent, mut got) = (merge_of(4), [1; 4], Vec::new(), Vec::new());
            for _ in 0..60 {
                let source = random(4) as usize;
                let steps: Vec<u64> = (0..random(5)).map(|_| random(4)).collect();
                let times = Vec::from_iter(steps.iter().map(|step| {
                    clocks[source] += step;
                    clocks[source]
                }));
                merge.push(batch(source, &times));
                clocks[source] += random(3);
                merge.advance(SourceId(source), clocks[source]);
                sent.extend(times);
                got.extend(released(&mut merge));
            }
            merge.close_all();
            got.extend(released(&mut merge));
            sent.sort_unstable();
            assert_eq!(got, sent);
        }
    }

    #[test]
    fn a_silent_source_is_passed_over_until_it_catches_up() {
        let mut merge = merge_of(2);
        merge.push(batch(0, &[10, 20]));
        merge.advance(SourceId(1), 15);
        assert_eq!(released(&mut merge), [10]);
        (1..PATIENCE_TICKS).for_each(|_| merge.tick());
        assert!(released(&mut merge).is_empty());
        merge.tick();
        merge.push(batch(0, &[30]));
        assert_eq!(released(&mut merge), [20, 30]);
        merge.push(batch(1, &[16, 35]));
        merge.push(batch(0, &[40]));
        assert_eq!(released(&mut merge), [16, 35]);
    }
}
