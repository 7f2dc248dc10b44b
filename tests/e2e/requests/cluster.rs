//! A Service with a bad replica, on two nodes.

use std::fs;

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, Running, Terminal, json::one, nginx, program, wait_until};
use serde_json::{Value, json};

use super::statuses;

const CALLS: u64 = 60;

/// The Service `web` of a Deployment, whose pods answer 503 for a cart once they have the file /tmp/broken, and the pod
/// `client`. Returns the Service's address and the pods' names.
fn shop(lab: &Lab) -> (String, Vec<String>) {
    let mut spec = nginx::pod_spec(
        lab,
        "location /cart/ { if (-f /tmp/broken) { return 503; } return 200; } location / { return 200; }",
    );
    let labels = json!({"app": "web"});
    spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": labels}}]);
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let deployment = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    lab.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": deployment}));
    lab.kubectl(&format!("expose deploy web --port 80 --target-port {}", nginx::PORT)).ok();
    lab.pod("client", BUSYBOX);
    lab.kubectl("rollout status deploy/web").ok();
    let pods = Vec::from_iter(lab.get("pods -l app=web", ".items[*].metadata.name").split(' ').map(String::from));
    lab.kubectl(&format!("exec {} -- touch /tmp/broken", pods[0])).ok();
    let address = lab.get("service/web", ".spec.clusterIP");
    for status in ["200", "503"] {
        wait_until("kube-proxy", || calls(lab, &address, 1).run().text() == status);
    }
    (address, pods)
}

/// Prints the status of each.
fn calls(lab: &Lab, address: &str, count: u64) -> nodescope_tests::Run {
    let call = format!("wget -S -O- http://{address}/cart/$n 2>&1 | awk '/^  HTTP/ {{print $2}}'");
    lab.kubectl("exec client -- sh -c").arg(format!("for n in $(seq {count}); do {call}; done"))
}

fn start(lab: &Lab, arguments: &str) -> Running {
    lab.nodescope(arguments).spawn().until("capturing in")
}

fn stop(capture: Running) -> nodescope_tests::Outcome {
    capture.signal(Signal::SIGINT);
    capture.finish()
}

#[test]
fn a_bad_replica_stands_out_and_each_request_counts_once_wherever_it_is_seen() {
    let lab = Lab::shared();
    let (address, pods) = shop(&lab);
    let name = |kind: &str, name: &str| format!("{kind}/{}/{name}", lab.namespace);
    let on_nodes = format!("node/node1 node/node2 -o json -- tcp and host {}", lab.ready("client"));
    let [of_service, of_both, of_nodes, lines] =
        ["svc/web -o json", "client svc/web --endpoints -o json", &on_nodes, "client --each --failed"]
            .map(|arguments| start(&lab, &format!("requests {arguments}")));
    let file = start(&lab, "capture client svc/web -w both.pcapng --summary -o json");
    let terminal = Terminal::open(&lab);
    terminal.enter("nodescope requests svc/web; echo ended $?");
    terminal.until("Keys:");

    let answers = calls(&lab, &address, CALLS).ok();
    let failed = answers.matches("503").count() as u64;
    let expected = [("200".into(), CALLS - failed), ("503".into(), failed)].into();
    let [of_service, of_both, of_nodes] =
        [of_service, of_both, of_nodes].map(|it| serde_json::from_str::<Value>(&stop(it).ok()).unwrap());
    let summary: Value = serde_json::from_str(&stop(file).ok()).unwrap();
    let of_file = lab.nodescope("requests -r both.pcapng -o json").json();
    for report in [&of_service, &of_both, &of_nodes, &of_file] {
        assert_eq!(statuses(report, "http"), expected, "{report:#}");
        assert_eq!(statuses(report, "tcp"), [("connected".into(), CALLS)].into(), "{report:#}");
        assert_eq!(report["outliers"][0]["endpoint"], name("pod", &pods[0]), "{report:#}");
    }
    let row = json!({"client": name("pod", "client"), "server": name("deploy", "web"), "route": "GET /cart/{id}", "count": CALLS});
    one(of_service["items"].as_array().unwrap(), row);
    let row = json!({"protocol": "http", "server": name("svc", "web"), "port": 80, "endpoint": name("pod", &pods[0]), "failed": failed});
    one(of_both["items"].as_array().unwrap(), row);
    assert_eq!(
        stop(lines)
            .ok()
            .lines()
            .filter(|line| line.contains("web:80 http GET /cart/") && line.contains(": 503 "))
            .count() as u64,
        failed
    );
    let to_service = json!({"server": {"address": address, "port": 80}, "connections": CALLS, "resetsByServer": 0});
    assert_eq!(one(summary["conversations"].as_array().unwrap(), to_service)["client"]["port"], Value::Null);

    terminal.until(&format!("503×{failed}"));
    terminal.press("e");
    terminal.until("ENDPOINT");
    terminal.press("q");
    assert!(terminal.until("ended 0").contains(&format!("fails {failed} of {failed}")));
    let user = lab.user_with(&["inspect", "exec"]);
    lab.nodescope(&format!("{user} requests svc/web --duration 1s")).fails(2, "you lack \"capture\"");
}

