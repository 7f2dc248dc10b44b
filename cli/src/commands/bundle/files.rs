//! What the files of a bundle hold, and the operation that gives each.

use std::{fmt::Display, io::Write, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use nodescope_client::{
    Client, disk,
    error::{Error, Kind, Result},
    follow::Event,
    history,
    history::Window,
    listing::Listing,
    logs,
    logs::Log,
    net, ns, ps, sockets,
    target::{Selection, TargetName},
    top, why,
    why::Diagnosis,
};
use tokio::sync::OnceCell;

use crate::{
    output,
    output::{Format, TableStyle, history::SAVED_IN_BUNDLE, list::write_reports, logs::LineWriter},
};

/// The longest tail that an agent gives. A log that fills it may have had more lines.
pub const MAX_LOG_LINES: u32 = 100_000;
/// How long rates and counters are watched.
const SAMPLE_TIME: Duration = Duration::from_secs(1);

/// One file of a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BundleFile {
    Diagnosis(Format),
    /// Without their arguments, into which Kubernetes can expand Secrets.
    Processes,
    Sockets,
    Namespaces,
    Network,
    Disk,
    Usage,
    /// As `history --from` reads it.
    SavedHistory,
    /// The same as text.
    History,
    /// The file of this name in `/proc/pressure`.
    Pressure(&'static str),
    KernelLog,
    KubeletLog,
    /// The journal of a systemd unit that the user has named.
    UnitLog(String),
}

impl BundleFile {
    pub fn all(units: &[String]) -> Vec<Self> {
        let mut files = vec![
            Self::Diagnosis(Format::Text),
            Self::Diagnosis(Format::JSON),
            Self::Processes,
            Self::Sockets,
            Self::Namespaces,
            Self::Network,
            Self::Disk,
            Self::Usage,
            Self::SavedHistory,
            Self::History,
            Self::Pressure("cpu"),
            Self::Pressure("memory"),
            Self::Pressure("io"),
            Self::KernelLog,
            Self::KubeletLog,
        ];
        files.extend(units.iter().cloned().map(Self::UnitLog));
        files
    }

    pub fn file_name(&self) -> String {
        match self {
            Self::Diagnosis(Format::Text) => "why.txt".into(),
            Self::Diagnosis(Format::Data(_)) => "why.json".into(),
            Self::Processes => "processes.txt".into(),
            Self::Sockets => "sockets.txt".into(),
            Self::Namespaces => "namespaces.txt".into(),
            Self::Network => "network.txt".into(),
            Self::Disk => "disk.txt".into(),
            Self::Usage => "usage.txt".into(),
            Self::SavedHistory => SAVED_IN_BUNDLE.into(),
            Self::History => "history.txt".into(),
            Self::Pressure(resource) => format!("pressure-{resource}.txt"),
            Self::KernelLog => "kernel.log".into(),
            Self::KubeletLog => "kubelet.log".into(),
            Self::UnitLog(unit) => format!("unit-{unit}.log"),
        }
    }

    /// Whether a healthy node may lack it.
    pub fn is_optional(&self) -> bool {
        matches!(self, Self::Pressure(_) | Self::KubeletLog | Self::SavedHistory | Self::History)
    }

    pub fn is_log(&self) -> bool {
        matches!(self, Self::KernelLog | Self::KubeletLog | Self::UnitLog(_))
    }
}

/// What has been collected of one file. It is kept if the rest fails or takes too long.
#[derive(Default)]
pub struct Draft {
    pub content: Vec<u8>,
    /// Why a file that is whole has nothing in it.
    pub why_empty: Option<&'static str>,
}

impl Draft {
    fn push(&mut self, text: impl Display) {
        self.content.extend(text.to_string().as_bytes());
    }

    /// A bundle has one target, so a failure of that target is the failure of the file.
    fn push_listing<T: 'static>(
        &mut self,
        listing: &Listing<T>,
        if_empty: &'static str,
        write: impl FnOnce(&mut dyn Write, &Listing<T>) -> Result<()>,
    ) -> Result<()> {
        if let Some(failure) = listing.failures.first() {
            return Err(failure.error.clone());
        }
        if listing.is_empty() {
            self.why_empty = Some(if_empty);
            return Ok(());
        }
        write(&mut self.content, listing)
    }
}

