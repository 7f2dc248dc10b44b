//! Joins the user to a debug container: one that was just created, or an ephemeral one that is running.

use nodescope_proto::SESSION_FAILED;
use serde_json::Value;
use tokio::sync::Notify;

use super::{Debugger, start::ReadyCommand};
use crate::{
    debug::{
        attach::{Attach, warn_of_lossy_runtime},
        builder::Mode,
        console::Console,
        inherit, keep_alive,
        options::Stdio,
        running::{EndCheck, RunningContainer},
    },
    error::{Context, Error, Kind, Result},
    notices::Notice,
    objects::Fields,
    pod_exec::missing_utilities,
    pod_exec::scripts::Script,
    pods::{
        PodRef, start,
        start::{End, State, Wait},
    },
};

/// The ephemeral containers that are running, oldest first.
fn running_debuggers(pod: &Value) -> Vec<&str> {
    let names = pod["spec"]["ephemeralContainers"].items().iter().map(|container| container["name"].text());
    let mut running: Vec<_> = names.filter(|name| start::state(pod, name) == State::Running).collect();
    // A patch may put a new container anywhere in the list.
    running.sort_by_key(|name| {
        let status = pod["status"]["ephemeralContainerStatuses"].items().iter().find(|status| status["name"] == *name);
        status.map(|status| status["state"]["running"]["startedAt"].text())
    });
    running
}

impl Debugger<'_> {
    /// The running ephemeral container that the options ask to join. If they ask for none, a notice offers one.
    pub fn container_to_join(&self) -> Result<Option<&str>> {
        let options = self.builder.options;
        let running = running_debuggers(self.builder.original());
        if self.builder.mode() != Mode::Ephemeral {
            return Ok(None);
        }
        if options.reattach {
            let none = || Error::new("it has no running ephemeral container").hint("leave out --reattach to add one");
            return running.last().copied().ok_or_else(none).map(Some);
        }
        let named =
            running.iter().copied().find(|name| options.stdio.attach && options.container.as_deref() == Some(name));
        if let Some(newest) = running.last().filter(|_| named.is_none()) {
            self.say(format_args!(
                "container {newest} is running in this pod already; --reattach joins it, and adds no other"
            ));
        }
        Ok(named)
    }

    /// Runs the command beside the keep-alive script, which then exits with the command's status.
    pub async fn run_beside_keep_alive(
        &self,
        ReadyCommand { running, mut lease, end_check, command }: ReadyCommand<'_>,
        started: &Notify,
        console: &impl Console,
    ) -> Result<u8> {
        let outcome = tokio::select! {
            outcome = running.run(&command, self.builder.options.stdio, end_check, started, console) => outcome,
            never = lease.keep_renewing() => match never {},
        };
        lease.release(*outcome.as_ref().unwrap_or(&SESSION_FAILED)).await;
        outcome
    }

    /// Joins a container's main process, by `pods/attach` and `pods/log`.
    pub async fn run_attached(
        &self,
        pod: &PodRef,
        container: &str,
        stdio: Stdio,
        from_start: bool,
        console: &impl Console,
    ) -> Result<u8> {
        let cluster = &self.agents.cluster;
        let (object, end) = self.wait_for(pod, container).await?;
        if let Some(End { status, start_error: Some(cause) }) = end {
            let mut hint = String::from("the command must be in the image; --image names one that has it");
            if self.builder.mode() == Mode::Copy && !self.builder.removes_pod() {
                hint +=
                    &format!("\nthe copy stays; remove it with: kubectl -n {} delete pod {}", pod.namespace, pod.name);
            }
            let hint = (status != SESSION_FAILED).then_some(hint);
            let error = Error::new(format!("container {container} of {pod} cannot start: {cause}"));
            self.notices.send(Notice::Error(Error { hint, ..error }));
            return Ok(status);
        }
        if stdio.tty && end.is_none() {
            self.say("this terminal is kept in the container's log; if no prompt shows, press Enter");
        }
        if !stdio.tty && !Script::WaitForLog.is_in(inherit::container(&object, container)) {
            warn_of_lossy_runtime(cluster, object["spec"]["nodeName"].text(), self.notices).await;
        }
        let attach = Attach { container: Wait { cluster, pod, container }, notices: self.notices, stdio, from_start };
        let status = attach.run(end.is_some(), console).await;
        if !self.builder.removes_pod()
            && pod.read(cluster).await.is_ok_and(|pod| start::state(&pod, container) == State::Running)
        {
            let PodRef { namespace, name, .. } = pod;
            self.say(match self.builder.mode() {
                Mode::Ephemeral => format!(
                    "it still runs; re-attach with: nodescope -n {namespace} debug {name} -c {container} --attach"
                ),
                _ => format!("it still runs; enter it with: nodescope -n {namespace} shell {name} -c {container}"),
            });
        }
        status
    }

    /// Joins a running ephemeral container. If the user gave a command, or the container's main process is the
    /// keep-alive script, this starts a new process in it.
    pub async fn reattach(&self, name: &str, console: &impl Console) -> Result<u8> {
        let options = self.builder.options;
        let object = self.builder.original();
        let cluster = &self.agents.cluster;
        let pod = &PodRef::of(object);
        let container = inherit::container(object, name);
        self.say(format_args!("joining container {name} of {pod}, which runs {}", container["image"].text()));
        for flag in options.ineffective_flags(container) {
            self.notices.warn(format_args!("{flag} has no effect on a container that runs already"));
        }
        if options.command.is_empty() && !keep_alive::is_in(container) {
            let cause = Error::new("only its log has the output of a container's main process");
            self.allow_inexact(&cause.hint("put a command after -- to start a new process in it"))?;
            let stdin = container["stdin"] == true && !options.no_stdin;
            let stdio = Stdio { attach: true, stdin, tty: stdin && container["tty"] == true };
            return self.run_attached(pod, name, stdio, false, console).await;
        }
        if keep_alive::is_in(container) {
            self.say("the container, and this command with it, will end when the session that added it ends");
        }
        let running = RunningContainer {
            cluster,
            pod: pod.clone(),
            container: container.clone(),
            transport: self.transport(object, name).await?,
        };
        let run = async {
            let end_check = running.end_check().await?;
            if end_check == EndCheck::Unavailable {
                self.allow_inexact(&missing_utilities().hint("the agent needs no shell"))?;
            }
            running.run(&options.command, options.stdio, end_check, &Notify::new(), console).await
        };
        // The kubelet reports an end a moment late.
        run.await.context(format_args!("container {name}")).map_err(|error| match error.hint {
            None if !error.is_closed_pipe() && error.kind != Kind::Forbidden => {
                error.hint("if it has just ended, add a new one")
            }
            _ => error,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_debugger_is_the_last_to_have_started_wherever_it_is_listed() {
        let running = |name, time| json!({"name": name, "state": {"running": {"startedAt": time}}});
        let pod = json!({
            "spec": {"ephemeralContainers": [{"name": "new"}, {"name": "ended"}, {"name": "old"}]},
            "status": {"ephemeralContainerStatuses": [
                running("new", "2025-01-01T10:00:09Z"),
                running("old", "2025-01-01T10:00:01Z"),
                {"name": "ended", "state": {"terminated": {"exitCode": 0}}}]},
        });
        assert_eq!(running_debuggers(&pod), ["old", "new"]);
    }
}
