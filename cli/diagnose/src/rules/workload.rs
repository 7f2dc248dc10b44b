//! Workloads: why pods are not created, or a rollout does not go on. Otherwise their pods have the answer.

use super::{gone_pods, log_line, placement, pod};
use crate::{
    cause::Cause,
    facts::{Container, Facts, Pod},
    finding::{Finding, Weight, rank},
    object::{Condition, Kind, KindFields, Object, PodManagementPolicy, PodPhase, WorkloadSpec, WorkloadStatus},
    text::{between, innermost_error, key_values},
    time::{HOUR, MINUTE, SETTLING_TIME, duration_text},
};

#[derive(Clone, Copy)]
struct Workload<'a> {
    facts: &'a Facts,
    object: &'a Object,
    spec: &'a WorkloadSpec,
    status: &'a WorkloadStatus,
    /// Whether one of its pods is starting or stopping, with nothing known to be wrong.
    has_pod_in_transit: bool,
}

#[derive(Clone, Copy)]
struct PodCounts {
    wanted: i64,
    available: i64,
    /// Those that have the latest template, or that are not meant to get it yet.
    updated: i64,
}

const RULES: [fn(Workload) -> Option<Finding>; 7] =
    [creation_refused, paused, held_by_old_pod, job_failed, missed_schedule, short_of_pods, idle];

/// The objects that create its pods: its ReplicaSets, its latest Job, or itself.
fn creators<'a>(facts: &'a Facts, object: &'a Object) -> Vec<&'a Object> {
    let owned = |kind: Kind| facts.owned_by(object).filter(move |child| child.kind == kind);
    match object.kind {
        Kind::Deployment => owned(Kind::ReplicaSet).collect(),
        Kind::CronJob => Vec::from_iter(owned(Kind::Job).max_by_key(|job| job.metadata.creation_timestamp)),
        _ => vec![object],
    }
}

pub fn pods<'a>(facts: &'a Facts, object: &'a Object) -> Vec<&'a Object> {
    let children = creators(facts, object).into_iter().flat_map(|creator| facts.owned_by(creator));
    children.filter(|child| child.kind == Kind::Pod).collect()
}

/// Whether this is a failed pod that is only history, since its controller has made up for it.
pub fn is_replaced_failure(facts: &Facts, pod: &Object) -> bool {
    let Some(owner) = facts.controller(pod) else { return false };
    if Pod::new(facts, pod).status.phase != PodPhase::Failed || pod.is_deleting() {
        return false;
    }
    if owner.kind == Kind::Job {
        let has_later_job = facts.controller(owner).is_some_and(|cron| {
            cron.kind == Kind::CronJob && creators(facts, cron).iter().all(|latest| latest.name() != owner.name())
        });
        return has_later_job || owner.true_condition("Complete").is_some();
    }
    let last_change = pod.conditions.iter().map(|condition| facts.age(condition.last_transition_time)).min();
    last_change.unwrap_or(facts.age(pod.metadata.creation_timestamp)) > HOUR
}

/// Whether it is a DaemonSet that wants no pod.
pub fn matches_no_node(object: &Object) -> bool {
    matches!(&object.fields, KindFields::Workload(it) if object.kind == Kind::DaemonSet && it.status.desired_number_scheduled == 0)
}

/// Its Job, if that has failed and left no pod, as it does with `restartPolicy: OnFailure`.
pub fn failed_job_without_pods<'a>(facts: &'a Facts, object: &'a Object) -> Option<&'a Object> {
    let job = creators(facts, object).pop().filter(|job| job.kind == Kind::Job)?;
    let failure = job.true_condition("Failed").filter(|it| it.reason() == "BackoffLimitExceeded")?;
    (pods(facts, job).is_empty() && facts.age(failure.last_transition_time) < HOUR).then_some(job)
}

