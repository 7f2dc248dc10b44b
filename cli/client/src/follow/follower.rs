//! What an operation has at hand while it follows one target, and the checks that its agent still answers.

use std::{
    future::pending,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use nodescope_link::http2::Channel;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::period::Period;
use crate::{
    client::Client,
    connect,
    error::{Context, Error, Kind, Result},
    fan_out::Call,
    target::Target,
};

/// An agent whose message is this late is not keeping up.
const LATE: Duration = Duration::from_secs(5);
/// An agent whose message is this late is given up.
const LOST: Duration = Duration::from_secs(30);
/// A node can know that a pod has ended some seconds before the API server does.
const STATUS_LAG: Duration = Duration::from_secs(5);

/// The error for an agent that keeps its connection open and sends nothing.
pub fn stopped_answering() -> Error {
    Error::new("its agent has stopped answering").hint("check the agent with: nodescope doctor")
}

/// The stage of a pod's life, as the API server has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lifecycle {
    Active,
    /// It is being deleted, and may still run.
    Terminating,
    Finished,
    /// It has been deleted, or is no longer selected.
    Removed,
}

/// What cancellation does to a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnCancel {
    /// It is dropped, which cuts its result short.
    Fail,
    /// It is dropped, which is how it ends.
    Stop,
    /// It delivers what is due, and returns.
    Finish,
}

/// What a follower sends to the driver.
pub(super) enum Report<T> {
    Item(T),
    Late,
}

/// One target of a stream, as its [`Operation`](super::Operation) sees it.
pub struct Follower<T> {
    call: Call<Report<T>>,
    pod: Option<Arc<Pod>>,
    is_new: bool,
    lifecycle: watch::Receiver<Lifecycle>,
    period: Arc<Period>,
    has_answered: AtomicBool,
    saw_pod_leave: AtomicBool,
    latest_channel: Mutex<Option<Channel>>,
}

impl<T> Follower<T> {
    pub(super) fn new(
        call: Call<Report<T>>,
        pod: Option<Arc<Pod>>,
        is_new: bool,
        lifecycle: watch::Receiver<Lifecycle>,
        period: Arc<Period>,
    ) -> Self {
        Self {
            call,
            pod,
            is_new,
            lifecycle,
            period,
            has_answered: false.into(),
            saw_pod_leave: false.into(),
            latest_channel: Mutex::default(),
        }
    }

    /// The client, for notices and for the API server.
    pub fn client(&self) -> &Client {
        &self.call.client
    }

    /// What is being followed.
    pub fn target(&self) -> &Target {
        &self.call.target
    }

    /// The pod as it was when this call started, if it is one that is watched.
    pub fn pod(&self) -> Option<&Pod> {
        self.pod.as_deref()
    }

    /// Whether the target joined after the stream had begun.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    fn latest_channel(&self) -> MutexGuard<'_, Option<Channel>> {
        self.latest_channel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a connection to the target's agent.
    pub async fn connect(&self) -> Result<Channel> {
        let channel = self.call.connect().await?;
        *self.latest_channel() = Some(channel.clone());
        Ok(channel)
    }

    /// Delivers an item. This waits while the reader is behind.
    pub async fn send(&self, item: T) {
        self.call.send(Report::Item(item)).await;
    }

    /// Records that the agent has answered. The stream's duration counts from the first such answer.
    pub fn mark_answered(&self) {
        self.has_answered.store(true, Relaxed);
        self.period.start();
    }

    /// What is left of the stream's duration, if it has one.
    pub fn time_left(&self) -> Option<Duration> {
        self.period.time_left()
    }

    /// Returns once the stream's duration is over. The operation must then deliver what is due, and return.
    pub async fn time_is_up(&self) {
        self.period.end().await;
    }

    async fn reaches(&self, stage: Lifecycle) {
        if self.lifecycle.clone().wait_for(|lifecycle| *lifecycle >= stage).await.is_err() {
            pending().await
        }
        self.saw_pod_leave.store(true, Relaxed);
    }

    pub(super) fn saw_pod_leave(&self) -> bool {
        self.saw_pod_leave.load(Relaxed)
    }

    /// Returns once a watched pod is being deleted, has finished or is no longer selected.
    pub async fn pod_is_leaving(&self) {
        self.reaches(Lifecycle::Terminating).await;
    }

    /// Returns once a watched pod has finished, has been deleted or is no longer selected.
    pub async fn pod_has_left(&self) {
        self.reaches(Lifecycle::Finished).await;
    }

    /// As [`Follower::pod_is_leaving`], for a pod that is not watched. It polls the API server.
    pub async fn named_pod_is_leaving(&self) {
        self.call.pod_is_leaving().await;
    }

    /// Turns a failure into success if a watched pod's going explains it. It does not if the agent is lost or refuses.
    pub async fn ignore_error_if_pod_left(&self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        let is_explained = self.pod.is_some()
            && error.kind != Kind::Forbidden
            && self.latest_channel().is_some()
            && self.check_agent().await.is_ok()
            && timeout(STATUS_LAG, self.pod_is_leaving()).await.is_ok();
        if is_explained { Ok(()) } else { Err(error) }
    }

    /// Call this before ending a stream that the agent has not ended. A frozen agent looks like a quiet one.
    pub async fn check_agent(&self) -> Result<()> {
        let Some(channel) = self.latest_channel().clone() else { return Ok(()) };
        timeout(LATE, connect::info(channel)).await.map_err(|_| stopped_answering())?.map(drop)
    }

    /// The next message of an agent that sends one every `interval`. It is reported as late, and then given up.
    pub async fn next_message<M>(
        &self,
        messages: &mut (impl Stream<Item = Result<M, tonic::Status>> + Unpin),
        interval: Duration,
    ) -> Result<Option<M>> {
        // Seconds are counted one by one, so that time for which this program was suspended is not held against the agent.
        for second in 1..=interval.as_secs() + LOST.as_secs() {
            if let Ok(message) = timeout(Duration::from_secs(1), messages.next()).await {
                return Ok(message.transpose()?);
            }
            if second == interval.as_secs() + LATE.as_secs() {
                self.call.send(Report::Late).await;
            }
        }
        Err(stopped_answering())
    }

    /// Returns if the duration is over and the agent has not answered.
    async fn missed_the_duration(&self) {
        self.period.end().await;
        if self.is_new {
            // It may have joined a moment before the end.
            sleep(LATE).await;
        }
        if self.has_answered.load(Relaxed) {
            pending().await
        }
    }

    /// Runs `work` to its own end, unless the stream is cancelled or the agent misses the whole duration.
    pub(super) async fn supervise(
        &self,
        context: &str,
        on_cancel: OnCancel,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let cancelled = async {
            self.client().cancellation().cancelled().await;
            if on_cancel == OnCancel::Finish && self.has_answered.load(Relaxed) {
                pending().await
            }
        };
        let outcome = tokio::select! {
            outcome = work => Some(outcome),
            () = self.missed_the_duration() => {
                let error = Error::new("it had not answered when --duration was over").hint("give it a longer one");
                Some(Err(error).context(context))
            }
            () = cancelled => None,
        };
        self.period.start();
        match outcome {
            Some(outcome) => outcome,
            None if on_cancel == OnCancel::Fail => Err(Error::new("it was cancelled before its end")).context(context),
            None => self.check_agent().await.context(context),
        }
    }
}
