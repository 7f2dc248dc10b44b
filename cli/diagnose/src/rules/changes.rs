//! What changed just before a container stopped being ready.

use super::autoscaler;
use crate::{
    facts::Container,
    object::Kind,
    time::{Seconds, duration_text},
};

/// A probe takes a few periods to notice.
const JUST_BEFORE: Seconds = 60;

/// As evidence. Empty for a container that has not been ready in this run.
pub fn before_unready(container: Container) -> Vec<String> {
    let Some(since) = container.unready_since() else { return Vec::new() };
    let (facts, workload) = (container.pod.facts, container.pod.facts.workload_of(container.pod.object));
    let is_just_before = |at: Seconds| (since - JUST_BEFORE..=since).contains(&at) && Some(at) > container.started_at();
    let autoscalers = facts.all(Kind::HorizontalPodAutoscaler, workload.namespace());
    let own_autoscalers = autoscalers.filter(|it| autoscaler::target(it).is_some_and(|it| it.name == workload.name()));
    let controllers = own_autoscalers.chain([workload]).filter(|object| object.kind != Kind::Pod);
    let events = controllers.flat_map(|object| facts.events(object).into_iter().map(move |event| (object, event)));
    let events = events.filter(|(_, event)| !event.is_warning && is_just_before(event.last_seen));
    let events =
        events.map(|(object, event)| format!("just before that, {}: {}", object.kind_and_name(), event.message));
    let sources = container.mounted_sources().map(|(_, source)| source);
    let edited = sources.filter(|source| {
        source.keys().into_iter().flatten().filter_map(|key| source.changed_at(key)).any(is_just_before)
    });
    let edits = edited.map(|source| format!("just before that, {source} was changed"));
    let was_ready = format!("it was ready until {} ago", duration_text(facts.now - since));
    [was_ready].into_iter().chain(events.chain(edits).take(3)).collect()
}
