//! What users' clusters have and the lab must be made to have.

use nodescope_tests::{AGENT_IMAGE, BUSYBOX, DISTROLESS, Lab, Undo, wait_until};
use serde_json::json;

use crate::install::restore;

fn create_node(lab: &Lab, name: &str, labels: serde_json::Value) -> Undo {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    lab.apply(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": ready}),
    );
    Undo::by(lab.kubectl("delete node").arg(name))
}

#[test]
fn nodes_that_run_no_daemon_set_hold_nothing_up() {
    let lab = Lab::exclusive();
    let _fargate = create_node(
        &lab,
        "fargate-1",
        json!({"kubernetes.io/os": "linux", "eks.amazonaws.com/compute-type": "fargate"}),
    );
    let _virtual = create_node(&lab, "virtual-1", json!({"kubernetes.io/os": "linux", "type": "virtual-kubelet"}));
    let installed = lab.nodescope("install --timeout 20s").fails(0, "the agent answers on 2 nodes");
    assert!(!installed.stderr.contains("fargate"), "{}", installed.stderr);
    assert_eq!(lab.get("-n nodescope daemonset/nodescope-agent", ".status.desiredNumberScheduled"), "2");
    lab.nodescope("doctor").ok();
    lab.nodescope("shell --all-nodes -- true").fails(0, "leaving out 2 nodes");
    lab.nodescope("shell node/fargate-1 -- true").fails(125, "is a Fargate node");
    // With no kubelet there, the API server's refusal shows that pods/exec was tried.
    let probe = json!({"livenessProbe": {"exec": {"command": ["true"]}}});
    lab.create_pod("web", BUSYBOX, probe, json!({"nodeName": "fargate-1"}));
    let running = json!({"name": "app", "image": BUSYBOX, "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}});
    let status = json!({"status": {"phase": "Running", "containerStatuses": [running]}});
    lab.kubectl("patch pod web --subresource status -p").arg(status.to_string()).ok();
    let user = lab.user_with(&["exec"]);
    for (command, status) in
        [("shell web -- true", 125), ("shell web -o json -- true", 125), ("probe web", 2), ("cp web:/etc/hosts .", 2)]
    {
        lab.nodescope(command).fails(status, "using pods/exec");
        lab.nodescope(&format!("{user} {command}")).fails(status, "using pods/exec");
    }
    lab.kubectl("delete pod web --force").ok();
    assert_eq!(lab.kubectl("-n nodescope-debug get pods -o name").ok(), "");
}

#[test]
fn a_private_root_mount_is_named_with_a_remedy_that_works() {
    let lab = Lab::exclusive();
    let _restore = restore(&lab);
    let _shared = Undo::by(lab.on_node(2, "mount --make-shared /"));
    lab.on_node(2, "mount --make-private /").ok();
    lab.kubectl(&format!("-n nodescope delete pod {}", lab.agent_pod(2))).ok();
    lab.nodescope("install --timeout 10m").fails(2, "on node2").fails(2, "mount --make-rshared /");
    lab.nodescope("shell node/node2 -- true").fails(125, "mount --make-rshared /");
    let why = lab.nodescope(&format!("-n nodescope why {}", lab.agent_pod(2))).fails(1, "").text();
    assert!(why.contains("/ is a private mount") && why.contains("mount --make-rshared /"), "{why}");
    lab.on_node(2, "mount --make-rshared /").ok();
    lab.nodescope("install").fails(0, "the agent answers on 2 nodes");
}

#[test]
fn an_administrator_with_only_standard_verbs_can_use_what_they_install() {
    let lab = Lab::exclusive();
    let _restore = restore(&lab);
    let name = &lab.namespace;
    let verbs = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "bind", "escalate"];
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]);
    lab.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}));
    let _remove = Undo::by(lab.kubectl(&format!("delete clusterrole,clusterrolebinding {name}")));
    lab.kubectl(&format!("create clusterrolebinding {name} --clusterrole {name} --user ann@example.test")).ok();
    let as_ann = |arguments: &str| lab.nodescope(&format!("--as ann@example.test {arguments}"));
    wait_until("her role", || as_ann("version").succeeds());
    as_ann("ps node/node1").fails(2, "you lack \"inspect\"");
    as_ann("install --no-bind-installer").fails(0, "nodescope is installed, but refuses you");
    as_ann("install").fails(0, "ann@example.test gets inspect, capture, exec");
    assert_eq!(as_ann("shell node/node1 -- hostname").ok(), "node1");
    assert!(!as_ann("install").fails(0, "answers").stderr.contains("gets"));

    as_ann(&format!("install --allow-group team --namespace-access {name}")).ok();
    as_ann("uninstall").ok();
    let left =
        lab.kubectl("get clusterrolebindings,rolebindings -A -l app.kubernetes.io/part-of=nodescope -o name").ok();
    assert_eq!(left, "");
}

