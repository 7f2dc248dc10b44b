//! Tunes glibc's allocator for an agent that moves large messages in bursts, and is idle otherwise.
//! The size of its per-thread caches can be set only from the environment, which the DaemonSet does.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

/// By then the sessions of a closed connection have let go of their buffers.
const RELEASE_DELAY: Duration = Duration::from_secs(2);

/// Keeps freed buffers for the next message. By default each would go back to the kernel and be faulted in again.
/// With one arena, [`release`] reaches all of them.
pub fn tune() {
    #[cfg(target_env = "gnu")]
    {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        for (setting, value) in [(M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 1 << 20), (M_TRIM_THRESHOLD, 4 << 20)] {
            // SAFETY: it takes no pointer, and any value is either accepted or refused.
            unsafe { mallopt(setting, value) };
        }
    }
}

/// Returns free memory to the kernel shortly. Calls in the meantime count as one.
pub fn release_soon() {
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    if !IS_DUE.swap(true, Relaxed) {
        tokio::spawn(async {
            tokio::time::sleep(RELEASE_DELAY).await;
            IS_DUE.store(false, Relaxed);
            // For the last of those calls.
            tokio::time::sleep(RELEASE_DELAY).await;
            release();
        });
    }
}

/// Returns free memory to the kernel now.
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and holds the allocator's own locks.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
