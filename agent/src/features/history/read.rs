//! Answers a call for history, with only what its caller may inspect.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use nodescope_proto::{
    right::Scope,
    v1::{
        HistoryChunk, HistoryContext, HistoryPod, HistorySource, PodTarget, ReadHistoryRequest, ReadHistoryResponse,
        SenderKind, SignalSender, history_event::Detail,
    },
};
use prost::Message;

use super::{
    state::History,
    store::reader::{PodFilter, StoredSegment},
};
use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::{Error, Result},
    features::streams::Sender,
};

const MESSAGE_BYTES: usize = 256 << 10;
/// So many segments of a few pods are read in one go. A node's are large, and are read one at a time.
const SEGMENTS_AT_ONCE: usize = 16;

/// Which chunks a request asks for.
struct Selection {
    /// `None` for the node, with all of its pods.
    target: Option<PodTarget>,
    request: ReadHistoryRequest,
    sees_node: bool,
}

impl Selection {
    fn is_target(&self, pod: &HistoryPod) -> bool {
        let Some(target) = &self.target else { return true };
        let ReadHistoryRequest { name_prefix, labels, .. } = &self.request;
        let fits = |wanted: &String, actual: &String| wanted.is_empty() || wanted == actual;
        let has_prefix = !name_prefix.is_empty() && pod.name.starts_with(name_prefix);
        let has_labels = !labels.is_empty() && labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value));
        !pod.is_node()
            && fits(&target.namespace, &pod.namespace)
            && fits(&target.name, &pod.name)
            && fits(&target.uid, &pod.uid)
            && (has_prefix || has_labels || name_prefix.is_empty() && labels.is_empty())
    }

    /// Whether a neighbour may be shown is decided once it has been read.
    fn is_read(&self, pod: &HistoryPod) -> bool {
        self.is_target(pod)
            || match self.request.context() {
                HistoryContext::Unspecified => false,
                _ if pod.is_node() => self.sees_node,
                context => context == HistoryContext::Neighbours,
            }
    }
}

/// Asks the API server about each pod or namespace once.
struct Rights<'a> {
    session: &'a Session,
    sees_node: bool,
    known: HashMap<Scope, bool>,
}

impl Rights<'_> {
    /// With an empty name, that is every pod of the namespace.
    async fn may_inspect(&mut self, namespace: &str, name: &str) -> bool {
        let scope = Scope::Pod { namespace: namespace.into(), name: name.into() };
        if !self.sees_node && !self.known.contains_key(&scope) {
            self.known.insert(scope.clone(), self.session.may_inspect(scope.clone()).await);
        }
        self.sees_node || self.known[&scope]
    }

    /// Hides the senders of signals that the caller may not inspect.
    async fn hide_senders(&mut self, chunk: &mut HistoryChunk) {
        let own_uid = chunk.pod.as_ref().map(|pod| pod.uid.clone());
        let mut senders = Vec::new();
        for event in chunk.events.iter_mut().filter(|_| !self.sees_node) {
            if let Some(Detail::Death(death)) = &mut event.detail {
                senders.extend(death.signals.iter_mut().filter_map(|it| it.signal.as_mut()?.sender.as_mut()));
            }
        }
        for sender in senders {
            let may_see = match &sender.owner {
                Some(owner) if Some(&owner.pod_uid) == own_uid.as_ref() => true,
                Some(owner) => !owner.pod.is_empty() && self.may_inspect(&owner.namespace, &owner.pod).await,
                None => sender.kind() == SenderKind::Kernel,
            };
            // A parent may be a process of the node.
            sender.parent = None;
            if !may_see {
                *sender = SignalSender { kind: SenderKind::Outside.into(), ..Default::default() };
            }
        }
    }
}

/// Those that overlap the request, and the next, which has the events that were learnt of late.
fn segments_in(mut all: Vec<StoredSegment>, request: &ReadHistoryRequest) -> Vec<StoredSegment> {
    let first_after = all.partition_point(|segment| segment.span.start_ms <= request.until_ms);
    all.truncate(first_after + 1);
    // The one before tells why a gap at the start is there.
    let first = all.partition_point(|segment| segment.span.end_ms < request.since_ms).saturating_sub(1);
    all.split_off(first)
}

