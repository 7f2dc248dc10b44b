//! The rules, on what the lab cannot produce or takes minutes to.
//!
//! Each case changes an object that was recorded from a cluster. The messages in those changes are in upstream's wording.

mod fuzz;
mod inside;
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

/// A file of `recorded/`, with each of its times moved to a day ago.
fn recorded(file: &str) -> Option<Value> {
    let path = format!("{}/src/tests/recorded/{file}.json", env!("CARGO_MANIFEST_DIR"));
    let times = regex::Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z").unwrap();
    Some(serde_json::from_str(&times.replace_all(&std::fs::read_to_string(path).ok()?, ago(86_400))).unwrap())
}

/// A kind that was not recorded has only its metadata.
fn object(kind: &str, name: &str, changes: Value) -> Value {
    let namespace = (!matches!(kind, "Node" | "Namespace")).then_some("shop");
    let metadata =
        json!({"name": name, "namespace": namespace, "uid": format!("uid-{name}"), "creationTimestamp": ago(90_000)});
    let file = if kind == "Pod" { "pod-running".into() } else { kind.to_lowercase() };
    let mut object = recorded(&file).unwrap_or(json!({"apiVersion": "v1", "kind": kind}));
    object["metadata"] = metadata;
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
        let status = json!({"podIP": "10.1.2.3", "podIPs": [{"ip": "10.1.2.3"}]});
        let pod = Self::of(object("Pod", "cart", json!({"spec": {"nodeName": "n1"}, "status": status})));
        pod.container(json!({"image": "shop/cart:1"})).status(json!({"containerID": "containerd://new"}))
    }

    /// Gives it the status of another recorded pod.
    fn in_state(mut self, state: &str) -> Self {
        self.object["status"] = recorded(&format!("pod-{state}")).unwrap()["status"].take();
        self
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
        self.object["status"]["conditions"] = recorded("pod-crashing").unwrap()["status"]["conditions"].take();
        self.status(json!({"ready": false}))
    }

    fn waiting(mut self, reason: &str, message: &str) -> Self {
        self.object["status"]["containerStatuses"][0]["state"] =
            json!({"waiting": {"reason": reason, "message": message}});
        self.unready()
    }

    fn creating(self) -> Self {
        self.in_state("creating")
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

/// All text below a folder of the repository.
fn source(folder: &std::path::Path) -> String {
    let read =
        |path: std::path::PathBuf| if path.is_dir() { source(&path) } else { std::fs::read_to_string(path).unwrap() };
    std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}
