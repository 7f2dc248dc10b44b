//! Runs one command on many targets, and prints what they write.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashSet},
    pin::pin,
};

use bytes::Bytes;
use futures::StreamExt;
use nodescope_client::{
    Client,
    error::{Context, Error, Result},
    shell,
    shell::{Broadcast, Event, Exit, Finished, MAX_COLLECTED_BYTES},
    stdio::Stream,
    target::{Resolved, Target},
};
use nodescope_proto::SESSION_FAILED;
use tokio::io::AsyncReadExt;

use super::{
    groups::Groups,
    outcomes::{JsonLine, cannot_run, summary, take_lines},
};
use crate::{
    output,
    output::Pump,
    output::Syntax,
    signals::{Stop, Stops},
    terminal::agent_session::SIGNAL_GRACE,
};

/// Standard input is held in memory, to send to each target.
const MAX_INPUT_BYTES: usize = 64 << 20;

/// How the targets' output is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Each line as it comes, after its target's name.
    Prefixed,
    /// At the end, each distinct output once.
    Grouped,
    /// One line for each target, as it ends.
    Data(Syntax),
}

/// Prints lines as they come. The result holds no output.
async fn print_prefixed(mut output: shell::Output, prefix: &str, pump: &Pump) -> Result<Finished> {
    let mut partial_lines = [Vec::new(), Vec::new()];
    let exit = loop {
        match output.next().await {
            Ok(Event::Output(stream, bytes)) => {
                let pending = &mut partial_lines[stream as usize];
                pending.extend_from_slice(&bytes);
                pump.write(stream, take_lines(pending, prefix, false)).await;
            }
            Ok(Event::Notice(text)) => output::notice(format_args!("{prefix}nodescope: {text}")),
            Ok(Event::Exit(exit)) => break Ok(exit),
            Err(error) => break Err(error),
        }
    };
    for stream in [Stream::Out, Stream::Err] {
        pump.write(stream, take_lines(&mut partial_lines[stream as usize], prefix, true)).await;
    }
    Ok(Finished { exit: exit?, ..Finished::default() })
}

async fn receive(target: &Target, output: shell::Output, layout: Layout, pump: &Pump) -> Result<Finished> {
    let prefix = format!("{}: ", target.label());
    if layout == Layout::Prefixed {
        return print_prefixed(output, &prefix, pump).await;
    }
    let finished = output.collect(|text| output::notice(format_args!("{prefix}nodescope: {text}"))).await?;
    finished.ok_or_else(|| {
        Error::new(format!("its output is over the limit of {} MiB", MAX_COLLECTED_BYTES >> 20))
            .hint("leave out --group and -o json, and the output is streamed")
    })
}

/// What the targets that have ended gave.
struct Results {
    layout: Layout,
    groups: Groups,
    labels_by_status: BTreeMap<u8, Vec<String>>,
}

impl Results {
    /// Notes one target's end, and prints its error and its line of JSON.
    async fn add(&mut self, label: &str, node: Option<&str>, outcome: &Result<Finished>, pump: &Pump) -> Result<()> {
        let failed = Finished { exit: Exit { status: SESSION_FAILED, timed_out: false }, ..Finished::default() };
        let finished = outcome.as_ref().unwrap_or(&failed);
        self.labels_by_status.entry(finished.exit.status).or_default().push(label.into());
        if let Err(error) = outcome {
            output::error(error);
        }
        if let Layout::Data(syntax) = self.layout {
            let line = JsonLine::new(label, node, finished, outcome.as_ref().err());
            pump.write(Stream::Out, syntax.line(&line)?).await;
        }
        Ok(())
    }

    async fn add_target(&mut self, target: &Target, mut outcome: Result<Finished>, pump: &Pump) -> Result<()> {
        if self.layout == Layout::Grouped {
            outcome = outcome.and_then(|finished| self.groups.add(target.label(), &finished).map(|()| finished));
        }
        self.add(&target.label(), target.location.node(), &outcome.context(cannot_run(target)), pump).await
    }
}

async fn read_input() -> Result<Bytes> {
    let mut input = Vec::new();
    let mut stdin = tokio::io::stdin().take(MAX_INPUT_BYTES as u64 + 1);
    stdin.read_to_end(&mut input).await.context("cannot read standard input")?;
    if input.len() > MAX_INPUT_BYTES {
        let message = format!("standard input is over the limit of {} MiB for many targets", MAX_INPUT_BYTES >> 20);
        return Err(Error::new(message).hint("send it to one target at a time"));
    }
    Ok(input.into())
}

/// Returns the highest of the targets' exit statuses.
pub async fn run(
    client: &Client,
    Resolved { targets, failures }: Resolved,
    options: shell::Options,
    parallel: usize,
    layout: Layout,
) -> Result<u8> {
    let mut stops = Stops::listen()?;
    let pump = Pump::to_stdio()?;
    let command = Broadcast::new(options, read_input());
    let mut results = Results { layout, groups: Groups::default(), labels_by_status: BTreeMap::new() };
    let run_all = async {
        for failure in failures {
            results.add(&failure.target, failure.node.as_deref(), &Err(failure.error), &pump).await?;
        }
        let receive = async |target: &Target, output| receive(target, output, layout, &pump).await;
        let ends = shell::run_many(client, &targets, parallel, &command, &receive);
        let mut ends = pin!(client.notices().with_progress(targets.len(), ends));
        while let Some((target, outcome)) = ends.next().await {
            results.add_target(target, outcome, &pump).await?;
        }
        Ok::<_, Error>(())
    };
    let first_signal = Cell::new(None);
    // The first signal goes to the commands. A second one, or the end of the grace period, ends the wait for them.
    let give_up = async {
        let stop = stops.next().await;
        first_signal.set(Some(stop));
        command.signal(stop as u32);
        let _ = tokio::time::timeout(SIGNAL_GRACE, stops.next()).await;
    };
    tokio::select! {
        outcome = run_all => outcome?,
        () = pump.failed() => {}
        () = give_up => {}
    }

    let Results { groups, mut labels_by_status, .. } = results;
    let reported: HashSet<String> = labels_by_status.values().flatten().cloned().collect();
    let status_if_unfinished = first_signal.get().map_or(SESSION_FAILED, Stop::status);
    for unfinished in targets.iter().map(Target::label).filter(|label| !reported.contains(label)) {
        labels_by_status.entry(status_if_unfinished).or_default().push(unfinished);
    }
    let flush = async {
        groups.print(&pump).await?;
        pump.finish().await
    };
    tokio::select! {
        written = flush => written?,
        stop = stops.next() => return Ok(stop.status()),
    }
    output::notice(summary(&labels_by_status));
    Ok(labels_by_status.into_keys().max().unwrap_or(0))
}