#[test]
fn one_step_gives_a_team_its_namespace_and_no_more() {
    let lab = Lab::exclusive();
    lab.pod("web", BUSYBOX);
    let team = &lab.namespace;
    let as_member = |arguments: &str| lab.nodescope(&format!("--as bob --as-group {team} {arguments}"));
    let advice = as_member("doctor").fails(1, "").text();
    assert!(
        advice.contains(&format!("--namespace-access {team}")) && !advice.contains("clusterrolebinding"),
        "{advice}"
    );
    lab.nodescope(&format!("install --allow-group {team} --namespace-access absent"))
        .fails(2, "there is no namespace absent");
    lab.nodescope(&format!("install --allow-group {team} --namespace-access nodescope"))
        .fails(2, "root on their nodes");
    lab.nodescope(&format!("install --image {AGENT_IMAGE} --allow-group {team} --namespace-access {team}")).ok();
    for command in ["ps web", "shell web -- true", "capture web --duration 1s", "why web", "logs web"] {
        as_member(command).ok();
    }
    let report = as_member("doctor -o json").json();
    assert!(report["checks"].as_array().unwrap().iter().all(|check| check["status"] == "ok"), "{report}");
    as_member("ps node/node1").fails(2, "you lack");
    as_member("-n nodescope ps ds/nodescope-agent").fails(2, "forbidden");
}

#[test]
fn a_refusal_has_the_authorizers_own_words() {
    let lab = Lab::shared();
    lab.pod("web", BUSYBOX);
    let user = lab.user_with(&["inspcet"]);
    lab.nodescope(&format!("ps web {user}"))
        .fails(2, "the authorizer says: RBAC: clusterrole.rbac.authorization.k8s.io \"nodescope-inspcet\" not found");
}

#[test]
fn a_connection_that_a_sidecar_takes_proves_nothing() {
    let lab = Lab::shared();
    let address = lab.pod("api", DISTROLESS);
    lab.pod("web", DISTROLESS);
    let reach = |port| lab.nodescope(&format!("reach web {address}:{port} -o json")).json();
    assert!(reach(8080)["summary"].as_str().unwrap().contains("reaches"));
    // As a mesh does, with the pod's own server for its proxy.
    lab.nodescope("shell web --net -- iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 8080").ok();
    let report = reach(9);
    let step = report["steps"].as_array().unwrap().iter().find(|step| step["step"] == "connect").unwrap();
    assert_eq!((&step["status"], &report["dials"][0]["proxyPort"]), (&json!("unknown"), &json!(8080)), "{report:#}");
    assert!(report["summary"].as_str().unwrap().contains("it is not known"), "{report:#}");
}

#[test]
fn names_made_from_long_ones_are_started_by_the_kubelet() {
    let lab = Lab::shared();
    // The longest that the kubelet can make a log folder for.
    let longest = "w".repeat(255 - 38 - lab.namespace.len());
    let pod = json!({"nodeName": "node1", "terminationGracePeriodSeconds": 0, "containers": [{"name": "app", "image": BUSYBOX, "command": ["false"]}]});
    lab.ready_for_pods();
    lab.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": longest}, "spec": pod}));
    wait_until("a crash", || {
        !lab.get(&format!("pod/{longest}"), ".status.containerStatuses[0].lastState.terminated").is_empty()
    });
    let copy =
        |name: &str| lab.nodescope(&format!("debug {longest} -qi --rm --copy-to {name} --container app -- echo up"));
    copy(&format!("{longest}x")).fails(125, "a kubelet starts no pod with more than");
    let refusal = lab.nodescope(&format!("debug {longest} --image {BUSYBOX} --rm -i")).fails(125, "add --copy-to ");
    let suggested = refusal.stderr.split("--copy-to ").nth(1).unwrap().split_whitespace().next().unwrap();
    assert_eq!(copy(suggested).ok(), "up");
}
