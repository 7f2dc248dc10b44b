//! The driver against scripted agents and a scripted set of pods.

use std::{future::pending, sync::mpsc, time::Duration};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep},
};

use super::*;
use crate::{
    client::Client,
    config::Config,
    error::{Error, Result},
    notices::{Notice, Notices},
    target::{Need, Resolved, Target, pod},
};

const SECOND: Duration = Duration::from_secs(1);

/// A target's name says what its agent does.
struct Scripted;

impl Operation for Scripted {
    type Item = ();

    fn error_context(&self, target: &Target) -> String {
        target.label()
    }

    fn decide(&self, _: &Member, pod: &Pod) -> StartDecision {
        StartDecision::from_check(pod::running_target(pod, None, Need::Processes))
    }

    async fn follow(&self, follower: &Follower<()>) -> Result<()> {
        match follower.target().label().as_str() {
            "slow" => {
                sleep(60 * SECOND).await;
                follower.mark_answered();
                sleep(60 * SECOND).await;
            }
            "silent" => pending().await,
            "a/chatty" => loop {
                follower.send(()).await;
            },
            "a/lingering" => {
                follower.pod_has_left().await;
                follower.send(()).await;
                sleep(SECOND).await;
            }
            "a/broken" => return Err(Error::new("the agent was lost")),
            "frozen" => return follower.next_message::<()>(&mut stream::pending(), 60 * SECOND).await.map(drop),
            _ => follower.pod_has_left().await,
        }
        Ok(())
    }
}

fn describe(event: Event<()>) -> String {
    match event {
        Event::Started(source) => format!("started {}", source.target.label()),
        Event::Item(source, ()) => format!("item {}", source.target.label()),
        Event::Late(source) => format!("late {}", source.target.label()),
        Event::Ended(source) => format!("ended {}", source.target.label()),
        Event::Failed(failure) => failure.error.message,
    }
}

/// Each event after the starts, with its second.
async fn timeline(nodes: &[&str], duration: Option<Duration>) -> Vec<String> {
    let client = Client::new(Config::default(), Notices::discarded());
    let targets = Resolved::from(Vec::from_iter(nodes.iter().map(|name| Target::node(name))));
    let began = Instant::now();
    let events = run(&client, targets.into(), duration, Scripted).skip(nodes.len());
    events.map(|event| format!("{} {}", began.elapsed().as_secs(), describe(event))).collect().await
}

