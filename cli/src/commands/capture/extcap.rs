//! Wireshark's extcap interface, by which pods and nodes appear among its own interfaces.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, Command, FromArgMatches};
use nodescope_client::{
    Client, Config,
    error::{Error, Result},
    target::{Need, Selection, Target},
};
use nodescope_proto::VERSION;

use super::{options::Capture, run};
use crate::output;

/// Wireshark starts the program twice more for each interface that it is told of.
const MAX_LISTED: usize = 50;
/// Wireshark shows nothing until every such program has answered.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);
const ANY: &str = "k8s.any";
const ANY_OPTIONS: &str = "\
arg {number=0}{call=--target}{display=Target}{type=string}{required=true}{tooltip=pod/NAME, deploy/NAME, svc/NAME or node/NAME}
arg {number=1}{call=--namespace}{display=Namespace}{type=string}
arg {number=2}{call=--context}{display=Context}{type=string}
";

#[derive(Args)]
pub struct Extcap {
    #[arg(long)]
    extcap_interfaces: bool,
    #[arg(long, num_args = 0..=1)]
    extcap_version: Option<Option<String>>,
    #[arg(long)]
    extcap_interface: Option<String>,
    #[arg(long)]
    extcap_dlts: bool,
    #[arg(long)]
    extcap_config: bool,
    #[arg(long, allow_hyphen_values = true)]
    extcap_capture_filter: Option<String>,
    #[arg(long, requires_all = ["fifo", "extcap_interface"])]
    capture: bool,
    #[arg(long)]
    fifo: Option<PathBuf>,
    #[arg(long)]
    target: Option<String>,
}

/// Wireshark makes file names of these, so they have no slashes. A namespace has no dots.
fn interface_line(target: &Target) -> String {
    let (id, shown) = match target.proto.as_pod() {
        Some(pod) => (format!("pod.{}.{}", pod.namespace, pod.name), format!("pod {}/{}", pod.namespace, pod.name)),
        None => (format!("node.{}", target.label()), format!("node {}", target.label())),
    };
    format!("interface {{value=k8s.{id}}}{{display=Kubernetes {shown}}}\n")
}

/// The nodes and the namespace's pods, as far as they can be listed soon. The user's own rights decide.
async fn interfaces(client: &Client) -> String {
    let list = async |selection: Selection| {
        let found = tokio::time::timeout(LISTING_TIMEOUT, client.resolve_all(&selection, Need::Network)).await;
        let targets = found.ok().and_then(Result::ok).map(|found| found.targets).unwrap_or_default();
        String::from_iter(targets.iter().take(MAX_LISTED).map(interface_line))
    };
    let (pods, nodes) = tokio::join!(
        list(Selection { selector: Some(String::new()), ..Selection::default() }),
        list(Selection { all_nodes: true, ..Selection::default() })
    );
    format!(
        "extcap {{version={VERSION}}}\ninterface {{value={ANY}}}{{display=Kubernetes pod, workload or node}}\n{pods}{nodes}"
    )
}

impl Extcap {
    /// The target as `capture` takes it, and its namespace.
    fn target(&self) -> Result<(String, Option<String>)> {
        let interface = self.extcap_interface.as_deref().unwrap_or_default();
        let pod = interface.strip_prefix("k8s.pod.").and_then(|rest| rest.split_once('.'));
        match (pod, interface.strip_prefix("k8s.node."), &self.target) {
            (Some((namespace, name)), ..) => Ok((format!("pod/{name}"), Some(namespace.into()))),
            (_, Some(name), _) => Ok((format!("node/{name}"), None)),
            (.., Some(target)) if !target.trim().is_empty() => Ok((target.trim().into(), None)),
            _ => Err(Error::new("no target is set").hint("set one in the interface's options")),
        }
    }

    async fn capture(&self, client: &Client, fifo: &PathBuf) -> Result<u8> {
        let (target, namespace) = self.target()?;
        let filter = self.extcap_capture_filter.iter().filter(|filter| !filter.trim().is_empty());
        let words = ["capture".into(), target.into(), "--write".into(), OsString::from(fifo), "--".into()];
        let parsed = Capture::augment_args(Command::new("capture"))
            .try_get_matches_from(words.into_iter().chain(filter.map(Into::into)));
        let flags = parsed
            .and_then(|matches| Capture::from_arg_matches(&matches))
            .map_err(|error| Error::new(error.to_string().trim()))?;
        let config = Config { namespace: namespace.or(client.config().namespace.clone()), ..client.config().clone() };
        let client = Client::new(config, client.notices().clone());
        let outcome = run::run(&client, &flags).await;
        client.close().await;
        outcome
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        // Wireshark shows whatever is on standard error as a failure.
        output::be_quiet();
        match &self.fifo {
            Some(fifo) if self.capture => return self.capture(client, fifo).await,
            _ if self.extcap_interfaces => output::print(interfaces(client).await)?,
            _ if self.extcap_dlts => output::print("dlt {number=1}{name=EN10MB}{display=Ethernet}\n")?,
            _ if self.extcap_config && self.extcap_interface.as_deref() == Some(ANY) => output::print(ANY_OPTIONS)?,
            // A filter is checked by the node, when the capture starts.
            _ => {}
        }
        Ok(0)
    }
}
