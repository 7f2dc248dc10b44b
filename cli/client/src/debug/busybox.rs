//! Brings a static busybox into a container whose image has no shell, so that our scripts can run there.

use nodescope_proto::{
    AGENTS_BUSYBOX,
    v1::{LendToolsRequest, LendToolsResponse, PodTarget, debug_service_client::DebugServiceClient},
};
use serde_json::{Value, json};
use tonic::Streaming;

use super::{options::DEFAULT_IMAGE, profile, profile::User};
use crate::{
    connect,
    connect::Agents,
    error::{Result, connection_lost},
    objects::Fields,
    pod_exec::scripts::{BUSYBOX_FOLDER, BUSYBOX_PATH, Shell},
    pods::{PodRef, named, push, unset},
};

/// The init container that copies busybox, and the volume that it copies to.
pub const NAME: &str = "nodescope-tools";
/// The default image's own busybox needs that image's C library.
const STATIC_BUSYBOX_IMAGE: &str = "docker.io/library/busybox:1.37-musl";

/// Where a script in the debug container gets its shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShellSource {
    /// From the container's own image.
    Image,
    /// From the node's agent, for an ephemeral container.
    Agent,
    /// From an init container, in a pod that we create.
    InitContainer { image: String, busybox: &'static str },
}

impl ShellSource {
    /// From the agent's image, which its node has already, or else from the default image.
    pub async fn for_new_pod(agents: &Agents, node: Option<&str>, default_image: &str) -> Self {
        let agent = match node {
            Some(node) => agents.installed.on_node(node).await.ok(),
            None => agents.installed.any().await.ok().flatten(),
        };
        match agent.filter(|agent| agent.not_started.is_none()) {
            Some(agent) => Self::InitContainer { image: agent.image, busybox: AGENTS_BUSYBOX },
            None if default_image == DEFAULT_IMAGE => {
                Self::InitContainer { image: STATIC_BUSYBOX_IMAGE.into(), busybox: "busybox" }
            }
            None => Self::InitContainer { image: default_image.into(), busybox: "busybox" },
        }
    }

    pub fn shell(&self) -> Shell {
        if *self == Self::Image { Shell::Sh } else { Shell::Busybox }
    }

    /// Makes the shell appear in the debug container. `spec` is that of its pod.
    pub fn install(&self, container: &mut Value, spec: &mut Value) {
        let mount = json!({"name": NAME, "mountPath": BUSYBOX_FOLDER});
        match self {
            Self::Image => {}
            Self::Agent => container["terminationMessagePath"] = BUSYBOX_FOLDER.into(),
            Self::InitContainer { image, busybox } => {
                // A copy of a copy may have them already.
                if named(&container["volumeMounts"], NAME).is_none() {
                    push(&mut container["volumeMounts"], mount.clone());
                }
                if named(&spec["volumes"], NAME).is_none() {
                    push(&mut spec["volumes"], json!({"name": NAME, "emptyDir": {}}));
                }
                let mut copier = json!({
                    "name": NAME,
                    "image": image,
                    "imagePullPolicy": "IfNotPresent",
                    "command": [busybox, "cp", "/proc/self/exe", BUSYBOX_PATH],
                    "volumeMounts": [mount],
                });
                copy_limits_and_user(&mut copier, container, spec);
                let others = spec["initContainers"].items().iter().filter(|other| other["name"] != NAME).cloned();
                spec["initContainers"] = std::iter::once(copier).chain(others).collect();
            }
        }
    }
}

/// Gives the init container what lets the debug container pass admission and quotas, without its privileges.
fn copy_limits_and_user(copier: &mut Value, container: &Value, spec: &Value) {
    for field in ["resources", "securityContext"] {
        if container[field].is_object() {
            copier[field] = container[field].clone();
        }
    }
    if let Some(context) = copier.get_mut("securityContext") {
        unset(context, "privileged");
        if let Some(capabilities) = context.get_mut("capabilities") {
            unset(capabilities, "add");
        }
    }
    if User::of(copier, spec).needs_non_root_uid() {
        profile::run_as_non_root(copier, None);
    }
}

/// Whether a pod has our init container, and that has not done its work.
pub fn copy_has_failed(pod: &Value) -> bool {
    let status = named(&pod["status"]["initContainerStatuses"], NAME);
    status.is_some_and(|status| status["state"]["terminated"]["exitCode"] != 0)
}

/// Keeps the agent's busybox in an ephemeral container, until it is dropped.
pub struct AgentBusybox {
    _call: Streaming<LendToolsResponse>,
}

impl AgentBusybox {
    /// The container is to be added to `pod` afterwards.
    pub async fn request(agents: &Agents, pod: &Value, new_container: &str) -> Result<Self> {
        let channel = connect::channel(agents.installed_stream(pod["spec"]["nodeName"].text()).await?).await?;
        let PodRef { namespace, name, uid } = PodRef::of(pod);
        let target = PodTarget { namespace, name, uid, container: String::new() };
        let request = LendToolsRequest { target: Some(target.into()), new_container: new_container.into() };
        let mut call = DebugServiceClient::new(channel).lend_tools(request).await?.into_inner();
        call.message().await?.ok_or_else(|| connection_lost("it ended before busybox was in place"))?;
        Ok(Self { _call: call })
    }
}
