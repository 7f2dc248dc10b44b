//! Creates the debug container, and prepares to run the command in it. If its image has no shell, this tries again.
//!
//! The user's command has never run in a container that is given up.

use std::time::{Duration, Instant};

use nodescope_proto::SESSION_FAILED;
use serde_json::Value;

use super::{Debugger, submit::Submission};
use crate::{
    debug::{
        builder::{Attempt, MainProcess, Mode},
        busybox,
        busybox::{AgentBusybox, ShellSource},
        inherit::container,
        keep_alive,
        lease::Lease,
        options::Streams,
        program::Program,
        running::{EndCheck, RunningContainer, Transport},
    },
    error::{Context, Error, Result},
    objects::Fields,
    pod_exec::missing_utilities,
    pod_exec::scripts::Shell,
    pods::{
        PodRef, named, start,
        start::{End, Obstacle, State, Wait},
    },
};

/// On a very busy node, the runtime can mount the termination log before the agent has put busybox there.
const MAX_BUSYBOX_REQUESTS: usize = 2;
/// The kubelet reports a container's end this much later at most.
const REPORT_DELAY: Duration = Duration::from_secs(3);

/// A container whose keep-alive script is running, and all that it takes to run the command there.
pub struct ReadyCommand<'a> {
    pub running: RunningContainer<'a>,
    pub lease: Lease,
    pub end_check: EndCheck,
    pub command: Vec<String>,
}

pub struct Started<'a> {
    pub pod: PodRef,
    /// The attempt that worked.
    pub attempt: Attempt,
    /// `None` if the command is the container's main process.
    pub ready: Option<ReadyCommand<'a>>,
    pub agent_busybox: Option<AgentBusybox>,
}

/// Why a container cannot be used, where another attempt may work.
pub enum Unusable {
    NoShell(Error),
    /// No process can be started in it.
    Unreachable(Error),
}

impl From<Unusable> for Error {
    fn from((Unusable::NoShell(cause) | Unusable::Unreachable(cause)): Unusable) -> Self {
        cause
    }
}

fn lacks_shell(shell_source: &ShellSource) -> Error {
    Error::new(match shell_source {
        ShellSource::Image => "the image lacks sh or sleep".into(),
        ShellSource::Agent => "the image lacks sh or sleep, and the agent's busybox did not start".into(),
        ShellSource::InitContainer { image, .. } => {
            format!("the image lacks sh or sleep, and the busybox of {image} did not start")
        }
    })
}

/// Whether an earlier debug container of this pod found no shell in the image that `wanted` has.
fn is_known_to_lack_shell(pod: &Value, wanted: &Value) -> bool {
    pod["spec"]["ephemeralContainers"].items().iter().any(|earlier| {
        let state = start::state(pod, earlier["name"].text());
        earlier["image"] == wanted["image"]
            && earlier["imagePullPolicy"] != "Always"
            && wanted["imagePullPolicy"] != "Always"
            && named(&earlier["env"], "PATH") == named(&wanted["env"], "PATH")
            && keep_alive::is_in(earlier)
            && keep_alive::shell_of(earlier) == Shell::Sh
            && matches!(state, State::Ended(End { status: 127, start_error: Some(_) }))
    })
}

impl<'a> Debugger<'a> {
    /// Waits until a container runs or has ended.
    pub async fn wait_for(&self, pod: &PodRef, container: &str) -> Result<(Value, Option<End>)> {
        let options = self.builder.options;
        let hint = |obstacle| match (obstacle, self.builder.mode()) {
            (Obstacle::Image, Mode::Ephemeral) => {
                Some("check --image; only the pod's own pull secrets apply to it".into())
            }
            (Obstacle::Image, _) => Some("check the image's name; a private registry needs --image-pull-secret".into()),
            (Obstacle::InitContainer, _) => {
                Some("leave the init containers out with --keep-init-containers=false".into())
            }
            (Obstacle::Kubelet, Mode::Copy) if self.builder.is_pinned_by_data() => {
                Some("the copy goes where the original's data is; --same-node=false lets it go elsewhere".into())
            }
            (Obstacle::Kubelet, Mode::Node | Mode::Copy) => {
                Some("--priority-class system-node-critical gets onto a full node, and can evict other pods".into())
            }
            _ => None,
        };
        Wait { cluster: &self.agents.cluster, pod, container }.until_started(options.timeout, options.quiet, hint).await
    }

