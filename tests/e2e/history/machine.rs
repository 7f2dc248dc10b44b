//! A clock that is stepped, and a loss of power. Only node9 has a kernel of its own to do that to.

use jiff::SignedDuration;
use nodescope_tests::{BUSYBOX, Lab, json::all, wait_until};
use serde_json::{Value, json};

use super::{history_when, items, recorded_until, says, time};

/// Kills a child of the pod's main process, which the history then has under this command.
fn kill_child(lab: &Lab, command: &str) {
    let script =
        format!("cp /bin/busybox /tmp/{command}; (exec -a sleep /tmp/{command} 1000) & sleep 3; kill $!; wait");
    lab.kubectl("exec web -- sh -c").arg(script).ok();
}

fn killed(history: &Value) -> Vec<&str> {
    let kills = all(items(history), json!({"kind": "kill", "signal": "SIGTERM"}));
    kills.into_iter().filter_map(|kill| kill["command"].as_str()).collect()
}

#[test]
#[ignore = "needs node9"]
fn the_order_survives_a_clock_that_is_stepped_and_a_loss_of_power() {
    let lab = Lab::exclusive();
    let on_node = |script: &str| lab.on_node(9, script);
    lab.create_pod("web", BUSYBOX, json!({}), json!({"nodeName": "node9"}));
    lab.ready("web");
    // containerd does not sync an image that it has just unpacked, and the reset must not take the agent's.
    on_node("sync").ok();
    history_when(&lab, "web", "the kernel programs", |it| {
        it["coverage"].as_array().unwrap().last().is_some_and(|span| span["kernelEvents"] == true)
    });
    kill_child(&lab, "first");

    // A step ends a segment.
    let step_clock = |by: &str| {
        let segments = || on_node("ls /var/lib/nodescope/history").ok();
        let before = segments();
        on_node(&format!("date -s '{by}'")).ok();
        wait_until("the recorder to notice", || segments() != before);
    };
    step_clock("+1 hour");
    kill_child(&lab, "second");
    step_clock("-1 hour");
    kill_child(&lab, "third");
    let has_all = |history: &Value| killed(history).len() == 3;
    let before = history_when(&lab, "web --no-fold", "all three kills", has_all);
    assert_eq!(killed(&before), ["first", "second", "third"]);
    let kinds = items(&before).iter().map(|item| item["kind"].as_str().unwrap()).skip_while(|kind| *kind != "start");
    let order = Vec::from_iter(kinds.filter(|kind| ["kill", "clock"].contains(kind)));
    assert_eq!(order, ["kill", "clock", "kill", "clock", "kill"], "{}", before["items"]);

    let boot = || String::from_utf8(on_node("cat /proc/sys/kernel/random/boot_id").run().stdout).unwrap();
    let first_boot = boot();
    let last = history_when(&lab, "web", "another sample", |it| recorded_until(it) > recorded_until(&before));
    // This resets the machine at once, and syncs nothing.
    on_node("systemd-run --on-active=1 --timer-property=AccuracySec=1ms sh -c 'echo b >/proc/sysrq-trigger'").ok();
    wait_until("the machine to be back", || ![first_boot.as_str(), ""].contains(&boot().as_str()));
    let after = history_when(&lab, "web --no-fold", "the gap", |it| says(it, "the node was down"));
    assert_eq!(killed(&after), ["first", "second", "third"]);
    let gap = items(&after).iter().find(|item| item.to_string().contains("the node was down")).unwrap();
    assert!(time(&gap["time"]) >= recorded_until(&last) - SignedDuration::from_secs(10), "{gap}");
    assert!(!says(&after, "damaged"), "{}", after["items"]);
}
