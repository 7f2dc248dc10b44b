//! Runs a call for each of many targets, and delivers what they send through one bounded queue.
//!
//! A stream starts calls as its targets come. [`ask_each`] is for a fixed list, and one answer from each.

use std::{collections::VecDeque, convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, Join, Ready, join, ready},
    stream,
    stream::FuturesUnordered,
};
use nodescope_link::http2::Channel;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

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

/// What one call works with.
pub struct Call<T> {
    /// Its number.
    pub id: CallId,
    /// The target that it was started for.
    pub target: Arc<Target>,
    /// Its [cancellation](Client::cancellation) is this call's own, and is also cancelled with the fan-out's.
    pub client: Client,
    connecting: Arc<Semaphore>,
    queue: mpsc::Sender<(CallId, T)>,
}

impl<T> Call<T> {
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
        let _ = self.queue.send((self.id, item)).await;
    }
}

/// A call that runs on a task of its own. Dropping this aborts it.
pub type Spawned<R> = BoxFuture<'static, Result<R>>;

/// A growing set of calls. Dropping it ends them.
pub struct FanOut<T, R = (), F: Future = Spawned<R>> {
    client: Client,
    running: FuturesUnordered<Join<Ready<CallId>, F>>,
    connecting: Arc<Semaphore>,
    sender: mpsc::Sender<(CallId, T)>,
    receiver: mpsc::Receiver<(CallId, T)>,
    /// A call's end, behind the items that were queued when it ended.
    due: VecDeque<(CallId, Message<T, R>)>,
    started: usize,
}

impl<T, R, F: Future<Output = Result<R>>> FanOut<T, R, F> {
    /// At most `max_connecting` calls open their connections at once. `None` is no limit.
    pub fn new(client: &Client, max_connecting: Option<usize>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES);
        Self {
            client: client.clone(),
            running: FuturesUnordered::new(),
            connecting: Arc::new(Semaphore::new(max_connecting.unwrap_or(Semaphore::MAX_PERMITS))),
            sender,
            receiver,
            due: VecDeque::new(),
            started: 0,
        }
    }

    /// Starts a call that may borrow, and so runs only while [`FanOut::next`] is awaited.
    /// Returns its number, and a token that asks only this call to stop.
    fn start(&mut self, target: Arc<Target>, work: impl FnOnce(Call<T>) -> F) -> (CallId, CancellationToken) {
        let id = CallId(self.started);
        self.started += 1;
        let stop = self.client.cancellation().child_token();
        let client = self.client.with_cancellation(stop.clone());
        let call = Call { id, target, client, connecting: self.connecting.clone(), queue: self.sender.clone() };
        self.running.push(join(ready(id), work(call)));
        (id, stop)
    }

    /// The next message of any call. While there is no call, it waits. It is cancel safe.
    pub async fn next(&mut self) -> (CallId, Message<T, R>) {
        loop {
            if let Some(message) = self.due.pop_front() {
                return message;
            }
            tokio::select! {
                // The queue cannot close, since this holds a sender.
                Some((id, item)) = self.receiver.recv() => return (id, Message::Item(item)),
                Some((id, outcome)) = self.running.next() => {
                    let queued = std::iter::from_fn(|| self.receiver.try_recv().ok()).take(QUEUED_MESSAGES);
                    self.due.extend(queued.map(|(id, item)| (id, Message::Item(item))));
                    self.due.push_back((id, Message::Ended(outcome)));
                }
            }
        }
    }

    /// Whether the end of every call has been read.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.due.is_empty()
    }
}

impl<T, R: Send + 'static> FanOut<T, R> {
    /// Starts a call on a task of its own, so that it goes on while the reader is busy.
    /// Returns its number, and a token that asks only this call to stop.
    pub fn spawn<W>(&mut self, target: Arc<Target>, work: impl FnOnce(Call<T>) -> W) -> (CallId, CancellationToken)
    where
        W: Future<Output = Result<R>> + Send + 'static,
    {
        let on_panic = |_| Err(Error::new("the call to an agent hit a bug in nodescope"));
        self.start(target, |call| {
            AbortOnDropHandle::new(tokio::spawn(work(call)))
                .map(move |outcome| outcome.unwrap_or_else(on_panic))
                .boxed()
        })
    }
}

/// Connects to each target and runs `work`, `parallel` at a time. Results come as they are ready.
pub fn ask_each<'a, R: 'a>(
    client: &Client,
    targets: &'a [Target],
    parallel: usize,
    work: impl AsyncFn(&'a Target, Channel) -> Result<R> + Copy + 'a,
) -> impl Stream<Item = (&'a Target, Result<R>)> {
    try_each(
        client,
        targets,
        parallel,
        move |target, channel: Result<Channel>| async move { work(target, channel?).await },
    )
}

/// The same, for `work` that has another way to a target whose agent cannot be reached.
pub fn try_each<'a, R: 'a>(
    client: &Client,
    targets: &'a [Target],
    parallel: usize,
    work: impl AsyncFn(&'a Target, Result<Channel>) -> Result<R> + Copy + 'a,
) -> impl Stream<Item = (&'a Target, Result<R>)> {
    Box::pin(stream::unfold(FanOut::new(client, None), move |mut calls| async move {
        while calls.running.len() < parallel
            && let Some(target) = targets.get(calls.started)
        {
            let ask = |call: Call<Infallible>| async move { work(target, call.connect().await).await };
            calls.start(target.clone().into(), ask);
        }
        if calls.is_idle() {
            return None;
        }
        let (CallId(position), Message::Ended(outcome)) = calls.next().await;
        Some(((&targets[position], outcome), calls))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, notices::Notices};

    #[tokio::test]
    async fn a_call_that_panics_ends_with_an_error_after_its_items() {
        let mut calls = FanOut::<u8>::new(&Client::new(Config::default(), Notices::discarded()), None);
        calls.spawn(Target::local().into(), async |call| {
            call.send(7).await;
            panic!("a bug")
        });
        assert!(matches!(calls.next().await, (CallId(0), Message::Item(7))) && !calls.is_idle());
        assert!(matches!(calls.next().await, (CallId(0), Message::Ended(Err(_)))) && calls.is_idle());
    }
}
