//! `why`, on faults that are staged for real.

mod access;
mod deletions;
mod inside;
mod nodes;
mod pods;
mod probes;
mod state;
mod workloads;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use nodes::the_node_is_blamed_for;
use nodescope_tests::{BUSYBOX, Lab, Run, Undo, wait_for, wait_until};
use serde_json::{Value, json};

use self::state::State;

/// Arguments for `why` with the target first, the state to wait for, the cause that must come first, and words of its
/// summary.
type Case<'a> = (&'a str, State<'a>, &'a str, &'a str);

/// The exit status must agree with the findings.
#[track_caller]
fn diagnosis(run: Run) -> Value {
    let outcome = run.arg("-ojson").run();
    let answer: Value = serde_json::from_slice(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
    let healthy = answer["findings"] == json!([]);
    assert_eq!((outcome.status, &answer["healthy"]), (if healthy { 0 } else { 1 }, &json!(healthy)), "{answer:#}");
    answer
}

#[track_caller]
fn why(lab: &Lab, arguments: &str) -> Value {
    diagnosis(lab.nodescope(&format!("why {arguments}")))
}

fn causes(answer: &Value) -> Vec<&str> {
    answer["findings"].as_array().unwrap().iter().map(|finding| finding["cause"].as_str().unwrap()).collect()
}

/// For each case, waits until its target is in that state, and then asks once. Returns the answers in the same order.
fn expect(lab: &Lab, cases: &[Case]) -> Vec<Value> {
    let answer = |(arguments, state, cause, words): &Case| {
        state.wait(lab, arguments.split(' ').next().unwrap());
        let answer = why(lab, arguments);
        let first = &answer["findings"][0];
        let fits = first["cause"] == *cause && first["summary"].as_str().unwrap().contains(words);
        assert!(fits, "why {arguments}: expected {cause} and {words:?}, got {answer:#}");
        assert!(first["evidence"][0].is_string() && first["fix"] != "", "{first:#}");
        answer
    };
    cases.iter().map(answer).collect()
}

#[track_caller]
fn expect_healthy(lab: &Lab, arguments: &str) -> Value {
    let answer = why(lab, arguments);
    assert!(causes(&answer).is_empty(), "why {arguments}: {answer:#}");
    answer
}

/// Asserts that some finding has this cause.
#[track_caller]
fn expect_among(answer: &Value, cause: &str) {
    assert!(causes(answer).contains(&cause), "expected {cause}, got {answer:#}");
}

/// The flags of a user with these rights, once the API server knows of them.
fn user_with(lab: &Lab, rights: &[&str]) -> String {
    let user = lab.user_with(rights);
    wait_until("the user's rights", || lab.kubectl(&format!("get pods {user}")).succeeds());
    user
}

/// For a test that starts many pods. Only two such run at once, or the kubelet would fall minutes behind.
fn crowded(lane: usize) -> (Lab, MutexGuard<'static, ()>) {
    static LANES: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
    // The lane comes first, so that a test that waits for it does not hold a place in the lab.
    let lane = LANES[lane].lock().unwrap_or_else(PoisonError::into_inner);
    (Lab::shared(), lane)
}

/// A container whose first process is `script`.
fn running(script: &str) -> Value {
    json!({"command": ["sh", "-c", script]})
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A busybox container that sleeps, unless `container` says otherwise.
fn container(name: &str, container: Value) -> Value {
    with(json!({"name": name, "image": BUSYBOX, "command": ["sleep", "100000"]}), container)
}

/// It is on node2, unless `spec` says otherwise.
fn pod_spec(app: Value, spec: Value) -> Value {
    let plain = json!({"nodeName": "node2", "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false});
    with(with(plain, json!({"containers": [container("app", app)]})), spec)
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}}), rest)
}

fn pod(name: &str, app: Value, spec: Value) -> Value {
    object("v1", "Pod", name, json!({"spec": pod_spec(app, spec)}))
}

fn held(mut object: Value) -> Value {
    object["metadata"]["finalizers"] = json!(["example.com/hold"]);
    object
}

/// Lets go of the objects that `held` made.
fn release(lab: &Lab, objects: &str) -> Undo {
    Undo::by(lab.kubectl(&format!(r#"patch {objects} --type merge -p '{{"metadata": {{"finalizers": null}}}}'"#)))
}

fn create(lab: &Lab, objects: impl IntoIterator<Item = Value>) {
    lab.ready_for_pods();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
    lab.kubectl("create -f -").stdin(list.to_string()).ok();
}

/// The node's pid of the oldest process with this name in a pod.
fn pid(lab: &Lab, pod: &str, name: &str) -> String {
    let uid = lab.get(&format!("pod/{pod}"), ".metadata.uid");
    let find =
        format!("for pid in $(pgrep -x {name}); do grep -qs {uid} /proc/$pid/cgroup && echo $pid && exit; done; false");
    wait_for(name, || Some(lab.on_node(2, &find).run()).filter(|it| it.status == 0)).text()
}
