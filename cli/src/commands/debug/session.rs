//! One target, from the checks to the exit status.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{
    attach::{Attach, warn_of_lossy_runtime},
    container::lingers,
    holder::{self, Held, Way},
    inherit::containers,
    options::{Session, Streams, on},
    plan::{Choice, Launch, Mode, Plan, Planner},
};
use crate::{
    args::SESSION_FAILED,
    connect::Remote,
    error::{Context, Error, Kind, Result},
    objects::Fields,
    output,
    pods::{
        PodRef, Write, kubelet,
        start::{self, End, Obstacle, State, Wait},
    },
};

/// The kubelet stops a pod first, and says why afterwards.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Debugger<'a> {
    pub remote: &'a Remote,
    pub planner: Planner<'a>,
}

fn container<'a>(pod: &'a Value, name: &str) -> &'a Value {
    containers(pod).find(|container| container["name"] == name).unwrap_or(&Value::Null)
}

/// The ephemeral containers that are running, oldest first.
pub fn running_debuggers(pod: &Value) -> Vec<&str> {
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
    async fn started(&self, pod: &PodRef, container: &str) -> Result<(Value, Option<End>)> {
        let (options, mode) = (self.planner.options, self.planner.mode());
        let hint = |obstacle| match (obstacle, mode) {
            (Obstacle::Image, Mode::Ephemeral) => {
                Some("check --image; only the pod's own pull secrets apply to it".into())
            }
            (Obstacle::Image, _) => Some("check the image's name; a private registry needs --image-pull-secret".into()),
            (Obstacle::InitContainer, _) => {
                Some("leave the init containers out with --keep-init-containers=false".into())
            }
            (Obstacle::Kubelet, Mode::Node | Mode::Copy) => {
                Some("--priority-class system-node-critical gets onto a full node, and can evict other pods".into())
            }
            _ => None,
        };
        Wait { cluster: &self.remote.cluster, pod, container }
            .until_started(options.timeout, on(options.quiet), hint)
            .await
    }

    /// The inner error says why the holder is of no use. The command has not been started then.
    async fn run_held(&self, pod: &PodRef, Choice { name, launch, .. }: Choice<'_>) -> Result<Result<u8>> {
        let (object, end) = self.started(pod, name).await?;
        match end {
            Some(End { status: SESSION_FAILED, start_error: Some(cause) }) => return Err(Error::new(cause)),
            Some(_) => return Ok(Err(Error::new("the image lacks sh or sleep"))),
            None => {}
        }
        let enter = async {
            let way = self.way(&object, name).await?;
            let mut held = Held { cluster: &self.remote.cluster, pod, container: container(&object, name), way };
            let given = &self.planner.options.command;
            let command = match launch {
                Launch::HeldForEntrypoint => held.image_command(given).await,
                _ => Ok(given.clone()),
            };
            let mut lease = held.lease().await;
            // The agent may not know the runtime, or have `exec` switched off.
            if lease.is_err() && matches!(held.way, Way::Agent(..)) && self.planner.options.streams == Streams::Auto {
                held.way = Way::Exec;
                lease = held.lease().await;
            }
            Ok::<_, Error>((held, lease?, command?))
        };
        let (held, lease, command) = match enter.await {
            Ok(entered) => entered,
            Err(cause) => return Ok(Err(cause)),
        };
        let outcome = tokio::select! {
            outcome = held.run(&command, self.planner.session) => outcome,
            never = lease.keep_open() => match never {},
        };
        lease.release(*outcome.as_ref().unwrap_or(&SESSION_FAILED)).await;
        outcome.map(Ok)
    }

    async fn run_attached(&self, pod: &PodRef, container: &str, session: Session, from_start: bool) -> Result<u8> {
        let (options, cluster) = (self.planner.options, &self.remote.cluster);
        let (object, end) = self.started(pod, container).await?;
        if let Some(End { status, start_error: Some(cause) }) = end {
            let mut hint = String::from("the command must be in the image; --image names one that has it");
            if self.planner.mode() == Mode::Copy && !self.planner.removes_pod() {
                hint +=
                    &format!("\nthe copy stays; remove it with: kubectl -n {} delete pod {}", pod.namespace, pod.name);
            }
            let hint = (status != SESSION_FAILED).then_some(hint);
            output::error(&Error {
                hint,
                ..Error::new(format!("container {container} of {pod} cannot start: {cause}"))
            });
            return Ok(status);
        }
        if session.tty && end.is_none() {
            options.say("this terminal is kept in the container's log; if no prompt shows, press Enter");
        }
        if !session.tty && !lingers(self::container(&object, container)) {
            warn_of_lossy_runtime(cluster, object["spec"]["nodeName"].text()).await;
        }
        let status = Attach { place: Wait { cluster, pod, container }, session, from_start }.run(end.is_some()).await;
        if !self.planner.removes_pod()
            && pod.read(cluster).await.is_ok_and(|pod| start::state(&pod, container) == State::Running)
        {
            let PodRef { namespace, name, .. } = pod;
            options.say(match self.planner.mode() {
                Mode::Ephemeral => format!(
                    "it still runs; re-attach with: nodescope -n {namespace} debug {name} -c {container} --attach"
                ),
                _ => format!("it still runs; enter it with: nodescope -n {namespace} shell {name} -c {container}"),
            });
        }
        status
    }

    /// Joins a running ephemeral container. A command, or a holder, means a new process in it.
    pub async fn reattach(&self, name: &str) -> Result<u8> {
        let Planner { options, session, .. } = self.planner;
        let (object, cluster) = (self.planner.original(), &self.remote.cluster);
        let (pod, container) = (&PodRef::of(object), container(object, name));
        options.say(format_args!("joining container {name} of {pod}, which runs {}", container["image"].text()));
        for flag in options.shaping_flags(container) {
            output::warning(format_args!("{flag} has no effect on a container that runs already"));
        }
        if options.command.is_empty() && !holder::is_in(container) {
            let stdin = container["stdin"] == true && !options.no_stdin;
            return self
                .run_attached(pod, name, Session { attach: true, stdin, tty: stdin && container["tty"] == true }, false)
                .await;
        }
        if holder::is_in(container) {
            options.say("it ends, and this command with it, when the session that added it does");
        }
        let held = Held { cluster, pod, container, way: self.way(object, name).await? };
        // The kubelet reports an end a moment late.
        held.run(&options.command, session).await.context(format_args!("container {name}")).map_err(|error| match error
            .hint
        {
            None if !error.is_closed_pipe() && error.kind != Kind::Forbidden => {
                error.hint("if it has just ended, add a new one")
            }
            _ => error,
        })
    }

    async fn create(&self, choice: Choice<'_>) -> Result<PodRef> {
        let (planner, cluster, options) = (&self.planner, &self.remote.cluster, self.planner.options);
        let pod = PodRef::of(&planner.submit(cluster, choice, Write::ForReal).await?);
        let fate = if planner.removes_pod() { ", which is removed afterwards" } else { "" };
        options.say(match planner.mode() {
            Mode::Ephemeral => format!("added container {} to {pod}", choice.name),
            Mode::Copy => format!("created the copy {pod}{fate}"),
            Mode::Node => format!("created {pod}{fate}"),
        });
        if on(options.replace) {
            let original = PodRef::of(planner.original());
            original
                .delete(cluster)
                .await
                .context(format_args!("the copy exists, but {original} cannot be deleted"))?;
            options.say(format_args!("deleted the original {original}, for --replace"));
        }
        Ok(pod)
    }

    async fn leave_running(&self, pod: &PodRef, names: &[&str]) -> Result<u8> {
        let options = self.planner.options;
        for name in names.iter().filter(|_| !options.no_wait) {
            let started =
                self.started(pod, name).await.and_then(|(_, end)| match end.and_then(|end| end.start_error) {
                    Some(cause) => Err(Error::new(format!("container {name} of {pod} cannot start: {cause}"))),
                    None => Ok(()),
                });
            if started.is_err() && self.planner.mode() == Mode::Node && !options.keep {
                pod.delete(&self.remote.cluster).await?;
            }
            started?;
        }
        if let [name] = names {
            options.say(format_args!(
                "not attached, for lack of -i or --attach; see: kubectl -n {} logs {} -c {name}",
                pod.namespace, pod.name
            ));
        }
        Ok(0)
    }

    pub async fn run(&self, mut choice: Choice<'_>, plan: &Plan) -> Result<u8> {
        let (planner, cluster, options) = (&self.planner, &self.remote.cluster, self.planner.options);
        if let Some(node) = plan.pod["spec"]["nodeName"].as_str().filter(|_| !options.no_wait) {
            kubelet::require_alive(cluster, node).await?;
        }
        if !planner.session.attach {
            let all = plan.pod["spec"]["containers"].items().iter().map(|container| container["name"].text());
            let names: Vec<_> = if plan.container.is_null() { all.collect() } else { vec![choice.name] };
            return self.leave_running(&self.create(choice).await?, &names).await;
        }
        choice.launch = self.launch(&plan.pod, &plan.container).await?;
        let (created, mut pod) = (Instant::now(), self.create(choice).await?);
        let outcome = self.run_session(&mut pod, choice).await;
        let deadline = plan.pod["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs);
        match deadline.filter(|deadline| planner.mode() != Mode::Ephemeral && created.elapsed() >= *deadline) {
            Some(deadline) if !matches!(outcome, Ok(0)) && self.ended_by_deadline(&pod).await => {
                let time = humantime::format_duration(deadline);
                Err(Error::new(format!("the kubelet ended {pod} at its deadline of {time}")).hint("raise --deadline"))
            }
            _ => outcome,
        }
    }

    async fn ended_by_deadline(&self, pod: &PodRef) -> bool {
        let asked = Instant::now();
        while let Ok(object) = pod.read(&self.remote.cluster).await {
            if object["status"]["reason"].is_string() || asked.elapsed() >= REPORT_PATIENCE {
                return object["status"]["reason"] == "DeadlineExceeded";
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        false
    }

    /// Replaces `pod` if it has to be made again.
    async fn run_session(&self, pod: &mut PodRef, choice: Choice<'_>) -> Result<u8> {
        let (planner, cluster, options) = (&self.planner, &self.remote.cluster, self.planner.options);
        let cause = match choice.launch {
            Launch::Held | Launch::HeldForEntrypoint => match self.run_held(pod, choice).await? {
                Err(cause) if options.streams == Streams::Auto => cause,
                outcome => return outcome,
            },
            Launch::Lingering if self.lacks_shell(pod, choice.name).await? => Error::new("the image lacks sh"),
            _ => return self.run_attached(pod, choice.name, planner.session, true).await,
        };
        self.require_attach(pod).await.context(&cause)?;
        options.say(format_args!("starting again, to attach to the command itself: {cause}"));
        let name = match planner.mode() {
            Mode::Ephemeral => planner.unused_name()?,
            Mode::Copy | Mode::Node => pod.delete(cluster).await.map(|()| choice.name.into())?,
        };
        *pod = self.create(Choice { name: &name, launch: Launch::Direct, ..choice }).await?;
        self.run_attached(pod, &name, planner.session, true).await
    }

    async fn lacks_shell(&self, pod: &PodRef, name: &str) -> Result<bool> {
        let (_, end) = self.started(pod, name).await?;
        Ok(end.is_some_and(|end| end.start_error.is_some() && end.status != SESSION_FAILED))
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
