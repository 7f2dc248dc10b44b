//! Mistakes in probes, with the real kubelet running them.

use nodescope_tests::{Lab, server as lab_server};
use serde_json::{Value, json};

use super::{
    Case, container, create, expect, expect_healthy, object, pod, running,
    state::{
        READY, State,
        State::{All, Event, Now, ProbeFailed, Status},
        running_for,
    },
    user_with, why, with,
};

const KILLED: State = All(&[Event("probe, will be restarted"), Status("terminated")]);

/// Each of these answers at /cgi-bin/NAME.
const PAGES: [(&str, &str); 7] = [
    ("login", r"printf 'Status: 302 Found\r\nLocation: http://login.invalid/\r\n\r\n'"),
    ("secure", r"printf 'Status: 301 Moved\r\nLocation: https://%s/\r\n\r\n' ${HTTP_HOST%:*}"),
    ("host", r"printf 'Status: 400 Bad Request\r\n\r\nInvalid Host header'"),
    ("locked", r"printf 'Status: 401 Unauthorized\r\n\r\n'"),
    ("database", r"printf 'Status: 503 Unavailable\r\n\r\nthe database is down'"),
    ("cheerful", r#"printf 'Status: 200 OK\r\n\r\n{"status": "DOWN"}'"#),
    ("slow", "sleep 3"),
];

fn pages() -> Value {
    let data: serde_json::Map<_, _> =
        PAGES.iter().map(|(name, it)| ((*name).into(), format!("#!/bin/sh\n{it}\n").into())).collect();
    object("v1", "ConfigMap", "pages", json!({"data": data}))
}

fn server(name: &str, address: &str, app: Value) -> Value {
    let mount = json!({"volumeMounts": [{"name": "pages", "mountPath": "/www/cgi-bin"}]});
    let serve = running(&format!("echo ok >/www/index.html; exec httpd -f -p {address} -h /www"));
    let volumes = json!({"volumes": [{"name": "pages", "configMap": {"name": "pages", "defaultMode": 0o755}}]});
    pod(name, with(with(serve, mount), app), volumes)
}

/// Its timeout is long, so that a loaded machine does not change how it fails.
fn probe(handler: &str, action: Value) -> Value {
    json!({handler: action, "periodSeconds": if handler == "exec" { 10 } else { 5 }, "timeoutSeconds": 10})
}

fn get(path: &str) -> Value {
    probe("httpGet", json!({"port": 8080, "path": path}))
}

fn unready(name: &str, probe: Value) -> Value {
    server(name, "8080", json!({"readinessProbe": probe}))
}

/// The same causes are found from events, the spec and the listeners, by someone who may not run probes.
fn expect_with_and_without_replay(lab: &Lab, cases: &[Case]) {
    expect(lab, cases);
    let user = user_with(lab, &["inspect"]);
    let arguments: Vec<_> = cases.iter().map(|(target, ..)| format!("{target} {user}")).collect();
    expect(
        lab,
        &Vec::from_iter(cases.iter().zip(&arguments).map(|(case, arguments)| (&**arguments, Now, case.2, case.3))),
    );
}

#[test]
fn probes_that_dial_the_wrong_thing_or_get_the_wrong_answer() {
    let (lab, _lane) = super::crowded(1);
    let against = |name, probe| {
        pod(
            name,
            with(lab_server::container("app", &["/lab-server"]), json!({"readinessProbe": probe})),
            json!({"volumes": lab_server::volumes(&lab)}),
        )
    };
    let dial = |more| probe("httpGet", with(json!({"port": 8080}), more));
    create(
        &lab,
        [
            pages(),
            server("loopback", "127.0.0.1:8080", json!({"readinessProbe": get("/")})),
            server(
                "family",
                "[::]:8080 $(sysctl -qw net.ipv6.bindv6only=1)",
                json!({"readinessProbe": get("/"), "securityContext": {"privileged": true}}),
            ),
            server("port", "9090", json!({"readinessProbe": get("/")})),
            pod("silent", json!({"readinessProbe": get("/")}), json!({})),
            unready("name", dial(json!({"port": "http"}))),
            unready("localhost", dial(json!({"host": "localhost", "port": 28_475}))),
            unready("service", dial(json!({"host": "web.invalid"}))),
            unready("path", get("/healthy")),
            unready("locked", get("/cgi-bin/locked")),
            unready("host", get("/cgi-bin/host")),
            unready("scheme", dial(json!({"scheme": "HTTPS"}))),
            unready("login", get("/cgi-bin/login")),
            unready("secure", get("/cgi-bin/secure")),
            unready("slow", with(get("/cgi-bin/slow"), json!({"timeoutSeconds": 1}))),
            unready("failing", get("/cgi-bin/database")),
            unready("grpc", with(probe("grpc", json!({"port": 8080})), json!({"timeoutSeconds": 1}))),
            against("tls", dial(json!({"port": lab_server::HTTPS_TLS_12}))),
            against("mutual", dial(json!({"port": lab_server::WANTS_CERTIFICATE, "scheme": "HTTPS"}))),
            against("no-health", probe("grpc", json!({"port": lab_server::GRPC_WITHOUT_HEALTH}))),
            against("no-service", probe("grpc", json!({"port": lab_server::GRPC, "service": "absent"}))),
            unready("cheerful", get("/cgi-bin/cheerful")),
        ],
    );
    expect_with_and_without_replay(
        &lab,
        &[
            ("loopback", ProbeFailed, "probe-loopback", ":8080, but httpd listens on 127.0.0.1:8080 only"),
            ("family", ProbeFailed, "probe-ip-family", "listens on [::]:8080 only"),
            ("port", ProbeFailed, "probe-port", ":9090"),
            ("silent", ProbeFailed, "not-listening", "port 8080"),
            ("name", running_for(0), "probe-port-name", "names the port http"),
            ("localhost", ProbeFailed, "probe-host", "the node and not the pod"),
            ("service", ProbeFailed, "probe-host", "cannot resolve"),
            ("path", ProbeFailed, "probe-path", "404 for /healthy"),
            ("locked", ProbeFailed, "probe-path", "needs authentication"),
            ("host", ProbeFailed, "probe-host-header", "Host header"),
            ("scheme", ProbeFailed, "probe-scheme", "speaks HTTPS to a port that serves plain HTTP"),
            ("login", All(&[READY, Event("ProbeWarning")]), "probe-redirect", "always passes"),
            ("secure", ProbeFailed, "probe-redirect", "redirected to https://"),
            ("slow", ProbeFailed, "probe-timeout", "timeout of 1s"),
            ("failing", ProbeFailed, "probe-fails", "503"),
            ("tls", ProbeFailed, "probe-scheme", "plain HTTP to a port that serves TLS"),
            ("mutual", ProbeFailed, "probe-scheme", "no client certificate"),
            ("no-health", ProbeFailed, "probe-grpc", "no gRPC health service"),
            ("no-service", ProbeFailed, "probe-grpc", "does not know"),
            ("grpc", ProbeFailed, "probe-grpc", "no plaintext gRPC"),
        ],
    );
    // Only running them again shows a body.
    expect(&lab, &[("cheerful", READY, "probe-blind", "reports trouble")]);
    let failing = why(&lab, "failing");
    assert!(failing["findings"][0]["evidence"].to_string().contains("the database is down"), "{failing:#}");
    expect_healthy(&lab, "cheerful --no-replay");
}

#[test]
fn probes_that_kill_or_cannot_run() {
    let (lab, _lane) = super::crowded(0);
    let none = || json!({});
    let exec = |command: Value| probe("exec", json!({"command": command}));
    let ready_if = |name, command| pod(name, json!({"readinessProbe": exec(command)}), none());
    let fatal = |probe| with(probe, json!({"periodSeconds": 1, "failureThreshold": 2}));
    let polite = || running("trap exit TERM; sleep 100000 & wait");
    let graceful = || json!({"terminationGracePeriodSeconds": 30});
    let secret = json!([{"name": "TOKEN", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    let sidecar = container(
        "proxy",
        json!({"restartPolicy": "Always", "startupProbe": with(exec(json!(["false"])), json!({"failureThreshold": 1000}))}),
    );
    create(
        &lab,
        [
            pages(),
            pod("slow-start", with(polite(), json!({"livenessProbe": fatal(get("/"))})), graceful()),
            pod("small-budget", with(polite(), json!({"startupProbe": fatal(get("/"))})), graceful()),
            server(
                "dependency",
                "8080",
                json!({"livenessProbe": fatal(get("/cgi-bin/database")), "readinessProbe": get("/cgi-bin/database"),
                    "startupProbe": with(get("/"), json!({"failureThreshold": 1000}))}),
            ),
            pod("inert", json!({"livenessProbe": exec(json!(["curl", "localhost"]))}), none()),
            ready_if("no-curl", json!(["sh", "-c", "curl localhost"])),
            ready_if("one-word", json!(["cat /tmp/ready"])),
            ready_if("pipe", json!(["cat", "/dev/null", "|", "grep", "ok"])),
            pod("variable", json!({"env": secret, "readinessProbe": exec(json!(["test", "-n", "$(TOKEN)"]))}), none()),
            pod("sidecar", none(), json!({"initContainers": [sidecar]})),
        ],
    );
    expect_with_and_without_replay(
        &lab,
        &[
            ("slow-start", KILLED, "slow-start", "is killed because its liveness probe allows it 2s"),
            ("small-budget", KILLED, "slow-start", "is killed because its startup probe allows it 2s"),
            ("dependency", KILLED, "liveness-dependency", "503"),
            ("inert", ProbeFailed, "probe-program", "nothing would restart container app"),
            ("no-curl", ProbeFailed, "probe-program", "runs curl, which is not in the image"),
            ("one-word", ProbeFailed, "probe-no-shell", "\"cat /tmp/ready\""),
            ("pipe", ProbeFailed, "probe-no-shell", "gets `|` as an argument"),
            ("variable", ProbeFailed, "probe-variable", "$(TOKEN) in its readiness probe becomes empty"),
            ("sidecar", ProbeFailed, "probe-fails", "sidecar proxy has not started"),
        ],
    );
}

#[test]
fn a_probe_that_times_out_under_a_cpu_limit() {
    // On a busy machine the container may not even get its small quota, and is then not throttled.
    let lab = Lab::unloaded();
    let spin = json!(["sh", "-c", "while :; do :; done"]);
    let slow = with(probe("exec", json!({"command": spin})), json!({"timeoutSeconds": 1, "periodSeconds": 3}));
    let busy = json!({"command": spin, "resources": {"limits": {"cpu": "30m"}}, "readinessProbe": slow});
    // With a second container that has no limit, the pod's cgroup has no quota, and only the app's can throttle.
    let containers = json!({"containers": [container("app", busy), container("idle", json!({}))]});
    create(&lab, [pod("throttled", json!({}), containers)]);
    expect_with_and_without_replay(&lab, &[("throttled", ProbeFailed, "cpu-throttled", "times out")]);
}
