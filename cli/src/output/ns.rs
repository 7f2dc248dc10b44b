//! The table of Linux namespaces.

use std::{collections::BTreeMap, io::Write};

use nodescope_client::{
    error::Result,
    listing::{Listing, OnNode},
};
use nodescope_proto::{json::word, v1::LinuxNamespace};

use super::{
    WARNING,
    table::{Cell, Table, TableStyle},
};

/// More pods than this are only counted. JSON names them all.
const MAX_NAMED_PODS: usize = 3;

fn users(namespace: &LinuxNamespace) -> Cell {
    if namespace.processes == 0 && namespace.members.is_empty() {
        let holders =
            namespace.mounts.iter().cloned().chain(namespace.holder_pids.iter().map(|pid| format!("pid {pid}")));
        return Cell::styled(format_args!("held only by {}", Vec::from_iter(holders).join(", ")), WARNING);
    }
    let mut pods = BTreeMap::<_, Vec<&str>>::new();
    for member in &namespace.members {
        pods.entry(member.pod_label()).or_default().extend(Some(&*member.container).filter(|name| !name.is_empty()));
    }
    if pods.len() > MAX_NAMED_PODS {
        return Cell::new(format_args!("{} pods", pods.len()));
    }
    let named = pods
        .into_iter()
        .map(|(pod, within)| if within.is_empty() { pod } else { format!("{pod} ({})", within.join(", ")) });
    Cell::new(named.collect::<Vec<_>>().join(", "))
}

fn row(OnNode { node, item }: &OnNode<LinuxNamespace>) -> [Cell; 10] {
    [
        Cell::new(node),
        Cell::new(word(item.kind())),
        Cell::new(item.inode),
        Cell::maybe(item.host.then_some("host")),
        Cell::new(item.processes),
        Cell::maybe(item.pid),
        Cell::maybe(item.name.as_ref()),
        Cell::maybe(item.owner_inode),
        Cell::maybe(item.parent_inode),
        users(item),
    ]
}

pub fn write_table(out: &mut dyn Write, namespaces: &Listing<OnNode<LinuxNamespace>>, style: TableStyle) -> Result<()> {
    Table::new(&["NODE", "KIND", "INODE", "HOST", "PROCESSES", "PID", "COMMAND", "OWNER", "PARENT", "PODS"])
        .show_if("NODE", namespaces.has_several_nodes())
        .styled(style, &["PARENT", "OWNER", "COMMAND", "PID"])
        .write_listing(out, namespaces, row)
}
