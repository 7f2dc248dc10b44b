//! Runs an operation on every member of a changing set of targets, and decides when the stream is over.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use tokio::{
    sync::{mpsc, watch},
    task::JoinError,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    follower::{Follower, Lifecycle, OnCancel, Report},
    jobs,
    jobs::JobName,
    operation::{Event, Events, Operation, Source, StartDecision},
    period::Period,
    targets::{Member, TargetChange, TargetId, TargetSet},
};
use crate::{
    client::Client,
    error::Error,
    fan_out::{CallId, FanOut, Message},
    target::{Failure, pod},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    Running,
    /// Its call has ended well, and the user has not been told yet that the pod has gone.
    Succeeded,
    Failed,
    Done,
}

struct Entry {
    member: Member,
    state: State,
    lifecycle: watch::Sender<Lifecycle>,
    /// Whether it was in the set from the beginning.
    is_initial: bool,
    /// Why it is waiting, if the user should hear of that.
    wait_reason: Option<Error>,
}

impl Entry {
    fn lifecycle(&self) -> Lifecycle {
        *self.lifecycle.borrow()
    }

    /// Whether it is a pod that was meant to end, as a Job's is, and has ended.
    fn has_completed(&self) -> bool {
        let is_deleted = self.member.pod.as_ref().is_some_and(|pod| pod.metadata.deletion_timestamp.is_some());
        self.lifecycle() == Lifecycle::Finished
            && !is_deleted
            && self.member.pod.as_deref().is_some_and(is_meant_to_end)
    }
}

fn is_meant_to_end(pod: &Pod) -> bool {
    matches!(pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()), Some("Never" | "OnFailure"))
}

fn lifecycle_of(member: &Member) -> Lifecycle {
    match &member.pod {
        Some(pod) if pod::has_finished(pod) => Lifecycle::Finished,
        _ if member.is_leaving() => Lifecycle::Terminating,
        _ => Lifecycle::Active,
    }
}

/// Whether more can come.
#[derive(PartialEq, Eq)]
enum Outlook {
    GoesOn,
    /// No pod runs, and only a Job could start another.
    UpToJobs,
    Over,
}

struct Driver<O: Operation> {
    client: Client,
    operation: Arc<O>,
    period: Arc<Period>,
    /// `None` once no more targets can be started.
    targets: Option<TargetSet>,
    entries: BTreeMap<TargetId, Entry>,
    /// A call returns whether it saw its pod leave.
    calls: FanOut<Report<O::Item>, bool>,
    running: HashMap<CallId, (TargetId, Source)>,
    pending: VecDeque<Event<O::Item>>,
    /// Whether the targets that existed at first have been dealt with.
    has_begun: bool,
    has_failure: bool,
    has_success: bool,
    /// The Jobs of all pods so far. A Job that fails may delete its pods.
    jobs: BTreeSet<JobName>,
    /// Whether there has been a pod that is not meant to end, for which a replacement can come at any time.
    has_seen_lasting_pod: bool,
}

impl<O: Operation> Driver<O> {
    fn fail(&mut self, failure: Failure) {
        self.has_failure = true;
        self.pending.push_back(Event::Failed(failure));
    }

