//! The recorder, beside the cgroup files and what the tests did. `make test-vm` runs these on node9.

mod finding;
mod machine;
mod samples;
mod survival;
mod timeline;

use jiff::Timestamp;
use nodescope_tests::{
    Lab, PATIENCE,
    json::{all, has},
    poll,
};
use serde_json::Value;

fn items(history: &Value) -> &[Value] {
    history["items"].as_array().unwrap()
}

/// Reads a history until it is as wanted. A pod may be unknown to its node at first, and an agent may be starting.
#[track_caller]
fn history_when(lab: &Lab, arguments: &str, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut last = String::new();
    let found = poll(PATIENCE, || {
        let outcome = lab.nodescope(&format!("history {arguments} -o json")).run();
        let history: Option<Value> = serde_json::from_slice(&outcome.stdout).ok();
        last = history.as_ref().map(|it| format!("{} {}", it["items"], it["warnings"])).unwrap_or_default();
        last += &outcome.stderr;
        history.filter(|history| outcome.status == 0 && is_wanted(history))
    });
    found.unwrap_or_else(|| panic!("timed out waiting for {what}: {last}"))
}

/// Reads a history until it has an item with these fields.
#[track_caller]
fn history_with(lab: &Lab, arguments: &str, fields: Value) -> Value {
    history_when(lab, arguments, &fields.to_string(), |history| items(history).iter().any(|it| has(it, &fields)))
}

/// The points of a series with these fields, or none.
fn points(history: &Value, fields: Value) -> &[Value] {
    let series = all(history["series"].as_array().unwrap(), fields);
    series.first().map_or(&[], |series| series["points"].as_array().unwrap())
}

fn says(history: &Value, text: &str) -> bool {
    items(history).iter().any(|item| item["summary"].as_str().unwrap().contains(text))
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

fn recorded_until(history: &Value) -> Timestamp {
    history["coverage"].as_array().unwrap().last().map_or(Timestamp::MIN, |span| time(&span["until"]))
}
