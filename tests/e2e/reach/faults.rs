//! Broken routes, endpoints and paths, and the rules that discard packets.

use nodescope_tests::{BUSYBOX, Lab, Undo, chosen_node, chosen_node_name, proxies_by_nftables, server, wait_for};
use serde_json::{Value, json};

use super::{create_server, each, expose, in_network, report};

/// The rule of the report that holds `text`. Other tests' rules may count packets at the same time.
fn rule<'a>(report: &'a Value, text: &str) -> Option<&'a Value> {
    report["firewall"].as_array().unwrap().iter().find(|it| it["rule"].as_str().unwrap().contains(text))
}

/// Changes a node in a way that touches only this test's pods.
fn on_node(lab: &Lab, node: u8, add: &str, remove: &str, what: &str) -> Undo {
    lab.on_node(node, &format!("{add} {what}")).ok();
    Undo::by(lab.on_node(node, &format!("{remove} {what}")))
}

#[test]
fn the_first_step_that_fails_is_named_with_the_rule_behind_it() {
    let lab = Lab::shared();
    create_server(&lab, "far", "node2");
    lab.create_pod("idle", BUSYBOX, json!({}), json!({}));
    lab.create_pod("on-node", BUSYBOX, json!({}), json!({"hostNetwork": true}));
    let client = lab.pod("client", BUSYBOX);
    let far = lab.ready("far");
    lab.ready("idle");
    let web = expose(&lab, "web", &["far"], json!({}));
    expose(&lab, "mixed", &["far", "idle"], json!({}));
    expose(&lab, "empty", &[], json!({}));
    let user = lab.user_with(&["exec"]);
    let reach = |arguments: &str| lab.nodescope(&format!("reach client {arguments}"));

    let near = chosen_node_name();

    let idle = format!("1 of 2 ready endpoints failed: pod idle on {near}");
    let mixed = report(reach("svc/mixed --timeout 30s"), Some("endpoints"), &idle);
    let mut results = each(&mixed["endpoints"], "/dial/result");
    results.sort_by_key(ToString::to_string);
    assert_eq!(results, ["answered", "refused"]);
    // kube-proxy sets its counters back whenever another test changes a Service. Its nftables rules have none.
    wait_for("kube-proxy's rule", || {
        let empty = report(reach("svc/empty --timeout 500ms"), Some("endpoints"), "no endpoints");
        let named = rule(&empty, &format!("{}/empty:web has no endpoints", lab.namespace)).is_some();
        (named != proxies_by_nftables()).then_some(())
    });

    in_network(&lab, "client", &format!("iptables -A OUTPUT -d {web} -p tcp -j REJECT --reject-with tcp-reset"));
    let own = report(reach("svc/web --timeout 30s"), Some("service"), "its endpoints answer");
    assert_eq!(rule(&own, &web).unwrap()["pod"], format!("{}/client", lab.namespace));
    in_network(&lab, "client", &format!("iptables -F OUTPUT; ip route add blackhole {web}"));
    report(reach("svc/web"), Some("route"), "a blackhole route");

    let drop_at = |node, port| {
        on_node(
            &lab,
            node,
            "iptables -w -I",
            "iptables -w -D",
            &format!("FORWARD -s {client} -d {far} -p tcp --dport {port} -j DROP"),
        )
    };
    let _rules = [drop_at(chosen_node(), server::HTTP), drop_at(2, server::GRPC)];
    let near_side = format!("pod/far:{} --timeout 300ms", server::HTTP);
    let text = reach(&near_side).fails(1, "").text();
    assert!(
        text.contains("the first step that fails is connect")
            && text.contains(&format!("firewall: on node {near}, filter FORWARD `-s {client}/32")),
        "{text}"
    );
    let far_side = report(reach(&format!("pod/far:{} --timeout 300ms", server::GRPC)), Some("connect"), "timed out");
    let found = rule(&far_side, &client).unwrap();
    assert_eq!(json!([found["node"], found["chain"], found["busy"]]), json!(["node2", "FORWARD", false]));

    let hidden = reach(&format!("{near_side} {user}")).fails(1, &format!("the firewall of node {near} is left out"));
    assert!(!hidden.text().contains("FORWARD"));
    let binding = format!("clusterrolebinding {}", lab.namespace);
    lab.kubectl(&format!("create {binding} --clusterrole nodescope-inspect --user {}-exec", lab.namespace)).ok();
    let _binding = Undo::by(lab.kubectl(&format!("delete {binding}")));
    wait_for("the binding", || reach(&format!("{near_side} {user}")).run().text().contains("FORWARD").then_some(()));
    lab.ready("on-node");
    lab.nodescope(&format!("{user} reach on-node pod/far:18400")).fails(2, "shares the node's network");
}

