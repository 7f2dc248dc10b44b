//! Starts processes in a debug container that is running, through the agent or by `pods/exec`.

use std::time::Duration;

use nodescope_link::http2::Channel;
use nodescope_proto::{
    v1,
    v1::{GetImageCommandRequest, GetImageCommandResponse, shell_service_client::ShellServiceClient},
};
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};

use super::{console::Console, keep_alive::shell_of, lease::Lease, options::Stdio, program::Program};
use crate::{
    cluster::Cluster,
    error::{Error, Result},
    objects::Fields,
    pod_exec::{
        Container,
        end_marker::EndMarker,
        scripts::{Script, Shell},
        spool,
    },
    pods::{
        PodRef, remote_command,
        remote_command::{Input, Output, Outputs},
    },
    shell,
    stdio::OutputSender,
};

const LEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// The image's entrypoint, with `arguments` in place of its own if there are any.
pub fn whole_command(image: &GetImageCommandResponse, arguments: &[String]) -> Result<Vec<String>> {
    let command = [&image.entrypoint[..], if arguments.is_empty() { &image.arguments } else { arguments }].concat();
    if command.is_empty() { Err(Error::new("the image names no command")) } else { Ok(command) }
}

/// A way to start a process in a running container.
pub enum Transport {
    Agent(Channel, v1::Target),
    Exec,
}

/// A container in which more processes can be started.
pub struct RunningContainer<'a> {
    pub cluster: &'a Cluster,
    pub pod: PodRef,
    pub container: Value,
    pub transport: Transport,
}

impl RunningContainer<'_> {
    fn by_exec(&self) -> Container {
        Container { cluster: self.cluster.clone(), pod: self.pod.clone(), name: self.container["name"].text().into() }
    }

    async fn exec(&self, command: &[String], stdin: bool, outputs: Outputs) -> Result<(Input, Output)> {
        self.by_exec().exec(command, stdin, outputs).await
    }

    /// Takes the lease of the keep-alive script. This also proves that the transport works, before the user's
    /// command depends on it.
    pub async fn lease(&self) -> Result<Lease> {
        let file = self.container["command"].items().last().map(|word| word.text().to_owned());
        let command = Script::Lease.command(shell_of(&self.container), file.as_slice());
        let take = async {
            let mut lease = match &self.transport {
                Transport::Agent(channel, target) => {
                    let options = shell::Options { stdin: true, ..shell::Options::command(&command) };
                    let (input, output) = shell::start_on(channel.clone(), target, &options).await?;
                    Lease::Agent(input, Box::new(output))
                }
                Transport::Exec => {
                    let (input, output) = self.exec(&command, true, Outputs::Separate).await?;
                    Lease::Exec(input, output)
                }
            };
            if lease.has_output().await? {
                Ok(lease)
            } else {
                Err(Error::new("its shell cannot write the termination log"))
            }
        };
        timeout(LEASE_TIMEOUT, take).await.unwrap_or_else(|_| Err(Error::new("its shell does not answer")))
    }

    /// The image's entrypoint and arguments. Only the agent can ask the runtime for them.
    pub async fn image_command(&self) -> Result<GetImageCommandResponse> {
        let Transport::Agent(channel, target) = &self.transport else {
            return Err(Error::new("only the agent can look up the image's entrypoint"));
        };
        let request = GetImageCommandRequest { target: Some(target.clone()) };
        Ok(ShellServiceClient::new(channel.clone()).get_image_command(request).await?.into_inner())
    }

    /// The whole command line.
    pub async fn command_for(&self, program: &Program) -> Result<Vec<String>> {
        match program {
            Program::Command(command) => Ok(command.clone()),
            Program::Entrypoint(arguments) => whole_command(&self.image_command().await?, arguments),
        }
    }

    /// Runs one of our scripts, drops its output, and returns its exit status.
    pub async fn run_script(&self, script: Script, arguments: &[String]) -> Result<u8> {
        let command = script.command(shell_of(&self.container), arguments);
        if let Transport::Agent(channel, target) = &self.transport {
            let (_input, mut output) =
                shell::start_on(channel.clone(), target, &shell::Options::command(command)).await?;
            loop {
                if let shell::Event::Exit(exit) = output.next().await? {
                    return Ok(exit.status);
                }
            }
        }
        let (_input, mut output) = self.exec(&command, false, Outputs::Separate).await?;
        loop {
            if let remote_command::Reply::Exit(status) = output.next().await? {
                return Ok(status);
            }
        }
    }

    /// How a cut in the output would be noticed. By `pods/exec` that takes a shell in the container.
    pub async fn end_check(&self) -> Result<EndCheck> {
        if matches!(self.transport, Transport::Agent(..)) {
            return Ok(EndCheck::Agent);
        }
        if shell_of(&self.container) == Shell::Busybox {
            return Ok(EndCheck::Marker(Shell::Busybox));
        }
        Ok(self.by_exec().find_shell().await?.map_or(EndCheck::Unavailable, EndCheck::Marker))
    }

    /// An empty command is a shell. `started` is notified once the command has been started.
    pub async fn run(
        &self,
        command: &[String],
        stdio: Stdio,
        end_check: EndCheck,
        started: &Notify,
        console: &impl Console,
    ) -> Result<u8> {
        if let Transport::Agent(channel, target) = &self.transport {
            let terminal = stdio.tty.then(|| console.terminal());
            let options = shell::Options { terminal, stdin: stdio.stdin, ..shell::Options::command(command) };
            let (input, output) = shell::start_on(channel.clone(), target, &options).await?;
            started.notify_one();
            return console.join_agent(input, output, stdio).await;
        }
        let shell = ["sh".to_owned()];
        let command = if command.is_empty() { &shell } else { command };
        let outputs = if stdio.tty { Outputs::Terminal } else { Outputs::Separate };
        let marker = match end_check {
            EndCheck::Marker(shell) => Some(EndMarker::new(shell, outputs)),
            EndCheck::Agent | EndCheck::Unavailable => None,
        };
        let command = marker.as_ref().map_or_else(|| command.to_vec(), |marker| marker.wrap(command));
        let (input, mut output) = self.exec(&command, stdio.stdin, outputs).await?;
        started.notify_one();
        let receive = async |out: &OutputSender| match marker {
            Some(marker) => marker.drain(&mut output, out).await,
            None => spool::drain(&mut output, out).await,
        };
        console.join_api(Some(&input), stdio, false, receive).await
    }
}

/// How it is known that all of a command's output has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCheck {
    /// The agent's protocol ends with the exit status.
    Agent,
    /// A script in this shell writes a marker after the output.
    Marker(Shell),
    /// It is not known.
    Unavailable,
}
