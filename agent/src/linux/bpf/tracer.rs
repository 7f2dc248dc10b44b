//! Shares one set of kernel programs among all subscribers, so that a bystander pays for them only once.
//!
//! Everything here may block for tens of milliseconds.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use aya::maps::{Array, ArrayOfMaps, HashMap as KernelMap, Map, MapData, MapError, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use bytemuck::{Pod, Zeroable};
use nix::time::{ClockId, clock_gettime};

use super::{
    drop_reasons::DropReasons,
    programs::{Kind, Programs, Purpose, root_cause},
    records,
    records::{CgroupPath, SLOTS, Settings, SlotSettings, Summary, SummaryKey, TroubleCount, TroubleKey},
    rules::{Rules, Scope},
};
use crate::{
    error::{Error, Result},
    heap,
    linux::host::Host,
    memory::{MemoryBudget, MemoryUse, Reservation},
};

const SMALLEST_RING: usize = 1 << 16;

/// The time on the kernel programs' clock.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// Which events a subscriber wants.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub kinds: Vec<Kind>,
    pub failed_only: bool,
    /// In nanoseconds. 0 lets all through.
    pub slower_than: u64,
    /// Whether system calls are counted, and not listed.
    pub summary: bool,
}

/// A kind that a node cannot give, and why.
pub type Missing = (Kind, String);

pub type Ring = RingBuf<MapData>;

struct Slot {
    /// Its kinds are those that work, and none once it has been stopped.
    filter: Filter,
    scope: Scope,
    since: u64,
    summary_epoch: bool,
    /// Writing it to the programs' list again is how to wait for those that are running.
    ring: MapData,
}

/// What subscribers read with no lock.
struct Shared {
    lost: Array<MapData, u64>,
    cgroup_paths: KernelMap<MapData, u64, CgroupPath>,
    drop_reasons: Option<DropReasons>,
}

struct Loaded {
    programs: Programs,
    rules: Rules,
    settings: Array<MapData, [u8; size_of::<Settings>()]>,
    rings: ArrayOfMaps<MapData>,
    summaries: KernelMap<MapData, [u8; size_of::<SummaryKey>()], [u8; size_of::<Summary>()]>,
    troubles: KernelMap<MapData, [u8; size_of::<TroubleKey>()], [u8; size_of::<TroubleCount>()]>,
    is_for_recorder: bool,
    shared: Arc<Shared>,
    slots: BTreeMap<usize, Slot>,
    generation: u64,
    sockets_since: u64,
}

pub struct Tracer {
    host: Host,
    memory: MemoryBudget,
    purpose: Purpose,
    loaded: Mutex<Option<Loaded>>,
}

/// One subscriber's slot. Dropping it frees the slot, and detaches the programs that nobody else needs.
pub struct Subscription {
    tracer: Arc<Tracer>,
    shared: Arc<Shared>,
    slot: usize,
    /// When it began, on the programs' clock.
    pub since: u64,
    pub missing: Vec<Missing>,
    kinds: Vec<Kind>,
    lost_before: u64,
    skipped_before: u64,
    _ring_memory: Reservation,
}

fn map_error(error: MapError) -> Error {
    Error::internal(format!("cannot use a map of the kernel programs: {}", root_cause(&error)))
}

fn ring_refused(error: MapError) -> String {
    format!("the kernel refuses a ring for each subscriber, which needs Linux 5.10: {}", root_cause(&error))
}

fn new_ring(bytes: usize) -> std::result::Result<MapData, MapError> {
    let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes as u32, 0);
    MapData::create(definition, "snoop_ring", None)
}

/// Removes and returns the entries that `is_wanted` picks.
fn take_entries<K: Pod, V: Pod, const KEY: usize, const VALUE: usize>(
    map: &mut KernelMap<MapData, [u8; KEY], [u8; VALUE]>,
    is_wanted: impl Fn(&K) -> bool,
) -> Vec<(K, V)> {
    let keys = Vec::from_iter(map.keys().flatten().filter(|key| is_wanted(&bytemuck::pod_read_unaligned(key))));
    let take = |key| {
        let value = map.get(&key, 0).ok()?;
        map.remove(&key).ok()?;
        Some((bytemuck::pod_read_unaligned(&key), bytemuck::pod_read_unaligned(&value)))
    };
    keys.into_iter().filter_map(take).collect()
}

