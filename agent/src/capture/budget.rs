//! Shares a fixed amount of kernel memory among the captures on a node.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::fault::{Kind, Result};

const TOTAL_MIB: usize = 384;
const LARGEST_MIB: usize = 32;
const SMALLEST_MIB: usize = 2;
const LARGEST_ASKED_MIB: u64 = 128;

pub struct BufferBudget(Arc<Semaphore>);

pub struct Share(OwnedSemaphorePermit);

impl Default for BufferBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(TOTAL_MIB)))
    }
}

impl BufferBudget {
    /// Later captures get smaller buffers, so that many can run. `asked_bytes` overrides that, unless it is zero.
    pub fn take(&self, asked_bytes: u64) -> Result<Share> {
        let free = self.0.available_permits();
        let mib = match asked_bytes.div_ceil(1 << 20) {
            0 => (free / 8).clamp(SMALLEST_MIB, LARGEST_MIB),
            mib @ ..=LARGEST_ASKED_MIB => mib as usize,
            _ => return Err(Kind::Invalid.because(format!("the buffer is at most {LARGEST_ASKED_MIB} MiB"))),
        };
        self.0.clone().try_acquire_many_owned(mib as u32).map(Share).map_err(|_| {
            Kind::Exhausted
                .because(format!(
                    "the node's captures have {free} of {TOTAL_MIB} MiB of buffers left, and this needs {mib}"
                ))
                .hint("end some (see `nodescope sessions`), or give a smaller -B")
        })
    }
}

impl Share {
    pub fn bytes(&self) -> usize {
        self.0.num_permits() << 20
    }
}
