//! Copies of pods, and what a debug container takes from its target.

use std::io::Write;

use nodescope_tests::{BUSYBOX, Lab, Undo, sidecar_injector, wait_until};
use serde_json::json;

use super::{debug, pod_names};

/// Makes the claim `disk`, of a folder on whichever node mounts it.
fn claim_of(lab: &Lab, folder: &str) -> Undo {
    nodescope_tests::claim::create(lab, json!({"hostPath": {"path": folder}}))
}

#[test]
fn a_crashing_container_is_held_open_in_a_copy() {
    let lab = Lab::shared();
    let app = json!({"command": ["false"], "env": [{"name": "OWN", "value": "1"}],
        "lifecycle": {"postStart": {"exec": {"command": ["false"]}}}});
    lab.create_pod("web", BUSYBOX, app, json!({}));
    wait_until("a crash", || !lab.get("pod/web", ".status.containerStatuses[0].lastState.terminated").is_empty());
    let session = debug(&lab, "web --copy-to open --container app --env NEW=2 -i -- sh").stdin("echo $OWN$NEW");
    assert_eq!(session.ok(), "12");
    assert_eq!(lab.nodescope("shell open -- sh -c 'echo $NEW'").ok(), "2");
    debug(&lab, "web --copy-to open --container app -- sh").fails(125, "already exists");
    debug(&lab, "web --copy-to new --replace --container app -- slep 1000").fails(125, "the original is kept");
    debug(&lab, "web --copy-to new --replace --container app -- sleep 1000").fails(0, "deleted the original");
    assert_eq!(pod_names(&lab), "new open");
    debug(&lab, "new --copy-to second --keep-annotations --no-wait").ok();
    lab.nodescope("cleanup").fails(0, "kept if --replace made them");
    assert_eq!(pod_names(&lab), "new");
    for (flag, node) in [("--same-node", json!(lab.get("pod/new", ".spec.nodeName"))), ("", json!(null))] {
        assert_eq!(debug(&lab, &format!("new --copy-to b {flag} --dry-run -o json")).json()["spec"]["nodeName"], node);
    }
}

#[test]
fn a_copy_never_writes_beside_its_original_and_replaces_it_only_if_it_starts() {
    let lab = Lab::shared();
    let folder = format!("/tmp/{}", lab.namespace);
    lab.on_node(2, &format!("mkdir -p {folder}/claim {folder}/host")).ok();
    let _removed = claim_of(&lab, &format!("{folder}/claim"));
    let mounts = json!([{"name": "claim", "mountPath": "/claim"}, {"name": "host", "mountPath": "/host"}]);
    let write = "trap 'sleep 2; hostname >>/claim/log; exit' TERM; while :; do hostname >>/claim/log; sleep 0.1; done";
    let app = json!({"command": ["sh", "-c", write], "volumeMounts": mounts,
        "ports": [{"containerPort": 80, "hostPort": 28417}]});
    let init = json!({"name": "init", "image": BUSYBOX, "command": ["touch", "/host/ready"], "volumeMounts": mounts});
    let volumes = json!([{"name": "claim", "persistentVolumeClaim": {"claimName": "disk"}},
        {"name": "host", "hostPath": {"path": format!("{folder}/host")}}]);
    let spec =
        json!({"nodeName": "node2", "terminationGracePeriodSeconds": 30, "volumes": volumes, "initContainers": [init]});
    lab.create_pod("db", BUSYBOX, app, spec);
    lab.ready("db");

    let start = |flags: &str| debug(&lab, &format!("db --image-pull-policy Never --copy-to {flags}")).spawn();
    let look =
        "-c app --rm --attach --no-stdin --keep-init-containers=false -- sh -c 'ls /host; touch /claim/a /host/a'";
    let looking = start(&format!("look {look}"));
    let writing = start(&format!("write --writable-volumes {look}"));
    let failures = [
        ("a --replace --set-image app=lab.local/typo", "ErrImageNeverPull"),
        ("b --replace -c app -- typo", "no program \"typo\""),
        ("c --replace --set-image init=lab.local/typo", "ErrImageNeverPull"),
    ];
    for (run, cause) in failures.map(|(flags, cause)| (start(flags), cause)) {
        assert!(run.finish().fails(125, cause).stderr.contains("the original is kept"));
    }
    let looked = looking.finish().fails(1, "no hostPort 28417");
    assert!(looked.stderr.contains("is privileged"), "a host path is a way to the node: {}", looked.stderr);
    assert!(looked.text().contains("ready") && looked.stderr.matches("Read-only file system").count() == 2);
    writing.finish().ok();
    assert_eq!(pod_names(&lab), "db");

    start("new --replace").finish().fails(0, "deleted the original");
    assert_eq!(lab.get("pods", "..hostPort"), "28417");
    let writers = || lab.on_node(2, &format!("uniq {folder}/claim/log")).ok();
    wait_until("the copy to write", || writers() != "db");
    assert_eq!(writers(), "db\nnew");
}

