//! Decides which items of two lists are the same item.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use serde_json::Value;
use similar::{Algorithm, DiffOp, DiffTag};

/// The fields by which Kubernetes merges its lists, and other fields that name an item. The first that fits is used.
const KEYS: [&str; 12] = [
    "uid",
    "mountPath",
    "name",
    "type",
    "key",
    "ip",
    "containerPort",
    "port",
    "devicePath",
    "topologyKey",
    "manager",
    "id",
];
/// Past this, a diff is still right, but may be longer than it need be.
const DIFF_TIME: Duration = Duration::from_millis(250);

pub struct Alignment {
    /// The field that names each item of both lists, if one does.
    pub key: Option<&'static str>,
    /// For each new item, the index of the old one that it was.
    pub sources: Vec<Option<usize>>,
    /// The indices of the old items that are gone, in order.
    pub removed: Vec<usize>,
}

pub fn edits<T: Eq + Hash>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + DIFF_TIME))
}

/// Each item's index by its key, if every item has one of its own.
fn index<'a>(items: &'a [Value], key: &str) -> Option<HashMap<&'a Value, usize>> {
    let keyed = items.iter().enumerate().map(|(index, item)| {
        item.get(key).filter(|value| value.is_string() || value.is_number()).map(|value| (value, index))
    });
    keyed.collect::<Option<HashMap<_, _>>>().filter(|index| index.len() == items.len())
}

pub fn align(old: &[Value], new: &[Value]) -> Alignment {
    let keyed = KEYS.into_iter().find_map(|key| Some((key, index(old, key)?)).filter(|_| index(new, key).is_some()));
    let mut sources = vec![None; new.len()];
    match &keyed {
        Some((key, index)) => sources = new.iter().map(|item| index.get(&item[key]).copied()).collect(),
        None => {
            for (tag, from, to) in edits(old, new).iter().map(DiffOp::as_tag_tuple) {
                if matches!(tag, DiffTag::Equal | DiffTag::Replace) {
                    from.zip(to).for_each(|(from, to)| sources[to] = Some(from));
                }
            }
        }
    }
    let mut kept = vec![false; old.len()];
    sources.iter().flatten().for_each(|&source| kept[source] = true);
    let removed = (0..old.len()).filter(|&index| !kept[index]).collect();
    Alignment { key: keyed.map(|(key, _)| key), sources, removed }
}
