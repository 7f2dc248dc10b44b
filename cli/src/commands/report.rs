//! What the inspection commands share: collecting an agent's batches, and the cells and sections of their tables.

use std::{collections::HashSet, fmt::Display};

use anstyle::Style;
use nodescope_proto::{batch::Batch, channel::Channel, v1::Owner};
use serde::Serialize;
use tonic::{Response, Status, Streaming};

use crate::{
    args::{FAILED, Globals},
    connect::Agents,
    error::Result,
    output::{self, BAD, Cell, Format, List, Table, WARNING},
    target::{Need, Selection, Target},
};

/// For answers that come as one message, such as a node with the routes of a large cluster.
pub const MAX_REPORT_BYTES: usize = 64 << 20;

/// An item, with the node that it is from.
#[derive(Serialize)]
pub struct OnNode<T> {
    pub node: String,
    #[serde(flatten)]
    pub item: T,
}

pub type Answer<B> = Result<Response<Streaming<B>>, Status>;

/// The items of a batch. Its notices are printed.
pub fn unpack<B: Batch>(batch: B, target: &Target) -> Vec<B::Item> {
    let (items, notices) = batch.into_parts();
    notices.iter().for_each(|notice| output::notice(format_args!("{}: {notice}", target.label())));
    items
}

/// Makes `call` on each target. `doing` is as in "cannot list the sockets of".
pub async fn gather<B: Batch<Item: Serialize>>(
    globals: &Globals,
    (selection, need): (&Selection, Need),
    doing: &str,
    call: impl AsyncFn(Channel, Option<nodescope_proto::v1::Target>) -> Answer<B>,
) -> Result<(Agents, List<OnNode<B::Item>>)> {
    let (agents, targets) = Agents::for_all(globals, selection, need).await?;
    let list = agents
        .gather(targets, doing, async |target, channel| {
            collect(target, channel, &call, |node, item| OnNode { node: node.into(), item }).await
        })
        .await;
    Ok((agents, list))
}

/// Makes `call` on one target, and converts each item of the answer. `convert` is given the node's name.
pub async fn collect<B: Batch, T>(
    target: &Target,
    channel: Channel,
    call: impl AsyncFn(Channel, Option<nodescope_proto::v1::Target>) -> Answer<B>,
    convert: impl Fn(&str, B::Item) -> T,
) -> Result<Vec<T>> {
    let node = target.node_name(&channel).await?;
    let (mut batches, mut items) = (call(channel, Some(target.wire.clone())).await?.into_inner(), Vec::new());
    while let Some(batch) = batches.message().await? {
        items.extend(unpack(batch, target).into_iter().map(|item| convert(&node, item)));
    }
    Ok(items)
}

/// Prints a list whose items each take several tables, and returns the exit status.
pub fn print_each<T: Serialize>(
    list: &List<OnNode<T>>,
    format: Format,
    text: impl Fn(&OnNode<T>) -> String,
) -> Result<u8> {
    match format {
        Format::Json => output::print_json(list)?,
        Format::Text => output::print(list.items.iter().map(text).collect::<Vec<_>>().join("\n"))?,
    }
    list.errors.iter().for_each(|failure| output::error(&failure.error));
    Ok(if list.errors.is_empty() { 0 } else { FAILED })
}

pub fn heading(text: impl Display) -> String {
    let bold = Style::new().bold();
    format!("{bold}{}{bold:#}\n", output::text::escape(&text.to_string()))
}

/// The heading of one node's or one pod's report.
pub fn subject(node: &str, pod: &Option<Owner>) -> String {
    heading(pod_name(pod).map_or(format!("node {node}"), |pod| format!("pod {pod} on node {node}")))
}

/// A table under a title, or the title and "none".
pub fn section<R: Into<Vec<Cell>>>(title: &str, table: Table, rows: impl IntoIterator<Item = R>) -> String {
    let mut rows = rows.into_iter().peekable();
    match rows.peek() {
        None => format!("\n{}", heading(format_args!("{title}: none"))),
        Some(_) => format!("\n{}{}", heading(title), table.rows(rows)),
    }
}

/// Lines of a name and a value.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    facts
        .into_iter()
        .map(|(name, value)| {
            format!("{name:14}{}\n", output::text::escape(if value.is_empty() { "-" } else { &value }))
        })
        .collect()
}

pub fn several_nodes<T>(items: &[OnNode<T>]) -> bool {
    items.iter().map(|item| &item.node).collect::<HashSet<_>>().len() > 1
}

/// `shop/cart`, or the UID of a pod whose name the node no longer knows.
pub fn name_of(owner: &Owner) -> String {
    if owner.pod.is_empty() { owner.pod_uid.clone() } else { format!("{}/{}", owner.namespace, owner.pod) }
}

pub fn pod_name(owner: &Option<Owner>) -> Option<String> {
    owner.as_ref().map(name_of)
}

pub fn container(owner: &Option<Owner>) -> Cell {
    Cell::maybe(owner.as_ref().map(|owner| &owner.container))
}

pub fn percent(used: f64, limit: f64) -> Option<f64> {
    (limit > 0.0).then(|| 100.0 * used / limit)
}

/// A share of a limit, which stands out as it nears that limit.
pub fn fullness(percent: Option<f64>) -> Cell {
    let style = match percent {
        Some(90.0..) => BAD,
        Some(75.0..) => WARNING,
        _ => Style::new(),
    };
    Cell::styled(percent.map(|percent| format!("{percent:.0}%")).unwrap_or_default(), style)
}

/// A count that should be zero.
pub fn trouble(count: impl Into<Option<u64>>) -> Cell {
    match count.into() {
        Some(count @ 1..) => Cell::styled(count, WARNING),
        count => Cell::maybe(count),
    }
}

/// An enum's value, spelled as in JSON.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(Into::into)).unwrap_or_default()
}

/// A time as the API takes it. The agent refuses what is too long.
pub fn milliseconds(time: std::time::Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}
