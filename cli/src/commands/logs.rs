use std::{cell::Cell, io::IsTerminal, time::Duration};

use clap::Args;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use nodescope_proto::{
    batch::Batch,
    channel::Channel,
    v1::{
        LogLine, LogRange, NodeLog, PodTarget, ReadNodeLogRequest, ReadPodLogRequest,
        logs_service_client::LogsServiceClient,
    },
};
use tonic::Streaming;

use super::report::{self, OnNode, Period};
use crate::{
    args::{FAILED, Globals, duration, moment},
    connect::{Agents, PARALLEL},
    error::{Context, Error, Result},
    output::{self, BAD, Format, Pump, Stream, text},
    signals::Stops,
    target::{Need, Selection, Target, pod},
};

#[derive(Args)]
pub struct Logs {
    /// How to print each line
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// A node's kernel log, with the pod named on each OOM kill
    #[arg(short, long, group = "log")]
    kernel: bool,
    /// The journal of a node's systemd unit
    #[arg(short, long, value_name = "NAME", group = "log")]
    unit: Option<String>,
    /// A file on a node
    #[arg(long, value_name = "PATH", group = "log")]
    file: Option<String>,
    /// A container's run before the present one
    #[arg(short, long, group = "log")]
    previous: bool,
    /// Wait for more, across rotations and restarts
    #[arg(short, long)]
    follow: bool,
    /// Stop following after this long [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "follow")]
    duration: Option<Duration>,
    /// Only lines from this time on: 2h for two hours ago, or 2025-06-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only the last so many lines, at most 100000; -1 is all
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    tail: Option<i32>,
    /// Start each line of a container with its time
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    selection: Selection,
}

/// Between restarts, kubectl takes the run that has just ended for the previous one, and that is the newest on disk.
fn is_between_runs(pod: &Pod, container: &str) -> bool {
    pod::statuses(pod).filter(|status| status.name == container).any(|status| {
        status.state.as_ref().is_some_and(|state| state.waiting.is_some())
            && status.last_state.as_ref().is_some_and(|state| state.terminated.is_some())
    })
}

/// Where lines go, and how those of one target are marked.
struct Printer<'a> {
    pump: &'a Pump,
    period: &'a Period,
    channel: Channel,
    target: &'a Target,
    node: String,
    prefixed: bool,
}

impl Logs {
    fn node_log(&self) -> Option<(NodeLog, String)> {
        let kernel = self.kernel.then(|| (NodeLog::Kernel, String::new()));
        kernel
            .or(self.unit.clone().map(|unit| (NodeLog::Unit, unit)))
            .or(self.file.clone().map(|path| (NodeLog::File, path)))
    }

    fn text(&self, line: &LogLine) -> String {
        let dated = self.kernel || self.unit.is_some() || self.timestamps && self.file.is_none();
        let time = line.time.as_ref().filter(|_| dated).map(|time| text::escape(time) + " ").unwrap_or_default();
        // Tabs are harmless, and stack traces are full of them.
        let message = line.message.split('\t').map(text::escape).collect::<Vec<_>>().join("\t");
        let Some(victim) = line.owner.as_ref().filter(|_| self.kernel) else { return format!("{time}{message}\n") };
        let container =
            if victim.container.is_empty() { String::new() } else { format!(", container {}", victim.container) };
        let coloured = std::io::stdout().is_terminal()
            && anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never;
        let style = if coloured { BAD } else { Default::default() };
        format!("{time}{style}[pod {}]{style:#} {message}\n", text::escape(&(report::name_of(victim) + &container)))
    }

    async fn print(&self, mut batches: Streaming<impl Batch<Item = LogLine>>, to: Printer<'_>) -> Result<()> {
        to.period.hear(to.target);
        let prefix = if to.prefixed { format!("{}: ", to.target.label()) } else { String::new() };
        while let Some(batch) = batches.message().await? {
            let mut chunk = String::new();
            for item in report::unpack(batch, to.target) {
                match self.output {
                    Format::Json => chunk += &output::json_line(&OnNode { node: to.node.clone(), item })?,
                    Format::Text => chunk.extend([&*prefix, &self.text(&item)]),
                }
            }
            to.pump.write(Stream::Out, chunk).await;
        }
        Ok(())
    }

