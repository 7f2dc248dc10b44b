//! Reads one target's log from its agent.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use nodescope_proto::{
    batch::{Batch, LOGS_REVISION_HEADER},
    units,
    v1::{
        LogLine, LogRange, NodeLog, PodTarget, ReadNodeLogRequest, ReadPodLogRequest,
        logs_service_client::LogsServiceClient,
    },
};
use regex::bytes::Regex;
use tokio::sync::Semaphore;
use tonic::{Response, Streaming};

use super::{
    Log, Options,
    batch::{Lines, TimedLines},
    join::{Joiner, MAX_LINE_BYTES, bytes_of},
};
use crate::{
    client::PARALLEL,
    connect,
    connect::agent_too_old,
    error::{Context, Error, Kind, Result},
    follow::{Follower, Member, Operation, StartDecision},
    listing,
    notices::Notice,
    target::{
        Need, Selection, Target, pod,
        pod::{has_started, status_of},
    },
};

/// The most that one log has waiting for the others.
const CREDIT_BYTES: usize = 2 << 20;

pub struct ReadLogs {
    options: Options,
    all_containers: bool,
    is_local: bool,
    /// How many of the containers are not known to lack a previous run.
    may_have_previous: AtomicUsize,
    /// Limits how many logs are read at once, unless they are followed.
    readers: Semaphore,
}

/// Between restarts, kubectl takes the run that has just ended for the previous one, and that is the newest on disk.
fn is_between_runs(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.waiting.is_some())
        && status.last_state.as_ref().is_some_and(|state| state.terminated.is_some())
}

fn time_of(line: &LogLine) -> Option<Timestamp> {
    line.time.as_ref()?.parse().ok()
}

/// Cuts `lines` to `room` bytes, and returns what is left of that.
fn cut_to(lines: &mut Vec<LogLine>, mut room: usize) -> usize {
    lines.retain_mut(|line| {
        let before = room;
        room = room.saturating_sub(bytes_of(line).len() + 1);
        if (1..=bytes_of(line).len()).contains(&before) {
            let start = bytes_of(line)[..before].to_vec();
            line.message = String::from_utf8_lossy(&start).into_owned();
            line.exact = (line.message.as_bytes() != start).then(|| start.into());
            line.unterminated = true;
        }
        before > 0
    });
    room
}

impl ReadLogs {
    pub fn new(options: Options, selection: &Selection, targets: usize) -> Self {
        let readers = Semaphore::new(if options.follow { Semaphore::MAX_PERMITS } else { PARALLEL });
        Self {
            options,
            all_containers: selection.all_containers,
            is_local: selection.local,
            may_have_previous: targets.into(),
            readers,
        }
    }
}

impl Operation for ReadLogs {
    type Item = TimedLines;

    fn error_context(&self, target: &Target) -> String {
        format!("cannot read the logs of {target}")
    }

    fn is_finite(&self) -> bool {
        !self.options.follow
    }

    fn decide(&self, member: &Member, pod: &Pod) -> StartDecision {
        let named = member.target.proto.as_pod().map(|pod| pod.container.as_str()).filter(|name| !name.is_empty());
        let container = named.or(pod::default_container(pod)).unwrap_or_default();
        match pod::running_target(pod, Some(container), Need::Logs) {
            Ok(_) if !status_of(pod, container).is_some_and(has_started) => {
                StartDecision::Wait(Error::new(format!("{} has no log: it has not started", member.target)))
            }
            check => StartDecision::from_check(check),
        }
    }

