//! Loads `agent/bpf/profiler.c`. Only this process's descriptors hold its programs.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result};
use aya::{Btf, Ebpf, EbpfLoader, include_bytes_aligned};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

static OBJECT: &[u8] = include_bytes_aligned!(concat!(env!("OUT_DIR"), "/profiler.o"));

/// Creates the maps, and loads no program yet.
pub fn load() -> Result<(Ebpf, Btf)> {
    // Before Linux 5.11, maps count against this limit.
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    let namespace = fs::metadata("/proc/self/ns/pid")?.ino() as u32;
    let btf = Btf::from_sys_fs().ok().context("the kernel has no BTF")?;
    let object =
        EbpfLoader::new().btf(Some(&btf)).override_global("own_pid_namespace", &namespace, true).load(OBJECT)?;
    Ok((object, btf))
}
