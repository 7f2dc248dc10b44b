//! What the latest rollout of a Deployment has changed.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{line_diff, log_line};
use crate::{
    facts::Pod,
    object::{Kind, Object, TemplateContainer, TemplateSpec, TemplateVolume},
    text::short_list,
    time::{HOUR, Seconds, unix_seconds},
};

pub struct Rollout<'a> {
    pub deployment: &'a Object,
    pub at: Seconds,
    /// As in "the image of app from web:1 to web:2". It is not empty.
    pub changes: Vec<String>,
}

fn command_change(pod: Pod, old: &TemplateContainer, new: &TemplateContainer) -> Option<String> {
    let [before, _] = last_two_sets(pod).filter(|_| (&old.command, &old.args) != (&new.command, &new.args))?;
    // Each template knows its own variables, and the pod also its Secrets.
    let masker = pod.object.masker.with_values_of(&before.masker);
    let masked =
        |container: &TemplateContainer| masker.arguments(&[&*container.command, &container.args].concat()).join("\n");
    let diff = line_diff::of_texts(&masked(old), &masked(new));
    Some(format!("the command{}", diff.map(|diff| format!(", in which {diff}")).unwrap_or_default()))
}

fn container_changes(pod: Pod, old: &TemplateContainer, new: &TemplateContainer) -> Vec<String> {
    let variables = |of: &TemplateContainer, not_in: &TemplateContainer| {
        BTreeSet::from_iter(of.env.iter().filter(|it| !not_in.env.contains(it)).map(|it| it.name.clone()))
    };
    let (before, after) = (variables(old, new), variables(new, old));
    let declared =
        Vec::from_iter(pod.containers().filter(|it| it.name == new.name).flat_map(|it| it.declared_variables()));
    let present_value = |name: &String| {
        let variable =
            declared.iter().rfind(|it| it.name == *name).filter(|it| it.source.is_none() && !it.is_credential());
        variable
            .and_then(|it| it.value)
            .map(|value| format!(" (now {})", log_line::cut(&pod.object.masker.named(name, value))))
            .unwrap_or_default()
    };
    let describe = |name: &String| match (before.contains(name), after.contains(name)) {
        (true, true) => format!("variable {name}{}", present_value(name)),
        (true, false) => format!("variable {name} (removed)"),
        (false, _) => format!("variable {name} (added)"),
    };
    let probes = |it: &TemplateContainer| [it.startup_probe, it.readiness_probe, it.liveness_probe];
    let others = [
        ("envFrom", old.env_from != new.env_from),
        ("the mounts", old.volume_mounts != new.volume_mounts),
        ("the resources", old.resources != new.resources),
        ("the securityContext", old.security_context != new.security_context),
        ("the probes", probes(old) != probes(new)),
    ];
    let image = (old.image != new.image).then(|| format!("the image from {} to {}", old.image, new.image));
    let others = others.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.into());
    image
        .into_iter()
        .chain(command_change(pod, old, new))
        .chain(before.union(&after).map(describe))
        .chain(others)
        .collect()
}

/// As in "ConfigMap web".
fn source_of(volume: &TemplateVolume) -> Option<String> {
    let sources =
        [("ConfigMap", &volume.config_map), ("Secret", &volume.secret), ("claim", &volume.persistent_volume_claim)];
    sources.iter().find(|(_, source)| !source.name.is_empty()).map(|(kind, source)| format!("{kind} {}", source.name))
}

fn volume_changes(pod: Pod, old: &[TemplateVolume], new: &[TemplateVolume]) -> Vec<String> {
    let describe = |volume: &TemplateVolume| {
        let name = &volume.name;
        let Some(before) = old.iter().find(|it| it.name == *name) else { return format!("volume {name} (added)") };
        match source_of(before).zip(source_of(volume)).filter(|(from, to)| from != to) {
            Some((from, to)) => {
                let data = |volume: &TemplateVolume| {
                    Some(
                        &pod.facts
                            .get(Kind::ConfigMap, pod.object.namespace(), &volume.config_map.name)?
                            .as_config_map()?
                            .data,
                    )
                };
                let diff = data(before)
                    .zip(data(volume))
                    .and_then(|(old, new)| line_diff::of_data(old, new, &pod.object.masker));
                format!(
                    "volume {name} from {from} to {to}{}",
                    diff.map(|diff| format!(", in which {diff}")).unwrap_or_default()
                )
            }
            None => format!("volume {name}"),
        }
    };
    let removed = old.iter().filter(|volume| new.iter().all(|it| it.name != volume.name));
    let changed = new.iter().filter(|volume| !old.contains(volume)).map(describe);
    changed.chain(removed.map(|volume| format!("volume {} (removed)", volume.name))).collect()
}