    /// Picks the container as kubectl would.
    async fn pod_request(&self, agents: &Agents, target: &PodTarget, range: LogRange) -> Result<ReadPodLogRequest> {
        let (mut target, mut previous, mut range) = (target.clone(), self.previous, range);
        if let Agents::Remote(remote) = agents
            && (previous || range.follow || target.container.is_empty())
        {
            let pod: Pod = remote.cluster.in_namespace(&target.namespace).get(&target.name).await?;
            if target.container.is_empty() {
                target.container = pod::default_container(&pod).unwrap_or_default().into();
                if let names @ [_, _, ..] = &pod::container_names(&pod)[..] {
                    pod::announce_default(&pod::target(&pod, Some(&target.container)), names);
                }
            }
            range.follow &= !previous && !pod::has_finished(&pod);
            previous &= !is_between_runs(&pod, &target.container);
        }
        Ok(ReadPodLogRequest { target: Some(target.into()), range: Some(range), previous })
    }

    async fn read(&self, agents: &Agents, to: Printer<'_>) -> Result<()> {
        let (since_unix_ms, tail) =
            (self.since.map(Timestamp::as_millisecond), self.tail.and_then(|tail| tail.try_into().ok()));
        let (range, mut client) =
            (LogRange { since_unix_ms, tail, follow: self.follow }, LogsServiceClient::new(to.channel.clone()));
        match (to.target.wire.as_pod(), self.node_log()) {
            (Some(pod), None) => {
                let request = self.pod_request(agents, pod, range).await?;
                self.print(client.read_pod_log(request).await?.into_inner(), to).await
            }
            (None, Some((log, name))) => {
                let request = ReadNodeLogRequest {
                    target: Some(to.target.wire.clone()),
                    range: Some(range),
                    log: log.into(),
                    name,
                };
                self.print(client.read_node_log(request).await?.into_inner(), to).await
            }
            (Some(_), Some(_)) => Err(Error::new("--kernel, --unit and --file are for nodes")
                .hint(format!("name its node: node/{}", to.node))),
            (None, None) => Err(Error::new("a node has several").hint("add --kernel, --unit NAME or --file PATH")),
        }
    }

    async fn relay(&self, globals: &Globals, status: &Cell<u8>) -> Result<()> {
        let (agents, resolved) = Agents::for_all(globals, &self.selection, Need::Files).await?;
        let fail = |error: &Error| {
            output::error(error);
            status.set(FAILED);
        };
        resolved.failures.iter().for_each(|failure| fail(&failure.error));
        let (pump, period) = (Pump::to_stdio()?, &Period::default());
        let prefixed = self.selection.is_plural() || resolved.targets.len() > 1;
        let read = async |target: &Target, channel: Channel| {
            let node = target.node_name(&channel).await?;
            self.read(&agents, Printer { pump: &pump, period, channel, target, node, prefixed }).await
        };
        {
            let parallel = if self.follow { resolved.targets.len().max(1) } else { PARALLEL };
            let settle = |(target, outcome): (&Target, Result<()>)| {
                period.hear(target);
                outcome.context(format_args!("cannot read the logs of {target}")).unwrap_or_else(|error| fail(&error));
            };
            let ends = agents.each(&resolved.targets, parallel, &read).take_until(pump.failed());
            tokio::select! {
                () = ends.map(settle).collect() => {}
                silent = period.end(self.duration, &resolved.targets) => {
                    silent.into_iter().for_each(|(target, error)| settle((target, Err(error))));
                }
            }
        }
        pump.finish().await
    }

    pub async fn run(self, globals: &Globals) -> Result<u8> {
        let (mut stops, status) = (Stops::listen()?, Cell::new(0));
        tokio::select! {
            outcome = self.relay(globals, &status) => outcome.map(|()| status.get()),
            // That is how following ends. Otherwise the log is cut short.
            stop = stops.next() => Ok(if self.follow { status.get() } else { stop.status() }),
        }
    }
}