    async fn follow(&self, follower: &Follower<TimedLines>) -> Result<()> {
        let _permit = self.readers.acquire().await;
        let was_terminating = follower.pod().is_some_and(|pod| pod.metadata.deletion_timestamp.is_some());
        match self.read(follower).await {
            // Its log was removed before following began, so nothing from that time on is lost.
            Err(error) if error.kind == Kind::NotFound && was_terminating && !follower.is_new() => Ok(()),
            // Few of a pod's containers have restarted.
            Err(error)
                if error.kind == Kind::NotFound && self.all_containers && self.options.log == Log::PreviousRun =>
            {
                follower.client().notices().info(format_args!("{}: {error}", follower.target()));
                match self.may_have_previous.fetch_sub(1, Relaxed) {
                    1 => Err(Error::new("no container has a previous run").hint("leave out --previous")),
                    _ => Ok(()),
                }
            }
            outcome => outcome.context(self.error_context(follower.target())),
        }
    }
}

impl ReadLogs {
    async fn read(&self, follower: &Follower<TimedLines>) -> Result<()> {
        let target = follower.target();
        let channel = follower.connect().await?;
        let node = connect::node_name(target, &channel).await?;
        let mut reader = Reader {
            follower,
            options: &self.options,
            node,
            has_split_line: false,
            is_caught_up: false,
            latest_time: 0,
            is_past_end: false,
            room: self.options.limit_bytes,
            credit: Semaphore::new(CREDIT_BYTES).into(),
        };
        let range = LogRange {
            // The agent dates a file's lines only if it is given a start.
            since_unix_ms: self
                .options
                .since
                .or(self.options.until.and(Some(Timestamp::UNIX_EPOCH)))
                .map(Timestamp::as_millisecond),
            tail: self.options.tail.filter(|_| !follower.is_new()),
            follow: self.options.follow,
            duration_ms: follower.time_left().map(|time| time.as_millis() as u64),
        };
        let node_log = match &self.options.log {
            Log::Container | Log::PreviousRun => None,
            Log::Kernel => Some((NodeLog::Kernel, String::new())),
            Log::Unit(name) => Some((NodeLog::Unit, name.clone())),
            Log::File(path) => Some((NodeLog::File, path.clone())),
        };
        let mut service = LogsServiceClient::new(channel);
        match (target.proto.as_pod(), node_log) {
            (Some(pod), None) => {
                let request = self.pod_request(follower, pod, range).await?;
                let may_have_restarted = follower.is_new().then(|| request.clone());
                reader.relay(service.read_pod_log(request).await?, may_have_restarted).await
            }
            (None, Some((log, name))) => {
                let target = Some(target.proto.clone());
                let request = ReadNodeLogRequest { target, range: Some(range), log: log.into(), name };
                reader.relay(service.read_node_log(request).await?, None).await
            }
            (Some(_), Some(_)) => Err(Error::new("--kernel, --unit and --file are for nodes")
                .hint(format!("name its node: node/{}", reader.node))),
            (None, None) => Err(Error::new("a node has several logs").hint("add --kernel, --unit NAME or --file PATH")),
        }
    }

    /// Picks the container and the run as kubectl would.
    async fn pod_request(
        &self,
        follower: &Follower<TimedLines>,
        target: &PodTarget,
        mut range: LogRange,
    ) -> Result<ReadPodLogRequest> {
        let client = follower.client();
        let mut target = target.clone();
        let mut previous = self.options.log == Log::PreviousRun;
        if !self.is_local && (previous || range.follow || target.container.is_empty()) {
            let pod = match follower.pod() {
                Some(pod) => pod.clone(),
                None => client.cluster().await?.in_namespace::<Pod>(&target.namespace).get(&target.name).await?,
            };
            if target.container.is_empty() {
                target.container = pod::default_container(&pod).unwrap_or_default().into();
                if let names @ [_, _, ..] = &pod::container_names(&pod)[..] {
                    pod::announce_default(client.notices(), &pod::target(&pod, Some(&target.container)), names);
                }
            }
            range.follow &= !previous && !pod::has_finished(&pod);
            previous &= !status_of(&pod, &target.container).is_some_and(is_between_runs);
        }
        Ok(ReadPodLogRequest { target: Some(target.into()), range: Some(range), previous })
    }
}

