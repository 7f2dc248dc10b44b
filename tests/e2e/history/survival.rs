//! Crash loops, and an agent, a disk, a kernel and a kubelet that fail.

use jiff::{SignedDuration, Timestamp};
use nodescope_tests::{
    AGENT_IMAGE, AGENT_PROCESS, BUSYBOX, Lab, Undo, chosen_node, chosen_node_name,
    json::{all, one},
    wait_until,
};
use serde_json::{Value, json};

use super::{history_when, history_with, items, points, recorded_until, says, time};

const FOLDER: &str = "/mnt/history";

/// Has the agents record each second. The result puts the usual ones back.
fn reinstall(lab: &Lab, flags: &str) -> Undo {
    let install = format!("install --image {AGENT_IMAGE} --allow-group developers --timeout 5m");
    let restore = Undo::by(lab.nodescope(&format!("{install} --agent-flag ''")));
    lab.nodescope(&format!("{install} --agent-flag=--history-interval=1s {flags}")).ok();
    restore
}

fn warns(history: &Value, text: &str) -> bool {
    history["warnings"].to_string().contains(text)
}

#[test]
fn a_second_crash_leaves_its_last_calls_which_outlive_a_hung_disk_a_full_one_and_a_kill() {
    let lab = Lab::exclusive();
    let on_node = |script: &str| lab.on_node(chosen_node(), script);
    // Opening a pipe that has no writer blocks, as a dead disk does.
    on_node(&format!("mkdir -p {FOLDER} && mount -t tmpfs -o size=4m none {FOLDER} && mkfifo {FOLDER}/journal")).ok();
    let _unmount = Undo::by(on_node(&format!("umount -l {FOLDER}")));
    let _restore = reinstall(&lab, &format!("--agent-flag=--history-folder={FOLDER}"));
    let node = format!("node/node{}", chosen_node());
    history_when(&lab, &node, "the kernel programs", |it| it["coverage"].to_string().contains("\"kernelEvents\":true"));

    let script = "cat /etc/billing/licence.key /keys/$KEY 2>&-; nc 127.0.0.1 5432; exit 3";
    let container = json!({"command": ["sh", "-c", script], "env": [{"name": "KEY", "value": "Zq8xK2mPw9Lr7"}]});
    lab.create_pod("billing", BUSYBOX, container, json!({"nodeName": chosen_node_name()}));
    let crash_with_calls = |history: &Value| items(history).iter().find(|item| item["lastCalls"].is_array()).cloned();
    let history = history_when(&lab, "billing --no-fold", "last calls", |it| crash_with_calls(it).is_some());
    let crash = crash_with_calls(&history).unwrap();
    let calls = crash["lastCalls"].as_array().unwrap();
    one(calls, json!({"command": "cat", "target": "/etc/billing/licence.key", "error": "ENOENT"}));
    one(calls, json!({"target": "/keys/(masked)"}));
    one(calls, json!({"call": "connect", "target": "127.0.0.1:5432", "error": "ECONNREFUSED"}));
    assert_eq!(all(items(&history), json!({"kind": "exit", "status": 3}))[1], &crash);
    lab.kubectl("delete pod billing").ok();
    wait_until("the hooks to go", || !lab.has_syscall_hooks(chosen_node()));

    history_when(&lab, "billing", "the warning", |it| warns(it, "its disk does not answer"));
    on_node(&format!(": >{FOLDER}/journal")).ok();
    history_when(&lab, "billing", "the disk", |it| !warns(it, "only in memory"));
    assert_eq!(on_node(&format!("stat -c %a {FOLDER}/journal")).ok(), "600");

    on_node(&format!("head -c 3600k /dev/zero >{FOLDER}/other")).ok();
    history_when(&lab, "billing", "the warning", |it| warns(it, "less than 16% of its disk is free"));
    let (size, filled) = (on_node(&format!("stat -c %s {FOLDER}/journal")).ok(), Timestamp::now());
    history_when(&lab, &node, "more samples", |it| recorded_until(it) > filled + SignedDuration::from_secs(2));
    assert_eq!(on_node(&format!("stat -c %s {FOLDER}/journal && rm {FOLDER}/other")).ok(), size);
    let before = history_when(&lab, &node, "the disk", |it| !warns(it, "only in memory"));

    on_node(&format!("kill -KILL {AGENT_PROCESS}")).ok();
    let after = history_when(&lab, "billing --no-fold", "the gap", |it| says(it, "the agent was not running"));
    assert!(items(&after).contains(&crash));
    let gap = all(items(&after), json!({"kind": "gap"})).into_iter().rfind(|gap| gap.to_string().contains("agent was"));
    assert!(time(&gap.unwrap()["time"]) >= recorded_until(&before) - SignedDuration::from_secs(2));

    wait_until("the segment", || on_node(&format!("ls {FOLDER}/*.segment")).succeeds());
    on_node(&format!("shred -n 1 --exact {FOLDER}/*.segment")).ok();
    history_when(&lab, &node, "the damage", |it| says(it, "its stored data is damaged"));

    lab.nodescope("uninstall --purge --timeout 3m").ok();
    assert_eq!(on_node(&format!("ls -A {FOLDER}")).ok(), "");
}