    pub async fn create(&self, attempt: &Attempt) -> Result<PodRef> {
        let builder = &self.builder;
        let pod = PodRef::of(&self.submit(attempt, Submission::Create).await?);
        let suffix = if builder.removes_pod() { ", which is removed afterwards" } else { "" };
        self.say(match builder.mode() {
            Mode::Ephemeral => format!("added container {} to {pod}", attempt.name),
            Mode::Copy if builder.is_trial() => format!("trying whether the copy can start, as {pod}"),
            Mode::Copy => format!("created the copy {pod}{suffix}"),
            Mode::Node => format!("created {pod}{suffix}"),
        });
        Ok(pod)
    }

    async fn take_lease(&self, object: &Value, name: &str, program: &Program) -> Result<ReadyCommand<'a>> {
        let mut running = RunningContainer {
            cluster: &self.agents.cluster,
            pod: PodRef::of(object),
            container: container(object, name).clone(),
            transport: self.transport(object, name).await?,
        };
        let command = running.command_for(program).await;
        let mut lease = running.lease().await;
        // The agent may not know the runtime, or have `exec` switched off.
        if lease.is_err()
            && matches!(running.transport, Transport::Agent(..))
            && self.builder.options.streams == Streams::Auto
        {
            running.transport = Transport::Exec;
            lease = running.lease().await;
        }
        let lease = lease?;
        Ok(ReadyCommand { end_check: running.end_check().await?, running, lease, command: command? })
    }

    /// Waits for a script that is the container's main process, and takes the lease if it is the keep-alive script.
    pub async fn prepare_command(
        &self,
        pod: &PodRef,
        attempt: &Attempt,
    ) -> Result<Result<Option<ReadyCommand<'a>>, Unusable>> {
        if attempt.main_process == MainProcess::Command {
            return Ok(Ok(None));
        }
        let cluster = &self.agents.cluster;
        let no_shell = || Ok(Err(Unusable::NoShell(lacks_shell(&attempt.shell_source))));
        let (object, end) = match self.wait_for(pod, &attempt.name).await {
            Ok(started) => started,
            Err(error) if pod.read(cluster).await.is_ok_and(|pod| busybox::copy_has_failed(&pod)) => {
                return Ok(Err(Unusable::NoShell(Error::new(format!("the image lacks sh or sleep, and {error}")))));
            }
            Err(error) => return Err(error),
        };
        let program = match (&attempt.main_process, end) {
            (_, Some(End { status: SESSION_FAILED, start_error: Some(cause) }))
                if attempt.shell_source != ShellSource::Agent =>
            {
                return Err(Error::new(format!("container {} of {pod} cannot start: {cause}", attempt.name)));
            }
            (MainProcess::KeepAlive(_), Some(End { status: status @ 129.., .. })) => {
                return Err(Error::new(format!(
                    "container {} of {pod} was killed, with status {status}",
                    attempt.name
                )));
            }
            (_, Some(End { start_error: Some(_), .. })) | (MainProcess::KeepAlive(_), Some(_)) => return no_shell(),
            (MainProcess::KeepAlive(program), None) => program,
            (MainProcess::Command | MainProcess::WrappedCommand, _) => return Ok(Ok(None)),
        };
        match self.take_lease(&object, &attempt.name, program).await {
            Ok(ReadyCommand { end_check: EndCheck::Unavailable, lease, .. }) => {
                lease.release(SESSION_FAILED).await;
                Ok(Err(Unusable::NoShell(missing_utilities())))
            }
            Ok(ready) => Ok(Ok(Some(ready))),
            // With no `sleep` the script ends at once, but may be seen running first.
            Err(cause) => match (Wait { cluster, pod, container: &attempt.name }).until_ended(REPORT_DELAY).await {
                Ok(Some(End { status: 127, .. })) => no_shell(),
                _ => Ok(Err(Unusable::Unreachable(cause))),
            },
        }
    }

    /// Changes `attempt` to take its shell from elsewhere.
    async fn use_busybox(&self, attempt: &mut Attempt) -> Result<Option<AgentBusybox>> {
        let builder = &self.builder;
        if builder.mode() == Mode::Ephemeral {
            let agent_busybox = AgentBusybox::request(self.agents, builder.original(), &attempt.name).await?;
            attempt.shell_source = ShellSource::Agent;
            return Ok(Some(agent_busybox));
        }
        let wanted = builder.build(attempt)?.pod;
        attempt.shell_source =
            ShellSource::for_new_pod(self.agents, wanted["spec"]["nodeName"].as_str(), builder.options.default_image())
                .await;
        Ok(None)
    }

    /// Changes `attempt` to the next thing to try, or fails if the options allow nothing else.
    async fn next_attempt(
        &self,
        unusable: Unusable,
        attempt: &mut Attempt,
        retries: usize,
    ) -> Result<Option<AgentBusybox>> {
        let options = self.builder.options;
        let may_use_busybox = attempt.main_process != MainProcess::WrappedCommand
            && (attempt.shell_source == ShellSource::Image
                || attempt.shell_source == ShellSource::Agent && retries < MAX_BUSYBOX_REQUESTS);
        let cause = match unusable {
            Unusable::NoShell(cause) if may_use_busybox => match self.use_busybox(attempt).await {
                Ok(agent_busybox) => {
                    self.say(format_args!("{cause}, so the container gets a busybox beside its own files"));
                    return Ok(agent_busybox);
                }
                Err(error) => Error { message: format!("{cause}, and the agent cannot supply them: {error}"), ..error },
            },
            unusable => unusable.into(),
        };
        if attempt.main_process == MainProcess::Command || matches!(options.streams, Streams::Agent | Streams::Exec) {
            return Err(cause);
        }
        self.allow_inexact(&cause)?;
        attempt.main_process = MainProcess::Command;
        attempt.shell_source = ShellSource::Image;
        self.require_attach(&PodRef::of(&self.builder.build(attempt)?.pod)).await.context(&cause)?;
        self.say(format_args!("{cause}, so your command runs as the main process of a new container"));
        Ok(None)
    }

    pub async fn start(&self, mut attempt: Attempt) -> Result<Started<'a>> {
        let builder = &self.builder;
        let cluster = &self.agents.cluster;
        let mut unusable = None;
        // Each try leaves an ephemeral container in the pod for good.
        if builder.mode() == Mode::Ephemeral
            && attempt.main_process != MainProcess::Command
            && is_known_to_lack_shell(builder.original(), &builder.build(&attempt)?.container)
        {
            unusable = Some(Unusable::NoShell(lacks_shell(&ShellSource::Image)));
        }
        let mut retries = 0;
        loop {
            let mut agent_busybox = None;
            if let Some(unusable) = unusable {
                agent_busybox = self.next_attempt(unusable, &mut attempt, retries).await?;
                retries += 1;
            }
            let created = Instant::now();
            let pod = self.create(&attempt).await?;
            let prepared = self.prepare_command(&pod, &attempt).await;
            if !matches!(prepared, Ok(Ok(_))) {
                self.check_deadline(&pod, created).await?;
            }
            unusable = match prepared {
                Ok(Ok(ready)) => return Ok(Started { pod, attempt, ready, agent_busybox }),
                Ok(Err(unusable)) => Some(unusable),
                Err(error) if builder.options.replace => return pod.delete(cluster).await.and(Err(error)),
                Err(error) => return Err(error),
            };
            match builder.mode() {
                Mode::Ephemeral => attempt.name = builder.unused_name()?,
                Mode::Copy | Mode::Node => pod.delete(cluster).await?,
            }
        }
    }
}
