//! A session's own cgroup, outside `kubepods`.
//!
//! In the agent's cgroup, one heavy command would kill the agent, and the agent's end would kill the keeper
//! before it could tidy up. The cgroup also lists what to kill if the keeper is killed.
//!
//! For a session in a container it holds nodescope's own processes, which the container could take over. So it is
//! bounded.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::linux::{
    cgroups::layout::{Hierarchy, SESSION_CGROUP_PREFIX, hierarchies},
    host::Host,
};

/// On cgroup v1, the controllers in which a session has a cgroup. In the others it sits at the root.
const NODE_CONTROLLERS: &[&str] = &["memory", "pids"];
/// crun looks for a freezer cgroup, to see whether the container is paused.
const CONTAINER_CONTROLLERS: &[&str] = &["memory", "pids", "cpu", "devices", "freezer"];

/// Far more than the keeper, the runtime's threads and the launcher need.
const MAX_THREADS: &str = "128";
/// One CPU, in microseconds of the default period.
const CPU_QUOTA: &str = "100000";

fn has_any(hierarchy: &Hierarchy, controllers: &[&str]) -> bool {
    controllers.iter().any(|controller| hierarchy.has(controller))
}

/// The agent's pid is part of the name, so that another agent can tell whether the session is abandoned.
pub fn name_for(session_id: &str) -> String {
    format!("{SESSION_CGROUP_PREFIX}{}-{session_id}", process::id())
}

/// The cgroup that a runtime makes, in every hierarchy, for a session on an exited container.
pub fn name_of_container(session_cgroup: &str) -> String {
    format!("{session_cgroup}-files")
}

/// A session's cgroup, with the keeper in it. Dropping it leaves the cgroup and removes it.
pub struct SessionCgroup {
    name: String,
    cgroups: Vec<(Hierarchy, PathBuf)>,
}

impl SessionCgroup {
    /// Call this inside the node's root. With a `memory_limit`, threads and CPU are limited too.
    pub fn join(name: &str, memory_limit: Option<u64>) -> io::Result<Self> {
        let controllers = if memory_limit.is_some() { CONTAINER_CONTROLLERS } else { NODE_CONTROLLERS };
        let mut session_cgroup = Self { name: name.into(), cgroups: Vec::new() };
        for hierarchy in hierarchies(&Host::Here) {
            if !has_any(&hierarchy, controllers) {
                let _ = fs::write(hierarchy.root.join(hierarchy.members_file()), "0");
                continue;
            }
            let cgroup = hierarchy.root.join(name);
            let members = cgroup.join(hierarchy.members_file());
            fs::create_dir(&cgroup)?;
            session_cgroup.cgroups.push((hierarchy, cgroup));
            fs::write(members, "0")?;
        }
        if let Some(bytes) = memory_limit {
            session_cgroup.limit("memory", ["memory.max", "memory.limit_in_bytes"], &bytes.to_string())?;
            session_cgroup.limit("pids", ["pids.max"], MAX_THREADS)?;
            // Cgroup v1 refuses a quota above that of the node itself, which then holds.
            let _ = session_cgroup.limit("cpu", ["cpu.max", "cpu.cfs_quota_us"], CPU_QUOTA);
        }
        Ok(session_cgroup)
    }

    /// Writes to the one of `files` that exists. If none does, the node's containers have no such limit either.
    fn limit<const N: usize>(&self, controller: &str, files: [&str; N], value: &str) -> io::Result<()> {
        let file = self
            .folder(controller)
            .and_then(|folder| files.iter().map(|file| folder.join(file)).find(|file| file.exists()));
        file.map_or(Ok(()), |file| fs::write(file, value))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn folder(&self, controller: &str) -> Option<&Path> {
        self.cgroups.iter().find(|(hierarchy, _)| hierarchy.has(controller)).map(|(_, folder)| &**folder)
    }

    /// Its folder for each controller. On cgroup v2 there is one, under the empty name.
    pub fn folders(&self) -> BTreeMap<&str, &Path> {
        let mut folders = BTreeMap::new();
        for (hierarchy, folder) in &self.cgroups {
            let unified = hierarchy.has_all_controllers().then_some("");
            folders
                .extend(hierarchy.controllers.iter().map(String::as_str).chain(unified).map(|name| (name, &**folder)));
        }
        folders
    }
}

impl Drop for SessionCgroup {
    fn drop(&mut self) {
        for (hierarchy, cgroup) in &self.cgroups {
            // Where this fails, the agent removes the cgroup once the keeper has exited.
            let _ = fs::write(hierarchy.root.join(hierarchy.members_file()), "0").and_then(|()| fs::remove_dir(cgroup));
        }
    }
}

fn kill_and_remove(cgroup: &Path) {
    for _ in 0..200 {
        let Ok(members) = fs::read_to_string(cgroup.join("cgroup.procs")) else { return };
        // `cgroup.kill` cannot miss a fork, but needs cgroup v2 and Linux 5.14.
        if fs::write(cgroup.join("cgroup.kill"), "1").is_err() {
            for pid in members.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 1) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        if fs::remove_dir(cgroup).is_ok() {
            return;
        }
        thread::sleep(Duration::from_millis(25));
    }
    tracing::warn!(cgroup = %cgroup.display(), "a session's cgroup still holds a process that cannot be killed");
}

pub fn destroy(host: &Host, name: &str) {
    for hierarchy in hierarchies(host) {
        kill_and_remove(&hierarchy.root.join(name));
    }
}

/// Removes the cgroups of agents that no longer run.
pub fn remove_abandoned(host: &Host) {
    // Only an agent in a pod makes these cgroups, and only it is sure to see the node's pids.
    if matches!(host, Host::Here) {
        return;
    }
    let abandoned = |name: &str| {
        let agent = name.strip_prefix(SESSION_CGROUP_PREFIX).and_then(|rest| rest.split_once('-'));
        agent.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists())
    };
    for hierarchy in hierarchies(host) {
        let cgroups = fs::read_dir(&hierarchy.root).into_iter().flatten().flatten();
        cgroups
            .filter(|entry| entry.file_name().to_str().is_some_and(abandoned))
            .for_each(|entry| kill_and_remove(&entry.path()));
    }
}