#[test]
fn with_no_kernel_programs_and_a_read_only_disk_there_are_still_samples_ends_oom_kills_and_the_daemons_health() {
    let lab = Lab::exclusive();
    let on_node = |script: &str| lab.on_node(chosen_node(), script);
    // A real lockdown cannot be lifted again.
    on_node("cd /sys/kernel && mount -t tmpfs none security && echo '[confidentiality]' >security/lockdown").ok();
    let lifted = Undo::by(on_node("umount /sys/kernel/security"));
    // An error makes the filesystem read-only, and leaves the flags of its mounts as they are.
    on_node(&format!(
        "mkdir -p /mnt/disk {FOLDER} && mount -t tmpfs none /mnt/disk && mount --bind /mnt/disk {FOLDER}"
    ))
    .ok();
    on_node("mount -o remount,ro /mnt/disk").ok();
    let unmount = Undo::by(on_node(&format!("umount -l {FOLDER} /mnt/disk")));
    let restore = reinstall(&lab, &format!("--agent-flag=--history-folder={FOLDER}"));
    // The usual agents must not start under the lockdown.
    let _in_order = (lifted, restore, unmount);

    let container = json!({"resources": {"limits": {"memory": "32Mi"}}});
    lab.create_pod("web", BUSYBOX, container, json!({"nodeName": chosen_node_name()}));
    lab.ready("web");
    let has_samples = |it: &Value| points(it, json!({"container": "app", "metric": "memoryBytes"})).len() > 1;
    assert!(warns(&history_when(&lab, "web", "samples", has_samples), "the kernel is in lockdown"));
    lab.kubectl("exec web -- tail /dev/zero").run();
    let history = history_when(&lab, "web", "the kill", |it| says(it, "OOM"));
    assert_eq!(history["coverage"].as_array().unwrap().last().unwrap()["kernelEvents"], false);
    history_when(&lab, "web", "the warning", |it| warns(it, "Read-only file system"));
    on_node("mount -o remount,rw /mnt/disk").ok();
    wait_until("the journal", || on_node(&format!("test -s {FOLDER}/journal")).succeeds());

    for (daemon, kind) in [("kubelet", "kubelet"), ("containerd", "runtime")] {
        let _frozen = lab.freeze(chosen_node(), daemon);
        let history = history_with(&lab, "web", json!({"kind": kind, "ongoing": true}));
        assert!(says(&history, "did not answer"), "{history}");
    }
    on_node("kill -KILL $(pgrep -ox containerd)").ok();
    history_with(&lab, "web", json!({"kind": "runtime", "summary": "containerd restarted"}));
    // The kubelet keeps a container that was killed. One whose pod is deleted may be gone before the next sample.
    let id = lab.get("pod/web", ".status.containerStatuses[0].containerID").replace("containerd://", "");
    let kill = format!("kill -KILL $(ctr -n k8s.io task ls | awk '/^{id}/ {{print $2}}')");
    wait_until("the runtime to list it", || on_node(&kill).succeeds());
    // The runtime calls this end OOMKilled.
    history_with(&lab, "web", json!({"kind": "exit", "pid": null, "status": 137}));
}
