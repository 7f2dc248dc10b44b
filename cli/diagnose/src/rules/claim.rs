//! PersistentVolumeClaims that have no volume.

use super::volume_match;
use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight},
    object::{ClaimFields, ClaimPhase, Kind, KindFields, Object},
    text::{innermost_error, near_misses, short_list},
    time::SETTLING_TIME,
};

/// The first of a pod's claims that keeps it from starting.
pub fn for_pod(pod: Pod) -> Option<Finding> {
    let namespace = pod.object.namespace();
    pod.claim_names().find_map(|name| match pod.facts.get(Kind::PersistentVolumeClaim, namespace, &name) {
        None => pod.facts.is_listed(Kind::PersistentVolumeClaim).then(|| {
            Finding::new(Cause::ClaimUnbound, format!("the pod's PersistentVolumeClaim {name} does not exist"))
                .with_evidence_from(
                    Some(near_misses(&name, pod.facts.all(Kind::PersistentVolumeClaim, namespace).map(Object::name)))
                        .filter(|near| !near.is_empty())
                        .map(|near| format!("there is {}", short_list(near))),
                )
                .fix(format!("create it in namespace {namespace}, or correct the name"))
        }),
        Some(claim) if claim.is_deleting() => Some(
            Finding::new(Cause::ClaimUnbound, format!("the pod's PersistentVolumeClaim {name} is being deleted"))
                .fix("let it go, then create it again"),
        ),
        Some(claim) => judge(pod.facts, claim).filter(Finding::is_fault),
    })
}

/// For a pod that no node has a volume for, what is wrong with the nearest one.
pub fn misfit_for_pod(pod: Pod) -> Option<String> {
    pod.claim_names().find_map(|name| {
        let claim = pod.facts.get(Kind::PersistentVolumeClaim, pod.object.namespace(), &name)?;
        let KindFields::Claim(ClaimFields { spec, status }) = &claim.fields else { return None };
        volume_match::nearest_misfit(pod.facts, claim, spec).filter(|_| status.phase == ClaimPhase::Pending)
    })
}

pub fn judge(facts: &Facts, claim: &Object) -> Option<Finding> {
    let KindFields::Claim(ClaimFields { spec, status }) = &claim.fields else { return None };
    let name = claim.name();
    let class = &*spec.storage_class_name;
    let event = facts.event(claim, &["ProvisioningFailed", "FailedBinding", "VolumeMismatch"]);
    let event = event.or(facts.event(claim, &["ExternalProvisioning", "WaitForFirstConsumer", "WaitForPodScheduled"]));
    let message = event.map_or("", |event| &event.message);
    let classes: Vec<_> = facts.all(Kind::StorageClass, "").map(Object::name).collect();
    let is_class_missing = facts.is_listed(Kind::StorageClass) && !class.is_empty() && !classes.contains(&class)
        || message.starts_with("storageclass.") && message.ends_with("not found");
    let unbound = |reason: String| {
        Finding::new(Cause::ClaimUnbound, format!("PersistentVolumeClaim {name} is not bound: {reason}"))
    };
    // A class that has a provisioner at work needs no volume to be there.
    let reason = event.map_or("", |event| &event.reason);
    let is_static = is_class_missing
        || class.is_empty()
        || !spec.volume_name.is_empty()
        || spec.selector.is_some()
        || message.contains("no-provisioner")
        || message.contains("no volume plugin");
    let misfit = volume_match::nearest_misfit(facts, claim, spec);
    let finding = match (status.phase, reason) {
        (ClaimPhase::Bound, _) => return None,
        (ClaimPhase::Lost, _) => {
            unbound(format!("its volume {} is gone", spec.volume_name)).fix("restore the volume, or replace the claim")
        }
        // The free volume may have nothing to do with it.
        _ if is_class_missing && misfit.is_some() => {
            unbound(format!("its StorageClass {class} does not exist, and {}", misfit.unwrap_or_default()))
                .fix("if that volume is meant for it, make the two agree; otherwise create the class, or name another")
        }
        _ if is_static && misfit.as_ref().is_some_and(|misfit| misfit.contains("is Released")) => {
            unbound(misfit.unwrap_or_default())
                .fix("to give the claim that volume and its data, remove the volume's spec.claimRef")
        }
        _ if is_static && misfit.is_some() => {
            unbound(misfit.unwrap_or_default()).fix("make the claim and the volume agree, or create another volume")
        }
        _ if is_class_missing => unbound(format!("its StorageClass {class} does not exist"))
            .with_evidence_from((!classes.is_empty()).then(|| format!("the cluster has: {}", short_list(&classes))))
            .fix("create the class, or create the claim again with another"),
        (_, "WaitForFirstConsumer" | "WaitForPodScheduled") => {
            let text = format!("PersistentVolumeClaim {name} gets its volume once a pod that uses it is scheduled");
            return Some(Finding::note(text));
        }
        (_, "ProvisioningFailed" | "VolumeMismatch") => {
            unbound(innermost_error(message).into()).fix("correct the claim, or see the provisioner's log")
        }
        _ if class.is_empty() => unbound("it has no StorageClass, and no volume matches it".into())
            .fix("name a class, make one the default, or create a volume"),
        _ => {
            let is_new = facts.age(claim.metadata.creation_timestamp) < SETTLING_TIME;
            unbound(format!("the provisioner of {class} has not made its volume"))
                .fix("check that the class's CSI controller runs")
                .weight(if is_new { Weight::Transient } else { Weight::Certain })
        }
    };
    Some(finding.with_evidence_from(event))
}
