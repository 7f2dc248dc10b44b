//! `snoop`, beside strace, execsnoop and opensnoop. `make test-vm` runs these on node9, but for those with a peer.

mod access;
mod calls;
mod kernels;
mod network;
mod processes;
mod streams;

use nix::sys::signal::Signal;
use nodescope_tests::{
    Lab, Run, Running, actor, chosen_node_name as node,
    json::{all, one},
};
use serde_json::{Value, json};

/// Starts a pod that sleeps and has the actors, and returns its address.
fn pod(lab: &Lab, name: &str, container: Value) -> String {
    actor::create_pod(lab, name, container, json!({}));
    lab.ready(name)
}

fn exec(lab: &Lab, pod: &str, script: &str) -> Run {
    lab.kubectl(&format!("exec {pod} -c app -- sh -c")).arg(script)
}

/// Returns once the kernel is watching.
fn snoop(lab: &Lab, arguments: &str) -> Running {
    lab.nodescope(&format!("snoop {arguments} -o json")).spawn().until("snooping on")
}

/// Ctrl-C must give status 0, and every event until then, with none lost.
#[track_caller]
fn stop(running: Running) -> Vec<Value> {
    running.signal(Signal::SIGINT);
    let outcome = running.finish();
    outcome.ok();
    assert!(!outcome.stderr.contains(" lost"), "{}", outcome.stderr);
    outcome.json_lines()
}

/// These fields of each event, as a list of lists.
fn columns(events: &[&Value], fields: &[&str]) -> Value {
    events.iter().map(|event| Value::from_iter(fields.iter().map(|field| event[field].clone()))).collect()
}
