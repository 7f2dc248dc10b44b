//! One command on many targets.

use nodescope_tests::{BUSYBOX, Lab};
use serde_json::json;

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn lines_are_prefixed_and_the_status_is_the_highest() {
    let lab = Lab::shared();
    let script = "cat; printf unfinished; echo oops >&2; exit $(hostname | tr -d a-z)";
    let outcome = lab.nodescope("shell --all-nodes -- sh -c").arg(script).stdin("in\n").fails(2, "node1: oops");
    assert_eq!(sorted(&outcome.text()), ["node1: in", "node1: unfinished", "node2: in", "node2: unfinished"]);
    assert!(outcome.stderr.ends_with("2 targets: 1 exited 1 (node1); 1 exited 2 (node2)\n"), "{}", outcome.stderr);
    assert_eq!(
        lab.nodescope("shell --nodes kubernetes.io/hostname=node2 --parallel 1 -- hostname").ok(),
        "node2: node2"
    );
    // Standard input stays open here, as it does under many CI systems.
    lab.nodescope("shell --all-nodes -- true").spawn().finish().ok();
}

#[test]
fn identical_outputs_are_printed_once() {
    let lab = Lab::shared();
    assert_eq!(lab.nodescope("shell --all-nodes --group -- uname").ok(), "== node1, node2 (2 targets)\nLinux");
    assert_eq!(
        lab.nodescope("shell --all-nodes --group -- hostname").ok(),
        "== node1 (1 target)\nnode1\n== node2 (1 target)\nnode2"
    );
}

#[test]
fn json_has_a_line_for_each_pod_including_one_that_cannot_run() {
    let lab = Lab::shared();
    lab.pod("good", BUSYBOX);
    lab.create_pod("stuck", BUSYBOX, json!({}), json!({"nodeName": null, "nodeSelector": {"no": "such"}}));
    let lines =
        lab.nodescope(r"shell -l app -o json -- printf 'a\377'").fails(125, "1 succeeded; 1 failed").json_lines();
    let line = |pod: &str| lines.iter().find(|line| line["target"] == format!("{}/{pod}", lab.namespace)).unwrap();
    assert_eq!((&line("good")["exitStatus"], &line("good")["stdoutBase64"]), (&json!(0), &json!("Yf8=")));
    assert!(line("stuck")["error"]["message"].as_str().unwrap().contains("has no node yet"));
}

#[test]
fn a_signal_is_passed_on_and_what_has_finished_is_kept() {
    let lab = Lab::shared();
    let marker = format!("/tmp/{}", lab.namespace);
    let script = format!(
        "trap 'echo stopped; exit 9' TERM; [ $(hostname) = node1 ] && echo done && exit; touch {marker}; while :; do sleep 1; done 2>&-"
    );
    let running = lab.nodescope("shell --all-nodes --parallel 1 --group -- sh -c").arg(script).spawn();
    nodescope_tests::wait_until("the slow node to start", || Lab::state(&format!("node2{marker}")).exists());
    running.signal(nix::sys::signal::Signal::SIGTERM);
    let shown = running.finish().fails(9, "1 succeeded; 1 exited 9 (node2)").text();
    assert_eq!(shown, "== node1 (1 target)\ndone\n== node2 (1 target, exit status 9)\nstopped");
}

#[test]
fn a_wrong_name_fails_only_itself_and_an_empty_selector_is_refused() {
    let lab = Lab::shared();
    assert_eq!(
        lab.nodescope("shell node/node1 node/nope pod/nope -- echo hi").fails(125, "1 succeeded; 2 failed").text(),
        "node1: hi"
    );
    lab.nodescope("shell --nodes '' -- true").fails(125, "cannot be empty");
}
