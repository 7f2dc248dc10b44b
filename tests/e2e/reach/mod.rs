//! `reach`, with dnsmasq for the cluster's DNS.

mod faults;
mod names;

use nodescope_tests::{BUSYBOX, Lab, Run, chosen_node, proxies_by_nftables, server, wait_until};
use serde_json::{Value, json};

/// Starts `lab-server` on a node, and does not wait for it.
fn create_server(lab: &Lab, name: &str, node: &str) {
    lab.create_pod(name, BUSYBOX, server::server("app"), json!({"nodeName": node, "volumes": server::volumes(lab)}));
}

/// A Service whose port 80 leads to these pods' servers. Returns its address.
fn expose(lab: &Lab, name: &str, pods: &[&str], mut spec: Value) -> String {
    spec["selector"] = json!({name: "yes"});
    spec["ports"] = json!([{"name": "web", "port": 80, "targetPort": server::HTTP}]);
    for pod in pods {
        lab.kubectl(&format!("label pod {pod} {name}=yes")).ok();
    }
    lab.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}));
    let address = lab.get(&format!("service/{name}"), ".spec.clusterIP");
    wait_until("the endpoints", || {
        let slices = format!("endpointslices -l kubernetes.io/service-name={name}");
        lab.get(&slices, ".items[*].endpoints[*].conditions.ready").matches("true").count() == pods.len()
    });
    let service = format!("{}/{name}", lab.namespace);
    // Each gives one line for each endpoint, or one for having none.
    let rules = match (proxies_by_nftables(), pods.is_empty()) {
        (false, false) => format!("iptables-save | grep -c '{service}:web -> .* -j KUBE-SEP'"),
        (false, true) => format!("iptables-save | grep -c '{service}:web has no endpoints'"),
        (true, false) => format!("nft list table ip kube-proxy | grep -c 'chain endpoint-.*-{service}/'"),
        (true, true) => format!("nft list map ip kube-proxy no-endpoint-services | grep -c '{service}:web'"),
    };
    wait_until("kube-proxy", || {
        address == "None" || lab.on_node(chosen_node(), &rules).run().text() == pods.len().max(1).to_string()
    });
    address
}

/// Runs a script of the node's programs in a pod's network.
fn in_network(lab: &Lab, pod: &str, script: &str) -> String {
    lab.nodescope(&format!("shell {pod} --net -- sh -ec")).arg(script).ok()
}

/// The report, which must name this step as the first that fails, with `text` in its summary.
#[track_caller]
fn report(run: Run, failed_step: Option<&str>, text: &str) -> Value {
    let outcome = run.arg("-ojson").fails(failed_step.is_some().into(), "");
    let report: Value = serde_json::from_slice(&outcome.stdout).unwrap();
    assert!(
        report["failedStep"] == json!(failed_step) && report["summary"].as_str().unwrap().contains(text),
        "{report:#}"
    );
    report
}

fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().filter_map(|item| item.pointer(pointer)).collect()
}
