//! `--hold-probes`, judged by the real kubelet.

use nix::sys::signal::Signal;
use nodescope_tests::{
    AGENT_PROCESS, BUSYBOX, Lab, Running, Undo, chosen_node, server,
    server::{GRPC, HTTP, HTTPS_TLS_12},
    wait_until,
};
use serde_json::{Value, json};

/// The server is not the container's first process, so that a signal from inside can stop it.
fn create(lab: &Lab, name: &str, liveness: Value, readiness: Value) {
    let mut app = server::server("app");
    app["command"] = json!(["sh", "-c", "/lab-server & wait"]);
    for (kind, mut probe, failures) in [("livenessProbe", liveness, 4), ("readinessProbe", readiness, 8)] {
        probe["periodSeconds"] = 1.into();
        probe["failureThreshold"] = failures.into();
        app[kind] = probe;
    }
    lab.create_pod(name, BUSYBOX, app, json!({"volumes": server::volumes(lab)}));
}

fn http(path: &str) -> Value {
    json!({"httpGet": {"port": HTTP, "path": path}})
}

fn stop_and_hold(lab: &Lab, pod: &str, flag: &str) -> Running {
    lab.ready(pod);
    let session = lab.nodescope(&format!("shell {pod} {flag} -i -- sh -c"));
    session.arg("killall -STOP lab-server; echo stopped; read _").spawn().until("stopped")
}

fn status(lab: &Lab, pod: &str, field: &str) -> String {
    lab.get(&format!("pod/{pod}"), &format!(".status.containerStatuses[0].{field}"))
}

/// Readiness takes twice as many failures as a kill would have.
fn until_unready_and_alive(lab: &Lab, pod: &str) {
    wait_until("the readiness probe to fail", || status(lab, pod, "ready") == "false");
    assert_eq!(status(lab, pod, "restartCount"), "0", "{pod}");
    assert!(!lab.kubectl(&format!("events --for pod/{pod}")).ok().contains("Killing"), "{pod}");
}

fn until_killed(lab: &Lab, pod: &str) {
    wait_until("the kubelet to kill it", || status(lab, pod, "restartCount") != "0");
}

#[test]
fn a_stopped_container_lives_while_held_and_its_readiness_stays_true() {
    let lab = Lab::shared();
    let https = |path: &str| json!({"httpGet": {"port": HTTPS_TLS_12, "scheme": "HTTPS", "path": path}});
    create(&lab, "http", http("/live"), http("/ready"));
    create(&lab, "https", https("/live"), https("/ready"));
    create(&lab, "grpc", json!({"grpc": {"port": GRPC}}), http("/ready"));
    create(&lab, "tcp", json!({"tcpSocket": {"port": HTTP}}), http("/ready"));
    let address = lab.ready("http");
    let spec = lab.get("pod/http", ".spec");
    let pods = ["http", "https", "grpc", "tcp"];
    let mut sessions = pods.map(|pod| stop_and_hold(&lab, pod, "--hold-probes"));
    pods.iter().for_each(|pod| until_unready_and_alive(&lab, pod));

    // The very same request, from the node but not from the kubelet.
    let ask =
        format!("exec 3<>/dev/tcp/{address}/{HTTP}; printf 'GET /live HTTP/1.1\\r\\n\\r\\n' >&3; echo sent; cat <&3");
    let real = lab.on_node(chosen_node(), &ask).spawn().until("sent");
    for pod in ["http", "https"] {
        lab.kubectl(&format!("exec {pod} -- killall -CONT lab-server")).ok();
        lab.ready(pod);
    }
    assert!(real.finish().ok().ends_with("fine"));
    assert_eq!(lab.get("pod/http", ".spec"), spec);
    wait_until("the event", || lab.kubectl("events --for pod/http").ok().contains("NodescopeHoldProbes"));
    assert!(lab.nodescope("sessions").ok().contains("hold-probes"));

    sessions[2].stdin.take();
    until_killed(&lab, "grpc");
}

#[test]
fn a_hold_ends_at_its_deadline_and_with_its_client() {
    let lab = Lab::shared();
    create(&lab, "timed", http("/same"), http("/same"));
    create(&lab, "cut", http("/live"), http("/ready"));
    let timed = stop_and_hold(&lab, "timed", "--hold-probes=2s").until("stays ready and gets traffic");
    stop_and_hold(&lab, "cut", "--hold-probes").signal(Signal::SIGKILL);
    let _timed = timed.until("no longer held: the deadline has passed");
    until_killed(&lab, "timed");
    until_killed(&lab, "cut");
}

#[test]
fn a_hold_ends_with_an_agent_that_is_killed() {
    let lab = Lab::exclusive();
    create(&lab, "web", http("/live"), http("/ready"));
    create(&lab, "healthy", http("/live"), http("/ready"));
    lab.ready("healthy");
    let _sessions = (
        stop_and_hold(&lab, "web", "--hold-probes"),
        lab.nodescope("shell healthy --hold-probes -i -- cat").spawn().until("holding"),
    );
    let _back = Undo::by(lab.script("until nodescope shell healthy --no-fallback -- true; do sleep 1; done"));
    lab.on_node(chosen_node(), &format!("kill -KILL {AGENT_PROCESS}")).ok();
    until_killed(&lab, "web");
    assert_eq!(status(&lab, "healthy", "restartCount"), "0");
}

#[test]
fn what_cannot_be_held_is_refused_before_the_command_runs_and_the_offered_copy_works() {
    let lab = Lab::shared();
    let app = json!({"livenessProbe": {"exec": {"command": ["true"]}}});
    lab.create_pod("by-exec", BUSYBOX, app, json!({}));
    lab.pod("plain", BUSYBOX);
    lab.ready("by-exec");
    let refused = lab.nodescope("shell by-exec --hold-probes -- touch /tmp/ran").fails(125, "runs a command");
    lab.kubectl("exec by-exec -- test -e /tmp/ran").fails(1, "");
    lab.script(refused.stderr.rsplit(": ").next().unwrap()).ok();
    lab.ready("by-exec-debug");
    assert_eq!(lab.get("pod/by-exec-debug", ".spec.containers[*].livenessProbe"), "");

    lab.nodescope("dump by-exec --hold-probes -w core").fails(2, "runs a command");
    lab.nodescope("shell plain --hold-probes -- true").fails(0, "none is held");
    lab.nodescope("shell node/node1 --hold-probes -- true").fails(125, "only a container");
    create(&lab, "web", http("/live"), http("/ready"));
    lab.ready("web");
    lab.nodescope("dump web --hold-probes -w core").fails(0, "holding the liveness probe");
}
