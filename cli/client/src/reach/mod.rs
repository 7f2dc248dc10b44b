//! Tests a connection from a pod or a node, and names the step that fails.
//!
//! `collect` has the target's agent try each step, and `judge` is a pure function of that evidence.

mod collect;
mod destination;
mod drops;
mod evidence;
mod firewall;
mod judge;
mod judge_dns;
mod rule_text;
mod service;
mod source;
mod step;

use std::time::Duration;

use collect::Collector;
pub use destination::Destination;
pub use drops::Dropped;
pub use evidence::Evidence;
pub use firewall::Discard;
use nodescope_proto::json::word;
use serde::Serialize;
pub use service::{Endpoint, ServiceFacts};
use source::Source;
pub use step::{Status, Step, StepKind};

use crate::{
    client::Client,
    connect,
    error::{Context, Result},
    target::{Need, Selection, Target},
};

/// How to test.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether to send a datagram, rather than open a connection.
    pub udp: bool,
    /// How long each query and each connection may take, at most 30 seconds.
    pub timeout: Duration,
}

/// The verdict on each step, and the evidence for it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The node that the test ran on.
    pub node: String,
    /// Where the test ran.
    #[serde(rename = "target", serialize_with = "label")]
    pub source: Target,
    /// As the user wrote it.
    pub destination: String,
    /// The first step that failed.
    pub failed_step: Option<StepKind>,
    /// The answer in one sentence.
    pub summary: String,
    /// In the order that a client takes them.
    pub steps: Vec<Step>,
    /// What was measured.
    #[serde(flatten)]
    pub evidence: Evidence,
}

fn label<S: serde::Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
    target.label().serialize(serializer)
}

fn first_failure(steps: &[Step]) -> Option<&Step> {
    steps.iter().find(|step| step.status == Status::Failed)
}

impl Report {
    fn new(target: Target, destination: &Destination, evidence: Evidence) -> Self {
        let steps = evidence.judge();
        let is_proven = steps.iter().all(|step| step.status != Status::Unknown || step.step == StepKind::Mtu);
        let summary = match first_failure(&steps) {
            Some(step) => format!("the first step that fails is {}: {}", word(step.step), step.summary),
            None if is_proven => format!("{target} reaches {destination}"),
            None if evidence.is_behind_proxy() => format!(
                "no step fails, but a proxy such as a mesh's sidecar accepts the connections of {target}, so it is not known \
                 whether {destination} does; see the proxy's log, or test from the node"
            ),
            None => format!("no step fails, but {destination} did not reply, which a UDP server need not"),
        };
        Self {
            node: evidence.node.clone(),
            source: target,
            destination: destination.to_string(),
            failed_step: first_failure(&steps).map(|step| step.step),
            summary,
            steps,
            evidence,
        }
    }
}

async fn gather_evidence(
    client: &Client,
    target: &Target,
    destination: &Destination,
    options: Options,
) -> Result<Evidence> {
    let agents = if target.location.node().is_some() { Some(&**client.agents().await?) } else { None };
    let channel = client.connect(target).await?;
    let node = connect::node_name(target, &channel).await?;
    let source =
        Source { channel, target: target.clone(), timeout: options.timeout, notices: client.notices().clone() };
    let cluster = agents.map(|agents| &agents.cluster);
    let collector = Collector { source: &source, cluster, destination, udp: options.udp, services: Default::default() };
    let mut evidence = collector.collect(node).await?;
    let steps = evidence.judge();
    let suspect = first_failure(&steps).or(steps.iter().rfind(|step| step.retry.is_some()));
    let retry = suspect.and_then(|step| step.retry.as_ref());
    if let Some(retry) = retry {
        let losses =
            firewall::losses(&source, agents, retry, evidence.endpoints.as_deref().unwrap_or_default()).await?;
        (evidence.firewall, evidence.drops) = (losses.rules, losses.drops);
    }
    if let Some(retry) = retry.filter(|_| evidence.firewall.iter().any(|discard| !discard.confirmed)) {
        let names = collector.service_names().await;
        let is_service = |address| names.contains_key(&address);
        evidence.firewall.retain(|discard| discard.confirmed || !retry.cannot_match(&discard.rule.rule, is_service));
    }
    Ok(evidence)
}

/// Tests the way from the one selected node or pod to `destination`.
pub async fn test(
    client: &Client,
    selection: &Selection,
    destination: &Destination,
    options: Options,
) -> Result<Report> {
    let target = client.resolve_one(selection, Need::Network).await?;
    let evidence = gather_evidence(client, &target, destination, options).await;
    let evidence = evidence.context(format_args!("cannot test {destination} from {target}"))?;
    Ok(Report::new(target, destination, evidence))
}
