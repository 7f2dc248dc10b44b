//! `why` on one pod and on a namespace, beside `kubectl describe`.

use std::time::Instant;

use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, wait_until};
use serde_json::json;

use crate::measure::{median, median_seconds, milliseconds, row};

const ROUNDS: usize = 15;
const SWEPT_PODS: usize = 100;

pub fn run(lab: &Lab) {
    let probe = json!({"httpGet": {"port": 8080, "path": "/healthz"}});
    let shy = json!({"command": ["httpd", "-f", "-p", "127.0.0.1:8080"], "readinessProbe": probe});
    let crash = json!({"command": ["sh", "-c", "echo 'FATAL: no database'; exit 1"]});
    lab.create_pod("healthy", DISTROLESS, json!({"readinessProbe": probe}), json!({}));
    lab.create_pod("crashed", BUSYBOX, crash, json!({"restartPolicy": "Never"}));
    lab.create_pod("unready", BUSYBOX, shy, json!({}));
    for (pod, expected) in
        [("healthy", "No fault found"), ("crashed", "FATAL: no database"), ("unready", "127.0.0.1:8080 only")]
    {
        let why = || lab.nodescope(&format!("why {pod}"));
        wait_until(expected, || why().run().text().contains(expected));
        // It exits with 1 when it finds a fault.
        let ours = median((0..ROUNDS).map(|_| {
            let mut run = why();
            let start = Instant::now();
            let output = run.command.output().unwrap();
            assert!(String::from_utf8_lossy(&output.stdout).contains(expected));
            start.elapsed().as_secs_f64()
        }));
        let theirs = median_seconds(ROUNDS, "Events:", || lab.kubectl(&format!("describe pod {pod}")));
        let measure = format!("One {pod} pod");
        let time = milliseconds(ours);
        row(&measure, &time, &format!("`kubectl describe pod` {}", milliseconds(theirs)), theirs / ours, None);
        row(&measure, &time, "the limit, 2 s", 2.0 / ours, Some(1.0));
    }
    sweep(lab);
}

/// No two of the pods belong together, so each is examined.
fn sweep(lab: &Lab) {
    let probe = json!({"httpGet": {"port": 8080, "path": "/healthz"}, "periodSeconds": 60});
    for number in 4..=SWEPT_PODS {
        let (name, crash) = (format!("pod{number}"), json!({"command": ["cat", format!("/etc/{number}.conf")]}));
        match number % 10 {
            0 => lab.create_pod(&name, BUSYBOX, crash, json!({"restartPolicy": "Never"})),
            _ => lab.create_pod(&name, DISTROLESS, json!({"livenessProbe": probe}), json!({})),
        };
    }
    wait_until("the pods to start", || !lab.get("pods", ".items[*].status.phase").contains("Pending"));
    let faults = || lab.nodescope("why").run().text().matches("fix: ").count();
    wait_until("every fault", || faults() == SWEPT_PODS / 10 + 2);
    let ours = median((0..5).map(|_| {
        let start = Instant::now();
        assert_eq!(faults(), SWEPT_PODS / 10 + 2);
        start.elapsed().as_secs_f64()
    }));
    let theirs = median_seconds(5, "Events:", || lab.kubectl("describe pods"));
    let (measure, time) = (format!("A sweep of {SWEPT_PODS} pods"), milliseconds(ours));
    row(&measure, &time, &format!("`kubectl describe pods` {}", milliseconds(theirs)), theirs / ours, None);
    row(&measure, &time, "the limit, 5 s", 5.0 / ours, Some(1.0));
}
