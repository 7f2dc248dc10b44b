//! Puts a stream's items in time order with [`Merge`], for agents that send no watermarks.
//!
//! Such an agent says only whether it has more to send at once. If it has not, it would send anything new within a
//! moment. So its watermark is the newest time that any source had reached a moment ago, which needs no common clock.

use std::collections::{BTreeMap, VecDeque};

use futures::{StreamExt, stream};
use tokio::time::{MissedTickBehavior, interval};

use super::{
    merge::{MERGE_TICK, Merge, Timed},
    operation::{Event, Events, Source},
};
use crate::fan_out::CallId;

/// How many ticks an item waits for the sources that have caught up. Their agents look for news once in each tick.
const HELD_TICKS: usize = 2;

/// Items that say whether more are on their way. One with no time is passed on at once.
pub trait LiveBatch: Timed + Send + 'static {
    /// Whether its source had nothing more to send.
    fn is_caught_up(&self) -> bool;
}

struct FromSource<B>(Source, B);

impl<B: Timed> Timed for FromSource<B> {
    fn first_time(&self) -> Option<u64> {
        self.1.first_time()
    }

    fn last_time(&self) -> Option<u64> {
        self.1.last_time()
    }

    fn split_until(&mut self, time: u64) -> Self {
        Self(self.0.clone(), self.1.split_until(time))
    }
}

struct Sorter<B> {
    merge: Merge<FromSource<B>>,
    /// For each source that has sent something and not ended, whether it has caught up.
    is_caught_up: BTreeMap<CallId, bool>,
    /// The newest time of any item: as of each of the last ticks, and then as of now.
    newest: [u64; HELD_TICKS + 1],
    /// Sources whose end waits behind their last items.
    ended: Vec<Source>,
    ready: VecDeque<Event<B>>,
}

impl<B: LiveBatch> Sorter<B> {
    fn advance_caught_up(&mut self, watermark: u64) {
        for (source, _) in self.is_caught_up.iter().filter(|(_, is_caught_up)| **is_caught_up) {
            self.merge.advance(*source, watermark);
        }
    }

    fn add_batch(&mut self, source: Source, batch: B) {
        self.is_caught_up.insert(source.id, batch.is_caught_up());
        let Some(last_time) = batch.last_time() else { return self.ready.push_back(Event::Item(source, batch)) };
        self.newest[HELD_TICKS] = self.newest[HELD_TICKS].max(last_time);
        // A source that is behind sends old items, and holding those back would only slow it further.
        if !batch.is_caught_up() {
            self.advance_caught_up(last_time);
        }
        self.merge.push(source.id, FromSource(source, batch));
    }

    fn add(&mut self, event: Event<B>) {
        match event {
            Event::Item(source, batch) => self.add_batch(source, batch),
            Event::Ended(source) => {
                self.merge.close(source.id);
                self.is_caught_up.remove(&source.id);
                self.ended.push(source);
            }
            // A source that joins later is waited for only from its first item on, since connecting takes a while.
            Event::Started(ref source) if self.newest[HELD_TICKS] == 0 => {
                self.merge.open(source.id);
                self.ready.push_back(event);
            }
            Event::Started(_) | Event::Late(_) | Event::Failed(_) => self.ready.push_back(event),
        }
    }

    fn tick(&mut self) {
        self.newest.copy_within(1.., 0);
        self.advance_caught_up(self.newest[0]);
        self.merge.tick();
    }

    fn release(&mut self) {
        let released = self.merge.release().into_iter();
        self.ready.extend(released.map(|FromSource(source, batch)| Event::Item(source, batch)));
        self.ready.extend(self.ended.extract_if(.., |source| !self.merge.has(source.id)).map(Event::Ended));
    }
}

/// The same events, with the items of all sources in time order. Each source must limit what it has waiting.
pub fn in_time_order<B: LiveBatch>(events: Events<B>) -> Events<B> {
    let sorter = Sorter {
        merge: Merge::default(),
        is_caught_up: BTreeMap::new(),
        newest: [0; _],
        ended: Vec::new(),
        ready: VecDeque::new(),
    };
    let mut ticks = interval(MERGE_TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let next = |(mut sorter, mut events, mut ticks): (Sorter<B>, Events<B>, tokio::time::Interval)| async move {
        while sorter.ready.is_empty() {
            // Events come first, so that a slow reader does not make the sources look silent.
            tokio::select! {
                biased;
                event = events.next() => sorter.add(event?),
                _ = ticks.tick() => sorter.tick(),
            }
            sorter.release();
        }
        Some((sorter.ready.pop_front()?, (sorter, events, ticks)))
    };
    stream::unfold((sorter, events, ticks), next).fuse().boxed()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep_until};

    use super::*;
    use crate::target::Target;

    /// Times, and whether the source has caught up.
    struct Batch(Vec<u64>, bool);

    impl Timed for Batch {
        fn first_time(&self) -> Option<u64> {
            self.0.first_time()
        }

        fn last_time(&self) -> Option<u64> {
            self.0.last_time()
        }

        fn split_until(&mut self, time: u64) -> Self {
            Self(self.0.split_until(time), self.1)
        }
    }

    impl LiveBatch for Batch {
        fn is_caught_up(&self) -> bool {
            self.1
        }
    }

    /// Each step is a millisecond, a source and its batch. Returns each item with the millisecond at which it came out.
    async fn play(sources: usize, steps: Vec<(u64, usize, Batch)>) -> Vec<(u64, u128)> {
        let source = |id| Source { id: CallId(id), target: Target::local().into() };
        let starts = (0..sources).map(move |id| (0, Event::Started(source(id))));
        let items = steps.into_iter().map(move |(at, id, batch)| (at, Event::Item(source(id), batch)));
        let ends = (0..sources).map(move |id| (60_000, Event::Ended(source(id))));
        let began = Instant::now();
        let events = stream::iter(starts.chain(items).chain(ends)).then(move |(at, event)| async move {
            sleep_until(began + Duration::from_millis(at)).await;
            event
        });
        let times = |event| if let Event::Item(_, Batch(times, _)) = event { times } else { Vec::new() };
        let items = in_time_order(events.boxed()).flat_map(|event| stream::iter(times(event)));
        items.map(|time| (time, began.elapsed().as_millis())).collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn old_items_wait_for_a_source_that_is_still_reading_and_not_for_one_that_has_caught_up() {
        let steps = vec![
            (10, 0, Batch(vec![1, 5], true)),
            (510, 1, Batch(vec![2], false)),
            (1510, 1, Batch(vec![4, 7], false)),
        ];
        assert_eq!(play(2, steps).await, [(1, 510), (2, 510), (4, 1510), (5, 1510), (7, 1510)]);
    }

    #[tokio::test(start_paused = true)]
    async fn live_items_of_many_sources_come_in_order_within_two_ticks_whatever_their_clocks_say() {
        let sources = 50;
        let caught_up = (0..sources).map(|id| (1, id, Batch(Vec::new(), true)));
        let newest_first = (0..sources).map(|id| (1010, id, Batch(vec![1u64 << (sources - id)], true)));
        let items = play(sources, caught_up.chain(newest_first).collect()).await;
        assert!(items.len() == sources && items.is_sorted() && items.iter().all(|(_, at)| *at <= 1200), "{items:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_does_not_answer_is_waited_for_once() {
        let steps = vec![(10, 0, Batch(vec![1], true)), (5010, 0, Batch(vec![2], true))];
        assert_eq!(play(2, steps).await, [(1, 2000), (2, 5010)]);
    }
}
