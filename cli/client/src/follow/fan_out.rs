//! Runs a call for each of many targets, and delivers what they send through one bounded queue.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use nodescope_link::http2::Channel;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    client::Client,
    error::{Error, Result},
    target::{Target, pod},
};

/// A call waits once this many messages are unread, and then flow control slows its agent down.
const QUEUED_MESSAGES: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Numbers the calls of one [`FanOut`] from 0, in the order in which they were started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub usize);

/// What one call delivers: any number of items, and then its end.
pub enum Message<T, R> {
    /// What the call passed to [`Call::send`].
    Item(T),
    /// What the call returned.
    Ended(Result<R>),
}

/// What the task of one call works with.
pub struct Call<T, R = ()> {
    /// Its number.
    pub id: CallId,
    /// The target that it was started for.
    pub target: Arc<Target>,
    /// Its [cancellation](Client::cancellation) is this call's own, and is also cancelled with the fan-out's.
    pub client: Client,
    connecting: Arc<Semaphore>,
    queue: mpsc::Sender<(CallId, Message<T, R>)>,
}

impl<T, R> Call<T, R> {
    /// Opens a connection to the target's agent, once few enough other calls are opening theirs.
    pub async fn connect(&self) -> Result<Channel> {
        let _permit = self.connecting.acquire().await;
        self.client.connect(&self.target).await
    }

    /// Returns once the target's pod has finished, is being deleted, or has been replaced. It polls, so it also serves
    /// for a pod that is not watched.
    pub async fn pod_is_leaving(&self) {
        let Some(_) = self.target.proto.as_pod() else { return pending().await };
        let Ok(cluster) = self.client.cluster().await else { return pending().await };
        loop {
            match pod::read_again(cluster, &self.target).await {
                Ok(found) if found.as_ref().is_none_or(pod::is_leaving) => return,
                _ => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Delivers an item. This waits while the reader is behind.
    pub async fn send(&self, item: T) {
        // Without a reader the fan-out has been dropped, which aborts this task.
        let _ = self.queue.send((self.id, Message::Item(item))).await;
    }
}

/// A growing set of calls, each on a task of its own. Dropping it aborts them.
pub struct FanOut<T, R = ()> {
    client: Client,
    tasks: JoinSet<()>,
    connecting: Arc<Semaphore>,
    sender: mpsc::Sender<(CallId, Message<T, R>)>,
    receiver: mpsc::Receiver<(CallId, Message<T, R>)>,
    started: usize,
    ended: usize,
}

impl<T: Send + 'static, R: Send + 'static> FanOut<T, R> {
    /// At most `max_connecting` calls open their connections at once. `None` is no limit.
    pub fn new(client: &Client, max_connecting: Option<usize>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES);
        let connecting = Arc::new(Semaphore::new(max_connecting.unwrap_or(Semaphore::MAX_PERMITS)));
        Self { client: client.clone(), tasks: JoinSet::new(), connecting, sender, receiver, started: 0, ended: 0 }
    }

    /// Starts a call. Returns its number, and a token that asks only this call to stop.
    pub fn start<F>(&mut self, target: Arc<Target>, work: impl FnOnce(Call<T, R>) -> F) -> (CallId, CancellationToken)
    where
        F: Future<Output = Result<R>> + Send + 'static,
    {
        let id = CallId(self.started);
        self.started += 1;
        let stop = self.client.cancellation().child_token();
        let client = self.client.with_cancellation(stop.clone());
        let queue = self.sender.clone();
        let work = work(Call { id, target, client, connecting: self.connecting.clone(), queue: queue.clone() });
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(async move {
            // Without an end, the reader would wait for this call for ever.
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| Err(Error::new("the call to an agent hit a bug in nodescope")));
            let _ = queue.send((id, Message::Ended(outcome))).await;
        });
        (id, stop)
    }

    /// The next message of any call. While there is no call, it waits. It is cancel safe.
    pub async fn next(&mut self) -> (CallId, Message<T, R>) {
        // The queue cannot close, since this holds a sender.
        let Some((id, message)) = self.receiver.recv().await else { return pending().await };
        self.ended += usize::from(matches!(message, Message::Ended(_)));
        (id, message)
    }

    /// Whether the end of every call has been read.
    pub fn is_idle(&self) -> bool {
        self.ended == self.started
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, notices::Notices};

    #[tokio::test]
    async fn a_call_that_panics_ends_with_an_error_after_its_items() {
        let mut calls = FanOut::<u8>::new(&Client::new(Config::default(), Notices::discarded()), None);
        calls.start(Target::local().into(), async |call| {
            call.send(7).await;
            panic!("a bug")
        });
        assert!(matches!(calls.next().await, (CallId(0), Message::Item(7))) && !calls.is_idle());
        assert!(matches!(calls.next().await, (CallId(0), Message::Ended(Err(_)))) && calls.is_idle());
    }
}
