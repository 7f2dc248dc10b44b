//! Sick nodes, and the pods that suffer from them. All is done to node2.

use std::fs;

use nodescope_tests::{Lab, Run, Undo, program, wait_until};
use serde_json::{Value, json};

use super::{
    causes, create, expect, expect_among, held, pod, release, running,
    state::{
        FAILED,
        State::{Age, Condition, Event, Now},
    },
    user_with, why,
};

const CNI: &str = "/etc/cni/net.d/10-lab.conflist";

/// containerd notices a rename within its folder, and not one into it.
fn edit_cni(lab: &Lab, edit: &str) -> Run {
    lab.on_node(2, &format!("sed '{edit}' /tmp/cni >{CNI}.next && mv {CNI}.next {CNI}"))
}

fn save_cni(lab: &Lab) -> Undo {
    lab.on_node(2, &format!("cp {CNI} /tmp/cni")).ok();
    Undo::by(edit_cni(lab, ""))
}

/// The lab shares this machine's kernel and disk, so only the lab's own daemons are sure to be well.
fn daemons_are_well(answer: &Value) -> bool {
    let faults = ["kubelet-down", "runtime-down", "network-not-ready", "node-not-ready", "sandbox"];
    causes(answer).iter().all(|cause| !faults.contains(cause)) && answer["missing"] == json!([])
}

/// For a test that has waited until node2 is not Ready, with its kubelet frozen.
pub fn the_node_is_blamed_for(lab: &Lab, pod: &str) {
    let without_node = format!("{pod} {}", user_with(lab, &[]));
    expect(
        lab,
        &[
            (pod, Condition("Ready", "False"), "kubelet-down", "node2 does not respond"),
            (&without_node, Now, "node-not-ready", "node2"),
        ],
    );
}

#[test]
fn daemons_that_do_not_respond_while_the_node_is_still_ready() {
    let lab = Lab::exclusive();
    let healthy = why(&lab, "node/node2");
    assert!(daemons_are_well(&healthy), "{healthy:#}");
    let _ready_again = Undo::by(lab.kubectl("wait --timeout 100s --for condition=Ready node/node2"));
    let frozen = lab.freeze(2, "kubelet");
    create(&lab, [pod("new", json!({}), json!({}))]);
    let answers = expect(&lab, &[("new", Now, "kubelet-down", "node2 does not respond")]);
    assert!(answers[0]["findings"][0]["fix"].as_str().unwrap().contains("kill -CONT"));
    // The frozen kubelet cannot notice this, and so the node stays Ready for other tests.
    let fixed = save_cni(&lab);
    lab.on_node(2, &format!("rm {CNI}")).ok();
    // Only the agent can tell when containerd has noticed a change of the file, so here `why` itself is polled.
    wait_until("the plugin to be blamed", || causes(&why(&lab, "node/node2")).contains(&"network-not-ready"));
    drop(fixed);
    wait_until("the plugin to be back", || !causes(&why(&lab, "node/node2")).contains(&"network-not-ready"));
    drop(frozen);

    let frozen = lab.freeze(2, "containerd");
    expect(&lab, &[("node/node2", Now, "runtime-down", "node2 does not respond")]);
    drop(frozen);
    lab.ready("new");

    // On the node itself, with no cluster.
    for name in ["nodescope", "nodescope-agent"] {
        fs::copy(program(name), Lab::state("node2/tmp").join(name)).unwrap();
    }
    let _removed = Undo::by(lab.on_node(2, "rm /tmp/nodescope /tmp/nodescope-agent"));
    let _frozen = lab.freeze(2, "kube-proxy");
    expect_among(&super::diagnosis(lab.tool("node 2 /tmp/nodescope why --local")), "proxy-stopped");
}

#[test]
fn taints_cordons_memory_and_a_broken_network_plugin() {
    let lab = Lab::exclusive();
    let picky =
        |name| pod(name, json!({}), json!({"nodeName": null, "nodeSelector": {"kubernetes.io/hostname": "node2"}}));
    for (name, change, undo, words) in [
        ("taint", "taint node node2 gpu=yes:NoSchedule", "taint node node2 gpu-", "taint gpu"),
        ("cordon", "cordon node2", "uncordon node2", "cordoned"),
    ] {
        let _undone = Undo::by(lab.kubectl(undo));
        lab.kubectl(change).ok();
        // The scheduler may not have seen the change when the first pod comes.
        wait_until("a pod to be kept off", || {
            lab.kubectl(&format!("delete pod {name} --ignore-not-found")).ok();
            create(&lab, [picky(name)]);
            lab.kubectl(&format!("wait --timeout 5s --for condition=PodScheduled=False pod/{name}")).succeeds()
        });
        expect(&lab, &[(name, Now, name, words)]);
        expect_among(&why(&lab, "-A -n default --no-replay"), name);
        lab.kubectl(&format!("delete pod {name}")).ok();
    }

    // The share of all Burstable pods stands in for the node's memory. The hog is far the largest of them.
    let files = "$(find /sys/fs/cgroup -regex '.*/kubepods/burstable/memory.\\(max\\|limit_in_bytes\\)')";
    let unlimited = Undo::by(lab.on_node(2, &format!("file={files}; echo max >$file || echo -1 >$file")));
    lab.on_node(2, &format!("echo 400M >{files}")).ok();
    let mut hog = pod("hog", running("exec dd if=/dev/zero of=/dev/null bs=600M count=1"), json!({}));
    hog["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": "1Mi"}, "limits": {"memory": "1Gi"}});
    hog["spec"]["restartPolicy"] = "Never".into();
    create(&lab, [hog]);
    expect(&lab, &[("hog", FAILED, "node-oom", "node node2 ran out of memory")]);
    drop(unlimited);
    expect_among(&why(&lab, "node/node2"), "node-oom");

    create(
        &lab,
        [
            held(pod("tainted", json!({}), json!({}))),
            pod(
                "stuck",
                json!({}),
                json!({"terminationGracePeriodSeconds": 1, "tolerations": [{"operator": "Exists"}]}),
            ),
        ],
    );
    let _released = release(&lab, "pod/tainted");
    lab.ready("stuck");
    let untainted = Undo::by(lab.kubectl("taint node node2 gpu-"));
    lab.kubectl("taint node node2 gpu=yes:NoExecute").ok();
    Age(".metadata.deletionTimestamp", 0).wait(&lab, "tainted");
    expect_among(&why(&lab, "tainted"), "taint-eviction");
    drop(untainted);

    let fixed = save_cni(&lab);
    edit_cni(&lab, r#"s/"subnet"/"rangeStart": "198.18.2.1", "rangeEnd": "198.18.2.1", &/"#).ok();
    create(&lab, [pod("homeless", json!({}), json!({}))]);
    expect(&lab, &[("homeless", Event("FailedCreatePodSandBox"), "no-pod-address", "node2 has no free IP address")]);
    expect_among(&why(&lab, "node/node2"), "sandbox");
    edit_cni(&lab, r#"s/"type": "bridge"/"type": "absent"/"#).ok();
    create(&lab, [pod("unplugged", json!({}), json!({}))]);
    expect(&lab, &[("unplugged", Event("failed to find plugin"), "sandbox", "network cannot be set up")]);
    lab.kubectl("delete pod stuck --wait=false").ok();
    expect(&lab, &[("stuck", Event("FailedKillPod"), "cannot-kill", "cannot tear down the pod's network")]);

    drop(fixed);
    create(&lab, [pod("well", json!({}), json!({}))]);
    lab.ready("well");
}
