//! Lets only a few things for each key go on at once. The rest wait.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Turns<K> {
    each: usize,
    queues: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Hash + Eq> Turns<K> {
    pub fn new(each: usize) -> Self {
        Self { each, queues: Mutex::default() }
    }

    /// The turn lasts until the result is dropped.
    pub async fn take(&self, key: K) -> Option<OwnedSemaphorePermit> {
        let queue = {
            let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(self.each).into());
            queues.insert(key, Arc::downgrade(&queue));
            queue
        };
        queue.acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_keys_queue_does_not_hold_up_another() {
        let turns = Turns::new(1);
        let first = turns.take("ann").now_or_never().unwrap();
        assert!(turns.take("ann").now_or_never().is_none());
        assert!(turns.take("bob").now_or_never().is_some());
        drop(first);
        assert!(turns.take("ann").now_or_never().is_some());
    }
}