pub fn judge(facts: &Facts, object: &Object) -> Vec<Finding> {
    let Some(workload) = Workload::new(facts, object) else { return Vec::new() };
    let of_pods = pod::judge_all(facts, pods(facts, object).into_iter().filter(|pod| !is_replaced_failure(facts, pod)));
    let has_pod_in_transit = of_pods.iter().any(|finding| finding.weight == Weight::Transient);
    let workload = Workload { has_pod_in_transit, ..workload };
    let mut own: Vec<_> = RULES.iter().filter_map(|rule| rule(workload)).collect();
    if own.iter().any(|finding| finding.weight < Weight::Transient) || of_pods.iter().any(Finding::is_fault) {
        own.retain(|finding| finding.weight != Weight::Transient);
    }
    // The pods' findings are not ranked again, since one pod's cause does not explain another's symptom.
    let mut findings = rank(own).into_iter().chain(of_pods).collect::<Vec<_>>();
    // The workload's own symptom becomes evidence for whatever ranks above it.
    let is_own_symptom = |finding: &Finding| finding.objects.is_empty() && finding.weight == Weight::Symptom;
    findings.sort_by_key(|finding| (finding.weight, is_own_symptom(finding)));
    if let Some(place) = findings.iter().skip(1).position(is_own_symptom) {
        let symptom = findings.remove(place + 1);
        findings[0].absorb(symptom);
    }
    // A CronJob's pods start and stop all the time.
    for finding in findings.iter_mut().filter(|it| object.kind == Kind::CronJob && it.weight == Weight::Transient) {
        finding.weight = Weight::Note;
    }
    findings
}

impl<'a> Workload<'a> {
    fn new(facts: &'a Facts, object: &'a Object) -> Option<Self> {
        let KindFields::Workload(fields) = &object.fields else { return None };
        Some(Self { facts, object, spec: &fields.spec, status: &fields.status, has_pod_in_transit: false })
    }

    /// As in `Deployment web`.
    fn name(&self) -> String {
        format!("{} {}", self.object.kind_name, self.object.name())
    }

    fn wanted_replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1)
    }

    /// `None` for a Job or a CronJob.
    fn counts(&self) -> Option<PodCounts> {
        let status = self.status;
        let wanted = self.wanted_replicas();
        let mut counts = match self.object.kind {
            Kind::Deployment | Kind::StatefulSet => {
                PodCounts { wanted, available: status.available_replicas, updated: status.updated_replicas }
            }
            Kind::ReplicaSet => PodCounts { wanted, available: status.available_replicas, updated: wanted },
            Kind::DaemonSet => PodCounts {
                wanted: status.desired_number_scheduled,
                available: status.number_available,
                updated: status.updated_number_scheduled,
            },
            _ => return None,
        };
        if self.spec.update_strategy.is_manual() {
            counts.updated = counts.wanted;
        }
        Some(counts)
    }

    /// Whether it has fewer pods than it wants.
    fn lacks_pods(&self) -> bool {
        let status = self.status;
        match self.object.kind {
            Kind::Job => status.active == 0 && !self.object.conditions.iter().any(Condition::is_true),
            Kind::DaemonSet => {
                status.current_number_scheduled < status.desired_number_scheduled || status.observed_generation == 0
            }
            _ => status.replicas < self.wanted_replicas(),
        }
    }

    /// The message with which the API server refuses its pods, and the condition or event that has that message.
    fn refusal(&self) -> Option<(&'a str, String)> {
        let condition = self.object.condition("ReplicaFailure").filter(|failure| failure.reason() == "FailedCreate");
        if let Some(condition) = condition {
            return Some((condition.message(), condition.to_string()));
        }
        let event = self.facts.event(self.object, &["FailedCreate"])?;
        (event.age < 20 * MINUTE && self.lacks_pods()).then(|| (&*event.message, event.to_string()))
    }
}

fn creation_refused(workload: Workload) -> Option<Finding> {
    let mut creators = creators(workload.facts, workload.object).into_iter();
    let (message, evidence) = creators.find_map(|creator| Workload::new(workload.facts, creator)?.refusal())?;
    let name = |prefix| between(message, prefix, "\"");
    let (reason, fix) = if let Some(quota) = between(message, "exceeded quota: ", ",") {
        let figures = |label| between(message, label, ", ").unwrap_or_default();
        let (requested, used, limited) = (figures("requested: "), figures("used: "), figures("limited: "));
        if used.split(',').all(|amount| amount.ends_with("=0")) {
            (
                format!("one asks for {requested}, and ResourceQuota {quota} allows {limited}"),
                "ask for less, or raise the quota",
            )
        } else {
            (
                format!("ResourceQuota {quota} is used up: {used} of {limited} is taken"),
                "raise the quota, or free some of it; a rollout needs room for its surge",
            )
        }
    } else if let Some(detail) = between(message, "failed quota: ", "\n") {
        (format!("ResourceQuota {detail}"), "give every container those requests and limits")
    } else if let Some(level) = name("violates PodSecurity \"") {
        (
            format!("they violate the Pod Security level {level}"),
            "change the settings that are named, or the namespace's level",
        )
    } else if let Some(webhook) = name("failed calling webhook \"") {
        let why = match (name("no endpoints available for service \""), name(": service \"")) {
            (Some(service), _) => format!("its Service {service} has no ready pod"),
            (_, Some(service)) if message.contains("not found") => format!("its Service {service} does not exist"),
            _ => innermost_error(message).into(),
        };
        (
            format!("the admission webhook {webhook} fails closed, and does not answer: {why}"),
            "repair the webhook's Service and pods, or delete its configuration if the webhook has been retired",
        )
    } else if let Some(webhook) = name("admission webhook \"") {
        (format!("the admission webhook {webhook} denies them"), "change the template as the webhook asks")
    } else if let Some(account) = name("serviceaccount \"") {
        (format!("ServiceAccount {account} does not exist"), "create it, or correct serviceAccountName")
    } else {
        (
            between(message, "forbidden: ", "\n").unwrap_or(innermost_error(message)).into(),
            "create what is lacking, or change the template as the message asks",
        )
    };
    Some(
        Finding::new(Cause::CreationRefused, format!("{} cannot create pods: {reason}", workload.name()))
            .with_evidence(evidence)
            .fix(fix),
    )
}

