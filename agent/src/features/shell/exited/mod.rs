//! Opens the files of a container that has exited.
//!
//! The node's runtime starts a container of the session's own, from the exited one's configuration: with its layers and
//! volumes, its user and its confinement, and no network. The kubelet knows nothing of it.

pub mod bundle;
mod layer_copy;
pub mod remains;
mod spec;

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use nodescope_launcher::supervise::DEFAULT_PATH;
use nodescope_proto::v1::{ExitedRun, PodTarget};
use procfs::process::Process;
use serde_json::Value;

use self::{bundle::Bundle, remains::Remains, spec::Volume};
use super::{
    container::{Overrides, find_runtime},
    user::MAX_DATABASE_BYTES,
};
use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::{Context, Error, Result},
    linux::{host::Host, namespace::Namespace, root, root::Root},
    pods::{
        container_config::{ContainerConfig, Mount, NoLayers},
        container_tree::ContainerTree,
        cri,
        inventory::{Container, ContainerState, Sandbox},
    },
};

pub struct ExitedContainer {
    pub bundle: Bundle,
    pub runtime_mounts: File,
    /// See [`Overrides::is_elevated`].
    pub is_elevated: bool,
    pub remains: Remains,
    /// Its working folder, if that has been removed. The session then starts in `/`.
    pub missing_folder: Option<String>,
    /// Where the volumes were that the kubelet has taken down.
    pub lost_volumes: Vec<PathBuf>,
    pub notices: Vec<String>,
}

/// What the runtime says of one run.
struct Run {
    details: Value,
    config: ContainerConfig,
    layers: Vec<PathBuf>,
    log_path: String,
}

/// `has_later_run` says whether the node has a run after the one that was wanted.
fn layer_is_gone(target: &PodTarget, has_later_run: bool) -> Error {
    let PodTarget { namespace, name, container, .. } = target;
    let hint = match has_later_run {
        true => format!("its latest run has the same volumes: nodescope -n {namespace} shell {name} -c {container}"),
        false => format!("the recorder may still have its end: nodescope -n {namespace} history {name}"),
    };
    Error::not_found("the kubelet has removed that run of the container, and what it wrote outside its volumes")
        .hint(hint)
}

fn runtime_is_silent() -> Error {
    Error::unavailable("the container runtime does not say where the files of an exited container are")
        .hint("try again, or check the node with: nodescope why")
}

/// The runtime program, its PATH, and the mount namespace in which it is called.
fn find_program(sandbox: &Sandbox, details: &Value) -> Result<(PathBuf, OsString, File)> {
    let pid = cri::listener_of(&sandbox.socket).ok_or_else(runtime_is_silent)?;
    let environment = Process::new(pid).and_then(|daemon| daemon.environ()).unwrap_or_default();
    let path = environment.get(OsStr::new("PATH")).cloned().unwrap_or(DEFAULT_PATH.into());
    let files = Host::MountedAt(format!("/proc/{pid}/root").into());
    let find = |program: &str| find_runtime(&files, &path, program.as_ref());
    let named = details["runtimeOptions"]["binary_name"].as_str().filter(|name| !name.is_empty());
    let program = match (details["runtimeType"].as_str(), named) {
        (Some(kind), _) if !kind.contains("runc") => find(kind),
        (_, Some(named)) => find(named),
        // containerd's default is runc. CRI-O does not say which it uses, and either can run a bundle.
        _ => find("runc").or_else(|_| find("crun")).or_else(|_| find("/usr/libexec/crio/crun")),
    };
    // `pods/exec` is no way round, since nothing runs there.
    let program = program.map_err(|error| Error::failed_precondition(error.message))?;
    Ok((program, path, Namespace::Mount.open(pid).context("open the runtime's mount namespace")?))
}

