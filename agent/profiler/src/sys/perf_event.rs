//! One perf event on one CPU, and the ring into which the kernel writes its records.

use std::{
    fs::File,
    io,
    io::Read,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd},
    ptr, slice,
    sync::atomic::{AtomicU64, Ordering},
};

use nix::errno::Errno;
use perf_event_open_sys::{
    bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr, perf_event_mmap_page},
    ioctls, perf_event_open,
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct PerfEvent {
    file: File,
    /// The first page of the mapping. The ring follows it.
    control: *mut perf_event_mmap_page,
    ring_bytes: usize,
}

impl PerfEvent {
    /// Watches the tasks of `cgroup` on one CPU. `ring_bytes` is a power of two, and at least a page.
    pub fn open(mut settings: perf_event_attr, cgroup: &File, cpu: u32, ring_bytes: usize) -> io::Result<Self> {
        settings.size = size_of::<perf_event_attr>() as u32;
        let flags = (PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC).into();
        let length = rustix::param::page_size() + ring_bytes;
        // SAFETY: the settings are as large as they say, the descriptor is new, and the kernel picks the address.
        unsafe {
            let fd = Errno::result(perf_event_open(&raw mut settings, cgroup.as_raw_fd(), cpu as i32, -1, flags))?;
            let file = File::from_raw_fd(fd);
            let start = mmap(ptr::null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, &file, 0)?;
            Ok(Self { file, control: start.cast(), ring_bytes })
        }
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        Ok(Errno::result(unsafe { request(self.file.as_raw_fd(), 0) }).map(drop)?)
    }

    /// Runs a BPF program before each sample.
    pub fn attach(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, and no pointer.
        let outcome = unsafe { ioctls::SET_BPF(self.file.as_raw_fd(), program.as_raw_fd().cast_unsigned()) };
        Ok(Errno::result(outcome).map(drop)?)
    }

    /// How many records have found no room. `None` unless the event was opened with `PERF_FORMAT_LOST`.
    pub fn lost(&self) -> Option<u64> {
        let mut values = [0u64; 2];
        let length = (&self.file).read(bytemuck::cast_slice_mut(&mut values)).ok()?;
        (length == size_of_val(&values)).then_some(values[1])
    }

    /// Gives `each` the records that the ring has now, with their headers, and then frees their room.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        // SAFETY: both counters lie in the mapping, which lives as long as `self`, and the kernel accesses them atomically.
        let [head, tail] = unsafe {
            [&raw mut (*self.control).data_head, &raw mut (*self.control).data_tail].map(|it| AtomicU64::from_ptr(it))
        };
        let end = head.load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        // SAFETY: it is called only for bytes of the ring between the tail and the head, which the kernel leaves alone.
        let bytes = |start: usize, length: usize| unsafe {
            slice::from_raw_parts(self.control.cast::<u8>().add(rustix::param::page_size() + start), length)
        };
        while position < end {
            // Records are aligned to 8 bytes, so a header is never split.
            let start = position as usize % self.ring_bytes;
            let header = bytes(start, 8);
            let length = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(8);
            let before_wrap = length.min(self.ring_bytes - start);
            if before_wrap == length {
                each(bytes(start, length));
            } else {
                each(&[bytes(start, before_wrap), bytes(0, length - before_wrap)].concat());
            }
            position += length as u64;
        }
        tail.store(end, Ordering::Release);
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for PerfEvent {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `drain`.
        let _ = unsafe { munmap(self.control.cast(), rustix::param::page_size() + self.ring_bytes) };
    }
}
