//! A container's files as it sees them, put together from its layers and its volumes. Nothing is mounted, so this works
//! for a container that has exited, and keeps no volume busy for longer than a look-up. Everything here may block.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    rc::Rc,
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, openat, readlinkat},
    libc::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFMT},
    sys::stat::{FileStat, Mode, fstat},
};

use crate::{
    linux::{path_walk, path_walk::Step, root::Root},
    pods::container_config::Mount,
};

/// Of one layer's folder.
const MAX_NAMES: usize = 2000;

pub struct Entry<'a> {
    /// As the container sees it.
    pub path: PathBuf,
    pub stat: FileStat,
    /// The topmost first. Only a folder has several.
    pub handles: Vec<OwnedFd>,
    /// `None` in the container's own root.
    pub mount: Option<&'a Mount>,
}

/// How far a path leads.
pub struct Walk<'a> {
    /// What it names, or else the last that exists on the way.
    pub found: Rc<Entry<'a>>,
    pub missing: Option<OsString>,
    /// Each folder in which a name was looked up.
    pub folders: Vec<Rc<Entry<'a>>>,
    /// The last symbolic link that was followed, and its target.
    pub link: Option<(PathBuf, PathBuf)>,
}

pub struct ContainerTree<'a> {
    node: &'a Root,
    root: Rc<Entry<'a>>,
    /// By their destinations, with symbolic links resolved.
    mounts: Vec<(PathBuf, &'a Mount)>,
}

fn path_of(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

/// Whether overlayfs hides the lower layers' folders of this name.
fn is_opaque(folder: &OwnedFd) -> bool {
    let mut value = [0];
    rustix::fs::getxattr(path_of(folder), "trusted.overlay.opaque", &mut value[..]).is_ok() && value == *b"y"
}

impl Entry<'_> {
    pub fn is_folder(&self) -> bool {
        self.stat.st_mode & S_IFMT == S_IFDIR
    }

    /// Some of them may have been deleted in a higher layer.
    pub fn names(&self) -> BTreeSet<OsString> {
        let list = |handle| fs::read_dir(path_of(handle)).into_iter().flatten().take(MAX_NAMES).flatten();
        self.handles.iter().flat_map(list).map(|entry| entry.file_name()).collect()
    }
}

impl<'a> ContainerTree<'a> {
    /// `layers` are the node's paths, the topmost first.
    pub fn open(node: &'a Root, layers: &[PathBuf], mounts: &'a [Mount]) -> io::Result<Self> {
        let handles: Vec<_> = layers.iter().map(|layer| node.handle(layer)).collect::<io::Result<_>>()?;
        let stat = fstat(handles.first().ok_or(Errno::ENOENT)?)?;
        let root = Rc::new(Entry { path: "/".into(), stat, handles, mount: None });
        let mut tree = Self { node, root, mounts: Vec::new() };
        for mount in mounts {
            let walk = tree.walk(&mount.destination).ok().filter(|walk| walk.missing.is_none());
            tree.mounts.push((walk.map_or(mount.destination.clone(), |walk| walk.found.path.clone()), mount));
        }
        Ok(tree)
    }

    /// The same with no volume mounted.
    pub fn without_mounts(&self) -> Self {
        Self { node: self.node, root: self.root.clone(), mounts: Vec::new() }
    }

    /// The same without one volume.
    pub fn without(&self, volume: &Mount) -> Self {
        let others = self.mounts.iter().filter(|(_, mount)| mount.destination != volume.destination);
        Self { mounts: others.cloned().collect(), ..self.without_mounts() }
    }

