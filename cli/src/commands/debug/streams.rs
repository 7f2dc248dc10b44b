//! Chooses how a session's input and output travel, and checks the rights for that before anything is created.

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use nodescope_proto::{
    right::{Permission, Right, Scope},
    v1::PodTarget,
};
use serde_json::Value;

use super::{
    container::unshellable_variable,
    holder::Way,
    options::{Streams, on},
    plan::{Launch, Planner},
    session::Debugger,
};
use crate::{
    connect,
    error::{Context, Error, Result},
    objects::Fields,
    pods::{self, PodRef},
};

impl Debugger<'_> {
    async fn may(&self, attributes: ResourceAttributes) -> bool {
        // If the question cannot be asked, the request itself will tell.
        self.remote.cluster.can_i(attributes).await.unwrap_or(true)
    }

    async fn require(&self, pod: &PodRef, verb: &str, subresource: &str) -> Result<()> {
        let PodRef { namespace, name, .. } = pod.clone();
        let lack =
            format!("you lack {verb} on pods/{subresource} in namespace {namespace}, so there would be no session");
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            resource: Some("pods".into()),
            subresource: Some(subresource.into()),
            namespace: Some(namespace),
            name: Some(name),
            ..Default::default()
        };
        if self.may(attributes).await {
            Ok(())
        } else {
            Err(Error::new(lack).hint("ask for it, or give --attach=false"))
        }
    }

    /// A WebSocket takes `get`, and from Kubernetes 1.35 `create` as well.
    async fn require_stream(&self, pod: &PodRef, subresource: &str) -> Result<()> {
        let (get, create) =
            tokio::join!(self.require(pod, "get", subresource), self.require(pod, "create", subresource));
        get?;
        let Err(lack) = create else { return Ok(()) };
        let version = pods::get(&self.remote.cluster, "/version").await.unwrap_or_default();
        let minor = version["minor"].text().trim_end_matches('+').parse::<u32>();
        if minor.is_ok_and(|minor| minor >= 35) { Err(lack) } else { Ok(()) }
    }

    pub async fn require_attach(&self, pod: &PodRef) -> Result<()> {
        self.require(pod, "get", "log").await?;
        if self.planner.session.stdin { self.require_stream(pod, "attach").await } else { Ok(()) }
    }

    async fn may_exec(&self, pod: &PodRef) -> bool {
        tokio::try_join!(self.require(pod, "get", "exec"), self.require(pod, "create", "exec")).is_ok()
    }

    async fn check_agent_rights(&self, pod: &Value) -> Result<()> {
        let (PodRef { namespace, name, .. }, spec) = (PodRef::of(pod), &pod["spec"]);
        let node = spec["nodeName"].text();
        if ["gvisor", "runsc", "kata"].iter().any(|sandbox| spec["runtimeClassName"].text().contains(sandbox)) {
            return Err(Error::new("the pod's runtime is a sandbox"));
        }
        let shares_node = ["hostNetwork", "hostPID", "hostIPC"].iter().any(|namespace| spec[namespace] == true);
        for scope in
            [Scope::Pod { namespace, name }].into_iter().chain(shares_node.then(|| Scope::Node { name: node.into() }))
        {
            let permission = Permission { right: Right::Exec, scope };
            if !self.may(permission.attributes()).await {
                return Err(Error::new(format!("you lack {permission}")));
            }
        }
        Ok(())
    }

    /// Fails unless an agent will run a command in this pod, as far as can be told before the container exists.
    async fn check_agent(&self, pod: &Value) -> Result<()> {
        self.check_agent_rights(pod).await?;
        match pod["spec"]["nodeName"].text() {
            "" if self.remote.agents.all().await?.is_empty() => Err(Error::new("no agent is installed")),
            "" => Ok(()),
            node => self.remote.installed_stream(node).await.map(drop),
        }
    }

    /// Decides how the command is started, and checks the rights that its way needs.
    pub async fn launch(&self, pod: &Value, container: &Value) -> Result<Launch> {
        let (Planner { options, default_image, .. }, reference) = (&self.planner, &PodRef::of(pod));
        // Only the runtime knows an image's entrypoint, but that of the default image is a shell.
        let is_shell =
            container["image"] == *default_image && container["command"].is_null() && container["args"].is_null();
        let known = if options.command.is_empty() {
            is_shell
        } else {
            !on(options.arguments_only) && container["args"].is_null()
        };
        // A copied container's own command may name variables, which only the kubelet can expand.
        let is_entrypoint = !self.planner.has_container(container["name"].text())
            && (container["args"].is_null() || on(options.arguments_only) && !options.command.is_empty());
        let held = if known { Launch::Held } else { Launch::HeldForEntrypoint };
        // Another system has neither the agent nor `sh`.
        match if self.planner.other_system.is_some() { Streams::Direct } else { options.streams } {
            Streams::Agent if known || is_entrypoint => {
                self.check_agent(pod).await.context("cannot use the agent").map(|()| held)
            }
            Streams::Exec if known => self.require_stream(reference, "exec").await.map(|()| held),
            Streams::Agent | Streams::Exec => {
                Err(Error::new("that way cannot run the container's own command")
                    .hint("put the whole command after --"))
            }
            Streams::Auto if known && self.may_exec(reference).await => Ok(held),
            Streams::Auto if (known || is_entrypoint) && self.check_agent(pod).await.is_ok() => Ok(held),
            way @ (Streams::Auto | Streams::Attach | Streams::Direct) => {
                self.require_attach(reference).await?;
                let may_wrap = known && way != Streams::Direct && unshellable_variable(container).is_none();
                Ok(if may_wrap && !self.planner.session.tty { Launch::Lingering } else { Launch::Direct })
            }
        }
    }

    /// The way into a container that is running: the agent where it can be used, or else `pods/exec`.
    pub async fn way(&self, pod: &Value, container: &str) -> Result<Way> {
        let by_agent = async {
            self.check_agent_rights(pod).await?;
            let channel = connect::channel(self.remote.installed_stream(pod["spec"]["nodeName"].text()).await?).await?;
            let PodRef { namespace, name, uid } = PodRef::of(pod);
            Ok(Way::Agent(channel, PodTarget { namespace, name, uid, container: container.into() }.into()))
        };
        match self.planner.options.streams {
            Streams::Exec => Ok(Way::Exec),
            Streams::Agent => by_agent.await,
            Streams::Auto | Streams::Attach | Streams::Direct => Ok(by_agent.await.unwrap_or(Way::Exec)),
        }
    }
}
