//! Slow readers, rollouts, and calls that are cut.

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, Lab, is_emulated, wait_until};
use serde_json::{Value, json};

use super::{all, node, one, pod, snoop, stop};

#[test]
fn every_event_is_delivered_or_counted_and_a_stalled_reader_costs_the_others_nothing() {
    const OPENS: u64 = 150_000;
    let lab = Lab::shared();
    pod(&lab, "loud", json!({}));
    pod(&lab, "quiet", json!({}));
    let stalled =
        lab.script("exec nodescope snoop loud -e file --failed -o json > >(until [ -e go ]; do sleep 0.1; done; cat)");
    let stalled = stalled.spawn().until("snooping on");
    let counting = snoop(&lab, "loud --summary --failed");
    let of_quiet = snoop(&lab, "quiet -e file --failed");
    lab.kubectl(&format!("exec loud -- /actors/actor open {OPENS}")).ok();
    lab.kubectl("exec quiet -- /actors/actor open 100").ok();
    assert_eq!(all(&stop(of_quiet), json!({"call": "openat"})).len(), 100);
    one(&stop(counting), json!({"kind": "summary", "name": "openat", "count": OPENS, "errors": OPENS, "pod": "loud"}));

    std::fs::write(lab.file("go"), "").unwrap();
    stalled.signal(Signal::SIGINT);
    let outcome = stalled.finish().fails(0, "snooping on");
    let events = outcome.json_lines();
    let lost: u64 =
        all(&events, json!({"kind": "lost", "pod": "loud"})).iter().map(|it| it["count"].as_u64().unwrap()).sum();
    let number = |event: &&Value| event["path"].as_str().unwrap()["/numbered/".len()..].parse::<u64>().unwrap();
    let numbers = Vec::from_iter(all(&events, json!({"kind": "file"})).iter().map(number));
    // The emulated node makes its calls too slowly to overrun the buffers.
    assert!((lost > 0 || is_emulated()) && outcome.stderr.contains("lost") == (lost > 0), "{}", outcome.stderr);
    assert!(numbers.is_sorted_by(|one, next| one < next));
    assert_eq!(numbers.len() as u64 + lost, OPENS);
}

#[test]
fn a_workloads_new_pod_is_seen_from_its_start_or_the_late_start_is_said() {
    let lab = Lab::shared();
    let labels = json!({"app": "web"});
    let container = json!({"name": "app", "image": BUSYBOX, "command": ["sh", "-c", "cat /first; exec sleep 100000"]});
    // The init container gives the command time to connect on any machine.
    let wait = json!({"name": "wait", "image": BUSYBOX, "command": ["sleep", "2"]});
    let spec = json!({"nodeName": node(), "terminationGracePeriodSeconds": 1, "containers": [container], "initContainers": [wait]});
    lab.ready_for_pods();
    lab.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}}));
    lab.kubectl("rollout status deploy/web").ok();
    let old = lab.get("pods", ".items[0].metadata.name");
    let running = snoop(&lab, "-l app=web -e file,signal,exit --failed");
    lab.kubectl("rollout restart deploy/web").ok();
    let running = running.until("/first").until(&format!("/{old} is gone"));

    pod(&lab, "adopted", json!({}));
    lab.kubectl("label pod adopted app=web --overwrite").ok();
    let running = running.until(&format!("late start on pod {}/adopted: what app did", lab.namespace));
    let events = stop(running);
    assert_ne!(all(&events, json!({"path": "/first"})).last().unwrap()["pod"], old);
    one(&events, json!({"kind": "exit", "pod": old, "container": "app", "signal": "SIGKILL"}));
    one(
        &events,
        json!({"kind": "signal", "pod": old, "container": "app", "signal": "SIGTERM", "sender": {"command": nodescope_tests::runtime()}}),
    );
}

#[test]
fn a_pod_that_has_ended_or_never_starts_is_an_error_and_not_an_empty_answer() {
    let lab = Lab::shared();
    lab.create_pod(
        "done",
        BUSYBOX,
        json!({"command": ["true"]}),
        json!({"nodeName": node(), "restartPolicy": "Never"}),
    );
    wait_until("the pod to end", || lab.get("pod/done", ".status.phase") == "Succeeded");
    wait_until("its cgroup to go", || lab.nodescope("snoop done").run().status != 0);
    lab.nodescope("snoop done").fails(2, "it had ended");
    lab.create_pod("nowhere", BUSYBOX, json!({}), json!({"nodeName": null, "nodeSelector": {"no": "such"}}));
    lab.nodescope("snoop nowhere").fails(2, "has no node yet");
}

#[test]
fn a_pod_that_does_not_exist_yet_is_waited_for_and_the_runtime_says_why_it_cannot_start() {
    let lab = Lab::shared();
    lab.nodescope("snoop -l app=next").fails(2, "no running pod matches");
    let running = lab.nodescope("snoop -l app=next --wait -o json").spawn().until("waiting for a pod");
    let spec =
        json!({"nodeName": node(), "initContainers": [{"name": "wait", "image": BUSYBOX, "command": ["sleep", "2"]}]});
    lab.create_pod("next", BUSYBOX, json!({"command": ["nope"]}), spec);
    let running = running.until("container app could not start: ").until("not found in $PATH");
    // crun and runc 1.4 kill the process that they have prepared. The default lab's runc 1.1 sends it nothing.
    let signals = stop(running);
    let signals = all(&signals, json!({"kind": "signal", "container": "app"}));
    let killer = std::env::var("LAB_RUNTIME").ok();
    let is_expected = |it: &&serde_json::Value| {
        killer.as_ref().is_some_and(|name| it["signal"] == "SIGKILL" && it["sender"]["command"] == *name)
    };
    assert!(signals.iter().all(is_expected), "{signals:?}");
}