#[test]
fn why_names_the_replica_or_the_route_only_when_it_may_sample() {
    let lab = Lab::shared();
    let (address, pods) = shop(&lab);
    let _load = calls(&lab, &address, 100_000).spawn().until("503");
    lab.nodescope("why svc/web").fails(0, "service/web --sample");
    let first = |target: &str| {
        let answer = lab.nodescope(&format!("why {target} --sample=8s -o json")).fails(1, "");
        serde_json::from_slice::<Value>(&answer.stdout).unwrap()["findings"][0].clone()
    };
    let replica = first("svc/web");
    assert_eq!(
        json!([replica["cause"], replica["objects"][0]["name"]]),
        json!(["bad-replica", pods[0]]),
        "{replica:#}"
    );

    lab.kubectl(&format!("exec {} -- touch /tmp/broken", pods[1])).ok();
    let route = first("deploy/web");
    assert!(
        route["cause"] == "failing-requests"
            && route["summary"].as_str().unwrap().contains("GET /cart/{id} fail (503×"),
        "{route:#}"
    );
    assert!(first("client")["summary"].as_str().unwrap().contains("/web:80 for GET /cart/{id}"));
    lab.nodescope("why --sample").fails(2, "takes one Service");
    let user = lab.user_with(&["inspect"]);
    assert!(
        lab.nodescope(&format!("{user} why deploy/web --sample=1s")).ok().contains("Not checked: a sample of requests")
    );
}

#[test]
fn a_pod_that_goes_midway_ends_the_capture_with_what_it_had() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    let live = start(&lab, "requests web --each");
    lab.command("curl", &format!("-sS http://{address}:8080/healthz")).ok();
    let _hanging = lab
        .script(&format!(
            "exec 3<>/dev/tcp/{address}/8080; printf 'POST /up HTTP/1.1\\r\\n' >&3; echo sent; sleep 9999"
        ))
        .spawn()
        .until("sent");
    let live = live.until("GET /healthz: 200");
    lab.kubectl("delete pod web").ok();
    assert_eq!(live.finish().fails(0, "is gone").text().lines().count(), 1);
}

#[test]
fn tshark_lists_pods_as_interfaces_and_captures_in_one() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    fs::create_dir_all(lab.file("wireshark/extcap")).unwrap();
    std::os::unix::fs::symlink(program("nodescope"), lab.file("wireshark/extcap/nodescope")).unwrap();
    // As root, tshark runs no program of the user's.
    let tshark = |arguments: &str| {
        let run = lab.command("unshare", &format!("--map-user=65534 --map-group=65534 tshark {arguments}"));
        run.env("WIRESHARK_CONFIG_DIR", lab.file("wireshark")).env("HOME", lab.file(""))
    };
    let interface = format!("k8s.pod.{}.web", lab.namespace);
    let listed = tshark("-D").ok();
    assert!([&interface, "k8s.node.node2", "k8s.any"].iter().all(|it| listed.contains(it)), "{listed}");
    for chosen in [interface, "k8s.any -o extcap.k8s_any.target:pod/web".into()] {
        let capture =
            tshark(&format!("-l -i {chosen} -f 'tcp port 8080' -T fields -e http.request.uri -e frame.interface_name"))
                .spawn();
        wait_until("a request", || {
            lab.command("curl", &format!("-sS http://{address}:8080/healthz")).ok();
            capture.stdout().contains("/healthz")
        });
        let outcome = stop(capture);
        assert!(
            outcome.ok().contains(&format!("/healthz\t{}/web/eth0", lab.namespace)) && !outcome.stderr.contains("rror"),
            "{}",
            outcome.stderr
        );
    }
    wait_until("the sessions to end", || !lab.nodescope("sessions").ok().contains(&lab.namespace));
}
