//! Builds the debug container, which is the same in all three modes.

use serde_json::{Value, json};

use super::{Attempt, MainProcess, Mode, PodBuilder};
use crate::{
    debug::{
        inherit::SourceContainer,
        keep_alive, profile,
        profile::{Profile, User},
        program::escape_variables,
    },
    error::Result,
    objects::Fields,
    pod_exec::scripts::{Script, Shell},
    pods::{push, unset},
};

impl PodBuilder<'_> {
    fn set_process(&self, container: &mut Value) {
        let options = self.options;
        let stdio = self.options.stdio;
        let words = options.command.iter().map(|word| if stdio.attach { escape_variables(word) } else { word.clone() });
        match (options.command.is_empty(), options.arguments_only) {
            (true, _) => {}
            (false, true) => container["args"] = words.collect(),
            (false, false) => {
                container["command"] = words.collect();
                // Hooks are written for the program that is replaced, and a failing one ends the container.
                ["args", "lifecycle"].iter().for_each(|field| unset(container, field));
            }
        }
        // With `stdinOnce`, the end of piped input reaches the command.
        let once = stdio.attach && stdio.stdin && !stdio.tty;
        for (field, value) in [("stdin", stdio.stdin), ("tty", stdio.tty), ("stdinOnce", once)] {
            if value { container[field] = true.into() } else { unset(container, field) }
        }
    }

    fn set_variables(&self, container: &mut Value) {
        for (name, value) in self.options.env.iter() {
            let variable = json!({"name": name, "value": value});
            let variables = container["env"].as_array_mut().into_iter().flatten();
            match variables.into_iter().rfind(|other| other["name"] == *name) {
                Some(other) => *other = variable,
                None => push(&mut container["env"], variable),
            }
        }
    }

    /// Picks a user with whom the container starts and its profile works. Returns a warning if it will not work.
    fn choose_user(
        &self,
        container: &mut Value,
        attempt: &Attempt,
        source: &SourceContainer,
        image_has_non_root_user: bool,
    ) -> Option<String> {
        let options = self.options;
        let spec = &self.original()["spec"];
        let customised =
            ["runAsUser", "runAsNonRoot"].iter().any(|field| !options.custom.security_context()[field].is_null());
        // Where no setting names the user, the image does. That of a running container may have been reported.
        let uid_of_image = source
            .uid()
            .filter(|_| container["image"] == source.spec["image"] && User::of(source.spec, spec).uid.is_none());
        let is_not_root = |user: User| User { uid: user.uid.or(uid_of_image), ..user }.is_not_root();
        let user = User::of(container, spec);
        let lacks_needed_root =
            attempt.profile.needs_root() && !attempt.keeps_context && is_not_root(user) && self.mode() != Mode::Node;
        let obstacles = [
            (customised, "--custom sets the user"),
            (options.inherit, "--inherit takes the target's user"),
            (options.profile.is_none(), "that is the pod's user; name a --profile to run as root"),
            (!attempt.may_be_root, "admission refuses root here"),
        ];
        let obstacle = obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle));
        let custom = options.custom.security_context();
        let custom_root = custom["runAsUser"] == 0 && custom["runAsNonRoot"].is_null() && user.must_not_be_root;
        if custom_root || lacks_needed_root && obstacle.is_none() {
            profile::run_as_root(container);
        } else if user.needs_non_root_uid() && !image_has_non_root_user {
            profile::run_as_non_root(container, source.uid());
        }
        let obstacle = obstacle.filter(|_| lacks_needed_root && is_not_root(User::of(container, spec)))?;
        Some(format!(
            "the capabilities of profile {} have no effect, as the container is not root: {obstacle}",
            attempt.profile.name()
        ))
    }

    /// `existing` is the container of a copy that is to be changed. Returns the container and warnings about it.
    pub(super) fn container(&self, existing: Option<&Value>, attempt: &Attempt) -> Result<(Value, Vec<String>)> {
        let options = self.options;
        let original = self.original();
        let mut warnings = Vec::new();
        let fresh =
            || json!({"name": attempt.name, "image": options.default_image(), "terminationMessagePolicy": "File"});
        let mut container = existing.cloned().unwrap_or_else(fresh);
        for (field, value) in [
            ("image", &options.image),
            ("imagePullPolicy", &options.image_pull_policy),
            ("targetContainerName", &options.target),
        ] {
            if let Some(value) = value {
                container[field] = value.as_str().into();
            }
        }
        let named = options.inherit_from.as_deref().or(options.target.as_deref());
        let source = SourceContainer::find(original, named.or(existing.map(|_| attempt.name.as_str())))?;
        let inherits = options.inherit && existing.is_none();
        if inherits {
            warnings = source.copy_mounts_and_variables(&mut container, self.mode() == Mode::Ephemeral);
        }
        self.set_variables(&mut container);
        self.set_process(&mut container);
        if !attempt.keeps_context {
            attempt.profile.apply(&mut container, self.mode() == Mode::Node);
        }
        if options.inherit {
            source.copy_user(&mut container);
        }
        if self.mode() == Mode::Node && attempt.profile.mounts_node_root() {
            push(
                &mut container["volumeMounts"],
                json!({"name": "host-root", "mountPath": "/host", "mountPropagation": "HostToContainer"}),
            );
        }
        options.custom.merge_into(&mut container);
        let is_same_image = container["image"] == source.spec["image"];
        let user = User::of(&container, &original["spec"]);
        if inherits && !is_same_image && user.uid.is_none() {
            warnings.push(format!(
                "the user is not inherited: only the image of container {} names it, and the kubelet does not report it; \
                 `nodescope ps` shows it, and --custom can set it",
                source.spec["name"].text()
            ));
        }
        // An image that already had to run as non-root, with no number given, names a user of its own.
        let before = User::of(source.spec, &original["spec"]);
        let drops_context = attempt.profile == Profile::Baseline && !attempt.keeps_context;
        let image_has_non_root_user = is_same_image && before.needs_non_root_uid() && !drops_context;
        if self.other_system.is_none() {
            warnings.extend(self.choose_user(&mut container, attempt, &source, image_has_non_root_user));
        }
        match attempt.main_process {
            MainProcess::Command => {}
            MainProcess::WrappedCommand => {
                let script =
                    Script::WaitForLog.command(Shell::Sh, &[]).into_iter().map(|word| escape_variables(&word).into());
                let own = container["command"].items().to_vec();
                let own = if own.is_empty() { vec!["sh".into()] } else { own };
                container["command"] = script.chain(own).collect();
            }
            MainProcess::KeepAlive(_) => {
                keep_alive::install(&mut container, self.mode() != Mode::Copy, &attempt.shell_source)
            }
        }
        Ok((container, warnings))
    }
}
