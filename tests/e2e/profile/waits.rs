//! `profile --off-cpu`.

use nodescope_tests::{Lab, subject};
use serde_json::{Value, json};

use super::{Folded, report, start};

/// How many threads waited for this reason, on average.
fn threads(profile: &Value, reason: &str) -> f64 {
    let samples = profile["reasons"].as_array().unwrap().iter().find(|it| it["reason"] == reason);
    let ticks = profile["frequency"].as_f64().unwrap() * profile["durationMilliseconds"].as_f64().unwrap() / 1000.0;
    samples.map_or(0.0, |it| it["samples"].as_f64().unwrap() / ticks)
}

#[test]
fn threads_that_never_wake_are_counted_with_whole_stacks_and_are_not_disturbed() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c-plain waits /www/healthz");
    crate::stacks::until_all_wait(&lab, "app");
    // Of 13 threads, each has a thirteenth.
    let folded = Folded::of(&lab, "app --off-cpu");
    folded.expect(&[";lock_both;", "[lock or condition]"], 15..=15);
    folded.expect(&[";lock_file;", "[lock or condition]"], 7..=7);
    folded.expect(&[";read_forever;", "[pipe]"], 7..=7);
    folded.expect(&[";read_forever;", "[network]"], 7..=7);
    folded.expect(&[";poll_forever;", "[poll]"], 7..=7);
    folded.expect(&[";nap;", "[sleep]"], 46..=46);
    folded.expect(&[";_start;", ";main;wait_in_every_way;", "[child]"], 7..=7);
    assert_eq!(folded.samples(|stack| stack.contains("[cut]")), 0);
    assert_eq!(lab.kubectl("logs app").ok(), "started");
}

#[test]
fn short_waits_for_a_lock_a_timer_and_a_disk_are_told_apart() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c turns /data/file");
    let folded = Folded::of(&lab, "app --off-cpu");
    folded.expect(&[";contend;", "pthread_mutex_lock;", "[lock or condition]"], 12..=30);
    folded.expect(&[";doze;", "[sleep]"], 5..=30);
    assert!(
        folded.samples(|stack| stack.contains(";sync_forever;fsync;") && stack.ends_with("[disk]")) > 0,
        "{folded:#?}"
    );
    assert_eq!(folded.samples(|stack| stack.contains(";doze;") && stack.ends_with("[lock or condition]")), 0);
}

#[test]
fn throttling_and_the_run_queue_are_told_apart() {
    let lab = Lab::unloaded();
    subject::start(&lab, "limited", "/subjects/c spin", json!({"resources": {"limits": {"cpu": "100m"}}}));
    let profile = report(&lab, "limited --off-cpu");
    assert!((0.7..=1.0).contains(&threads(&profile, "throttled")), "{profile:#}");

    // With no limit, and three of them on one CPU.
    let unlimited = json!({"resources": null});
    for pod in ["one", "two", "three"] {
        subject::start(&lab, pod, "/subjects/c spin", unlimited.clone());
        lab.on_node(nodescope_tests::chosen_node(), &format!("taskset -p 1 {}", subject::pid(&lab, pod))).ok();
    }
    let profile = report(&lab, "one --off-cpu");
    assert!(
        (0.5..=1.0).contains(&threads(&profile, "run-queue")) && threads(&profile, "throttled") == 0.0,
        "{profile:#}"
    );
}
