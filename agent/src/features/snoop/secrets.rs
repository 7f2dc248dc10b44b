//! Finds the environment values to mask in an event, for processes that may have ended by the time that it is read.
//!
//! As in `ps`, those of the process, of its ancestors and of its container count. This runs on a thread that may block.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use lru::LruCache;
use nodescope_proto::mask::Masker;
use tokio::runtime::Handle;

use super::owners::Membership;
use crate::{
    linux::{
        bpf::records::{Parent, Process},
        cgroups::pod_ids::PodIds,
        proc_handle::ProcHandle,
        process,
    },
    pods::{environments, node::Node},
};

/// These three bound what a pod's processes can make the call keep. One that has more is looked up again each time.
const CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_CACHED_BYTES: usize = 32 << 10;
const MAX_CACHED_ENVIRONMENTS: usize = 16;
/// A process may have run another program unseen since, and a runtime that was silent may answer again.
const BELIEVED_FOR: Duration = Duration::from_secs(2);

pub struct Secrets {
    node: Arc<Node>,
    runtime: Handle,
    reveal: bool,
    /// What the runtime gave each container, by its id. `None` if that could not be learnt.
    containers: LruCache<String, (Instant, Option<Masker>)>,
    /// By cgroup and pid, what a process has and inherits.
    processes: LruCache<(u64, u32), Masker>,
    /// By the same key, the last result of [`Self::for_path`].
    for_paths: LruCache<(u64, u32), (Instant, Masker)>,
}

/// The masker of a process that still lives, if it is in the same container.
fn of_living(pid: u32, membership: &Membership) -> Option<Masker> {
    environments::masker_of(&ProcHandle::open(pid).filter(|process| process.pod_ids == membership.pod_ids)?)
}

impl Secrets {
    pub fn new(node: Arc<Node>, reveal: bool) -> Self {
        Self {
            node,
            runtime: Handle::current(),
            reveal,
            containers: LruCache::new(CACHED),
            processes: LruCache::new(CACHED),
            for_paths: LruCache::new(CACHED),
        }
    }

    /// The runtime still knows a container that has exited.
    async fn ask_runtime(&self, ids: &PodIds, container_id: &str) -> Option<Masker> {
        let inventory = self.node.pods.running(None).await.ok()?;
        let environment = inventory.pod(&ids.pod_uid)?.sandbox.as_ref()?.environment_of(container_id).await?;
        Some(Masker::default().with_environment(environment.iter().map(String::as_bytes)))
    }

    /// `None` if it is a container whose environment is not known.
    fn of_container(&mut self, process: &Process, membership: &Membership) -> Option<Masker> {
        let Some((ids, id)) = membership.pod_ids.as_ref().and_then(|ids| Some((ids, ids.container_id.as_ref()?)))
        else {
            return Some(Masker::default());
        };
        if let Some((asked, known)) = self.containers.get(id)
            && (known.is_some() || asked.elapsed() < BELIEVED_FOR)
        {
            return known.clone();
        }
        let found = self.runtime.block_on(self.ask_runtime(ids, id)).or_else(|| of_living(process.pid, membership));
        self.containers.put(id.clone(), (Instant::now(), found.clone()));
        found
    }

    fn remember(&mut self, key: (u64, u32), masker: &Masker) {
        if masker.known_bytes() <= MAX_CACHED_BYTES && masker.environments() <= MAX_CACHED_ENVIRONMENTS {
            self.processes.put(key, masker.clone());
        } else {
            self.processes.pop(&key);
        }
    }

    fn of_parent(&mut self, process: &Process, parent: &Parent, membership: &Membership) -> Option<Masker> {
        let key = (process.cgroup, parent.pid);
        if let Some(known) = self.processes.get(&key) {
            return Some(known.clone());
        }
        of_living(parent.pid, membership).inspect(|found| self.remember(key, found))
    }

    /// The masker for a new program's arguments. `None` if they cannot be masked, and so must not be shown.
    pub fn for_arguments(
        &mut self,
        process: &Process,
        parent: &Parent,
        environment: &[u8],
        membership: &Membership,
    ) -> Option<Masker> {
        if self.reveal {
            return Some(Masker::unless(true));
        }
        let container = self.of_container(process, membership);
        // A program that the runtime starts has the container's whole environment.
        let mut inherited = match (parent.is_in_same_cgroup != 0).then(|| self.of_parent(process, parent, membership)) {
            None => Masker::default(),
            Some(Some(inherited)) => inherited,
            Some(None) => container.as_ref().map(|_| Masker::default())?,
        };
        // The program that this one replaces, as `env -i` is, may have had more.
        if let Some(earlier) = self.processes.get(&(process.cgroup, process.pid)) {
            inherited = inherited.with_values_of(earlier);
        }
        let own = inherited.with_environment(environment.split(|&byte| byte == 0));
        self.remember((process.cgroup, process.pid), &own);
        self.for_paths.pop(&(process.cgroup, process.pid));
        Some(own.with_values_of(&container.unwrap_or_default()))
    }

    /// The masker for a path that a process names. It hides all of the path if no environment is known.
    pub fn for_path(&mut self, process: &Process, membership: &Membership) -> Masker {
        if self.reveal {
            return Masker::unless(true);
        }
        let key = (process.cgroup, process.pid);
        if let Some((found, masker)) = self.for_paths.get(&key)
            && found.elapsed() < BELIEVED_FOR
        {
            return masker.clone();
        }
        let own = self.processes.peek(&key).cloned().or_else(|| of_living(process.pid, membership));
        // A process that has ended had the environment of its parent, which is likely among these.
        let of_container = self.processes.iter().filter(|((cgroup, _), _)| *cgroup == process.cgroup);
        let relatives = of_container.take(MAX_CACHED_ENVIRONMENTS).map(|(_, masker)| masker.clone());
        let own = own.or_else(|| relatives.reduce(|all, next| all.with_values_of(&next)));
        let own = own.or_else(|| self.of_living_relatives(process.cgroup, membership));
        let masker = match (self.of_container(process, membership), own) {
            (Some(container), Some(own)) => container.with_values_of(&own),
            (container, own) => container.or(own).unwrap_or_else(Masker::withholding),
        };
        if masker.known_bytes() <= 4 * MAX_CACHED_BYTES {
            self.for_paths.put(key, (Instant::now(), masker.clone()));
        }
        masker
    }

    /// The values of a container's oldest processes, one of which probably started a process that has ended.
    fn of_living_relatives(&mut self, cgroup: u64, membership: &Membership) -> Option<Masker> {
        membership.pod_ids.as_ref()?.container_id.as_ref()?;
        let all = process::pids().ok()?.into_iter().filter_map(|pid| ProcHandle::open(pid.unsigned_abs()));
        let relatives = all.filter(|other| other.pod_ids == membership.pod_ids).take(MAX_CACHED_ENVIRONMENTS / 2);
        let maskers = relatives.filter_map(|relative| environments::masker_of(&relative));
        let together = maskers.reduce(|all, next| all.with_values_of(&next));
        // Under pid 0, so that the node's processes are listed only once for each container.
        self.remember((cgroup, 0), &together.clone().unwrap_or_default());
        together
    }
}
