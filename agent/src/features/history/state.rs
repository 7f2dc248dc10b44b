//! What the recorder's tasks and its readers share.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{kernel::Kernel, store, store::Store};
use crate::{
    blocking::blocking,
    error::{Error, Result},
    memory::MemoryBudget,
    pods::node::Node,
};

/// How long a reader waits for the latest events. A runtime that hangs must not hold it up.
const CATCH_UP_DEADLINE: Duration = Duration::from_millis(300);

pub struct Settings {
    /// The time between samples. `None` if this agent does not record.
    pub interval: Option<Duration>,
    pub store: store::Settings,
}

pub struct History {
    pub(super) node: Arc<Node>,
    pub(super) interval: Option<Duration>,
    pub(super) store: Arc<Store>,
    memory: MemoryBudget,
    /// The kernel programs, or why they do not run. `None` while they are being loaded.
    kernel: Mutex<Option<std::result::Result<Arc<Kernel>, String>>>,
    /// Asks the recorder for a round because a container may have ended.
    pub(super) on_exit: Arc<Notify>,
    /// Asks it for one because someone is about to read.
    pub(super) on_read: Notify,
    /// Changes at the end of each round.
    pub(super) rounds: watch::Sender<()>,
    pub(super) stopped: CancellationToken,
}

impl History {
    pub fn new(node: Arc<Node>, memory: MemoryBudget, settings: Settings) -> Self {
        Self {
            store: Arc::new(Store::new(node.host.clone(), settings.store)),
            node,
            interval: settings.interval,
            memory,
            kernel: Mutex::default(),
            on_exit: Arc::default(),
            on_read: Notify::new(),
            rounds: watch::Sender::new(()),
            stopped: CancellationToken::new(),
        }
    }

    pub(super) fn is_recording(&self) -> bool {
        self.interval.is_some() && !self.stopped.is_cancelled()
    }

    fn kernel_state(&self) -> Option<std::result::Result<Arc<Kernel>, String>> {
        self.kernel.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn kernel(&self) -> Option<Arc<Kernel>> {
        self.kernel_state()?.ok()
    }

    /// Runs the kernel programs until the recorder stops. It returns at once if they cannot be loaded.
    pub(super) fn watch_kernel(&self) -> Result<()> {
        let set = |state| *self.kernel.lock().unwrap_or_else(PoisonError::into_inner) = Some(state);
        match Kernel::start(&self.node.host, &self.memory) {
            Ok((kernel, ring)) => {
                set(Ok(kernel.clone()));
                let outcome = kernel.watch(ring, &self.on_exit, &self.stopped);
                set(Err("the kernel programs have stopped".into()));
                outcome
            }
            Err(error) => {
                if self.kernel_state().is_none() {
                    tracing::warn!(error = error.message, "history has samples, but no events from the kernel");
                }
                set(Err(error.message));
                Ok(())
            }
        }
    }

    /// Has the recorder store the events that it has not stored yet.
    pub(super) async fn catch_up(&self) {
        if self.is_recording() {
            let mut rounds = self.rounds.subscribe();
            self.on_read.notify_one();
            let _ = tokio::time::timeout(CATCH_UP_DEADLINE, rounds.changed()).await;
        }
    }

    /// What the recorder cannot do at present. Why the disk fails is the node's business.
    pub(super) fn notices(&self, sees_node: bool) -> Vec<String> {
        if !self.is_recording() {
            return Vec::new();
        }
        let folder = self.store.settings.folder.display();
        let in_memory = |cause| match sees_node {
            true => format!("new history is kept only in memory, since {folder} cannot be written: {cause}"),
            false => "new history is kept only in memory".into(),
        };
        let no_events =
            |cause| format!("signals, deaths of children, network failures and last calls are not recorded: {cause}");
        let kernel = self.kernel_state().into_iter().flat_map(|state| match state {
            Ok(kernel) => kernel.notices.clone(),
            Err(cause) => vec![no_events(cause)],
        });
        self.store.write_error().map(in_memory).into_iter().chain(kernel).collect()
    }

    /// Stops the recorder, and deletes what it has stored.
    pub async fn purge(&self) -> Result<()> {
        self.stopped.cancel();
        let store = self.store.clone();
        let failed =
            |error| Error::unavailable(format!("cannot delete {}: {error}", self.store.settings.folder.display()));
        blocking(move || Ok(store.purge())).await?.map_err(failed)
    }
}
