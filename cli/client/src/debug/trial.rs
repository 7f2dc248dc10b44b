//! Turns a copy into a trial: a pod that shows whether the copy could start, and runs none of the application.
//!
//! A trial cannot have the original's claims. An application that finds its data gone may tell its peers, or sync the
//! empty folder to a backup. So a container that the user changed runs a script that looks for its program, and each
//! of the others gets a program that does not exist. By the time the runtime looks for that, the image is pulled, the
//! variables are resolved and the volumes are mounted.

use serde_json::{Value, json};

use super::{
    busybox, busybox::ShellSource, inherit::container, keep_alive, preflight::Preflight, sharing, sharing::each,
};
use crate::{
    objects::Fields,
    pod_exec::scripts::Script,
    pods::{push, start::End, unset},
};

const NO_PROGRAM: &str = "/nodescope-trial-runs-nothing";

/// How a trial looks for the programs of the containers that the user changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    /// Where its scripts get their shell. `None` on a system where they cannot run.
    pub shell_source: Option<ShellSource>,
    /// Whether an agent can be asked for an image's entrypoint. It needs a running container to ask about.
    pub has_agent: bool,
}

impl Trial {
    /// Replaces the command of a container that the user changed with a script. Returns false if there is none for it.
    fn add_script(&self, changed: &mut Value, spec: &mut Value) -> bool {
        let Some(shell_source) = &self.shell_source else { return false };
        let preflight = Preflight::of_container(changed, spec);
        if self.has_agent && changed["command"].items().is_empty() {
            keep_alive::install(changed, false, shell_source);
        } else if preflight.is_empty() {
            return false;
        } else {
            keep_alive::set_script(changed, Script::Preflight, shell_source, &[]);
            // The kubelet expands $(NAME) in these, as it would in the command.
            changed["args"] = preflight.arguments().into();
        }
        shell_source.install(changed, spec);
        true
    }

    /// `debugger` names the debug container, and `has_keep_alive` says that it runs a script of ours already.
    pub fn replace_commands(&self, spec: &mut Value, original: &Value, debugger: &str, has_keep_alive: bool) {
        let has_new_image = |it: &Value| it["image"] != container(original, it["name"].text())["image"];
        let (ours, others): (Vec<_>, Vec<_>) =
            spec["initContainers"].items().iter().cloned().partition(|init| init["name"] == busybox::NAME);
        spec["initContainers"] = ours.into();
        let mut containers = spec["containers"].take();
        // An init container that fails would hold up the rest. Those with their old images have started before.
        others.into_iter().filter(has_new_image).for_each(|init| push(&mut containers, init));
        for container in containers.as_array_mut().into_iter().flatten() {
            let is_debugger = container["name"] == debugger;
            let is_changed = is_debugger || has_new_image(container);
            let has_script = is_debugger && has_keep_alive || is_changed && self.add_script(container, spec);
            if !has_script {
                container["command"] = json!([NO_PROGRAM]);
                unset(container, "args");
            }
        }
        spec["containers"] = containers;
        for container in each(spec, "containers") {
            for field in ["lifecycle", "livenessProbe", "readinessProbe", "startupProbe", "restartPolicy"] {
                unset(container, field);
            }
        }
        spec["restartPolicy"] = "Never".into();
        sharing::use_scratch_volumes(spec);
    }
}

/// Whether a container failed only because the trial gave it a program that does not exist.
pub fn has_passed(end: &End) -> bool {
    end.start_error.as_ref().is_some_and(|cause| cause.contains(NO_PROGRAM))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_scripts_run_and_each_new_image_is_pulled() {
        let of = |name: &str, image: &str| json!({"name": name, "image": image, "command": ["x"], "lifecycle": {}});
        let old = [of("same", "a"), of("changed", "a"), of("app", "a"), of("entrypoint", "a")];
        let original = json!({"spec": {"containers": old}});
        for (has_agent, of_entrypoint) in [(false, NO_PROGRAM), (true, "nodescope-holder")] {
            let mut spec = json!({
                "initContainers": [{"name": busybox::NAME}, of("same", "a"), of("changed", "b")],
                "containers": [of("app", "a"), of("debugger", "a"), {"name": "entrypoint", "image": "b"}],
            });
            Trial { shell_source: Some(ShellSource::Image), has_agent }
                .replace_commands(&mut spec, &original, "debugger", true);
            assert_eq!(spec["initContainers"], json!([{"name": busybox::NAME}]));
            let [app, debugger, entrypoint, changed] = spec["containers"].items() else { panic!("{spec}") };
            assert_eq!(*app, json!({"name": "app", "image": "a", "command": [NO_PROGRAM]}));
            assert_eq!(*debugger, json!({"name": "debugger", "image": "a", "command": ["x"]}));
            assert!(entrypoint["command"].items().contains(&json!(of_entrypoint)));
            assert!(Script::Preflight.is_in(changed) && changed["args"] == json!(["program", "x", ""]));
        }
    }
}
