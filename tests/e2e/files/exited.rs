use std::fs;

use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, Terminal, chosen_node, json::one, wait_until};
use serde_json::{Value, json};

use super::until_phase;

/// Counts its runs in the volume at /data, and writes the count to its own layer too.
const COUNT_RUN: &str = "echo x >>/data/runs; wc -l </data/runs >/tmp/run";

fn create(lab: &Lab, name: &str, script: &str, mut container: Value, mut spec: Value) {
    container["command"] = json!(["sh", "-c", script]);
    container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    spec["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
    lab.create_pod(name, BUSYBOX, container, spec);
}

/// A pod whose container `app` has exited for good. A second container keeps its volumes.
fn exited_beside_another(lab: &Lab, name: &str, script: &str, mut app: Value) {
    app["name"] = "app".into();
    app["image"] = BUSYBOX.into();
    app["command"] = json!(["sh", "-c", script]);
    app["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let other = json!({"name": "other", "image": BUSYBOX, "command": ["sleep", "100000"]});
    create(lab, name, "", json!({}), json!({"restartPolicy": "Never", "containers": [app, other]}));
    wait_until("the exit", || {
        !lab.get(&format!("pod/{name}"), ".status.containerStatuses[0].state.terminated").is_empty()
    });
}

#[test]
fn its_files_are_as_it_left_them_with_its_own_rights_and_read_only() {
    let lab = Lab::shared();
    let security = json!({"runAsUser": 1000, "runAsGroup": 2000, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let app = json!({"securityContext": security, "workingDir": "/tmp", "env": [{"name": "MOOD", "value": "calm"}]});
    let rights = "grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp):' /proc/self/status";
    exited_beside_another(&lab, "web", &format!("{rights} >rights; echo dump >/data/heap; exit 3"), app);
    let sh = |script: &str| lab.nodescope("shell web -c app -- sh -c").arg(script);

    let seen = sh("echo $MOOD $PWD; cat /data/heap; ls /sys/class/net; ls /proc | grep -c '^[0-9]'");
    let seen = seen.fails(0, "has exited (status 3): read-only").text();
    assert!(seen.starts_with("calm /tmp\ndump\n") && !seen.contains("eth0"), "{seen}");
    assert_eq!(sh(rights).ok(), sh("cat rights").ok());
    for path in ["/tmp/rights", "/data/heap", "/etc/hosts"] {
        sh(&format!("touch {path}")).fails(1, "Read-only file system");
    }
    assert_eq!(sh("exit 42").run().status, 42);
    lab.nodescope("exec web -c app -- true").fails(125, "shell web -c app");

    assert_eq!(lab.nodescope("cp web:/data/heap - -c app").ok(), "dump");
    lab.nodescope("cp web:rights rights -c app").ok();
    lab.nodescope("cp rights web:/data/ -c app").fails(2, "--writable");
    lab.nodescope("cp rights web:/data/ -c app --writable").ok();
    lab.nodescope("shell web -c app --writable -- rm /data/heap").ok();
    assert_eq!(sh("ls /data").ok(), "rights");
    lab.nodescope("shell web -c app --writable -- touch /tmp/new").fails(1, "Read-only file system");

    let disk = &lab.nodescope("disk web -o json").json()["items"][0];
    one(disk["usage"].as_array().unwrap(), json!({"kind": "writable-layer", "container": "app", "complete": true}));
    assert_eq!(lab.get("pods", ".items[*].metadata.name"), "web");
}

#[test]
fn what_it_deleted_stays_deleted_in_a_small_layer_and_in_a_large_one() {
    let lab = Lab::shared();
    let changes =
        "rm /bin/wc; rm -r /etc/passwd; mkdir /new; ln -s /bin /new/link; echo secret >/new/own; chmod 600 /new/own";
    let list = "find /bin /new -xdev | sort | xargs stat -c '%N %a %u' | md5sum";
    for (name, mebibytes) in [("small", 1), ("large", 80)] {
        let script = format!("{changes}; dd if=/dev/zero of=/new/big bs=1M count={mebibytes}; {list} >/tmp/list");
        exited_beside_another(&lab, name, &script, json!({}));
        let sh = |script: &str| lab.nodescope(&format!("shell {name} -c app -- sh -c")).arg(script);
        assert_eq!(sh(list).ok(), sh("cat /tmp/list").ok());
        assert_eq!(
            lab.script(&format!("nodescope cp {name}:/new/big - -c app | wc -c")).ok(),
            (mebibytes << 20).to_string()
        );
    }
    lab.nodescope("shell small -c app --user 7 -- cat /new/own").fails(1, "Permission denied");
}

#[test]
fn previous_is_the_run_before_and_never_the_present_one() {
    let lab = Lab::shared();
    create(&lab, "web", &format!("{COUNT_RUN}; [ $(cat /tmp/run) = 2 ] && exec sleep 100000"), json!({}), json!({}));
    wait_until("the second run", || lab.kubectl("exec web -- cat /tmp/run").run().text() == "2");
    wait_until("its status", || lab.get("pod/web", ".status.containerStatuses[0].restartCount") == "1");
    assert_eq!(lab.nodescope("shell web -- cat /tmp/run").ok(), "2");
    assert_eq!(lab.nodescope("shell web --previous -- cat /tmp/run").ok(), "1");
    assert_eq!(lab.nodescope("cp --previous web:/tmp/run -").ok(), "1");
    let disk = &lab.nodescope("disk web --previous -o json").json()["items"][0];
    let layer = one(disk["usage"].as_array().unwrap(), json!({"kind": "writable-layer"}));
    let before = lab.get("pod/web", ".status.containerStatuses[0].lastState.terminated.containerID");
    assert!(before.ends_with(layer["containerId"].as_str().unwrap()), "{layer}");

    lab.pod("fresh", BUSYBOX);
    lab.nodescope("shell fresh --previous -- true").fails(125, "has no previous run");
}

#[test]
fn a_session_in_a_crash_loop_outlasts_the_run_that_it_opened() {
    let lab = Lab::shared();
    let script = format!("{COUNT_RUN}; exit 1");
    let init = json!({"name": "setup", "image": BUSYBOX, "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    create(&lab, "web", "", json!({}), json!({"initContainers": [init]}));
    let status = |field: &str| lab.get("pod/web", &format!(".status.initContainerStatuses[0].{field}"));
    wait_until("a restart that has ended", || status("restartCount") == "1" && status("state.running").is_empty());
    lab.nodescope("shell web -- true").fails(125, "shell web -c setup");

    let script = "cat /tmp/run; echo opened; read _; cat /tmp/run; wc -l </data/runs";
    let mut session = lab.nodescope("shell web -c setup -i -- sh -c").arg(script).spawn().until("opened");
    let id = session.stderr().split("files of run ").nth(1).unwrap()[..12].to_owned();
    let containers = || lab.on_node(chosen_node(), "ctr -n k8s.io containers ls -q").ok();
    wait_until("the kubelet to remove that run", || !containers().contains(&id));
    session.stdin.take();
    let numbers = Vec::from_iter(session.finish().ok().lines().filter_map(|line| line.parse::<u32>().ok()));
    assert!(numbers[0] == numbers[1] && numbers[2] > numbers[0], "{numbers:?}");
}

#[test]
fn a_finished_pod_has_its_layer_and_names_the_volumes_that_have_gone() {
    let lab = Lab::shared();
    create(
        &lab,
        "job",
        "echo result >/tmp/out; echo lost >/data/file; ln -s data /link; rmdir /work",
        json!({"workingDir": "/work"}),
        json!({"restartPolicy": "Never"}),
    );
    lab.create_pod("bare", DISTROLESS, json!({"command": ["/no-such-program"]}), json!({"restartPolicy": "Never"}));
    until_phase(&lab, "job", "Succeeded");
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes/*", lab.get("pod/job", ".metadata.uid"));
    wait_until("the volumes to go", || {
        lab.on_node(chosen_node(), &format!("ls -d {volumes}/*")).run().stdout.is_empty()
    });
    assert_eq!(lab.nodescope("shell job -- cat /tmp/out").fails(0, "taken down the volumes at /data").text(), "result");
    for path in ["/data/file", "/d?ta/*", "/link", "/*/out"] {
        lab.nodescope(&format!("cp job:{path} lost")).fails(2, "taken down the volume at /data");
    }
    assert_eq!(lab.nodescope("shell job -- pwd").fails(0, "/work has been removed").text(), "/");
    lab.nodescope("cp job:/tmp kept").ok();
    assert_eq!(fs::read_to_string(lab.file("kept/out")).unwrap(), "result\n");

    until_phase(&lab, "bare", "Failed");
    let terminal = Terminal::open(&lab);
    terminal.enter("nodescope shell bare; echo ended $?");
    terminal.until("/ #");
    terminal.enter("tr a-z A-Z </www/healthz; exit 7");
    assert!(terminal.until("ended 7").contains("OK"));

    let id = lab.get("pod/job", ".status.containerStatuses[0].containerID").replace("containerd://", "");
    lab.on_node(chosen_node(), &format!("ctr -n k8s.io snapshots rm {id}")).ok();
    lab.nodescope("shell job -- true").fails(125, "has removed that run");
}

#[test]
fn deleting_the_pod_ends_the_session_and_leaves_nothing_on_the_node() {
    let lab = Lab::shared();
    exited_beside_another(&lab, "web", "true", json!({}));
    let uid = lab.get("pod/web", ".metadata.uid");
    let marker = format!("marker-{}", lab.namespace);
    let session = lab.nodescope("shell web -c app -- sh -c").arg(format!("cd /data; echo in; sleep 9999; : {marker}"));
    let session = session.spawn().until("in\n");
    lab.kubectl("delete pod web --wait=false").ok();
    session.finish().fails(125, "the kubelet has removed");
    let left =
        format!("grep -l {uid} /proc/*/mountinfo; pgrep -f '[m]{}'; ls -d /var/lib/kubelet/pods/{uid}", &marker[1..]);
    wait_until("the node to be clean", || lab.on_node(chosen_node(), &left).run().stdout.is_empty());
}

#[test]
fn a_finished_pods_power_over_the_node_is_not_lent() {
    let lab = Lab::shared();
    let volumes = json!([{"name": "etc", "hostPath": {"path": "/etc"}}]);
    let app = json!({"command": ["true"], "volumeMounts": [{"name": "etc", "mountPath": "/host"}]});
    lab.create_pod("installer", BUSYBOX, app, json!({"restartPolicy": "Never", "volumes": volumes}));
    lab.create_pod("plain", BUSYBOX, json!({"command": ["true"]}), json!({"restartPolicy": "Never"}));
    lab.create_pod(
        "on-host",
        BUSYBOX,
        json!({"command": ["true"]}),
        json!({"restartPolicy": "Never", "hostNetwork": true}),
    );
    exited_beside_another(&lab, "failed", "exit 1", json!({"securityContext": {"privileged": true}}));
    let (user, looker) = (lab.user_with(&["exec"]), lab.user_with(&["inspect"]));
    until_phase(&lab, "installer", "Succeeded");
    until_phase(&lab, "plain", "Succeeded");
    lab.nodescope(&format!("{user} shell plain -- true")).ok();
    lab.nodescope(&format!("{looker} shell plain -- true")).fails(125, "exec");
    lab.nodescope(&format!("{user} shell installer -- true")).fails(125, "had a path of the node");
    until_phase(&lab, "on-host", "Succeeded");
    lab.nodescope(&format!("{user} shell on-host -- true")).fails(125, "shares a namespace of the node");
    lab.nodescope(&format!("{user} shell failed -c app -- true")).fails(125, "was privileged");
    let settings = lab.nodescope("shell failed -c app -- grep -cE ' /(sys|proc/sys) [a-z]+ ro,' /proc/mounts").ok();
    assert_eq!(settings, "2");
    lab.nodescope("shell installer -- test -f /host/machine-id").ok();
}

#[test]
fn a_removed_working_folder_keeps_nobody_out() {
    let lab = Lab::shared();
    let script = "cd /; mv /unpack /srv; echo kept >/tmp/note; exec sleep 100000";
    lab.create_pod("web", BUSYBOX, json!({"workingDir": "/unpack", "command": ["sh", "-c", script]}), json!({}));
    lab.ready("web");
    wait_until("the move", || lab.nodescope("cp web:/tmp/note -").run().text() == "kept");
    assert_eq!(lab.nodescope("shell web -- pwd").fails(0, "/unpack has been removed").text(), "/");
    lab.nodescope("cp web:note -").fails(2, "/unpack has been removed");
    lab.nodescope("shell web -- test -e /unpack").fails(1, "");
}
