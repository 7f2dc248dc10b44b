//! The one budget for memory that features hold in large amounts.
//!
//! The DaemonSet limits the agent to 1 GiB. About half is kept for the buffers of stalled sessions, which the limit on
//! sessions bounds. The rest is this budget.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

const TOTAL_MIB: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryUse {
    /// The kernel's packet rings, which some kernels charge to the agent.
    CaptureBuffers,
    /// `journalctl` processes, which run in the agent's cgroup.
    JournalReaders,
    /// The rings into which the kernel programs write events.
    EventRings,
    /// What connections may receive beyond their first window, so that an upload fills a far link.
    Windows,
    /// What forwarded connections have received and not yet written.
    Forwarding,
}

impl MemoryUse {
    /// The most that it may hold. That is less than the total, so that one feature cannot starve the others.
    pub const fn limit_mib(self) -> usize {
        match self {
            Self::CaptureBuffers => 384,
            Self::JournalReaders => 128,
            Self::EventRings => 96,
            Self::Windows | Self::Forwarding => 128,
        }
    }
}

/// Its clones share one budget.
#[derive(Clone)]
pub struct MemoryBudget {
    total_mib: usize,
    reserved_mib: Arc<Mutex<BTreeMap<MemoryUse, usize>>>,
}

/// A part of the budget, which goes back when this is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    purpose: MemoryUse,
    mib: usize,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self { total_mib: TOTAL_MIB, reserved_mib: Arc::default() }
    }
}

impl MemoryBudget {
    fn reserved(&self) -> MutexGuard<'_, BTreeMap<MemoryUse, usize>> {
        self.reserved_mib.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn free_mib(&self, reserved: &BTreeMap<MemoryUse, usize>, purpose: MemoryUse) -> usize {
        let under_own_limit = purpose.limit_mib() - reserved.get(&purpose).unwrap_or(&0);
        under_own_limit.min(self.total_mib - reserved.values().sum::<usize>())
    }

    /// How much `purpose` could reserve now.
    pub fn available_mib(&self, purpose: MemoryUse) -> usize {
        self.free_mib(&self.reserved(), purpose)
    }

    /// `None` if that much is not free. It never waits, since what holds the memory may run for hours.
    pub fn reserve(&self, purpose: MemoryUse, mib: usize) -> Option<Reservation> {
        let mut reserved = self.reserved();
        if mib > self.free_mib(&reserved, purpose) {
            return None;
        }
        *reserved.entry(purpose).or_default() += mib;
        Some(Reservation { budget: self.clone(), purpose, mib })
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.mib << 20
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.budget.reserved().entry(self.purpose).or_default() -= self.mib;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_use_has_its_limit_all_share_the_total_and_memory_comes_back() {
        let budget = MemoryBudget { total_mib: 400, ..Default::default() };
        assert!(budget.reserve(MemoryUse::CaptureBuffers, 385).is_none());
        let captures = budget.reserve(MemoryUse::CaptureBuffers, 384).unwrap();
        assert_eq!(budget.available_mib(MemoryUse::JournalReaders), 16);
        assert!(budget.reserve(MemoryUse::JournalReaders, 17).is_none());
        drop(captures);
        assert_eq!(budget.available_mib(MemoryUse::JournalReaders), 128);
    }
}
