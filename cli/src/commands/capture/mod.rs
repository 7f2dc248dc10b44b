//! `capture`: packets from a pod's or a node's network namespace, as pcapng.

mod pcapng;

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use nodescope_proto::v1::{
    CaptureEnd, CaptureFinished, CaptureRequest, CaptureResponse, CaptureStart, CaptureStop, capture_request,
    capture_response::Event, capture_service_client::CaptureServiceClient,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::{
    args::{self, Globals},
    connect::Agents,
    error::{Context, Error, Result, connection_lost},
    output::{self, Pump, Stream, units::count},
    signals::Stops,
    target::{Need, Selection, Target},
};

#[derive(Args)]
pub struct Capture {
    /// Write pcapng to this file, or to standard output with `-`
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
    /// Capture on this interface; may be repeated [default: all]
    #[arg(short, long, value_name = "NAME")]
    interface: Vec<String>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    duration: Option<Duration>,
    /// Stop after this many packets
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep this many bytes of each packet [default: 262144]
    #[arg(short, long, value_name = "BYTES")]
    snap_length: Option<u32>,
    #[command(flatten)]
    selection: Selection,
    /// A filter, as for tcpdump
    #[arg(last = true, help_heading = None::<&str>, value_name = "FILTER")]
    filter: Vec<String>,
}

/// Copies packets to `file` until the agent has sent its last. `None` if the file took no more.
async fn relay(
    mut replies: Streaming<CaptureResponse>,
    mut format: pcapng::Sections,
    file: &Pump,
) -> Result<Option<CaptureFinished>> {
    let mut bytes = format.header()?.into();
    while file.write(Stream::Out, std::mem::take::<bytes::Bytes>(&mut bytes)).await {
        let reply = tokio::select! {
            reply = replies.message() => reply?.ok_or_else(|| connection_lost("it ended before the capture did"))?,
            () = file.failed() => break,
        };
        match reply.event {
            Some(Event::Interface(interface)) => bytes = format.interface(&interface)?.into(),
            Some(Event::Packets(packets)) => bytes = packets.blocks,
            Some(Event::Notice(text)) => output::notice(text),
            Some(Event::Finished(finished)) => {
                file.write(Stream::Out, format.end()?).await;
                return Ok(Some(finished));
            }
            Some(Event::Started(_)) | None => {}
        }
    }
    Ok(None)
}

impl Capture {
    fn to_stdout(&self) -> bool {
        self.write == Path::new("-")
    }

    fn start(&self, target: &Target) -> CaptureStart {
        CaptureStart {
            target: Some(target.wire.clone()),
            interfaces: self.interface.clone(),
            filter: self.filter.join(" "),
            snap_length: self.snap_length.unwrap_or(0),
            duration_ms: self.duration.map_or(0, |time| (time.as_millis() as u64).max(1)),
            count: self.count.unwrap_or(0),
        }
    }

    fn open_file(&self) -> Result<Pump> {
        if self.to_stdout() {
            return Pump::to_stdio();
        }
        let mut options = File::options();
        // Packets hold whatever the workload sends, passwords included.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).truncate(true).open(&self.write);
        Pump::to(file.context(format_args!("cannot write {}", self.write.display()))?)
    }

    async fn capture(&self, agents: &Agents, target: &Target) -> Result<()> {
        let channel = agents.connect(target).await?;
        let node = target.node_name(&channel).await?;
        let (requests, queued) = mpsc::unbounded_channel();
        let request = |event| drop(requests.send(CaptureRequest { event: Some(event) }));
        request(capture_request::Event::Start(self.start(target)));
        let mut replies =
            CaptureServiceClient::new(channel).capture(UnboundedReceiverStream::new(queued)).await?.into_inner();
        // The file is touched only once the agent has accepted the target, the interfaces and the filter.
        let Some(Event::Started(started)) = replies.message().await?.and_then(|reply| reply.event) else {
            return Err(connection_lost("it ended before the capture began"));
        };
        let file = self.open_file()?;
        let mut stops = Stops::listen()?;
        output::notice(format_args!("capturing in {target}; Ctrl-C stops"));

        let format = pcapng::Sections::new(target, node, self.filter.join(" "), started.snap_length);
        let interrupted = async {
            stops.next().await;
            request(capture_request::Event::Stop(CaptureStop {}));
            stops.next().await;
        };
        let outcome = tokio::select! {
            outcome = relay(replies, format, &file) => outcome,
            () = interrupted => Err(Error::new("stopped before the last packets had arrived")),
        };
        tokio::select! {
            written = file.finish() => written?,
            _ = stops.next() => return Err(Error::new("stopped before the last packets were written")),
        }
        let Some(finished) = outcome? else { return Ok(()) };
        if finished.reason() == CaptureEnd::TargetGone {
            output::notice(format_args!("{target} is gone"));
        }
        if finished.captured == 0 {
            output::warning("no packet matched; check the filter and the interface");
        }
        output::notice(format_args!(
            "{} captured, {} dropped on the node",
            count(finished.captured, "packet"),
            finished.dropped
        ));
        Ok(())
    }

    pub async fn run(self, globals: &Globals) -> Result<u8> {
        if self.to_stdout() && io::stdout().is_terminal() {
            return Err(Error::new("pcapng is binary, and standard output is a terminal")
                .hint("give -w FILE, or pipe into: tshark -r -"));
        }
        let (agents, target) = Agents::for_one(globals, &self.selection, Need::Network).await?;
        self.capture(&agents, &target).await.context(format_args!("cannot capture in {target}")).map(|()| 0)
    }
}
