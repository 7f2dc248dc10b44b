use nodescope_tests::{Lab, wait_for, wait_until};
use serde_json::json;

use super::{find, items, node, start};

#[test]
fn a_container_at_its_limits_shows_throttling_and_an_oom_kill_that_the_kernel_log_names() {
    let lab = Lab::shared();
    let limits = json!({"resources": {"limits": {"cpu": "50m", "memory": "32Mi"}}});
    start(&lab, "busy", "while :; do :; done &", limits, json!({}));
    let app = wait_for("throttling", || {
        let rows = items(lab.nodescope(&format!("top node/{} --once", node())));
        let app = find(&rows, json!({"namespace": lab.namespace, "container": "app"})).clone();
        (app["throttledPercent"].as_f64() > Some(10.0)).then_some(app)
    });
    assert_eq!(
        json!([app["cpuLimitCores"], app["memoryLimitBytes"], app["pids"], app["oomKills"]]),
        json!([0.05, 32 << 20, 2, 0])
    );
    assert!(app["cpuCores"].as_f64() > Some(0.0) && app["memoryBytes"].as_u64() > Some(0));
    let stream = lab.nodescope("top busy --interval 100ms -o json").spawn();
    wait_until("two samples", || stream.stdout().matches('\n').count() >= 2);
    find(
        super::list(
            &serde_json::from_str::<serde_json::Value>(stream.stdout().lines().next().unwrap()).unwrap()["items"],
        ),
        json!({"container": "app"}),
    );
    lab.kubectl("delete pod busy --wait=false").ok();

    let script = "while :; do sleep 1; test -e /tmp/go && dd if=/dev/zero of=/dev/null bs=64M count=1 && break; rm -f /tmp/go; done &";
    start(&lab, "hungry", script, json!({"resources": {"limits": {"memory": "24Mi"}}}), json!({}));
    let kernel = lab.nodescope(&format!("logs node/{} --kernel -f --tail 1", node())).spawn().until("\n");
    lab.kubectl("exec hungry -- touch /tmp/go").run();
    let named = format!("[pod {}/hungry, container app] Memory cgroup out of memory: Killed process", lab.namespace);
    kernel.until(&named);
    wait_until("the count", || {
        lab.nodescope("top hungry --once -o json").json()["items"][0]["oomKills"].as_u64() >= Some(1)
    });
    lab.nodescope("top hungry --interval 1ms").fails(2, "from 100ms");
}
