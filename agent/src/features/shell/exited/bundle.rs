//! The keeper's work for a session on an exited container: it mounts an OCI bundle, and has the runtime run that.
//!
//! The bundle is in a mount namespace that only the runtime keeps, so nothing is ever mounted on the node.

use std::{
    ffi::{CString, OsString},
    fs,
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    process::Command,
};

use nix::sched::{CloneFlags, setns};
use nodescope_launcher::supervise::Waiter;
use rustix::{
    fs::CWD,
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_remount, move_mount, open_tree},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::layer_copy::MAX_BYTES as MAX_COPIED_BYTES;
use super::{
    layer_copy,
    remains::Remains,
    spec::{BUNDLE, Volume, staged_volume},
};
use crate::{
    error::{Context, Error, Result},
    features::shell::{
        cgroup,
        enter_container::{PASSED_FDS, start_runtime, wait_for_launcher},
    },
    linux::{
        host::Host,
        mounts,
        namespace::{Namespace, own_mounts},
        proc_handle::ProcHandle,
    },
};

#[derive(Serialize, Deserialize)]
pub struct Bundle {
    /// The runtime, and the PATH that it has when it is called as usual.
    pub(super) program: PathBuf,
    pub(super) path: OsString,
    pub(super) spec: Value,
    /// The topmost first.
    pub(super) layers: Vec<PathBuf>,
    /// Set if the topmost is to be copied. The copy is whole if this is still there afterwards.
    pub(super) copied_from: Option<Remains>,
    pub(super) volumes: Vec<Volume>,
}

fn in_bundle(name: &str) -> PathBuf {
    Path::new(BUNDLE).join(name)
}

fn path_of(folder: &File) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

fn stage_volume(tree: OwnedFd, at: &Path, is_writable: bool) -> io::Result<()> {
    let tree = File::from(tree);
    if tree.metadata()?.is_dir() { fs::create_dir(at) } else { fs::write(at, "") }?;
    move_mount(&tree, "", CWD, at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    // The runtime would make only the top mount read-only, and would create mount points inside the volume.
    let own = ProcHandle::open(std::process::id()).ok_or(io::ErrorKind::NotFound)?;
    let read_only = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    let inside = Vec::from_iter(mounts::of(&own).filter(|mount| !is_writable && mount.path.starts_with(at)));
    inside.iter().try_for_each(|mount| {
        let mut flags = read_only;
        flags.set(MountFlags::NOEXEC, mount.options.split(',').any(|option| option == "noexec"));
        Ok(mount_remount(&mount.path, flags, "")?)
    })
}

impl Bundle {
    /// The runtime makes its mount points in a scratch layer on top, and then makes the root read-only.
    fn mount_root(&self, layers: &[File]) -> io::Result<()> {
        let [root, scratch, work] = ["root", "scratch", "work"].map(in_bundle);
        [&root, &scratch, &work].into_iter().try_for_each(fs::create_dir)?;
        // Descriptors make short names, and all of them must fit in one page.
        let lower = Vec::from_iter(layers.iter().map(path_of)).join(":");
        let mut options = format!("lowerdir={lower},upperdir={},workdir={}", scratch.display(), work.display());
        if let Some(label) = self.spec["linux"]["mountLabel"].as_str().filter(|label| !label.is_empty()) {
            options += &format!(",context=\"{label}\"");
        }
        Ok(mount("overlay", root, "overlay", MountFlags::empty(), &*CString::new(options)?)?)
    }

    fn assemble(&self, cgroup: &str) -> Result<()> {
        own_mounts().context("make a mount namespace")?;
        // These are opened first, since the bundle may hide them.
        let layers: io::Result<Vec<_>> = self.layers.iter().map(File::open).collect();
        let mut layers = layers.context("open the container's layers")?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let trees = Vec::from_iter(self.volumes.iter().map(|volume| open_tree(CWD, &volume.source, flags)));
        mount("tmpfs", BUNDLE, "tmpfs", MountFlags::empty(), c"mode=711").context("mount the bundle")?;

        if let Some((original, layer)) = self.copied_from.as_ref().zip(layers.first_mut()) {
            let copied = layer_copy::copy(layer, &in_bundle("layer"));
            original.check_now()?;
            *layer = copied.and_then(|()| File::open(in_bundle("layer"))).context("copy the container's layer")?;
        }
        self.mount_root(&layers).context("mount the container's layers")?;
        let mut spec = self.spec.clone();
        for (index, (tree, volume)) in trees.into_iter().zip(&self.volumes).enumerate() {
            let (staged, path) = (staged_volume(index), volume.path.display());
            match tree.map_err(io::Error::from).and_then(|tree| stage_volume(tree, &staged, volume.is_writable)) {
                // The pod has just finished, and the kubelet is taking its volumes down.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    if !volume.is_routine() {
                        return Err(Error::aborted(format!("the kubelet is removing the volume at {path}: try again")));
                    }
                    if let Some(mounts) = spec["mounts"].as_array_mut() {
                        mounts.retain(|mount| mount["source"].as_str() != staged.to_str());
                    }
                }
                outcome => outcome.context(format_args!("mount the volume at {path}"))?,
            }
        }
        spec["linux"]["cgroupsPath"] = format!("/{cgroup}").into();
        fs::write(in_bundle("config.json"), spec.to_string()).context("write the bundle")
    }

    /// `session_cgroup` is the name of the keeper's own.
    pub fn run(&self, session_cgroup: &str, control: &UnixStream, toolbox: OwnedFd) -> Result<()> {
        let name = cgroup::name_of_container(session_cgroup);
        let nodes_mounts = Namespace::Mount.open(std::process::id().cast_signed()).context("open the node's mounts")?;
        self.assemble(&name)?;
        let waiter = Waiter::new().context("wait for signals")?;
        let mut command = Command::new(&self.program);
        command.env("PATH", &self.path).arg("--root").arg(in_bundle("state"));
        command.args(["run", "--detach", "--preserve-fds", PASSED_FDS, "--bundle", BUNDLE, &name]);
        let (runtime, _) = start_runtime(command, self.spec["process"]["oomScoreAdj"].as_i64(), control, toolbox)
            .context(format_args!("run {}", self.program.display()))?;
        // The namespace has a copy of every pod's mounts, and must not outlast the runtime.
        let left = setns(nodes_mounts, CloneFlags::CLONE_NEWNS).context("leave the bundle");
        let outcome = left.and_then(|()| wait_for_launcher(&waiter, control, runtime, &self.program));
        cgroup::destroy(&Host::Here, &name);
        outcome
    }
}
