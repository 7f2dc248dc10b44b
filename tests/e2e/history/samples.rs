//! The samples, and the answers for a past moment.

use nodescope_tests::{
    BUSYBOX, Lab, chosen_node, chosen_node_name,
    json::{all, one},
};
use serde_json::{Value, json};

use super::{history_when, history_with, items, points};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn throttling_that_is_over_is_still_known_and_agrees_with_the_cgroup() {
    let lab = Lab::shared();
    let spec = json!({"nodeName": chosen_node_name()});
    let container = json!({
        "env": [{"name": "KEY", "value": "Zq8xK2mPw9Lr7"}],
        "resources": {"limits": {"cpu": "20m", "memory": "64Mi"}},
    });
    lab.create_pod("web", BUSYBOX, container, spec.clone());
    lab.create_pod("quiet", BUSYBOX, json!({}), spec);
    lab.ready("web");
    lab.ready("quiet");
    let of_app = |metric: &str| json!({"container": "app", "metric": metric});
    let burn = "exec sh -c 'echo burning; until [ -e /stop ]; do :; done' burner $KEY";
    let burner = lab.kubectl("exec web -- sh -c").arg(burn).spawn().until("burning");
    let is_busy = |point: &&Value| number(&point["value"]) > 0.015;
    let busy_points = |history: &Value| points(history, of_app("cpuCores")).iter().filter(is_busy).count();
    // Under this limit, the runtime too may take several samples to start the burner.
    let earlier = busy_points(&history_when(&lab, "web", "a sample", |_| true));
    let history = history_when(&lab, "web", "busy samples", |it| busy_points(it) >= earlier + 3);
    let at = points(&history, of_app("cpuCores")).iter().rfind(is_busy).unwrap()["time"].as_str().unwrap().to_owned();
    lab.kubectl("exec web -- touch /stop").ok();
    burner.finish().ok();

    let is_idle = |it: &Value| points(it, of_app("cpuCores")).last().is_some_and(|last| last["value"] == 0.0);
    let history = history_when(&lab, "web", "an idle sample", is_idle);
    let episode = one(items(&history), json!({"kind": "throttling", "container": "app", "ongoing": false}));
    assert!(number(&episode["peakPercent"]) > 50.0, "{episode}");
    let id = lab.get("pod/web", ".status.containerStatuses[0].containerID").replace("containerd://", "");
    let read = |script: &str| -> f64 {
        let file =
            format!("file() {{ for name; do find /sys/fs/cgroup -path \"*{id}*/$name\" 2>&-; done | head -n 1; }}");
        lab.on_node(chosen_node(), &format!("{file}; {script}")).ok().parse().unwrap()
    };
    let used = read("awk 'NF == 1 {print $1 / 1e9} /^usage_usec/ {print $2 / 1e6}' $(file cpuacct.usage cpu.stat)");
    let seconds = |point: &Value| number(&point["value"]) * number(&point["seconds"]);
    let recorded: f64 = points(&history, of_app("cpuCores")).iter().map(seconds).sum();
    assert!((recorded - used).abs() < 0.02 + used * 0.02, "{recorded} s, and the cgroup has {used}");
    let working_set = read(
        "echo $(($(cat $(file memory.usage_in_bytes memory.current)) - $(awk '/^inactive_file / {print $2}' $(file memory.stat))))",
    );
    let memory = number(&points(&history, of_app("memoryBytes")).last().unwrap()["value"]);
    // The kernel charges in batches.
    assert!((memory - working_set).abs() < 600_000.0, "{memory}, and the cgroup has {working_set}");

    let top = lab.nodescope(&format!("top web --at {at} -o json")).json();
    let row = one(items(&top), json!({"container": "app", "cpuLimitCores": 0.02, "memoryRequestBytes": 64 << 20}));
    assert!(number(&row["throttledPercent"]) > 50.0 && number(&row["cpuWaitPercent"]) > 30.0, "{row}");
    let processes = lab.nodescope(&format!("ps web --at {at}")).ok();
    assert!(processes.contains("burner (masked)") && !processes.contains("Zq8x"), "{processes}");
    let why = lab.nodescope(&format!("why web --at {at} -o json")).fails(1, "");
    let why: Value = serde_json::from_slice(&why.stdout).unwrap();
    one(why["findings"].as_array().unwrap(), json!({"cause": "cpu-throttled", "container": "app"}));
    lab.nodescope("top web --at 2020-01-01").fails(2, "has not recorded 2020-01-01");

    let neighbours = |flags: &str| lab.nodescope(&format!("top web --at {at} {flags}")).ok();
    assert!(neighbours("").contains("nodescope/nodescope-agent-"));
    let limited = neighbours(&lab.user_with(&["inspect"]));
    assert!(
        limited.contains("/quiet") && !limited.contains("nodescope/") && !limited.contains("node node"),
        "{limited}"
    );
    let whole_namespace = history_with(&lab, "", json!({"kind": "throttling", "pod": "web"}));
    assert!(all(items(&whole_namespace), json!({"kind": "throttling", "pod": "quiet"})).is_empty());
}
