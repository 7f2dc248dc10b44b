//! What the latest rollout of a Deployment has changed.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{
    facts::Pod,
    object::{Kind, Object, TemplateContainer, TemplateSpec, TemplateVolume},
    text::short_list,
    time::{Seconds, unix_seconds},
};

pub struct Rollout<'a> {
    pub deployment: &'a Object,
    pub at: Seconds,
    /// As in "the image of app from web:1 to web:2". It is not empty.
    pub changes: Vec<String>,
}

fn container_changes(old: &TemplateContainer, new: &TemplateContainer) -> Vec<String> {
    let variables = |of: &TemplateContainer, not_in: &TemplateContainer| {
        BTreeSet::from_iter(of.env.iter().filter(|it| !not_in.env.contains(it)).map(|it| it.name.clone()))
    };
    let (before, after) = (variables(old, new), variables(new, old));
    let describe = |name: &String| match (before.contains(name), after.contains(name)) {
        (true, true) => format!("variable {name}"),
        (true, false) => format!("variable {name} (removed)"),
        (false, _) => format!("variable {name} (added)"),
    };
    let probes = |it: &TemplateContainer| [it.startup_probe, it.readiness_probe, it.liveness_probe];
    let others = [
        ("the command", (old.command, old.args) != (new.command, new.args)),
        ("envFrom", old.env_from != new.env_from),
        ("the mounts", old.volume_mounts != new.volume_mounts),
        ("the resources", old.resources != new.resources),
        ("the securityContext", old.security_context != new.security_context),
        ("the probes", probes(old) != probes(new)),
    ];
    let image = (old.image != new.image).then(|| format!("the image from {} to {}", old.image, new.image));
    let others = others.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.into());
    image.into_iter().chain(before.union(&after).map(describe)).chain(others).collect()
}

/// As in "ConfigMap web".
fn source_of(volume: &TemplateVolume) -> Option<String> {
    let sources =
        [("ConfigMap", &volume.config_map), ("Secret", &volume.secret), ("claim", &volume.persistent_volume_claim)];
    sources.iter().find(|(_, source)| !source.name.is_empty()).map(|(kind, source)| format!("{kind} {}", source.name))
}

fn volume_changes(old: &[TemplateVolume], new: &[TemplateVolume]) -> Vec<String> {
    let describe = |volume: &TemplateVolume| {
        let name = &volume.name;
        let Some(before) = old.iter().find(|it| it.name == *name) else { return format!("volume {name} (added)") };
        match source_of(before).zip(source_of(volume)).filter(|(from, to)| from != to) {
            Some((from, to)) => format!("volume {name} from {from} to {to}"),
            None => format!("volume {name}"),
        }
    };
    let removed = old.iter().filter(|volume| new.iter().all(|it| it.name != volume.name));
    let changed = new.iter().filter(|volume| !old.contains(volume)).map(describe);
    changed.chain(removed.map(|volume| format!("volume {} (removed)", volume.name))).collect()
}

fn changes(old: &TemplateSpec, new: &TemplateSpec) -> Vec<String> {
    let mut found = Vec::new();
    for container in new.init_containers.iter().chain(&new.containers) {
        match old.init_containers.iter().chain(&old.containers).find(|it| it.name == container.name) {
            Some(before) => found.extend(container_changes(before, container)),
            None => found.push(format!("container {} (added)", container.name)),
        }
    }
    found.extend(volume_changes(&old.volumes, &new.volumes));
    let others = [
        ("the pod's securityContext", old.security_context != new.security_context),
        ("the ServiceAccount", old.service_account_name != new.service_account_name),
        ("the nodeSelector", old.node_selector != new.node_selector),
    ];
    found.extend(others.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.into()));
    found
}

impl<'a> Rollout<'a> {
    /// `None` unless the pod is of its Deployment's latest template, and that differs from the one before.
    pub fn of(pod: Pod<'a>) -> Option<Self> {
        let own = pod.facts.controller(pod.object).filter(|it| it.kind == Kind::ReplicaSet)?;
        let deployment = pod.facts.controller(own)?;
        let mut sets = Vec::from_iter(pod.facts.owned_by(deployment).filter(|it| it.kind == Kind::ReplicaSet));
        sets.sort_by_key(|set| set.metadata.annotations.revision.parse::<u64>().ok());
        let [.., before, latest] = sets[..] else { return None };
        let changes = changes(&before.as_workload()?.spec.template.spec, &latest.as_workload()?.spec.template.spec);
        let at = unix_seconds(latest.metadata.creation_timestamp)?;
        (latest.uid() == own.uid() && !changes.is_empty()).then_some(Self { deployment, at, changes })
    }

    pub fn describe(&self) -> String {
        format!("a rollout of {} changed {}", self.deployment.kind_and_name(), short_list(&self.changes))
    }

    pub fn undo(&self) -> String {
        format!("kubectl -n {} rollout undo deployment/{}", self.deployment.namespace(), self.deployment.name())
    }

    /// The setting by which no old pod has stayed, as evidence.
    pub fn why_none_is_left(&self) -> Option<String> {
        let workload = self.deployment.as_workload().filter(|it| it.status.available_replicas == 0)?;
        let setting = match &workload.spec.strategy.rolling_update.max_unavailable {
            _ if workload.spec.strategy.name == "Recreate" => "Recreate".into(),
            Some(IntOrString::String(share)) if share == "100%" => "maxUnavailable 100%".into(),
            Some(IntOrString::Int(most)) if i64::from(*most) >= workload.spec.replicas? => {
                format!("maxUnavailable {most}")
            }
            _ => return None,
        };
        Some(format!("its strategy, {setting}, took every old pod down first"))
    }
}
