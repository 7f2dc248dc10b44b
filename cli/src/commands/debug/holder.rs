//! Runs the command beside a holder: a script that only keeps the debug container alive.
//!
//! A container's own process starts before anyone can attach, and its log merges and rewrites its output.
//! A command that is started afterwards has neither fault. A second, idle session is the holder's lease: when that
//! ends, however it ends, so does the container.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use nodescope_proto::{
    channel::Channel,
    v1::{self, GetImageCommandRequest, RunStart, run_request::Event, shell_service_client::ShellServiceClient},
};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    container::{unshellable_variable, verbatim},
    options::Session,
    relay,
    sealed::Seal,
};
use crate::{
    cluster::Cluster,
    commands::shell::{
        attached,
        call::{self, Call, Requests},
    },
    error::{Error, Result},
    objects::Fields,
    output::{self, Pump, Stream},
    pods::{
        PodRef,
        remote_command::{self, Input, Output, Outputs, Request},
        unset,
    },
};

const NAME: &str = "nodescope-holder";
/// The two scripts talk through the termination log, which any user can write even on a read-only root.
const LEASED: &str = r#"trap 'exit 143' TERM
lease= waited=0
while sleep 1 || exit 127; do
  [ -z "$lease" ] || [ -d "/proc/$lease" ] || waited=60
  read -r word number <"$1"
  case $word in
    exit) : >"$1"; exit "$number" ;;
    lease) lease=$number ;;
    *) waited=$((waited + 1)) ;;
  esac
  [ "$waited" -lt 60 ] || { : >"$1"; exit 125; }
done"#;
/// A copy stays open after its first session.
const LASTING: &str = "trap 'exit 0' TERM; while :; do sleep 3600 & wait $! || exit; done";
const LEASE: &str = r#"echo "lease $$" >"$1" && echo held && while read -r status; do [ -z "$status" ] || { echo "exit $status" >"$1"; exit; }; done"#;
const PATIENCE: Duration = Duration::from_secs(30);

fn termination_log(container: &Value) -> &str {
    container["terminationMessagePath"].as_str().unwrap_or("/dev/termination-log")
}

/// Puts the holder in place of the container's command.
pub fn install(container: &mut Value, leased: bool) {
    let (script, file) = if leased { (LEASED, termination_log(container)) } else { (LASTING, "/dev/null") };
    container["command"] = ["sh", "-c", script, NAME, file].map(verbatim).into();
    ["args", "lifecycle", "stdin", "stdinOnce", "tty"].iter().for_each(|field| unset(container, field));
}

pub fn is_in(container: &Value) -> bool {
    container["command"][3] == NAME
}

/// A way to start a process in a running container.
pub enum Way {
    Agent(Channel, v1::Target),
    Exec,
}

pub struct Held<'a> {
    pub cluster: &'a Cluster,
    pub pod: &'a PodRef,
    pub container: &'a Value,
    pub way: Way,
}

pub enum Lease {
    Agent(Box<Call>, Requests),
    Exec(Input, Output),
}

impl Lease {
    /// The next message: true for output, false for the end.
    async fn speaks(&mut self) -> Result<bool> {
        loop {
            match self {
                Self::Agent(call, _) => match call.next().await? {
                    call::Reply::Output(Stream::Out, _) => return Ok(true),
                    call::Reply::Exit { .. } => return Ok(false),
                    _ => {}
                },
                Self::Exec(_, output) => match output.next().await? {
                    remote_command::Reply::Output(Stream::Out, _) => return Ok(true),
                    remote_command::Reply::Exit(_) => return Ok(false),
                    remote_command::Reply::Output(..) => {}
                },
            }
        }
    }

