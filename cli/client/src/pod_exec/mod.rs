//! Commands in a container by `pods/exec`, with the user's own right to that.
//!
//! `debug` uses it where there is no agent. `shell`, `cp` and `probe` do where the agent cannot use the runtime.

pub mod end_marker;
pub mod scripts;
pub mod spool;

use k8s_openapi::api::core::v1::Pod;

use self::scripts::{DROPS_VARIABLES, Script, Shell};
use crate::{
    client::Client,
    cluster::Cluster,
    error::{Error, Kind, Result},
    pods::{
        PodRef,
        remote_command::{Input, Output, Outputs, Reply, Request},
    },
    target::{Target, pod},
};

/// A running container.
#[derive(Clone)]
pub struct Container {
    pub cluster: Cluster,
    pub pod: PodRef,
    pub name: String,
}

/// Why [`Container::find_shell`] finds none.
pub fn missing_utilities() -> Error {
    Error::new("the image lacks one of sh, env, grep, sed, sleep and tr")
}

impl Container {
    /// The target's container, if the agent's `refusal` is one that `pods/exec` may get past. The user is told.
    pub async fn in_place_of_agent(client: &Client, target: &Target, refusal: &Error) -> Result<Self> {
        let named = target.proto.as_pod().filter(|pod| refusal.kind == Kind::OnlyByExec && !pod.container.is_empty());
        let named = named.ok_or_else(|| refusal.clone())?;
        let cluster = client.cluster().await?.clone();
        // `pods/exec` goes by name alone, and another pod may have that by now.
        pod::read_again(&cluster, target)
            .await?
            .ok_or_else(|| Error::new("the pod was deleted").kind(Kind::NotFound))?;
        client
            .notices()
            .warn_once("by pods/exec", format_args!("using pods/exec with your own rights, since {refusal}"));
        let pod = PodRef { namespace: named.namespace.clone(), name: named.name.clone(), uid: named.uid.clone() };
        Ok(Self { cluster, pod, name: named.container.clone() })
    }

    /// Fails if the pod is known to be deleted, which explains a failure better than its symptom does.
    pub async fn require_pod(&self) -> Result<()> {
        match self.cluster.in_namespace::<Pod>(&self.pod.namespace).get_opt(&self.pod.name).await {
            Ok(found)
                if found.as_ref().is_none_or(|it| {
                    pod::uid_on_node(it) != self.pod.uid || it.metadata.deletion_timestamp.is_some()
                }) =>
            {
                Err(Error::new("the pod was deleted").kind(Kind::NotFound))
            }
            _ => Ok(()),
        }
    }

    pub async fn exec(&self, command: &[String], stdin: bool, outputs: Outputs) -> Result<(Input, Output)> {
        Request { pod: &self.pod, container: &self.name, command: Some(command), stdin, outputs }
            .open(&self.cluster)
            .await
    }

    /// Runs a script, and drops its output. `None` if there is no such shell.
    pub async fn status_of(&self, script: Script, shell: Shell, arguments: &[String]) -> Result<Option<u8>> {
        let (_input, mut output) = self.exec(&script.command(shell, arguments), false, Outputs::Separate).await?;
        loop {
            match output.next().await {
                Ok(Reply::Output(..)) => {}
                Ok(Reply::Exit(status)) => return Ok(Some(status)),
                Err(error) if error.kind == Kind::NoApiServer => return Err(error),
                // The runtime reports a missing program as an error, and each has its own words for that.
                Err(_) => return Ok(None),
            }
        }
    }

    /// The image's shell that can run the scripts.
    pub async fn find_shell(&self) -> Result<Option<Shell>> {
        let check = |shell| self.status_of(Script::CheckShell, shell, &[]);
        Ok(match check(Shell::Sh).await? {
            // This sh could pass on those variables only by showing their values in a command line for an instant.
            Some(DROPS_VARIABLES) if check(Shell::Bash).await? == Some(0) => Some(Shell::Bash),
            Some(0 | DROPS_VARIABLES) => Some(Shell::Sh),
            _ => None,
        })
    }
}
