//! Connections and drops.

use nodescope_tests::{Lab, Undo, chosen_node};
use serde_json::json;

use super::{all, columns, exec, node, one, pod, snoop, stop};

#[test]
fn a_connection_has_its_process_its_bytes_and_the_side_that_reset_it() {
    let lab = Lab::shared();
    pod(&lab, "web", json!({}));
    let running = snoop(&lab, "web -e tcp");
    exec(&lab, "web", "/actors/actor tcp").ok();
    let events = stop(running);

    let connects = all(&events, json!({"operation": "connect", "command": "actor", "container": "app"}));
    assert_eq!(
        columns(&connects, &["peerAddress", "peerPort", "error"]),
        json!([
            ["127.0.0.1", 7001, "ECONNREFUSED"],
            ["224.0.0.1", 7002, "ENETUNREACH"],
            ["127.0.0.1", 7000, null],
            ["127.0.0.1", 7000, null]
        ])
    );
    one(&events, json!({"operation": "bind", "localAddress": "127.0.0.1", "localPort": 7000, "error": "EADDRINUSE"}));
    let (orderly, aborted) = (&connects[2]["localPort"], &connects[3]["localPort"]);
    one(&events, json!({"operation": "accept", "localPort": 7000, "peerPort": orderly, "command": "actor"}));
    let client = one(&events, json!({"operation": "close", "localPort": orderly, "error": null}));
    let server = one(&events, json!({"operation": "close", "peerPort": orderly, "error": null}));
    let counts = columns(&[client, server], &["bytesSent", "bytesReceived", "command"]);
    assert_eq!(counts, json!([[5000, 70, "actor"], [70, 5000, "actor"]]));
    assert!(client["elapsedNanoseconds"].is_u64() && server["elapsedNanoseconds"].is_u64());
    one(
        &events,
        json!({"operation": "reset", "localPort": 7000, "peerPort": aborted, "resetBy": "local", "command": "actor"}),
    );
    one(&events, json!({"operation": "reset", "localPort": aborted, "resetBy": "peer"}));
    one(&events, json!({"operation": "close", "localPort": aborted, "error": "ECONNRESET"}));
}

#[test]
fn a_drop_has_its_reason_and_place_and_routine_frees_are_none() {
    let lab = Lab::shared();
    let serve = json!({"command": ["sh", "-c", "seq 100000 >/tmp/page; exec httpd -f -p 8080 -h /tmp"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let server = pod(&lab, "server", serve);
    let client = pod(&lab, "client", json!({}));
    pod(&lab, "bystander", json!({}));
    let rule = format!("INPUT -s {client} -p tcp --dport 18499 -j DROP");
    lab.on_node(chosen_node(), &format!("iptables -w -I {rule}")).ok();
    let _rule = Undo::by(lab.on_node(chosen_node(), &format!("iptables -w -D {rule}")));
    let of_client = snoop(&lab, "client -e tcp,drop");
    let of_bystander = snoop(&lab, "bystander");
    let of_node = snoop(&lab, &format!("node/{} -e drop", node()));

    exec(&lab, "client", &format!("for n in 1 2 3; do wget -qO /dev/null {server}:8080/page || exit; done")).ok();
    let gateway = format!("198.18.{}.1", chosen_node());
    exec(&lab, "client", &format!("nslookup -timeout=1 -port=9 x 127.0.0.1; timeout 3 nc {gateway} 18499")).run();
    let events = stop(of_client);

    let name = format!("pod/{}/server", lab.namespace);
    assert_eq!(all(&events, json!({"operation": "connect", "peerName": name, "command": "wget"})).len(), 3);
    let (filtered, others): (Vec<_>, Vec<_>) =
        all(&events, json!({"kind": "drop"})).into_iter().partition(|it| it["protocol"] == "tcp");
    let fields = ["reason", "sourceAddress", "destinationPort", "tcpFlags", "onNodeNetwork", "pod"];
    let expected = json!(["NETFILTER_DROP", client, 18499, "SYN", true, "client"]);
    assert_eq!(columns(&filtered, &fields), json!(vec![expected; filtered.len()]));
    let resent =
        all(&events, json!({"operation": "retransmit", "peerPort": 18499, "state": "syn-sent", "command": "nc"}));
    assert_eq!((filtered.len(), resent.is_empty()), (resent.len() + 1, false));
    one(&events, json!({"operation": "connect", "peerPort": 18499, "error": "ECANCELED"}));
    let unheard = json!(["NO_SOCKET", "udp", 9, false]);
    let fields = ["reason", "protocol", "destinationPort", "onNodeNetwork"];
    assert_eq!(columns(&others, &fields), json!(vec![unheard; others.len().max(1)]));

    assert_eq!(stop(of_bystander), [json!(null); 0]);
    let on_node = stop(of_node);
    assert_eq!(
        all(&on_node, json!({"namespace": lab.namespace, "pod": "client"})).len(),
        filtered.len() + others.len()
    );
}
