//! What to create, and how to join it.

use std::time::Duration;

use serde_json::Value;

use super::{custom::PartialContainer, profile::Profile};
use crate::error::{Error, Result};

/// The image of a debug container that names none.
pub const DEFAULT_IMAGE: &str = "docker.io/library/busybox:1.37";

/// How a session's input and output travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Streams {
    /// The agent, or else exec. Attach only if standard output is a terminal
    #[default]
    Auto,
    /// Through the node's agent: exact, fast and recorded
    Agent,
    /// By pods/exec: exact, with no agent
    Exec,
    /// By pods/attach and pods/log, which can cut and alter the output
    Attach,
    /// The same, with the command as the container's own process
    Direct,
}

/// Which of the user's streams are joined to the container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stdio {
    /// Whether to show the output, and wait for the exit status.
    pub attach: bool,
    /// Whether the container takes input.
    pub stdin: bool,
    /// Whether it has a terminal.
    pub tty: bool,
}

/// What to create, and how to join it. Errors name each option by its flag in `nodescope debug`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The debug container's image.
    pub image: Option<String>,
    /// The image of a new container that names none, in place of [`DEFAULT_IMAGE`]. It must have a shell.
    pub default_image: Option<String>,
    /// When to pull the image.
    pub image_pull_policy: Option<String>,
    /// The Secrets with which to pull it.
    pub image_pull_secrets: Vec<String>,
    /// The container's name. A running ephemeral container of that name is joined; in a copy, an existing one is changed.
    pub container: Option<String>,
    /// The program and its arguments. With none, the image's own run.
    pub command: Vec<String>,
    /// Whether `command` is passed to the image's entrypoint.
    pub arguments_only: bool,
    /// Variables to set.
    pub env: Vec<(String, String)>,
    /// The container whose processes an ephemeral container shares.
    pub target: Option<String>,
    /// What the container may do. With none, it is `General`, or the most that Pod Security allows.
    pub profile: Option<Profile>,
    /// Fields to merge over the container.
    pub custom: PartialContainer,
    /// Whether to take the mounts, environment and user of another container.
    pub inherit: bool,
    /// Which one. With none, it is `target`, or the pod's default container.
    pub inherit_from: Option<String>,
    /// Which of the user's streams are joined to the container.
    pub stdio: Stdio,
    /// Whether to withhold input even from a joined container that takes it.
    pub no_stdin: bool,
    /// Whether to join the pod's newest running ephemeral container, and add none.
    pub reattach: bool,
    /// How input and output travel.
    pub streams: Streams,
    /// Whether to send only warnings and errors.
    pub quiet: bool,
    /// How long the container has to start. Zero waits for ever.
    pub timeout: Duration,
    /// When not attaching, whether to return as soon as the API server has accepted the object.
    pub no_wait: bool,
    /// The name of a copy to make of the pod.
    pub copy_to: Option<String>,
    /// New images for the copy's containers, by name. `*` stands for all.
    pub set_images: Vec<(String, String)>,
    /// Whether to delete the original once the copy is known to start.
    pub replace: bool,
    /// Whether the copy runs on the original's node. By default it does if its data is there.
    pub same_node: Option<bool>,
    /// Whether the copy may write to shared volumes while the original can too.
    pub writable_volumes: bool,
    /// Whether the copy's containers see each other's processes. By default they do.
    pub share_processes: Option<bool>,
    /// Whether the copy keeps the labels, with which Services and controllers select it.
    pub keep_labels: bool,
    /// The keys of single labels that it keeps.
    pub kept_labels: Vec<String>,
    /// Whether it keeps the annotations.
    pub keep_annotations: bool,
    /// Whether it keeps the liveness probes.
    pub keep_liveness: bool,
    /// Whether it keeps the readiness probes.
    pub keep_readiness: bool,
    /// Whether it keeps the startup probes.
    pub keep_startup: bool,
    /// Whether it keeps the init containers. By default it does.
    pub keep_init_containers: Option<bool>,
    /// Whether a copy is removed when the client is closed.
    pub remove: bool,
    /// Whether a node's pod stays after an attached session.
    pub keep: bool,
    /// When the kubelet stops a copy or a node's pod. Zero is never, which a privileged pod may not have.
    pub deadline: Option<Duration>,
    /// The PriorityClass of such a pod.
    pub priority_class: Option<String>,
    /// Where a node's pod goes if it has access to the node. With none, it is the namespace for privileged pods.
    pub privileged_namespace: Option<String>,
}

/// Refuses the first of these flags that was given.
pub fn refuse(flags: &[(&str, bool)], because: &str, hint: &str) -> Result<()> {
    match flags.iter().find(|(_, given)| *given) {
        Some((flag, _)) => Err(Error::new(format!("{flag} {because}")).hint(hint)),
        None => Ok(()),
    }
}

impl Options {
    pub(super) fn default_image(&self) -> &str {
        self.default_image.as_deref().unwrap_or(DEFAULT_IMAGE)
    }

    /// Whether a copy only gets new images, and so has no debug container.
    pub fn only_sets_images(&self) -> bool {
        let wants_debugger = self.image.is_some() || self.container.is_some() || !self.command.is_empty();
        !self.set_images.is_empty() && !wants_debugger && self.stdio == Stdio::default()
    }

    /// The flags that were given, and cannot change a container that is running.
    pub(super) fn ineffective_flags(&self, container: &Value) -> impl Iterator<Item = &'static str> {
        let differs = |given: &Option<String>, field| given.as_ref().is_some_and(|given| container[field] != *given);
        let flags = [
            ("--image", differs(&self.image, "image")),
            ("--target", differs(&self.target, "targetContainerName")),
            ("--profile", self.profile.is_some()),
            ("--env", !self.env.is_empty()),
            ("--custom", !self.custom.is_empty()),
            ("--inherit", self.inherit),
        ];
        flags.into_iter().filter_map(|(flag, given)| given.then_some(flag))
    }

    /// Fails if the options contradict each other.
    pub fn validate(&self) -> Result<()> {
        if self.copy_to.is_none() {
            let flags = [
                ("--replace", self.replace),
                ("--same-node", self.same_node == Some(true)),
                ("--writable-volumes", self.writable_volumes),
                ("--set-image", !self.set_images.is_empty()),
            ];
            refuse(&flags, "applies only to a copy", "add --copy-to NAME")?;
        } else {
            let hint = "a copy's containers share their processes already: see --share-processes";
            refuse(&[("--target", self.target.is_some())], "does not apply to a copy", hint)?;
            refuse(
                &[("--rm", self.remove && self.replace)],
                "with --replace would leave neither pod",
                "leave one out",
            )?;
        }
        if self.only_sets_images() {
            let flags =
                [("--env", !self.env.is_empty()), ("--custom", !self.custom.is_empty()), ("--inherit", self.inherit)];
            refuse(&flags, "has no container to apply to", "name one with -c, or add one with --image")?;
        }
        if !self.stdio.attach {
            refuse(
                &[("--rm", self.remove)],
                "removes a pod when its session ends, and there is none",
                "add -i or --attach",
            )?;
        }
        Ok(())
    }
}
