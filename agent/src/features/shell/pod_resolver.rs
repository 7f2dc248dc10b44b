//! Has the node's programs in a `--net` session resolve names as the pod does.

use std::{fs, io, path::Path};

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use serde::{Deserialize, Serialize};

use crate::linux::namespace::own_mounts;

/// A tmpfs covers this for a moment, since only a file that is mounted somewhere can be mounted again.
const SCRATCH: &str = "/tmp";
/// The C library would ask this daemon of the node, whatever the files say.
const NAME_CACHE: &str = "/var/run/nscd";

/// The pod's own.
#[derive(Serialize, Deserialize)]
pub struct ResolverFiles {
    pub resolv_conf: String,
    pub hosts: String,
}

/// The node's `nsswitch.conf`, with no `resolve` or other service that is not in the pod.
fn by_files_and_dns(nsswitch: &str) -> String {
    let others = nsswitch.lines().filter(|line| !line.trim_start().starts_with("hosts"));
    others.chain(["hosts: files dns", ""]).collect::<Vec<_>>().join("\n")
}

impl ResolverFiles {
    /// Covers the node's files, for this process and its children only.
    pub fn mount(&self) -> io::Result<()> {
        let nsswitch = by_files_and_dns(&fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default());
        own_mounts()?;
        mount("tmpfs", SCRATCH, "tmpfs", MountFlags::empty(), None)?;
        for (name, text) in [("resolv.conf", &self.resolv_conf), ("hosts", &self.hosts), ("nsswitch.conf", &nsswitch)] {
            let (ours, nodes) = (Path::new(SCRATCH).join(name), Path::new("/etc").join(name));
            if name == "resolv.conf" || nodes.exists() {
                fs::write(&ours, text)?;
                mount_bind(ours, nodes)?;
            }
        }
        unmount(SCRATCH, UnmountFlags::DETACH)?;
        if Path::new(NAME_CACHE).is_dir() {
            mount("tmpfs", NAME_CACHE, "tmpfs", MountFlags::RDONLY, None)?;
        }
        Ok(())
    }
}

#[test]
fn only_the_lookup_of_hosts_changes() {
    let nsswitch = "passwd: files sss\nhosts:  files resolve [!UNAVAIL=return] dns\n";
    assert_eq!(by_files_and_dns(nsswitch), "passwd: files sss\nhosts: files dns\n");
}