fn read_saved(saved: &[u8]) -> Result<history::History> {
    history::from_saved(saved, &Selection::default(), None, |window| history::Options { window, unfolded: false })
}

/// Collects the files about one node.
pub struct Collector {
    /// `None` is this machine.
    node: Option<String>,
    logs_since: Timestamp,
    /// Made once, so that its text and its JSON agree.
    diagnosis: OnceCell<Result<Diagnosis>>,
    /// Likewise.
    history: OnceCell<Result<Vec<u8>>>,
}

impl Collector {
    pub fn new(node: Option<String>, logs_since: Timestamp) -> Self {
        Self { node, logs_since, diagnosis: OnceCell::new(), history: OnceCell::new() }
    }

    fn selection(&self) -> Selection {
        self.node.clone().map_or_else(Selection::local, |node| Selection::named(TargetName::Node(node)))
    }

    /// The command with which the bundle's reader can get the same file afresh.
    pub fn command(&self, file: &BundleFile) -> String {
        let recent = format!("--since {:.0} --tail {MAX_LOG_LINES}", self.logs_since);
        let words = match file {
            BundleFile::Diagnosis(Format::Text) => "why --no-replay".into(),
            BundleFile::Diagnosis(Format::Data(_)) => "why --no-replay -o json".into(),
            BundleFile::Processes => "ps --no-arguments --tree -o wide".into(),
            BundleFile::Sockets => "sockets".into(),
            BundleFile::Namespaces => "ns".into(),
            BundleFile::Network => "net".into(),
            BundleFile::Disk => "disk".into(),
            BundleFile::Usage => "top --once".into(),
            BundleFile::SavedHistory => format!("history -w - --since {:.0}", self.logs_since),
            BundleFile::History => format!("history --since {:.0}", self.logs_since),
            BundleFile::Pressure(resource) => format!("logs --file /proc/pressure/{resource}"),
            BundleFile::KernelLog => format!("logs --kernel {recent}"),
            BundleFile::KubeletLog => format!("logs --unit kubelet {recent}"),
            BundleFile::UnitLog(unit) => format!("logs --unit={unit} {recent}"),
        };
        let target = self.node.as_ref().map_or("--local".into(), |node| format!("node/{node}"));
        format!("nodescope {words} {target}")
    }

    async fn diagnose(&self, client: &Client) -> Result<Diagnosis> {
        let subject = match &self.node {
            Some(node) => {
                let name = format!("node/{node}").parse().map_err(Error::new)?;
                why::Subject::InCluster(why::Objects::Named(vec![name]))
            }
            None => why::Subject::ThisMachine,
        };
        let options = why::Options::default();
        why::diagnose(&client.without_on_demand_agents(), &subject, &options).await
    }

    /// A node that has recorded nothing of that time has no history to leave out.
    async fn save_history(&self, client: &Client) -> Result<Vec<u8>> {
        let window = Window { since: self.logs_since, until: Timestamp::now().max(self.logs_since) };
        let (saved, mut failures) = history::save(client, &self.selection(), window).await?;
        match failures.pop().map(|failure| failure.error) {
            Some(error) if error.kind == Kind::NoAgent => Err(error.kind(Kind::NotFound)),
            Some(error) => Err(error),
            None if read_saved(&saved)?.timeline.coverage.is_empty() => {
                Err(Error::new("none was recorded").kind(Kind::NotFound))
            }
            None => Ok(saved),
        }
    }