fn paused(workload: Workload) -> Option<Finding> {
    let PodCounts { wanted, updated, .. } = workload.counts().filter(|_| workload.spec.paused)?;
    let namespace = workload.object.namespace();
    let name = workload.object.name();
    (updated < wanted).then(|| {
        Finding::new(Cause::RolloutPaused, format!("the rollout of {} is paused", workload.name()))
            .with_evidence(format!("{updated} of {wanted} pods have the latest template"))
            .fix(format!("kubectl -n {namespace} rollout resume deployment/{name}"))
    })
}

/// A StatefulSet waits for a broken pod to be ready, even once its template has been fixed.
fn held_by_old_pod(workload: Workload) -> Option<Finding> {
    let Workload { facts, object, spec, status, .. } = workload;
    let is_ordered =
        object.kind == Kind::StatefulSet && spec.pod_management_policy == PodManagementPolicy::OrderedReady;
    if !is_ordered || spec.update_strategy.is_manual() {
        return None;
    }
    let latest = status.update_revision.as_deref();
    let is_outdated = |pod: &Object| pod.is_readable() && pod.label("controller-revision-hash") != latest;
    let pod = pods(facts, object)
        .into_iter()
        .find(|pod| is_outdated(pod) && !pod.is_deleting() && !Pod::new(facts, pod).is_ready())?;
    let summary = format!(
        "the rollout of {} waits for pod {}, which is not ready and has an older template",
        workload.name(),
        pod.name()
    );
    let finding = Finding::new(Cause::RolloutHeld, summary)
        .with_evidence(format!("the latest revision is {}", latest.unwrap_or_default()));
    let finding =
        finding.fix(format!("if the template is fixed: kubectl -n {} delete pod {}", pod.namespace(), pod.name()));
    Some(finding.about(object))
}

fn job_failed(workload: Workload) -> Option<Finding> {
    let job = creators(workload.facts, workload.object).pop().filter(|job| job.kind == Kind::Job)?;
    let failure = job.true_condition("Failed").or(job.true_condition("FailureTarget"))?;
    let deadline = Workload::new(workload.facts, job)?.spec.active_deadline_seconds;
    Some(match failure.reason() {
        "DeadlineExceeded" => Finding::new(
            Cause::Deadline,
            format!("Job {} was stopped at its activeDeadlineSeconds of {deadline}", job.name()),
        )
        .with_evidence(failure)
        .fix("raise activeDeadlineSeconds, or find out why the work takes longer"),
        _ => gone_pods::last_death(workload.facts, job).map(|finding| finding.with_evidence(failure)).unwrap_or_else(
            || {
                Finding::new(
                    Cause::JobFailed,
                    format!("Job {} has failed: {}", job.name(), failure.reason_and_message()),
                )
                .fix(gone_pods::RUN_AGAIN)
                .weight(Weight::Symptom)
            },
        ),
    })
}

