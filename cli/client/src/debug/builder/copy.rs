//! Builds a copy of a pod. Nothing here does I/O.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{PodBuilder, has_finished};
use crate::{
    debug::{profile::Profile, sharing, sharing::each},
    error::{Error, Result},
    objects::Fields,
    pods::{check_name_length, marks::REPLACES, random_name, unset},
    target::pod::Phase,
};

impl PodBuilder<'_> {
    /// Whether a controller starts another pod, with the same volumes and ports, when the original fails or goes.
    fn gets_recreated(&self) -> bool {
        let original = self.original();
        let mut owners = original["metadata"]["ownerReferences"].items().iter();
        owners.any(|owner| owner["controller"] == true) && Phase::of_json(original) != Phase::Succeeded
    }

    /// Whether the original, or the pod that its controller starts in its place, can run at the same time as the copy.
    fn has_competing_pod(&self) -> bool {
        let original_stays = self.is_trial() || !self.options.replace;
        self.gets_recreated() || original_stays && !has_finished(self.original())
    }

    /// A clause that names that pod, and says what it `does`.
    fn describe_competing_pod(&self, does: &str) -> String {
        if self.options.replace || has_finished(self.original()) {
            format!("the original's controller starts another pod, which {does}")
        } else {
            format!("the original {does}")
        }
    }

    /// Whether the copy gets volumes or ports that the original has to give up first.
    pub fn needs_original_gone(&self) -> bool {
        !self.has_competing_pod()
            && !has_finished(self.original())
            && sharing::has_exclusive_parts(&self.original()["spec"])
    }

    /// Whether the copy goes to the original's node for its data, with no flag that says so.
    pub fn is_pinned_by_data(&self) -> bool {
        self.options.same_node.is_none() && sharing::has_node_bound_data(&self.original()["spec"])
    }

    /// Keeps the finished copy from writing where another pod does. Returns a warning if that changes anything.
    pub(super) fn protect_volumes(&self, spec: &mut Value) -> Option<String> {
        if !self.is_trial() && (self.options.writable_volumes || !self.has_competing_pod()) {
            return None;
        }
        let volumes = Vec::from_iter(sharing::make_read_only(spec)).join(", ");
        let reason = self.describe_competing_pod("can still write");
        let warning =
            format!("in the copy these volumes are read-only, since {reason}: {volumes}; see --writable-volumes");
        (!volumes.is_empty()).then_some(warning)
    }

    /// The copy, before it gets its debug container, and warnings about it.
    pub(super) fn copy(&self, profile: Profile) -> Result<(Value, Vec<String>)> {
        let options = self.options;
        let original = self.original();
        let legacy = profile == Profile::Legacy;
        let name = options.copy_to.clone().unwrap_or_default();
        check_name_length(original.namespace(), &name)?;
        let name = if self.is_trial() { random_name(&format!("{name}-trial"))? } else { name };
        let mut metadata = json!({"name": name, "namespace": original["metadata"]["namespace"]});
        let keeps_labels = options.keep_labels && !legacy && !self.is_trial();
        for (field, kept) in [("labels", keeps_labels), ("annotations", options.keep_annotations || legacy)] {
            if kept && original["metadata"][field].is_object() {
                metadata[field] = original["metadata"][field].clone();
            }
        }
        for key in &options.kept_labels {
            let labels = &original["metadata"]["labels"];
            let missing = || {
                Error::new(format!("pod {} has no label {key:?}", original.name()))
                    .hint("see its labels with: kubectl get pods --show-labels")
            };
            let value = labels.get(key).ok_or_else(missing)?;
            if !self.is_trial() {
                metadata["labels"][key] = value.clone();
            }
        }
        let mut spec = original["spec"].clone();
        unset(&mut spec, "ephemeralContainers");
        unset(&mut spec, "nodeName");
        if let Some(node) = original["spec"]["nodeName"]
            .as_str()
            .filter(|_| options.same_node == Some(true) || self.is_pinned_by_data())
        {
            sharing::pin_to_node(&mut spec, node);
        }
        if options.keep_init_containers == Some(false) {
            unset(&mut spec, "initContainers");
        }
        // The API server refuses a shared process namespace beside the node's, and on Windows.
        let can_share = spec["hostPID"] != true && self.other_system.is_none();
        let by_default = !legacy && spec["shareProcessNamespace"].is_null() && can_share;
        if let Some(shared) = options.share_processes.or(by_default.then_some(true)) {
            spec["shareProcessNamespace"] = shared.into();
        }
        let probes = [
            ("livenessProbe", options.keep_liveness),
            ("readinessProbe", options.keep_readiness),
            ("startupProbe", options.keep_startup),
        ];
        let image_for = |name: &str| options.set_images.iter().rfind(|pair| pair.0 == name);
        for list in ["containers", "initContainers"] {
            for container in each(&mut spec, list) {
                probes.iter().filter(|(_, kept)| !kept && !legacy).for_each(|(probe, _)| unset(container, probe));
                if let Some((_, image)) =
                    image_for(container["name"].text()).or(image_for("*").filter(|_| list == "containers"))
                {
                    container["image"] = image.as_str().into();
                    if let Some(policy) = &options.image_pull_policy {
                        container["imagePullPolicy"] = policy.as_str().into();
                    }
                }
            }
        }
        if options.replace && !self.is_trial() {
            metadata["annotations"][REPLACES] = original.name().into();
        } else if let Some(annotations) = metadata.get_mut("annotations") {
            unset(annotations, REPLACES);
        }
        let ports = if self.has_competing_pod() { sharing::drop_host_ports(&mut spec) } else { BTreeSet::new() };
        let warnings = ports
            .iter()
            .map(|port| format!("the copy has no hostPort {port}, since {}", self.describe_competing_pod("holds it")));
        Ok((json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}), warnings.collect()))
    }
}