    async fn read_log(&self, client: &Client, options: logs::Options, draft: &mut Draft) -> Result<()> {
        let mut writer = LineWriter::new(&options.log, Format::Text);
        writer.keep_bytes = false;
        let mut events = logs::read(client, &self.selection(), options).await?;
        let mut is_incomplete = false;
        while let Some(event) = events.next().await {
            match event {
                Event::Item(_, lines) => {
                    is_incomplete |= lines.is_incomplete;
                    draft.content.extend(writer.render(lines, None)?);
                }
                Event::Failed(failure) => return Err(failure.error),
                Event::Started(_) | Event::Late(_) | Event::Ended(_) => {}
            }
        }
        if is_incomplete { Err(Error::new("some of its lines were lost or split")) } else { Ok(()) }
    }

    /// Writes the file to `draft`. After an error, `draft` has what came before it.
    pub async fn collect(&self, client: &Client, file: &BundleFile, draft: &mut Draft) -> Result<()> {
        let node = &self.selection();
        let recent =
            |log| logs::Options { log, since: Some(self.logs_since), tail: Some(MAX_LOG_LINES), ..Default::default() };
        match file {
            BundleFile::Diagnosis(format) => {
                let diagnosis = self.diagnosis.get_or_init(|| self.diagnose(client)).await;
                let diagnosis = diagnosis.as_ref().map_err(Error::clone)?;
                draft.push(match format {
                    Format::Text => output::why::text(diagnosis),
                    Format::Data(syntax) => syntax.document(diagnosis)?,
                });
                Ok(())
            }
            BundleFile::Processes => {
                let options = ps::Options { arguments: ps::Arguments::Omitted, tree: true, ..Default::default() };
                draft.push_listing(
                    &ps::list(client, node, options).await?,
                    "no process is running",
                    |out, processes| output::ps::write_table(out, processes, TableStyle::WIDE),
                )
            }
            BundleFile::Sockets => {
                let sockets = sockets::list(client, node, &sockets::Options::default()).await?;
                draft.push_listing(&sockets, "no socket is open", |out, rows| {
                    output::sockets::write_table(out, rows, TableStyle::WIDE)
                })
            }
            BundleFile::Namespaces => {
                let namespaces = ns::list(client, node, &[]).await?;
                draft.push_listing(&namespaces, "no namespace was found", |out, rows| {
                    output::ns::write_table(out, rows, TableStyle::WIDE)
                })
            }
            BundleFile::Network => {
                let reports = net::describe(client, node, SAMPLE_TIME).await?;
                draft.push_listing(&reports, "the agent sent no report", |out, reports| {
                    write_reports(out, reports, |report| output::net::text(report, TableStyle::WIDE))
                })
            }
            BundleFile::Disk => {
                let reports = disk::describe(client, node, &disk::Options::default()).await?;
                draft.push_listing(&reports, "the agent sent no report", |out, reports| {
                    write_reports(out, reports, |report| output::disk::text(report, false, Default::default()))
                })
            }
            BundleFile::Usage => {
                let mut sample = top::sample(client, node, SAMPLE_TIME).await?;
                if let Some(failure) = sample.errors.pop() {
                    return Err(failure.error);
                }
                let frame = output::top::Frame::new(sample.items, output::top::SortKey::Cpu, []);
                draft.why_empty = frame.items.is_empty().then_some("no pod is running");
                draft.push(frame.text(Default::default()));
                Ok(())
            }
            BundleFile::SavedHistory | BundleFile::History => {
                let saved =
                    self.history.get_or_init(|| self.save_history(client)).await.as_ref().map_err(Error::clone)?;
                match file {
                    BundleFile::History => draft.push(output::history::text(&read_saved(saved)?, None)),
                    _ => draft.content.extend(saved),
                }
                Ok(())
            }
            BundleFile::Pressure(resource) => {
                let log = Log::File(format!("/proc/pressure/{resource}"));
                self.read_log(client, logs::Options { log, ..Default::default() }, draft).await
            }
            BundleFile::KernelLog => self.read_log(client, recent(Log::Kernel), draft).await,
            BundleFile::KubeletLog => self.read_log(client, recent(Log::Unit("kubelet".into())), draft).await,
            BundleFile::UnitLog(unit) => self.read_log(client, recent(Log::Unit(unit.clone())), draft).await,
        }
    }
}
