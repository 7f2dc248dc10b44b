//! What one call may see of the node: all of it, or one pod.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use nodescope_proto::v1::{Owner, PodTarget};

use super::inventory::{Inventory, Pod};
use crate::{
    blocking::blocking,
    error::{Error, Result},
    linux::{
        cgroups::{pod_ids::PodIds, tree},
        host::Host,
        namespace::Namespace,
        proc_handle::ProcHandle,
        proc_text::numbers,
        process,
    },
};

pub struct TargetView {
    pub host: Host,
    pub inventory: Arc<Inventory>,
    /// `None` if the whole node is in view.
    pub pod: Option<PodTarget>,
    /// The UIDs of pods that have no process, by the inodes of their namespaces. See [`super::namespaces`].
    pub(super) idle_namespaces: HashMap<u64, String>,
}

/// Tells whether a process belongs to a pod, or to the one container that the target names.
fn membership<'a>(inventory: &'a Inventory, target: &'a PodTarget) -> Result<impl Fn(&PodIds) -> bool + 'a> {
    let pods = inventory.matching(target)?;
    let whole_pod = target.container.is_empty();
    if !whole_pod && !pods.iter().flat_map(|pod| &pod.containers).any(|container| container.name == target.container) {
        return Err(Error::not_found("the pod has no such container on the node"));
    }
    Ok(move |pod_ids: &PodIds| {
        let mut pod = pods.iter().filter(|pod| pod.uid == pod_ids.pod_uid);
        pod_ids.container_id.is_some()
            && pod.any(|pod| whole_pod || pod.container_name(pod_ids) == Some(&target.container))
    })
}

fn all_pids() -> Result<Vec<u32>> {
    Ok(process::pids()?.into_iter().map(i32::unsigned_abs).collect())
}

/// This error does not reveal whether the pid exists outside the target.
pub fn no_such_process(pid: u32) -> Error {
    Error::not_found(format!("it has no process {pid}")).hint("--pid takes the PID column of: nodescope ps")
}

impl TargetView {
    pub(super) fn new(host: &Host, inventory: Arc<Inventory>, pod: Option<PodTarget>) -> Self {
        Self { host: host.clone(), inventory, pod, idle_namespaces: HashMap::new() }
    }

    /// The whole node, for work that needs no pod's name.
    pub fn without_names(host: &Host) -> Self {
        Self::new(host, Arc::default(), None)
    }

    /// The UID of the pod in view. `None` for the whole node, and while several pods have the target's name.
    pub fn only_pod(&self) -> Option<&str> {
        let [pod] = self.inventory.matching(self.pod.as_ref()?).ok()?[..] else { return None };
        Some(&pod.uid)
    }

