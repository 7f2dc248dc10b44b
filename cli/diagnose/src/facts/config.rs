//! Where a container's variables and files come from.

use std::{fmt, path::Path};

use nodescope_proto::v1::{ContainerSetup, PathEvidence, PathRole, ValueFlaw};

use super::pod::Container;
use crate::{
    object::{ConfigReference, Kind, Object, Volume, VolumeMount},
    text::contains_any,
    time::{Seconds, unix_seconds},
};

/// A ConfigMap or a Secret, as one container refers to it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub container: Container<'a>,
    pub kind: Kind,
    pub reference: &'a ConfigReference,
}

/// A variable that the pod's spec asks for.
pub struct Declared<'a> {
    pub name: String,
    /// With the key. `None` if the value stands in the spec.
    pub source: Option<(Source<'a>, &'a str)>,
    /// `None` for a Secret's, or one that was not read.
    pub value: Option<&'a str>,
}

impl<'a> Source<'a> {
    fn either(
        container: Container<'a>,
        config_map: &'a Option<ConfigReference>,
        secret: &'a Option<ConfigReference>,
    ) -> Option<Self> {
        let of =
            |kind, reference: &'a Option<_>| reference.as_ref().map(|reference| Self { container, kind, reference });
        of(Kind::ConfigMap, config_map).or(of(Kind::Secret, secret))
    }

    /// Of a Secret, rules have only the metadata.
    pub fn object(&self) -> Option<&'a Object> {
        self.container.pod.facts.get(self.kind, self.container.pod.object.namespace(), &self.reference.name)
    }

    pub fn is_absent(&self) -> bool {
        self.container.pod.facts.lacks(self.kind, self.container.pod.object.namespace(), &self.reference.name)
    }

    /// `None` if they are not known. Those of a Secret are told by its field managers.
    pub fn keys(&self) -> Option<Vec<&'a str>> {
        let object = self.object()?;
        if let Some(config_map) = object.as_config_map() {
            return Some(config_map.keys().collect());
        }
        let managed = object.metadata.managed_fields.iter().flat_map(|manager| manager.fields_v1.data.keys());
        Some(Vec::from_iter(managed.filter_map(|key| key.strip_prefix("f:")))).filter(|keys| !keys.is_empty())
    }

    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.object()?.as_config_map()?.data.get(key).map(String::as_str)
    }

    /// Empty for a Secret.
    pub fn values(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.object().and_then(Object::as_config_map).into_iter().flat_map(|it| it.data.values()).map(String::as_str)
    }

    /// When whoever last set this key last changed the object.
    pub fn changed_at(&self, key: &str) -> Option<Seconds> {
        let managers = self.object()?.metadata.managed_fields.iter();
        managers
            .filter(|it| it.fields_v1.data.contains_key(&format!("f:{key}")))
            .filter_map(|it| unix_seconds(it.time))
            .max()
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.reference.name)
    }
}

impl Declared<'_> {
    /// As in "key url of ConfigMap web".
    pub fn origin(&self) -> String {
        self.source.map_or("the pod's spec".into(), |(source, key)| format!("key {key} of {source}"))
    }

    pub fn is_credential(&self) -> bool {
        self.is_from_secret() || contains_any(&self.name, &["pass", "token", "key", "secret", "user"])
    }

    pub fn is_from_secret(&self) -> bool {
        self.source.is_some_and(|(source, _)| source.kind == Kind::Secret)
    }
}

