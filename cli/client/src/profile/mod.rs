//! Where a target spends its time: on a CPU, or waiting.

mod call;
mod hottest;
mod merged;

use std::time::Duration;

use futures::StreamExt;
pub use hottest::{Callers, HotFunction};
use jiff::Timestamp;
pub use merged::{Profile, Program};

use self::merged::Merger;
use crate::{
    client::Client,
    error::{Error, Result},
    follow,
    follow::{Event, Require, TargetSet},
    symbols::Symbols,
    target::{Need, Selection},
};

/// What to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long. Zero is until the client is cancelled.
    pub duration: Duration,
    /// Samples a second, from 1 to 999.
    pub frequency: u32,
    /// Whether to sample the threads that wait, in place of those that run.
    pub off_cpu: bool,
    /// Only this process and its descendants, by its id on the node.
    pub pid: Option<u32>,
    /// Names for stripped code.
    pub symbols: Symbols,
}

/// Samples every selected target, and merges their stacks. Cancelling the client ends it early, with all until then.
///
/// A target that fails is one of [`Profile::failures`], and the others still count.
pub async fn sample(client: &Client, selection: &Selection, options: &Options) -> Result<Profile> {
    selection.check_one_for(options.pid)?;
    let targets = TargetSet::open(client, selection, Need::Files, Require::LivePod).await?;
    let operation = call::Sampling { options: options.clone(), container: selection.container.clone() };
    let mut events = follow::run(client, targets, Some(options.duration), operation);
    let mut merger = Merger::default();
    let mut failures = Vec::new();
    let mut began = None;
    let mut duration = Duration::ZERO;
    while let Some(event) = events.next().await {
        match event {
            Event::Item(_, call::Progress::Started) => began = began.or(Some(Timestamp::now())),
            Event::Item(_, call::Progress::Part { node, part }) => {
                duration = duration.max(Duration::from_millis(part.sampled_ms));
                merger.add(&node, part);
            }
            Event::Failed(failure) => failures.push(failure),
            Event::Started(_) | Event::Late(_) | Event::Ended(_) => {}
        }
    }
    let Some(started) = began else {
        let first = (!failures.is_empty()).then(|| failures.remove(0).error);
        failures.into_iter().for_each(|failure| client.notices().send(crate::Notice::Error(failure.error)));
        return Err(first.unwrap_or_else(|| Error::new("no target was sampled").hint("see why with: nodescope why")));
    };
    let Options { frequency, off_cpu, .. } = *options;
    let merged = merger.finish(&options.symbols, client.notices());
    Ok(Profile { started, duration, frequency, off_cpu, failures, ..merged })
}
