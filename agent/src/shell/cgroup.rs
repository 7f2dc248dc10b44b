//! A session's own cgroup, outside `kubepods`.
//!
//! In the agent's cgroup, one heavy command would kill the agent, and the agent's end would kill the keeper
//! before it could tidy up. The cgroup also lists what to kill if the keeper is killed.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs},
    },
    unistd::Pid,
};

use crate::node::Host;

const PREFIX: &str = "nodescope-session-";

struct Hierarchy {
    root: PathBuf,
    /// The file that moves a process. Cgroup v1's `tasks` is much the faster, and the keeper has one thread.
    members: &'static str,
    /// Whether a session gets a cgroup here. In the other hierarchies it sits at the root.
    own: bool,
}

fn hierarchies(host: &Host) -> Vec<Hierarchy> {
    let top = host.path("/sys/fs/cgroup");
    let hierarchy = |root: PathBuf, whole: bool| match statfs(&root).ok()?.filesystem_type() {
        CGROUP2_SUPER_MAGIC => Some(Hierarchy { root, members: "cgroup.procs", own: whole }),
        CGROUP_SUPER_MAGIC => {
            Some(Hierarchy { own: root.ends_with("memory") || root.ends_with("pids"), root, members: "tasks" })
        }
        _ => None,
    };
    if let Some(unified) = hierarchy(top.clone(), true) {
        return vec![unified];
    }
    let folders = fs::read_dir(top).into_iter().flatten().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| hierarchy(entry.path(), false)).collect()
}

/// The agent's pid is part of the name, so that another agent can tell whether the session is abandoned.
pub fn name_for(session_id: &str) -> String {
    format!("{PREFIX}{}-{session_id}", process::id())
}

/// The keeper's place in a session's cgroup. Dropping it leaves the cgroup and removes it.
pub struct Membership(Vec<(Hierarchy, PathBuf)>);

impl Membership {
    /// Call this inside the node's root.
    pub fn join(name: &str) -> io::Result<Self> {
        let mut membership = Self(Vec::new());
        for hierarchy in hierarchies(&Host::Here) {
            if !hierarchy.own {
                let _ = fs::write(hierarchy.root.join(hierarchy.members), "0");
                continue;
            }
            let (cgroup, members) = (hierarchy.root.join(name), hierarchy.members);
            fs::create_dir(&cgroup)?;
            membership.0.push((hierarchy, cgroup.clone()));
            fs::write(cgroup.join(members), "0")?;
        }
        Ok(membership)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        for (hierarchy, cgroup) in &self.0 {
            // Where this fails, the agent removes the cgroup once the keeper has exited.
            let _ = fs::write(hierarchy.root.join(hierarchy.members), "0").and_then(|()| fs::remove_dir(cgroup));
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
    for hierarchy in hierarchies(host).iter().filter(|hierarchy| hierarchy.own) {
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
        let agent = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'));
        agent.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists())
    };
    for hierarchy in hierarchies(host).iter().filter(|hierarchy| hierarchy.own) {
        let cgroups = fs::read_dir(&hierarchy.root).into_iter().flatten().flatten();
        cgroups
            .filter(|entry| entry.file_name().to_str().is_some_and(abandoned))
            .for_each(|entry| kill_and_remove(&entry.path()));
    }
}
