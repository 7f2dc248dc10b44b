//! Notes the starts and the ends of containers, and the deaths of their other processes.
//!
//! The runtime knows which process was a container's, and the kernel who killed it. Either may be missing.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use nodescope_proto::{
    mask,
    v1::{ContainerStart, Death, HistoryPod, history_event::Detail},
};
use tokio::time::sleep;

use super::{
    clock,
    clock::MonotonicMs,
    kernel::Exit,
    known_pods::{KnownPods, REQUESTS_AT_ONCE, TIME_FOR_REQUESTS},
    note::Note,
};
use crate::{
    linux::cgroups::pod_ids::PodIds,
    pods::{container_status::ContainerStatus, inventory::ContainerState},
};

/// After this long, a runtime that answers has noticed that a container has ended.
const RUNTIME_DELAY_MS: i64 = 3000;
/// If it has not said so by then, the kernel's word is taken, where that can tell a container's main process.
const MAX_RUNTIME_DELAY_MS: i64 = 8000;
/// While the runtime does not answer, so many exits wait for it.
const MAX_WAITING_EXITS: usize = 1024;
const MAX_MESSAGE_CHARS: usize = 512;

struct Container {
    pod: Arc<HistoryPod>,
    name: String,
    started: Option<MonotonicMs>,
    has_ended: bool,
}

#[derive(Default)]
pub struct Lifecycle {
    containers: HashMap<PodIds, Container>,
    /// Those that may be a container's own, or whose pod has no name yet.
    waiting: Vec<Exit>,
}

/// Containers that the runtime has started or ended since the last time, with what it says of each.
pub type Statuses = Vec<(PodIds, ContainerStatus)>;

impl Lifecycle {
    pub async fn ask_runtime(&self, pods: &KnownPods) -> Statuses {
        let mut requests = Vec::new();
        for pod in pods.present().map(|pod| &pod.listed) {
            for container in &pod.containers {
                let ids = PodIds { pod_uid: pod.uid.clone(), container_id: Some(container.id.clone()) };
                let known = self.containers.get(&ids);
                let is_news = match container.state {
                    ContainerState::Running => known.is_none(),
                    ContainerState::Exited => known.is_none_or(|known| !known.has_ended),
                    ContainerState::Other => false,
                };
                let (sandbox, id) = (pod.sandbox.clone(), container.id.clone());
                requests.extend(is_news.then_some(async move { Some((ids, sandbox?.container_status(&id).await?)) }));
            }
        }
        let answers: Vec<_> = stream::iter(requests)
            .buffer_unordered(REQUESTS_AT_ONCE)
            .take_until(sleep(TIME_FOR_REQUESTS))
            .collect()
            .await;
        answers.into_iter().flatten().collect()
    }

    /// Takes the exit of a container's main process. With no pid namespace of its own, only its status tells which.
    fn take_main_exit(&mut self, ids: &PodIds, status: Option<i32>) -> Option<Exit> {
        let is_main =
            |exit: &Exit| exit.is_first_process || exit.is_top_level && status.is_some() && exit.death.status == status;
        let candidates =
            self.waiting.iter().enumerate().filter(|(_, exit)| exit.ids.as_ref() == Some(ids) && is_main(exit));
        let (index, _) = candidates.max_by_key(|(_, exit)| (exit.is_first_process, exit.time))?;
        Some(self.waiting.remove(index))
    }

    /// `status` is `None` if the runtime has forgotten the container.
    fn end(&mut self, ids: &PodIds, status: Option<&ContainerStatus>) -> Option<Note> {
        let exit = self.take_main_exit(ids, status.map(|status| status.exit_code));
        let container = self.containers.get_mut(ids)?;
        container.has_ended = true;
        let finished = status.map_or(clock::now(), |status| clock::from_wall(status.finished_at));
        let (time, mut death) = exit.map_or((finished, Death::default()), |exit| (exit.time, exit.death));
        death.is_container = true;
        death.lifetime_ms = container.started.map(|started| (time - started).max(0) as u64);
        if let Some(status) = status {
            death.status = Some(status.exit_code);
            // The runtime also says so if only a child was killed. The kernel knows better, if it saw the end.
            let is_unexplained = death.pid.is_none() || death.signal() == "SIGKILL" && death.signals.is_empty();
            death.oom_killed |= status.reason == "OOMKilled" && is_unexplained;
            death.message = mask::text(&status.message).chars().take(MAX_MESSAGE_CHARS).collect();
        }
        let id = ids.container_id.as_deref()?;
        Some(Note::new(&container.pod, time, Detail::Death(death)).in_container(&container.name, id))
    }

