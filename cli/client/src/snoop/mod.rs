//! What a target does, as its node's kernel sees it: programs, signals, files, connections, drops and system calls.

mod call;
mod peers;

use std::time::Duration;

use nodescope_proto::{
    json::word,
    v1::{MissingKind, Owner, SnoopEvent, SnoopKind, SyscallCount},
};

use crate::{
    client::Client,
    error::Result,
    follow,
    follow::{Events, Require, TargetSet},
    target::{Need, Selection},
};

/// Every kind of event.
pub const KINDS: [SnoopKind; 7] = [
    SnoopKind::Exec,
    SnoopKind::Exit,
    SnoopKind::Signal,
    SnoopKind::File,
    SnoopKind::Tcp,
    SnoopKind::Drop,
    SnoopKind::Syscall,
];

/// Which events to deliver.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// At least one.
    pub kinds: Vec<SnoopKind>,
    /// Whether to leave out what succeeded.
    pub failed: bool,
    /// File operations, system calls and connects that took less are left out.
    pub slower: Option<Duration>,
    /// Whether system calls are counted, and not listed.
    pub summary: bool,
    /// Whether to leave arguments and paths unmasked. That needs `exec`.
    pub reveal: bool,
    /// Whether to leave addresses unnamed, and so watch nothing on the API server for their sake.
    pub numeric: bool,
    /// How long to watch. Every event from that time is still delivered.
    pub duration: Option<Duration>,
    /// Whether to wait for pods and workloads that do not exist yet. The duration then counts from the first pod.
    pub wait: bool,
}

/// Consecutive events of one target.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The node that they happened on.
    pub node: String,
    /// What the `owner` of each event and count is an index into.
    pub owners: Vec<Owner>,
    /// In the order in which the kernel wrote them.
    pub events: Vec<SnoopEvent>,
    /// How many more of the target's events have been lost.
    pub lost: u64,
    /// With [`Options::summary`], the system calls since the last counts.
    pub counts: Vec<SyscallCount>,
}

impl Batch {
    /// The pod and container of an event or a count. `None` for the node's own.
    pub fn owner(&self, index: Option<u32>) -> Option<&Owner> {
        self.owners.get(index? as usize)
    }
}

/// One sentence for each cause, as in "no drop events: the kernel gives no reasons for drops".
pub fn describe_missing(missing: &[MissingKind]) -> Vec<String> {
    let same_cause = missing.chunk_by(|one, next| one.cause == next.cause);
    let describe = |kinds: &[MissingKind]| {
        let names = Vec::from_iter(kinds.iter().map(|missing| word(missing.kind()))).join(", ");
        format!("no {names} events: {}", kinds[0].cause)
    };
    same_cause.map(describe).collect()
}

/// The events of every target, as they arrive. A notice says when each is being watched.
///
/// Once it is cancelled, the stream still delivers all that happened until then. See [`follow::run`] for the rest.
pub async fn watch(client: &Client, selection: &Selection, options: Options) -> Result<Events<Batch>> {
    let has_addresses = options.kinds.iter().any(|kind| matches!(kind, SnoopKind::Tcp | SnoopKind::Drop));
    let peers = match has_addresses && !options.numeric && !selection.local {
        true => Some(peers::PeerNames::start(client.cluster().await?).into()),
        false => None,
    };
    let require = if options.wait { Require::Nothing } else { Require::LivePod };
    let targets = TargetSet::open(client, selection, Need::Files, require).await?;
    let duration = options.duration;
    Ok(follow::run(client, targets, duration, call::Snoop { options, container: selection.container.clone(), peers }))
}