#[test]
fn a_narrow_path_passes_and_a_black_hole_fails() {
    let lab = Lab::shared();
    create_server(&lab, "narrow", "node2");
    create_server(&lab, "hole", "node2");
    lab.pod("client", BUSYBOX);
    let narrow = lab.ready("narrow");
    let _ = lab.ready("hole");
    let reach = |pod: &str| lab.nodescope(&format!("reach client pod/{pod}:{} --timeout 30s", server::HTTP));
    let sizes =
        |report: Value| json!([report["path"]["localMtu"], report["path"]["pathMtu"], report["path"]["blackHole"]]);

    assert_eq!(sizes(report(reach("hole"), None, "reaches")), json!([1500, 1500, false]));
    let _route = on_node(
        &lab,
        chosen_node(),
        "ip route add",
        "ip route del",
        &format!("{narrow} via 198.18.0.12 mtu lock 1300"),
    );
    assert_eq!(sizes(report(reach("narrow"), None, "reaches")), json!([1500, 1300, false]));
    // A veth discards what is too large for it, and has room for a VLAN tag's four bytes.
    in_network(&lab, "hole", "ip link set eth0 mtu 1400");
    assert_eq!(sizes(report(reach("hole"), Some("mtu"), "vanish without notice")), json!([1500, 1404, true]));
    in_network(&lab, "hole", "iptables -A INPUT -p icmp -j DROP");
    assert_eq!(report(reach("hole"), None, "reaches")["steps"][3]["status"], "unknown");
}

#[test]
fn a_rule_that_drops_only_other_traffic_meanwhile_is_not_named() {
    let lab = Lab::shared();
    create_server(&lab, "server", &chosen_node_name());
    let client = lab.pod("client", BUSYBOX);
    lab.ready("server");
    // Nothing in this rule's text says that it is not for the test's packets.
    in_network(&lab, "server", "iptables -A INPUT -m length --length 1000:1500 -j DROP");
    let _noise = lab.kubectl("exec server -- timeout 100 ping -q -i 0.05 -s 1200 127.0.0.1").spawn();
    let is_rising = || !in_network(&lab, "server", "iptables-save -c").contains("[0:0] -A INPUT");
    wait_for("the other traffic", || is_rising().then_some(()));

    let refused =
        report(lab.nodescope(&format!("reach client pod/server:{}", server::CLOSED)), Some("connect"), "refused");
    assert_eq!(refused["firewall"], json!([]));
    let drop = &refused["drops"][0];
    assert_eq!(
        json!([drop["reason"], drop["pod"], drop["sourceAddress"]]),
        json!(["NO_SOCKET", format!("{}/server", lab.namespace), client])
    );

    in_network(&lab, "server", &format!("iptables -A INPUT -p tcp --dport {} -j DROP", server::HTTP));
    let reach = lab.nodescope(&format!("reach client pod/server:{} --timeout 300ms", server::HTTP));
    let dropped = report(reach, Some("connect"), "timed out");
    assert_eq!(json!(each(&dropped["firewall"], "/confirmed")), json!([true]));
    assert!(rule(&dropped, "--dport").is_some() && dropped["drops"][0]["reason"] == "NETFILTER_DROP", "{dropped}");
}