/// One message for each segment, with all of its chunks.
fn read_segments(segments: Vec<StoredSegment>, selection: &Arc<Selection>) -> Vec<ReadHistoryResponse> {
    let filter = selection.clone();
    let is_read: PodFilter = Arc::new(move |pod| filter.is_read(pod));
    let prepare = |mut chunk: HistoryChunk| {
        chunk.is_context = !chunk.pod.as_ref().is_some_and(|pod| selection.is_target(pod));
        if !selection.request.processes {
            chunk.series.retain(|series| series.subject.as_ref().is_some_and(|subject| subject.process.is_none()));
        }
        chunk
    };
    let read = |stored: StoredSegment| {
        let (segment, chunks) = stored.read(&is_read);
        ReadHistoryResponse { segment: Some(segment), chunks: chunks.map(prepare).collect(), ..Default::default() }
    };
    segments.into_iter().map(read).collect()
}

async fn send(session: &Session, sender: &Sender<ReadHistoryResponse>, message: ReadHistoryResponse) -> Result<()> {
    session.count_out(message.encoded_len());
    sender.send(message).await
}

pub async fn run(
    session: Arc<Session>,
    request: ReadHistoryRequest,
    history: Arc<History>,
    sender: Sender<ReadHistoryResponse>,
) -> Result<()> {
    if request.since_ms > request.until_ms {
        return Err(Error::invalid_argument("the time asked for ends before it begins"));
    }
    let node = session.node().name.clone();
    let may_see_node =
        async { session.pod().is_none() || session.may_inspect(Scope::Node { name: node.clone() }).await };
    let (sees_node, ()) = tokio::join!(may_see_node, history.catch_up());
    let mut store = history.store.clone();
    if !history.is_recording() {
        let folder = store.settings.folder.display().to_string();
        let failed = |error| Error::unavailable(format!("cannot read {folder}: {error}"));
        store = blocking(move || Ok(store.read_afresh())).await?.map_err(failed)?;
    }
    let now_ms = Timestamp::now().as_millisecond();
    let all = store.segments(now_ms);
    let mut notices = history.notices(sees_node);
    if !store.is_loaded() {
        notices.push("what earlier agents recorded is left out: its folder has not been read".into());
    }
    let source = HistorySource {
        node,
        now_ms,
        interval_ms: history.interval.filter(|_| history.is_recording()).map_or(0, |it| it.as_millis() as u32),
        oldest_ms: all.first().map(|segment| segment.span.start_ms),
        sees_node,
        notices,
        is_whole_node: session.pod().is_none(),
    };
    send(&session, &sender, ReadHistoryResponse { source: Some(source), ..Default::default() }).await?;

    let is_one_pod =
        session.pod().is_some_and(|pod| !pod.name.is_empty()) && request.context() != HistoryContext::Neighbours;
    let mut segments = segments_in(all, &request).into_iter().peekable();
    let selection = Arc::new(Selection { target: session.pod().cloned(), request, sees_node });
    let mut rights = Rights { session: &session, sees_node, known: HashMap::new() };
    while segments.peek().is_some() {
        let batch = Vec::from_iter(segments.by_ref().take(if is_one_pod { SEGMENTS_AT_ONCE } else { 1 }));
        let selection = selection.clone();
        for mut message in blocking(move || Ok(read_segments(batch, &selection))).await? {
            let mut bytes = 0;
            for mut chunk in std::mem::take(&mut message.chunks) {
                let neighbour = chunk.pod.as_ref().filter(|pod| chunk.is_context && !pod.is_node());
                if let Some(pod) = neighbour
                    && !rights.may_inspect(&pod.namespace, "").await
                {
                    continue;
                }
                rights.hide_senders(&mut chunk).await;
                bytes += chunk.encoded_len();
                message.chunks.push(chunk);
                if bytes >= MESSAGE_BYTES {
                    send(&session, &sender, std::mem::take(&mut message)).await?;
                    bytes = 0;
                }
            }
            send(&session, &sender, message).await?;
        }
    }
    sender.send(ReadHistoryResponse { finished: true, ..Default::default() }).await
}