    fn apply(&mut self, ids: PodIds, status: &ContainerStatus, pods: &KnownPods, notes: &mut Vec<Note>) {
        let Some(((pod, name), id)) = pods.name_of(&ids).zip(ids.container_id.as_deref()) else { return };
        if !self.containers.contains_key(&ids) {
            // The runtime may note the start of a very short run after its end.
            let exit = self.waiting.iter().find(|exit| exit.is_first_process && exit.ids.as_ref() == Some(&ids));
            let latest = exit.map_or(MonotonicMs::MAX, |exit| exit.time - 1);
            let started = (status.started_at > 0).then(|| clock::from_wall(status.started_at).min(latest));
            let start = ContainerStart { restarts: status.metadata.attempt, image: status.image.name.clone() };
            notes.extend(started.map(|time| Note::new(pod, time, Detail::Start(start)).in_container(name, id)));
            self.containers
                .insert(ids.clone(), Container { pod: pod.clone(), name: name.into(), started, has_ended: false });
        }
        if status.finished_at > 0 {
            notes.extend(self.end(&ids, Some(status)));
        }
    }

    /// Notes the deaths of the processes that are surely no container's main one.
    fn settle_exits(&mut self, pods: &KnownPods, is_listing_whole: bool, notes: &mut Vec<Note>) {
        let (now, node) = (clock::now(), Arc::default());
        let is_running = |ids: &&PodIds| self.containers.get(ids).is_some_and(|container| !container.has_ended);
        let overdue = self.waiting.iter().filter(|it| it.is_first_process && now - it.time > MAX_RUNTIME_DELAY_MS);
        for ids in Vec::from_iter(overdue.filter_map(|exit| exit.ids.as_ref().filter(is_running).cloned())) {
            notes.extend(self.end(&ids, None));
        }
        let excess = self.waiting.len().saturating_sub(MAX_WAITING_EXITS);
        for (index, exit) in std::mem::take(&mut self.waiting).into_iter().enumerate() {
            let named = exit.ids.as_ref().map_or(Some((&node, "")), |ids| pods.name_of(ids));
            let is_in_doubt =
                exit.ids.is_some() && (exit.is_top_level || named.as_ref().is_none_or(|(_, name)| name.is_empty()));
            let patience = if exit.is_first_process { MAX_RUNTIME_DELAY_MS } else { RUNTIME_DELAY_MS };
            if is_in_doubt && index >= excess && !(is_listing_whole && now - exit.time > patience) {
                self.waiting.push(exit);
                continue;
            }
            let id = exit.ids.as_ref().and_then(|ids| ids.container_id.clone()).unwrap_or_default();
            match named {
                _ if exit.death.signal.is_none() => {}
                // The runtime kills the pause process of each pod that it stops.
                Some((pod, "")) if !pod.is_node() => {}
                Some((pod, name)) => {
                    notes.push(Note::new(pod, exit.time, Detail::Death(exit.death)).in_container(name, &id))
                }
                None => notes.push(Note::of_node(exit.time, Detail::UnlistedDeaths(1))),
            }
        }
    }

    /// `is_listing_whole` says whether `pods` is up to date.
    pub fn update(
        &mut self,
        pods: &KnownPods,
        is_listing_whole: bool,
        statuses: Statuses,
        exits: Vec<Exit>,
    ) -> Vec<Note> {
        let mut notes = Vec::new();
        self.waiting.extend(exits);
        for (ids, status) in statuses {
            self.apply(ids, &status, pods, &mut notes);
        }
        if is_listing_whole {
            let present = pods.present().flat_map(|pod| &pod.listed.containers).map(|container| &container.id);
            let present = std::collections::HashSet::<_>::from_iter(present);
            let is_gone = |ids: &&PodIds| ids.container_id.as_ref().is_none_or(|id| !present.contains(id));
            for ids in Vec::from_iter(self.containers.keys().filter(is_gone).cloned()) {
                if !self.containers[&ids].has_ended {
                    notes.extend(self.end(&ids, None));
                }
                self.containers.remove(&ids);
            }
        }
        self.settle_exits(pods, is_listing_whole, &mut notes);
        for note in &mut notes {
            if let Some(Detail::Death(death)) = &mut note.event.detail {
                let senders =
                    death.signals.iter_mut().filter_map(|it| it.signal.as_mut()?.sender.as_mut()?.owner.as_mut());
                senders.for_each(|owner| pods.fill_in(owner));
            }
        }
        notes
    }
}
