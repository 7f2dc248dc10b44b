//! Shares a fixed amount of kernel memory among the captures on a node.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::fault::{Kind, Result};

const TOTAL_MIB: usize = 384;
const LARGEST_MIB: usize = 32;
const SMALLEST_MIB: usize = 2;

pub struct BufferBudget(Arc<Semaphore>);

pub struct Share(OwnedSemaphorePermit);

impl Default for BufferBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(TOTAL_MIB)))
    }
}

impl BufferBudget {
    /// Later captures get smaller buffers, so that many can run.
    pub fn take(&self) -> Result<Share> {
        let mib = (self.0.available_permits() / 8).clamp(SMALLEST_MIB, LARGEST_MIB);
        self.0.clone().try_acquire_many_owned(mib as u32).map(Share).map_err(|_| {
            Kind::Exhausted
                .because(format!("the node's captures already use all {TOTAL_MIB} MiB of their buffers"))
                .hint("end some (see `nodescope sessions`)")
        })
    }
}

impl Share {
    pub fn bytes(&self) -> usize {
        self.0.num_permits() << 20
    }
}
