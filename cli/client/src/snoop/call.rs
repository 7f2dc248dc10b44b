//! The snoop call to one target's agent.

use std::{future::pending, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use nodescope_proto::{
    json::word,
    v1::{SnoopEnd, SnoopRequest, SnoopResponse, SnoopStarted, snoop_service_client::SnoopServiceClient},
};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use super::{Batch, Options, describe_missing, peers::PeerNames};
use crate::{
    connect,
    error::{Context, Error, Kind, Result, connection_lost},
    follow::{Follower, Member, Operation, StartDecision},
    target::{Need, Target, pod},
};

/// An agent sends a message at least this often.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Snoop {
    pub options: Options,
    pub container: Option<String>,
    pub peers: Option<Mutex<PeerNames>>,
}

/// How far a call has come. Each token is cancelled when that stage is reached.
#[derive(Default)]
struct Progress {
    /// The agent does not have the pod yet.
    waiting: CancellationToken,
    /// The kernel is watching.
    started: CancellationToken,
}

impl Snoop {
    fn request(&self, follower: &Follower<Batch>) -> SnoopRequest {
        let options = &self.options;
        SnoopRequest {
            target: Some(follower.target().proto.clone()),
            kinds: options.kinds.iter().map(|kind| *kind as i32).collect(),
            failed: options.failed,
            slower_nanoseconds: options.slower.map_or(0, |time| time.as_nanos().try_into().unwrap_or(u64::MAX)),
            summary: options.summary,
            reveal: options.reveal,
            // The agent stops by itself too, in case this program is suspended. Zero would be no limit.
            duration_ms: follower.time_left().map_or(0, |time| time.as_millis() as u64 + 1),
            wait_for_pod: true,
        }
    }

    fn announce(&self, follower: &Follower<Batch>, started: &SnoopStarted, had_to_wait: bool) {
        let (notices, target) = (follower.client().notices(), follower.target());
        let is_given = |kind: &&_| started.missing.iter().all(|missing| missing.kind() != **kind);
        let kinds = Vec::from_iter(self.options.kinds.iter().filter(is_given).map(word)).join(", ");
        for missing in describe_missing(&started.missing) {
            notices.warn(format_args!("{target} gives {missing}"));
        }
        let is_watched = |name: &&String| self.container.as_ref().is_none_or(|container| container == *name);
        let earlier = Vec::from_iter(started.earlier_containers.iter().filter(is_watched).map(String::as_str));
        if (follower.is_new() || had_to_wait) && !earlier.is_empty() {
            let earlier = earlier.join(", ");
            notices.warn(format_args!("late start on {target}: what {earlier} did until now is missing"));
        }
        notices.info(format_args!("snooping on {target}: {kinds}"));
    }

    /// Delivers the agent's messages until its last.
    async fn relay(
        &self,
        follower: &Follower<Batch>,
        node: &str,
        mut replies: Streaming<SnoopResponse>,
        Progress { waiting, started }: &Progress,
    ) -> Result<SnoopEnd> {
        let (notices, target) = (follower.client().notices(), follower.target());
        while let Some(mut reply) = follower.next_message(&mut replies, HEARTBEAT).await? {
            follower.mark_answered();
            let end = reply.finished.map(|_| reply.finished());
            match &reply.started {
                Some(start) => {
                    self.announce(follower, start, waiting.is_cancelled());
                    started.cancel();
                }
                None if reply.waiting_for_pod && !waiting.is_cancelled() => {
                    waiting.cancel();
                    if !follower.is_new() {
                        notices.info(format_args!("waiting for {target} to start"));
                    }
                }
                None => {}
            }
            reply.notices.iter().for_each(|notice| notices.warn(format_args!("{target}: {notice}")));
            if let Some(peers) = &self.peers {
                PeerNames::fill_in(peers, &mut reply.events).await;
            }
            let SnoopResponse { owners, events, lost, counts, .. } = reply;
            if !events.is_empty() || lost > 0 || !counts.is_empty() {
                follower.send(Batch { node: node.into(), owners, events, lost, counts }).await;
            }
            if let Some(end) = end {
                return Ok(end);
            }
        }
        Err(connection_lost("it ended before the events did"))
    }

    async fn call(&self, follower: &Follower<Batch>, progress: &Progress) -> Result<()> {
        let (client, target) = (follower.client(), follower.target());
        let channel = follower.connect().await?;
        let node = connect::node_name(target, &channel).await?;
        let (requests, queued) = mpsc::unbounded_channel();
        let _ = requests.send(self.request(follower));
        let replies = SnoopServiceClient::new(channel).snoop(UnboundedReceiverStream::new(queued)).await?.into_inner();
        // Once it has started, the agent sees a pod end. Until then it would wait for ever for one that has ended.
        let named_pod_has_left = async {
            progress.waiting.cancelled().await;
            let left = progress.started.run_until_cancelled(follower.named_pod_is_leaving());
            if follower.pod().is_some() || left.await.is_none() {
                pending().await
            }
        };
        let has_left = CancellationToken::new();
        let say_stop = async {
            tokio::select! {
                () = client.cancellation().cancelled() => {}
                () = follower.time_is_up() => {}
                () = follower.pod_has_left() => has_left.cancel(),
                () = named_pod_has_left => has_left.cancel(),
            }
            let _ = requests.send(SnoopRequest::default());
            pending().await
        };
        let end = tokio::select! {
            end = self.relay(follower, &node, replies, progress) => end?,
            never = say_stop => never,
        };
        if progress.started.is_cancelled() {
            if end == SnoopEnd::PodGone && follower.pod().is_none() {
                client.notices().info(format_args!("{target} has ended"));
            }
            return Ok(());
        }
        let cause = if has_left.is_cancelled() { "it had ended" } else { "it did not start" };
        if follower.is_new() {
            client.notices().warn(format_args!("nothing was seen of {target}: {cause}"));
            return Ok(());
        }
        Err(Error { hint: target.proto.as_pod().map(|pod| pod.why_hint()), ..Error::new(cause).kind(Kind::NotFound) })
    }
}

impl Operation for Snoop {
    type Item = Batch;

    fn error_context(&self, target: &Target) -> String {
        format!("cannot snoop on {target}")
    }

    fn finishes_when_cancelled(&self) -> bool {
        true
    }

    /// A pod is asked for as soon as it has a node, so that the kernel is watching before its first container starts.
    fn decide(&self, _: &Member, pod: &Pod) -> StartDecision {
        match pod::running_target(pod, self.container.as_deref(), Need::Files) {
            Ok(_) if pod::has_finished(pod) => StartDecision::Skip,
            check => StartDecision::from_check(check),
        }
    }

    async fn follow(&self, follower: &Follower<Batch>) -> Result<()> {
        let (target, progress) = (follower.target(), Progress::default());
        let outcome = self.call(follower, &progress).await;
        match progress.started.is_cancelled() {
            true => outcome.context(format_args!("cannot go on snooping on {target}")),
            false => outcome.context(self.error_context(target)),
        }
    }
}
