//! Applies the manifests, and waits for the agents.

use std::time::Duration;

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Namespace};
use kube::{
    ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use nodescope_proto::names::{AGENT, DEBUG_NAMESPACE, NAMESPACE, PART_OF_LABEL, is_object_name};

use super::{
    bindings::Subject,
    installer, manifests,
    manifests::Settings,
    objects::{api_for, helm_release, is_namespace, is_ours, kind_and_name},
    push::{Prepared, Push, SHARED_LOGIN},
    rollout,
};
use crate::{
    client::Client,
    cluster::Cluster,
    error::{ApiReason, Context, Error, Kind, Result},
};

/// What to install. A setting that is `None` stays as it is installed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The agent's image. A first installation needs one.
    pub image: Option<String>,
    /// Whether to upload the image to [`Options::image`] first, and how.
    pub push: Option<Push>,
    /// More users and groups that may reach the agents.
    pub allow: Vec<Subject>,
    /// The namespaces on whose pods those get all three rights.
    pub namespace_access: Vec<String>,
    /// Whether to give the installer no rights, even if they lack nodescope's own.
    pub leave_installer_unbound: bool,
    /// The Secrets, in the agents' namespace, with which to pull the image.
    pub image_pull_secrets: Option<Vec<String>>,
    /// The flags for `nodescope-agent serve`.
    pub agent_flags: Option<Vec<String>>,
    /// Whether to replace an outdated agent even if sessions run on it.
    pub end_sessions: bool,
    /// How long to wait for sessions to end, and for the agents to answer.
    pub timeout: Duration,
}

/// An installation whose agents answer.
#[derive(Clone, Debug)]
pub struct Installed {
    /// The objects that were applied. There are none if Helm manages the installation.
    pub objects: Vec<DynamicObject>,
    /// On how many nodes the agent answers: every Ready node that the DaemonSet selects.
    pub nodes: usize,
}

fn no_image() -> Error {
    Error::new("no agent is installed, and no image is published, so --image is needed").hint(
        "upload the agent's to a registry of yours, and install it: nodescope install --image REGISTRY/nodescope:TAG --push",
    )
}

async fn apply(cluster: &Cluster, object: &DynamicObject) -> Result<()> {
    let api = api_for(cluster, object)?;
    let options = PatchParams::apply("nodescope").force();
    let applied = api.patch(&object.name_any(), &options, &Patch::Apply(object)).await;
    applied.map(drop).context(format_args!("cannot apply {}", kind_and_name(object))).map_err(|error| {
        match error.kind {
            Kind::Forbidden if error.api_reason == Some(ApiReason::NamespaceTerminating) => {
                error.hint("an uninstall is still finishing: try again shortly")
            }
            Kind::Forbidden => error.hint(
                "installing needs a cluster administrator; `--dry-run -o yaml` prints the objects to hand to one",
            ),
            Kind::NotFound => error.hint("nodescope needs Kubernetes 1.30 or later"),
            _ => error,
        }
    })
}

/// Whoever may change the agents' namespace is root on every node.
async fn refuse_foreign_namespace(cluster: &Cluster) -> Result<()> {
    let (label, ours) = PART_OF_LABEL;
    match cluster.all::<Namespace>().get_metadata_opt(NAMESPACE).await.context("cannot install")? {
        Some(namespace) if !is_ours(&namespace) => {
            Err(Error::new(format!("namespace {NAMESPACE} exists, and nodescope did not make it")).hint(format!(
                "it would be opened to privileged pods, whoever may change it would be root on every node, and uninstall would delete it once it is empty\n\
                 to hand it over: kubectl label namespace {NAMESPACE} {label}={ours}"
            )))
        }
        _ => Ok(()),
    }
}

/// Someone who made the namespace for privileged pods by hand has chosen its labels, and keeps it after `uninstall`.
async fn debug_namespace_is_foreign(cluster: &Cluster) -> Result<bool> {
    let namespace = cluster.all::<Namespace>().get_metadata_opt(DEBUG_NAMESPACE).await.context("cannot install")?;
    Ok(namespace.is_some_and(|namespace| !is_ours(&namespace)))
}

fn managed_by_helm(release: &str) -> Error {
    Error::new("Helm manages this installation")
        .hint(format!("change it with `helm upgrade {release}`, then run `nodescope install` with no flags"))
}

impl Options {
    fn changes_settings(&self) -> bool {
        self.image.is_some()
            || !self.allow.is_empty()
            || self.image_pull_secrets.is_some()
            || self.agent_flags.is_some()
    }

    fn prepare_push(&self) -> Result<Option<Prepared>> {
        let prepare = |push| Prepared::new(self.image.as_deref().ok_or_else(no_image)?, push);
        self.push.as_ref().map(prepare).transpose()
    }

    fn shares_login(&self) -> bool {
        self.push.as_ref().is_some_and(|push| push.share_login)
    }

    fn check_namespace_access(&self) -> Result<()> {
        let refuse = |cause: String| {
            Err(Error::new(cause).hint("name a team's own namespace: --allow-group GROUP --namespace-access NAMESPACE"))
        };
        for namespace in &self.namespace_access {
            if self.allow.is_empty() {
                return refuse("--namespace-access needs a group or a user to give it to".into());
            } else if !is_object_name(namespace) {
                return refuse(format!("{namespace:?} is not a namespace's name"));
            } else if [NAMESPACE, DEBUG_NAMESPACE].contains(&namespace.as_str()) {
                return refuse(format!("the pods of namespace {namespace} are root on their nodes"));
            }
        }
        Ok(())
    }

