//! The profile call to one target's agent.

use std::{future::pending, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use nodescope_proto::v1::{ProfilePart, ProfileRequest, profile_service_client::ProfileServiceClient};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Options;
use crate::{
    connect,
    error::{Context, Result, connection_lost},
    follow::{Follower, Member, Operation, StartDecision},
    listing::MAX_REPORT_BYTES,
    target::{Need, Target, pod},
};

/// An agent sends a message at least this often.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Sampling {
    pub options: Options,
    pub container: Option<String>,
}

pub enum Progress {
    Started,
    Part { node: String, part: ProfilePart },
}

impl Sampling {
    fn announce(&self, follower: &Follower<Progress>) {
        let what = if self.options.off_cpu { "the waits of " } else { "" };
        let until = match self.options.duration {
            Duration::ZERO => "until Ctrl-C".into(),
            duration => format!("for {}", humantime::format_duration(duration)),
        };
        let target = follower.target();
        follower
            .client()
            .notices()
            .info(format_args!("sampling {what}{target} at {} Hz {until}", self.options.frequency));
    }

    async fn call(&self, follower: &Follower<Progress>) -> Result<()> {
        let client = follower.client();
        let target = follower.target();
        let channel = follower.connect().await?;
        let node = connect::node_name(target, &channel).await?;
        let (requests, queued) = mpsc::unbounded_channel();
        let _ = requests.send(ProfileRequest {
            target: Some(target.proto.clone()),
            pid: self.options.pid.unwrap_or(0),
            frequency: self.options.frequency,
            off_cpu: self.options.off_cpu,
            // The agent keeps the time. Zero would be no limit.
            duration_ms: follower.time_left().map_or(0, |time| (time.as_millis() as u64).max(1)),
        });
        let mut service = ProfileServiceClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES);
        let mut replies = service.profile(UnboundedReceiverStream::new(queued)).await?.into_inner();
        let say_stop = async {
            tokio::select! {
                () = client.cancellation().cancelled() => {}
                () = follower.pod_has_left() => {}
            }
            let _ = requests.send(ProfileRequest::default());
            pending().await
        };
        let relay = async {
            while let Some(reply) = follower.next_message(&mut replies, HEARTBEAT).await? {
                reply.notices.iter().for_each(|notice| client.notices().warn(format_args!("{target}: {notice}")));
                if reply.started {
                    follower.mark_answered();
                    self.announce(follower);
                    follower.send(Progress::Started).await;
                }
                if let Some(part) = reply.part {
                    follower.send(Progress::Part { node: node.clone(), part }).await;
                }
                if reply.finished {
                    return Ok(());
                }
            }
            Err(connection_lost("it ended before the profile did"))
        };
        tokio::select! {
            outcome = relay => outcome,
            never = say_stop => never,
        }
    }
}

impl Operation for Sampling {
    type Item = Progress;

    fn error_context(&self, target: &Target) -> String {
        format!("cannot profile {target}")
    }

    fn finishes_when_cancelled(&self) -> bool {
        true
    }

    /// A pod between two runs of its container is sampled too, so that the next run is seen from its start.
    fn decide(&self, _: &Member, pod: &Pod) -> StartDecision {
        match pod::running_target(pod, self.container.as_deref(), Need::Network) {
            _ if pod::has_finished(pod) => StartDecision::Skip,
            check => StartDecision::from_check(check),
        }
    }

    async fn follow(&self, follower: &Follower<Progress>) -> Result<()> {
        self.call(follower).await.context(self.error_context(follower.target()))
    }
}