    /// Starts a waiting member's call, if the operation agrees.
    fn try_start(&mut self, id: &TargetId) {
        let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.state == State::Waiting) else { return };
        let member = &entry.member;
        entry.wait_reason = None;
        match member.pod.as_ref().map_or(StartDecision::Start, |pod| self.operation.decide(member, pod)) {
            StartDecision::Start => {}
            StartDecision::Skip => return,
            StartDecision::Wait(reason) => {
                entry.wait_reason = Some(reason);
                return;
            }
            StartDecision::Refuse(error) => {
                let failure = member.target.failure(error);
                entry.state = State::Done;
                return self.fail(failure);
            }
        }
        let target = Arc::new(member.target.clone());
        if self.has_begun {
            self.client.notices().info(format_args!("now following {target}"));
        }
        let (call_id, _) = self.calls.spawn(target.clone(), |call| {
            let lifecycle = entry.lifecycle.subscribe();
            let follower = Follower::new(call, member.pod.clone(), self.has_begun, lifecycle, self.period.clone());
            let operation = self.operation.clone();
            async move {
                let context = operation.error_context(follower.target());
                let on_cancel = match () {
                    () if operation.is_finite() => OnCancel::Fail,
                    () if operation.finishes_when_cancelled() => OnCancel::Finish,
                    () => OnCancel::Stop,
                };
                follower.supervise(&context, on_cancel, operation.follow(&follower)).await?;
                Ok(follower.saw_pod_leave())
            }
        });
        entry.state = State::Running;
        let source = Source { id: call_id, target };
        self.running.insert(call_id, (id.clone(), source.clone()));
        self.pending.push_back(Event::Started(source));
    }

    /// Says that a pod has gone once both its call and the API server agree, and forgets a pod that was removed.
    fn report_if_gone(&mut self, id: &TargetId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if entry.state == State::Succeeded && entry.lifecycle() != Lifecycle::Active {
            let what = if entry.has_completed() { "has finished" } else { "is gone" };
            self.client.notices().info(format_args!("{} {what}", entry.member.target));
            entry.state = State::Done;
        }
        if entry.state != State::Running && entry.lifecycle() == Lifecycle::Removed {
            self.entries.remove(id);
        }
    }

    fn apply(&mut self, change: TargetChange) {
        let id = match change {
            TargetChange::Present(member) => {
                if let Some(pod) = &member.pod {
                    self.jobs.extend(JobName::of(pod));
                    self.has_seen_lasting_pod |= !is_meant_to_end(pod);
                }
                let id = member.id.clone();
                let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry {
                    member: member.clone(),
                    state: State::Waiting,
                    lifecycle: watch::Sender::new(Lifecycle::Active),
                    is_initial: !self.has_begun,
                    wait_reason: None,
                });
                entry.lifecycle.send_replace(lifecycle_of(&member));
                entry.member = member;
                id
            }
            TargetChange::Removed(id) => {
                let Some(entry) = self.entries.get(&id) else { return };
                entry.lifecycle.send_replace(Lifecycle::Removed);
                id
            }
            TargetChange::Failed(failure) => return self.fail(failure),
            // The watch may yet recover, so this is no reason to stop waiting for pods.
            TargetChange::Outage(failure) => return self.pending.push_back(Event::Failed(failure)),
        };
        self.report_if_gone(&id);
        self.try_start(&id);
    }

    /// The pods that are still expected to start, each with the reason why it has not.
    fn waiting(&self) -> impl Iterator<Item = (&Entry, &Error)> {
        let staying = self.entries.values().filter(|entry| !entry.member.is_leaving());
        staying.filter_map(|entry| Some((entry, entry.wait_reason.as_ref()?)))
    }

    fn begin(&mut self, mut targets: TargetSet) {
        for change in targets.take_initial() {
            self.apply(change);
        }
        self.has_begun = true;
        // With no call, the duration would never start. So what would have been waited for is a failure.
        if self.calls.is_idle() && targets.waits {
            self.client.notices().info("waiting for a pod");
        } else if self.calls.is_idle() {
            for entry in std::mem::take(&mut self.entries).into_values() {
                entry.wait_reason.into_iter().for_each(|reason| self.fail(entry.member.target.failure(reason)));
            }
            return;
        }
        for (_, reason) in self.waiting() {
            self.client.notices().info(format_args!("{reason}; it is followed once it starts"));
        }
        self.targets = Some(targets);
    }

    /// A pod that was selected from the beginning and never started has failed. A later one may just be too young.
    fn report_never_started(&mut self) {
        let mut failures = Vec::new();
        for (entry, reason) in self.waiting() {
            if entry.is_initial {
                failures.push(entry.member.target.failure(reason.clone()));
            } else {
                self.client.notices().info(reason);
            }
        }
        failures.into_iter().for_each(|failure| self.fail(failure));
    }

    fn on_message(&mut self, call_id: CallId, message: Message<Report<O::Item>, bool>) {
        let Some((id, source)) = self.running.get(&call_id) else { return };
        let outcome = match message {
            Message::Item(Report::Item(item)) => return self.pending.push_back(Event::Item(source.clone(), item)),
            Message::Item(Report::Late) => return self.pending.push_back(Event::Late(source.clone())),
            Message::Ended(outcome) => outcome,
        };
        let id = id.clone();
        let source = source.clone();
        self.running.remove(&call_id);
        let is_stopping = self.is_stopping();
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.state = match outcome {
                Err(_) => State::Failed,
                // Behind a slow reader, the end of a pod that went in time may be read only now.
                Ok(_) if is_stopping && entry.lifecycle() < Lifecycle::Finished => State::Done,
                // It was no longer selected, and now it is again.
                Ok(true) if entry.lifecycle() == Lifecycle::Active => State::Waiting,
                Ok(_) => State::Succeeded,
            };
        }
        match outcome {
            Ok(_) => self.has_success = true,
            Err(error) => self.fail(source.target.failure(error)),
        }
        self.pending.push_back(Event::Ended(source));
        self.report_if_gone(&id);
        if self.targets.is_some() && !is_stopping {
            let waiting = self.entries.iter().filter(|(_, entry)| entry.state == State::Waiting);
            for id in Vec::from_iter(waiting.map(|(id, _)| id.clone())) {
                self.try_start(&id);
            }
        }
    }

    fn is_stopping(&self) -> bool {
        self.client.cancellation().is_cancelled() || self.period.is_over()
    }

    fn outlook(&self) -> Outlook {
        if !self.calls.is_idle() {
            return Outlook::GoesOn;
        }
        if self.targets.is_none() {
            return Outlook::Over;
        }
        let watched = || self.entries.values().filter(|entry| entry.member.pod.is_some());
        let staying = || watched().filter(|entry| !entry.member.is_leaving());
        if staying().any(|entry| entry.state == State::Waiting) {
            return Outlook::GoesOn;
        }
        // A failed call is not made again, so waiting would show nothing of a pod that still runs.
        let all_failed = self.has_failure && !self.has_success;
        if all_failed || staying().any(|entry| entry.state == State::Failed) {
            return Outlook::Over;
        }
        let all_completed = watched().next().is_some() && watched().all(Entry::has_completed);
        let only_jobs_are_left = !self.jobs.is_empty() && !self.has_seen_lasting_pod && staying().next().is_none();
        if all_completed || only_jobs_are_left { Outlook::UpToJobs } else { Outlook::GoesOn }
    }

    /// Changes to the set are taken even while the reader is behind, so that a new pod's call starts in time.
    async fn run(mut self, reader: mpsc::Sender<Event<O::Item>>) {
        loop {
            let is_reader_behind = !self.pending.is_empty();
            let outlook = if is_reader_behind { Outlook::GoesOn } else { self.outlook() };
            if outlook == Outlook::Over {
                break;
            }
            let next_change = async {
                let Some(targets) = &mut self.targets else { return std::future::pending().await };
                tokio::select! {
                    biased;
                    () = self.client.cancellation().cancelled() => None,
                    () = self.period.end() => None,
                    change = targets.next() => change,
                    () = jobs::until_finished(&self.client, &self.jobs), if outlook == Outlook::UpToJobs => None,
                }
            };
            tokio::select! {
                biased;
                change = next_change => match change {
                    Some(change) => self.apply(change),
                    None => self.targets = None,
                },
                room = reader.reserve(), if is_reader_behind => {
                    let Some((room, event)) = room.ok().zip(self.pending.pop_front()) else { return };
                    room.send(event);
                }
                (call_id, message) = self.calls.next(), if !is_reader_behind => self.on_message(call_id, message),
            }
        }
        self.report_never_started();
        self.pending.extend(self.operation.failure_at_end().map(Event::Failed));
        for event in self.pending {
            let _ = reader.send(event).await;
        }
    }
}

