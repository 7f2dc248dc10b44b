//! Reads the kernel's rare events as they come, and hands them to the recorder's rounds. Everything here may block.

use std::{
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::inotify::{InitFlags, Inotify},
};
use nodescope_proto::v1::{Death, LastCalls};
use tokio::{runtime::Handle, sync::Notify};
use tokio_util::sync::CancellationToken;

use super::{
    exits::{Exit, Signals},
    suspects::{Suspects, is_early_crash},
};
use crate::{
    error::{Context, Error, Result},
    features::{
        history::{clock, clock::MonotonicMs, known_pods::KnownPods},
        snoop::calls::error_name,
    },
    heap,
    linux::{
        bpf::{
            Kind, Purpose, Scope, records,
            records::{Record, Trouble, TroubleKey},
            tracer::{Filter, Ring, Subscription, Tracer},
        },
        cgroups::pod_ids::PodIds,
        host::Host,
        namespace::Namespace,
    },
    memory::MemoryBudget,
};

/// While system calls are hooked, their ring is polled.
const HOOKED_POLL_MS: u16 = 10;
/// Otherwise this is how soon the thread notices that the recorder has stopped.
const IDLE_POLL_MS: u16 = 2000;
/// So many exits wait for the next round. The kernel's limits keep a pod from getting near that.
const MAX_EXITS: usize = 4096;

/// One of the kernel's counts.
pub struct Counted {
    pub key: TroubleKey,
    /// The name of its errno, or of the reason for a drop.
    pub reason: String,
    /// The container, for deaths.
    pub ids: Option<PodIds>,
    pub first: MonotonicMs,
    pub last: MonotonicMs,
    pub count: u64,
}

pub struct Kernel {
    /// What this kernel cannot give.
    pub notices: Vec<String>,
    /// The inode number of the node's own network namespace.
    pub node_network: u32,
    subscription: Subscription,
    inotify: Arc<Inotify>,
    suspects: Mutex<Suspects>,
    exits: Mutex<Vec<Exit>>,
    /// Exits that were read, and could not be kept.
    dropped: AtomicU64,
    reported_lost: AtomicU64,
}