fn missed_schedule(workload: Workload) -> Option<Finding> {
    let Workload { facts, object, .. } = workload;
    let reasons = [
        "FailedCreate",
        "TooManyMissedTimes",
        "MissSchedule",
        "UnknownTimeZone",
        "UnparseableSchedule",
        "JobAlreadyActive",
    ];
    let event = facts.event(object, &reasons).filter(|_| object.kind == Kind::CronJob)?;
    let success = facts.event(object, &["SuccessfulCreate", "SawCompletedJob"]);
    if success.is_some_and(|success| success.last_seen >= event.last_seen) {
        return None;
    }
    let job = creators(facts, object).pop().filter(|_| event.reason == "JobAlreadyActive");
    let finding = match job {
        // Whatever is wrong with that Job's pod comes first.
        Some(job) => {
            let age = duration_text(facts.age(job.metadata.creation_timestamp));
            let summary = format!(
                "{} skips its runs: Job {} is still active after {age}, and concurrencyPolicy is Forbid",
                workload.name(),
                job.name()
            );
            let containers = pods(facts, object).into_iter().flat_map(|pod| Pod::new(facts, pod).containers());
            let activity = containers.filter(Container::is_running).flat_map(|container| {
                let command =
                    container.command_line().map(|command| format!("{container} runs: {}", log_line::cut(&command)));
                log_line::latest(container.log()).into_iter().chain(command)
            });
            Finding::new(Cause::ScheduleMissed, summary)
                .with_evidence_from(activity.take(4))
                .fix("find out why that Job takes so long, give it activeDeadlineSeconds, or run it less often")
                .weight(Weight::Symptom)
        }
        None => {
            Finding::new(Cause::ScheduleMissed, format!("{} did not start its Job: {}", workload.name(), event.message))
                .fix("check its schedule, startingDeadlineSeconds and concurrencyPolicy")
                .weight(Weight::Likely)
        }
    };
    Some(finding.with_evidence(event))
}

fn short_of_pods(workload: Workload) -> Option<Finding> {
    let Workload { facts, object, spec, status, has_pod_in_transit } = workload;
    let PodCounts { wanted, available, updated } = workload.counts()?;
    let is_unseen = status.observed_generation < object.metadata.generation;
    if !is_unseen && available >= wanted && updated >= wanted {
        return None;
    }
    let figures = format!("{} has {available} of {wanted} pods available, and {updated} updated", workload.name());
    let changes = object.metadata.managed_fields.iter().map(|entry| entry.time);
    let unchanged_for =
        changes.chain([object.metadata.creation_timestamp]).map(|time| facts.age(time)).min().unwrap_or(0);
    let progress = object.condition("Progressing");
    // A pod's own time to start counts from when it runs, which may be well after the change.
    let time_to_settle = if has_pod_in_transit { 5 * MINUTE } else { SETTLING_TIME };
    Some(if progress.is_some_and(|progress| progress.reason() == "ProgressDeadlineExceeded") {
        Finding::new(Cause::Unknown, format!("the rollout of {} has passed its progress deadline", workload.name()))
            .with_evidence(figures)
            .fix(format!("go back with: kubectl -n {} rollout undo deployment/{}", object.namespace(), object.name()))
            .weight(Weight::Symptom)
    } else if unchanged_for < time_to_settle + spec.min_ready_seconds.min(HOUR) {
        Finding::new(Cause::Starting, format!("{} is rolling out, and nothing has failed", workload.name()))
            .with_evidence(figures)
            .fix("wait")
            .weight(Weight::Transient)
    } else if is_unseen {
        Finding::new(
            Cause::ControllerIdle,
            format!("the controller has not seen the latest change to {}", workload.name()),
        )
        .with_evidence(format!(
            "its generation is {}, and its status is of {}",
            object.metadata.generation, status.observed_generation
        ))
        .fix("check that kube-controller-manager runs")
    } else {
        Finding::new(Cause::Unknown, figures)
            .fix(format!("watch it: nodescope -n {} trace {}", object.namespace(), workload.name().to_lowercase()))
            .weight(Weight::Symptom)
    })
}

fn idle(workload: Workload) -> Option<Finding> {
    let selector = &workload.spec.template.spec.node_selector;
    if let Some(key) = placement::misspelt_label(workload.facts, selector).filter(|_| matches_no_node(workload.object))
    {
        let summary =
            format!("{} has no pods: no node matches its nodeSelector {}", workload.name(), key_values(selector));
        let finding =
            Finding::new(Cause::Placement, summary).with_evidence_from(placement::node_labels(workload.facts, key));
        return Some(finding.fix("correct the selector").weight(Weight::Likely));
    }
    let state = match workload.counts().map(|counts| counts.wanted) {
        _ if workload.spec.suspend => "is suspended",
        Some(0) if workload.object.kind == Kind::DaemonSet => {
            "matches no node, by its nodeSelector, affinity and tolerations"
        }
        Some(0) => "is scaled to zero",
        _ => return None,
    };
    Some(Finding::note(format!("{} {state}", workload.name())))
}
