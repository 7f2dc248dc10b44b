//! Work that must be done before a client goes, such as removing the pods that it made.

use std::sync::{Arc, Mutex, PoisonError};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio_util::sync::CancellationToken;

const AT_ONCE: usize = 32;

/// Clones share one list.
#[derive(Clone, Default)]
pub struct Cleanup {
    steps: Arc<Mutex<Vec<BoxFuture<'static, ()>>>>,
    /// Fires with the first step.
    is_needed: CancellationToken,
}

impl Cleanup {
    /// For a `step` whose caller handles signals itself. It does not start until [`Cleanup::run`].
    pub fn add(&self, step: impl Future<Output = ()> + Send + 'static) {
        self.steps.lock().unwrap_or_else(PoisonError::into_inner).push(step.boxed());
    }

    /// The same, and from now on the program has to catch the signals that would end it.
    pub async fn defer(&self, step: impl Future<Output = ()> + Send + 'static) {
        self.add(step);
        self.is_needed.cancel();
        // Lets whoever waits in `needed` start to catch signals, before the caller makes what `step` undoes.
        tokio::task::yield_now().await;
    }

    /// Returns once there is anything to clean up.
    pub async fn needed(&self) {
        self.is_needed.cancelled().await;
    }

    pub async fn run(&self) {
        let steps = std::mem::take(&mut *self.steps.lock().unwrap_or_else(PoisonError::into_inner));
        stream::iter(steps).for_each_concurrent(AT_ONCE, |step| step).await;
    }
}