/// Follows every target of the set with `operation`. Pods that join and pods that go are said in notices.
///
/// The stream ends when it is cancelled or `duration` is over, and each agent has shown that it still answers. It also
/// ends when nothing is left to follow: no call runs, and the set cannot change, or its pods and their Jobs have all
/// finished, or the calls have failed. `duration` counts from the first answer, and 0 is no limit.
pub fn run<O: Operation>(
    client: &Client,
    targets: TargetSet,
    duration: Option<Duration>,
    operation: O,
) -> Events<O::Item> {
    let mut driver = Driver {
        client: client.clone(),
        operation: Arc::new(operation),
        period: Arc::new(Period::new(duration)),
        targets: None,
        entries: BTreeMap::new(),
        calls: FanOut::new(client, None),
        running: HashMap::new(),
        pending: VecDeque::new(),
        has_begun: false,
        has_failure: false,
        has_success: false,
        jobs: BTreeSet::new(),
        has_seen_lasting_pod: false,
    };
    driver.begin(targets);
    let (reader, events) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(driver.run(reader)));
    let next = |(mut events, task): (mpsc::Receiver<_>, AbortOnDropHandle<()>)| async move {
        if let Some(event) = events.recv().await {
            return Some((event, (events, task)));
        }
        // A panic would otherwise end the stream, and that reads as success.
        match task.await.map_err(JoinError::try_into_panic) {
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            _ => None,
        }
    };
    stream::unfold((events, task), next).fuse().boxed()
}
