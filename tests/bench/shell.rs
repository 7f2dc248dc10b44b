//! One command on a node and in a pod, and bulk output, beside kubectl.

use std::fs;

use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, random_bytes};
use serde_json::json;

use crate::measure::{median, median_seconds, milliseconds, row, time};

const BULK_FILE_BYTES: usize = 64 << 20;
const BULK_COPIES: usize = 16;
const BULK_ROUNDS: usize = 7;

pub fn compare(measure: &str, ours: f64, peer_name: &str, peer: f64, target: Option<f64>) {
    row(measure, &milliseconds(ours), &format!("`{peer_name}` {}", milliseconds(peer)), peer / ours, target);
}

/// `kubectl debug` can miss the output of a quick command, so only its status is checked.
pub fn kubectl_debug(lab: &Lab, arguments: &str) -> f64 {
    median(
        (0..5).map(|_| {
            time(lab.kubectl(&format!("debug -q --attach --profile general --image {BUSYBOX} {arguments}"))).0
        }),
    )
}

fn latency(lab: &Lab) {
    let machine_id = fs::read_to_string(Lab::state("node1/etc/machine-id")).unwrap();
    let on_node = || lab.nodescope("shell node/node1 -- cat /etc/machine-id");
    let first = median_seconds(11, &machine_id, || {
        let _ = fs::remove_dir_all(lab.file("cache"));
        on_node()
    });
    let ours = median_seconds(31, &machine_id, on_node);
    let exec = median_seconds(31, &machine_id, || lab.kubectl("exec resident -- cat /host/etc/machine-id"));
    let debug = kubectl_debug(lab, "node/node1 -- cat /host/etc/machine-id");
    compare("One command on a node", ours, "kubectl debug node/", debug, Some(20.0));
    compare("One command on a node", ours, "kubectl exec", exec, Some(2.5));
    compare("The same, first call with no cached key", first, "kubectl exec", exec, None);

    let ours = median_seconds(31, "ok", || lab.nodescope("shell web -- cat /www/healthz"));
    let debug = kubectl_debug(lab, "web --target app -- cat /proc/1/root/www/healthz");
    compare("One command in a distroless pod", ours, "kubectl debug --target", debug, Some(15.0));
}

fn bulk(lab: &Lab) {
    let file = format!("/tmp/{}", lab.namespace);
    fs::write(Lab::state(&format!("node1{file}")), random_bytes(1, BULK_FILE_BYTES)).unwrap();
    let cat = |root: &str| format!("cat{}", format!(" {root}{file}").repeat(BULK_COPIES));
    let checksum = lab.on_node(1, &format!("{} | cksum", cat(""))).ok();
    let rate = |command: &String| {
        (BULK_FILE_BYTES * BULK_COPIES) as f64
            / 1e6
            / median_seconds(1, &checksum, || lab.script(&format!("{command} | cksum")))
    };
    let by = |route| format!("nodescope shell node/node1 --route {route} -- {}", cat(""));
    let commands = [by("proxy"), format!("kubectl exec resident -- {}", cat("/host")), by("portforward")];
    // The two alternate, because a shared machine's speed drifts.
    let rounds = Vec::from_iter((0..BULK_ROUNDS).map(|_| commands.each_ref().map(rate)));
    let [proxy, peer, forward] = [0, 1, 2].map(|index| median(rounds.iter().map(|round| round[index])));
    for (measure, ours, target) in [("1 GiB of output", proxy, Some(2.5)), ("The same, by port-forward", forward, None)]
    {
        row(measure, &format!("{ours:.0} MB/s"), &format!("`kubectl exec` {peer:.0} MB/s"), ours / peer, target);
    }
    lab.on_node(1, &format!("rm {file}")).ok();
}

pub fn run(lab: &Lab) {
    let mount =
        json!({"volumeMounts": [{"name": "host", "mountPath": "/host", "mountPropagation": "HostToContainer"}]});
    lab.create_pod("resident", BUSYBOX, mount, json!({"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}));
    lab.pod("web", DISTROLESS);
    lab.ready("resident");
    latency(lab);
    bulk(lab);
}
