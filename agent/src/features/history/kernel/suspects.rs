//! Hooks system calls while a container runs whose last run crashed soon after its start.
//!
//! The runtime makes a run's cgroup tens of milliseconds before it starts the command. So a watch on the pod's cgroup is
//! early enough, and nothing is hooked through the kubelet's back-off.

use std::{collections::HashMap, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc};

use nix::sys::inotify::{AddWatchFlags, Inotify, WatchDescriptor};
use nodescope_proto::{units::age, v1::LastCalls};

use super::{
    budget::{Budget, EARLY_CRASH_MS},
    failures::Failures,
};
use crate::{
    error::Result,
    features::history::{clock, clock::MonotonicMs, known_pods::KnownPods},
    linux::{
        bpf::{
            records,
            tracer::{Ring, Subscription},
        },
        cgroups::{layout, pod_ids::PodIds, tree},
        host::Host,
    },
};

/// The kubelet waits up to five minutes before it starts a container again.
const SUSPECTED_FOR_MS: i64 = 7 * 60 * 1000;
const MAX_RUNS_HOOKED: usize = 128;
/// So that a flood of failures does not keep the thread from its other work.
const MAX_RECORDS_AT_ONCE: usize = 8192;

/// A pod with a container that has crashed.
struct Suspect {
    folder: PathBuf,
    watch: WatchDescriptor,
    last_crash: MonotonicMs,
    lifetime_ms: i64,
    has_recorded_calls: bool,
    /// The names of the containers that have crashed, as far as they are known yet.
    containers: Vec<String>,
}

struct Run {
    cgroup: u64,
    began: MonotonicMs,
    /// Until when its calls are hooked. `None` once they are not.
    deadline: Option<MonotonicMs>,
    failures: Failures,
    lost_before: u64,
    incomplete: Option<String>,
}

pub struct Suspects {
    host: Host,
    subscription: Subscription,
    ring: Ring,
    inotify: Arc<Inotify>,
    pub budget: Budget,
    /// By UID.
    pods: HashMap<String, Suspect>,
    runs: HashMap<PodIds, Run>,
    hooked: Vec<u64>,
}

/// Whether a container that ended so is watched in its next run.
pub fn is_early_crash(status: Option<i32>, lifetime_ms: Option<u64>) -> bool {
    status.is_some_and(|status| status != 0) && lifetime_ms.unwrap_or(0) <= EARLY_CRASH_MS as u64
}

impl Suspects {
    pub fn new(host: Host, (subscription, ring): (Subscription, Ring), inotify: Arc<Inotify>) -> Result<Self> {
        subscription.watch_only(Vec::new())?;
        let (pods, runs) = Default::default();
        Ok(Self { host, subscription, ring, inotify, budget: Budget::default(), pods, runs, hooked: Vec::new() })
    }

    pub fn is_hooked(&self) -> bool {
        !self.hooked.is_empty()
    }

    /// Watches for the next run in a pod. `container` is the name of the one that crashed, if that is known.
    pub fn suspect(&mut self, pod_uid: &str, container: Option<&str>, time: MonotonicMs, lifetime_ms: u64) {
        if clock::now() - time > SUSPECTED_FOR_MS {
            return;
        }
        let watch = || {
            let folder = tree::pod_cgroups_in(&layout::hierarchy_of_tasks(&self.host)?, Some(pod_uid))
                .remove(&PodIds::of_pod(pod_uid))?;
            let watch = self.inotify.add_watch(&folder, AddWatchFlags::IN_CREATE).ok()?;
            Some(Suspect {
                folder,
                watch,
                last_crash: time,
                lifetime_ms: 0,
                has_recorded_calls: false,
                containers: Vec::new(),
            })
        };
        let Some(mut suspect) = self.pods.remove(pod_uid).or_else(watch) else { return };
        (suspect.last_crash, suspect.lifetime_ms) = (time.max(suspect.last_crash), lifetime_ms as i64);
        let new_name = container.filter(|name| suspect.containers.iter().all(|known| known != name));
        suspect.containers.extend(new_name.map(String::from));
        self.pods.insert(pod_uid.into(), suspect);
    }

