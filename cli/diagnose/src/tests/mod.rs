//! The rules, on what the lab cannot produce or takes minutes to. The messages are in upstream's wording.

mod fuzz;
mod manual;
mod masking;
mod nodes;
mod past;
mod pods;
mod probes;
mod unreadable;
mod workloads;

use nodescope_proto::v1::{Owner, PodEvidence};
use serde_json::{Value, json};

use crate::{
    Collected, Diagnosis, Finding,
    facts::{Facts, PodExamination},
    object::Object,
    rules,
    time::Seconds,
};

const NOW: Seconds = 1_900_000_000;

fn ago(seconds: Seconds) -> String {
    jiff::Timestamp::from_second(NOW - seconds).unwrap().to_string()
}

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            changes.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, value) => *base = value,
    }
}

fn object(kind: &str, name: &str, changes: Value) -> Value {
    let namespace = (!matches!(kind, "Node" | "Namespace")).then_some("shop");
    let metadata =
        json!({"name": name, "namespace": namespace, "uid": format!("uid-{name}"), "creationTimestamp": ago(90_000)});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    merge(&mut object, changes);
    object
}

fn condition(name: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago(600)})
}

fn app() -> Option<Owner> {
    Some(Owner { container: "app".into(), container_id: "new".into(), ..Default::default() })
}

/// One object to judge, and what else is known.
struct Case {
    object: Value,
    facts: Facts,
}

impl Case {
    fn of(object: Value) -> Self {
        Self { object, facts: Facts::at(NOW) }
    }

    /// A pod whose one container has been running and ready for a day.
    fn pod() -> Self {
        let status = json!({"name": "app", "ready": true, "started": true, "containerID": "containerd://new",
            "state": {"running": {"startedAt": ago(86_400)}}});
        let conditions =
            ["Ready", "ContainersReady", "PodReadyToStartContainers"].map(|name| condition(name, "True", "", ""));
        let spec = json!({"nodeName": "n1", "restartPolicy": "Always", "containers": [{"name": "app", "image": "shop/cart:1"}]});
        let status =
            json!({"phase": "Running", "podIP": "10.1.2.3", "conditions": conditions, "containerStatuses": [status]});
        Self::of(object("Pod", "cart", json!({"spec": spec, "status": status})))
    }

    fn with(mut self, changes: Value) -> Self {
        merge(&mut self.object, changes);
        self
    }

    fn container(mut self, changes: Value) -> Self {
        merge(&mut self.object["spec"]["containers"][0], changes);
        self
    }

    fn status(mut self, changes: Value) -> Self {
        merge(&mut self.object["status"]["containerStatuses"][0], changes);
        self
    }

    fn unready(mut self) -> Self {
        self.object["status"]["conditions"] =
            json!(["Ready", "ContainersReady"].map(|name| condition(name, "False", "", "")));
        self.status(json!({"ready": false}))
    }

    fn waiting(mut self, reason: &str, message: &str) -> Self {
        self.object["status"]["containerStatuses"][0]["state"] =
            json!({"waiting": {"reason": reason, "message": message}});
        self.unready()
    }

    fn creating(self) -> Self {
        self.waiting("ContainerCreating", "").with(json!({"status": {"phase": "Pending", "podIP": null}}))
    }

    /// Its last run lasted `run`, and the present one began `since` ago.
    fn restarted(self, (reason, status): (&str, u8), run: Seconds, since: Seconds) -> Self {
        let end = json!({"reason": reason, "exitCode": status, "containerID": "containerd://old",
            "startedAt": ago(since + run), "finishedAt": ago(since)});
        self.status(json!({"restartCount": 4, "lastState": {"terminated": end}, "state": {"running": {"startedAt": ago(since)}}}))
    }

    fn event_of(self, uid: &str, (reason, message): (&str, &str), age: Seconds) -> Self {
        let about = json!({"uid": uid, "fieldPath": "spec.containers{app}"});
        let fields = json!({"type": "Warning", "reason": reason, "message": message, "count": 5, "lastTimestamp": ago(age), "involvedObject": about});
        self.beside(object("Event", &format!("{reason}{message}"), fields))
    }

    fn event(self, reason: &str, message: &str, age: Seconds) -> Self {
        let uid = self.object["metadata"]["uid"].as_str().unwrap().to_owned();
        self.event_of(&uid, (reason, message), age)
    }

    /// Adds another object to the facts.
    fn beside(mut self, other: Value) -> Self {
        self.facts.add(Object::read(&other));
        self
    }

    fn examined(mut self, change: impl FnOnce(&mut PodExamination)) -> Self {
        change(self.facts.pods.entry("uid-cart".into()).or_default());
        self
    }

    /// Adds what the agent measured of the pod.
    fn seen(self, evidence: PodEvidence) -> Self {
        self.examined(|examination| examination.evidence = Some(evidence))
    }

    fn findings(mut self) -> Vec<Finding> {
        let object = Object::read(&self.object);
        assert!(object.is_readable(), "{:#}", self.object);
        self.facts.add(object.clone());
        rules::judge(&self.facts, &object).into_iter().filter(Finding::is_fault).collect()
    }

    fn diagnosis(mut self, is_sweep: bool) -> Diagnosis {
        let object = Object::read(&self.object);
        self.facts.add(object.clone());
        Diagnosis::of(Collected { facts: self.facts, targets: vec![object], is_sweep, ..Default::default() })
    }

    /// Asserts the cause of the first finding, by its name in `-o json`, and some words of its summary.
    #[track_caller]
    fn is(self, cause: &str, words: &str) -> Finding {
        let findings = self.findings();
        let fits = |finding: &&Finding| {
            finding.cause.name() == cause && finding.summary.contains(words) && !finding.fix.is_empty()
        };
        findings.first().filter(fits).unwrap_or_else(|| panic!("expected {cause} and {words:?}: {findings:#?}")).clone()
    }

    #[track_caller]
    fn has_no_fault(self) {
        let findings = self.findings();
        assert!(findings.is_empty(), "{findings:#?}");
    }
}

/// All Rust source below a folder of the repository.
fn source(folder: &std::path::Path) -> String {
    let read =
        |path: std::path::PathBuf| if path.is_dir() { source(&path) } else { std::fs::read_to_string(path).unwrap() };
    std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}
