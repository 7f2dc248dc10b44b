//! Maps a target's program, so that only the pages that a stack needs are read.

use std::{ffi::c_void, fs::File, io, ptr};

use nix::{
    libc,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap};

/// A file that stays mapped until the process exits.
#[derive(Clone, Copy)]
pub struct MappedFile(&'static [u8]);

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        let length = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        // SAFETY: the kernel picks the address, and nothing unmaps it. Its owner can change the file, so it is only
        // parsed by safe code that takes any bytes, in a process whose crash fails one call.
        Ok(Self(unsafe {
            let start = mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, file, 0)?;
            std::slice::from_raw_parts(start.cast(), length)
        }))
    }

    pub fn bytes(self) -> &'static [u8] {
        self.0
    }

    /// Gives back the pages that have been read. They are read again when they are needed.
    pub fn release_pages(self) {
        // SAFETY: the mapping is never written, so its pages come back from the file as they were.
        let _ = unsafe { madvise(self.0.as_ptr().cast_mut().cast(), self.0.len(), Advice::LinuxDontNeed) };
    }
}

extern "C" fn put_zeros(_: i32, fault: *mut libc::siginfo_t, _: *mut c_void) {
    let size = rustix::param::page_size();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the kernel passes a valid `siginfo_t`. With this code the page is one of a file that has no such page any
    // more, so nothing is lost by replacing it. `mmap` and `abort` may be called in a handler.
    unsafe {
        let page = (*fault).si_addr().map_addr(|address| address & !(size - 1));
        if (*fault).si_code != libc::BUS_ADRERR || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page {
            libc::abort();
        }
    }
}

/// Makes the lost end of a mapped file read as zeros. Otherwise one pod that cuts a library short would end the
/// profile of a whole node.
pub fn survive_truncation() -> io::Result<()> {
    let action = SigAction::new(SigHandler::SigAction(put_zeros), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler makes only calls that a handler may make.
    Ok(unsafe { sigaction(Signal::SIGBUS, &action) }.map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_is_cut_short_reads_as_zeros() {
        survive_truncation().unwrap();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 17]).unwrap();
        let bytes = MappedFile::new(&file).unwrap().bytes();
        file.set_len(1).unwrap();
        assert_eq!([bytes[0], bytes[100_000]], [7, 0]);
    }
}
