//! Runs each probe again and again, to catch one that flaps.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, Pod};
use nodescope_proto::{
    probe::ProbeKind,
    units::milliseconds,
    v1::{ProbeCause, ProbeOutcome, RunProbeRequest},
};
use tokio::time::sleep;

use super::{
    action::Handler,
    pod::{Options, cannot_run, pick_pod},
    result::ProbeResult,
    run::{PreparedProbe, ProbeRun, RunOptions, start},
};
use crate::{
    client::Client,
    error::{Context, Error, Result},
    follow,
    follow::{Events, Follower, Member, Operation, Require, StartDecision, TargetId, TargetSet},
    target::{Failure, Need, Resolved, Selection, Target, TargetName, pod, pod::Phase},
};

/// How many runs one call asks for. Between calls the pod is read again.
const RUNS_PER_CALL: u64 = 600;

/// What repeated runs deliver.
#[derive(Clone, Debug)]
pub enum Progress {
    /// A probe of the pod is going to be run. Each comes before the pod's first result.
    Scheduled {
        /// The container's name.
        container: String,
        /// Which of its probes.
        kind: ProbeKind,
        /// How it probes.
        handler: Handler,
    },
    /// One run, or the fact that a container has no such probe.
    Result(Box<ProbeResult>),
}

/// Runs each selected probe every `interval`, `count` times or until it is cancelled.
///
/// One pod is probed at a time. With a workload and no `count`, another of its pods takes the place of one that goes.
/// Otherwise the loss of the pod is a failure.
pub async fn repeat(
    client: &Client,
    name: &TargetName,
    options: Options,
    interval: Duration,
    count: Option<u64>,
) -> Result<Events<Progress>> {
    let first = pick_pod(client, name).await?;
    let has_probes = options.probes_of(&first)?.iter().any(|(container, kind)| kind.of(container).is_some());
    let target = pod::target(&first, None);
    let current = Mutex::new(Some(TargetId::of(&target)));
    let is_staying = !pod::is_leaving(&first);
    let targets = if matches!(name, TargetName::Workload(..)) && count.is_none() && has_probes && is_staying {
        let mut targets =
            TargetSet::open(client, &Selection::named(name.clone()), Need::Files, Require::AnyPod).await?;
        if !targets.has_initial(&TargetId::of(&target)) {
            targets = Resolved::from(vec![target]).into();
        }
        targets
    } else {
        Resolved::from(vec![target]).into()
    };
    let is_workload = targets.is_open_ended();
    let runs = count.unwrap_or(u64::MAX);
    Ok(follow::run(client, targets, None, Repeat { first, is_workload, current, options, interval, runs }))
}

struct Repeat {
    first: Pod,
    /// Whether a workload's pods are watched.
    is_workload: bool,
    /// The pod whose turn it is. `None` between one pod and the next.
    current: Mutex<Option<TargetId>>,
    options: Options,
    interval: Duration,
    runs: u64,
}

impl Repeat {
    fn current(&self) -> MutexGuard<'_, Option<TargetId>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn probe_pod(&self, follower: &Follower<Progress>) -> Result<()> {
        let pod = match follower.pod() {
            Some(_) if follower.is_new() => read_again(follower).await?,
            _ => self.first.clone(),
        };
        let options = self.options.for_runs(follower.client(), &pod).await?;
        let mut all_series = Vec::new();
        for (container, kind) in self.options.probes_of(&pod)? {
            let Some(probe) = kind.of(container) else {
                follower.send(Progress::Result(ProbeResult::new(&pod, container, kind, None).into())).await;
                continue;
            };
            let handler = Handler::of(probe);
            follower.send(Progress::Scheduled { container: container.name.clone(), kind, handler }).await;
            all_series.push(Series {
                follower,
                options: &options,
                interval: self.interval,
                pod: pod.clone(),
                container,
                kind,
                runs_left: self.runs,
                last_outcome: None,
            });
        }
        // The probes start one after another, so that they do not slow each other.
        let step = self.interval.min(Duration::from_secs(1)) / all_series.len().max(1) as u32;
        let mut running = Vec::new();
        for (turn, series) in (0..).zip(all_series) {
            running.push(series.run_after(step * turn));
        }
        try_join_all(running).await.map(drop)
    }
}

impl Operation for Repeat {
    type Item = Progress;

    fn error_context(&self, target: &Target) -> String {
        format!("cannot probe {target}")
    }

