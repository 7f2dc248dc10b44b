//! What was learned of one pod beyond its API object: from its node, its logs, and running its probes again.

use std::{collections::HashMap, time::Duration};

use nodescope_proto::{
    mask::Masker,
    probe::ProbeKind,
    v1::{PathEvidence, PodEvidence, ProbeOutcome, ProcessStacks},
};

use crate::mask::mask_output;

/// The result of running a probe again.
pub struct ProbeReplay {
    pub container: String,
    pub kind: ProbeKind,
    pub outcome: ProbeOutcome,
    /// What the kubelet's event would say.
    pub message: String,
    /// The start of an HTTP answer's body.
    pub body: String,
    pub took: Duration,
    /// Whether the same attempt passes from inside the pod.
    pub passes_inside: bool,
}

#[derive(Default)]
pub struct PodExamination {
    /// What the node's agent measured. `None` if it could not be asked.
    pub evidence: Option<PodEvidence>,
    /// By container, the end of the log of the run that ended last.
    pub last_logs: HashMap<String, Vec<String>>,
    /// By container, the end of the log of the current run. For one that is ready, that is its last two minutes.
    pub logs: HashMap<String, Vec<String>>,
    pub replays: Vec<ProbeReplay>,
    /// By container, what it finds at the paths that rules have asked for. The agent has masked them.
    pub files: HashMap<String, Vec<PathEvidence>>,
    /// The threads of the processes that rules have found to hang. The agent has masked them.
    pub stacks: Vec<ProcessStacks>,
}

impl PodExamination {
    /// Text that is added to this struct, and that a rule may quote, must be masked here.
    pub(super) fn mask(&mut self, masker: &Masker) {
        for lines in self.last_logs.values_mut().chain(self.logs.values_mut()).filter(|lines| !lines.is_empty()) {
            // A private key takes several lines.
            let mut log = lines.join("\n");
            mask_output(&mut log, masker);
            *lines = log.split('\n').map(String::from).collect();
        }
        for replay in &mut self.replays {
            mask_output(&mut replay.message, masker);
            mask_output(&mut replay.body, masker);
        }
    }
}