    /// Runs `work` away from the async workers.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let view = self.clone();
        blocking(move || work(&view)).await
    }

    /// The pods in view.
    pub fn pods(&self) -> Result<Vec<&Pod>> {
        self.pod.as_ref().map_or_else(|| Ok(self.inventory.pods().collect()), |pod| self.inventory.matching(pod))
    }

    /// Tells whether a process with these ids is in view.
    pub fn filter(&self) -> Result<impl Fn(Option<&PodIds>) -> bool> {
        let belongs = self.pod.as_ref().map(|pod| membership(&self.inventory, pod)).transpose()?;
        Ok(move |pod_ids: Option<&PodIds>| belongs.as_ref().is_none_or(|belongs| pod_ids.is_some_and(belongs)))
    }

    fn in_view(&self, pids: Vec<u32>) -> Result<impl Iterator<Item = ProcHandle>> {
        let in_view = self.filter()?;
        Ok(pids.into_iter().filter_map(ProcHandle::open).filter(move |process| in_view(process.pod_ids.as_ref())))
    }

    /// The processes in view, by rising pid.
    pub fn processes(&self) -> Result<impl Iterator<Item = ProcHandle>> {
        self.in_view(all_pids()?)
    }

    /// The same, but zombies may be missing, since a cgroup does not list them. For a pod this looks at no other process.
    pub fn live_processes(&self) -> Result<impl Iterator<Item = ProcHandle>> {
        let folder =
            self.only_pod().and_then(|uid| tree::pod_cgroups(&self.host, Some(uid)).remove(&PodIds::of_pod(uid)));
        self.in_view(folder.map_or_else(all_pids, |folder| Ok(Vec::from_iter(tree::pids_below(&folder))))?)
    }

    /// The main process of each container in view: its oldest live one. They come oldest first, so a pod's pause
    /// process leads.
    pub fn main_processes(&self) -> Result<Vec<ProcHandle>> {
        let mut oldest = BTreeMap::<String, ((u64, u32), ProcHandle)>::new();
        for process in self.live_processes()? {
            let Some(id) = process.pod_ids.as_ref().and_then(|ids| ids.container_id.clone()) else { continue };
            let Some(stat) = process.stat().filter(|stat| stat.state != 'Z') else { continue };
            let order = (stat.start_ticks, process.pid);
            if oldest.get(&id).is_none_or(|(known, _)| order < *known) {
                oldest.insert(id, (order, process));
            }
        }
        let mut main_processes: Vec<_> = oldest.into_values().collect();
        main_processes.sort_by_key(|(order, _)| *order);
        Ok(main_processes.into_iter().map(|(_, process)| process).collect())
    }

    pub fn why_hint(&self) -> String {
        self.pod.as_ref().map_or_else(|| "see what runs with: nodescope ps".into(), PodTarget::why_hint)
    }

    /// The error for a pod that has no cgroup.
    pub fn not_running(&self) -> Error {
        Error::not_found("the node is not running that pod").hint(self.why_hint())
    }

    /// The oldest process of the pod or container in view.
    pub fn main_process(&self) -> Result<ProcHandle> {
        self.main_processes()?
            .into_iter()
            .next()
            .ok_or_else(|| Error::failed_precondition("the target has no running process"))
    }

    /// The process with this pid, if it is in view. For a pod, 0 is its oldest.
    pub fn process(&self, pid: u32) -> Result<ProcHandle> {
        if pid == 0 && self.pod.is_some() {
            return self.main_process();
        }
        let in_view = self.filter()?;
        // /proc has a folder for each thread's id too.
        let leader = |process: &ProcHandle| -> Option<u32> { numbers(&process.text("status")?, "Tgid:").next() };
        let found = ProcHandle::open(pid).filter(|process| in_view(process.pod_ids.as_ref()));
        match found.and_then(|process| Some((leader(&process)?, process))) {
            Some((leader, process)) if leader == pid => Ok(process),
            Some((leader, _)) => Err(no_such_process(pid).hint(format!("that is a thread; try --pid {leader}"))),
            None => Err(no_such_process(pid)),
        }
    }

    /// The processes of one pod, by its UID, whichever container is in view. With none, those that are in no pod.
    pub fn processes_of_pod<'a>(&self, uid: Option<&'a str>) -> impl Iterator<Item = ProcHandle> + use<'a> {
        let pids = match uid {
            Some(_) => {
                tree::pod_cgroups(&self.host, uid).values().flat_map(|folder| tree::pids_below(folder)).collect()
            }
            None => BTreeSet::from_iter(all_pids().unwrap_or_default()),
        };
        let processes = pids.into_iter().filter_map(ProcHandle::open);
        processes.filter(move |process| process.pod_ids.as_ref().map(|ids| ids.pod_uid.as_str()) == uid)
    }

    /// A process that has the node's namespaces.
    pub fn host_process(&self) -> Result<ProcHandle> {
        ProcHandle::open(self.host.pid().unsigned_abs()).ok_or_else(|| Error::internal("cannot read the node's /proc"))
    }

    /// Whether `process` is in the node's own namespace of this kind.
    pub fn shares(&self, process: &ProcHandle, kind: Namespace) -> Result<bool> {
        let own =
            process.namespace(kind).ok_or_else(|| Error::failed_precondition("the target's process ended just now"))?;
        let of_node = self.host_process()?.namespace(kind);
        Ok(own == of_node.ok_or_else(|| Error::internal("cannot read the node's namespaces"))?)
    }

    pub fn owner(&self, process: &ProcHandle) -> Option<Owner> {
        process.pod_ids.as_ref().map(|pod_ids| self.inventory.owner(pod_ids))
    }

    /// Pairs each main process with its container's names. A pause process, which has none, is left out.
    pub fn containers<'a>(&self, main_processes: &'a [ProcHandle]) -> Vec<(&'a ProcHandle, Option<Owner>)> {
        let owned = main_processes.iter().map(|main_process| (main_process, self.owner(main_process)));
        owned.filter(|(_, owner)| owner.as_ref().is_some_and(|owner| !owner.container.is_empty())).collect()
    }

    /// The pod of a process, without its container.
    pub fn pod_of(&self, process: &ProcHandle) -> Option<Owner> {
        process.pod_ids.as_ref().map(|pod_ids| self.pod_owner(&pod_ids.pod_uid))
    }

    pub fn pod_owner(&self, uid: &str) -> Owner {
        self.inventory.owner(&PodIds::of_pod(uid))
    }

    /// The pod that has the namespace `inode`, among those that have no process.
    pub fn idle_owner(&self, inode: u64) -> Option<Owner> {
        self.idle_namespaces.get(&inode).map(|uid| self.pod_owner(uid))
    }

    /// A notice for each pod in view that runs under gVisor or Kata, where the node cannot see inside it.
    pub fn sandbox_notices(&self) -> Vec<String> {
        self.pods().unwrap_or_default().into_iter().filter_map(Pod::sandbox_notice).collect()
    }
}