    fn decide(&self, member: &Member, pod: &Pod) -> StartDecision {
        let mut current = self.current();
        let is_running = Phase::of(pod) == Phase::Running;
        if current.is_none() && is_running && !member.is_leaving() {
            *current = Some(member.id.clone());
        }
        if current.as_ref() == Some(&member.id) { StartDecision::Start } else { StartDecision::Skip }
    }

    fn failure_at_end(&self) -> Option<Failure> {
        let is_between_pods = self.is_workload && self.current().is_none();
        let error = Error::new("the probed pod has gone, and no running pod has taken its place")
            .hint("see why with: nodescope why");
        is_between_pods.then(|| pod::target(&self.first, None).failure(error))
    }

    async fn follow(&self, follower: &Follower<Progress>) -> Result<()> {
        // The probes of a pod that is being deleted fail as it shuts down, which is no fault.
        let outcome = tokio::select! {
            biased;
            () = follower.pod_is_leaving() => follower.check_agent().await.context(self.error_context(follower.target())),
            outcome = self.probe_pod(follower) => follower.ignore_error_if_pod_left(outcome).await,
        };
        if outcome.is_ok() {
            *self.current() = None;
        }
        outcome
    }
}

/// The pod as it is now: its containers restart, and its address can change.
async fn read_again(follower: &Follower<Progress>) -> Result<Pod> {
    let now = pod::read_again(follower.client().cluster().await?, follower.target()).await?;
    // For a watched pod this failure is excused, and a run that failed only because the pod is going is not reported.
    let is_watched = follower.pod().is_some();
    now.filter(|now| !is_watched || !pod::is_leaving(now)).ok_or_else(|| Error::new("the pod was deleted"))
}

/// The runs of one probe in one pod.
struct Series<'a> {
    follower: &'a Follower<Progress>,
    options: &'a RunOptions,
    interval: Duration,
    pod: Pod,
    container: &'a Container,
    kind: ProbeKind,
    runs_left: u64,
    last_outcome: Option<ProbeOutcome>,
}

impl Series<'_> {
    async fn run_after(mut self, delay: Duration) -> Result<()> {
        sleep(delay).await;
        self.run().await.context(cannot_run(self.follower.target(), self.container, self.kind))
    }

    async fn run(&mut self) -> Result<()> {
        while let Some(prepared) = PreparedProbe::new(&self.pod, self.container, self.kind, self.options) {
            match &prepared.request {
                Err(attempt) => self.deliver(prepared.with_attempt((**attempt).clone())).await,
                Ok(request) => {
                    if let Err(refusal) = self.call_agent(&prepared, request).await {
                        let run = prepared.run_by_exec(self.follower.client(), self.follower.target(), refusal).await?;
                        let is_left_running = run.attempt.cause() == ProbeCause::Timeout;
                        self.deliver(run).await;
                        if is_left_running && self.runs_left > 0 {
                            return Err(Error::new("pods/exec cannot end a command that hangs, so more would pile up"));
                        }
                    }
                }
            }
            if self.runs_left == 0 {
                break;
            }
            sleep(self.interval).await;
            self.pod = read_again(self.follower).await?;
        }
        Ok(())
    }

    async fn deliver(&mut self, run: ProbeRun) {
        self.runs_left = self.runs_left.saturating_sub(1);
        self.last_outcome = Some(run.attempt.outcome());
        let result = ProbeResult::new(&self.pod, self.container, self.kind, Some(run));
        self.follower.send(Progress::Result(result.into())).await;
    }

    async fn call_agent(&mut self, prepared: &PreparedProbe, request: &RunProbeRequest) -> Result<()> {
        let request = RunProbeRequest {
            runs: self.runs_left.min(RUNS_PER_CALL) as u32,
            interval_ms: milliseconds(self.interval),
            always_inside: false,
            ..request.clone()
        };
        let mut responses = start(self.follower.connect().await?, request).await?;
        while let Some(response) = responses.message().await? {
            let run = prepared.with_response(response);
            let outcome = run.attempt.outcome();
            // The forecast needs the container's present age and state.
            if self.last_outcome.is_some_and(|last| last != outcome) {
                self.pod = read_again(self.follower).await?;
            }
            self.deliver(run).await;
            // The next container may have another address.
            if outcome == ProbeOutcome::NotRun {
                break;
            }
        }
        Ok(())
    }
}
