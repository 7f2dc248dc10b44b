//! Decides when each test may use the cluster.
//!
//! `tests/run` starts all tests at once. Those that share the cluster go first, a few at a time, and then the rest
//! one by one. In any other order, each exclusive test would wait for the slowest of its neighbours.

use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::is_emulated;

/// Most tests wait on the cluster, so more of them run at once than a small machine has cores.
/// With as many, containerd on the emulated node misses its own deadlines, and leaves ended containers as running.
fn places() -> usize {
    if is_emulated() { 2 } else { 5 }
}

struct State {
    free: usize,
    waiting_sharers: usize,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State { free: places(), waiting_sharers: 0 }));
static CHANGED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The places that a test holds.
pub struct Turn(usize);

impl Turn {
    pub fn shared() -> Self {
        let mut state = state();
        state.waiting_sharers += 1;
        state = CHANGED.wait_while(state, |state| state.free == 0).unwrap_or_else(PoisonError::into_inner);
        state.waiting_sharers -= 1;
        state.free -= 1;
        Self(1)
    }

    pub fn exclusive() -> Self {
        let in_use = |state: &mut State| state.free < places() || state.waiting_sharers > 0;
        CHANGED.wait_while(state(), in_use).unwrap_or_else(PoisonError::into_inner).free = 0;
        Self(places())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        state().free += self.0;
        CHANGED.notify_all();
    }
}
