use std::fs;

use nodescope_tests::{BUSYBOX, Lab, Undo, chosen_node, chosen_node_name, claim, json::one, wait_until};
use serde_json::json;

/// The claim `disk`, which the kubelet mounts and unmounts as it does a real disk. Also returns its folder on the node.
fn local_claim(lab: &Lab) -> (Undo, String) {
    let folder = format!("/var/tmp/{}", lab.namespace);
    let fill =
        "mkdir db; echo rows >db/table; echo key >own; chown 70:70 own; chmod 600 own; head -c 2M /dev/zero >big";
    lab.on_node(chosen_node(), &format!("mkdir -p {folder} && cd {folder} && {fill}")).ok();
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [chosen_node_name()]});
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}});
    let removal = claim::create(lab, json!({"local": {"path": folder}, "nodeAffinity": affinity}));
    wait_until("the binding", || lab.get("pvc/disk", ".status.phase") == "Bound");
    (removal, folder)
}

#[test]
fn a_claim_is_reached_through_a_pod_that_has_all_of_it() {
    let lab = Lab::shared();
    let _claim = local_claim(&lab);
    let volumes = json!({"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]});
    let part = json!({"volumeMounts": [{"name": "disk", "mountPath": "/db", "subPath": "db"}]});
    lab.create_pod("part", BUSYBOX, part, volumes.clone());
    lab.ready("part");
    lab.nodescope("shell pvc/disk -- ls").fails(125, "--mount");

    lab.create_pod("whole", BUSYBOX, json!({"volumeMounts": [{"name": "disk", "mountPath": "/var/da[t]a/"}]}), volumes);
    lab.ready("whole");
    assert_eq!(lab.nodescope("shell pvc/disk -- ls").fails(0, "is at /var/da[t]a in").text(), "big\ndb\nown");
    assert_eq!(lab.nodescope("cp pvc/disk:/db/table -").ok(), "rows");
    lab.nodescope("cp - pvc/disk:db/new").stdin("more").ok();
    assert_eq!(lab.kubectl("exec part -- cat /db/new").ok(), "more");

    lab.nodescope("cp pvc/disk:/ all").ok();
    assert!(lab.file("all/db/table").is_file());
    lab.kubectl("exec part -- ln -s /tmp /db/out").ok();
    for path in ["/../x", "db/out/x"] {
        lab.nodescope(&format!("cp - pvc/disk:{path}")).stdin("stray").fails(2, "leads out of the claim");
    }

    let used: u64 = lab.kubectl("exec whole -- du -sk /var/da[t]a").ok().split('\t').next().unwrap().parse().unwrap();
    for target in ["pvc/disk", "whole"] {
        let disk = &lab.nodescope(&format!("disk {target} -o json")).json()["items"][0];
        one(disk["usage"].as_array().unwrap(), json!({"kind": "claim", "volume": "disk", "bytes": used << 10}));
        assert_eq!(disk["largest"][0]["path"], "/big");
    }
    let disk = &lab.nodescope("disk part -o json").json()["items"][0];
    one(disk["usage"].as_array().unwrap(), json!({"kind": "claim", "complete": false}));
    lab.nodescope("ps pvc/disk").fails(2, "only of shell, cp and disk");
    lab.nodescope("cp pvc/absent:/ out").fails(2, "absent");
}

#[test]
fn mount_starts_a_pod_that_changes_nothing_and_is_removed() {
    let lab = Lab::shared();
    let (_claim, folder) = local_claim(&lab);
    let owners = || lab.on_node(chosen_node(), &format!("find {folder} -printf '%p %u %g %m %C@\\n' | sort")).ok();
    let before = owners();
    let user = lab.user_with(&["exec"]);
    lab.nodescope(&format!("{user} cp --mount pvc/disk:/ refused")).fails(2, "cannot start a pod for claim disk");

    lab.nodescope("cp --mount pvc/disk:/ out").ok();
    assert_eq!(fs::read_to_string(lab.file("out/own")).unwrap(), "key\n");
    lab.nodescope("shell --mount pvc/disk -- touch new").fails(1, "Read-only file system");

    lab.kubectl("label namespace").arg(&lab.namespace).arg("pod-security.kubernetes.io/enforce=restricted").ok();
    lab.nodescope("cp --mount pvc/disk:own -").fails(2, "--mount-as");
    assert_eq!(lab.nodescope("cp --mount --mount-as 70 pvc/disk:own -").ok(), "key");
    wait_until("the pods to go", || lab.get("pods", ".items[*].metadata.name").is_empty());
    assert_eq!(owners(), before);

    let unbound = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "9Ti"}}});
    lab.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "new"}, "spec": unbound}),
    );
    lab.nodescope("disk --mount pvc/new").fails(2, "only a Bound one");
}

#[test]
fn an_empty_dir_is_measured_against_its_size_limit() {
    let lab = Lab::shared();
    let script = "dd if=/dev/zero of=/cache/big bs=1M count=30; touch /tmp/done; exec sleep 100000";
    let app = json!({"command": ["sh", "-c", script], "volumeMounts": [{"name": "cache", "mountPath": "/cache"}]});
    lab.create_pod("web", BUSYBOX, app, json!({"volumes": [{"name": "cache", "emptyDir": {"sizeLimit": "32Mi"}}]}));
    wait_until("the file", || lab.kubectl("exec web -- test -e /tmp/done").succeeds());
    let disk = &lab.nodescope("disk web -o json").json()["items"][0];
    one(disk["mounts"].as_array().unwrap(), json!({"path": "/cache", "sizeBytes": 32 << 20}));
    one(disk["usage"].as_array().unwrap(), json!({"volume": "cache", "limitBytes": 32 << 20}));
    let text = lab.nodescope("disk web").ok();
    assert!(text.lines().any(|line| ["/cache", "32Mi", "94%"].iter().all(|it| line.contains(it))), "{text}");
}
