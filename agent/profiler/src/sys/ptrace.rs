//! The three ptrace requests that a pause needs. Each must come from the thread that made the first.

use std::{ffi::c_void, ptr};

use nix::{errno::Errno, libc};

/// Asks a thread to stop. It sends no signal, so the thread goes on whenever the calling thread ends, however it ends.
pub fn interrupt(tid: u32) -> Result<(), Errno> {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: neither request reads or writes memory.
        Errno::result(unsafe { libc::ptrace(request, tid, ptr::null_mut::<c_void>(), ptr::null_mut::<c_void>()) })?;
    }
    Ok(())
}

/// One set of a thread's registers, by the type of its note in a core file. It fails until the thread has stopped.
pub fn register_set(tid: u32, note: u32) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0u8; 1024];
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes at `iov_base`, and both outlive the call.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, note as usize, &raw mut buffer) })?;
    bytes.truncate(buffer.iov_len);
    Ok(bytes)
}