impl Kernel {
    /// Returns the ring of the rare events too, for [`Self::watch`].
    pub fn start(host: &Host, memory: &MemoryBudget) -> Result<(Arc<Self>, Ring)> {
        let tracer = Arc::new(Tracer::new(host.clone(), memory.clone(), Purpose::Recorder));
        let rare = Filter { kinds: vec![Kind::Exit, Kind::Signal, Kind::Trouble], ..Filter::default() };
        let (subscription, ring) = tracer.subscribe(rare, Scope { whole_node: true, ..Scope::default() })?;
        if let Some((_, cause)) = subscription.missing.first() {
            return Err(Error::failed_precondition(cause.clone()));
        }
        let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).context("watch cgroups")?);
        // Subscribing now has the kernel check these programs, so that they can be attached at once later.
        let began = clock::now();
        let failures =
            Filter { kinds: vec![Kind::Exec, Kind::File, Kind::Tcp], failed_only: true, ..Filter::default() };
        let mut suspects = Suspects::new(host.clone(), tracer.subscribe(failures, Scope::default())?, inotify.clone())?;
        suspects.budget.set_hooked(true, began);
        suspects.budget.set_hooked(false, clock::now());
        heap::release();
        let no_drops = "drops are not recorded: the kernel gives no reasons for them, which came with Linux 5.17";
        let node_network = Namespace::Net.open(host.pid()).and_then(|file| file.metadata());
        let kernel = Self {
            notices: Vec::from_iter((!subscription.has_drop_reasons()).then(|| no_drops.into())),
            node_network: node_network.context("read the node's network")?.ino() as u32,
            subscription,
            inotify,
            suspects: Mutex::new(suspects),
            exits: Mutex::default(),
            dropped: AtomicU64::new(0),
            reported_lost: AtomicU64::new(0),
        };
        Ok((Arc::new(kernel), ring))
    }

    fn suspects(&self) -> MutexGuard<'_, Suspects> {
        self.suspects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_exits(&self, ring: &mut Ring, signals: &mut Signals) -> Vec<Exit> {
        let mut exits = Vec::new();
        while exits.len() < MAX_EXITS
            && let Some(bytes) = ring.next()
        {
            match records::parse(&bytes).map(|(_, record)| record) {
                Some(Record::Signal(signal)) => signals.add(&signal, &self.subscription),
                Some(Record::OomVictim(mark)) => signals.mark_oom_kill(&mark, &self.subscription),
                Some(Record::Exit(exit)) => match signals.exit(&exit, &self.subscription) {
                    Some(exit) if exit.ids.is_some() || exit.death.signal.is_some() => exits.push(exit),
                    Some(_) => {}
                    None => drop(self.dropped.fetch_add(1, Relaxed)),
                },
                _ => {}
            }
        }
        exits
    }

    /// Runs until `stopped` is cancelled. `on_exit` is told when a container may have ended.
    pub fn watch(&self, mut ring: Ring, on_exit: &Notify, stopped: &CancellationToken) -> Result<()> {
        let mut signals = Signals::new();
        let mut is_hooked = false;
        while !stopped.is_cancelled() {
            let mut sources = [ring.as_fd(), self.inotify.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut sources, if is_hooked { HOOKED_POLL_MS } else { IDLE_POLL_MS });
            let exits = self.read_exits(&mut ring, &mut signals);
            let mut suspects = self.suspects();
            let mut ended = Vec::new();
            // The next run may start before the runtime has told of this one.
            for (exit, ids) in
                exits.iter().filter(|exit| exit.is_first_process).filter_map(|it| Some((it, it.ids.as_ref()?)))
            {
                if is_early_crash(exit.death.status, exit.death.lifetime_ms) {
                    suspects.suspect(&ids.pod_uid, None, exit.time, exit.death.lifetime_ms());
                }
                ended.push(ids.clone());
            }
            suspects.advance(&ended)?;
            is_hooked = suspects.is_hooked();
            drop(suspects);
            if !ended.is_empty() {
                on_exit.notify_one();
            }
            let mut waiting = self.exits.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.extend(exits);
            self.dropped.fetch_add(waiting.len().saturating_sub(MAX_EXITS) as u64, Relaxed);
            waiting.truncate(MAX_EXITS);
        }
        Ok(())
    }

    pub fn take_exits(&self) -> Vec<Exit> {
        std::mem::take(&mut self.exits.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether any event has been lost since the last time.
    pub fn take_has_lost(&self) -> Result<bool> {
        let lost = self.subscription.lost()? + self.dropped.load(Relaxed);
        Ok(self.reported_lost.swap(lost, Relaxed) < lost)
    }

    pub fn take_counts(&self) -> Result<Vec<Counted>> {
        let counted = |(key, counted): (TroubleKey, records::TroubleCount)| Counted {
            reason: match key.kind() {
                Some(Trouble::Connect) => error_name(key.reason),
                Some(Trouble::Drop) => self.subscription.drop_reason(key.reason),
                _ => String::new(),
            },
            ids: (key.cgroup != 0).then(|| PodIds::of_path(&self.subscription.cgroup_path(key.cgroup)?)).flatten(),
            key,
            first: clock::from_kernel(counted.first),
            last: clock::from_kernel(counted.last),
            count: counted.count,
        };
        Ok(self.subscription.take_troubles()?.into_iter().map(counted).collect())
    }

    /// Takes the runtime's word that a container has ended. Returns its last calls, if it crashed while watched.
    pub fn container_ended(
        &self,
        ids: &PodIds,
        time: MonotonicMs,
        death: &Death,
        pods: &KnownPods,
    ) -> Result<Option<LastCalls>> {
        let run = self.suspects().take_run(ids)?;
        let pod = pods.get(&ids.pod_uid).map(|pod| &pod.listed);
        if is_early_crash(death.status, death.lifetime_ms) {
            self.suspects().suspect(
                &ids.pod_uid,
                pod.and_then(|pod| pod.container_name(ids)),
                time,
                death.lifetime_ms(),
            );
        }
        let Some((failures, last_calls)) = run.filter(|_| death.status != Some(0)) else { return Ok(None) };
        let ask = async { pod?.sandbox.as_ref()?.environment_of(ids.container_id.as_ref()?).await };
        // Its end was rounded down to a millisecond.
        let calls = failures.finish((time as u64 + 1) * 1_000_000, Handle::current().block_on(ask));
        Ok(Some(LastCalls { calls, ..last_calls }))
    }

    /// See [`Suspects::review`].
    pub fn review_runs(&self, pods: &KnownPods) -> Result<()> {
        self.suspects().review(pods)
    }

    pub fn take_hooked_ms(&self) -> u64 {
        self.suspects().budget.take_hooked_ms(clock::now())
    }

    pub fn count_earlier_hooks(&self, end: MonotonicMs, length_ms: u64) {
        self.suspects().budget.add_earlier(end, length_ms);
    }
}