impl<'a> Container<'a> {
    /// The sources of its `envFrom`, each with its prefix.
    pub fn variable_sources(&self) -> impl Iterator<Item = (Source<'a>, &'a str)> + use<'a> {
        let container = *self;
        let entries = self.spec.env_from.iter();
        entries
            .filter_map(move |it| Some((Source::either(container, &it.config_map_ref, &it.secret_ref)?, &*it.prefix)))
    }

    /// In the order in which the kubelet sets them, so of two with one name the later counts.
    pub fn declared_variables(&self) -> Vec<Declared<'a>> {
        let from =
            |name, source: Source<'a>, key| Declared { name, source: Some((source, key)), value: source.value(key) };
        let mut declared = Vec::new();
        for (source, prefix) in self.variable_sources() {
            declared.extend(source.keys().into_iter().flatten().map(|key| from(format!("{prefix}{key}"), source, key)));
        }
        for variable in &self.spec.env {
            let (name, other) = (variable.name.clone(), variable.value_from.as_ref());
            declared.push(
                match other.and_then(|it| Source::either(*self, &it.config_map_key_ref, &it.secret_key_ref)) {
                    Some(source) => from(name, source, &source.reference.key),
                    None => Declared { name, source: None, value: other.is_none().then_some(&variable.value) },
                },
            );
        }
        declared
    }

    pub fn volume_of(&self, mount: &VolumeMount) -> Option<&'a Volume> {
        self.pod.spec.volumes.iter().find(|volume| volume.name == mount.name)
    }

    pub fn source_of(&self, mount: &VolumeMount) -> Option<Source<'a>> {
        self.volume_of(mount).and_then(|volume| Source::either(*self, &volume.config_map, &volume.secret))
    }

    /// The ConfigMaps and Secrets that it mounts.
    pub fn mounted_sources(&self) -> impl Iterator<Item = (&'a VolumeMount, Source<'a>)> + use<'a> {
        let container = *self;
        self.spec.volume_mounts.iter().filter_map(move |mount| Some((mount, container.source_of(mount)?)))
    }

    /// The texts that may be its shell scripts: its command, and the ConfigMaps that it mounts.
    pub fn scripts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.command_words().chain(self.mounted_sources().flat_map(|(_, source)| source.values()))
    }

    /// Every ConfigMap and Secret that it uses, perhaps more than once.
    pub fn sources(&self) -> Vec<Source<'a>> {
        let of_variables = self.declared_variables().into_iter().filter_map(|variable| Some(variable.source?.0));
        let of_volumes = self.mounted_sources().map(|(_, source)| source);
        self.variable_sources().map(|(source, _)| source).chain(of_variables).chain(of_volumes).collect()
    }

    /// The innermost of its volume mounts that holds this path.
    pub fn mount_of(&self, path: &str) -> Option<&'a VolumeMount> {
        let holding = self.spec.volume_mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.mount_path));
        holding.max_by_key(|mount| mount.mount_path.len())
    }

    /// As in "volume conf (ConfigMap web) at /etc/web".
    pub fn describe_mount(&self, mount: &VolumeMount) -> String {
        let of_volume = |volume: &Volume| match (&volume.persistent_volume_claim, &volume.host_path, &volume.empty_dir)
        {
            (Some(claim), ..) => Some(format!("claim {}", claim.claim_name)),
            (_, Some(host), _) => Some(format!("the node's {}", host.path)),
            (.., empty) => empty.as_ref().map(|_| "an emptyDir".into()),
        };
        let source =
            self.source_of(mount).map(|source| source.to_string()).or(self.volume_of(mount).and_then(of_volume));
        format!(
            "volume {}{} at {}",
            mount.name,
            source.map(|it| format!(" ({it})")).unwrap_or_default(),
            mount.mount_path
        )
    }

    /// What the runtime gave its latest run.
    pub fn setup(&self) -> Option<&'a ContainerSetup> {
        self.pod.evidence()?.setups.iter().find(|setup| setup.container == self.name)
    }

    /// `None` if it has no such variable, or that is not known.
    pub fn flaw_of(&self, variable: &str) -> Option<ValueFlaw> {
        self.setup()?.variables.iter().rfind(|it| it.name == variable).map(|it| it.flaw())
    }

    /// What was looked up in its files. Each program is followed by its interpreters.
    pub fn files(&self) -> &'a [PathEvidence] {
        self.pod.examination().and_then(|examination| examination.files.get(self.name)).map_or(&[], Vec::as_slice)
    }

    pub fn file(&self, path: &str) -> Option<&'a PathEvidence> {
        self.files().iter().find(|file| file.role() == PathRole::Unspecified && file.path == path)
    }
}
