//! Asks the agents of one search, and hands each answer to readers as it arrives.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use nodescope_history::{Window, timestamp, words};
use nodescope_link::http2::Channel;
use nodescope_proto::v1::{
    HistoryContext, HistoryPod, HistorySource, ReadHistoryRequest, ReadHistoryResponse,
    history_service_client::HistoryServiceClient,
};

use super::search::{AskEveryone, Search};
use crate::{
    client::Client,
    error::{Error, Kind, Result, connection_lost},
    listing,
    listing::{List, MAX_REPORT_BYTES},
    target::{Location, Target},
};

/// A node's clock that is further off than this is warned of.
const NOTABLE_SKEW: Duration = Duration::from_secs(30);

/// What to ask each agent for.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub window: Window,
    pub processes: bool,
    pub context: HistoryContext,
    pub container: Option<&'a str>,
}

/// Takes the messages of one agent's answer.
pub trait Reader {
    fn add(&mut self, response: &ReadHistoryResponse);
}

/// One node's whole answer.
pub struct Answer<R> {
    pub source: HistorySource,
    pub location: Location,
    /// By UID, the pods that were asked for and that it had, in or near the window.
    pub pods: HashMap<String, HistoryPod>,
    /// The names of those pods' containers.
    pub containers: HashSet<String>,
    pub reader: R,
}

impl<R> Answer<R> {
    pub fn has_pods(&self) -> bool {
        !self.pods.is_empty()
    }
}

impl<R: Reader> Answer<R> {
    pub fn new(location: Location, reader: R) -> Self {
        Self { source: HistorySource::default(), location, pods: HashMap::new(), containers: HashSet::new(), reader }
    }

    /// The agent filters only roughly, and by no container.
    pub fn add(&mut self, mut response: ReadHistoryResponse, search: &Search, container: Option<&str>) {
        if let Some(source) = &response.source {
            self.source = source.clone();
        }
        for chunk in &mut response.chunks {
            let Some(pod) = chunk.pod.as_ref().filter(|_| search.pods.is_some()) else { continue };
            chunk.is_context = pod.is_node() || !search.matches(pod);
            if chunk.is_context {
                continue;
            }
            self.pods.entry(pod.uid.clone()).or_insert_with(|| pod.clone());
            let subjects = chunk.series.iter().filter_map(|series| Some(&series.subject.as_ref()?.container));
            let names = subjects.chain(chunk.events.iter().map(|event| &event.container));
            self.containers.extend(names.filter(|name| !name.is_empty()).cloned());
            if let Some(wanted) = container {
                let is_kept = |name: &String| name.is_empty() || name == wanted;
                chunk.series.retain(|series| series.subject.iter().all(|subject| is_kept(&subject.container)));
                chunk.events.retain(|event| is_kept(&event.container));
            }
        }
        self.reader.add(&response);
    }
}

async fn ask<R: Reader>(
    client: &Client,
    search: &Search,
    question: Question<'_>,
    (target, channel): (&Target, Channel),
    reader: R,
) -> Result<Answer<R>> {
    let (name_prefix, labels) = search.matcher.rough_filter();
    let request = ReadHistoryRequest {
        target: Some(target.proto.clone()),
        since_ms: question.window.since.as_millisecond(),
        until_ms: question.window.until.as_millisecond(),
        name_prefix,
        labels: labels.into_iter().collect(),
        processes: question.processes,
        context: question.context.into(),
    };
    let mut agent = HistoryServiceClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES);
    let mut messages = agent.read_history(request).await?.into_inner();
    let mut answer = Answer::new(target.location.clone(), reader);
    while let Some(response) = messages.message().await? {
        if let Some(HistorySource { node, now_ms, .. }) = &response.source {
            let skew = timestamp(*now_ms).duration_since(Timestamp::now());
            if skew.unsigned_abs() > NOTABLE_SKEW {
                let (amount, way) = (
                    words::duration(skew.unsigned_abs().as_millis() as u64),
                    if skew.is_negative() { "behind" } else { "ahead of" },
                );
                let warning = format!(
                    "the clock of node {node} is {amount} {way} this machine's, and its history goes by its own"
                );
                client.notices().warn_once("clock skew", warning);
            }
        }
        let is_last = response.finished;
        answer.add(response, search, question.container);
        if is_last {
            return Ok(answer);
        }
    }
    Err(connection_lost("it ended before the history did"))
}

/// Asks the nodes that may have what is searched for. A refusal that all of them give is the error.
pub async fn ask_all<R: Reader>(
    client: &Client,
    search: &Search,
    question: Question<'_>,
    new_reader: impl Fn() -> R,
) -> Result<List<Answer<R>>> {
    let client = &client.without_on_demand_agents();
    let ask_nodes = async |nodes: Vec<Location>| {
        let targets = Vec::from_iter(nodes.iter().map(|node| search.target_on(node)));
        let work = async |target: &Target, channel| {
            Ok(vec![ask(client, search, question, (target, channel), new_reader()).await?])
        };
        let mut list = listing::gather(client, targets.into(), "cannot read the history of", work).await;
        for failure in list.errors.iter_mut().filter(|_| search.pods.is_some()) {
            failure.error.message =
                format!("on node {}, {}", failure.node.as_deref().unwrap_or_default(), failure.error);
        }
        list
    };
    let others = async || -> Result<Vec<Location>> {
        let all = client.agents().await?.installed.all().await?.keys().cloned().map(Location::Node);
        let others = Vec::from_iter(all.filter(|node| !search.nodes.contains(node)));
        if others.is_empty() && search.nodes.is_empty() {
            let error = Error::new("no agent is installed, so nothing has been recorded").kind(Kind::NoAgent);
            return Err(error.hint("install them with: nodescope install --image REF"));
        }
        Ok(others)
    };
    let mut nodes = search.nodes.clone();
    if search.ask_everyone == AskEveryone::Always {
        nodes.extend(others().await?);
    }
    let mut list = ask_nodes(nodes).await;
    let is_refused =
        |list: &List<_>| list.items.is_empty() && list.errors.iter().any(|it| it.error.kind == Kind::Forbidden);
    if search.ask_everyone == AskEveryone::IfNotFound
        && !list.items.iter().any(|it| it.has_pods())
        && !is_refused(&list)
    {
        let rest = ask_nodes(others().await?).await;
        list.items.extend(rest.items);
        list.errors.extend(rest.errors);
    }
    match list.errors.iter().find(|it| it.error.kind == Kind::Forbidden) {
        Some(refusal) if list.items.is_empty() => Err(refusal.error.clone()),
        _ => Ok(list),
    }
}

/// Fails if `-c` names a container that none of the pods has had.
pub fn check_container<R>(answers: &[Answer<R>], container: Option<&str>) -> Result<()> {
    let known = std::collections::BTreeSet::from_iter(answers.iter().flat_map(|it| &it.containers).map(String::as_str));
    match container {
        Some(name) if !known.is_empty() && !known.contains(name) => {
            let error = Error::new(format!("no container {name:?} is in that history")).kind(Kind::NotFound);
            Err(error.hint(format!("it has: {}", Vec::from_iter(known).join(", "))))
        }
        _ => Ok(()),
    }
}

/// What the recorders that matter cannot do at present.
pub fn notices<'a, R>(search: &'a Search, answers: &'a [Answer<R>]) -> impl Iterator<Item = String> + 'a {
    let concerned = answers.iter().filter(|it| it.has_pods() || search.nodes.contains(&it.location));
    concerned.flat_map(|it| it.source.notices.iter().map(|notice| format!("node {}: {notice}", it.source.node)))
}
