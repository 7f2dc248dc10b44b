//! What `profile` samples, for whom, and how it ends.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use nodescope_tests::{DISTROLESS, Lab, chosen_node, subject, wait_until};
use serde_json::{Value, json};

use super::{Folded, report, start};

fn values(profile: &Value, key: &str) -> BTreeSet<String> {
    profile["programs"].as_array().unwrap().iter().filter_map(|it| it[key].as_str().map(Into::into)).collect()
}

#[test]
fn programs_that_live_for_milliseconds_have_their_names() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c brief");
    // Emulation slows the start of a program far more than its loop.
    let least = if nodescope_tests::is_emulated() { 4 } else { 20 };
    Folded::of(&lab, "app").expect(&["c;_start;", ";main;work;"], least..=100);
}

#[test]
fn a_workloads_pods_are_merged_a_nodes_are_apart_and_a_container_or_a_process_stands_alone() {
    let lab = Lab::shared();
    let limits = json!({"resources": {"requests": {"cpu": "50m"}, "limits": {"cpu": "100m"}}});
    let mut spec = subject::pod_spec(&lab, "/subjects/c spin", limits.clone());
    let mut side = subject::pod_spec(&lab, "/subjects/cpp", limits)["containers"][0].take();
    side["name"] = "side".into();
    spec["containers"].as_array_mut().unwrap().push(side);
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    lab.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}));
    lab.kubectl("rollout status deploy/web").ok();
    let pods = BTreeSet::from_iter(lab.get("pods", ".items[*].metadata.name").split(' ').map(String::from));
    let pod = pods.first().unwrap();

    let both = report(&lab, "deploy/web");
    assert_eq!((values(&both, "pod"), values(&both, "container").len()), (pods.clone(), 2));
    let side = report(&lab, "deploy/web -c side");
    assert_eq!(values(&side, "command"), ["cpp".to_owned()].into());
    assert!(!side.to_string().contains("/subjects/c\""), "{side:#}");
    let node = format!("node/node{}", chosen_node());
    let whole = Folded::of(&lab, &node);
    for pod in &pods {
        assert!(
            whole.samples(|stack| stack.starts_with(&format!("{}/{pod};c;_start;", lab.namespace))) > 0,
            "{whole:#?}"
        );
    }
    let one = report(&lab, &format!("{node} --pid {}", subject::pid(&lab, pod)));
    assert_eq!((values(&one, "pod"), values(&one, "command")), ([pod.clone()].into(), ["c".to_owned()].into()));

    let user = lab.user_with(&["inspect"]);
    lab.nodescope(&format!("profile {node} {user}")).fails(2, "you lack \"inspect\"");
    lab.nodescope(&format!("profile {pod} --pid 1 {user}")).fails(2, "it has no process 1");
    lab.nodescope("profile deploy/web --pid 1").fails(2, "--pid needs one pod or one node");
    lab.nodescope(&format!("profile {pod} -c absent")).fails(2, "absent");
}

#[test]
fn ctrl_c_and_a_pod_that_ends_both_give_what_was_sampled_and_an_idle_pod_says_so() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c spin");
    let endless = || lab.nodescope("profile app --duration 0 -F 999 -w -").spawn().until("sampling");
    let [interrupted, outlived] = [endless(), endless()];
    // While this one runs, so do they.
    Folded::of(&lab, "app");
    interrupted.signal(Signal::SIGINT);
    lab.kubectl("delete pod app").ok();
    for outcome in [interrupted.finish(), outlived.finish()] {
        Folded::parse(&outcome.ok()).expect(&[";work;heavy"], 35..=65);
    }
    lab.create_pod("idle", DISTROLESS, json!({}), json!({}));
    lab.ready("idle");
    let idle = lab.nodescope("profile idle --duration 500ms -w idle.svg").run();
    assert!(idle.ok().starts_with("0 samples") && idle.stderr.contains("--off-cpu"), "{idle:?}");
}

#[test]
fn a_profiler_that_falls_behind_counts_its_loss_and_one_that_dies_fails_only_its_call() {
    let lab = Lab::exclusive();
    let node = chosen_node();
    subject::start(&lab, "app", "/subjects/c spin", json!({"resources": {"limits": {"cpu": "1"}}}));
    let profiler = || lab.on_node(node, "pgrep -x nodescope-prof").ok();
    let endless = || lab.nodescope("profile app --duration 0 -F 999 -o json").spawn().until("sampling");
    let cpu_ticks = || -> u64 {
        lab.on_node(node, &format!("cut -d' ' -f14 /proc/{}/stat", subject::pid(&lab, "app"))).ok().parse().unwrap()
    };

    let behind = endless();
    let stalled = profiler();
    lab.on_node(node, &format!("kill -STOP {stalled}")).ok();
    let before = cpu_ticks();
    // A thousand samples are more than the rings hold.
    wait_until("a second of CPU time", || cpu_ticks() > before + 100);
    lab.on_node(node, &format!("kill -CONT {stalled}")).ok();
    behind.signal(Signal::SIGINT);
    let outcome = behind.finish();
    let profile: Value = serde_json::from_str(&outcome.ok()).unwrap();
    assert!(profile["lost"].as_u64().unwrap() > 300 && outcome.stderr.contains("samples were lost"), "{profile:#}");

    let leftovers =
        "! pgrep -x nodescope-prof && ! find /sys/fs/cgroup -maxdepth 2 -name 'nodescope-session-*' | grep -q .";
    wait_until("the profiler to go", || lab.on_node(node, leftovers).succeeds());
    let crashed = endless();
    lab.on_node(node, &format!("kill -KILL {}", profiler())).ok();
    crashed.finish().fails(2, "the profiler has failed: signal: 9");
    drop(endless());
    wait_until("the profiler of a killed client to go", || lab.on_node(node, leftovers).succeeds());
}

#[test]
fn a_program_whose_headers_lie_is_sampled_with_no_names() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c-damaged spin");
    let profile = report(&lab, "app");
    assert!(profile["items"][0]["name"].as_str().unwrap().starts_with("c-damaged+0x"), "{profile:#}");
    assert_eq!(profile["cut"], 0);
}
