//! Fetches the core of a live process, and with it the files that a debugger needs.

mod files;

use std::{io::Write, path::PathBuf, time::Duration};

use nodescope_proto::{
    units,
    v1::{DumpRequest, DumpSummary, dump_response::Step, dump_service_client::DumpServiceClient},
};
use serde::Serialize;
use tokio::sync::mpsc;

use self::files::Writer;
use crate::{
    client::Client,
    config::LocalAgent,
    connect,
    error::{Context, Error, Result, connection_lost},
    listing::MAX_REPORT_BYTES,
    probe,
    target::{Location, Need, Selection, Target},
};

/// How much longer than the longest pause the probes may be held.
const HOLD_MARGIN: Duration = Duration::from_secs(120);

/// Where the core goes.
pub enum Destination {
    /// A new file, with holes for the zeros. It gets this name only once it is whole.
    File(PathBuf),
    /// A stream, with the zeros written out.
    Stream(Box<dyn Write + Send>),
}

/// Which process to dump, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its id on the node. For a pod, the default is its container's first process.
    pub pid: Option<u32>,
    /// The longest that it may be paused. Past that it goes on, and the dump fails.
    pub max_pause: Duration,
    /// A new folder for its program and libraries, each under its path in the container.
    pub files: Option<PathBuf>,
    /// Whether to [hold](probe::hold) its container's probes meanwhile.
    pub hold_probes: bool,
}

/// What a dump has brought.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Dumped {
    /// The node's name.
    pub node: String,
    /// The process's id there.
    pub pid: u32,
    /// Its short name.
    pub command: String,
    /// The number of its threads.
    pub threads: u32,
    /// How long it was paused.
    pub paused_microseconds: u32,
    /// The length of the core.
    pub core_bytes: u64,
    /// How much crossed the link, for the core and the other files.
    pub transferred_bytes: u64,
    /// The number of other files.
    pub files: u32,
    /// Where the program is among them.
    pub program: Option<PathBuf>,
    /// What could not be read. The dump is whole only if this is empty.
    pub losses: Vec<String>,
}

async fn receive(
    client: &Client,
    target: &Target,
    options: &Options,
    core_file: Option<String>,
    steps: mpsc::Sender<Step>,
    mut progress: impl FnMut(u64),
) -> Result<Dumped> {
    let channel = client.connect(target).await?;
    let mut dumped = Dumped { node: connect::node_name(target, &channel).await?, ..Default::default() };
    let process = options.pid.map_or("the first process".into(), |pid| format!("process {pid}"));
    let limit = humantime::format_duration(options.max_pause);
    client.notices().info(format_args!("pausing {process} of {target} for at most {limit}"));
    let request = DumpRequest {
        target: Some(target.proto.clone()),
        pid: options.pid.unwrap_or(0),
        max_pause_ms: units::milliseconds(options.max_pause).max(1),
        with_files: options.files.is_some(),
        compress: target.location != Location::Local,
        core_file: core_file.unwrap_or_default(),
    };
    let mut service = DumpServiceClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES);
    let mut replies = service.dump(request).await?.into_inner();
    while let Some(reply) = replies.message().await? {
        match reply.step {
            None => {}
            Some(Step::Process(process)) => (dumped.pid, dumped.command) = (process.pid, process.command),
            Some(Step::Finished(DumpSummary { paused_microseconds, threads, notices, losses })) => {
                notices.iter().for_each(|notice| client.notices().warn(notice));
                return Ok(Dumped { paused_microseconds, threads, losses, ..dumped });
            }
            Some(step) => {
                dumped.transferred_bytes += match &step {
                    Step::Piece(piece) => piece.data.len() as u64,
                    Step::Written(bytes) => u64::from(*bytes),
                    _ => 0,
                };
                progress(dumped.transferred_bytes);
                // The writer's own error says why it has stopped.
                steps.send(step).await.map_err(|_| Error::new("the core could not be written"))?;
            }
        }
    }
    Err(connection_lost("it ended before the core did"))
}

/// Dumps a process of the one selected node or container. `progress` gets the bytes that have come so far.
///
/// If it fails or is dropped, the process goes on, and no file is left.
pub async fn fetch(
    client: &Client,
    selection: &Selection,
    options: &Options,
    destination: Destination,
    progress: impl FnMut(u64),
) -> Result<Dumped> {
    let mut writer = Writer::new(destination, options.files.clone())?;
    selection.check_one_for(options.pid)?;
    let need = if options.pid.is_some() { Need::Processes } else { Need::Container };
    let target = client.resolve_one(selection, need).await?;
    target.check_process(options.pid)?;
    let hold = match options.hold_probes {
        true => Some(probe::hold(client, &target, options.max_pause + HOLD_MARGIN).await?),
        false => None,
    };
    let (steps, mut queued) = mpsc::channel(4);
    let _remove_partial_files = writer.partial_files();
    // The process is paused for a shorter time if the bytes need not pass through here.
    let is_child = target.location == Location::Local && matches!(client.config().local_agent, LocalAgent::Program);
    let core_file = writer.core_for_child().filter(|_| is_child);
    // On a thread of its own, so that the next piece is on its way meanwhile.
    let writing = tokio::task::spawn_blocking(move || {
        std::iter::from_fn(|| queued.blocking_recv()).try_for_each(|step| writer.apply(step)).map(|()| writer)
    });
    let received = receive(client, &target, options, core_file, steps, progress);
    let received = match hold {
        Some(hold) => hold.during(received).await,
        None => received.await,
    };
    let whole = async {
        let writer = writing.await.map_err(|error| Error::new(error.to_string()))??;
        writer.finish(received?)
    };
    whole.await.context(format_args!("cannot dump {target}"))
}
