//! The verdict on one step.

use serde::Serialize;

use super::firewall::Retry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    Dns,
    Route,
    /// The address of a Service.
    Service,
    /// Any other address.
    Connect,
    Endpoints,
    Mtu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Failed,
    /// It was tried, and proves nothing either way.
    Unknown,
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub step: StepKind,
    pub status: Status,
    pub summary: String,
    pub details: Vec<String>,
    /// What to try again while the firewalls are watched.
    #[serde(skip)]
    pub retry: Option<Retry>,
}

impl StepKind {
    pub fn is(self, status: Status, summary: impl Into<String>) -> Step {
        Step { step: self, status, summary: summary.into(), details: Vec::new(), retry: None }
    }
}

impl Step {
    pub fn details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    pub fn retry(self, retry: Retry) -> Self {
        Self { retry: Some(retry), ..self }
    }
}
