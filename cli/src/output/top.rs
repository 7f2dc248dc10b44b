//! Sorts a sample of `top`, and lays it out as a table.

use std::{cmp::Reverse, collections::HashMap};

use clap::ValueEnum;
use nodescope_client::{history::words, target::Failure, top::Usage};
use nodescope_proto::{units, v1::CgroupUsage};
use serde::Serialize;

use super::{
    WARNING, layout,
    layout::{fullness, percent},
    table::{Cell, Table},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SortKey {
    Cpu,
    Throttled,
    Memory,
    /// Memory as a share of its limit
    Limit,
    Oom,
    Pids,
    Io,
    /// The highest of the three pressures
    Stall,
    Name,
}

fn memory_share(usage: &CgroupUsage) -> Option<f64> {
    percent(usage.memory_bytes? as f64, usage.memory_limit_bytes? as f64)
}

impl SortKey {
    /// On a terminal, a key's first letter picks it.
    pub fn for_letter(letter: char) -> Option<Self> {
        Self::value_variants().iter().copied().find(|key| key.name().starts_with(letter))
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn amount(self, usage: &CgroupUsage) -> f64 {
        match self {
            Self::Cpu => usage.cpu_cores(),
            Self::Throttled => usage.throttled_percent(),
            Self::Memory => usage.memory_bytes() as f64,
            Self::Limit => memory_share(usage).unwrap_or(0.0),
            Self::Oom => usage.oom_kills() as f64,
            Self::Pids => usage.pids() as f64,
            Self::Io => usage.read_bytes_per_second() + usage.write_bytes_per_second(),
            Self::Stall => {
                usage.cpu_pressure_percent().max(usage.memory_pressure_percent()).max(usage.io_pressure_percent())
            }
            Self::Name => 0.0,
        }
    }
}

fn is_pod(row: &Usage) -> bool {
    row.item.owner.as_ref().is_none_or(|owner| owner.container_id.is_empty())
}

/// Each pod stays above its containers, and ranks as the highest of itself and them.
pub fn sorted(mut rows: Vec<Usage>, key: SortKey) -> Vec<Usage> {
    let pod = |row: &Usage| (layout::pod_name(&row.item.owner), row.node.clone());
    let container = |row: &Usage| row.item.owner.as_ref().map(|owner| owner.container.clone());
    let mut ranks = HashMap::<_, f64>::new();
    for row in &rows {
        let rank = ranks.entry(pod(row)).or_default();
        *rank = rank.max(key.amount(&row.item));
    }
    // The bits of a number that is not negative sort as the number does.
    let falling = |amount: f64| Reverse(amount.max(0.0).to_bits());
    rows.sort_by_cached_key(|row| {
        (falling(ranks[&pod(row)]), pod(row), !is_pod(row), falling(key.amount(&row.item)), container(row))
    });
    rows
}

fn cells(row: &Usage) -> [Cell; 19] {
    let usage = &row.item;
    let cores = |cores: Option<f64>| Cell::maybe(cores.map(words::cores));
    let rate = |rate: Option<f64>| Cell::maybe(rate.map(|rate| units::bytes(rate as u64)));
    let share = |percent: Option<f64>| Cell::maybe(percent.map(|percent| format!("{percent:.0}%")));
    let throttled = usage.throttled_percent.map(|share| format!("{share:.0}%")).unwrap_or_default();
    let pressure = [usage.cpu_pressure_percent, usage.memory_pressure_percent, usage.io_pressure_percent];
    let pressure: Vec<_> = pressure.into_iter().flatten().map(|share| format!("{share:.0}")).collect();
    [
        Cell::new(&row.node),
        Cell::maybe(layout::pod_name(&usage.owner)),
        if is_pod(row) { Cell::new("(all)") } else { layout::container(&usage.owner) },
        cores(usage.cpu_cores),
        cores(usage.cpu_limit_cores),
        Cell::styled(throttled, if usage.throttled_percent() >= 1.0 { WARNING } else { Default::default() }),
        Cell::maybe(usage.memory_bytes.map(units::bytes)),
        Cell::maybe(usage.memory_limit_bytes.map(units::bytes)),
        fullness(memory_share(usage)),
        layout::trouble(usage.oom_kills),
        Cell::maybe(usage.pids),
        Cell::maybe(usage.pids_limit),
        rate(usage.read_bytes_per_second),
        rate(usage.write_bytes_per_second),
        Cell::new(pressure.join("/")),
        share(usage.cpu_wait_percent),
        share(usage.io_wait_percent),
        cores(usage.cpu_request_cores),
        Cell::maybe(usage.memory_request_bytes.map(units::bytes)),
    ]
}

pub fn table(rows: &[Usage]) -> Table {
    let headings = "NODE POD CONTAINER CPU LIMIT THROTTLED MEMORY LIMIT MEM% OOM PIDS LIMIT READ/S WRITE/S PRESSURE \
                    CPU-WAIT IO-WAIT CPU-REQUEST MEM-REQUEST";
    // A pause container has no name, and its pod's row includes it.
    let named = |row: &&Usage| is_pod(row) || row.item.owner.as_ref().is_some_and(|owner| !owner.container.is_empty());
    Table::new(&headings.split(' ').collect::<Vec<_>>())
        .show_if("NODE", layout::several_nodes(rows))
        .rows(rows.iter().filter(named).map(cells))
}

/// One sample, as it is printed.
#[derive(Serialize)]
pub struct Frame<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<jiff::Timestamp>,
    pub items: Vec<Usage>,
    /// The totals of each node that the caller may inspect.
    pub nodes: Vec<Usage>,
    /// For a past moment, the busiest other pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neighbours: Option<Vec<Usage>>,
    pub errors: Vec<&'a Failure>,
}

fn node_line(Usage { node, item: usage }: &Usage) -> String {
    let requested = |amount: Option<String>| amount.map(|amount| format!(", {amount} requested")).unwrap_or_default();
    let cpu = [usage.cpu_cores(), usage.cpu_limit_cores()].map(words::cores).join(" of ")
        + &requested(usage.cpu_request_cores.map(words::cores));
    let memory = [usage.memory_bytes(), usage.memory_limit_bytes()].map(units::bytes).join(" of ")
        + &requested(usage.memory_request_bytes.map(units::bytes));
    let waits = usage.cpu_wait_percent.zip(usage.io_wait_percent);
    let waits =
        waits.map(|(cpu, io)| format!("; tasks waited {cpu:.0}% for a CPU, {io:.0}% for a disk")).unwrap_or_default();
    format!("node {}: CPU {cpu}; memory {memory}{waits}", super::text::escape(node))
}

impl<'a> Frame<'a> {
    pub fn new(rows: Vec<Usage>, key: SortKey, errors: impl IntoIterator<Item = &'a Failure>) -> Self {
        let (mut nodes, items): (Vec<_>, _) = rows.into_iter().partition(|row| row.item.owner.is_none());
        // Each pod of a node brings that node's totals. Those with requests are from the node as a target.
        nodes.sort_by_cached_key(|row| (row.node.clone(), row.item.cpu_request_cores.is_none()));
        nodes.dedup_by(|one, other| one.node == other.node);
        Self { time: None, items: sorted(items, key), nodes, neighbours: None, errors: errors.into_iter().collect() }
    }

    pub fn node_lines(&self) -> impl Iterator<Item = String> {
        self.nodes.iter().map(node_line)
    }

    /// The table, and below it the neighbours and the nodes.
    pub fn text(&self) -> String {
        let mut parts = Vec::from_iter((!self.items.is_empty()).then(|| table(&self.items).to_string()));
        let neighbours = self.neighbours.as_ref().filter(|rows| !rows.is_empty());
        parts.extend(
            neighbours
                .map(|rows| format!("{}{}", layout::heading("Also on the node then, the busiest first"), table(rows))),
        );
        parts.extend((!self.nodes.is_empty()).then(|| self.node_lines().map(|line| line + "\n").collect()));
        parts.join("\n")
    }
}
