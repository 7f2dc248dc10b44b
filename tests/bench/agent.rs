//! The agent's own use: idle, with all its sessions taken by stalled clients, and afterwards.

use std::{io, thread, time::Duration};

use nodescope_tests::{AGENT_PROCESS, BUSYBOX, Lab, Running, wait_until};
use serde_json::json;

use crate::measure::{agent_with_maps_mib, row};

const IDLE_TARGET_MIB: f64 = 32.0;
/// The defaults of the agent and of its manifest.
const SESSIONS: usize = 128;
const LIMIT_MIB: f64 = 1024.0;
const WATCHED: Duration = Duration::from_secs(30);
/// Buffers fill, or are given back, within this time.
const SETTLING: Duration = Duration::from_secs(15);

fn number(lab: &Lab, script: &str) -> f64 {
    lab.on_node(1, &format!("cd /proc/{AGENT_PROCESS} && {script}")).ok().parse().unwrap()
}

/// What counts against the container's limit and cannot be reclaimed: all but the page cache.
fn charged_mib(lab: &Lab) -> f64 {
    let script = r#"own=$(sed -n 's/.*:memory:/memory/p' cgroup); cd /sys/fs/cgroup/${own:-$(sed -n 's/^0:://p' cgroup)}
        echo $(($(cat memory.usage_in_bytes memory.current 2>/dev/null) $(awk '/^(in)?active_file / {print "-" $2}' memory.stat)))"#;
    number(lab, script) / f64::from(1 << 20)
}

fn at_rest(lab: &Lab, when: &str) {
    thread::sleep(SETTLING);
    let cpu_seconds = || number(lab, "awk '{sum += $1} END {print sum / 1e9}' task/*/schedstat");
    let before = cpu_seconds();
    thread::sleep(WATCHED);
    let share = (cpu_seconds() - before).max(0.0) / WATCHED.as_secs_f64() * 100.0;
    let mib = agent_with_maps_mib(lab);
    row(when, &format!("{mib:.1} MiB, {share:.3}% of a core"), "the target, 32 MiB", IDLE_TARGET_MIB / mib, Some(1.0));
}

/// Takes every session with clients that send all they can and read nothing. Two users, since one may not have all.
fn fill_all_sessions(lab: &Lab, what: &str, arguments: impl Fn(usize) -> &'static str) {
    let (_unread, pipe) = io::pipe().unwrap();
    let start = |index: usize| -> Running {
        let user = format!("--as user{} --as-group system:masters", index % 2);
        let mut run = lab.script(&format!("exec nodescope {user} {} </dev/zero", arguments(index)));
        run.command.stdout(pipe.try_clone().unwrap());
        thread::sleep(Duration::from_millis(50));
        run.spawn()
    };
    let mut clients = Vec::from_iter((0..SESSIONS).map(start));
    thread::sleep(SETTLING);
    clients.iter_mut().for_each(|client| assert!(client.is_running(), "{}", client.stderr()));
    lab.nodescope("ps node/node1").fails(2, "this node has 128 sessions, which is its limit");
    let mib = charged_mib(lab);
    row(&format!("128 stalled {what}"), &format!("{mib:.0} MiB"), "the limit, 1 GiB", LIMIT_MIB / mib, Some(1.0));
    drop(clients);
    wait_until("the sessions to end", || lab.nodescope("sessions --node node1 -o json").json()["items"] == json!([]));
}

pub fn run(lab: &Lab) {
    lab.kubectl(&format!("-n nodescope delete pod {}", lab.agent_pod(1))).ok();
    wait_until("a new agent", || lab.nodescope("ps node/node1 --no-fallback").succeeds());
    at_rest(lab, "Idle, after one call");

    let talk = "timeout 600 ping -q -i 0.02 -s 60000 127.0.0.1; sleep 1000";
    lab.create_pod("loud", BUSYBOX, json!({"command": ["sh", "-c", talk]}), json!({}));
    lab.ready("loud");
    // Not a sparse file: its holes would not be sent, and so nothing would stall.
    lab.on_node(1, "head -c 256M /dev/urandom >/tmp/large").ok();
    fill_all_sessions(lab, "shells", |_| "shell node/node1 -- cat /dev/zero");
    fill_all_sessions(lab, "downloads", |_| "cp node/node1:/tmp/large -");
    lab.on_node(1, "yes '' | head -c 100M >/tmp/blank").run();
    fill_all_sessions(lab, "logs of empty lines", |_| "logs node/node1 --file /tmp/blank");
    fill_all_sessions(lab, "captures", |_| "capture loud --no-names -B 2Mi -w -");
    fill_all_sessions(lab, "captures, compressed", |_| "capture loud --no-names -B 2Mi --compress -w -");
    fill_all_sessions(lab, "shells and the largest captures", |index| match index {
        0..3 => "capture loud --no-names -B 128Mi -w -",
        _ => "shell node/node1 -- cat /dev/zero",
    });
    lab.on_node(1, "rm /tmp/large /tmp/blank").ok();
    lab.kubectl("delete pod loud").ok();
    at_rest(lab, "Idle again");
    assert_eq!(
        lab.get(&format!("-n nodescope pod/{}", lab.agent_pod(1)), ".status.containerStatuses[0].restartCount"),
        "0"
    );
}