#[tokio::test(start_paused = true)]
async fn the_duration_starts_with_the_first_answer_and_fails_only_the_silent() {
    assert_eq!(
        timeline(&["slow", "silent"], Some(SECOND)).await,
        ["61 silent: it had not answered when --duration was over", "61 ended silent", "120 ended slow"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_frozen_agent_is_first_late_and_then_lost() {
    assert_eq!(
        timeline(&["frozen"], None).await,
        ["65 late frozen", "90 its agent has stopped answering", "90 ended frozen"]
    );
}

fn pod_in(phase: &str, name: &str, restart_policy: &str) -> Member {
    let pod: Pod = serde_json::from_value(json!({"metadata": {"namespace": "a", "name": name, "uid": name},
            "spec": {"nodeName": "n", "containers": [], "restartPolicy": restart_policy}, "status": {"phase": phase}}))
    .unwrap();
    let target = pod::target(&pod, None);
    Member { id: TargetId::of(&target), target, pod: Some(pod.into()) }
}

#[tokio::test]
async fn a_workload_is_followed_while_it_has_no_pod_and_until_its_pods_complete() {
    let (said, notices) = mpsc::channel();
    let client = Client::new(Config::default(), Notices::new(move |notice| said.send(notice).unwrap()));
    let old = pod_in("Running", "old", "Always");
    let (changes, targets) = TargetSet::scripted([old.clone()]);
    let mut events = run(&client, targets, None, Scripted).map(describe);
    assert_eq!(events.next().await.unwrap(), "started a/old");
    changes.send(TargetChange::Removed(old.id)).unwrap();
    assert_eq!(events.next().await.unwrap(), "ended a/old");
    for phase in ["Pending", "Running", "Succeeded"] {
        changes.send(TargetChange::Present(pod_in(phase, "new", "Never"))).unwrap();
    }
    assert_eq!(events.collect::<Vec<_>>().await, ["started a/new", "ended a/new"]);
    let text = |notice| if let Notice::Info(text) = notice { text } else { String::new() };
    assert_eq!(
        Vec::from_iter(notices.try_iter().map(text)),
        ["pod a/old is gone", "now following pod a/new", "pod a/new has finished"]
    );
}

/// A stream that has begun with one running pod, and the way to change its set.
fn follow_pod(name: &str) -> (UnboundedSender<TargetChange>, impl Stream<Item = String> + Unpin + use<>) {
    let client = Client::new(Config::default(), Notices::discarded());
    let (changes, targets) = TargetSet::scripted([pod_in("Running", name, "Always")]);
    (changes, run(&client, targets, None, Scripted).map(describe))
}

#[tokio::test]
async fn a_new_pod_is_started_while_the_reader_is_behind() {
    let (said, mut notices) = tokio::sync::mpsc::unbounded_channel();
    let client = Client::new(Config::default(), Notices::new(move |notice| said.send(notice).unwrap()));
    let (changes, targets) = TargetSet::scripted([pod_in("Running", "chatty", "Always")]);
    let _unread = run(&client, targets, None, Scripted);
    changes.send(TargetChange::Present(pod_in("Running", "new", "Always"))).unwrap();
    assert!(matches!(notices.recv().await, Some(Notice::Info(text)) if text == "now following pod a/new"));
}

#[tokio::test]
async fn the_stream_ends_when_the_call_to_the_only_pod_fails_after_a_rollout() {
    let (changes, mut events) = follow_pod("old");
    assert_eq!(events.next().await.unwrap(), "started a/old");
    changes.send(TargetChange::Removed(pod_in("Running", "old", "Always").id)).unwrap();
    assert_eq!(events.next().await.unwrap(), "ended a/old");
    changes.send(TargetChange::Present(pod_in("Running", "broken", "Always"))).unwrap();
    assert_eq!(events.collect::<Vec<_>>().await, ["started a/broken", "the agent was lost", "ended a/broken"]);
}

#[tokio::test]
async fn a_pod_that_was_selected_from_the_beginning_and_never_starts_is_a_failure() {
    let client = Client::new(Config::default(), Notices::discarded());
    let (changes, targets) =
        TargetSet::scripted([pod_in("Running", "up", "Always"), pod_in("Pending", "stuck", "Always")]);
    let mut events = run(&client, targets, None, Scripted).map(describe);
    changes.send(TargetChange::Present(pod_in("Pending", "young", "Always"))).unwrap();
    assert_eq!(events.next().await.unwrap(), "started a/up");
    client.cancellation().cancel();
    assert_eq!(events.collect::<Vec<_>>().await, ["ended a/up", "pod a/stuck is not running: it is Pending"]);
}

#[tokio::test]
async fn an_outage_of_the_watch_is_a_failure_and_the_stream_goes_on() {
    let (changes, mut events) = follow_pod("old");
    assert_eq!(events.next().await.unwrap(), "started a/old");
    changes.send(TargetChange::Outage(Target::local().failure(Error::new("pods may be missing")))).unwrap();
    changes.send(TargetChange::Present(pod_in("Running", "new", "Always"))).unwrap();
    assert_eq!(events.take(2).collect::<Vec<_>>().await, ["pods may be missing", "started a/new"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_selected_again_before_its_call_has_ended_gets_a_new_call() {
    let (changes, mut events) = follow_pod("lingering");
    assert_eq!(events.next().await.unwrap(), "started a/lingering");
    let member = pod_in("Running", "lingering", "Always");
    changes.send(TargetChange::Removed(member.id.clone())).unwrap();
    assert_eq!(events.next().await.unwrap(), "item a/lingering");
    changes.send(TargetChange::Present(member)).unwrap();
    assert_eq!(events.take(2).collect::<Vec<_>>().await, ["ended a/lingering", "started a/lingering"]);
}
