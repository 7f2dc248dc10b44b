//! Where the agent finds the node's files and namespaces.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

const MAX_LINKS: u32 = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Host {
    /// The agent runs directly on the machine that it serves.
    Here,
    /// The agent runs in a container that shares the node's pids, with the node's root mounted here.
    MountedAt(PathBuf),
}

impl Host {
    pub fn root(&self) -> &Path {
        match self {
            Self::Here => Path::new("/"),
            Self::MountedAt(root) => root,
        }
    }

    /// A process that has the node's namespaces.
    pub fn pid(&self) -> i32 {
        match self {
            Self::Here => nix::unistd::getpid().as_raw(),
            Self::MountedAt(_) => 1,
        }
    }

    /// The agent's path for a path on the node. Symbolic links, absolute ones too, resolve inside the node's root.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let (mut inside, mut links_left) = (PathBuf::new(), MAX_LINKS);
        self.walk(&mut inside, path.as_ref(), &mut links_left);
        self.root().join(inside)
    }

    fn walk(&self, inside: &mut PathBuf, path: &Path, links_left: &mut u32) {
        for component in path.components() {
            match component {
                Component::RootDir => inside.clear(),
                Component::ParentDir => drop(inside.pop()),
                Component::Normal(name) => match fs::read_link(self.root().join(&*inside).join(name)) {
                    Ok(target) if *links_left > 0 => {
                        *links_left -= 1;
                        self.walk(inside, &target, links_left);
                    }
                    // Left in the path, the link would be followed from the agent's own root. No file has this name.
                    Ok(_) => inside.push("\0"),
                    Err(_) => inside.push(name),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("run/containerd")).unwrap();
        fs::create_dir(at("var")).unwrap();
        symlink("/run", at("var/run")).unwrap();
        symlink("../../../run/containerd/c.sock", at("run/dockershim.sock")).unwrap();
        symlink("loop", at("loop")).unwrap();
        let host = Host::MountedAt(root.path().into());
        assert_eq!(host.path("/var/run/dockershim.sock"), at("run/containerd/c.sock"));
        symlink("/", at("up")).unwrap();
        assert!(!host.path("/loop").exists() && host.path("/up".repeat(40)).exists());
        assert!(!host.path("/up".repeat(41)).exists());
    }
}
