//! Containers at their limits, which nodescope's own processes must never take them over.

use std::io::Write;

use nodescope_tests::{BUSYBOX, Lab, chosen_node, chosen_node_name, wait_for, wait_until};
use serde_json::{Value, json};

/// Starts the pod `app` on the chosen node, and returns its container's id.
fn start(lab: &Lab, container: Value, mut spec: Value) -> String {
    spec["nodeName"] = chosen_node_name().into();
    lab.create_pod("app", BUSYBOX, container, spec);
    wait_for("the container", || {
        let id = lab.get("pod/app", ".status.containerStatuses[0].containerID");
        id.strip_prefix("containerd://").map(String::from)
    })
}

/// A script on the node, in which `file NAME...` gives the path of the container's cgroup file, on cgroup v1 or v2.
fn with_cgroup(lab: &Lab, id: &str, script: &str) -> String {
    let file = format!("file() {{ for name; do find /sys/fs/cgroup -path \"*{id}*/$name\" 2>&-; done | head -n 1; }}");
    lab.on_node(chosen_node(), &format!("{file}; {script}")).ok()
}

fn anonymous_bytes(lab: &Lab, id: &str) -> u64 {
    with_cgroup(lab, id, "awk '/^(rss|anon) / {print $2}' $(file memory.stat)").parse().unwrap()
}

#[test]
fn a_copy_and_why_take_nothing_from_a_container_at_its_memory_and_pid_limits() {
    let lab = Lab::shared();
    let fill =
        "dd if=/dev/urandom of=/tmp/dump bs=64k count=128 conv=fsync; dd if=/dev/zero bs=63500k count=1 | sleep 9999";
    let container = json!({
        "command": ["sh", "-c", fill],
        "resources": {"limits": {"memory": "64Mi"}},
        // The kubelet must not run this probe, since that too would get the application killed.
        "readinessProbe": {"exec": {"command": ["true"]}, "initialDelaySeconds": 9999},
    });
    let id = start(&lab, container, json!({}));
    wait_until("the memory to fill", || anonymous_bytes(&lab, &id) > 63500 << 10);
    with_cgroup(&lab, &id, "cat $(file pids.current) >$(file pids.max)");
    let state =
        "cat $(file pids.current) $(file pids.events); grep 'oom_kill ' $(file memory.oom_control memory.events)";
    let before = with_cgroup(&lab, &id, state);

    lab.script("nodescope cp app:/tmp/dump dump && nodescope cp dump app:/tmp/again").ok();
    assert_eq!(lab.file("dump").metadata().unwrap().len(), 8 << 20);
    let probed = lab.nodescope("probe app").fails(1, "").text();
    assert!(probed.contains("no room for another command: only"), "{probed}");
    lab.nodescope("why app").run();
    assert_eq!(with_cgroup(&lab, &id, state), before);
}

#[test]
fn a_probe_that_needs_more_than_is_free_does_not_get_the_application_killed() {
    let lab = Lab::shared();
    let hungry = ["dd", "if=/dev/zero", "of=/dev/null", "bs=50M", "count=1"];
    let container = json!({
        "command": ["sh", "-c", "dd if=/dev/zero bs=40M count=1 | sleep 9999"],
        "resources": {"limits": {"memory": "64Mi"}},
        "readinessProbe": {"exec": {"command": hungry}, "initialDelaySeconds": 9999, "timeoutSeconds": 60},
    });
    let id = start(&lab, container, json!({}));
    wait_until("the memory to fill", || anonymous_bytes(&lab, &id) > 40 << 20);
    lab.nodescope("probe app").ok();
    assert!(anonymous_bytes(&lab, &id) > 40 << 20);
    assert_eq!(with_cgroup(&lab, &id, "grep 'oom_kill ' $(file memory.oom_control memory.events)"), "oom_kill 0");
}

#[test]
fn only_the_users_command_is_in_the_containers_cgroup_and_ours_have_bounds_and_its_device_rules() {
    let lab = Lab::shared();
    let container = json!({
        "resources": {"limits": {"memory": "400Mi"}},
        "volumeMounts": [{"name": "memory", "mountPath": "/memory"}],
    });
    let id = start(&lab, container, json!({"volumes": [{"name": "memory", "emptyDir": {"medium": "Memory"}}]}));
    lab.ready("app");
    let mut running = lab.nodescope("shell app -- sh -c 'echo ready; read line'").spawn().until("ready");
    let members = with_cgroup(
        &lab,
        &id,
        "cd $(dirname $(file pids.max)); for pid in $(<cgroup.procs); do cat /proc/$pid/comm; done",
    );
    assert_eq!(members, "sleep\nsh");
    let bounds = "launcher=$(ps -o ppid= -p $(tail -n 1 $(dirname $(file pids.max))/cgroup.procs)); \
        cd /sys/fs/cgroup; own=$(grep -om1 'nodescope-session-.*' /proc/$((launcher))/cgroup); \
        cat $own/{pids,memory}.max pids/$own/pids.max memory/$own/memory.limit_in_bytes 2>&- || true";
    assert_eq!(with_cgroup(&lab, &id, bounds), format!("128\n{}", 128 << 20));
    running.stdin.take().unwrap().write_all(b"\n").unwrap();
    running.finish().ok();

    // No driver has this number, so without the container's rules the error would be "No such device".
    lab.kubectl("exec app -- mknod /dev/forbidden c 63 0").ok();
    lab.nodescope("cp - app:/dev/forbidden").fails(2, "Operation not permitted");
    // More than the session's own bound, and within the container's.
    lab.script("head -c 140M /dev/zero | nodescope cp - app:/memory/file").ok();
}
