//! Pods that have gone.

use nodescope_tests::{
    BUSYBOX, Lab,
    json::{all, one},
    wait_until,
};
use serde_json::json;

use super::{history_when, history_with, items};

#[test]
fn a_deleted_pod_is_found_on_any_node_and_told_apart_from_its_namesake() {
    let lab = Lab::shared();
    let user = lab.user_with(&["inspect"]);
    let mut uids = Vec::new();
    for (node, status) in [("node2", 3), ("node1", 4)] {
        let command = json!({"command": ["sh", "-c", format!("exit {status}")]});
        lab.create_pod("job", BUSYBOX, command, json!({"nodeName": node, "restartPolicy": "Never"}));
        uids.push(lab.get("pod/job", ".metadata.uid"));
        history_with(&lab, "job", json!({"kind": "exit", "status": status}));
        lab.kubectl("delete pod job").ok();
    }
    // Events tell the nodes. Without them, every agent is asked.
    for flags in ["", "--since 3h"] {
        let history = lab.nodescope(&format!("history job {user} {flags} -o json")).json();
        one(items(&history), json!({"kind": "exit", "status": 3, "node": "node2", "podUid": uids[0]}));
        one(items(&history), json!({"kind": "exit", "status": 4, "node": "node1", "podUid": uids[1]}));
        one(items(&history), json!({"kind": "new-pod", "podUid": uids[1]}));
        lab.kubectl("delete events --all").ok();
    }
    assert!(lab.nodescope("history job").ok().contains(&format!("job[{}]/app", &uids[0][..8])));
    lab.nodescope("history jbo").fails(2, "and the history of");
    lab.nodescope("history job -c ap").fails(2, "it has: app");
    lab.nodescope("history job --as nobody --as-group developers").fails(2, "you lack \"inspect\"");
}

#[test]
fn a_deleted_workload_has_its_own_pods_and_a_living_one_its_rollouts() {
    let lab = Lab::shared();
    lab.ready_for_pods();
    for name in ["web", "web-api"] {
        let container = json!({"name": "app", "image": BUSYBOX, "command": ["sleep", "100000"]});
        let template = json!({"metadata": {"labels": {"app": name}},
            "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}});
        lab.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}));
    }
    history_with(&lab, "deploy/web-api", json!({"kind": "start"}));
    history_with(&lab, "deploy/web", json!({"kind": "start"}));
    lab.kubectl("rollout restart deploy/web").ok();
    let has_rolled = |history: &_| all(items(history), json!({"kind": "start"})).len() == 2;
    let history = history_when(&lab, "deploy/web", "the new pod", has_rolled);
    assert!(super::says(&history, "revision 2 was made"), "{history}");

    lab.kubectl("delete deploy web").ok();
    wait_until("its pods to go", || lab.get("pods", ".items[*].metadata.labels.app") == "web-api");
    let has_ended = |history: &_| all(items(history), json!({"kind": "exit"})).len() == 2;
    let history = history_when(&lab, "deploy/web", "both ends", has_ended);
    assert!(has_rolled(&history) && !history.to_string().contains("web-api"), "{history}");
    history_when(&lab, "-l app=web", "both ends", has_ended);
}
