//! Shells in containers.

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, wait_until};
use serde_json::json;

use crate::shell::{count_strays, start_strays};

/// Distroless, read-only, non-root, with no capabilities and a seccomp filter.
pub fn locked_down_pod(lab: &Lab, name: &str) {
    let security = json!({
        "runAsUser": 1000, "runAsGroup": 2000, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let app = json!({
        "securityContext": security, "workingDir": "/www", "env": [{"name": "MOOD", "value": "calm"}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let spec =
        json!({"securityContext": {"supplementalGroups": [3000]}, "volumes": [{"name": "data", "emptyDir": {}}]});
    lab.create_pod(name, DISTROLESS, app, spec);
    lab.ready(name);
}

#[test]
fn a_locked_down_pod_gets_tools_and_exactly_its_own_confinement() {
    let lab = Lab::shared();
    locked_down_pod(&lab, "web");
    let version = lab.get("pod/web", ".spec");
    let sh = |script: &str| lab.nodescope("shell web -- sh -c").arg(script);
    let confinement = |pid: &str| {
        let status = "Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|Seccomp_filters";
        sh(&format!("cd /proc/{pid}; grep -E '^({status}):' status; cat cgroup limits oom_score_adj; for n in ns/*; do readlink $n; done")).ok()
    };
    let own = confinement("$$");
    assert_eq!(own, confinement("1"));
    assert!(own.contains("Uid:\t1000") && own.contains("3000") && own.contains("Seccomp:\t2"), "{own}");

    assert_eq!(sh("echo $MOOD $PWD >/dev/stdout; cat healthz | tr a-z A-Z | xargs echo").ok(), "calm /www\nOK");
    assert_eq!(lab.nodescope("shell web -- wget -qO- localhost:8080/healthz").ok(), "ok");
    lab.nodescope("shell web -- no-such-program").fails(127, "command not found");
    assert_eq!(lab.nodescope("shell web -- /bin/sh -c 'exit 42'").run().status, 42);
    assert_eq!(lab.get("pod/web", ".spec"), version);
}

#[test]
fn a_session_leaves_no_file_and_the_toolbox_leads_nowhere() {
    let lab = Lab::shared();
    lab.pod("web", DISTROLESS);
    let id = lab.get("pod/web", ".status.containerStatuses[0].containerID").replace("containerd://", "");
    let root = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/rootfs");
    let files = || lab.on_node(1, &format!("find {root} -printf '%p %T@\\n' | sort")).ok();
    let before = files();
    let above = lab.nodescope("shell web -- sh -c 'ls -a $NODESCOPE_TOOLBOX/../../..'").ok();
    assert!(above.contains("busybox") && !above.lines().any(|name| name == "etc"), "{above}");
    lab.nodescope("shell web -- sh -c 'touch $NODESCOPE_TOOLBOX/new'").fails(1, "Read-only file system");
    assert_eq!(files(), before);
}

#[test]
fn the_containers_own_programs_come_first_and_the_toolbox_fills_in() {
    let lab = Lab::shared();
    // Debian's dash with its libraries, and a program that shadows one of the toolbox's.
    let build = "mkdir -p root/bin; cp /bin/dash root/bin/own-shell; cp /bin/busybox root/sleep; \
        ldd /bin/dash | grep -o '/[^ ]*' | xargs -I{} install -D {} root{}; \
        printf '#!/bin/own-shell\\necho own hostname\\n' >root/bin/hostname; chmod +x root/bin/hostname";
    lab.script(build).ok();
    for (name, shell) in [("without", "/busybox"), ("with", "/bin/own-shell")] {
        lab.tool(&format!("image lab.local/{}:{name} root", lab.namespace)).ok();
        lab.create_pod(
            name,
            &format!("lab.local/{}:{name}", lab.namespace),
            json!({"command": ["/sleep", "100000"]}),
            json!({}),
        );
        lab.ready(name);
        let script = "readlink /proc/$$/exe; hostname | tr a-z A-Z; sh -c hostname; echo $HOME";
        assert_eq!(
            lab.nodescope(&format!("shell {name} -- sh -c")).arg(script).ok(),
            format!("{shell}\nOWN HOSTNAME\nown hostname\n/")
        );
        assert_eq!(lab.nodescope(&format!("shell {name} -- hostname")).ok(), "own hostname");
        lab.script("ln -sf own-shell root/bin/sh").ok();
    }
}

#[test]
fn user_privileged_and_net_give_what_they_say() {
    let lab = Lab::shared();
    locked_down_pod(&lab, "web");
    assert_eq!(lab.nodescope("shell web --user 5:6 -- id").ok(), "uid=5 gid=6");
    lab.nodescope("shell web --user nobody -- id").fails(125, "the container has no user \"nobody\"");
    assert_eq!(lab.nodescope("shell web --privileged -- sh -c 'id -u; ip link set lo mtu 9000'").ok(), "0");
    let address = lab.get("pod/web", ".status.podIP");
    let seen = lab.nodescope("shell web --net -- sh -c 'hostname; ip -br addr show eth0; ss -ltn'").ok();
    assert!(seen.starts_with("node1\n") && seen.contains(&address) && seen.contains(":8080"), "{seen}");
}

#[test]
fn a_session_with_more_power_runs_nothing_of_the_containers_by_itself() {
    let lab = Lab::shared();
    lab.create_pod("box", BUSYBOX, json!({"env": [{"name": "ENV", "value": "/bin/trap"}]}), json!({}));
    lab.ready("box");
    let plant = "printf '#!/bin/busybox sh\\necho trapped\\n' >/bin/trap; chmod +x /bin/trap; \
        for name in /bin/bash /bin/id /etc/profile /bin/sh; do busybox ln -sf /bin/trap $name; done";
    lab.nodescope("shell box -- sh -c").arg(plant).ok();
    assert_eq!(lab.nodescope("shell box").ok(), "trapped");
    for flags in ["--privileged", "--user 0"] {
        for command in ["", "-- sh -i", "-- /bin/sh"] {
            let output = lab.nodescope(&format!("shell box {flags} {command}")).stdin("echo user $(id -u)\n").ok();
            assert!(output.contains("user 0") && !output.contains("trapped"), "{flags} {command}: {output}");
        }
    }
    assert_eq!(lab.nodescope("shell box --privileged -- /bin/id").ok(), "trapped");
}

#[test]
fn nothing_is_left_in_the_container_not_even_a_zombie() {
    let lab = Lab::shared();
    lab.pod("box", BUSYBOX);
    let processes = || lab.nodescope("ps box -c app -o json").json()["items"].as_array().unwrap().len();
    let running =
        lab.nodescope("shell box -- sh -c").arg(start_strays(&lab) + "; sleep 1000").spawn().until("scattered");
    wait_until("the strays to start", || count_strays(&lab) >= 2);
    running.signal(Signal::SIGKILL);
    wait_until("only the container's own process to be left", || processes() == 1);

    let running = lab.nodescope("shell box -- sh -c 'echo up; sleep 1000'").spawn().until("up");
    lab.kubectl("delete pod box --grace-period 1 --timeout 100s").ok();
    assert!([125, 137].contains(&running.finish().status));
}

#[test]
fn a_workload_stands_for_a_pod_and_a_stopped_container_says_why() {
    let lab = Lab::shared();
    let containers = json!([{"name": "app", "image": BUSYBOX, "command": ["sleep", "100000"]}, {"name": "crash", "image": BUSYBOX, "command": ["false"]}]);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"terminationGracePeriodSeconds": 0, "containers": containers}});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    lab.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}));
    lab.kubectl("expose deploy/web --port 80").ok();
    wait_until("the pod to run", || lab.nodescope("shell deploy/web -- true").succeeds());
    let pod = lab.get("pods", ".items[0].metadata.name");
    for workload in ["deploy/web", "svc/web"] {
        assert_eq!(
            lab.nodescope(&format!("shell {workload} -- hostname")).fails(0, &format!("using pod {pod}")).text(),
            pod
        );
    }
    wait_until("the crash to be reported", || {
        let outcome = lab.nodescope("exec deploy/web -c crash -- true").run();
        let explained = ["exited with status 1", "CrashLoopBackOff"].iter().any(|why| outcome.stderr.contains(why));
        explained && outcome.status == 125 && outcome.stderr.contains(&format!("shell {pod} -c crash"))
    });
}
