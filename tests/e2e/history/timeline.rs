//! Deaths, network failures and volumes, and who may see what of them.

use nodescope_tests::{
    BUSYBOX, Lab, actor, chosen_node, chosen_node_name,
    json::{all, one},
};
use serde_json::json;

use super::{history_when, history_with, items, points, says};

#[test]
fn each_death_has_its_killer_who_is_named_only_to_those_who_may_inspect_it() {
    let lab = Lab::shared();
    let container = json!({"command": ["sleep", "100001"], "resources": {"limits": {"memory": "32Mi"}}});
    actor::create_pod(&lab, "web", container, json!({}));
    lab.ready("web");
    // On cgroup v2 an OOM kill ends the whole container, unless the kubelet has singleProcessOOMKill.
    let id = lab.get("pod/web", ".status.containerStatuses[0].containerID").replace("containerd://", "");
    let spare_the_rest =
        format!("find /sys/fs/cgroup -path '*{id}*/memory.oom.group' -exec sh -c 'echo 0 >{{}}' ';' 2>&-; true");
    lab.on_node(chosen_node(), &spare_the_rest).ok();
    // Under crun, what `kubectl exec` starts has a lower score than the container's main process.
    let script = "echo 1000 >/proc/self/oom_score_adj; /actors/actor grow; /actors/actor fault 16; sleep 100 & sleep 0.2; kill $!; wait; false";
    lab.kubectl("exec web -- sh -c").arg(script).run();
    let kill = format!("pid=$(ctr -n k8s.io task ls | awk '/^{id}/ {{print $2}}'); kill -KILL $pid; echo $pid $$");
    let pids = Vec::from_iter(lab.on_node(chosen_node(), &kill).ok().split(' ').map(|it| it.parse::<u32>().unwrap()));

    let history = history_when(&lab, "web", "the restart", |it| says(it, "restart 1") && says(it, "SIGTERM"));
    let all_items = items(&history);
    let oom = one(all_items, json!({"kind": "oom-kill", "command": "actor", "mainProcess": false, "container": "app"}));
    assert!(oom["summary"].as_str().unwrap().ends_with("limit of 32Mi"), "{oom}");
    one(all_items, json!({"kind": "kill", "signal": "SIGSEGV", "sender": {"kind": "kernel"}}));
    one(all_items, json!({"kind": "kill", "signal": "SIGTERM", "sender": {"command": "sh", "pod": "web"}}));
    let end = json!({"kind": "exit", "pid": pids[0], "status": 137, "containerId": id});
    assert_eq!(one(all_items, end.clone())["sender"]["pid"], pids[1]);
    assert_eq!(all(all_items, json!({"kind": "start"})).len(), 2);
    let times = all_items.iter().map(|item| item["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(times.is_sorted());

    let user = lab.user_with(&["inspect"]);
    let limited = history_with(&lab, &format!("web {user}"), end.clone());
    assert_eq!(one(items(&limited), end)["sender"]["kind"], "outside");
    assert!(!limited.to_string().contains("bash"));
    lab.nodescope(&format!("history node/node1 {user}")).fails(2, "you lack \"inspect\"");
    lab.nodescope(&format!("history -n nodescope {user}")).fails(2, "you lack \"inspect\"");
    lab.nodescope(&format!("history -A {user}")).fails(2, "you lack \"inspect\"");
}

#[test]
fn failed_connects_are_counted_by_peer_and_a_volume_is_seen_to_fill() {
    let lab = Lab::shared();
    let node = chosen_node_name();
    lab.create_pod("db", BUSYBOX, json!({}), json!({"nodeName": node}));
    let mounts = json!({"volumeMounts": [{"name": "cache", "mountPath": "/cache"}]});
    let volumes = json!([{"name": "cache", "emptyDir": {"medium": "Memory", "sizeLimit": "20Mi"}}]);
    lab.create_pod("web", BUSYBOX, mounts, json!({"nodeName": node, "volumes": volumes}));
    let db = lab.ready("db");
    lab.ready("web");
    history_when(&lab, "web", "a sample", |it| !points(it, json!({"volume": "cache"})).is_empty());
    let script = format!("for n in $(seq 7); do nc {db} 5432; done; head -c 19m /dev/zero >/cache/file");
    lab.kubectl("exec web -- sh -c").arg(script).ok();

    let history = history_with(&lab, "web", json!({"kind": "volume-full", "volume": "cache", "peakPercent": 95.0}));
    let burst = json!({"kind": "connect-failed", "peerAddress": db, "peerPort": 5432, "reason": "ECONNREFUSED"});
    let burst = one(items(&history), burst);
    assert_eq!((&burst["count"], &burst["peerName"]), (&json!(7), &json!(format!("pod/{}/db", lab.namespace))));
    one(items(&history), json!({"kind": "volume-growth", "fromBytes": 0, "toBytes": 19 << 20}));
    let of_peer = history_with(&lab, "db", json!({"kind": "drop", "reason": "NO_SOCKET", "count": 7}));
    assert!(all(items(&of_peer), json!({"kind": "connect-failed"})).is_empty());
}

#[test]
fn a_saved_history_and_a_bundle_give_the_same_answer_with_no_cluster() {
    let lab = Lab::shared();
    let spec = json!({"nodeName": chosen_node_name(), "restartPolicy": "Never"});
    lab.create_pod("job", BUSYBOX, json!({"command": ["sh", "-c", "exit 7"]}), spec);
    let end = json!({"kind": "exit", "status": 7, "namespace": lab.namespace});
    let live = history_with(&lab, "job", end.clone());
    lab.nodescope("history -w saved").ok();
    lab.nodescope("history -w saved").fails(2, "already exists");
    lab.nodescope(&format!("bundle node/node{} -w bundle.tgz", chosen_node())).run();
    let offline = |from: &str| {
        lab.nodescope(&format!("history --from {from} -n {} job -o json", lab.namespace)).env("KUBECONFIG", "/none")
    };
    for file in ["saved", "bundle.tgz"] {
        assert_eq!(one(items(&offline(file).json()), end.clone()), one(items(&live), end.clone()));
    }
    lab.nodescope("history --from saved -n other").fails(2, "it was saved for namespace");
    let bytes = std::fs::read(lab.file("saved")).unwrap();
    offline("-").stdin(&bytes[..bytes.len() - 40]).fails(2, "it is cut short");
}
