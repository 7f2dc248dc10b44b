//! Decides whether a copy, or its trial, has started well enough for `--replace` to delete the original.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::Value;

use super::{Debugger, start::Started};
use crate::{
    debug::{
        inherit::container,
        preflight::Preflight,
        program::Program,
        running::{RunningContainer, Transport, whole_command},
        trial,
    },
    error::{Error, Result},
    objects::Fields,
    pod_exec::scripts::Script,
    pods::{
        PodRef, named,
        start::{End, Wait},
    },
};

/// A container or a command that fails within this time has not started.
pub const SETTLING_TIME: Duration = Duration::from_secs(3);
const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(30);

/// What a trial has shown, if it has not failed.
pub enum Verdict {
    Passed,
    /// A script did not start, so the trial has to be repeated with a shell from elsewhere.
    NoShell(Error),
}

fn cannot_start(pod: &PodRef, container: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(format!("container {container} of {pod} cannot start: {cause}"))
}

/// The containers that are meant to keep running: the plain ones, and sidecars.
fn long_running(spec: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = spec["initContainers"].items().iter().filter(|init| init["restartPolicy"] == "Always");
    sidecars.chain(spec["containers"].items())
}

/// Fails if a command could not start in a running container.
async fn check_command(running: &RunningContainer<'_>, script: Script, command: &[String], spec: &Value) -> Result<()> {
    let preflight = Preflight::of_command(command, &running.container, spec);
    if preflight.is_empty() {
        return Ok(());
    }
    let arguments = preflight.arguments();
    let status = tokio::time::timeout(PREFLIGHT_TIMEOUT, running.run_script(script, &arguments));
    let failure = match status.await {
        Ok(status) => preflight.failure(status?),
        Err(_) => Some("the script that looks for its program did not end".into()),
    };
    failure.map_or(Ok(()), |cause| Err(cannot_start(&running.pod, running.container["name"].text(), cause)))
}