/// Turns one agent's batches into whole lines.
struct Reader<'a> {
    follower: &'a Follower<TimedLines>,
    options: &'a Options,
    node: String,
    has_split_line: bool,
    /// Whether the agent waits for new lines.
    is_caught_up: bool,
    latest_time: u64,
    is_past_end: bool,
    /// What is left of [`Options::limit_bytes`].
    room: Option<usize>,
    credit: Arc<Semaphore>,
}

impl Reader<'_> {
    /// A line with no time goes with the one before it.
    fn is_wanted(&mut self, line: &LogLine) -> bool {
        let Options { until, include, exclude, .. } = self.options;
        if let Some((until, time)) = until.and_then(|until| Some((until, time_of(line)?))) {
            self.is_past_end = time > until;
        }
        let matches = |pattern: &Regex| pattern.is_match(bytes_of(line));
        !self.is_past_end && (include.is_empty() || include.iter().any(matches)) && !exclude.iter().any(matches)
    }

    async fn send(&mut self, mut lines: Vec<LogLine>, mut is_incomplete: bool) {
        if !self.has_split_line && lines.iter().any(|line| line.partial) {
            self.has_split_line = true;
            is_incomplete = true;
            let limit = units::bytes(MAX_LINE_BYTES as u64);
            let message = format!("a line of {} is longer than {limit}, and is split", self.follower.target());
            self.follower.client().notices().send(Notice::Error(Error::new(message)));
        }
        lines.retain(|line| self.is_wanted(line));
        self.room = self.room.map(|room| cut_to(&mut lines, room));
        // One line with a date far ahead would otherwise stand for all that follow it.
        let latest_believed = Timestamp::now() + SignedDuration::from_hours(1);
        let times = Vec::from_iter(lines.iter().map(|line| {
            let own = time_of(line)
                .filter(|time| *time < latest_believed)
                .and_then(|time| time.as_nanosecond().try_into().ok());
            self.latest_time = self.latest_time.max(own.unwrap_or(0));
            self.latest_time
        }));
        let bytes: usize = lines.iter().map(|line| size_of_val(line) + line.message.len()).sum();
        let credit = self.credit.clone().acquire_many_owned(bytes.min(CREDIT_BYTES) as u32).await.ok().map(Arc::new);
        let lines = Lines { node: self.node.clone(), lines, is_incomplete };
        self.follower.send(TimedLines { lines, times, is_caught_up: self.is_caught_up, credit }).await;
    }

    fn unpack(&self, batch: impl Batch<Item = LogLine>) -> Vec<LogLine> {
        listing::unpack(batch, self.follower.target(), self.follower.client().notices())
    }

    /// `new_pod` is the request, if it is for a pod that has just joined.
    async fn relay<B: Batch<Item = LogLine>>(
        &mut self,
        answer: Response<Streaming<B>>,
        mut new_pod: Option<ReadPodLogRequest>,
    ) -> Result<()> {
        self.follower.mark_answered();
        if !answer.metadata().contains_key(LOGS_REVISION_HEADER) {
            return self.relay_from_old_agent(answer.into_inner()).await;
        }
        let mut batches = answer.into_inner();
        let mut joiner = Joiner::default();
        while let Some(batch) = self.follower.next_message(&mut batches, Duration::ZERO).await? {
            let is_incomplete = batch.is_incomplete();
            let is_caught_up = self.options.follow && !batch.is_behind();
            let pieces = self.unpack(batch);
            if let Some(request) = new_pod.take() {
                self.relay_missed_run(request, pieces.iter().find_map(time_of)).await?;
            }
            self.is_caught_up = is_caught_up;
            self.send(pieces.into_iter().filter_map(|piece| joiner.add(piece)).collect(), is_incomplete).await;
            if self.room == Some(0) {
                let target = self.follower.target();
                self.follower.client().notices().info(format_args!("the log of {target} has reached --limit-bytes"));
                return Ok(());
            }
        }
        if let Some(request) = new_pod {
            self.relay_missed_run(request, None).await?;
        }
        self.send(joiner.unfinished().collect(), false).await;
        Ok(())
    }

    /// How often the container has restarted. Connecting may have taken long, so the pod is read again if it can be.
    async fn restart_count(&self, container: &str) -> i32 {
        let Some(earlier) = self.follower.pod() else { return 0 };
        let read_again =
            async { pod::read_again(self.follower.client().cluster().await?, self.follower.target()).await };
        let now = read_again.await.ok().flatten();
        status_of(now.as_ref().unwrap_or(earlier), container).map_or(0, |status| status.restart_count)
    }

    /// A container that crashes at once is restarted before its pod's status shows that it ran, and the agent follows
    /// from the newest run. So this delivers the run before that, up to `first_followed`, the time of the first line
    /// that the agent did send.
    async fn relay_missed_run(&mut self, request: ReadPodLogRequest, first_followed: Option<Timestamp>) -> Result<()> {
        let container = request.target.as_ref().and_then(|target| target.as_pod()).map(|pod| pod.container.as_str());
        let restarts = self.restart_count(container.unwrap_or_default()).await;
        let range = request.range.map(|range| LogRange { follow: false, duration_ms: None, ..range });
        let request = ReadPodLogRequest { range, previous: true, ..request };
        let read = async {
            // The unread lines of the followed run could fill the first connection's flow-control window.
            let channel = self.follower.client().connect(self.follower.target()).await?;
            let mut batches = LogsServiceClient::new(channel).read_pod_log(request).await?.into_inner();
            let mut joiner = Joiner::default();
            let is_missed = |line: &LogLine| time_of(line).zip(first_followed).is_none_or(|(time, first)| time < first);
            while let Some(batch) = self.follower.next_message(&mut batches, Duration::ZERO).await? {
                let is_incomplete = batch.is_incomplete();
                let lines = self.unpack(batch).into_iter().filter(is_missed).filter_map(|piece| joiner.add(piece));
                self.send(lines.collect(), is_incomplete).await;
            }
            self.send(joiner.unfinished().collect(), false).await;
            Ok::<_, Error>(())
        };
        let runs_read = match read.await {
            Ok(()) => 1,
            Err(error) if error.kind == Kind::NotFound => 0,
            Err(error) => return Err(error),
        };
        if restarts > runs_read {
            let target = self.follower.target();
            let error = Error::new(format!("the first lines of {target} are lost: it restarted before it was found"));
            self.follower.client().notices().send(Notice::Error(error));
            self.send(Vec::new(), true).await;
        }
        Ok(())
    }

    /// An old agent ignores the duration, and tells of lost lines by a notice only.
    async fn relay_from_old_agent<B: Batch<Item = LogLine>>(&mut self, mut batches: Streaming<B>) -> Result<()> {
        if matches!(self.options.log, Log::File(_)) && self.options.since.or(self.options.until).is_some() {
            return Err(agent_too_old("date each line of a file by its own stamp"));
        }
        let follower = self.follower;
        let notices_mean_loss = !matches!(self.options.log, Log::Unit(_));
        let mut has_lost_lines = false;
        self.is_caught_up = true;
        self.send(Vec::new(), false).await;
        let relay = async {
            while let Some(batch) = batches.message().await? {
                let (lines, notices) = batch.into_parts();
                has_lost_lines |= notices_mean_loss && !notices.is_empty();
                let lines = self.unpack(B::new(lines, notices));
                self.send(lines, has_lost_lines).await;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            outcome = relay => outcome?,
            () = follower.time_is_up() => return Err(agent_too_old("say whether all lines of that --duration have come")),
        }
        if has_lost_lines { Err(agent_too_old("send the lines that it left out")) } else { Ok(()) }
    }
}
