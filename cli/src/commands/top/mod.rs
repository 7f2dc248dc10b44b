mod screen;
mod table;

use std::{cell::RefCell, collections::BTreeMap, pin::pin, time::Duration};

use clap::Args;
use futures::StreamExt;
use nodescope_proto::{
    channel::Channel,
    v1::{self, WatchUsageRequest, WatchUsageResponse, top_service_client::TopServiceClient},
};
use screen::Screen;
use table::{Key, Row, sorted, table};
use tokio::sync::Notify;

use super::report::{self, OnNode, Period};
use crate::{
    args::{FAILED, Globals, duration},
    connect::Agents,
    error::{Context, Result},
    output::{self, Failure, Format, List, Pump, Stream, text},
    signals::Stops,
    target::{Need, Resolved, Selection, Target},
};

const DOING: &str = "cannot read the usage of";
const CONTROL_C: u8 = 3;
/// How long the first table waits for slower targets, once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Top {
    /// How to print each sample
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Print one sample and stop
    #[arg(long)]
    once: bool,
    /// The time between samples, from 100ms to 1h
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    interval: Duration,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "once")]
    duration: Option<Duration>,
    /// The order of the table; amounts come largest first
    #[arg(long, value_name = "KEY", default_value = "cpu")]
    sort: Key,
    #[command(flatten)]
    selection: Selection,
}

/// The newest sample of each target that still answers, by its label.
type Latest = BTreeMap<String, (String, Vec<v1::CgroupUsage>)>;

fn rows(latest: &Latest, key: Key) -> Vec<Row> {
    let rows = latest
        .values()
        .flat_map(|(node, items)| items.iter().map(|item| OnNode { node: node.clone(), item: item.clone() }));
    sorted(rows.collect(), key)
}

impl Top {
    async fn call(&self, channel: Channel, target: Option<v1::Target>) -> report::Answer<WatchUsageResponse> {
        let request = WatchUsageRequest { target, interval_ms: report::milliseconds(self.interval), once: self.once };
        TopServiceClient::new(channel).watch_usage(request).await
    }

    /// Shows samples until the user stops it or no target is left. Those that fail are added to `failures`.
    async fn watch(&self, agents: &Agents, targets: &[Target], failures: &mut Vec<Failure>) -> Result<()> {
        let (latest, first_sample, period) = (RefCell::new(Latest::new()), Notify::new(), Period::default());
        let follow = async |target: &Target, channel: Channel| {
            let node = target.node_name(&channel).await?;
            let mut samples = self.call(channel, Some(target.wire.clone())).await?.into_inner();
            while let Some(sample) = samples.message().await? {
                latest.borrow_mut().insert(target.label(), (node.clone(), report::unpack(sample, target)));
                first_sample.notify_one();
                period.hear(target);
            }
            Ok(())
        };
        let mut ended = pin!(agents.each(targets, targets.len().max(1), &follow));
        let mut ticks = pin!(futures::stream::unfold(true, async |first| {
            if first {
                first_sample.notified().await;
            }
            tokio::time::sleep(if first { STRAGGLERS } else { self.interval }).await;
            Some(((), false))
        }));
        let (mut stops, mut key, pump) = (Stops::listen()?, self.sort, Pump::to_stdio()?);
        let mut screen = if self.output == Format::Text { Screen::take()? } else { None };
        let (mut time_is_up, mut has_shown) = (pin!(period.end(self.duration, targets)), false);
        let failure = |target: &Target, outcome: Result<()>| {
            outcome.context(format_args!("{DOING} {target}")).err().map(|error| target.failure(error))
        };
        loop {
            tokio::select! {
                _ = stops.next() => return Ok(()),
                silent = &mut time_is_up, if has_shown => {
                    failures.extend(silent.into_iter().filter_map(|(target, error)| failure(target, Err(error))));
                    return pump.finish().await;
                }
                () = pump.failed() => return pump.finish().await,
                _ = ticks.next() => has_shown = true,
                pressed = async { screen.as_mut()?.key().await }, if screen.is_some() => match pressed {
                    None | Some(b'q' | CONTROL_C) => return Ok(()),
                    Some(letter) => key = Key::for_letter(letter.into()).unwrap_or(key),
                },
                end = ended.next() => {
                    let Some((target, outcome)) = end else { return pump.finish().await };
                    latest.borrow_mut().remove(&target.label());
                    period.hear(target);
                    failures.extend(failure(target, outcome));
                    continue;
                }
            }
            let rows = rows(&latest.borrow(), key);
            let problems = || {
                failures.iter().map(|it| format!("error: {}\n", text::escape(&it.error.message))).collect::<String>()
            };
            let frame = match (&screen, self.output) {
                (Some(screen), _) => {
                    let keys = "[c]pu [t]hrottled [m]emory [l]imit [o]om [p]ids [i]o [s]tall [n]ame, [q]uit";
                    screen.draw(&format!("By {}. Keys: {keys}\n{}{}", key.name(), problems(), table(&rows)))?;
                    continue;
                }
                (None, Format::Json) => output::json_line(
                    &serde_json::json!({"time": jiff::Timestamp::now(), "items": rows, "errors": failures}),
                )?,
                (None, Format::Text) => anstream::adapter::strip_str(&format!("{}\n", table(&rows))).to_string(),
            };
            // A reader that is behind misses samples, and holds up neither signals nor the agents.
            futures::FutureExt::now_or_never(pump.write(Stream::Out, frame));
        }
    }

    pub async fn run(self, globals: &Globals) -> Result<u8> {
        if self.once {
            let call = async |channel, target| self.call(channel, target).await;
            let (_, List { items, errors }) =
                report::gather(globals, (&self.selection, Need::Network), DOING, call).await?;
            return List { items: sorted(items, self.sort), errors }.print(self.output, "no pod is running", table);
        }
        let (agents, Resolved { targets, mut failures }) =
            Agents::for_all(globals, &self.selection, Need::Network).await?;
        self.watch(&agents, &targets, &mut failures).await?;
        failures.iter().for_each(|failure| output::error(&failure.error));
        Ok(if failures.is_empty() { 0 } else { FAILED })
    }
}
