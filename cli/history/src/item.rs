//! One line of a timeline.

use jiff::Timestamp;
use nodescope_proto::v1::{Owner, SignalSender};
use serde::Serialize;

use crate::window::timestamp;

/// Its name in JSON never changes. Items of the same moment are in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Time that was not recorded, wholly or in part.
    Gap,
    /// The node's clock was stepped.
    Clock,
    /// A workload got a new revision.
    Rollout,
    /// A Kubernetes Event.
    Event,
    /// Another pod has taken a name.
    NewPod,
    Start,
    /// A container ended, but not by an OOM kill.
    Exit,
    /// A container or another process was killed for lack of memory.
    OomKill,
    /// Another signal ended a process that was not its container's main one.
    Kill,
    Throttling,
    Pressure,
    MemoryGrowth,
    /// Memory was near its limit.
    MemoryLimit,
    VolumeGrowth,
    VolumeFull,
    VolumeHung,
    ConnectFailed,
    Reset,
    Drop,
    /// The kubelet did not answer, or restarted.
    Kubelet,
    /// The same for the container runtime.
    Runtime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Cpu,
    Memory,
    Io,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LastCall {
    /// Of its last failure.
    pub time: Timestamp,
    pub count: u64,
    pub command: String,
    pub call: String,
    /// A path or an address.
    pub target: String,
    pub error: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeathDetails {
    /// Whether the container ended with it.
    pub main_process: bool,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub status: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<String>,
    /// Who sent that, or else the last signal before it exited.
    pub sender: Option<SignalSender>,
    /// Why the kernel sent it.
    pub reason: Option<String>,
    pub lifetime_seconds: Option<f64>,
    /// `None` unless its calls were watched.
    pub last_calls: Option<Vec<LastCall>>,
    /// Why calls may be missing from those. The item's evidence says it too.
    #[serde(skip)]
    pub calls_incomplete: Option<String>,
}

/// What an item has besides its summary.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Details {
    None {},
    Death(Box<DeathDetails>),
    Episode {
        resource: Option<Resource>,
        volume: Option<String>,
        mean_percent: f64,
        peak_percent: f64,
        ongoing: bool,
    },
    Growth {
        volume: Option<String>,
        from_bytes: u64,
        to_bytes: u64,
        limit_bytes: Option<u64>,
    },
    Network {
        peer_address: Option<String>,
        peer_port: Option<u32>,
        peer_name: Option<String>,
        protocol: String,
        reason: Option<String>,
    },
    Object {
        object: String,
        reason: Option<String>,
        warning: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    /// When it began, or first happened.
    pub time: Timestamp,
    /// When it ended, or last happened.
    pub until: Timestamp,
    pub kind: Kind,
    pub summary: String,
    /// How often it happened. The rest of a folded item is that of the last time.
    pub count: u64,
    pub node: Option<String>,
    #[serde(flatten)]
    pub owner: Owner,
    pub evidence: Vec<String>,
    #[serde(flatten)]
    pub details: Details,
    /// Equal for repeats of the same thing, whose summaries may differ in times and pids. `None` is never folded.
    #[serde(skip)]
    pub(crate) repeat_key: Option<String>,
}

impl Item {
    pub fn new(kind: Kind, from_ms: i64, until_ms: i64, summary: impl Into<String>) -> Self {
        Self {
            time: timestamp(from_ms),
            until: timestamp(until_ms),
            kind,
            summary: summary.into(),
            count: 1,
            node: None,
            owner: Owner::default(),
            evidence: Vec::new(),
            details: Details::None {},
            repeat_key: None,
        }
    }

    pub fn death(&self) -> Option<&DeathDetails> {
        match &self.details {
            Details::Death(death) => Some(death),
            _ => None,
        }
    }

    /// Whether it is something that went wrong.
    pub fn is_problem(&self) -> bool {
        match &self.details {
            Details::Death(death) => death.status != Some(0),
            Details::Object { warning, .. } => *warning,
            _ => !matches!(self.kind, Kind::Start | Kind::NewPod | Kind::Clock | Kind::Gap),
        }
    }

    /// Takes in a later repeat.
    pub(crate) fn absorb(&mut self, mut later: Self) {
        later.time = later.time.min(self.time);
        later.until = later.until.max(self.until);
        later.count = later.count.saturating_add(self.count);
        // The calls of a crash are not recorded again at each repeat.
        if let (Details::Death(earlier), Details::Death(last)) = (&mut self.details, &mut later.details)
            && last.last_calls.as_ref().is_none_or(Vec::is_empty)
            && earlier.last_calls.as_ref().is_some_and(|calls| !calls.is_empty())
        {
            last.last_calls = earlier.last_calls.take();
            later.evidence = std::mem::take(&mut self.evidence);
        }
        if later.kind == Kind::Start {
            later.summary = "started again".into();
        }
        *self = later;
    }

    /// Adds the name of a peer.
    pub fn name_peer(&mut self, name: String) {
        if let Details::Network { peer_address: Some(address), peer_port, peer_name, .. } = &mut self.details {
            let peer = crate::words::endpoint(address, peer_port.unwrap_or(0));
            self.summary = self.summary.replacen(&peer, &format!("{peer} ({name})"), 1);
            *peer_name = Some(name);
        }
    }
}
