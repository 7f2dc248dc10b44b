//! What only a node with systemd and cgroup v2 can show. `make test-vm` runs these.

use nodescope_tests::{DISTROLESS, Lab, Undo, wait_until};
use serde_json::json;

#[test]
#[ignore = "needs node9"]
fn a_node_shell_has_a_cgroup_of_its_own_and_leaves_none() {
    let lab = Lab::exclusive();
    let agent = format!("-n nodescope pod/{}", lab.agent_pod(9));
    let container = || lab.get(&agent, ".status.containerStatuses[0].containerID");
    let before = (container(), lab.on_node(9, "pgrep -of '^/usr/bin/nodescope-agent serve'").ok());
    let cgroup = lab.nodescope("shell node/node9 -- cat /proc/self/cgroup").ok();
    assert!(cgroup.starts_with("0::/nodescope-session-"), "{cgroup}");

    assert_eq!(lab.get(&agent, ".spec.containers[0].resources.limits.memory"), "1Gi");
    let fill = "dd if=/dev/zero of=/dev/null bs=1100M count=1 iflag=fullblock && cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.peak";
    let peak: u64 = lab.nodescope("shell node/node9 -- sh -c").arg(fill).ok().parse().unwrap();
    assert!(peak > 1024 << 20, "{peak}");
    assert_eq!((container(), lab.on_node(9, "pgrep -of '^/usr/bin/nodescope-agent serve'").ok()), before);
    wait_until("the cgroups to go", || {
        lab.on_node(9, "find /sys/fs/cgroup -name 'nodescope-session-*'").ok().is_empty()
    });
}

#[test]
#[ignore = "needs node9"]
fn a_shell_in_a_distroless_pod_runs_in_the_containers_cgroup() {
    let lab = Lab::shared();
    lab.create_pod("web", DISTROLESS, json!({}), json!({"nodeName": "node9"}));
    lab.ready("web");
    let script = "cat /www/healthz; cmp /proc/self/cgroup /proc/1/cgroup && echo same";
    assert_eq!(lab.nodescope("shell web -- sh -c").arg(script).ok(), "ok\nsame");
    let row = lab.nodescope("top web --once -o json").json()["items"][0].clone();
    assert!(row["cpuPressurePercent"].is_number() && row["ioPressurePercent"].is_number(), "{row}");
}

#[test]
#[ignore = "needs node9"]
fn a_units_journal_is_what_journalctl_shows() {
    let lab = Lab::shared();
    let unit = &lab.namespace;
    let write =
        |text: &str| lab.on_node(9, &format!("systemd-run -q --wait --unit {unit} sh -c 'echo {text}; sleep 1'")).ok();
    write("first");
    let following = lab.nodescope(&format!("logs node/node9 --unit {unit} -f --since 1h")).spawn().until(" first\n");
    write("second");
    drop(following.until(" second\n"));
    wait_until("journalctl to end", || !lab.on_node(9, "pgrep -x journalctl").succeeds());
    wait_until("the same lines", || {
        let ours = lab.nodescope(&format!("logs node/node9 --unit {unit} --tail 3 -o json")).run().json_lines();
        let ours: Vec<_> = ours.iter().map(|line| line["message"].as_str().unwrap()).collect();
        ours.join("\n") == lab.on_node(9, &format!("journalctl -u {unit} -n 3 -o cat")).ok()
    });
}

#[test]
#[ignore = "needs node9"]
fn a_native_nftables_rule_shows_when_it_drops() {
    let lab = Lab::shared();
    let _removed = Undo::by(lab.on_node(9, "nft delete table inet own"));
    let rules =
        "table inet own {\n chain in {\n type filter hook input priority 0\n iif lo udp dport 9 counter drop\n }\n}\n";
    lab.on_node(9, "nft -f -").stdin(rules).ok();
    let _sender = lab.on_node(9, "while echo >/dev/udp/127.0.0.1/9; read -t 0.2; (($? > 128)); do :; done").spawn();
    wait_until("the rule", || lab.nodescope("net node/node9").ok().contains("udp dport 9 counter drop"));
}

#[test]
#[ignore = "needs node9"]
fn why_reads_a_netem_queue_as_tc_has_set_it() {
    let lab = Lab::shared();
    let probe = json!({"httpGet": {"port": 8080, "path": "/healthz"}, "periodSeconds": 2, "timeoutSeconds": 2});
    lab.create_pod("web", DISTROLESS, json!({"readinessProbe": probe}), json!({"nodeName": "node9"}));
    let address = lab.ready("web");
    let in_pod = format!(
        "for n in $(ip netns | cut -d' ' -f1); do ip -n $n addr | grep -q ' {address}/' && echo $n; done; true"
    );
    let network = lab.on_node(9, &in_pod).ok();
    lab.on_node(9, &format!("tc -n {network} qdisc add dev eth0 root netem delay 3s loss 10%")).ok();
    let expected =
        "a netem queueing discipline on eth0 of its pod delays each packet by 3.0s and drops 10% of the packets";
    wait_until("the finding", || lab.nodescope("why web --no-replay").run().text().contains(expected));
}
