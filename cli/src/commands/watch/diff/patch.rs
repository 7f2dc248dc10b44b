//! A difference as a JSON Patch (RFC 6902).

use std::collections::VecDeque;

use serde::Serialize;
use serde_json::Value;

use super::align::align;

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Operation<'a> {
    Add { path: String, value: &'a Value },
    Remove { path: String },
    Replace { path: String, value: &'a Value },
    Move { from: String, path: String },
}

fn list<'a>(path: &str, old: &[Value], new: &'a [Value], patch: &mut Vec<Operation<'a>>) {
    let alignment = align(old, new);
    let at = |index: usize| format!("{path}/{index}");
    patch.extend(alignment.removed.iter().rev().map(|&index| Operation::Remove { path: at(index) }));
    // The old items that have not been placed yet. They stand in this order, after those that have.
    let mut waiting: VecDeque<usize> = alignment.sources.iter().flatten().copied().collect();
    waiting.make_contiguous().sort_unstable();
    for (index, (source, value)) in alignment.sources.into_iter().zip(new).enumerate() {
        let Some(source) = source else {
            patch.push(Operation::Add { path: at(index), value });
            continue;
        };
        let ahead = waiting.partition_point(|&other| other < source);
        if ahead > 0 {
            patch.push(Operation::Move { from: at(index + ahead), path: at(index) });
        }
        waiting.remove(ahead);
        walk(at(index), &old[source], value, patch);
    }
}

fn walk<'a>(path: String, old: &Value, new: &'a Value, patch: &mut Vec<Operation<'a>>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old), Value::Object(new)) => {
            let at = |name: &str| format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
            let gone = old.keys().filter(|name| !new.contains_key(*name));
            patch.extend(gone.map(|name| Operation::Remove { path: at(name) }));
            for (name, value) in new {
                match old.get(name) {
                    Some(was) => walk(at(name), was, value, patch),
                    None => patch.push(Operation::Add { path: at(name), value }),
                }
            }
        }
        (Value::Array(old), Value::Array(new)) => list(&path, old, new, patch),
        _ => patch.push(Operation::Replace { path, value: new }),
    }
}

/// With nothing before it, the patch adds the whole document.
pub fn between<'a>(old: Option<&Value>, new: &'a Value) -> Vec<Operation<'a>> {
    let mut patch = Vec::new();
    match old {
        Some(old) => walk(String::new(), old, new, &mut patch),
        None => patch.push(Operation::Add { path: String::new(), value: new }),
    }
    patch
}
