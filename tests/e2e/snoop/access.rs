//! Whose event it is, and who may see it.

use nodescope_tests::{BUSYBOX, Lab, actor, chosen_node, wait_until};
use serde_json::json;

use super::{all, exec, node, one, pod, snoop, stop};

#[test]
fn a_caller_with_one_namespace_learns_nothing_of_what_is_outside() {
    let lab = Lab::shared();
    let user = lab.user_with(&["inspect"]);
    pod(&lab, "web", json!({}));
    actor::create_pod(&lab, "peer", json!({}), json!({"hostPID": true}));
    actor::create_pod(&lab, "on-node", json!({}), json!({"hostNetwork": true}));
    lab.ready("peer");
    lab.ready("on-node");
    let first = lab.nodescope("ps web -c app -o json").json()["items"][0]["pid"].clone();
    let of_web = snoop(&lab, &format!("web -e signal,exec {user}"));
    let of_node_network = snoop(&lab, &format!("on-node -e tcp,drop {user}")).until("shares the node's network");

    exec(&lab, "peer", &format!("kill -USR1 {first}")).ok();
    lab.on_node(chosen_node(), &format!("kill -USR2 {first}; echo >/dev/tcp/127.0.0.1/18498")).run();
    exec(&lab, "web", "true").ok();
    exec(&lab, "on-node", "nc 127.0.0.1 18497").run();

    let events = stop(of_web);
    one(&events, json!({"signal": "SIGUSR1", "sender": {"pod": "peer", "command": "sh"}}));
    let hidden = json!({"kind": "outside", "pid": null, "command": null, "uid": null, "parent": null, "service": null});
    one(&events, json!({"signal": "SIGUSR2", "sender": hidden}));
    one(&events, json!({"kind": "exec", "parent": null}));
    let events = stop(of_node_network);
    one(&events, json!({"operation": "connect", "error": "ECONNREFUSED", "command": "nc"}));
    assert!(events.iter().all(|event| event["command"] == "nc"), "{events:?}");
    lab.nodescope(&format!("snoop node/{} {user}", node())).fails(2, "you lack");
    lab.nodescope(&format!("snoop -n nodescope {} {user}", lab.agent_pod(chosen_node()))).fails(2, "");
}

#[test]
fn on_a_node_each_short_lived_pod_has_its_own_events_and_other_nodes_none() {
    let lab = Lab::shared();
    let running = snoop(&lab, &format!("node/{} -e exec", node()));
    let other_node = snoop(&lab, "node/node2 -e exec");
    // The same name twice, so that pids, namespaces and even names are reused.
    for round in 0..2 {
        for name in ["a", "b", "c"] {
            let command = ["sh", "-c", &format!("/bin/echo {} {name} {round}", lab.namespace)];
            lab.create_pod(
                name,
                BUSYBOX,
                json!({"command": command}),
                json!({"nodeName": node(), "restartPolicy": "Never"}),
            );
        }
        wait_until("the pods to end", || lab.get("pods", ".items[*].status.phase") == "Succeeded Succeeded Succeeded");
        lab.kubectl("delete pod a b c").ok();
    }
    let events = stop(running);
    let mut uids = Vec::new();
    for (name, round) in ["a", "b", "c"].into_iter().flat_map(|name| [(name, "0"), (name, "1")]) {
        let arguments = json!(["/bin/echo", lab.namespace, name, round]);
        let owner = json!({"arguments": arguments, "namespace": lab.namespace, "pod": name, "container": "app"});
        uids.push(one(&events, owner)["podUid"].to_string());
    }
    uids.dedup();
    assert_eq!(uids.len(), 6);
    assert!(!all(&events, json!({"command": nodescope_tests::runtime(), "pod": null, "user": "root"})).is_empty());
    assert!(!json!(stop(other_node)).to_string().contains(&lab.namespace));
}

#[test]
fn one_container_leaves_out_its_neighbours() {
    let lab = Lab::shared();
    let container = |name: &str, script: &str| json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]});
    let containers = [container("app", "sleep 100000"), container("side", "cat /side; sleep 1")];
    lab.create_pod("web", BUSYBOX, json!({}), json!({"nodeName": node(), "containers": containers}));
    wait_until("the pod", || exec(&lab, "web", "true").succeeds());
    let only_app = snoop(&lab, "web -c app -e file,exec");
    let both = snoop(&lab, "web -e file --failed").until("/side");
    exec(&lab, "web", "cat /app").run();
    let events = stop(only_app);
    one(&events, json!({"path": "/app"}));
    assert!(events.iter().all(|event| event["container"] == "app"), "{events:?}");
    assert_eq!(all(&stop(both), json!({"path": "/side"}))[0]["container"], "side");
    lab.nodescope("snoop web -c other").fails(2, "its containers: app, side");
}