impl Loaded {
    fn new(host: &Host, purpose: Purpose) -> std::result::Result<Self, String> {
        let loaded = Programs::load(host, purpose);
        // Reading the kernel's BTF takes several times the idle agent's memory.
        heap::release();
        let (mut programs, drop_reasons) = loaded?;
        let shared =
            Shared { lost: programs.take_map("lost")?, cgroup_paths: programs.take_map("cgroup_paths")?, drop_reasons };
        Ok(Self {
            rules: Rules::take(&mut programs)?,
            settings: programs.take_map(".data.settings")?,
            rings: programs.take_map("rings")?,
            summaries: programs.take_map("summaries")?,
            troubles: programs.take_map("troubles")?,
            is_for_recorder: matches!(purpose, Purpose::Recorder),
            shared: Arc::new(shared),
            programs,
            slots: BTreeMap::new(),
            generation: 0,
            sockets_since: 0,
        })
    }

    /// Attaches what these kinds need. Returns those that cannot be had.
    fn attach(&mut self, kinds: &[Kind]) -> Vec<Missing> {
        if !self.programs.follows_sockets() {
            self.sockets_since = now();
        }
        kinds.iter().filter_map(|kind| Some((*kind, self.programs.attach(*kind).err()?))).collect()
    }

    fn detach_unused(&mut self) {
        self.programs.keep_only(&Vec::from_iter(self.slots.values().flat_map(|slot| slot.filter.kinds.clone())));
    }

    /// Tells the programs of the slots as they are now.
    fn publish(&mut self) -> std::result::Result<(), MapError> {
        let active = || self.slots.iter().filter(|(_, slot)| !slot.filter.kinds.is_empty());
        let written = self.rules.write(active().map(|(index, slot)| (*index, &slot.scope)));
        self.generation += 1;
        let mask = |has: &dyn Fn(&Slot) -> bool| active().filter(|(_, it)| has(it)).map(|(index, _)| 1 << index).sum();
        let mut settings = Settings {
            generation: self.generation,
            whole_node: mask(&|slot| slot.scope.whole_node),
            whole_node_calls: mask(&|slot| {
                slot.scope.whole_node && slot.filter.kinds.iter().any(|kind| kind.needs_system_calls())
            }),
            recorders: mask(&|_| self.is_for_recorder),
            kinds: Kind::ALL.map(|kind| mask(&|slot| slot.filter.kinds.contains(&kind))),
            failed_only: mask(&|slot| slot.filter.failed_only),
            slower_only: mask(&|slot| slot.filter.slower_than > 0),
            summary: mask(&|slot| slot.filter.summary),
            summary_epoch: mask(&|slot| slot.summary_epoch),
            sockets_since: self.sockets_since,
            ..Zeroable::zeroed()
        };
        for (index, slot) in &self.slots {
            settings.slots[*index] = SlotSettings { since: slot.since, slower: slot.filter.slower_than };
        }
        let mut bytes = [0; _];
        bytes.copy_from_slice(bytemuck::bytes_of(&settings));
        self.settings.set(0, bytes, 0).and(written)
    }

    /// Changes a slot, and returns once no program still runs with its old settings.
    fn change_and_wait(&mut self, index: usize, change: impl FnOnce(&mut Slot)) -> std::result::Result<(), MapError> {
        change(self.slots.get_mut(&index).ok_or(MapError::KeyNotFound)?);
        self.publish()?;
        // The kernel ends each write to a map of maps by waiting for the programs that are running.
        self.rings.set(index as u32, &self.slots[&index].ring, 0)
    }

    fn open_slot(&mut self, filter: Filter, scope: Scope, ring_bytes: usize) -> Result<(usize, Ring)> {
        let index = (0..SLOTS).find(|index| !self.slots.contains_key(index)).ok_or_else(too_many)?;
        let ring = new_ring(ring_bytes).map_err(map_error)?;
        let reader = ring.info().and_then(|info| MapData::from_id(info.id())).map_err(map_error)?;
        let reader = Ring::try_from(Map::RingBuf(reader)).map_err(map_error)?;
        self.rings.set(index as u32, &ring, 0).map_err(|error| Error::failed_precondition(ring_refused(error)))?;
        self.slots.insert(index, Slot { filter, scope, since: now(), summary_epoch: false, ring });
        if let Err(error) = self.publish() {
            self.close_slot(index);
            return Err(map_error(error));
        }
        Ok((index, reader))
    }

