//! Mistakes give one clear message and the documented exit status.

use std::{fs, net::TcpListener};

use nodescope_tests::{BUSYBOX, Lab, nodescope, wait_until};
use serde_json::json;

/// Each kind of command, with the status that it fails with.
fn each_command(lab: &Lab, arguments: &str, message: &str) {
    for (command, status) in [("shell", 125), ("ps", 2), ("capture -w out.pcapng", 2)] {
        let outcome = lab.nodescope(&format!("{command} {arguments}")).fails(status, message);
        assert_eq!(
            (outcome.stderr.matches("error:").count(), outcome.text()),
            (1, String::new()),
            "{}",
            outcome.stderr
        );
    }
    assert!(!lab.file("out.pcapng").exists());
}

#[test]
fn targets_that_do_not_exist_or_do_not_run() {
    let lab = Lab::shared();
    lab.create_pod("done", BUSYBOX, json!({"command": ["true"]}), json!({"restartPolicy": "Never"}));
    lab.create_pod("stuck", BUSYBOX, json!({}), json!({"nodeName": null, "nodeSelector": {"no": "such"}}));
    each_command(&lab, "node/node7", "there is no such node");
    each_command(&lab, "pod/nobody", &format!("there is no pod nobody in namespace {}", lab.namespace));
    each_command(&lab, "deploy/nobody", "there is no deployment nobody");
    each_command(&lab, "stuck -c other", "has no container \"other\"");
    each_command(&lab, "stuck", "is not running: it is Pending");
    lab.nodescope("capture node/node1 udp -w out.pcapng").fails(2, "put -- before the filter");
    each_command(&lab, "secret/x", "not a kind of target");
    wait_until("the pod to finish", || lab.get("pod/done", ".status.phase") == "Succeeded");
    // `shell` is the exception: it opens a stopped container's files.
    for (line, status) in [("exec done -- true", 125), ("ps done", 2), ("capture done -w out.pcapng", 2)] {
        lab.nodescope(line).fails(status, "exited with status 0");
    }
}

#[test]
fn a_name_that_belongs_to_something_else_is_pointed_to() {
    let lab = Lab::shared();
    let name = format!("misnamed-{}", lab.namespace);
    lab.kubectl(&format!("create deployment {name} --image {BUSYBOX} --replicas 0")).ok();
    for (arguments, hint) in [
        ("node1".into(), "did you mean node/node1?".into()),
        (name.clone(), format!("did you mean deploy/{name}?")),
        (format!("deploy/{name} -n default"), format!("add -n {}", lab.namespace)),
    ] {
        each_command(&lab, &arguments, &hint);
        lab.nodescope(&format!("why {arguments}")).fails(2, &hint);
    }
}

#[test]
fn what_is_empty_is_a_notice_in_text_and_null_in_json() {
    let lab = Lab::shared();
    assert_eq!(lab.nodescope("sockets node/node1 --udp --port 1").fails(0, "no socket matches").text(), "");
    let list = lab.nodescope("sockets node/node1 nobody --udp --port 1 -o json").fails(2, "no pod nobody").text();
    let list: serde_json::Value = serde_json::from_str(&list).unwrap();
    assert_eq!((&list["items"], list["errors"][0].get("node")), (&json!([]), Some(&json!(null))));
}

#[test]
fn a_windows_node_is_refused_at_once() {
    let lab = Lab::exclusive();
    let _remove = nodescope_tests::Undo::by(lab.kubectl("delete node windows"));
    lab.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "windows", "labels": {"kubernetes.io/os": "windows"}}}));
    each_command(&lab, "node/windows", "the node runs windows");
    lab.nodescope("shell --all-nodes -- true").fails(0, "2 targets: 2 succeeded");
}

#[test]
fn kubeconfigs_that_are_missing_or_lead_nowhere() {
    let lab = Lab::shared();
    nodescope("ps node/node1").fails(2, "no kubeconfig was found at /nonexistent/kubeconfig");
    each_command(&lab, "node/node1 --kubeconfig missing", "cannot read the kubeconfig missing");
    each_command(&lab, "node/node1 --context other", "has no context \"other\"");
    fs::write(lab.file("broken"), "users: [{token: hunter2").unwrap();
    assert!(
        !lab.nodescope("ps web --kubeconfig broken").fails(2, "cannot read the kubeconfig").stderr.contains("hunter2")
    );

    // One port that accepts and never answers, and then the same port closed.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = fs::read_to_string(lab.kubeconfig("admin")).unwrap();
    fs::write(lab.file("elsewhere"), config.replace("198.18.0.1:6443", &silent.local_addr().unwrap().to_string()))
        .unwrap();
    lab.nodescope("ps web --kubeconfig elsewhere").fails(2, "no answer within 5s");
    lab.nodescope("ps web --kubeconfig elsewhere --request-timeout 1").fails(2, "did not answer within 1s");
    drop(silent);
    each_command(&lab, "node/node1 --kubeconfig elsewhere", "cannot reach the API server at https://127.0.0.1");
}

#[test]
fn cluster_flags_behave_as_in_kubectl() {
    let lab = Lab::shared();
    let name = format!("only-{}", lab.namespace);
    lab.pod(&name, BUSYBOX);
    let admin = lab.kubeconfig("admin").display().to_string();
    lab.kubectl("config set-context other --cluster lab --user admin --namespace kube-system").ok();
    for (flags, kubeconfig) in [
        (String::new(), format!("/nonexistent:{admin}")),
        ("--context other".into(), admin.clone()),
        (format!("--context other -n {}", lab.namespace), admin.clone()),
        (format!("--kubeconfig {admin}"), "/nonexistent".into()),
        ("--as guest".into(), admin.clone()),
        ("--as-group system:masters".into(), admin.clone()),
        ("--as guest --as-group guests --as-group system:masters --request-timeout 0".into(), admin.clone()),
    ] {
        let ours = lab.nodescope(&format!("{flags} ps {name}")).env("KUBECONFIG", &kubeconfig).run();
        assert_eq!(
            ours.status == 0,
            lab.kubectl(&format!("{flags} get pod {name}")).env("KUBECONFIG", &kubeconfig).succeeds(),
            "{ours:?}"
        );
    }
    assert_eq!(
        lab.nodescope(&format!("ps {name} -A --context other -o json")).json()["items"][0]["namespace"],
        lab.namespace
    );
}