    /// What these options say, and for the rest what is installed.
    fn settings(&self, installed: Option<&DaemonSet>, pushed: Option<&Prepared>) -> Result<Settings> {
        self.check_namespace_access()?;
        let installed = installed.map(Settings::of).unwrap_or_default();
        let installed_image = Some(installed.image).filter(|image| !image.is_empty());
        let mut pull_secrets = self.image_pull_secrets.clone().unwrap_or(installed.pull_secrets);
        if self.shares_login() && !pull_secrets.iter().any(|name| name == SHARED_LOGIN) {
            pull_secrets.push(SHARED_LOGIN.into());
        }
        Ok(Settings {
            image: pushed.map(Prepared::name).or(self.image.clone()).or(installed_image).ok_or_else(no_image)?,
            pull_secrets,
            agent_flags: self.agent_flags.clone().unwrap_or(installed.agent_flags),
            subjects: self.allow.clone(),
            namespaces: self.namespace_access.clone(),
        })
    }
}

async fn installed_daemon_set(cluster: &Cluster) -> Result<Option<DaemonSet>> {
    cluster.in_namespace::<DaemonSet>(NAMESPACE).get_opt(AGENT).await.context("cannot install")
}

/// The objects that [`install`] would apply, in order. With [`Options::image`] this needs no cluster, so that
/// manifests can be made for review or for GitOps.
pub async fn preview(client: &Client, options: &Options) -> Result<Vec<DynamicObject>> {
    let installed = match options.image {
        Some(_) => None,
        None => installed_daemon_set(client.cluster().await?).await?,
    };
    if let Some(release) = installed.as_ref().and_then(helm_release) {
        return Err(managed_by_helm(&release));
    }
    manifests::objects(&options.settings(installed.as_ref(), options.prepare_push()?.as_ref())?)
}

async fn require_namespaces(cluster: &Cluster, names: &[String]) -> Result<()> {
    for name in names {
        if cluster.all::<Namespace>().get_metadata_opt(name).await.context("cannot install")?.is_none() {
            return Err(
                Error::new(format!("there is no namespace {name}")).hint("list them with: kubectl get namespaces")
            );
        }
    }
    Ok(())
}

/// Waits for the agents, and has one of them check the installer's rights. Returns on how many nodes they answer.
async fn roll_out(client: &Client, options: &Options, is_bound: bool) -> Result<usize> {
    let nodes = rollout::finish(client, options.timeout, options.end_sessions).await?;
    if let Some(node) = nodes.first() {
        match installer::try_rights(client, node).await {
            Err(error) if error.kind == Kind::Forbidden && !is_bound => {
                client
                    .notices()
                    .warn(format_args!("{error}; {}", error.hint.as_deref().unwrap_or("see: nodescope doctor")));
            }
            tried => tried?,
        }
    }
    Ok(nodes.len())
}

/// Installs or upgrades the agents, and returns once they answer. It is safe to abandon, and to run again.
pub async fn install(client: &Client, options: &Options) -> Result<Installed> {
    let cluster = client.cluster().await?;
    let installed = installed_daemon_set(cluster).await?;
    if let Some(release) = installed.as_ref().and_then(helm_release) {
        if options.changes_settings() {
            return Err(managed_by_helm(&release));
        }
        // Applying the manifests would undo the release's values, so this only replaces the outdated agents.
        return Ok(Installed { objects: Vec::new(), nodes: roll_out(client, options, false).await? });
    }
    let image = options.prepare_push()?;
    let settings = options.settings(installed.as_ref(), image.as_ref())?;
    let login = image.as_ref().filter(|_| options.shares_login()).map(Prepared::pull_secret).transpose()?;
    let mut objects = manifests::objects(&settings)?;
    refuse_foreign_namespace(cluster).await?;
    require_namespaces(cluster, &options.namespace_access).await?;
    if debug_namespace_is_foreign(cluster).await? {
        client.notices().warn(format_args!(
            "namespace {DEBUG_NAMESPACE} was not made by nodescope, so it is left as it is; privileged pods go there"
        ));
        objects.retain(|object| !is_namespace(object) || object.name_any() != DEBUG_NAMESPACE);
    }
    if let Some(image) = &image {
        image.push(cluster).await?;
    }
    for object in &objects {
        // It is kept out of `objects`, which may be printed.
        if let Some(login) = login.as_ref().filter(|_| kind_and_name(object).starts_with("daemonset/")) {
            apply(cluster, login).await?;
            client.notices().warn(format_args!(
                "every node can now read your registry login, and push with it; a login that can only pull is safer: --image-pull-secret NAME"
            ));
        }
        apply(cluster, object).await?;
    }
    let is_bound = !options.leave_installer_unbound;
    if is_bound {
        for binding in installer::missing_bindings(cluster).await.context("cannot check your rights")? {
            apply(cluster, &binding).await?;
            objects.push(binding);
        }
    }
    let earlier_image = installed.as_ref().map(|installed| Settings::of(installed).image);
    let nodes = roll_out(client, options, is_bound).await.map_err(|error| match earlier_image {
        Some(image) if image != settings.image && error.kind != Kind::Forbidden => {
            let way_back = format!("new pods get the new image unless you go back: nodescope install --image {image}");
            let hints: Vec<_> = error.hint.iter().cloned().chain([way_back]).collect();
            error.hint(hints.join("\n"))
        }
        _ => error,
    })?;
    Ok(Installed { objects, nodes })
}