fn exists(node: &Root, layers: &[PathBuf], volumes: &[Volume], path: &str) -> bool {
    let as_mount = |volume: &Volume| Mount {
        destination: volume.path.clone(),
        source: volume.source.clone(),
        options: vec!["bind".into()],
    };
    let mounts = Vec::from_iter(volumes.iter().map(as_mount));
    let walk = ContainerTree::open(node, layers, &mounts).and_then(|tree| Ok(tree.walk(path.as_ref())?.missing));
    !matches!(walk, Ok(Some(_)))
}

/// The start of a file of the container's root.
fn read_file(node: &Root, layers: &[PathBuf], path: &str) -> Option<String> {
    let tree = ContainerTree::open(node, layers, &[]).ok()?;
    let walk = tree.walk(Path::new(path)).ok().filter(|walk| walk.missing.is_none())?;
    let handle =
        walk.found.handles.first().filter(|it| root::file_type(it).ok() == Some(nix::sys::stat::SFlag::S_IFREG))?;
    let mut bytes = Vec::new();
    root::reopen(handle).ok()?.take(MAX_DATABASE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

impl Run {
    /// Also returns its exit status.
    async fn read(sandbox: &Sandbox, id: &str) -> Result<(Self, i32), NoLayers> {
        let (details, status) = tokio::join!(sandbox.details_of(id), sandbox.container_status(id));
        let (details, status) = details.zip(status).ok_or(NoLayers::NoAnswer)?;
        let config = ContainerConfig::from_details(&details).ok_or(NoLayers::NoAnswer)?;
        let layers = sandbox.layers_of(&config).await?;
        Ok((Self { details, config, layers, log_path: status.log_path }, status.exit_code))
    }

    /// `None` if its layers have gone.
    fn prepare(
        mut self,
        host: &Host,
        sandbox: &Sandbox,
        pod_uid: &str,
        overrides: &Overrides,
        writable: bool,
    ) -> Result<Option<ExitedContainer>> {
        let (program, path, runtime_mounts) = find_program(sandbox, &self.details)?;
        let node = Root::of_node(host).context("open the node's root")?;
        // CRI-O leaves an empty folder where a root is no longer mounted.
        let has_files = |layer: &PathBuf| node.list(layer).is_ok_and(|names| !names.is_empty());
        if !self.layers.last().is_some_and(has_files) {
            return Err(Error::failed_precondition("the runtime has unmounted or removed that run's files")
                .hint("a claim's files are still at pvc/NAME"));
        }
        let copies_layer = self.config.has_own_layer(&self.layers) && layer_copy::is_small(&host.path(&self.layers[0]));
        let mut remains = Remains::new(host);
        let (own_layer, image) = self.layers.split_at(1);
        if let Some(folder) = spec::pod_folder(&self.config, pod_uid) {
            remains.add(&folder, "the pod");
        }
        // A copy of the layer needs these only until it is made.
        let mut layer_remains = Remains::new(host);
        layer_remains.add(self.log_path.as_ref(), "this run of the container");
        if !layer_remains.add(&own_layer[0], "this run of the container") {
            return Ok(None);
        }
        if let Some(layer) = image.first() {
            remains.add(layer, "the container's image");
        }
        if !copies_layer {
            remains.extend(layer_remains.clone());
        }
        let (volumes, lost_volumes): (Vec<_>, Vec<_>) =
            spec::volumes(&self.config, writable).into_iter().partition(|volume| remains.add_volume(volume));

        let mut spec = self.details["runtimeSpec"].take();
        spec::adapt(&mut spec, &volumes);
        overrides.apply(&mut spec["process"], |file| Ok(read_file(&node, &self.layers, file)))?;
        // The runtime would make the folder again, as if it had been left empty.
        let folder = spec["process"]["cwd"].as_str();
        let missing_folder = folder.filter(|it| !exists(&node, &self.layers, &volumes, it)).map(String::from);
        if missing_folder.is_some() {
            spec["process"]["cwd"] = "/".into();
        }
        let lost =
            Vec::from_iter(lost_volumes.iter().filter(|it| !it.is_routine()).map(|it| it.path.display().to_string()));
        let notices =
            (!lost.is_empty()).then(|| format!("the kubelet has taken down the volumes at {}", lost.join(", ")));
        let copied_from = copies_layer.then(|| layer_remains.on(Host::Here));
        Ok(Some(ExitedContainer {
            bundle: Bundle { program, path, spec, layers: self.layers, copied_from, volumes },
            runtime_mounts,
            is_elevated: overrides.is_elevated(),
            remains,
            missing_folder,
            lost_volumes: lost_volumes.into_iter().filter(Volume::holds_data).map(|volume| volume.path).collect(),
            notices: notices.into_iter().collect(),
        }))
    }
}

/// Whether the kubelet will start the container again. If not, its power over the node is no longer the pod's.
/// The runtime does not know the restart policy, but only one that restarts a failure gives a second attempt.
async fn will_run_again(sandbox: &Sandbox, latest: &Container) -> bool {
    let is_in_crash_loop = async || {
        let status = sandbox.container_status(&latest.id).await;
        status.is_some_and(|status| status.exit_code != 0 && status.metadata.attempt > 0)
    };
    sandbox.is_ready && (latest.state == ContainerState::Running || is_in_crash_loop().await)
}

/// `None` if the latest run is wanted, and the runtime says that it has not exited.
pub async fn find(
    session: &Session,
    target: &PodTarget,
    wanted: &ExitedRun,
    overrides: Overrides,
) -> Result<Option<ExitedContainer>> {
    let view = session.node().view_with_stopped(Some(target.clone())).await?;
    let pod = view.only_pod().and_then(|uid| view.inventory.pod(uid)).ok_or_else(|| {
        Error::not_found("the node no longer has the pod's containers, nor the files that they wrote")
            .hint(view.why_hint())
    })?;
    let sandbox = pod.sandbox.clone().ok_or_else(runtime_is_silent)?;
    let latest = pod.runs_of(&target.container).next().ok_or_else(|| layer_is_gone(target, false))?;
    let gone = || layer_is_gone(target, !wanted.container_id.is_empty() && wanted.container_id != latest.id);
    let is_wanted = |run: &&Container| wanted.container_id.is_empty() || run.id == wanted.container_id;
    let Container { id, state, .. } = pod.runs_of(&target.container).find(is_wanted).ok_or_else(gone)?;
    match state {
        ContainerState::Exited => {}
        _ if wanted.container_id.is_empty() => return Ok(None),
        _ => return Err(Error::failed_precondition("that run of the container has not exited")),
    }
    if let Some(notice) = pod.sandbox_notice() {
        return Err(Error::failed_precondition(notice));
    }
    let (run, status) = Run::read(&sandbox, id).await.map_err(|cause| match cause {
        NoLayers::NoAnswer => runtime_is_silent(),
        NoLayers::Removed => gone(),
        NoLayers::NotFolders => {
            Error::failed_precondition("the container has exited, and its runtime does not keep layers as folders")
        }
    })?;
    if !run.config.oci.linux.uid_mappings.is_empty() {
        return Err(Error::failed_precondition(
            "the container has exited, and its user namespace cannot be made again",
        ));
    }
    if spec::shares_namespace(&run.details) {
        session.require_node("the pod shares a namespace of the node").await?;
    }
    if spec::reaches_node(&run.details["runtimeSpec"], &run.config, &pod.uid) && !will_run_again(&sandbox, latest).await
    {
        session.require_node("the container has finished, and was privileged or had a path of the node").await?;
    }
    let (host, uid, writable) = (view.host.clone(), pod.uid.clone(), wanted.writable);
    let found = blocking(move || run.prepare(&host, &sandbox, &uid, &overrides, writable)).await?;
    let mut found = found.ok_or_else(gone)?;
    let access = if writable { "with a read-only root" } else { "read-only" };
    let notice = format!(
        "these are the files of run {id:.12} of container {}, which has exited (status {status}): {access}, and with no network",
        target.container
    );
    found.notices.insert(0, notice);
    Ok(Some(found))
}
