//! Agent commands on a node that has no agent.

use nix::sys::signal::Signal;
use nodescope_tests::{AGENT_IMAGE, BUSYBOX, DISTROLESS, Lab, Undo, wait_until};
use serde_json::json;

fn on_demand_pods(lab: &Lab) -> String {
    lab.get("pods -A -l nodescope.io/purpose=on-demand-agent", ".items[*].metadata.name")
}

fn keep_agent_off_node2(lab: &Lab) -> Undo {
    let patch = |node: Option<&str>| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}}});
        lab.kubectl("-n nodescope patch daemonset nodescope-agent -p").arg(patch.to_string())
    };
    patch(Some("node1")).ok();
    wait_until("the agent to go", || {
        lab.get("-n nodescope pods --field-selector spec.nodeName=node2", ".items[*].metadata.name").is_empty()
    });
    Undo::by(patch(None))
}

#[test]
fn it_serves_every_command_on_a_tainted_node_with_no_cni_and_then_goes() {
    let lab = Lab::exclusive();
    lab.create_pod("web", DISTROLESS, json!({}), json!({"nodeName": "node2"}));
    lab.ready("web");
    let _restore = crate::install::restore(&lab);
    let _back = keep_agent_off_node2(&lab);
    let _ready = Undo::by(lab.kubectl("wait --timeout 100s --for condition=Ready node/node2"));
    lab.kubectl("taint node node2 broken=yes:NoSchedule").ok();
    let _untainted = Undo::by(lab.kubectl("taint node node2 broken-"));
    lab.on_node(2, "cd /etc/cni/net.d && for file in *.conflist; do mv $file $file.off; done").ok();
    let _mended = Undo::by(lab.on_node(2, "cd /etc/cni/net.d && for file in *.off; do mv $file ${file%.off}; done"));

    lab.nodescope("ps node/node2 --no-fallback").fails(2, "no agent runs on the node");
    lab.nodescope("sessions --node node2").fails(2, "no agent runs on the node");
    lab.nodescope("ps node/absent").fails(2, "there is no such node");
    let refused = lab.nodescope(&format!("{} ps node/node1 --agent-image {AGENT_IMAGE}", lab.user_with(&[])));
    assert!(!refused.fails(2, "you lack").stderr.contains("on-demand"));

    let in_pod = lab.nodescope("shell web -- cat /www/healthz").spawn();
    let here = format!("ps web -o json --agent-image {AGENT_IMAGE} --agent-namespace {}", lab.namespace);
    let processes = lab.nodescope(&here).spawn();
    let piped = lab.nodescope("shell node/node2 -- sh -c 'hostname; wc -c; exit 7'").stdin(vec![0; 1 << 20]);
    assert_eq!(piped.fails(7, "starting an on-demand agent in pod nodescope-debug/").text(), "node2\n1048576");
    assert_eq!(in_pod.finish().ok(), "ok");
    assert!(processes.finish().ok().contains("/httpd"));
    assert_eq!(on_demand_pods(&lab), "");

    // A capture that kept its own transport would be full of the kubelet's port.
    let capture = lab
        .nodescope("capture node/node2 -w out.pcapng --agent-priority-class system-node-critical")
        .spawn()
        .until("capturing");
    let pod = lab.kubectl(&format!("-n nodescope-debug get pod {} -o json", on_demand_pods(&lab))).json();
    assert_eq!(pod["spec"]["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!(pod["spec"]["priorityClassName"], "system-node-critical");
    assert_eq!((&pod["spec"]["hostNetwork"], pod["spec"]["volumes"].as_array().unwrap().len()), (&json!(true), 1));
    lab.on_node(2, "dd if=/dev/zero bs=1000 count=300 >/dev/udp/198.18.0.1/9; true").ok();
    capture.signal(Signal::SIGINT);
    capture.finish().ok();
    let packets = |filter: &str| {
        lab.command("tshark", "-r out.pcapng -T fields -e frame.number -Y").arg(filter).ok().lines().count()
    };
    assert!(packets("udp.port == 9") > 0);
    assert_eq!(packets("tcp.port == 10250"), 0);
    assert_eq!(on_demand_pods(&lab), "");

    // A pod in nodescope-debug gets a copy of its pull secret, which goes when it does.
    lab.kubectl("create secret docker-registry pull --docker-username a --docker-password b").ok();
    let made = lab.nodescope(&format!("debug node/node1 --image {BUSYBOX} --image-pull-secret pull -q -- true"));
    made.fails(0, "is privileged: whoever may exec in it has access to node node1");
    let copies = || lab.get("-n nodescope-debug secrets", ".items[*].metadata.name");
    assert!(copies().starts_with("pull-"));
    assert_eq!(lab.get("-n nodescope-debug pods", ".items[*].spec.imagePullSecrets[*].name"), copies());
    lab.nodescope("cleanup").ok();
    wait_until("the copy to go", || copies().is_empty());

    let interrupted = lab.nodescope("ps node/node2").spawn().until("starting an on-demand agent");
    interrupted.signal(Signal::SIGTERM);
    interrupted.finish();
    lab.nodescope("ps node/node2 --agent-image 127.0.0.1:1/missing:1").fails(2, "with --agent-image");
    let _frozen = lab.freeze(2, "kubelet");
    let debug = super::debug(&lab, "node/node2 -i").spawn();
    lab.nodescope("shell node/node2 -- true").fails(125, "no pod can start on node node2");
    debug.finish().fails(125, "no pod can start on node node2");
    assert_eq!((on_demand_pods(&lab).as_str(), super::pod_names(&lab).as_str()), ("", "web"));
}

#[test]
fn its_pod_ends_by_itself_when_the_client_is_killed() {
    let lab = Lab::shared();
    let shell = format!("{} shell node/node1 -- sh -c 'echo in-$((1+1)); cat'", lab.user_with_own_agent());
    lab.nodescope(&shell).spawn().until("in-2").signal(Signal::SIGKILL);
    wait_until("the pod to end", || lab.get("pods", ".items[*].status.phase") == "Succeeded");
    lab.nodescope("cleanup --finished").fails(0, "kept without --all-users");
    assert_ne!(super::pod_names(&lab), "");
    lab.nodescope(&format!("cleanup --finished --as {} --as-group system:masters", lab.namespace)).ok();
    assert_eq!(super::pod_names(&lab), "");
}

#[test]
fn a_privileged_pod_is_kept_apart_and_announced_and_has_a_deadline() {
    let lab = Lab::shared();
    lab.pod("web", BUSYBOX);
    let user = &lab.namespace;
    let debug = |flags: &str| lab.nodescope(&format!("debug --image {BUSYBOX} {flags}"));
    for (flags, namespace, deadline) in [
        ("node/node1", "nodescope-debug", json!(43200)),
        ("node/node1 --profile netadmin --keep --deadline 1h", "nodescope-debug", json!(3600)),
        ("node/node1 -n kube-system", "kube-system", json!(43200)),
        ("node/node1 --profile baseline", user, json!(43200)),
        ("web --copy-to copy --profile sysadmin", user, json!(43200)),
        ("web --copy-to copy", user, json!(null)),
    ] {
        let pod = debug(&format!("{flags} --dry-run -o json")).json();
        assert_eq!(pod["metadata"]["namespace"], namespace, "{flags}");
        assert_eq!(pod["spec"]["activeDeadlineSeconds"], deadline, "{flags}");
    }
    debug("node/node1 --deadline 0").fails(125, "must have a deadline");
    debug("node/node1 -n nodescope").fails(125, "may not go to namespace nodescope");
    debug("web --copy-to copy --profile sysadmin --no-wait -q").fails(0, "/copy is privileged");
    debug("web -c root --profile sysadmin --no-wait -q").fails(0, "container root is privileged");

    // Someone who may create pods only in their own namespace has to name it.
    let own_agent = lab.user_with_own_agent();
    lab.nodescope(&format!("ps node/node1 --as {user} --agent-image {AGENT_IMAGE}")).fails(2, "--agent-namespace");
    debug(&format!("node/node1 --as {user}")).fails(125, "name another namespace with -n");
    assert_eq!(super::pod_names(&lab), "copy web");
    let bundle = lab.nodescope(&format!("bundle node/node1 -o json {own_agent}")).run();
    assert!(bundle.stderr.contains("is privileged"), "{}", bundle.stderr);
}

#[test]
fn a_windows_node_fails_at_once() {
    let lab = Lab::exclusive();
    lab.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "win", "labels": {"kubernetes.io/os": "windows"}}}));
    let _removed = Undo::by(lab.kubectl("delete node win"));
    lab.nodescope(&format!("shell node/win --agent-image {AGENT_IMAGE} -- true")).fails(125, "runs windows");
    super::debug(&lab, "node/win -i").fails(125, "runs windows");
    assert_eq!(on_demand_pods(&lab) + &super::pod_names(&lab), "");

    lab.create_pod("web", DISTROLESS, json!({}), json!({"nodeName": "win"}));
    lab.nodescope("debug web -i").fails(125, "the default image is for Linux");
    assert_eq!(super::ephemeral_names(&lab, "web"), "");
    lab.create_pod(
        "declared",
        DISTROLESS,
        json!({}),
        json!({"nodeName": "win", "os": {"name": "windows"}, "securityContext": {"runAsNonRoot": true}}),
    );
    for mode in ["", "--copy-to copy"] {
        lab.nodescope(&format!("debug declared --image nanoserver --dry-run=server {mode}")).ok();
    }
}