fn changes(pod: Pod, old: &TemplateSpec, new: &TemplateSpec) -> Vec<String> {
    let mut found = Vec::new();
    for container in new.init_containers.iter().chain(&new.containers) {
        match old.init_containers.iter().chain(&old.containers).find(|it| it.name == container.name) {
            Some(before) => found.extend(container_changes(pod, before, container)),
            None => found.push(format!("container {} (added)", container.name)),
        }
    }
    found.extend(volume_changes(pod, &old.volumes, &new.volumes));
    let others = [
        ("the pod's securityContext", old.security_context != new.security_context),
        ("the ServiceAccount", old.service_account_name != new.service_account_name),
        ("the nodeSelector", old.node_selector != new.node_selector),
    ];
    found.extend(others.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.into()));
    found
}

/// The ReplicaSet before the pod's own, and that one. `None` unless its own is its Deployment's latest.
fn last_two_sets(pod: Pod<'_>) -> Option<[&Object; 2]> {
    let own = pod.facts.controller(pod.object).filter(|it| it.kind == Kind::ReplicaSet)?;
    let mut sets =
        Vec::from_iter(pod.facts.owned_by(pod.facts.controller(own)?).filter(|it| it.kind == Kind::ReplicaSet));
    sets.sort_by_key(|set| set.metadata.annotations.revision.parse::<u64>().ok());
    sets.last_chunk().copied().filter(|[_, latest]| latest.uid() == own.uid())
}

fn template(set: &Object) -> Option<&TemplateSpec> {
    Some(&set.as_workload()?.spec.template.spec)
}

/// The ConfigMaps that a rollout of the last hour took out of the pod's volumes, to compare with those it has now.
pub fn replaced_config_maps(pod: Pod<'_>) -> Vec<&str> {
    let is_recent = |[_, latest]: &[&Object; 2]| pod.facts.age(latest.metadata.creation_timestamp) < HOUR;
    let Some([Some(old), Some(new)]) = last_two_sets(pod).filter(is_recent).map(|sets| sets.map(template)) else {
        return Vec::new();
    };
    let replaced = old.volumes.iter().filter(|volume| !new.volumes.contains(volume));
    replaced.map(|volume| &*volume.config_map.name).filter(|name| !name.is_empty()).collect()
}

impl<'a> Rollout<'a> {
    /// `None` unless the pod is of its Deployment's latest template, and that differs from the one before.
    pub fn of(pod: Pod<'a>) -> Option<Self> {
        let [before, latest] = last_two_sets(pod)?;
        let changes = changes(pod, template(before)?, template(latest)?);
        let at = unix_seconds(latest.metadata.creation_timestamp)?;
        (!changes.is_empty()).then_some(Self { deployment: pod.facts.controller(latest)?, at, changes })
    }

    pub fn describe(&self) -> String {
        format!("a rollout of {} changed {}", self.deployment.kind_and_name(), short_list(&self.changes))
    }

    pub fn undo(&self) -> String {
        format!("kubectl -n {} rollout undo deployment/{}", self.deployment.namespace(), self.deployment.name())
    }

    /// Whether its strategy is meant to stop the old pods first.
    pub fn recreates(&self) -> bool {
        self.deployment.as_workload().is_some_and(|it| it.spec.strategy.name == "Recreate")
    }

    /// The setting by which no old pod has stayed, as evidence.
    pub fn why_none_is_left(&self) -> Option<String> {
        let workload = self.deployment.as_workload().filter(|it| it.status.available_replicas == 0)?;
        let setting = match &workload.spec.strategy.rolling_update.max_unavailable {
            _ if self.recreates() => "Recreate".into(),
            Some(IntOrString::String(share)) if share == "100%" => "maxUnavailable 100%".into(),
            Some(IntOrString::Int(most)) if i64::from(*most) >= workload.spec.replicas? => {
                format!("maxUnavailable {most}")
            }
            _ => return None,
        };
        Some(format!("its strategy, {setting}, took every old pod down first"))
    }
}
