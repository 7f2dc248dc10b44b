//! What `probe` shows that the kubelet hides.

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, Lab, server::*, wait_until};
use serde_json::{Value, json};

use super::{create, dormant, exec, get, items, running, sleeper, with};

#[test]
fn a_run_shows_the_body_the_time_the_view_from_inside_and_the_kill() {
    let lab = Lab::shared();
    let slow = with(get(HTTP, "/sleep/6"), "timeoutSeconds", 1);
    let defaults = json!({"httpGet": {"port": LOOPBACK_ONLY}, "initialDelaySeconds": 3600, "timeoutSeconds": 60});
    let chatty = exec(&["sh", "-c", "echo err >&2; id -u; sleep 100 & exit 3"]);
    let containers = vec![
        sleeper("down", dormant(get(HTTP, "/status/503")), defaults),
        sleeper("slow", dormant(slow), dormant(get(EAGER, "/"))),
        with(
            sleeper("run", dormant(chatty), dormant(exec(&["head", "-c", "1000000", "/dev/zero"]))),
            "securityContext/runAsUser",
            7,
        ),
        sleeper("bare", Value::Null, Value::Null),
        with(sleeper("late", dormant(get(HTTP, "/")), Value::Null), "startupProbe", get(HTTP, "/")),
    ];
    create(&lab, "web", containers, json!({}));
    let starting = json!({"startupProbe": {"tcpSocket": {"port": CLOSED}, "failureThreshold": 100}, "livenessProbe": exec(&["false"])});
    lab.create_pod("starting", BUSYBOX, starting, json!({}));
    lab.create_pod(
        "over",
        BUSYBOX,
        json!({"command": ["false"], "livenessProbe": exec(&["true"])}),
        json!({"restartPolicy": "Never"}),
    );
    let address = running(&lab, "web");

    let text = lab.nodescope("probe web -c down").fails(1, "").text();
    for expected in [
        "startup    none: the container counts as started as soon as it runs",
        "of 60s: HTTP probe failed with statuscode: 503",
        r"database \x1b[2Jis down",
        &format!("the app listens on 127.0.0.1:{LOOPBACK_ONLY} only, and the kubelet dials {address}:{LOOPBACK_ONLY}"),
        "the container is killed within",
    ] {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
    let [down, lost] = &items(lab.nodescope("probe web -c down --probe readiness,liveness"), 1)[..] else { panic!() };
    assert_eq!(
        json!([down["httpStatus"], down["inside"][0]["httpStatus"], down["killWithinSeconds"]]),
        json!([503, 503, null])
    );
    assert_eq!(
        json!([lost["timeoutSeconds"], lost["periodSeconds"], lost["failureThreshold"], lost["phase"]]),
        json!([60, 10, 3, "initial-delay"])
    );
    assert_eq!(json!([lost["cause"], lost["inside"][0]["cause"]]), json!(["refused", "refused"]));
    assert!((3000..=3630).contains(&lost["killWithinSeconds"].as_u64().unwrap()), "{lost}");

    let [_, slow, eager] = &items(lab.nodescope("probe web -c slow --overtime 1m"), 1)[..] else { panic!() };
    assert_eq!(
        json!([slow["outcome"], slow["cause"], slow["late"]["outcome"]]),
        json!(["failure", "timeout", "success"])
    );
    assert!(slow["explanation"].as_str().unwrap().contains("raise timeoutSeconds"));
    assert_eq!(eager["output"], "early");

    let [_, chatty, long] = &items(lab.nodescope("probe web -c run"), 1)[..] else { panic!() };
    assert_eq!(json!([chatty["output"], chatty["exitStatus"]]), json!(["7\nerr\n", 3]));
    assert_eq!(
        json!([long["output"].as_str().unwrap().len(), long["outputTruncated"], long["outcome"]]),
        json!([10_240, true, "success"])
    );
    wait_until("nothing to be left", || lab.kubectl("exec web -c run -- pgrep -xf 'sleep 100'").run().status == 1);

    let bare = items(lab.nodescope("probe web -c bare"), 0);
    assert!(bare.len() == 3 && bare.iter().all(|item| item["defined"] == false && item["default"].is_string()));
    assert_eq!(items(lab.nodescope("probe web -c late"), 0)[0]["phase"], "finished");

    wait_until("the container", || !lab.get("pod/starting", ".status.containerStatuses[0].state.running").is_empty());
    let [startup, _, liveness] = &items(lab.nodescope("probe starting"), 1)[..] else { panic!() };
    assert!((500..=1001).contains(&startup["killWithinSeconds"].as_u64().unwrap()), "{startup}");
    assert_eq!(startup["timeoutSeconds"], 1);
    assert_eq!(json!([liveness["phase"], liveness["killWithinSeconds"]]), json!(["waiting-for-startup", null]));
    wait_until("the exit", || lab.get("pod/over", ".status.phase") == "Failed");
    assert!(lab.nodescope("probe over").fails(1, "").text().contains("not run: container app"));

    lab.nodescope("probe web -c none").fails(2, "its containers: down, ");
    lab.nodescope("probe node/node1").fails(2, "a node has no probes");
    lab.nodescope("probe web --count 0").fails(2, "--count");
    lab.nodescope("probe web --watch --interval 1ms").fails(2, "100ms to 10m");
}

#[test]
fn repeating_catches_flapping_and_outlives_a_restart() {
    let lab = Lab::shared();
    let mut mortal = sleeper("mortal", dormant(exec(&["sh", "-c", "ls /tmp"])), Value::Null);
    mortal["command"] = json!(["sh", "-c", "until [ -e /tmp/die ]; do usleep 100000; done"]);
    create(&lab, "web", vec![sleeper("app", dormant(get(HTTP, "/flap")), dormant(get(HTTP, "/"))), mortal], json!({}));
    running(&lab, "web");
    let repeat = |flags| lab.nodescope(&format!("probe web -c app --interval 100ms {flags}"));

    let lines =
        repeat("--count 6 --probe readiness -o json").fails(1, "flapping: 3 changes; at worst 2 failed").json_lines();
    assert_eq!(
        json!(lines.iter().map(|line| &line["httpStatus"]).collect::<Vec<_>>()),
        json!([200, 503, 503, 200, 503, 503])
    );
    let steady = repeat("--count 3 --probe liveness").ok();
    assert!(steady.matches("success in").count() == 3 && steady.ends_with("steady"), "{steady}");
    let watch = repeat("--watch").spawn().until("statuscode: 503").until("liveness   success");
    watch.signal(Signal::SIGINT);
    assert!(watch.finish().fails(1, "").text().contains("VERDICT"));

    let watch =
        lab.nodescope("probe web -c mortal --probe readiness -w --interval 300ms -o json").spawn().until("success");
    lab.kubectl("exec web -c mortal -- touch /tmp/die").run();
    wait_until("the restart", || lab.get("pod/web", ".status.containerStatuses[1].restartCount") == "1");
    wait_until("the new container", || lab.kubectl("exec web -c mortal -- touch /tmp/reborn").succeeds());
    let watch = watch.until("reborn");
    lab.kubectl("delete pod web").ok();
    watch.finish().fails(2, "cannot run the readiness probe");
}
