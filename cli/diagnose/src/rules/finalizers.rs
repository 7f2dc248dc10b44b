//! What holds an object that is being deleted. A finalizer that only waits for other objects leads on to those.

use nodescope_proto::quote::command_line;

use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight},
    object::{Kind, KindFields, Object, OwnerReference, finalizer},
    text::{between, short_list},
    time::duration_text,
};

/// Owners can form a circle.
const MAX_DEPTH: usize = 6;
/// How many of the objects that one finalizer waits for are looked into.
const MAX_FOLLOWED: usize = 20;

/// The rules for pods. They are passed in because they use this module in turn, for a pod's own finalizers.
pub type JudgePod = fn(Pod) -> Vec<Finding>;

fn finalizers(object: &Object) -> impl Iterator<Item = &str> {
    let of_namespace = match &object.fields {
        KindFields::Namespace(namespace) => &namespace.spec.finalizers[..],
        _ => &[],
    };
    of_namespace.iter().chain(&object.metadata.finalizers).map(String::as_str)
}

pub fn judge(facts: &Facts, object: &Object, judge_pod: JudgePod) -> Vec<Finding> {
    let mut findings = blockers(facts, object, judge_pod);
    if findings.is_empty() {
        let finding =
            Finding::new(Cause::Stopping, format!("{} is being deleted, and nothing holds it", object.identity()));
        findings.push(finding.fix("wait").weight(Weight::Transient));
    }
    findings
}

/// What keeps the object from going, the likeliest cause first.
pub fn blockers(facts: &Facts, object: &Object, judge_pod: JudgePod) -> Vec<Finding> {
    let mut findings = follow(facts, object, judge_pod, &mut Vec::new());
    findings.sort_by_key(|finding| finding.weight);
    findings
}

/// `waiting` has the UIDs of the objects that wait for this one.
fn follow(facts: &Facts, object: &Object, judge_pod: JudgePod, waiting: &mut Vec<String>) -> Vec<Finding> {
    if waiting.len() > MAX_DEPTH || waiting.iter().any(|uid| uid == object.uid()) {
        return Vec::new();
    }
    waiting.push(object.uid().into());
    let since = format!(
        "{} was deleted {} ago",
        object.identity(),
        duration_text(facts.age(object.metadata.deletion_timestamp))
    );
    let mut findings = Vec::new();
    for finalizer in finalizers(object) {
        let awaited = awaited(facts, object, finalizer);
        let mut deeper = Vec::new();
        // An awaited object that is not being deleted is itself the cause. For any other, what holds that one is.
        for other in awaited.iter().filter(|other| other.is_deleting()).take(MAX_FOLLOWED) {
            let inner = if other.kind == Kind::Pod && finalizers(other).next().is_none() {
                judge_pod(Pod::new(facts, other)).into_iter().take(1).collect()
            } else {
                follow(facts, other, judge_pod, waiting)
            };
            let link = format!("{} waits for {}", object.identity(), other.identity());
            deeper.extend(inner.into_iter().map(|finding| finding.reached_through(other, &link)));
        }
        let own = api_down(object, finalizer).or_else(|| {
            let is_explained = !deeper.is_empty() && awaited.iter().all(|other| other.is_deleting());
            (!is_explained).then(|| explain(object, finalizer, &awaited))
        });
        findings.extend(own.map(|finding| finding.with_evidence(&since)).into_iter().chain(deeper));
    }
    waiting.pop();
    findings
}

/// The objects that a finalizer of Kubernetes itself waits for.
fn awaited<'a>(facts: &'a Facts, object: &'a Object, finalizer: &str) -> Vec<&'a Object> {
    match finalizer {
        finalizer::NAMESPACE_CONTENT => facts.everything().filter(|other| other.namespace() == object.name()).collect(),
        finalizer::FOREGROUND_DELETION => {
            let blocks = |owner: &OwnerReference| owner.uid == object.uid() && owner.block_owner_deletion;
            facts.owned_by(object).filter(|child| child.metadata.owner_references.iter().any(blocks)).collect()
        }
        finalizer::CLAIM_PROTECTION => {
            let uses = |pod: &Pod| pod.is_scheduled() && pod.claim_names().any(|name| name == object.name());
            let pods = facts.all(Kind::Pod, object.namespace()).map(|pod| Pod::new(facts, pod));
            pods.filter(uses).map(|pod| pod.object).collect()
        }
        finalizer::VOLUME_PROTECTION => {
            let claim = object.bound_claim();
            Vec::from_iter(
                claim.and_then(|claim| facts.get(Kind::PersistentVolumeClaim, &claim.namespace, &claim.name)),
            )
        }
        finalizer::CUSTOM_RESOURCE_CLEANUP => {
            let Some(defined) = object.defined_kind() else { return Vec::new() };
            let is_instance = |other: &&Object| other.group() == defined.group && other.kind_name == defined.names.kind;
            facts.everything().filter(is_instance).collect()
        }
        _ => Vec::new(),
    }
}

/// A namespace cannot be emptied while some API cannot say what it has there.
fn api_down(object: &Object, finalizer: &str) -> Option<Finding> {
    let failure = object.true_condition("NamespaceDeletionDiscoveryFailure")?;
    let api = between(failure.message(), "server APIs: ", ": ").unwrap_or("an aggregated API");
    let summary = format!("namespace {} cannot be emptied, because the API {api} does not answer", object.name());
    (finalizer == finalizer::NAMESPACE_CONTENT).then(|| {
        Finding::new(Cause::ApiDown, summary)
            .with_evidence(failure)
            .fix("repair or delete its APIService; see: kubectl get apiservices")
    })
}

/// Who set a finalizer, by the object's managed fields.
fn setter<'a>(object: &'a Object, finalizer: &str) -> Option<&'a str> {
    let key = format!("v:\"{finalizer}\"");
    let mut managers = object.metadata.managed_fields.iter();
    managers.find(|entry| entry.fields_v1.metadata.finalizers.contains_key(&key))?.manager.as_deref()
}

fn explain(object: &Object, finalizer: &str, awaited: &[&Object]) -> Finding {
    let identity = object.identity();
    let others = short_list(awaited.iter().map(|other| other.identity()));
    if finalizer == finalizer::NAMESPACE_CONTENT {
        let content = if others.is_empty() { "its content" } else { &others };
        return Finding::new(
            Cause::ObjectRemains,
            format!("namespace {} waits for {content} to be deleted", object.name()),
        )
        .with_evidence_from(object.conditions.iter().filter(|condition| condition.is_true()))
        .fix("wait; if it stays, see what refuses the deletions, such as an admission webhook")
        .weight(Weight::Likely);
    }
    if !awaited.is_empty() {
        return Finding::new(Cause::ObjectRemains, format!("{identity} cannot be deleted while {others} exists"))
            .with_evidence(format!("the finalizer {finalizer} waits for that"))
            .fix("delete that first; the finalizer then goes by itself");
    }
    let flag = if object.namespace().is_empty() { String::new() } else { format!(" -n {}", object.namespace()) };
    let kind = format!("{}.{}", object.kind_name.to_lowercase(), object.group());
    let name = command_line(&[format!("{}/{}", kind.trim_end_matches('.'), object.name())]);
    Finding::new(Cause::Finalizer, format!("the deletion of {identity} is held by the finalizer {finalizer}"))
        .with_evidence_from(setter(object, finalizer).map(|manager| format!("it was set by {manager}")))
        .fix(format!(
            "repair the controller that owns it; to go without its clean-up, remove it with: kubectl{flag} edit {name}"
        ))
}
