//! The flight recorder: samples and rare events, kept on the node so that they exist before anyone asks.
//!
//! It only measures and stores. The client finds episodes in the samples, and puts the timeline together.

mod clock;
mod daemons;
mod kernel;
mod known_pods;
mod lifecycle;
mod network_failures;
mod note;
pub mod read;
mod recorder;
mod sampler;
mod segments;
mod state;
mod store;

use std::{future::pending, sync::Arc, time::Duration};

pub use state::{History, Settings};
pub use store::Settings as StoreSettings;
use tokio_util::task::AbortOnDropHandle;

use crate::{blocking::blocking, error::Result, tasks};

/// Someone may be mending what keeps the kernel programs from loading.
const FIRST_KERNEL_RETRY: Duration = Duration::from_secs(5);
const MAX_KERNEL_RETRY: Duration = Duration::from_secs(300);

async fn watch_kernel(history: Arc<History>) -> Result<()> {
    let mut pause = FIRST_KERNEL_RETRY;
    loop {
        let shared = history.clone();
        blocking(move || shared.watch_kernel()).await?;
        tokio::time::sleep(pause).await;
        pause = MAX_KERNEL_RETRY.min(2 * pause);
    }
}

async fn write(history: Arc<History>) -> Result<()> {
    blocking(move || {
        store::keep_writing(&history.store);
        Ok(())
    })
    .await
}

/// Runs a task under supervision until the history is purged.
fn spawn<F>(name: &'static str, history: &Arc<History>, task: fn(Arc<History>) -> F) -> AbortOnDropHandle<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let history = history.clone();
    tasks::supervise(name, move || {
        let (stopped, work) = (history.stopped.clone(), task(history.clone()));
        async move {
            match stopped.run_until_cancelled(work).await {
                Some(outcome) if !stopped.is_cancelled() => outcome,
                _ => pending().await,
            }
        }
    })
}

/// Dropping this stops the recorder.
pub struct Running {
    history: Arc<History>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl Drop for Running {
    fn drop(&mut self) {
        self.history.stopped.cancel();
        self.history.store.close();
    }
}

/// `None` if this agent is not to record.
pub fn start(history: &Arc<History>) -> Option<Running> {
    history.interval?;
    let tasks = [
        spawn("history writer", history, write),
        spawn("kernel events", history, watch_kernel),
        spawn("recorder", history, recorder::record),
    ];
    Some(Running { history: history.clone(), _tasks: tasks })
}
