//! How `cleanup` tells the pods that nodescope made from all others.

use serde::Serialize;
use serde_json::Value;

use crate::objects::Fields;

/// The label that says what a pod is for.
pub const PURPOSE: &str = "nodescope.io/purpose";
/// The annotation that repeats the pod's name. Another tool's copy of the pod has the label, but another name.
const MADE_AS: &str = "nodescope.io/pod-name";
/// The annotation that names who asked for the pod. It is a courtesy, and no proof.
pub const CREATED_BY: &str = "nodescope.io/created-by";
/// The annotation of a copy whose original was deleted, so that it may be all that is left of a workload.
pub const REPLACES: &str = "nodescope.io/replaces";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    NodeDebugger,
    Copy,
    OnDemandAgent,
    ClaimReader,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::NodeDebugger => "node-debugger",
            Self::Copy => "copy",
            Self::OnDemandAgent => "on-demand-agent",
            Self::ClaimReader => "claim-reader",
        }
    }

    pub fn mark(self, pod: &mut Value, user: &str) {
        let metadata = &mut pod["metadata"];
        metadata["labels"][PURPOSE] = self.name().into();
        if metadata["labels"][MANAGED_BY].is_null() {
            metadata["labels"][MANAGED_BY] = "nodescope".into();
        }
        metadata["annotations"][MADE_AS] = metadata["name"].clone();
        metadata["annotations"][CREATED_BY] = user.into();
    }

    /// `None` unless nodescope made this very pod.
    pub fn of(pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        let mut all = [Self::NodeDebugger, Self::Copy, Self::OnDemandAgent, Self::ClaimReader].into_iter();
        all.find(|purpose| metadata["labels"][PURPOSE] == purpose.name())
            .filter(|_| metadata["annotations"][MADE_AS] == metadata["name"].text())
    }
}
