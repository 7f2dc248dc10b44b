//! The kubelet runs every kind of probe to every outcome, and nodescope must agree with it.

use std::{collections::BTreeSet, thread};

use nodescope_tests::{Lab, chosen_node_name, server::*, wait_for};
use serde_json::{Value, json};

use super::{create, exec, get, items, probe, running, sleeper, with};

/// A probe, its outcome, and a part of nodescope's message.
type Case = (Value, &'static str, &'static str);

const KINDS: [&str; 2] = ["Readiness", "Liveness"];

fn with_short_timeout(probe: Value) -> Value {
    with(probe, "timeoutSeconds", 1)
}

fn http_cases() -> Vec<Case> {
    let https = |port| with(get(port, "/"), "httpGet/scheme", "HTTPS");
    let headers = |path, pairs: &[(&str, &str)]| {
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        with(get(HTTP, path), "httpGet/httpHeaders", pairs)
    };
    let custom = [("host", "shop"), ("x-a", "1"), ("X-A", "2"), ("Accept", ""), ("user-agent", "own")];
    vec![
        (with(get(0, "no-slash?a=b#c"), "httpGet/port", "web"), "success", "200"),
        (get(HTTP, "//lost/a b/../$(A)"), "success", "200"),
        (get(HTTP, "/100%?a"), "success", "200"),
        (get(HTTP, "/status/399"), "success", "terminated redirects"),
        (get(HTTP, "/status/400"), "failure", "statuscode: 400"),
        (get(HTTP, "/hops/9"), "success", "200"),
        (get(HTTP, "/hops/10"), "failure", "stopped after 10 redirects"),
        (get(HTTP, "/to/http://localhost:18410/"), "success", "terminated redirects"),
        (get(HTTP, "/to/https://OWN/"), "failure", ":443: connect: connection refused"),
        (get(HTTP, "/to/https://OWN:18403/status/204"), "success", "204"),
        (headers("/to//host/shop", &custom), "success", "200"),
        (headers("/to/http://OWN:18400/host/shop", &custom), "failure", "statuscode: 404"),
        (get(HTTP, "/cut/10240"), "failure", "statuscode: 500"),
        (get(HTTP, "/garbage"), "failure", "malformed HTTP response"),
        (get(HTTP, "/close"), "failure", "closed"),
        (with(get(HUNG, "/"), "timeoutSeconds", 4), "failure", "Timeout exceeded"),
        (get(LOOPBACK_ONLY, "/"), "failure", "connection refused"),
        (get(HTTPS_TLS_12, "/"), "failure", "malformed HTTP response"),
        (https(HTTP), "failure", "server gave HTTP response to HTTPS client"),
        (https(HTTPS_2), "success", "200"),
        (https(WANTS_CERTIFICATE), "failure", ""),
        (
            with(get(CLOSED, "/"), "httpGet/host", "localhost"),
            "failure",
            "127.0.0.1:18410: connect: connection refused",
        ),
    ]
}

fn other_cases() -> Vec<Case> {
    let grpc = |port, service| probe("grpc", json!({"port": port, "service": service}));
    let tcp = |port| probe("tcpSocket", json!({"port": port}));
    vec![
        (tcp(HUNG), "success", "connected"),
        (tcp(CLOSED), "failure", "connection refused"),
        (with(tcp(HTTP), "tcpSocket/host", "web.shop.svc.test"), "failure", "lookup web.shop.svc.test"),
        (grpc(GRPC, ""), "success", "SERVING"),
        (grpc(GRPC, "sick"), "failure", "service unhealthy (responded with \"NOT_SERVING\")"),
        (grpc(GRPC, "unknown"), "failure", "health rpc probe failed"),
        (grpc(GRPC_WITHOUT_HEALTH, ""), "failure", "does not implement the grpc health protocol"),
        (with(grpc(CLOSED, ""), "timeoutSeconds", 8), "failure", "timeout: failed to connect service"),
        (with_short_timeout(grpc(HTTPS_2, "")), "failure", "timeout"),
        (
            exec(&["sh", "-c", "test '$(A),$(FROM),$(NONE),$$(A)' = \"a,,\\$\"'('\"NONE),\\$\"'(A)' -a $FROM"]),
            "success",
            "0",
        ),
        (exec(&["sh", "-c", "no-such-program"]), "failure", "exit status 127"),
        (with_short_timeout(exec(&["sleep", "100"])), "failure", "\"sleep 100\" timed out after 1s"),
        (exec(&["/no-first-line"]), "failure", "exit status"),
        (exec(&["/no-interpreter"]), "failure", "exit status"),
    ]
}