impl Debugger<'_> {
    /// The last line of a container's log. A failed copy is removed, and its log with it.
    async fn last_log_line(&self, pod: &PodRef, container: &str) -> Option<String> {
        let path = format!("{}/log?container={container}&tailLines=1&limitBytes=400", pod.path());
        let log = self.agents.cluster.fetch(http::Request::get(path).body(Vec::new()).ok()?).await.ok()?;
        Some(String::from_utf8_lossy(log.body()).trim().to_owned()).filter(|line| !line.is_empty())
    }

    /// Fails if a container of the copy ends within [`SETTLING_TIME`], unless that is to be expected.
    async fn check_stays_up(&self, Started { pod, attempt, .. }: &Started<'_>, spec: &Value) -> Result<()> {
        let original = self.builder.original();
        let name = spec["name"].text();
        let before = container(original, name);
        let is_changed = name == attempt.name || spec["image"] != before["image"];
        let status = named(&original["status"]["containerStatuses"], name);
        let was_healthy = status.is_some_and(|status| status["ready"] == true && status["restartCount"] == 0);
        if !is_changed && !was_healthy {
            return Ok(());
        }
        let wait = Wait { cluster: &self.agents.cluster, pod, container: name };
        let Some(End { status, .. }) = wait.until_ended(SETTLING_TIME).await? else { return Ok(()) };
        // A server that exits with 0 would only be restarted, over and over.
        let is_server = !before.is_null() && original["spec"]["restartPolicy"] == "Always";
        let is_attached = name == attempt.name && self.builder.options.stdio.attach;
        if status == 0 && (is_attached || !is_server) {
            return Ok(());
        }
        let log = self.last_log_line(pod, name).await.map(|line| format!("; its log ends with: {line}"));
        Err(cannot_start(pod, name, format!("it exited at once, with status {status}{}", log.unwrap_or_default())))
    }

    /// Fails unless every container of the copy starts, and the user's command can.
    pub async fn verify_copy(&self, started: &Started<'_>) -> Result<()> {
        let pod = &started.pod;
        let object = pod.read(&self.agents.cluster).await?;
        for name in object["spec"]["containers"].items().iter().map(|container| container["name"].text()) {
            if let (_, Some(End { start_error: Some(cause), .. })) = self.wait_for(pod, name).await? {
                return Err(cannot_start(pod, name, cause));
            }
        }
        if let Some(ready) = &started.ready {
            check_command(&ready.running, Script::Preflight, &ready.command, &object["spec"]).await?;
        }
        try_join_all(long_running(&object["spec"]).map(|spec| self.check_stays_up(started, spec))).await.map(drop)
    }

    /// Looks for the image's entrypoint in a running container of the trial. With no agent, that cannot be known.
    async fn check_entrypoint(&self, trial: &Value, wanted: &Value) -> Result<()> {
        let name = wanted["name"].text();
        let Ok(Program::Entrypoint(arguments)) = Program::of(wanted, self.builder.options.default_image()) else {
            return Ok(());
        };
        let Ok(transport @ Transport::Agent(..)) = self.transport(trial, name).await else { return Ok(()) };
        let cluster = &self.agents.cluster;
        let running =
            RunningContainer { cluster, pod: PodRef::of(trial), container: container(trial, name).clone(), transport };
        let Ok(image) = running.image_command().await else { return Ok(()) };
        let command = whole_command(&image, &arguments).map_err(|error| cannot_start(&running.pod, name, error))?;
        check_command(&running, Script::PreflightWithoutToolbox, &command, &trial["spec"]).await
    }

    /// Fails if the trial shows that `copy`, the manifest of the real copy, would not start.
    pub async fn verify_trial(
        &self,
        Started { pod, attempt, ready, .. }: &Started<'_>,
        copy: &Value,
    ) -> Result<Verdict> {
        let cluster = &self.agents.cluster;
        let object = pod.read(cluster).await?;
        for spec in object["spec"]["containers"].items() {
            let name = spec["name"].text();
            let (running, end) = self.wait_for(pod, name).await?;
            if let Some(ready) = ready.as_ref().filter(|_| name == attempt.name) {
                check_command(&ready.running, Script::Preflight, &ready.command, &copy["spec"]).await?;
                continue;
            }
            let wait = Wait { cluster, pod, container: name };
            let runs_preflight = Script::Preflight.is_in(spec);
            let is_idle = Script::KeepAliveForever.is_in(spec);
            match end {
                Some(end) if trial::has_passed(&end) => {}
                Some(End { start_error: Some(cause), status: 126 | 127 }) if runs_preflight || is_idle => {
                    return Ok(Verdict::NoShell(cannot_start(pod, name, cause)));
                }
                Some(End { start_error: Some(cause), .. }) => return Err(cannot_start(pod, name, cause)),
                _ if runs_preflight => {
                    let preflight = Preflight::of_container(container(copy, name), &copy["spec"]);
                    let failure = match wait.until_ended(PREFLIGHT_TIMEOUT).await? {
                        Some(end) => preflight.failure(end.status),
                        None => Some("the script that looks for its program did not end".into()),
                    };
                    failure.map_or(Ok(()), |cause| Err(cannot_start(pod, name, cause)))?;
                }
                _ if is_idle => match wait.until_ended(SETTLING_TIME).await? {
                    None => self.check_entrypoint(&running, container(copy, name)).await?,
                    Some(End { status: 127, .. }) => {
                        return Ok(Verdict::NoShell(cannot_start(pod, name, "its image has no sleep")));
                    }
                    Some(End { status, .. }) => {
                        let cause =
                            format!("its sh exited with status {status}; the image may be for another processor");
                        return Err(cannot_start(pod, name, cause));
                    }
                },
                // An injector added this container.
                _ => {}
            }
        }
        Ok(Verdict::Passed)
    }
}
