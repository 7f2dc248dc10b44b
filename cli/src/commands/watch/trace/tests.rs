use nodescope_fuzz::{assert_harmless, fuzz_values};
use serde_json::{Value, json};

use super::{
    draw,
    tree::{Health, Index, Node},
};

fn object(kind: &str, uid: &str, owner: &str, mut fields: Value) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    let metadata = &mut fields["metadata"];
    (metadata["name"], metadata["uid"]) = (uid.trim_end_matches('\'').into(), uid.into());
    metadata["ownerReferences"] = json!([{"uid": owner, "name": owner.trim_end_matches('\'')}]);
    fields
}

fn tree(objects: &[Value]) -> Node {
    let mut index = Index::default();
    objects.iter().for_each(|object| index.add(object, true));
    index.tree(&objects[0])
}

fn text(node: &Node, columns: usize) -> String {
    let rows: String = draw::lines(node).iter().flat_map(|line| line.rows(columns)).map(|(row, _)| row).collect();
    anstream::adapter::strip_str(&rows).to_string()
}

#[test]
fn children_are_matched_by_uid_and_cycles_end() {
    let widget = |uid, owner| object("example.com/v1 Widget", uid, owner, json!({"status": {"phase": "Ready"}}));
    let root = tree(&[widget("a", "b"), widget("b", "a"), widget("of-a-former-a", "a'")]);
    assert_eq!(text(&root, 80), "✓ Widget a: Ready\n└─ ✓ Widget b: Ready\n");
}

#[test]
fn a_status_about_an_earlier_spec_decides_nothing() {
    let health = |kind, seen: u8, conditions: Value| {
        let status = json!({"observedGeneration": seen, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "conditions": conditions});
        tree(&[object(kind, "a", "", json!({"metadata": {"generation": 2}, "status": status}))]).health
    };
    let overdue = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    for (kind, conditions, settled) in [
        ("apps/v1 Deployment", json!([]), Health::Ready),
        ("apps/v1 Deployment", overdue, Health::Failed),
        ("apps/v1 StatefulSet", json!([]), Health::Ready),
        ("example.com/v1 Widget", json!([{"type": "Ready", "status": "True"}]), Health::Ready),
        ("example.com/v1 Widget", json!([{"type": "Stalled", "status": "True"}]), Health::Failed),
    ] {
        assert_eq!(
            [health(kind, 1, conditions.clone()), health(kind, 2, conditions)],
            [Health::NotReady, settled],
            "{kind}"
        );
    }
    assert_eq!(tree(&[object("example.com/v1 Widget", "a", "", json!({}))]).summary, "no status yet");
}

#[test]
fn a_pod_blames_the_container_at_fault() {
    let status = json!({"phase": "Pending",
        "initContainerStatuses": [
            {"name": "done", "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}},
            {"name": "migrate", "restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}],
        "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "PodInitializing"}}}]});
    let pod =
        tree(&[object("v1 Pod", "a", "", json!({"spec": {"nodeName": "n1", "containers": [{}]}, "status": status}))]);
    assert_eq!(pod.summary, "Pending on n1, 0/1 ready, 2 restarts");
    assert_eq!(pod.reasons, ["init container migrate: CrashLoopBackOff; last run: exit 137 (OOMKilled)"]);
}

#[test]
fn a_dual_stack_pod_counts_once_and_a_former_services_slice_not_at_all() {
    let slice = |uid, owner: &str, address: &str, pod: &str| {
        let fields = json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}},
            "endpoints": [{"addresses": [address], "targetRef": {"uid": pod}}]});
        let mut slice = object("discovery.k8s.io/v1 EndpointSlice", uid, owner, fields);
        slice["metadata"]["ownerReferences"][0]["kind"] = "Service".into();
        slice
    };
    let service = object("v1 Service", "web", "", json!({"spec": {"clusterIP": "None"}}));
    let root = tree(&[
        service,
        slice("4", "web", "10.0.0.1", "p"),
        slice("6", "web", "fd00::1", "p"),
        slice("x", "web'", "10.0.0.2", "q"),
    ]);
    assert_eq!((root.summary.as_str(), root.children.len()), ("ClusterIP headless, 1/1 endpoints ready", 2));
}

#[test]
fn long_lines_wrap_inside_the_tree_and_hold_no_control_characters() {
    let conditions = json!([{"type": "Ready", "status": "False", "message": "日本語 \x1b[2J and more"}]);
    let root = tree(&[object("example.com/v1 Widget", "a", "", json!({"status": {"conditions": conditions}}))]);
    assert_eq!(text(&root, 26), "… Widget a: Ready=False \n    日本語 \\x1b[2J and \n    more\n");
    assert!(text(&root, 1).lines().count() > 20);
}

/// The input is a family of objects, with its root first.
#[test]
fn fuzz_families() {
    let conditions = json!([{"type": "Ready", "status": "False", "reason": "R", "message": "it is not ready"}]);
    let status = json!({"phase": "Running", "replicas": 1, "updatedReplicas": 1, "conditions": conditions,
        "containerStatuses": [{"name": "app", "restartCount": 1, "state": {"waiting": {"reason": "R"}}}]});
    let spec = json!({"replicas": 2, "ports": [{"port": 80}], "updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let event =
        json!({"type": "Warning", "involvedObject": {"uid": "p"}, "count": 2, "lastTimestamp": "2030-01-01T00:00:00Z"});
    let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": "a"}}, "endpoints": [{"targetRef": {"uid": "p"}}]});
    let kinds = [
        "apps/v1 Deployment",
        "apps/v1 ReplicaSet",
        "apps/v1 StatefulSet",
        "apps/v1 DaemonSet",
        "batch/v1 Job",
        "batch/v1 CronJob",
        "v1 Service",
        "example.com/v1 Widget",
    ];
    let family = |kind| {
        let (event, slice) =
            (object("v1 Event", "e", "", event.clone()), object("v1 EndpointSlice", "s", "", slice.clone()));
        json!([
            object(kind, "a", "p", json!({"spec": spec, "status": status})),
            object("v1 Pod", "p", "a", json!({"status": status})),
            event,
            slice
        ])
    };
    fuzz_values(kinds.map(family)).rounds(200).json(|family| {
        let Some(objects) = family.as_array().filter(|objects| !objects.is_empty()) else { return };
        let lines = draw::lines(&tree(objects));
        lines.iter().flat_map(|line| line.rows(20)).for_each(|(row, _)| assert_harmless(&row));
    });
}
