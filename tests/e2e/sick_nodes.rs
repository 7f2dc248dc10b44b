//! The agent answers when the daemons or the network of its node have failed.

use nix::sys::signal::Signal;
use nodescope_tests::{DISTROLESS, Lab, Undo, proxies_by_nftables, wait_until};
use serde_json::json;

use crate::handshake::agent_address;

fn pod_on_node2(lab: &Lab) -> String {
    lab.create_pod("web", DISTROLESS, json!({}), json!({"nodeName": "node2"}));
    lab.ready("web")
}

/// A shell on the node and in the pod, `ps` with names, and a capture, all with a key that the agent has not seen.
fn shell_ps_and_capture_work(lab: &Lab, pod_address: &str) {
    let _ = std::fs::remove_dir_all(lab.file("cache"));
    assert_eq!(lab.nodescope("shell node/node2 -- hostname").ok(), "node2");
    assert_eq!(lab.nodescope("shell web -- cat /www/healthz").ok(), "ok");
    let processes = lab.nodescope("ps node/node2 -o json").json();
    assert!(
        processes["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|item| item["namespace"] == lab.namespace && item["container"] == "app")
    );
    let capture = lab.nodescope("capture web --count 1 -w out.pcapng -- udp port 9").spawn().until("capturing");
    lab.on_node(2, &format!("echo hello >/dev/udp/{pod_address}/9")).ok();
    capture.finish().fails(0, "1 packet");
}

/// Adds a firewall rule on node2, until the result is dropped.
fn firewall(lab: &Lab, rule: &str) -> Undo {
    lab.on_node(2, &format!("iptables -w -I {rule}")).ok();
    Undo::by(lab.on_node(2, &format!("iptables -w -D {rule}")))
}

fn cut_off_from_the_control_plane(lab: &Lab) -> Undo {
    firewall(lab, &format!("FORWARD -p tcp -d {} --dport 10250 -j DROP", agent_address(lab, 2).ip()))
}

#[test]
fn with_the_kubelet_frozen_the_agent_answers_and_an_upgrade_leaves_it_be() {
    let lab = Lab::exclusive();
    let address = pod_on_node2(&lab);
    let agent = lab.agent_pod(2);
    let _restore = crate::install::restore(&lab);
    let _ready_again = Undo::by(lab.kubectl("wait --timeout 100s --for condition=Ready node/node2"));
    let _frozen = lab.freeze(2, "kubelet");
    // The node still counts as Ready when this starts.
    lab.nodescope("install --agent-flag=--max-sessions=127").fails(0, "left as they are: node2");
    assert_eq!(
        (lab.agent_pod(2), lab.get(&format!("-n nodescope pod/{agent}"), ".metadata.deletionTimestamp")),
        (agent, String::new())
    );
    assert_ne!(lab.get("node/node2", ".status.conditions[?(@.type==\"Ready\")].status"), "True");
    shell_ps_and_capture_work(&lab, &address);
    crate::why::the_node_is_blamed_for(&lab, "web");

    let _blocked = cut_off_from_the_control_plane(&lab);
    let fan_out = lab.nodescope("shell --all-nodes --no-fallback -- hostname").spawn().until("node1: node1");
    assert_eq!(fan_out.stderr(), "", "the live node's answer did not wait for the dead one");
    fan_out.finish().fails(125, "cannot run on node node2: no route leads to its agent");
}

#[test]
fn with_containerd_frozen_or_restarted() {
    let lab = Lab::exclusive();
    let address = pod_on_node2(&lab);
    let frozen = lab.freeze(2, "containerd");
    shell_ps_and_capture_work(&lab, &address);
    // The agent logs each command. This is more than fits in the pipe of its log, which the frozen runtime does not read.
    for _ in 0..8 {
        lab.nodescope("shell node/node2 -- true").arg("x".repeat(8000)).ok();
    }
    drop(frozen);

    let mut survivor = lab.nodescope("shell web -- sh -c 'echo up; cat'").spawn().until("up");
    lab.on_node(2, "kill -KILL $(pgrep -ox containerd)").ok();
    wait_until("containerd to be back", || {
        lab.kubectl(&format!("-n nodescope exec {} -- nodescope-agent ping", lab.agent_pod(2))).succeeds()
    });
    shell_ps_and_capture_work(&lab, &address);
    survivor.stdin = None;
    survivor.finish().ok();
}

#[test]
fn with_kube_proxys_rules_gone_and_then_with_no_api_server_at_all() {
    let lab = Lab::exclusive();
    let address = pod_on_node2(&lab);
    let agent = agent_address(&lab, 2).ip();
    let (list, flush) = match proxies_by_nftables() {
        true => ("nft list map ip kube-proxy service-ips", "nft flush map ip kube-proxy service-ips"),
        false => ("iptables -w -t nat -S KUBE-SERVICES", "iptables -w -t nat -F KUBE-SERVICES"),
    };
    let restart = format!("kill -KILL $(pgrep -ox kube-proxy); until {list} | grep -q 198.19.0.1; do sleep 0.2; done");
    let _restarted = Undo::by(lab.on_node(2, &restart));
    let _frozen = lab.freeze(2, "kube-proxy");
    lab.on_node(2, flush).ok();
    // Connections made earlier would live on in conntrack.
    let _severed = firewall(&lab, &format!("FORWARD -s {agent} -p tcp -m multiport --dports 443,6443 -j DROP"));
    shell_ps_and_capture_work(&lab, &address);

    let _isolated = firewall(&lab, "OUTPUT -p tcp --dport 6443 -j DROP");
    lab.nodescope("shell node/node2 -- true").fails(125, "the agent cannot ask the API server, so the answer is no");
}

#[test]
fn with_the_pod_network_firewalled_from_the_control_plane() {
    let lab = Lab::exclusive();
    let address = pod_on_node2(&lab);
    let _blocked = cut_off_from_the_control_plane(&lab);
    shell_ps_and_capture_work(&lab, &address);
    let forced = lab.nodescope("ps node/node2 --route proxy").spawn();
    let doctor = lab.nodescope("doctor node/node2").spawn();
    forced.finish().fails(2, "pods/proxy: no answer");
    assert!(doctor.finish().ok().contains("let the control plane reach pods on TCP port 10250"));
}

#[test]
fn a_stalled_capture_does_not_block_a_shell() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    for route in ["proxy", "portforward"] {
        let mut capture = lab.nodescope(&format!("capture web --route {route} -w - -- udp"));
        let (_unread, writer) = std::io::pipe().unwrap();
        capture.command.stdout(writer);
        let capture = capture.spawn().until("capturing");
        lab.on_node(
            1,
            &format!(
                "for i in $(seq 500); do dd if=/dev/zero bs=60000 count=1 >/dev/udp/{address}/9; done 2>/dev/null"
            ),
        )
        .ok();
        let shell = || lab.nodescope(&format!("shell node/node1 --route {route} -- hostname")).ok();
        assert_eq!(shell(), "node1");
        capture.signal(Signal::SIGKILL);
        assert_eq!(shell(), "node1");
    }
}
