//! What changed just before a container's trouble began. That proves nothing, and is the best lead where nothing else is.

use std::{collections::BTreeMap, fmt::Display};

use serde::de::IgnoredAny;

use super::{line_diff, rollout::Rollout, slowness};
use crate::{
    cause::Cause,
    facts::{Container, Facts, Source},
    finding::{Finding, Lead},
    object::{Kind, ManagedFields, Object},
    text::short_list,
    time::{HOUR, MINUTE, Seconds, duration_text, unix_seconds},
};

/// A volume takes a minute to show an edit, and a probe a few periods to notice.
const JUST_BEFORE: Seconds = 3 * MINUTE;

struct Change {
    at: Seconds,
    /// As in "ConfigMap web was changed".
    what: String,
    fix: String,
}

/// The latest edit since the object was created, among those of some of its fields. `name` is how to call the object,
/// and `label` what to put before the names of those fields.
fn latest_edit(
    object: &Object,
    name: impl Display,
    label: &str,
    fields_of: fn(&ManagedFields) -> &BTreeMap<String, IgnoredAny>,
) -> Option<Change> {
    let metadata = &object.metadata;
    let writers = metadata.managed_fields.iter().filter(|writer| !fields_of(&writer.fields_v1).is_empty());
    let writer = writers.max_by_key(|writer| writer.time)?;
    let at = unix_seconds(writer.time).filter(|at| Some(at - 2) > unix_seconds(metadata.creation_timestamp))?;
    let keys = Vec::from_iter(fields_of(&writer.fields_v1).keys().filter_map(|key| key.strip_prefix("f:")));
    // One who has written many may have changed any of them.
    let part = if (1..=2).contains(&keys.len()) { format!("{label} {} of ", short_list(keys)) } else { String::new() };
    let by = writer.manager.as_ref().map(|name| format!(" with {name}")).unwrap_or_default();
    Some(Change {
        at,
        what: format!("{part}{name} was changed{by}"),
        fix: format!("check that change to {name}, and undo it if it is wrong"),
    })
}

fn edit(source: Source) -> Option<Change> {
    let change = latest_edit(source.object()?, source, "key", |fields| &fields.data)?;
    let config_map = source.object()?.as_config_map();
    let diff = config_map
        .and_then(|it| line_diff::of_data(it.last_applied.as_ref()?, &it.data, &source.container.pod.object.masker));
    let diff = diff.map(|diff| format!(": since it was last applied, {diff}"));
    Some(Change { what: change.what + &diff.unwrap_or_default(), ..change })
}

/// Of the last hour, the latest first.
fn recent(container: Container) -> Vec<Change> {
    let of_rollout = |it: Rollout| Change { at: it.at, what: it.describe(), fix: format!("to go back: {}", it.undo()) };
    let mut all = Vec::from_iter(container.sources().into_iter().filter_map(edit));
    all.extend(Rollout::of(container.pod).map(of_rollout));
    all.retain(|change| container.pod.facts.now - change.at < HOUR);
    all.sort_by_key(|change| -change.at);
    all
}

/// When its trouble began: as it stopped being ready, or with its pod. `None` for one that is ready.
pub fn onset(container: Container) -> Option<Seconds> {
    let created = || unix_seconds(container.pod.object.metadata.creation_timestamp);
    container.unready_since().or_else(|| created().filter(|_| !container.is_ready() || container.exit_is_a_fault()))
}

/// Whether a change could have begun the trouble. A container that has had trouble all its life may have begun later.
pub fn may_have_begun(change: Seconds, onset: Option<Seconds>) -> bool {
    onset.is_none_or(|onset| change >= onset - JUST_BEFORE)
}

/// Adds the latest change to a finding. If that leaves the cause open, the change goes into its summary.
pub fn add_to(container: Container, finding: Finding, is_open: bool) -> Finding {
    let (now, since) = (container.pod.facts.now, container.unready_since());
    let fits =
        |change: &Change| may_have_begun(change.at, onset(container)) && since.is_none_or(|since| change.at <= since);
    let Some(change) = recent(container).into_iter().find(fits) else { return finding };
    let line = format!("{} ago, {}", duration_text(now - change.at), change.what);
    let finding = if is_open {
        let summary = format!("{}; a likely cause is that {line}", finding.summary);
        Finding { summary, fix: format!("{}; otherwise {}", change.fix, finding.fix), ..finding }
    } else {
        finding.with_evidence(line)
    };
    // That is what has turned a bad rollout into an outage.
    let rollout = Rollout::of(container.pod);
    let Some(strategy) = rollout.as_ref().and_then(Rollout::why_none_is_left) else { return finding };
    let fix =
        format!("{}; then give the Deployment a strategy that keeps old pods until new ones are ready", finding.fix);
    match rollout.is_some_and(|it| it.recreates()) {
        true => finding.with_evidence(strategy),
        false => Finding { summary: format!("{}; nothing serves, since {strategy}", finding.summary), fix, ..finding },
    }
}

/// Its latest change, as a [`Lead`].
pub fn as_lead(container: Container) -> Option<Finding> {
    let Change { at, what, fix } = recent(container).into_iter().next()?;
    let summary = format!("a likely cause is that {} ago, {what}", duration_text(container.pod.facts.now - at));
    let finding = Finding::new(Cause::RecentChange, summary)
        .with_evidence_from(slowness::signs(container).into_iter().map(|sign| format!("it is slow now: {sign}")))
        .with_evidence(format!("that is a setting of {container}, in which no other fault was found"));
    Some(finding.fix(fix).into_lead(Lead::Change(at)))
}

/// That it has been ready, and what its controllers did just before that ended, as evidence.
pub fn before_unready(container: Container) -> Vec<String> {
    let Some(since) = container.unready_since() else { return Vec::new() };
    let (facts, workload) = (container.pod.facts, container.pod.facts.workload_of(container.pod.object));
    let is_just_before = |at: Seconds| (since - MINUTE..=since).contains(&at) && Some(at) > container.started_at();
    let autoscalers = facts.all(Kind::HorizontalPodAutoscaler, workload.namespace());
    let own_autoscalers = autoscalers.filter(|it| it.scale_target().is_some_and(|it| it.name == workload.name()));
    let controllers = own_autoscalers.chain([workload]).filter(|object| object.kind != Kind::Pod);
    let events = controllers.flat_map(|object| facts.events(object).into_iter().map(move |event| (object, event)));
    let events = events.filter(|(_, event)| !event.is_warning && is_just_before(event.last_seen));
    let events =
        events.map(|(object, event)| format!("just before that, {}: {}", object.kind_and_name(), event.message));
    let was_ready = format!("it was ready until {} ago", duration_text(facts.now - since));
    [was_ready].into_iter().chain(events.take(3)).collect()
}

/// A note of a recent edit to what routes traffic. Nothing in the cluster says where that traffic ought to go.
pub fn of_routing(facts: &Facts, object: &Object) -> Option<Finding> {
    let Change { at, what, .. } = latest_edit(object, object.kind_and_name(), "the field", |fields| &fields.spec)?;
    (facts.now - at < HOUR).then(|| Finding::note(format!("{} ago, {what}", duration_text(facts.now - at))))
}