    fn begin_runs(&mut self, now: MonotonicMs) -> Result<()> {
        for event in self.inotify.read_events().unwrap_or_default() {
            let Some(suspect) = self.pods.values().find(|suspect| suspect.watch == event.wd) else { continue };
            let folder = suspect.folder.join(event.name.unwrap_or_default());
            let ids = PodIds::of_path(&folder.to_string_lossy()).filter(|ids| ids.container_id.is_some());
            let Some((ids, cgroup)) = ids.zip(folder.metadata().ok().map(|folder| folder.ino())) else { continue };
            let window = self.budget.window_ms(now, suspect.lifetime_ms, suspect.has_recorded_calls);
            let deadline = window.filter(|_| self.hooked.len() < MAX_RUNS_HOOKED).map(|window| now + window);
            let no_time = "system calls are hooked for at most 5% of an hour, and other runs have used that";
            let incomplete = deadline.is_none().then(|| no_time.into());
            let lost_before = self.subscription.lost()?;
            self.runs.insert(
                ids,
                Run { cgroup, began: now, deadline, failures: Failures::default(), lost_before, incomplete },
            );
        }
        Ok(())
    }

    fn read_ring(&mut self) {
        for _ in 0..MAX_RECORDS_AT_ONCE {
            let Some(bytes) = self.ring.next() else { return };
            let Some((header, record)) = records::parse(&bytes) else { continue };
            // crun runs a container in a cgroup below its own.
            let by_path = || PodIds::of_path(&self.subscription.cgroup_path(header.process.cgroup)?);
            let known =
                self.runs.iter().find(|(_, run)| run.cgroup == header.process.cgroup).map(|(ids, _)| ids.clone());
            if let Some(run) = known.or_else(by_path).and_then(|ids| self.runs.get_mut(&ids)) {
                run.failures.add(&header, &record);
            }
        }
    }

    fn update_hooks(&mut self) -> Result<()> {
        let mut wanted = Vec::from_iter(self.runs.values().filter(|run| run.deadline.is_some()).map(|run| run.cgroup));
        wanted.sort_unstable();
        if wanted != self.hooked {
            self.budget.set_hooked(true, clock::now());
            self.subscription.watch_only(wanted.clone())?;
            self.hooked = wanted;
            self.budget.set_hooked(self.is_hooked(), clock::now());
        }
        Ok(())
    }

    /// Starts on new runs, takes in their failures, and lets go of those that have `ended` or have had their time.
    pub fn advance(&mut self, ended: &[PodIds]) -> Result<()> {
        let now = clock::now();
        self.begin_runs(now)?;
        for (ids, run) in &mut self.runs {
            if ended.contains(ids) {
                run.deadline = None;
            } else if run.deadline.take_if(|deadline| *deadline <= now).is_some() {
                let watched = age(std::time::Duration::from_millis((now - run.began) as u64));
                run.incomplete = Some(format!("only its first {watched} were watched"));
            }
        }
        self.update_hooks()?;
        self.read_ring();
        self.runs.retain(|_, run| now - run.began < 2 * EARLY_CRASH_MS);
        for (_, suspect) in self.pods.extract_if(|_, suspect| now - suspect.last_crash > SUSPECTED_FOR_MS) {
            let _ = self.inotify.rm_watch(suspect.watch);
        }
        Ok(())
    }

    /// Lets go of runs that turn out to be a sandbox, or another container than the one that crashed.
    pub fn review(&mut self, pods: &KnownPods) -> Result<()> {
        self.runs.retain(|ids, _| {
            let Some((pod, suspect)) = pods.get(&ids.pod_uid).zip(self.pods.get(&ids.pod_uid)) else { return true };
            let is_listed = ids.container_id.as_ref().is_some_and(|id| pod.listed.has_id(id));
            let is_crasher =
                |name: &str| suspect.containers.is_empty() || suspect.containers.iter().any(|it| it == name);
            !is_listed || pod.listed.container_name(ids).is_some_and(is_crasher)
        });
        self.update_hooks()
    }

    /// Ends a run. If it was watched, this returns its failures, and what is missing from them.
    pub fn take_run(&mut self, ids: &PodIds) -> Result<Option<(Failures, LastCalls)>> {
        self.read_ring();
        let Some(run) = self.runs.remove(ids) else { return Ok(None) };
        self.update_hooks()?;
        let has_lost = self.subscription.lost()? > run.lost_before;
        let incomplete = run
            .incomplete
            .or_else(|| has_lost.then(|| "calls failed too fast for all to be recorded".into()))
            .or_else(|| (!run.failures.is_from_start()).then(|| "its first moments were missed".into()));
        if let Some(suspect) = self.pods.get_mut(&ids.pod_uid) {
            suspect.has_recorded_calls |= incomplete.is_none();
        }
        Ok(Some((run.failures, LastCalls { incomplete, ..Default::default() })))
    }
}
