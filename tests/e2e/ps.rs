use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, nodescope};
use serde_json::{Value, json};

fn items(list: &Value) -> &[Value] {
    assert_eq!(list["errors"], json!([]));
    list["items"].as_array().unwrap()
}

#[test]
fn a_nodes_processes_agree_with_its_own_ps_and_have_their_pods() {
    let lab = Lab::shared();
    lab.create_pod("web", DISTROLESS, json!({"args": ["/httpd", "-f", "-p", "8080", "-r", lab.namespace]}), json!({}));
    lab.ready("web");
    let list = lab.nodescope("ps node/node1 -o json").json();
    let find = |pattern: &str| {
        let line = lab.on_node(1, &format!("ps -o pid=,ppid=,args= -p $(pgrep -f '^{pattern}')")).ok();
        let words: Vec<_> = line.split_whitespace().collect();
        let item = items(&list).iter().find(|item| item["pid"] == words[0].parse::<u64>().unwrap()).unwrap();
        assert_eq!(
            (item["parentPid"].to_string().as_str(), &item["command"]),
            (words[1], &json!(words[2..].join(" ")))
        );
        item
    };

    let httpd = find(&format!("/httpd.*{}", lab.namespace));
    let owner = ["node", "namespace", "pod", "container", "containerPid"].map(|key| httpd[key].clone());
    assert_eq!(json!(owner), json!(["node1", lab.namespace, "web", "app", 1]));
    let id = lab.get("pod/web", ".status.containerStatuses[0].containerID");
    assert_eq!(httpd["containerId"], id.trim_start_matches("containerd://"));
    let kubelet = find("kubelet");
    assert_eq!((&kubelet["pod"], &kubelet["user"]), (&Value::Null, &json!("root")));
}

#[test]
fn a_pods_list_holds_only_that_pod_and_no_control_characters() {
    let lab = Lab::shared();
    lab.create_pod("odd", BUSYBOX, json!({"command": ["sh", "-c", "sleep 100000; : '\u{1b}[2J\n'"]}), json!({}));
    lab.ready("odd");
    let list = lab.nodescope("ps odd -o json").json();
    assert_eq!(items(&list).len(), 3, "the pause process, sh and sleep: {list}");
    assert!(items(&list).iter().all(|item| item["pod"] == "odd"));
    let table = lab.nodescope("ps pod/odd -c app").ok();
    assert_eq!(table.lines().count(), 3, "{table}");
    assert!(table.contains(r": '\x1b[2J\n'"), "{table}");
}

#[test]
fn this_machines_list_has_this_test() {
    let list = nodescope("ps --local -o json").json();
    let own = items(&list).iter().find(|item| item["pid"] == std::process::id()).unwrap();
    assert_eq!(own["command"], std::env::args().collect::<Vec<_>>().join(" "));
}
