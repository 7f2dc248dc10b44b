//! `bundle`: the diagnosis, the state and the logs of one node, in one archive.

mod files;
mod part;

use std::{
    cell::Cell,
    future::pending,
    io,
    io::{IsTerminal, Write},
    path::PathBuf,
    sync::mpsc,
    time::Duration,
};

use clap::Args;
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use nodescope_client::{
    Client, Notice, Notices,
    error::{Context, Error, Result},
};
use nodescope_proto::{VERSION, mask::Masker, units::count};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::{
    files::{BundleFile, Collector, Draft},
    part::{Part, State},
};
use crate::{
    args, output,
    output::Format,
    signals::{Stop, Stops},
    status::FAILED,
};

/// Raised when a reader of earlier bundles could no longer read a new one.
const FORMAT_VERSION: u32 = 1;
/// How many parts are collected at once.
const PARALLEL: usize = 4;

#[derive(Args)]
pub struct Bundle {
    /// The node, as node/NAME
    #[arg(value_name = "NODE", value_parser = nodescope_client::target::node_name, required_unless_present = "local")]
    target: Option<String>,
    /// This machine, through a private agent, with no cluster
    #[arg(long, conflicts_with = "target")]
    local: bool,
    /// The archive, which must not exist yet, or `-` for standard output [default: nodescope-NODE-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Where the logs and the history start: 2h for two hours ago, or 2025-06-01T12:00:00Z. Each log must have fewer than 100,000 lines
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = args::moment)]
    since: Timestamp,
    /// Also take this systemd unit's journal; may be repeated
    #[arg(short, long, value_name = "NAME", value_parser = unit)]
    unit: Vec<String>,
    /// How long one part may take
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = args::duration)]
    timeout: Duration,
    /// Do not mask credentials in the logs
    #[arg(long)]
    reveal: bool,
    /// How to print what the archive holds
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

fn unit(name: &str) -> Result<String, &'static str> {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "@._:-".contains(c));
    plain.then(|| name.into()).ok_or("a unit's name has letters, digits and @._:-")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    format_version: u32,
    client: &'static str,
    node: Option<String>,
    time: Timestamp,
    parts: Vec<Part>,
    /// The exit status, once the archive is written.
    #[serde(skip)]
    status: u8,
}

impl Index {
    fn write(&self, folder: &str, file: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        let index = (serde_json::to_string_pretty(self)? + "\n").into_bytes();
        let parts = self.parts.iter().filter(|part| part.is_in_archive());
        for (name, content) in
            [("index.json", &index)].into_iter().chain(parts.map(|part| (&*part.file, &part.content)))
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(self.time.as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{folder}/{name}"), &content[..])?;
        }
        archive.into_inner()?.finish()?.flush()
    }
}

/// A client whose notices are kept for one part's entry in the index. Warnings are shown at once as well.
fn with_notices_kept(client: &Client) -> (Client, mpsc::Receiver<Notice>) {
    let (keep, kept) = mpsc::channel();
    let shown = client.notices().clone();
    let notices = Notices::new(move |notice| {
        if matches!(notice, Notice::Warning(_)) {
            shown.send(notice.clone());
        }
        let _ = keep.send(notice);
    });
    (client.with_notices(notices), kept)
}

impl Bundle {
    async fn part(
        &self,
        collector: &Collector,
        file: BundleFile,
        client: &Client,
        stopped: &CancellationToken,
    ) -> Part {
        let (client, notices) = with_notices_kept(client);
        let mut draft = Draft::default();
        let in_time = tokio::time::timeout(self.timeout, collector.collect(&client, &file, &mut draft));
        let outcome = match stopped.run_until_cancelled(in_time).await {
            Some(Ok(outcome)) => outcome,
            Some(Err(_)) => Err(Error::new("it took longer than --timeout")),
            None => Err(Error::new("it was stopped")),
        };
        let mut part = Part::new(&file, collector.command(&file), draft, notices.try_iter().collect(), outcome);
        // Logs come exact, and an archive is passed around. The other operations mask for themselves.
        if file.is_log() {
            part.content = Masker::unless(self.reveal).text(&String::from_utf8_lossy(&part.content)).as_bytes().into();
        }
        part
    }

    /// A signal stops the parts that are not done, and is returned with all of them.
    async fn collect(&self, client: &Client) -> Result<(Vec<Part>, Option<Stop>)> {
        let mut stops = Stops::listen()?;
        let signal = Cell::new(None);
        let stopped = CancellationToken::new();
        let collector = Collector::new(self.target.clone(), self.since);
        let part = async |file| self.part(&collector, file, client, &stopped).await;
        let stop = async {
            signal.set(Some(stops.next().await));
            stopped.cancel();
            pending().await
        };
        let mut parts: Vec<_> = tokio::select! {
            biased;
            never = stop => never,
            parts = stream::iter(BundleFile::all(&self.unit)).map(part).buffer_unordered(PARALLEL).collect() => parts,
        };
        parts.sort_by(|one, other| one.file.cmp(&other.file));
        Ok((parts, signal.get()))
    }

    async fn index(&self, client: &Client, time: Timestamp) -> Result<Index> {
        if !self.local {
            client.cluster().await?;
        }
        let (parts, signal) = self.collect(client).await?;
        let in_state = |state| parts.iter().filter(|part| part.state == state).count();
        if !parts.iter().any(Part::is_in_archive) {
            let cause = parts.iter().find_map(|part| part.error.clone()).unwrap_or(Error::new("it was stopped"));
            return Err(cause).context("nothing could be collected");
        }
        parts.iter().for_each(Part::report);
        let applicable = count(parts.len() - in_state(State::NotApplicable), "part");
        output::notice(format_args!("collected {} of {applicable}", in_state(State::Complete)));
        let status = if parts.iter().any(Part::is_lost) { signal.map_or(FAILED, Stop::status) } else { 0 };
        Ok(Index { format_version: FORMAT_VERSION, client: VERSION, node: self.target.clone(), time, parts, status })
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        let time = Timestamp::now();
        let name =
            format!("nodescope-{:.200}-{}", self.target.as_deref().unwrap_or("local"), time.strftime("%Y%m%dT%H%M%SZ"));
        let path = self.write.clone().unwrap_or_else(|| format!("{name}.tar.gz").into());
        if path.as_os_str() == "-" {
            if io::stdout().is_terminal() || self.output.is_data() {
                let error = Error::new("an archive cannot go to a terminal, or share standard output with -o json");
                return Err(error.hint("pipe it to a program, or name a file with -w"));
            }
            let index = self.index(client, time).await?;
            return index.write(&name, io::stdout().lock()).map(|()| index.status).map_err(output::write_failed);
        }
        let file = output::create_private(&path)?;
        let written = self.index(client, time).await.and_then(|index| {
            index.write(&name, file).context(format_args!("cannot write {}", path.display())).map(|()| index)
        });
        let index = written.inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        match self.output {
            Format::Data(syntax) => {
                syntax.print(&serde_json::json!({"file": path.to_string_lossy(), "parts": index.parts}))
            }
            Format::Text => output::print(format_args!("{}\n", output::text::escape(&path.to_string_lossy()))),
        }
        .map(|()| index.status)
    }
}
