//! Why none of the cluster's PersistentVolumes fits a claim.

use crate::{
    facts::Facts,
    object::{ClaimSpec, Kind, KindFields, Object, PersistentVolumeSpec, selects},
    text::{key_values, quantity},
};

/// Each way in which the volume does not fit, as in "holds 1Gi, and the claim asks for 5Gi".
fn misfits(claim: &Object, wanted: &ClaimSpec, volume: &Object, offered: &PersistentVolumeSpec) -> Vec<String> {
    let mut found = Vec::new();
    let holder = offered.claim_ref.as_ref();
    if volume.phase.as_deref() == Some("Released") {
        found.push("is Released, and keeps the claimRef of a deleted claim".into());
    } else if let Some(other) = holder.filter(|it| (&*it.namespace, &*it.name) != (claim.namespace(), claim.name())) {
        found.push(format!("is taken by claim {}/{}", other.namespace, other.name));
    }
    if offered.storage_class_name != wanted.storage_class_name {
        found.push(format!("has the class {:?}, not {:?}", offered.storage_class_name, wanted.storage_class_name));
    }
    let sizes = offered.capacity.get("storage").zip(wanted.resources.requests.get("storage"));
    if let Some((has, needs)) = sizes.filter(|(has, needs)| quantity(has) < quantity(needs)) {
        found.push(format!("holds {has}, and the claim asks for {needs}"));
    }
    if let Some(mode) = wanted.access_modes.iter().find(|mode| !offered.access_modes.contains(mode)) {
        found.push(format!("has the access mode {}, not {mode}", offered.access_modes.join(",")));
    }
    if offered.volume_mode != wanted.volume_mode {
        found.push(format!("has the volumeMode {}, not {}", offered.volume_mode, wanted.volume_mode));
    }
    if wanted.selector.as_ref().is_some_and(|selector| !selects(selector, &volume.metadata.labels)) {
        found.push(format!(
            "does not match the claim's selector, with the labels {:?}",
            key_values(&volume.metadata.labels)
        ));
    }
    found
}

/// What is wrong with the volume that the claim names, or with the one that nearly fits.
pub fn nearest_misfit(facts: &Facts, claim: &Object, wanted: &ClaimSpec) -> Option<String> {
    let name = &*wanted.volume_name;
    if !name.is_empty() && facts.lacks(Kind::PersistentVolume, "", name) {
        return Some(format!("the PersistentVolume {name} that it names does not exist"));
    }
    let compare = |volume: &Object| {
        let KindFields::PersistentVolume(fields) = &volume.fields else { return None };
        let is_free = fields.spec.claim_ref.is_none();
        let is_of_class = fields.spec.storage_class_name == wanted.storage_class_name;
        Some((volume.name().to_owned(), misfits(claim, wanted, volume, &fields.spec), is_of_class, is_free))
    };
    let volumes = facts.all(Kind::PersistentVolume, "").filter(|volume| name.is_empty() || volume.name() == name);
    let (volume, misfits, is_of_class, _) = volumes
        .filter_map(compare)
        .min_by_key(|(_, misfits, is_of_class, is_free)| (misfits.len(), !is_of_class, !is_free))?;
    let is_meant = !name.is_empty() || misfits.len() == 1 || is_of_class && misfits.len() == 2;
    (is_meant && !misfits.is_empty()).then(|| format!("PersistentVolume {volume} {}", misfits.join("; it ")))
}