fn error_cases() -> Vec<Case> {
    vec![
        (with(get(0, "/"), "httpGet/port", "undeclared"), "error", "strconv.Atoi"),
        (probe("tcpSocket", json!({"port": "undeclared"})), "error", "strconv.Atoi"),
        (get(HTTP, "/cut/5"), "error", "body"),
        (with(get(HTTP, "/stall/5"), "timeoutSeconds", 8), "error", "while reading body"),
        // The image has no `ls`, and nodescope must not run the toolbox's in its place.
        (exec(&["ls"]), "error", "failed to start exec"),
        (exec(&["/etc/hosts"]), "error", "failed to start exec"),
    ]
}

fn container(number: usize, pair: &[Case]) -> Value {
    let mut container = sleeper(&format!("c{number}"), pair[0].0.clone(), pair[1].0.clone());
    let setup = "echo true >/no-first-line; echo '#!/none' >/no-interpreter; chmod +x /no-*; rm /bin/ls; touch /set-up";
    container["command"] = json!(["sh", "-c", format!("{setup}; exec sleep 100000")]);
    if pair.iter().any(|case| case.0["exec"].is_object()) {
        container["lifecycle"] =
            json!({"postStart": {"exec": {"command": ["sh", "-c", "until [ -e /set-up ]; do usleep 10000; done"]}}});
    }
    container["ports"] = json!([{"name": "web", "containerPort": HTTP}]);
    container["env"] = json!([{"name": "A", "value": "a"}, {"name": "FROM", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    container
}

/// What the kubelet has made of each probe of a pod. It counts successes and failures, and an error leaves only an Event.
fn kubelets_outcomes(lab: &Lab, pod: &str, cases: &[Case]) -> Vec<&'static str> {
    wait_for("the kubelet to run every probe", || {
        let metrics = lab.kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/metrics/probes", chosen_node_name())).ok();
        let events = lab.get(&format!("events --field-selector involvedObject.name={pod}"), ".items[*].message");
        let outcome = |at: usize| {
            let kind = KINDS[at % 2];
            let labels = format!("container=\"c{}\",namespace=\"{}\",pod=\"{pod}\"", at / 2, lab.namespace);
            let counted = |result: &str| {
                let wanted =
                    [format!("prober_probe_total{{{labels}"), format!("probe_type=\"{kind}\",result=\"{result}\"")];
                metrics.lines().any(|line| wanted.iter().all(|part| line.contains(part)))
            };
            let errored = cases.len() == 2 && events.contains(&format!("{kind} probe errored"));
            match (errored, counted("successful"), counted("failed")) {
                (true, false, _) => Some("error"),
                (_, true, false) => Some("success"),
                (_, false, true) => Some("failure"),
                (_, true, true) => Some("both"),
                (_, false, false) => None,
            }
        };
        (0..cases.len()).map(outcome).collect()
    })
}

/// Every request that a pod's server has had. One more, named `mark`, shows that its log has caught up.
fn requests(lab: &Lab, pod: &str, mark: &str) -> BTreeSet<String> {
    lab.kubectl(&format!("exec {pod} -c c0 -- wget -qO- 127.0.0.1:{HTTP}/{mark}")).ok();
    let log =
        wait_for(mark, || Some(lab.kubectl(&format!("logs {pod} -c server")).ok()).filter(|log| log.contains(mark)));
    log.lines().filter(|line| !line.contains("Wget")).map(String::from).collect()
}

#[test]
fn the_verdict_is_the_kubelets_for_every_kind_and_outcome() {
    let lab = Lab::shared();
    let http = http_cases();
    let other = other_cases();
    let errors = error_cases();
    // The kubelet posts few Events for one pod, so errors are spread over several.
    let pods: Vec<_> = [&http[..12], &http[12..], &other].into_iter().chain(errors.chunks(2)).collect();
    let check = |name: &str, cases: &[Case]| {
        create(&lab, name, cases.chunks(2).enumerate().map(|(at, pair)| container(at, pair)).collect(), json!({}));
        running(&lab, name);
        let theirs = kubelets_outcomes(&lab, name, cases);
        let kubelets_requests = requests(&lab, name, "before");
        let ours = items(lab.nodescope(&format!("probe {name} --probe readiness,liveness --overtime 0")), 1);
        assert_eq!(ours.len(), cases.len() + 2, "the sidecar has its two as well");
        for ((probe, expected, message), (theirs, ours)) in cases.iter().zip(theirs.iter().zip(&ours)) {
            assert_eq!((theirs, &ours["outcome"]), (expected, &json!(expected)), "{probe}\n{ours:#}");
            assert!(ours["message"].as_str().unwrap().contains(message), "{probe}\n{ours:#}");
        }
        // Every request of ours is, header for header, one that the kubelet sent. Only we can reach loopback.
        let new: Vec<_> = requests(&lab, name, "after").difference(&kubelets_requests).cloned().collect();
        assert!(new.iter().all(|line| line.contains(&format!(":{LOOPBACK_ONLY}"))), "{new:#?}\n{kubelets_requests:#?}");
    };
    thread::scope(|scope| {
        for (at, cases) in pods.iter().enumerate() {
            scope.spawn(move || check(&format!("p{at}"), cases));
        }
    });
}
