//! Picks objects out of JSON output by some of their fields.

use serde_json::Value;

/// Whether `value` has all of these fields, at any depth.
pub fn has(value: &Value, fields: &Value) -> bool {
    match fields.as_object() {
        Some(fields) => fields.iter().all(|(key, field)| has(&value[key], field)),
        None => value == fields,
    }
}

pub fn all(objects: &[Value], fields: Value) -> Vec<&Value> {
    objects.iter().filter(|object| has(object, &fields)).collect()
}

/// The only object that has these fields.
#[track_caller]
pub fn one(objects: &[Value], fields: Value) -> &Value {
    let found = all(objects, fields.clone());
    let lines = Vec::from_iter(objects.iter().map(Value::to_string)).join("\n");
    assert!(found.len() == 1, "{} objects have {fields}:\n{lines:.20000}", found.len());
    found[0]
}