#[test]
fn a_copy_gets_no_traffic_and_no_controller_without_a_warning() {
    let lab = Lab::shared();
    let probe = json!({"exec": {"command": ["true"]}});
    let container =
        |name| json!({"name": name, "image": BUSYBOX, "command": ["sleep", "1000"], "livenessProbe": probe});
    let mut sidecar = container("sidecar");
    sidecar["restartPolicy"] = "Always".into();
    let pod =
        json!({"terminationGracePeriodSeconds": 0, "containers": [container("app")], "initContainers": [sidecar]});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {
        "selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod}}});
    lab.apply(deployment.clone());
    lab.kubectl("create service clusterip web --tcp 80").ok();
    wait_until("its pod", || debug(&lab, "deploy/web --copy-to copy --dry-run").succeeds());

    let flags = format!("--copy-to copy --set-image '*={BUSYBOX}' --image-pull-secret pull --image-pull-policy Never");
    debug(&lab, &format!("-f - {flags}")).stdin(deployment.to_string()).fails(0, "using pod web-");
    let copy = lab.kubectl("get pod copy -o json").json();
    assert!(copy["metadata"]["labels"]["app"].is_null() && !copy["spec"].to_string().contains("Probe"), "{copy}");
    assert_eq!(copy["spec"]["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(copy["spec"]["containers"][0]["imagePullPolicy"], "Never");
    debug(&lab, "deploy/web --copy-to kept --keep-labels --dry-run").fails(0, "service web will send");
    let kept = debug(&lab, "deploy/web --copy-to kept --keep-labels --no-wait").fails(0, "service web will send");
    assert!(kept.stderr.contains("replicaset web-"), "{}", kept.stderr);
}

#[test]
fn a_failing_sibling_does_not_change_the_status() {
    let lab = Lab::shared();
    lab.create_pod("web", BUSYBOX, json!({"command": ["sh", "-c", "exit 3"]}), json!({}));
    let start =
        |way| debug(&lab, &format!("web --copy-to {way} --rm --streams {way} -i -- sh -c 'read code; exit $code'"));
    for (way, mut run) in ["agent", "exec", "attach"].map(|way| (way, start(way).spawn())) {
        let sibling = || lab.get(&format!("pod/{way}"), r#".status.containerStatuses[?(@.name=="app")]..exitCode"#);
        wait_until("the sibling to fail", || pod_names(&lab).contains(way) && sibling().contains('3'));
        run.stdin.take().unwrap().write_all(b"0\n").unwrap();
        run.finish().ok();
    }
}

#[test]
fn a_copy_has_one_sidecar_or_the_error_names_the_injector() {
    let lab = Lab::shared();
    let _injecting = sidecar_injector::start(&lab);
    lab.create_pod("web", BUSYBOX, json!({}), json!({"nodeName": null, "nodeSelector": {"no": "such"}}));
    let copy = |flags: &str| debug(&lab, &format!("web --no-wait -c dbg --image {BUSYBOX} --copy-to {flags}"));
    copy("copy").fails(0, "from an injector");
    assert_eq!(lab.get("pod/copy", ".spec.containers[*].name"), "app dbg proxy");
    debug(&lab, "web --no-wait --copy-to changed --set-image proxy=other").fails(125, "add --keep-annotations");
    let refused = copy("strict").fails(125, sidecar_injector::WEBHOOK);
    assert!(refused.stderr.contains("add --keep-annotations"), "{}", refused.stderr);
    copy("strict --keep-annotations").ok();
    assert_eq!(lab.get("pod/strict", ".spec.containers[*].name"), "app proxy dbg");
}

#[test]
fn inherit_takes_mounts_variables_and_user_but_no_sub_path() {
    let lab = Lab::shared();
    lab.kubectl("create secret generic db --from-literal PASSWORD=hunter2").ok();
    let _removed = claim_of(&lab, "/etc");
    let app = json!({
        "command": ["sh", "-c", "echo shared >/data/file; exec sleep 1000"],
        "securityContext": {"runAsUser": 1234, "runAsGroup": 99},
        "envFrom": [{"secretRef": {"name": "db"}}],
        "env": [{"name": "PLAIN", "value": "p"}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "other", "mountPath": "/part", "subPath": "a"},
            {"name": "disk", "mountPath": "/disk", "readOnly": true}],
    });
    lab.create_pod(
        "web",
        BUSYBOX,
        app,
        json!({"volumes": [{"name": "data", "emptyDir": {}}, {"name": "other", "emptyDir": {}},
            {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]}),
    );
    lab.ready("web");
    let yaml = debug(&lab, "web --inherit --dry-run -o yaml").ok();
    assert!(
        yaml.contains("ephemeralContainers")
            && !yaml.contains("hunter2")
            && super::ephemeral_names(&lab, "web").is_empty()
    );
    let script = "echo $(id -u) $(id -g) $PASSWORD $PLAIN $(cat /data/file /disk/hostname); test ! -e /part";
    let outcome = debug(&lab, "web --inherit -i -- sh -c").arg(script).fails(0, "/part is not mounted");
    assert_eq!(outcome.text(), "1234 99 hunter2 p shared node1");

    lab.pod("plain", nodescope_tests::DISTROLESS);
    let reports_user = !lab.get("pod/plain", ".status.containerStatuses[0].user").is_empty();
    let said = debug(&lab, "plain --inherit --dry-run").fails(0, "").stderr;
    assert_eq!(said.contains("the user is not inherited"), !reports_user, "{said}");
}
