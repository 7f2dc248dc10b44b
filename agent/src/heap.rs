//! Tunes glibc's allocator for an agent that moves large messages in bursts, and is idle otherwise.

/// Keeps freed buffers for the next message. By default each would go back to the kernel and be faulted in again.
/// With one arena, [`give_back`] reaches all of them.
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

/// Returns free memory to the kernel.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and holds the allocator's own locks.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
