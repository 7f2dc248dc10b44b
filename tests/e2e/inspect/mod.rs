//! The inspection commands, beside the node's own tools. `make test-vm` runs these on node9.

mod access;
mod disk;
mod logs;
mod network;
mod ps;
mod usage;

use nodescope_tests::{BUSYBOX, Lab, Run, chosen_node as number};
use serde_json::{Value, json};

fn node() -> String {
    format!("node{}", number())
}

fn on_node(lab: &Lab, script: &str) -> Run {
    lab.on_node(number(), script)
}

/// Starts a busybox pod that runs `script` and then sleeps, and returns its address once the script is done.
fn start(lab: &Lab, name: &str, script: &str, mut container: Value, mut spec: Value) -> String {
    container["command"] = json!(["sh", "-c", format!("{script}\necho started; exec sleep 100000")]);
    spec["nodeName"] = node().into();
    lab.create_pod(name, BUSYBOX, container, spec);
    let address = lab.ready(name);
    nodescope_tests::wait_until("the script", || {
        lab.kubectl(&format!("logs {name} -c app")).run().text().contains("started")
    });
    address
}

fn items(run: Run) -> Vec<Value> {
    let list = run.arg("-ojson").json();
    assert_eq!(list["errors"], json!([]));
    list["items"].as_array().unwrap().clone()
}

/// The first item that has all of these fields.
#[track_caller]
fn find(items: &[Value], fields: Value) -> &Value {
    let found = items.iter().find(|item| fields.as_object().unwrap().iter().all(|(key, value)| item[key] == *value));
    found.unwrap_or_else(|| panic!("no {fields} in {:.4000}", json!(items).to_string()))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The node's pid of a pod's `app` container.
fn main_pid(lab: &Lab, pod: &str) -> Value {
    find(&items(lab.nodescope(&format!("ps {pod} -c app"))), json!({"containerPid": 1}))["pid"].clone()
}
