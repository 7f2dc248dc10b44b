//! Which cgroup hierarchies the node has, and where. No other module tells cgroup v1 from v2 by the node's folders.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{linux::host::Host, shortage::NoteShortage};

pub const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// Starts the name of the cgroup that holds a session's own processes.
pub const SESSION_CGROUP_PREFIX: &str = "nodescope-session-";
/// The folder in which a cgroup v1 node may also mount a v2 hierarchy, which then has no controllers.
pub const UNIFIED: &str = "unified";

/// One mounted tree of cgroups.
pub struct Hierarchy {
    /// Its root, by the agent's path.
    pub root: PathBuf,
    /// The same folder, by the node's path.
    pub root_on_node: PathBuf,
    /// The names in its folder's name, such as `cpu` and `cpuacct`. Empty on a cgroup v2 node.
    pub controllers: Vec<String>,
    pub is_v2: bool,
}

impl Hierarchy {
    /// `None` if no hierarchy is mounted there.
    fn at(root: PathBuf, root_on_node: PathBuf, controllers: Vec<String>) -> Option<Self> {
        let is_v2 = root.join("cgroup.controllers").exists();
        (is_v2 || root.join("tasks").exists()).then_some(Self { root, root_on_node, controllers, is_v2 })
    }

    /// Whether this is the one hierarchy of a cgroup v2 node, which has every controller.
    pub fn has_all_controllers(&self) -> bool {
        self.controllers.is_empty()
    }

    pub fn has(&self, controller: &str) -> bool {
        self.has_all_controllers() || self.controllers.iter().any(|name| name == controller)
    }

    /// The file that moves a process of one thread. Cgroup v1's `tasks` is much the faster.
    pub fn members_file(&self) -> &'static str {
        if self.is_v2 { "cgroup.procs" } else { "tasks" }
    }
}

pub fn hierarchies(host: &Host) -> Vec<Hierarchy> {
    let top = host.path(MOUNT_POINT);
    if let Some(only) = Hierarchy::at(top.clone(), MOUNT_POINT.into(), Vec::new()) {
        return vec![only];
    }
    let entries = fs::read_dir(top).note_shortage().into_iter().flatten().flatten();
    // A link, such as `cpu` to `cpu,cpuacct`, would list a hierarchy twice.
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let hierarchy = |folder: fs::DirEntry| {
        let name = folder.file_name();
        let controllers = name.to_string_lossy().split(',').map(String::from).collect();
        Hierarchy::at(folder.path(), Path::new(MOUNT_POINT).join(name), controllers)
    };
    folders.filter_map(hierarchy).collect()
}

/// The hierarchy by which the kernel programs tell a task's pod. On cgroup v1 `pids` also has systemd's services.
pub fn hierarchy_of_tasks(host: &Host) -> Option<Hierarchy> {
    let candidates = hierarchies(host).into_iter().filter(|hierarchy| hierarchy.has("pids") || hierarchy.has("cpu"));
    candidates.max_by_key(|hierarchy| hierarchy.has("pids"))
}

/// The hierarchy by which perf events are kept to a cgroup. A controller that cgroup v1 has not taken is in v2's.
pub fn hierarchy_of_perf_events(host: &Host) -> Option<Hierarchy> {
    let candidates = hierarchies(host).into_iter().filter(|hierarchy| hierarchy.has("perf_event") || hierarchy.is_v2);
    candidates.max_by_key(|hierarchy| hierarchy.has("perf_event"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_node_has_each_mounted_hierarchy_once() {
        let root = tempfile::tempdir().unwrap();
        let top = root.path().join("sys/fs/cgroup");
        for (folder, file) in [("cpu,cpuacct", "tasks"), (UNIFIED, "cgroup.controllers"), ("not-mounted", "other")] {
            fs::create_dir_all(top.join(folder)).unwrap();
            fs::write(top.join(folder).join(file), "").unwrap();
        }
        std::os::unix::fs::symlink("cpu,cpuacct", top.join("cpu")).unwrap();
        let mut found = hierarchies(&Host::MountedAt(root.path().into()));
        found.sort_by_key(|hierarchy| hierarchy.is_v2);
        let [cpu, unified] = &found[..] else { panic!("{} hierarchies", found.len()) };
        assert!(cpu.has("cpuacct") && !cpu.has("memory") && !unified.has("memory"));
        assert_eq!(cpu.root_on_node, Path::new("/sys/fs/cgroup/cpu,cpuacct"));
        assert_eq!([cpu.members_file(), unified.members_file()], ["tasks", "cgroup.procs"]);
    }
}