    pub fn mounts(&self) -> impl Iterator<Item = &'a Mount> {
        self.mounts.iter().map(|(_, mount)| *mount)
    }

    fn look_up(&self, folder: &Entry<'a>, name: &OsStr) -> io::Result<Step<Entry<'a>>> {
        let path = folder.path.join(name);
        if let Some((_, mount)) = self.mounts.iter().rfind(|(destination, _)| *destination == path) {
            // Such as /proc and /dev, which exist only inside a running container.
            if !mount.source.is_absolute() {
                return Err(io::ErrorKind::Unsupported.into());
            }
            let handle = self.node.handle(&mount.source).map_err(io::Error::other)?;
            return Ok(Step::Entry(Entry { path, stat: fstat(&handle)?, handles: vec![handle], mount: Some(mount) }));
        }
        let mut entry = None::<Entry>;
        for layer in folder.handles.iter().filter(|_| folder.is_folder()) {
            let handle = match openat(layer, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
            {
                Err(Errno::ENOENT) => continue,
                handle => handle?,
            };
            let stat = fstat(&handle)?;
            let hides_lower_layers = stat.st_mode & S_IFMT != S_IFDIR || is_opaque(&handle);
            match (&mut entry, stat.st_mode & S_IFMT) {
                // This is how a layer says that a file was deleted.
                (None, S_IFCHR) if stat.st_rdev == 0 => {}
                (None, S_IFLNK) => return Ok(Step::Link(readlinkat(&handle, "")?.into())),
                (None, _) => {
                    entry = Some(Entry { path: path.clone(), stat, handles: vec![handle], mount: folder.mount })
                }
                (Some(higher), S_IFDIR) => higher.handles.push(handle),
                (Some(_), _) => {}
            }
            if hides_lower_layers {
                break;
            }
        }
        Ok(Step::Entry(entry.ok_or(Errno::ENOENT)?))
    }

    /// A path that does not exist is no error.
    pub fn walk(&self, path: &Path) -> io::Result<Walk<'a>> {
        let mut walk = Walk { found: self.root.clone(), missing: None, folders: Vec::new(), link: None };
        let outcome = path_walk::resolve(path, |folder: Option<&Rc<Entry>>, name| {
            let folder = folder.unwrap_or(&self.root);
            (walk.found, walk.missing) = (folder.clone(), Some(name.into()));
            walk.folders.push(folder.clone());
            Ok(match self.look_up(folder, name)? {
                Step::Entry(entry) => Step::Entry(Rc::new(entry)),
                Step::Link(target) => {
                    walk.link = Some((folder.path.join(name), target.clone()));
                    Step::Link(target)
                }
            })
        });
        match outcome {
            Ok(found) => Ok(Walk { found: found.unwrap_or(self.root.clone()), missing: None, ..walk }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(walk),
            Err(error) => Err(error),
        }
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.walk(path).is_ok_and(|walk| walk.missing.is_none())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::linux::host::Host;

    #[test]
    fn layers_merge_volumes_hide_and_no_link_leads_out() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        for file in ["lower/etc/old", "lower/run/app/hidden", "upper/etc/new", "volume/key", "outside"] {
            fs::create_dir_all(at(file).parent().unwrap()).unwrap();
            fs::write(at(file), "").unwrap();
        }
        symlink("/run", at("lower/var-run")).unwrap();
        symlink("../../../outside", at("volume/up")).unwrap();
        symlink(at("outside"), at("volume/absolute")).unwrap();
        let mounts = [Mount { destination: "/var-run/app".into(), source: at("volume"), options: Vec::new() }];
        let node = Root::of_node(&Host::Here).unwrap();
        let tree = ContainerTree::open(&node, &[at("upper"), at("lower")], &mounts).unwrap();
        let exists = |path| tree.exists(Path::new(path));
        assert_eq!(["/etc/old", "/etc/new", "/run/app/key"].map(exists), [true; 3]);
        assert_eq!(
            ["/run/app/hidden", "/run/app/up", "/run/app/absolute", "/../outside", "/etc/old/x"].map(exists),
            [false; 5]
        );
        assert!(tree.without_mounts().exists(Path::new("/run/app/hidden")));
    }
}
