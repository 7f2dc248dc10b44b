use nodescope_tests::{Lab, wait_for};
use serde_json::json;

use super::{find, items, list, main_pid, node, number, on_node, start};

#[test]
fn sockets_agree_with_ss_and_name_their_peers() {
    let lab = Lab::shared();
    let server = start(&lab, "server", "syslogd -O /dev/null; nc -ll -p 8080 -e sleep 100000 &", json!({}), json!({}));
    let service = lab.kubectl("expose pod server --port 80 --target-port 8080 -o jsonpath={.spec.clusterIP}").ok();
    start(&lab, "client", &format!("until nc {server} 8080 -e sleep 100000; do sleep 1; done &"), json!({}), json!({}));
    let enter = |pod| format!("nsenter -n -t {}", main_pid(&lab, pod));
    let name = |kind| format!("{kind}/{}/server", lab.namespace);

    let connection = wait_for("a connection", || {
        items(lab.nodescope("sockets client --state established")).pop().filter(|it| it["command"] == "sleep")
    });
    assert_eq!(
        json!([connection["peerName"], connection["pod"], connection["retransmissions"].is_u64()]),
        json!([name("pod"), "client", true])
    );
    assert!(connection["rttMicroseconds"].as_u64() > Some(0));
    let ss = on_node(&lab, &format!("{} ss -Htnpe", enter("client"))).ok();
    for expected in [
        format!(":{} ", connection["localPort"]),
        format!("pid={},", connection["pid"]),
        format!("ino:{}", connection["inode"]),
    ] {
        assert!(ss.contains(&expected), "{expected} is not in {ss}");
    }
    let listeners = items(lab.nodescope("sockets server --listening --tcp"));
    let ss = on_node(&lab, &format!("{} ss -Htln", enter("server"))).ok();
    assert_eq!(
        (listeners.len(), listeners[0]["backlog"].to_string().as_str()),
        (1, ss.split_whitespace().nth(2).unwrap())
    );
    find(&items(lab.nodescope("sockets server --unix")), json!({"localAddress": "/dev/log", "command": "syslogd"}));
    let on_whole_node = items(lab.nodescope(&format!("sockets node/{} --port 8080", node())));
    assert_eq!(on_whole_node.iter().filter(|it| it["inode"] == listeners[0]["inode"]).count(), 1);
    find(
        &on_whole_node,
        json!({"inode": listeners[0]["inode"], "pod": "server", "container": "app", "localAddress": "::"}),
    );

    // Connecting a UDP socket sends nothing. No process of the pod holds it, so it has only its namespace's pod.
    let hold = format!("{} bash -c 'exec 3<>/dev/udp/{service}/80; echo held; read _'", enter("client"));
    let _holder = lab.on_node(number(), &hold).spawn().until("held");
    find(&items(lab.nodescope("sockets client --udp")), json!({"peerName": name("svc"), "pid": null, "pod": "client"}));
    lab.nodescope("sockets client --state open").fails(2, "the states are established, ");
}

#[test]
fn the_network_agrees_with_ip_and_a_dropping_rule_shows() {
    let lab = Lab::shared();
    let dns = json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.9"], "options": [{"name": "ndots", "value": "2"}]}});
    let address = start(&lab, "web", "ping -q -i 0.1 -c 3000 127.0.0.1 &", json!({}), dns);
    let enter = format!("nsenter -n -t {}", main_pid(&lab, "web"));
    let setup =
        "iptables -A INPUT -p icmp -j DROP; iptables -A INPUT -p udp -j REJECT; ip route add blackhole 192.0.2.0/24
        ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev eth0";
    on_node(&lab, &format!("{enter} sh -ec '{setup}'")).ok();
    let network =
        wait_for("a drop", || items(lab.nodescope("net web")).pop().filter(|it| it["firewallDrops"] != json!([])));
    assert_eq!(list(&network["firewallDrops"]).len(), 1, "{network}");
    find(list(&network["firewallDrops"]), json!({"chain": "INPUT", "rule": "-p icmp -j DROP"}));
    assert_eq!(network["resolver"], json!({"nameservers": ["127.0.0.9"], "search": [], "options": ["ndots:2"]}));
    find(
        list(&network["neighbours"]),
        json!({"address": "192.0.2.9", "mac": "02:00:00:00:00:09", "state": "permanent"}),
    );
    find(list(&network["routes"]), json!({"destination": "192.0.2.0/24", "kind": "blackhole"}));
    let route = &on_node(&lab, &format!("{enter} ip -j route show default")).json()[0];
    find(
        list(&network["routes"]),
        json!({"destination": "0.0.0.0/0", "nextHops": [{"gateway": route["gateway"], "interface": "eth0"}]}),
    );

    let link = &on_node(&lab, &format!("{enter} ip -j link show eth0")).json()[0];
    let eth0 = find(
        list(&network["interfaces"]),
        json!({"name": "eth0", "mtu": link["mtu"], "mac": link["address"], "up": true}),
    );
    assert_eq!(eth0["addresses"][0], format!("{address}/24"));
    let theirs = on_node(&lab, "ip -j link").json();
    let name = &find(list(&theirs), json!({"ifindex": link["link_index"]}))["ifname"];
    assert_eq!((&eth0["peer"]["name"], &eth0["peer"]["host"]), (name, &json!(true)));
    let whole = items(lab.nodescope(&format!("net node/{} --window 0", node()))).remove(0);
    let peer = &find(list(&whole["interfaces"]), json!({"name": name, "master": "cni0"}))["peer"];
    assert_eq!(json!([peer["name"], peer["pod"]]), json!(["eth0", "web"]));
    assert_eq!(
        whole["conntrack"]["limit"].to_string(),
        on_node(&lab, "cat /proc/sys/net/netfilter/nf_conntrack_max").ok()
    );
}
