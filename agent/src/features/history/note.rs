//! An event on its way to the store.

use std::sync::Arc;

use nodescope_proto::v1::{HistoryEvent, HistoryPod, history_event::Detail};

use super::clock::MonotonicMs;

pub struct Note {
    pub pod: Arc<HistoryPod>,
    pub time: MonotonicMs,
    /// Its `at_ms` is set once its segment is known.
    pub event: HistoryEvent,
}

impl Note {
    pub fn new(pod: &Arc<HistoryPod>, time: MonotonicMs, detail: Detail) -> Self {
        Self { pod: pod.clone(), time, event: HistoryEvent { detail: Some(detail), ..Default::default() } }
    }

    pub fn of_node(time: MonotonicMs, detail: Detail) -> Self {
        Self::new(&Arc::default(), time, detail)
    }

    pub fn in_container(mut self, name: &str, id: &str) -> Self {
        (self.event.container, self.event.container_id) = (name.into(), id.into());
        self
    }
}
