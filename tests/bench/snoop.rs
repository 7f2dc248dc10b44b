//! `snoop` beside strace and opensnoop, and what it costs a target, a bystander and the agent.

use std::{
    fs,
    io::{BufRead, BufReader},
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use nodescope_tests::{Lab, Running, actor, number_from_env, wait_until};
use serde_json::json;

use crate::measure::{act, agent_with_maps_mib, median, milliseconds, row};

/// Each is a read and a write of one byte.
const COPIES: u32 = 2_000_000;
const ROUNDS: usize = 7;
const OPEN_SECONDS: u64 = 3;
/// opensnoop sees the whole kernel, so it is limited to a user that only the target has.
const USER: u32 = 61_234;

fn nanoseconds_per_call(lab: &Lab, pod: &str) -> f64 {
    act(lab, pod, &format!("copy {COPIES}")) * 1e9 / f64::from(2 * COPIES)
}

fn start(lab: &Lab, arguments: &str, file: &str) -> Running {
    lab.script(&format!("exec nodescope snoop {arguments} -o json >{file}")).spawn().until("snooping on")
}

fn start_opensnoop(lab: &Lab, file: &str) -> Running {
    let script = format!("mount -t tracefs none /sys/kernel/tracing && exec /usr/sbin/opensnoop -u {USER} >{file}");
    let running = lab.command("unshare", "--mount sh -c").arg(script).spawn();
    // Its heading stays in its buffer.
    thread::sleep(Duration::from_secs(2));
    running
}

/// Returns once the programs are detached.
fn stop(lab: &Lab, running: Running) {
    running.signal(Signal::SIGINT);
    running.finish().ok();
    wait_until("the programs to go", || !lab.has_syscall_hooks(1));
}

/// A pod's time for each call with this snoop running, and its time just before, as medians.
fn beside(lab: &Lab, pod: &str, arguments: &str) -> (f64, f64) {
    let round = |_| {
        let alone = nanoseconds_per_call(lab, pod);
        let running = start(lab, arguments, "/dev/null");
        let watched = nanoseconds_per_call(lab, pod);
        stop(lab, running);
        (watched, alone)
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    (median(rounds.iter().map(|round| round.0)), median(rounds.iter().map(|round| round.1)))
}

fn slowdowns(lab: &Lab) {
    let untouched = median((0..ROUNDS).map(|_| nanoseconds_per_call(lab, "bystander")));
    let few = COPIES / 40;
    let strace = format!("strace -f -o /dev/null {}/actor copy {few}", actor::FOLDER);
    let traced =
        median((0..3).map(|_| lab.on_node(1, &strace).ok().parse::<f64>().unwrap() * 1e9 / f64::from(2 * few)));
    let peer = format!("`strace -f` {:.0} times slower", traced / untouched);
    for (what, flags) in [("`-e syscall`", "-e syscall"), ("`--summary`", "--summary")] {
        let (watched, alone) = beside(lab, "target", &format!("target {flags}"));
        let ours = format!("{:.1} times slower: {alone:.0} to {watched:.0} ns a call", watched / alone);
        row(
            &format!("A syscall-bound target under {what}"),
            &ours,
            &peer,
            traced / untouched / (watched / alone),
            Some(10.0),
        );
    }
    for (what, flags) in [
        ("the default kinds", ""),
        ("`-e syscall`", "-e syscall"),
        ("`-e exec,tcp`", "-e exec,tcp"),
        ("`-e exit,signal,drop`", "-e exit,signal,drop"),
    ] {
        let (watched, alone) = beside(lab, "bystander", &format!("target {flags}"));
        row(
            &format!("A syscall-bound bystander, with {what}"),
            &format!("{watched:.0} ns a call"),
            &format!("alone {alone:.0} ns"),
            alone / watched,
            Some(0.91),
        );
    }
    let median_with = |running: Running| {
        let time = median((0..ROUNDS).map(|_| nanoseconds_per_call(lab, "bystander")));
        stop(lab, running);
        time
    };
    let ours = median_with(start(lab, "target -e file", "/dev/null"));
    let theirs = median_with(start_opensnoop(lab, "/dev/null"));
    row(
        "The same, with `-e file`",
        &format!("{ours:.0} ns a call"),
        &format!("with opensnoop {theirs:.0} ns"),
        theirs / ours,
        None,
    );
    let after = median((0..ROUNDS).map(|_| nanoseconds_per_call(lab, "bystander")));
    row(
        "The same, afterwards",
        &format!("{after:.0} ns a call"),
        &format!("before {untouched:.0} ns"),
        untouched / after,
        None,
    );
}

fn numbered_lines(file: &str) -> u64 {
    let lines = BufReader::new(fs::File::open(file).unwrap()).lines();
    lines.filter(|line| line.as_ref().unwrap().contains("/numbered/")).count() as u64
}

/// The highest rate of opens at which every one reaches the file that `watch` has written.
fn lossless_rate(lab: &Lab, file: &str, watch: impl Fn() -> Running) -> f64 {
    let mut best = 0.0;
    for rate in [25_000, 50_000, 100_000, 150_000, 200_000, 250_000, 300_000, 400_000, 500_000] {
        let running = watch();
        let count = rate * OPEN_SECONDS;
        let seconds = act(lab, "target", &format!("open {count} {rate}"));
        // opensnoop does not read what is left when it is stopped.
        thread::sleep(Duration::from_millis(500));
        stop(lab, running);
        if numbered_lines(file) != count {
            break;
        }
        best = count as f64 / seconds;
    }
    best
}

fn rates(lab: &Lab) {
    let file = format!("/dev/shm/{}", lab.namespace);
    let ours = lossless_rate(lab, &file, || start(lab, "target -e file", &file));
    let theirs = lossless_rate(lab, &file, || start_opensnoop(lab, &file));
    fs::remove_file(file).unwrap();
    row(
        "Lossless `file` events, as JSON",
        &format!("{ours:.0}/s"),
        &format!("opensnoop {theirs:.0}/s"),
        ours / theirs,
        Some(1.0),
    );
    row("The same", &format!("{ours:.0}/s"), "the target, 100000/s", ours / 100_000.0, Some(1.0));
}

fn first_event(lab: &Lab) {
    let busy = json!({"command": ["sh", "-c", "while :; do /actors/actor open 12000 200; done"]});
    actor::create_pod(lab, "busy", busy, json!({}));
    lab.ready("busy");
    let once = |_| {
        let began = Instant::now();
        let running = lab.nodescope("snoop busy").spawn();
        while !running.stdout().contains("/numbered/") {
            thread::sleep(Duration::from_millis(2));
        }
        let seconds = began.elapsed().as_secs_f64();
        stop(lab, running);
        seconds
    };
    let seconds = median((0..ROUNDS).map(once));
    row("From the command to the first event", &milliseconds(seconds), "the target, 500 ms", 0.5 / seconds, Some(1.0));
    lab.kubectl("delete pod busy").ok();
}

pub fn run_memory(lab: &Lab) {
    let minutes = number_from_env("LAB_CHURN_MINUTES", 10);
    let script = "n=0; while :; do n=$((n+1)); ROUND=value-$n-x sh -c '/actors/actor open 2; /actors/actor tcp' >/dev/null; usleep 2000; done";
    actor::create_pod(lab, "churn", json!({"command": ["sh", "-c", script]}), json!({}));
    lab.ready("churn");
    let running = lab
        .script(r#"exec nodescope snoop node/node1 -o json > >(grep -c '"kind":"exec"')"#)
        .spawn()
        .until("snooping on");
    let mut samples = Vec::new();
    for round in 0..minutes * 6 {
        lab.kubectl(&format!("run short-{round} --image {} --restart Never --overrides", nodescope_tests::BUSYBOX))
            .arg(r#"{"spec":{"nodeName":"node1"}}"#)
            .ok();
        thread::sleep(Duration::from_secs(10));
        lab.kubectl(&format!("delete pod short-{round} --wait=false")).ok();
        samples.push(agent_with_maps_mib(lab));
    }
    running.signal(Signal::SIGINT);
    let execs = running.finish().ok();
    let most = samples.iter().copied().fold(0.0, f64::max);
    let ours = format!(
        "{:.1} MiB after a minute, {:.1} at the end, {most:.1} at most",
        samples[5],
        samples[samples.len() - 1]
    );
    row(
        &format!("The agent and its maps, through {minutes} minutes and {execs} execs"),
        &ours,
        "the target, 64 MiB",
        64.0 / most,
        Some(1.0),
    );
}

pub fn run(lab: &Lab) {
    actor::create_pod(lab, "target", json!({"securityContext": {"runAsUser": USER}}), json!({}));
    actor::create_pod(lab, "bystander", json!({}), json!({}));
    lab.ready("target");
    lab.ready("bystander");
    first_event(lab);
    slowdowns(lab);
    rates(lab);
}