    /// The API server and the runtime close an exec that has been idle for four hours.
    pub async fn keep_open(&self) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_secs(60)).await;
            if let Self::Exec(input, _) = self {
                input.write(b"\n").await;
            }
        }
    }

    /// Has the holder exit with the command's status. If this fails, it still exits once the lease has gone.
    pub async fn release(mut self, status: u8) {
        let line = format!("{status}\n");
        let release = async {
            match &self {
                Self::Agent(_, requests) => requests.send(Event::Stdin(line.into())).await,
                Self::Exec(input, _) => input.write(line.as_bytes()).await,
            };
            while let Ok(true) = self.speaks().await {}
        };
        let _ = timeout(Duration::from_secs(3), release).await;
    }
}

fn run_start(target: &v1::Target, command: &[String]) -> RunStart {
    RunStart {
        target: Some(target.clone()),
        command: command.iter().cloned().map(Bytes::from).collect(),
        ..Default::default()
    }
}

impl Held<'_> {
    async fn exec(&self, command: &[String], stdin: bool, outputs: Outputs) -> Result<(Input, Output)> {
        let container = self.container["name"].text();
        Request { pod: self.pod, container, command: Some(command), stdin, outputs }.open(self.cluster).await
    }

    /// This also proves that the way works, before the user's command depends on it.
    pub async fn lease(&self) -> Result<Lease> {
        let command = ["sh", "-c", LEASE, "nodescope-lease", self.container["command"][4].text()].map(String::from);
        let take = async {
            let mut lease = match &self.way {
                Way::Agent(channel, target) => {
                    let (call, requests) = Call::start(channel.clone(), run_start(target, &command), true).await?;
                    Lease::Agent(Box::new(call), requests)
                }
                Way::Exec => {
                    let (input, output) = self.exec(&command, true, Outputs::Separate).await?;
                    Lease::Exec(input, output)
                }
            };
            if lease.speaks().await? {
                Ok(lease)
            } else {
                Err(Error::new("its shell cannot write the termination log"))
            }
        };
        timeout(PATIENCE, take).await.unwrap_or_else(|_| Err(Error::new("its shell does not answer")))
    }

    /// What the image runs, with `arguments` in place of its own if there are any.
    pub async fn image_command(&self, arguments: &[String]) -> Result<Vec<String>> {
        let Way::Agent(channel, target) = &self.way else {
            return Err(Error::new("only the agent can look up the image's entrypoint"));
        };
        let request = GetImageCommandRequest { target: Some(target.clone()) };
        let image = ShellServiceClient::new(channel.clone()).get_image_command(request).await?.into_inner();
        let command = [&image.entrypoint[..], if arguments.is_empty() { &image.arguments } else { arguments }].concat();
        Some(command).filter(|command| !command.is_empty()).ok_or_else(|| Error::new("the image names no command"))
    }

    /// An empty command is a shell.
    pub async fn run(&self, command: &[String], session: Session) -> Result<u8> {
        if let Way::Agent(channel, target) = &self.way {
            return attached::run(channel.clone(), run_start(target, command), session.tty, session.stdin).await;
        }
        let shell = ["sh".to_owned()];
        let outputs = if session.tty { Outputs::Terminal } else { Outputs::Separate };
        let command = if command.is_empty() { &shell } else { command };
        // A container with a holder has a shell. A terminal's user sees for themselves how a command ends.
        let (can_seal, at_risk) = (is_in(self.container) && !session.tty, unshellable_variable(self.container));
        if let Some(name) = at_risk.filter(|_| can_seal) {
            output::warning(format_args!(
                "a script could lose the variable {name}, so none guards the end of the output; the agent needs none"
            ));
        }
        let seal = (can_seal && at_risk.is_none()).then(Seal::new);
        let command = seal.as_ref().map_or_else(|| command.to_vec(), |seal| seal.wrap(command));
        let (input, mut output) = self.exec(&command, session.stdin, outputs).await?;
        let show = async |pump: &Pump| match seal {
            Some(seal) => seal.drain(&mut output, pump).await,
            None => relay::drain(&mut output, pump).await,
        };
        relay::with_input(Some(&input), session, false, show).await
    }
}
