//! The objects of an installation: the files in `deploy/manifests`, with the user's settings put in.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::bindings::Subject;
use crate::error::{Error, Result};

const FILES: [&str; 6] = [
    include_str!("../../../../deploy/manifests/00-namespace.yaml"),
    include_str!("../../../../deploy/manifests/01-debug-namespace.yaml"),
    include_str!("../../../../deploy/manifests/02-quotas.yaml"),
    include_str!("../../../../deploy/manifests/10-agent-rights.yaml"),
    include_str!("../../../../deploy/manifests/20-user-rights.yaml"),
    include_str!("../../../../deploy/manifests/30-daemonset.yaml"),
];
/// The agent's arguments in the manifest. The user's flags follow them.
const BASE_ARGUMENTS: [&str; 2] = ["serve", "--host-root=/host"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub agent_flags: Vec<String>,
    /// Users and groups to add. Those allowed earlier have bindings of their own, which stay.
    pub subjects: Vec<Subject>,
    /// Where those get all rights on the pods.
    pub namespaces: Vec<String>,
}

impl Settings {
    pub fn of(installed: &DaemonSet) -> Self {
        let pod = installed.spec.as_ref().and_then(|spec| spec.template.spec.clone()).unwrap_or_default();
        let agent = pod.containers.into_iter().next().unwrap_or_default();
        Self {
            image: agent.image.unwrap_or_default(),
            pull_secrets: pod.image_pull_secrets.into_iter().flatten().map(|secret| secret.name).collect(),
            agent_flags: agent
                .args
                .into_iter()
                .flatten()
                .filter(|flag| !BASE_ARGUMENTS.contains(&flag.as_str()))
                .collect(),
            ..Default::default()
        }
    }
}

/// In the order in which to apply them.
pub fn objects(settings: &Settings) -> Result<Vec<DynamicObject>> {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(&FILES.join("---\n")).map_err(|error| Error::new(error.to_string()))?;
    for daemon_set in objects.iter_mut().filter(|object| object["kind"] == "DaemonSet") {
        let pod = &mut daemon_set["spec"]["template"]["spec"];
        pod["containers"][0]["image"] = settings.image.as_str().into();
        pod["containers"][0]["args"] =
            BASE_ARGUMENTS.into_iter().chain(settings.agent_flags.iter().map(String::as_str)).collect();
        if !settings.pull_secrets.is_empty() {
            pod["imagePullSecrets"] = settings.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        }
    }
    for subject in &settings.subjects {
        objects.extend(subject.way());
        objects.extend(settings.namespaces.iter().flat_map(|namespace| subject.namespace_access(namespace)));
    }
    Ok(serde_json::from_value(objects.into())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_can_be_read_back_from_the_daemon_set() {
        let settings = Settings {
            image: "example.test/agent:1".into(),
            pull_secrets: vec!["pull".into()],
            agent_flags: vec!["--max-sessions=4".into()],
            ..Default::default()
        };
        let daemon_set = objects(&settings).unwrap().pop().unwrap().try_parse().unwrap();
        assert_eq!(Settings::of(&daemon_set), settings);
    }

    #[test]
    fn the_plain_manifest_has_the_same_arguments() {
        assert!(FILES.concat().contains(&format!("args: [{}]", BASE_ARGUMENTS.join(", "))));
    }

    #[test]
    fn nothing_grants_a_right_in_the_namespace_for_privileged_pods() {
        let objects =
            objects(&Settings { subjects: vec![Subject::Group("sre".into())], ..Settings::default() }).unwrap();
        let inside = objects.iter().filter(|object| object.metadata.namespace.as_deref() == Some("nodescope-debug"));
        assert_eq!(Vec::from_iter(inside.map(|object| &object.types.as_ref().unwrap().kind)), ["ResourceQuota"]);
    }

    #[test]
    fn the_agents_keep_off_the_nodes_that_the_client_knows_to_have_none() {
        for (label, value, _) in crate::objects::well_known::VIRTUAL_NODES {
            assert!(
                FILES.concat().contains(&format!("{{key: {label}, operator: NotIn, values: [{value}]}}")),
                "{label}"
            );
        }
    }
}
