use std::time::Duration;

use clap::Args;
use nodescope_proto::{
    channel::Channel,
    v1::{ListProcessesRequest, Process, ps_service_client::PsServiceClient},
};
use serde::Serialize;

use crate::{
    args::Globals,
    connect::Agents,
    error::Result,
    output::{Cell, Format, Table, text, units},
    target::{Need, Selection, Target},
};

#[derive(Args)]
pub struct Ps {
    /// How to print the list
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    node: String,
    pid: u32,
    container_pid: Option<u32>,
    parent_pid: u32,
    command: String,
    command_truncated: bool,
    namespace: Option<String>,
    pod: Option<String>,
    container: Option<String>,
    container_id: Option<String>,
    uid: u32,
    user: Option<String>,
    state: String,
    cpu_seconds: f64,
    age_seconds: f64,
    resident_bytes: u64,
    threads: u32,
}

impl Item {
    fn new(node: &str, process: Process) -> Self {
        let present = |text: String| Some(text).filter(|text| !text.is_empty());
        let owner = process.owner.unwrap_or_default();
        let command = match &process.arguments[..] {
            [] => format!("[{}]", text::from_bytes(&process.name)),
            arguments => text::from_bytes(&arguments.join(&b' ')),
        };
        Self {
            node: node.into(),
            pid: process.pid,
            container_pid: process.container_pid,
            parent_pid: process.parent_pid,
            command,
            command_truncated: process.arguments_truncated,
            namespace: present(owner.namespace),
            pod: present(owner.pod),
            container: present(owner.container),
            container_id: present(owner.container_id),
            uid: process.uid,
            user: present(process.user),
            state: process.state,
            cpu_seconds: process.cpu_ms as f64 / 1000.0,
            age_seconds: process.age_ms as f64 / 1000.0,
            resident_bytes: process.resident_bytes,
            threads: process.threads,
        }
    }

    fn row(&self) -> [Cell; 10] {
        let pod = self.namespace.as_ref().zip(self.pod.as_ref()).map(|(namespace, pod)| format!("{namespace}/{pod}"));
        [
            Cell::new(&self.node),
            Cell::new(self.pid),
            Cell::maybe(self.container_pid),
            Cell::new(self.user.clone().unwrap_or(self.uid.to_string())),
            Cell::new(&self.state),
            Cell::new(units::age(Duration::from_secs(self.cpu_seconds as u64))),
            Cell::new(units::bytes(self.resident_bytes)),
            Cell::maybe(pod),
            Cell::maybe(self.container.as_ref()),
            Cell::new(format_args!("{}{}", self.command, if self.command_truncated { "…" } else { "" })),
        ]
    }
}

async fn list(target: &Target, channel: Channel) -> Result<Vec<Item>> {
    let node = target.node_name(&channel).await?;
    let request = ListProcessesRequest { target: Some(target.wire.clone()) };
    let mut batches = PsServiceClient::new(channel).list_processes(request).await?.into_inner();
    let mut items = Vec::new();
    while let Some(batch) = batches.message().await? {
        items.extend(batch.processes.into_iter().map(|process| Item::new(&node, process)));
    }
    Ok(items)
}

fn table(items: &[Item]) -> Table {
    Table::new(&["NODE", "PID", "CPID", "USER", "STATE", "CPU", "MEMORY", "POD", "CONTAINER", "COMMAND"])
        .show_if("NODE", items.windows(2).any(|pair| pair[0].node != pair[1].node))
        .rows(items.iter().map(Item::row))
}

impl Ps {
    pub async fn run(self, globals: &Globals) -> Result<u8> {
        let (agents, targets) = Agents::for_all(globals, &self.selection, Need::Processes).await?;
        agents.gather(targets, "cannot list the processes of", list).await.print(self.output, table)
    }
}
