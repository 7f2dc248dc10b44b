use nodescope_proto::{
    probe::ProbeKind,
    v1::{NetworkHealth, PodEvidence, ProbeOutcome, Socket, SocketProtocol},
};
use serde_json::{Value, json};

use super::{Case, ago, app, object};
use crate::facts::ProbeReplay;

const REFUSED: &str = "dial tcp 10.1.2.3:8080: connect: connection refused";

fn get() -> Value {
    json!({"httpGet": {"port": 8080, "path": "/ready"}})
}

fn failing(probe: Value, message: &str) -> Case {
    let case = Case::pod().unready().container(json!({"readinessProbe": probe}));
    case.event("Unhealthy", &format!("Readiness probe failed: {message}"), 5)
}

pub fn listening(address: &str) -> PodEvidence {
    let protocol = SocketProtocol::Tcp.into();
    let local_address = Some(address.into());
    let listeners =
        vec![Socket { protocol, local_address, local_port: Some(8080), owner: app(), ..Default::default() }];
    PodEvidence { network: Some(NetworkHealth { listeners, ..Default::default() }), ..Default::default() }
}

fn in_mesh(mut case: Case) -> Case {
    case.object["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "istio-proxy"}));
    case
}

#[test]
fn mistakes_are_known_by_the_kubelets_words() {
    let grpc = || json!({"grpc": {"port": 8080, "service": "cart"}});
    for (probe, message, cause, words) in [
        (
            get(),
            r#"malformed HTTP response "\x15\x03\x01\x00\x02\x02""#,
            "probe-scheme",
            "plain HTTP to a port that serves TLS",
        ),
        (json!({"httpGet": {"port": 8443}}), "HTTP probe failed with statuscode: 400", "probe-scheme", "serves TLS"),
        (get(), "remote error: tls: certificate required", "probe-scheme", "no client certificate"),
        (get(), "Get \"/ready\": stopped after 10 redirects", "probe-redirect", "in a loop"),
        (get(), "dial tcp 10.1.2.3:8080: connect: no route to host", "probe-blocked", "from the node to the pod"),
        (
            grpc(),
            "error: this server does not implement the grpc health protocol",
            "probe-grpc",
            "no gRPC health service",
        ),
        (
            grpc(),
            "error: health rpc probe failed: rpc error: code = NotFound desc = unknown service",
            "probe-grpc",
            "\"cart\"",
        ),
        (grpc(), "service unhealthy (responded with \"NOT_SERVING\")", "probe-fails", "NOT_SERVING"),
        (
            json!({"exec": {"command": ["sh", "-c", "check $(TOKEN)"]}}),
            "sh: TOKEN: not found",
            "probe-variable",
            "not expanded",
        ),
        (json!({"exec": {"command": ["sh", "-c", "test $(date)"]}}), "", "probe-fails", "readiness probe fails"),
    ] {
        failing(probe, message).is(cause, words);
    }
    in_mesh(failing(get(), "read: connection reset by peer")).is("probe-mesh", "mutual TLS");
    let by_tcp = |port| in_mesh(Case::pod().container(json!({"livenessProbe": {"tcpSocket": {"port": port}}})));
    by_tcp(8080).is("probe-mesh", "always passes");
    by_tcp(15020).has_no_fault();
}

#[test]
fn the_address_that_is_dialled_is_compared_with_the_listeners() {
    let v6 = json!({"status": {"podIP": "fd00::3"}});
    failing(get(), REFUSED).with(v6).seen(listening("0.0.0.0")).is("probe-ip-family", "dials [fd00::3]:8080");
    failing(get(), REFUSED).seen(listening("::ffff:127.0.0.1")).is("probe-loopback", "127.0.0.1:8080 only");
    // This listener takes both families, so the refusal has some other cause.
    failing(get(), REFUSED).seen(listening("::")).is("probe-refused", "port 8080");
    failing(get(), REFUSED).container(json!({"ports": [{"containerPort": 80}]})).is("probe-port", "declares port 80");
}

#[test]
fn failures_count_only_if_they_go_on() {
    let message = "Readiness probe failed: HTTP probe failed with statuscode: 503";
    let ready = |age| Case::pod().container(json!({"readinessProbe": get()})).event("Unhealthy", message, age);
    Case::pod().unready().container(json!({"readinessProbe": get()})).is("probe-fails", "its readiness probe fails");
    ready(605).has_no_fault();
    ready(200).has_no_fault();
    ready(5).is("probe-fails", "only on and off");
    let live = |age| {
        Case::pod().container(json!({"livenessProbe": get()})).event(
            "Unhealthy",
            &message.replace("Readiness", "Liveness"),
            age,
        )
    };
    live(200).has_no_fault();
    live(5).is("probe-fails", "about to be killed");
    live(25)
        .event("Killing", "Container app failed liveness probe, will be restarted", 25)
        .is("probe-fails", "is killed");
}

#[test]
fn a_probe_kill_is_known_after_its_events_have_dried_up() {
    let killed = |end, run| {
        let case = Case::pod()
            .container(json!({"livenessProbe": get()}))
            .restarted(end, run, 20)
            .waiting("CrashLoopBackOff", "");
        let case = case.event("Killing", "Container app failed liveness probe, will be restarted", 290);
        case.event("Unhealthy", &format!("Liveness probe failed: {REFUSED}"), 290)
    };
    killed(("Error", 143), 30).is("slow-start", "allows it 30s");
    killed(("Completed", 0), 30).is("slow-start", "allows it 30s");
    killed(("Error", 1), 30).is("crash", "status 1");
    killed(("Completed", 0), 2).is("exits-normally", "status 0");
}

#[test]
fn a_probe_kill_is_known_when_the_status_has_lost_the_last_run() {
    let case = Case::pod().container(json!({"livenessProbe": get(), "readinessProbe": get()})).unready();
    case.status(json!({"restartCount": 1, "state": {"running": {"startedAt": ago(15)}}}))
        .event("Killing", "Container app failed liveness probe, will be restarted", 32)
        .event("Unhealthy", &format!("Liveness probe failed: {REFUSED}"), 32)
        .is("slow-start", "allows it 30s");
}

#[test]
fn replicas_that_are_killed_together_share_a_dependency() {
    let owned = json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "name": "set", "uid": "uid-set", "controller": true}]}});
    let killed = || {
        Case::pod().with(owned.clone()).container(json!({"livenessProbe": get()})).restarted(("Error", 143), 9000, 20)
    };
    let twin =
        killed().with(json!({"metadata": {"name": "twin", "uid": "uid-twin", "creationTimestamp": ago(9)}})).object;
    let case = killed().beside(twin).beside(object("ReplicaSet", "set", json!({})));
    let case = case.event("Killing", "Container app failed liveness probe, will be restarted", 21);
    case.event("Unhealthy", "Liveness probe failed: HTTP probe failed with statuscode: 500", 21)
        .is("liveness-dependency", "500");
}

