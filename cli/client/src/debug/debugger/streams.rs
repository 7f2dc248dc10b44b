//! Chooses how a session's input and output travel, and checks the rights for that before anything is created.

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use nodescope_proto::{
    right::{Permission, Right, Scope},
    v1::PodTarget,
};
use serde_json::Value;

use super::Debugger;
use crate::{
    connect,
    debug::{
        builder::{MainProcess, Manifest, PodBuilder},
        options::Streams,
        program::Program,
        running::Transport,
    },
    error::{Context, Error, Result},
    objects::{Fields, well_known::is_sandbox},
    pods,
    pods::PodRef,
};

impl Debugger<'_> {
    async fn is_allowed(&self, attributes: ResourceAttributes) -> bool {
        // If the question cannot be asked, the request itself will show any refusal.
        self.agents.cluster.can_i(attributes).await.unwrap_or(true)
    }

    async fn require(&self, pod: &PodRef, verb: &str, subresource: &str) -> Result<()> {
        let PodRef { namespace, name, .. } = pod.clone();
        let message =
            format!("you lack {verb} on pods/{subresource} in namespace {namespace}, so there would be no session");
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            resource: Some("pods".into()),
            subresource: Some(subresource.into()),
            namespace: Some(namespace),
            name: Some(name),
            ..Default::default()
        };
        if self.is_allowed(attributes).await {
            Ok(())
        } else {
            Err(Error::new(message).hint("ask for it, or give --attach=false"))
        }
    }

    /// A WebSocket takes `get`, and from Kubernetes 1.35 `create` as well.
    async fn require_stream(&self, pod: &PodRef, subresource: &str) -> Result<()> {
        let (get, create) =
            tokio::join!(self.require(pod, "get", subresource), self.require(pod, "create", subresource));
        get?;
        let Err(refusal) = create else { return Ok(()) };
        let version = pods::get(&self.agents.cluster, "/version").await.unwrap_or_default();
        let minor = version["minor"].text().trim_end_matches('+').parse::<u32>();
        if minor.is_ok_and(|minor| minor >= 35) { Err(refusal) } else { Ok(()) }
    }

    pub async fn require_attach(&self, pod: &PodRef) -> Result<()> {
        self.require(pod, "get", "log").await?;
        if self.builder.options.stdio.stdin { self.require_stream(pod, "attach").await } else { Ok(()) }
    }

    async fn may_exec(&self, pod: &PodRef) -> bool {
        tokio::try_join!(self.require(pod, "get", "exec"), self.require(pod, "create", "exec")).is_ok()
    }

    async fn check_agent_rights(&self, pod: &Value) -> Result<()> {
        let PodRef { namespace, name, .. } = PodRef::of(pod);
        let spec = &pod["spec"];
        let node = spec["nodeName"].text();
        if is_sandbox(spec["runtimeClassName"].text()) {
            return Err(Error::new("the pod's runtime is a sandbox"));
        }
        let shares_node = ["hostNetwork", "hostPID", "hostIPC"].iter().any(|namespace| spec[namespace] == true);
        for scope in
            [Scope::Pod { namespace, name }].into_iter().chain(shares_node.then(|| Scope::Node { name: node.into() }))
        {
            let permission = Permission { right: Right::Exec, scope };
            if !self.is_allowed(permission.attributes()).await {
                return Err(Error::new(format!("you lack {permission}")));
            }
        }
        Ok(())
    }

    /// Fails unless an agent will run a command in this pod, as far as can be told before the container exists.
    pub async fn check_agent(&self, pod: &Value) -> Result<()> {
        self.check_agent_rights(pod).await?;
        match pod["spec"]["nodeName"].text() {
            "" if self.agents.installed.all().await?.is_empty() => Err(Error::new("no agent is installed")),
            "" => Ok(()),
            node => self.agents.installed_stream(node).await.map(drop),
        }
    }

    /// Output that may be cut or altered is only for a person at a terminal, or for a user who chose that with `--streams`.
    /// `cause` says why exact output is not possible.
    pub fn allow_inexact(&self, cause: &Error) -> Result<()> {
        if self.output_is_terminal || matches!(self.builder.options.streams, Streams::Attach | Streams::Direct) {
            return Ok(());
        }
        let advice = cause.hint.iter().map(|hint| format!("{hint}\n")).collect::<String>();
        Err(Error::new(format!("nothing was run, since its output could be cut or altered: {cause}"))
            .hint(advice + "to accept that, as kubectl does, give --streams attach"))
    }

    /// Fails unless `program` can be started beside the keep-alive script, by the transport that the user chose if they chose one.
    async fn check_exact_transport(&self, pod: &Value, program: &Program) -> Result<()> {
        let reference = PodRef::of(pod);
        let by_agent = async || self.check_agent(pod).await.context("cannot use the agent");
        let whole_command = "put the whole command after --";
        match (self.builder.options.streams, program) {
            (Streams::Agent, _) => by_agent().await,
            (Streams::Exec, Program::Command(_)) => self.require_stream(&reference, "exec").await,
            (Streams::Exec, Program::Entrypoint(_)) => {
                Err(Error::new("pods/exec cannot look up the image's entrypoint").hint(whole_command))
            }
            (_, Program::Entrypoint(_)) => by_agent().await.map_err(|error| {
                Error::new(format!("only the agent can look up the image's entrypoint, and you {error}"))
                    .hint(whole_command)
            }),
            (_, Program::Command(_)) if self.may_exec(&reference).await => Ok(()),
            (_, Program::Command(_)) => by_agent().await.map_err(|error| {
                Error::new(format!("you lack get or create on pods/exec, and {error}"))
                    .hint("ask for get and create on pods/exec, or for exec on pods.nodescope.io")
            }),
        }
    }

    /// Decides how the command is started, and checks the rights that this needs.
    pub async fn choose_main_process(&self, Manifest { pod, container, .. }: &Manifest) -> Result<MainProcess> {
        let PodBuilder { options, other_system, .. } = self.builder;
        let program = match other_system {
            Some(system) => Err(Error::new(format!("the pod runs on {system}, which has neither the agent nor sh"))),
            None => Program::of(container, options.default_image()),
        };
        let is_shell = matches!(&program, Ok(Program::Command(words)) if words.is_empty());
        let runs_as_before =
            self.builder.has_container(container["name"].text()) && options.command.is_empty() && !is_shell;
        let wants_keep_alive = match options.streams {
            // A copied container's own program should keep running when the person who watches it leaves.
            Streams::Auto => !(runs_as_before && self.output_is_terminal),
            Streams::Agent | Streams::Exec => true,
            Streams::Attach | Streams::Direct => false,
        };
        if wants_keep_alive {
            let exact = async {
                let program = program.clone()?;
                self.check_exact_transport(pod, &program).await.map(|()| MainProcess::KeepAlive(program))
            };
            match exact.await {
                Err(cause) if options.streams == Streams::Auto => self.allow_inexact(&cause)?,
                outcome => return outcome,
            }
        }
        self.require_attach(&PodRef::of(pod)).await?;
        // A script would hide from `--replace` that the command cannot start.
        let may_wrap = matches!(program, Ok(Program::Command(_)))
            && !runs_as_before
            && !options.replace
            && options.streams != Streams::Direct;
        Ok(if may_wrap && !options.stdio.tty { MainProcess::WrappedCommand } else { MainProcess::Command })
    }

    /// How to start a process in a running container: the agent where it can be used, or else `pods/exec`.
    pub async fn transport(&self, pod: &Value, container: &str) -> Result<Transport> {
        let by_agent = async {
            self.check_agent_rights(pod).await?;
            let channel = connect::channel(self.agents.installed_stream(pod["spec"]["nodeName"].text()).await?).await?;
            let PodRef { namespace, name, uid } = PodRef::of(pod);
            Ok(Transport::Agent(channel, PodTarget { namespace, name, uid, container: container.into() }.into()))
        };
        match self.builder.options.streams {
            Streams::Exec => Ok(Transport::Exec),
            Streams::Agent => by_agent.await,
            Streams::Auto | Streams::Attach | Streams::Direct => Ok(by_agent.await.unwrap_or(Transport::Exec)),
        }
    }
}
