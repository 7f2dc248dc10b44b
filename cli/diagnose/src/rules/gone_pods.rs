//! A Job whose failed pods have been deleted, with their status and their logs. Only the recorder has seen them end.

use nodescope_history::Kind;

use super::inside;
use crate::{
    cause::Cause,
    facts::Facts,
    finding::{Finding, Weight},
    object::Object,
};

pub const RUN_AGAIN: &str = "run it again with restartPolicy Never, which keeps the failed pods and their logs";

pub fn last_death(facts: &Facts, job: &Object) -> Option<Finding> {
    let items = &facts.recorded.get(job.uid())?.items;
    let deaths = || items.iter().filter_map(|item| Some((item, item.death().filter(|it| it.main_process)?)));
    // The last run is often the one that the Job's controller has cut short.
    let (item, _) = deaths()
        .rfind(|(item, death)| item.kind == Kind::OomKill || death.status.is_some_and(|it| it != 0 && it < 128))?;
    let failed = format!("Job {} has failed: container {} of its deleted pod", job.name(), item.owner.container);
    if item.kind == Kind::OomKill {
        let finding = Finding::new(Cause::OwnLimitOom, format!("{failed} was OOM-killed")).with_evidence(&item.summary);
        return Some(finding.fix("raise resources.limits.memory, or make it use less").weight(Weight::Likely));
    }
    let calls =
        deaths().rev().map(|(item, _)| inside::telling_calls(item)).find(|calls| !calls.is_empty()).unwrap_or_default();
    let after =
        calls.first().map(|(call, _)| format!(", after {} {} failed with {}", call.call, call.target, call.error));
    let finding = Finding::new(Cause::JobFailed, format!("{failed} {}{}", item.summary, after.unwrap_or_default()));
    Some(
        finding
            .with_evidence_from(calls.iter().take(3).map(inside::describe_call))
            .fix(RUN_AGAIN)
            .weight(Weight::Symptom),
    )
}