fn unready_for(seconds: i64, container: Value) -> Case {
    Case::pod().unready().container(container).status(json!({"state": {"running": {"startedAt": ago(seconds)}}}))
}

#[test]
fn an_initial_delay_explains_a_container_that_is_not_ready() {
    let probe = json!({"tcpSocket": {"port": 8080}, "initialDelaySeconds": 600});
    unready_for(100, json!({"readinessProbe": probe})).is("starting", "readiness probe has an initial delay of 10m");
    unready_for(100, json!({"startupProbe": probe})).status(json!({"started": false})).is("starting", "startup probe");
    unready_for(900, json!({"readinessProbe": probe})).is("probe-fails", "its readiness probe fails");
}

#[test]
fn a_sweep_leaves_out_a_pod_that_is_within_its_startup_budget() {
    let is_healthy = |uptime, is_sweep| {
        let probe = json!({"tcpSocket": {"port": 8080}, "failureThreshold": 30});
        let case = unready_for(uptime, json!({"startupProbe": probe})).status(json!({"started": false}));
        case.event("Unhealthy", &format!("Startup probe failed: {REFUSED}"), 5).diagnosis(is_sweep).healthy
    };
    assert_eq!([is_healthy(100, true), is_healthy(100, false), is_healthy(400, true)], [true, false, false]);
}

#[test]
fn a_body_reports_trouble_only_by_its_verdict() {
    let answering = |body: &str| {
        let replay = ProbeReplay {
            container: "app".into(),
            kind: ProbeKind::Readiness,
            outcome: ProbeOutcome::Success,
            message: String::new(),
            body: body.into(),
            took: Default::default(),
            passes_inside: false,
        };
        Case::pod().container(json!({"readinessProbe": get()})).examined(|examination| examination.replays.push(replay))
    };
    answering("error count: 0").has_no_fault();
    answering("ERROR: no database").is("probe-blind", "reports trouble");
    answering("DOWN - no database").is("probe-blind", "reports trouble");
}
