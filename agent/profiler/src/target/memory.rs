//! Reads another process's memory while it runs.

use std::io::IoSliceMut;

use bytemuck::Pod;
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

#[derive(Clone, Copy)]
pub struct Memory(Pid);

/// The top of a stack, as it was at one moment.
#[derive(Clone, Default)]
pub struct StackCopy {
    /// The address of the first byte, which is the stack pointer.
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Memory {
    pub fn of(pid: u32) -> Self {
        Self(Pid::from_raw(pid.cast_signed()))
    }

    /// Fills as much of `buffer` as the process itself could read, and returns that length.
    pub fn read_some(self, address: u64, buffer: &mut [u8]) -> usize {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &[remote]).unwrap_or(0)
    }

    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (self.read_some(address, &mut bytes) == length).then_some(bytes)
    }

    /// The value at `offset` in the structure at `address`.
    pub fn get<T: Pod>(self, address: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        let length = self.read_some(address.checked_add(offset.into())?, bytemuck::bytes_of_mut(&mut value));
        (length == size_of::<T>()).then_some(value)
    }

    /// The same for a pointer. `None` if it is null.
    pub fn pointer(self, address: u64, offset: impl Into<u64>) -> Option<u64> {
        self.get(address, offset).filter(|&pointer| pointer != 0)
    }

    /// `None` if it has no end within `limit` bytes.
    pub fn c_string(self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; limit];
        let length = self.read_some(address, &mut bytes);
        bytes.truncate(bytes[..length].iter().position(|&byte| byte == 0)?);
        Some(bytes)
    }

    /// From the stack pointer to the end of the stack, or for `limit` bytes.
    pub fn stack(self, start: u64, limit: usize) -> StackCopy {
        let mut bytes = vec![0; limit];
        let length = self.read_some(start, &mut bytes);
        bytes.truncate(length);
        bytes.shrink_to_fit();
        StackCopy { start, bytes }
    }
}

impl StackCopy {
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }
}
