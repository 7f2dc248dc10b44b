//! The table of `snoop --summary`: how often each container made each system call.

use std::{cmp::Reverse, collections::BTreeMap};

use nodescope_client::{error::Result, snoop::Batch};
use nodescope_proto::v1::Owner;
use serde::Serialize;

use super::{Cell, Format, Table, layout, snoop::elapsed, stdout_has_colour};

/// The runs of one container count together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key {
    node: String,
    namespace: Option<String>,
    pod: Option<String>,
    container: Option<String>,
    name: String,
    bits: u32,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    count: u64,
    errors: u64,
    timed: u64,
    total_nanoseconds: u64,
    longest_nanoseconds: u64,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    kind: &'static str,
    #[serde(flatten)]
    key: &'a Key,
    #[serde(flatten)]
    counts: &'a Counts,
}

#[derive(Default)]
pub struct Summary(BTreeMap<Key, Counts>);

impl Summary {
    pub fn add(&mut self, batch: &Batch) {
        for call in &batch.counts {
            let field =
                |field: fn(&Owner) -> &String| batch.owner(call.owner).map(field).filter(|it| !it.is_empty()).cloned();
            let key = Key {
                node: batch.node.clone(),
                namespace: field(|owner| &owner.namespace),
                pod: field(|owner| if owner.pod.is_empty() { &owner.pod_uid } else { &owner.pod }),
                container: field(|owner| &owner.container),
                name: call.name.clone(),
                bits: call.bits,
            };
            let counts = self.0.entry(key).or_default();
            counts.count += call.count;
            counts.errors += call.errors;
            counts.timed += call.timed;
            counts.total_nanoseconds += call.total_nanoseconds;
            counts.longest_nanoseconds = counts.longest_nanoseconds.max(call.longest_nanoseconds);
        }
    }

    /// The most frequent calls come first.
    pub fn render(&self, format: Format) -> Result<String> {
        let mut rows = Vec::from_iter(&self.0);
        rows.sort_by_key(|(_, counts)| Reverse(counts.count));
        if let Format::Data(syntax) = format {
            return rows
                .into_iter()
                .map(|(key, counts)| syntax.line(&JsonRow { kind: "summary", key, counts }))
                .collect();
        }
        let row = |(key, counts): &(&Key, &Counts)| {
            let time = |nanoseconds: Option<u64>| Cell::maybe(nanoseconds.filter(|_| counts.timed > 0).map(elapsed));
            let pod = key.pod.as_ref().map(|pod| Vec::from_iter(key.namespace.iter().chain([pod]).cloned()).join("/"));
            [
                Cell::new(if key.bits == 32 { format!("{} (32-bit)", key.name) } else { key.name.clone() }),
                Cell::new(counts.count),
                layout::trouble(counts.errors),
                time(Some(counts.total_nanoseconds)),
                time(counts.total_nanoseconds.checked_div(counts.timed)),
                time(Some(counts.longest_nanoseconds)),
                Cell::new(&key.node),
                Cell::maybe(pod),
                Cell::maybe(key.container.as_ref()),
            ]
        };
        let has_pods = rows.iter().any(|(key, _)| key.pod.is_some());
        let table = Table::new(&["SYSCALL", "COUNT", "ERRORS", "TOTAL", "MEAN", "LONGEST", "NODE", "POD", "CONTAINER"])
            .show_if("NODE", rows.iter().any(|(key, _)| key.node != rows[0].0.node))
            .show_if("POD", has_pods)
            .show_if("CONTAINER", has_pods)
            .rows(rows.iter().map(row))
            .to_string();
        Ok(if stdout_has_colour() { table } else { anstream::adapter::strip_str(&table).to_string() })
    }
}
