//! Debugs one target: creates the container, waits for it, and joins the user to it.

mod backup;
mod exposure;
mod join;
mod replace;
mod start;
mod streams;
mod submit;
mod verify;

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use serde_json::Value;
use start::Started;
use submit::Submission;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    builder::{Attempt, MainProcess, Manifest, Mode, PodBuilder},
    busybox::ShellSource,
    console::Console,
    options::DEFAULT_IMAGE,
    profile::Profile,
};
use crate::{
    connect::Agents,
    error::{Error, Result},
    notices::Notices,
    objects::Fields,
    pods::{PodRef, kubelet, privileged},
};

/// How long to wait for the reason why a pod ended. The kubelet stops it first, and says why afterwards.
const REASON_TIMEOUT: Duration = Duration::from_secs(10);

/// How far a preview goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRun {
    /// The pod is only built.
    Client,
    /// It is passed through admission too.
    Server,
}

#[derive(Clone, Copy)]
pub struct Debugger<'a> {
    pub agents: &'a Agents,
    pub notices: &'a Notices,
    pub cancellation: &'a CancellationToken,
    pub builder: PodBuilder<'a>,
    /// See [`Console::output_is_terminal`].
    pub output_is_terminal: bool,
}

impl Debugger<'_> {
    /// Sends a notice, unless the user asked for quiet.
    fn say(&self, message: impl Display) {
        if !self.builder.options.quiet {
            self.notices.info(message);
        }
    }

    fn warn_of_each(&self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.notices.warn(warning));
    }

    /// Checks the options against the target, and builds the pod for the first attempt.
    async fn prepare(&self) -> Result<(Attempt, Manifest)> {
        let builder = &self.builder;
        let options = builder.options;
        builder.check()?;
        let name = options.container.clone().map_or_else(|| builder.unused_name(), Ok)?;
        let attempt = Attempt {
            name,
            profile: options.profile.unwrap_or(Profile::General),
            may_be_root: true,
            // The profiles set only fields that apply to Linux.
            keeps_context: builder.other_system.is_some() && options.profile.is_none(),
            main_process: MainProcess::Command,
            shell_source: ShellSource::Image,
        };
        let manifest = builder.build(&attempt)?;
        if let Some(system) = builder.other_system
            && manifest.container["image"] == DEFAULT_IMAGE
        {
            return Err(Error::new(format!("it runs on {system}, and the default image is for Linux"))
                .hint("name one for that system with --image"));
        }
        if builder.mode() == Mode::Copy && (options.keep_labels || !options.kept_labels.is_empty()) {
            self.warn_of_each(&exposure::warnings(&self.agents.cluster, &manifest.pod).await);
        }
        Ok((attempt, manifest))
    }

    pub async fn preview(&self, dry_run: DryRun) -> Result<Value> {
        let (attempt, manifest) = self.prepare().await?;
        match dry_run {
            DryRun::Server => self.submit(&attempt, Submission::Preview).await,
            DryRun::Client => {
                self.warn_of_each(&manifest.warnings);
                Ok(manifest.pod)
            }
        }
    }

    /// Waits for the containers of a pod that the user does not attach to.
    async fn leave_running(&self, pod: &PodRef, names: &[&str]) -> Result<u8> {
        let options = self.builder.options;
        for name in names.iter().filter(|_| !options.no_wait) {
            let started =
                self.wait_for(pod, name).await.and_then(|(_, end)| match end.and_then(|end| end.start_error) {
                    Some(cause) => Err(Error::new(format!("container {name} of {pod} cannot start: {cause}"))),
                    None => Ok(()),
                });
            if started.is_err() && self.builder.mode() == Mode::Node && !options.keep {
                pod.delete(&self.agents.cluster).await?;
            }
            started?;
        }
        if let [name] = names {
            self.say(format_args!(
                "not attached, since neither -i nor --attach was given; see: kubectl -n {} logs {} -c {name}",
                pod.namespace, pod.name
            ));
        }
        Ok(0)
    }

    pub async fn run(&self, console: &impl Console) -> Result<u8> {
        if let Some(name) = self.container_to_join()? {
            return self.reattach(name, console).await;
        }
        let builder = &self.builder;
        let options = builder.options;
        let (mut attempt, manifest) = self.prepare().await?;
        if builder.mode() == Mode::Node && builder.is_privileged(&manifest.pod) {
            privileged::require_right(&self.agents.cluster, manifest.pod.namespace(), "-n").await?;
        }
        if let Some(node) = manifest.pod["spec"]["nodeName"].as_str().filter(|_| !options.no_wait) {
            kubelet::require_alive(&self.agents.cluster, node).await.map_err(|error| {
                if builder.mode() == Mode::Copy && builder.is_pinned_by_data() {
                    error.hint("the copy goes where the original's data is; --same-node=false lets it go elsewhere")
                } else {
                    error
                }
            })?;
        }
        if options.stdio.attach {
            attempt.main_process = self.choose_main_process(&manifest).await?;
        }
        let created = Instant::now();
        let start = async {
            if options.replace {
                self.replace(attempt).await.map(|(started, original)| (started, Some(original)))
            } else {
                self.start(attempt).await.map(|started| (started, None))
            }
        };
        let started = self.cancellation.run_until_cancelled(start).await;
        let (Started { pod, attempt, ready, agent_busybox }, mut original) =
            started.ok_or_else(|| Error::new("it was interrupted before the container had started"))??;
        if let Some(original) = original.take_if(|_| ready.is_none()) {
            self.accept(original).await?;
        }
        if !options.stdio.attach {
            let all = manifest.pod["spec"]["containers"].items().iter().map(|container| container["name"].text());
            let names: Vec<_> = if manifest.container.is_null() { all.collect() } else { vec![&attempt.name] };
            return self.leave_running(&pod, &names).await;
        }
        let outcome = match (ready, original) {
            (Some(ready), Some(original)) => self.run_and_accept(ready, original, console).await,
            (Some(ready), None) => self.run_beside_keep_alive(ready, &Notify::new(), console).await,
            (None, _) => self.run_attached(&pod, &attempt.name, options.stdio, true, console).await,
        };
        drop(agent_busybox);
        if !matches!(outcome, Ok(0)) {
            self.check_deadline(&pod, created).await?;
        }
        outcome
    }

    /// Fails if the kubelet has ended a pod of ours, created after `since`, at its deadline.
    async fn check_deadline(&self, pod: &PodRef, since: Instant) -> Result<()> {
        let asked = Instant::now();
        while self.builder.mode() != Mode::Ephemeral
            && let Ok(object) = pod.read(&self.agents.cluster).await
            && let Some(deadline) = object["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs)
            && since.elapsed() >= deadline
        {
            if object["status"]["reason"] == "DeadlineExceeded" {
                let time = humantime::format_duration(deadline);
                let message = format!("the kubelet ended {pod} at its deadline of {time}");
                return Err(Error::new(message).hint("raise --deadline"));
            }
            if object["status"]["reason"].is_string() || asked.elapsed() >= REASON_TIMEOUT {
                break;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