    fn close_slot(&mut self, index: usize) {
        self.slots.remove(&index);
        // An entry cannot be removed, so a small ring takes its place. That also waits for the programs that run.
        let closed = self.publish().and_then(|()| self.rings.set(index as u32, &new_ring(SMALLEST_RING)?, 0));
        if let Err(error) = closed {
            tracing::error!("{}", map_error(error));
        }
        take_entries::<SummaryKey, Summary, _, _>(&mut self.summaries, |key| usize::from(key.slot) == index);
    }
}

fn too_many() -> Error {
    Error::resource_exhausted(format!("the node is watched by {SLOTS} snoops, which is its limit"))
        .hint("snoop on the node in place of its pods, or end some: see `nodescope sessions`")
}

impl Tracer {
    pub fn new(host: Host, memory: MemoryBudget, purpose: Purpose) -> Self {
        Self { host, memory, purpose, loaded: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on the loaded programs, and then lets go of what no slot needs. The error says why nothing loads.
    fn with_programs<T>(&self, work: impl FnOnce(&mut Loaded) -> T) -> std::result::Result<T, String> {
        let mut guard = self.lock();
        let mut loaded = guard.take().map_or_else(|| Loaded::new(&self.host, self.purpose), Ok)?;
        let outcome = work(&mut loaded);
        loaded.detach_unused();
        *guard = Some(loaded).filter(|loaded| !loaded.slots.is_empty());
        Ok(outcome)
    }

    /// The kinds that this node cannot give. It finds out by attaching each for a moment.
    pub fn missing_kinds(&self) -> Vec<Missing> {
        let all_missing = |cause: String| Kind::ALL.map(|kind| (kind, cause.clone())).into();
        let probe = |loaded: &mut Loaded| {
            // Older kernels take only a ring of the size that the programs declare.
            if loaded.slots.is_empty() {
                new_ring(2 * SMALLEST_RING).and_then(|ring| loaded.rings.set(0, &ring, 0)).map_err(ring_refused)?;
            }
            Ok(loaded.attach(&Kind::ALL))
        };
        self.with_programs(probe).flatten().unwrap_or_else(all_missing)
    }

    /// The first rings are the largest, so that a workload with many pods on the node still takes little.
    fn reserve_ring(&self) -> Result<Reservation> {
        let taken = MemoryUse::EventRings.limit_mib() - self.memory.available_mib(MemoryUse::EventRings);
        let mib = if matches!(self.purpose, Purpose::Recorder) { 1 } else { 8 >> (taken / 8).min(3) };
        self.memory.reserve(MemoryUse::EventRings, mib).ok_or_else(|| {
            Error::resource_exhausted("the agent has no memory left for events")
                .hint("end some captures or snoops: see `nodescope sessions`")
        })
    }

    /// Starts the events of `scope`. It fails if none of the kinds can be had.
    pub fn subscribe(self: &Arc<Self>, mut filter: Filter, scope: Scope) -> Result<(Subscription, Ring)> {
        let unsupported = |cause| {
            Error::failed_precondition(cause).hint("see what each node's kernel can give with: nodescope doctor")
        };
        let subscribed = self.with_programs(|loaded| {
            let missing = loaded.attach(&filter.kinds);
            filter.kinds.retain(|kind| missing.iter().all(|(missing, _)| missing != kind));
            if let ([], [(_, cause), ..]) = (&filter.kinds[..], &missing[..]) {
                return Err(unsupported(cause.clone()));
            }
            let kinds = filter.kinds.clone();
            let _ring_memory = self.reserve_ring()?;
            let lost_before = Vec::from_iter(loaded.shared.lost.iter().flatten());
            let skipped_before = loaded.programs.skipped_runs(&kinds);
            // A ring counts twice in the agent's resident memory, and the recorder's are always there.
            let is_small = matches!(self.purpose, Purpose::Recorder) && !filter.failed_only;
            let ring_bytes = if is_small { 2 * SMALLEST_RING } else { _ring_memory.bytes() };
            let (slot, ring) = loaded.open_slot(filter, scope, ring_bytes)?;
            let subscription = Subscription {
                tracer: self.clone(),
                shared: loaded.shared.clone(),
                slot,
                since: loaded.slots[&slot].since,
                missing,
                kinds,
                lost_before: lost_before.get(slot).copied().unwrap_or(0),
                skipped_before,
                _ring_memory,
            };
            Ok((subscription, ring))
        });
        subscribed.map_err(unsupported)?
    }
}

impl Subscription {
    fn with_programs<T>(&self, work: impl FnOnce(&mut Loaded) -> std::result::Result<T, MapError>) -> Result<T> {
        self.tracer.with_programs(work).map_err(Error::internal)?.map_err(map_error)
    }

    /// Returns once no more events can come from outside the new scope.
    pub fn change_scope(&self, change: impl FnOnce(&mut Scope)) -> Result<()> {
        self.with_programs(|loaded| loaded.change_and_wait(self.slot, |slot| change(&mut slot.scope)))
    }

    /// Watches only these cgroups from now on, and waits for nothing. With none, its programs are detached.
    pub fn watch_only(&self, cgroups: Vec<u64>) -> Result<()> {
        self.with_programs(|loaded| {
            let kinds = if cgroups.is_empty() { Vec::new() } else { self.kinds.clone() };
            loaded.attach(&kinds);
            let slot = loaded.slots.get_mut(&self.slot).ok_or(MapError::KeyNotFound)?;
            (slot.filter.kinds, slot.scope.cgroups) = (kinds, cgroups);
            loaded.publish()
        })
    }

    /// What has been counted since the last time.
    pub fn take_troubles(&self) -> Result<Vec<(TroubleKey, TroubleCount)>> {
        self.with_programs(|loaded| Ok(take_entries(&mut loaded.troubles, |_| true)))
    }

    /// Returns once the ring and the count of losses are final.
    ///
    /// The result is how often the kernel has skipped one of the programs meanwhile. It does not say for which process.
    pub fn stop(&self) -> Result<u64> {
        self.with_programs(|loaded| {
            loaded.change_and_wait(self.slot, |slot| slot.filter.kinds.clear())?;
            Ok(loaded.programs.skipped_runs(&self.kinds).saturating_sub(self.skipped_before))
        })
    }

    /// How many events have found no room so far.
    pub fn lost(&self) -> Result<u64> {
        Ok(self.shared.lost.get(&(self.slot as u32), 0).map_err(map_error)? - self.lost_before)
    }

    /// The system calls that have been counted since the last time.
    pub fn take_counts(&self) -> Result<Vec<(SummaryKey, Summary)>> {
        self.with_programs(|loaded| {
            let mut epoch = false;
            loaded.change_and_wait(self.slot, |slot| {
                epoch = slot.summary_epoch;
                slot.summary_epoch = !epoch;
            })?;
            Ok(take_entries(&mut loaded.summaries, |key: &SummaryKey| {
                usize::from(key.slot) == self.slot && key.epoch == u16::from(epoch)
            }))
        })
    }

    /// The path, from the node's root cgroup, of a cgroup that has had an event lately.
    pub fn cgroup_path(&self, id: u64) -> Option<String> {
        records::cgroup_path(&self.shared.cgroup_paths.get(&id, 0).ok()?)
    }

    pub fn has_drop_reasons(&self) -> bool {
        self.shared.drop_reasons.is_some()
    }

    /// The kernel's name for the reason of a drop.
    pub fn drop_reason(&self, reason: u32) -> String {
        self.shared.drop_reasons.as_ref().map(|reasons| reasons.name(reason)).unwrap_or_default()
    }
}

impl Drop for Subscription {
    /// On a thread, since a call that is cancelled drops this on an async worker.
    fn drop(&mut self) {
        let (tracer, slot) = (self.tracer.clone(), self.slot);
        let close = move || {
            let _ = tracer.with_programs(|loaded| loaded.close_slot(slot));
        };
        if std::thread::Builder::new().spawn(close.clone()).is_err() {
            close();
        }
    }
}
