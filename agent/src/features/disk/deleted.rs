//! Finds the files that have no name any more and still take space.

use std::{cmp::Reverse, collections::HashMap, time::Instant};

use nodescope_proto::{
    json::from_bytes,
    v1::{DeletedFile, DiskReport, FileHolder},
};
use rustix::fs::{AtFlags, FileType, Statx};

use crate::{
    error::Result,
    features::sink::Sink,
    linux::{
        cgroups::pod_ids::PodIds,
        detached_io,
        detached_io::TIMEOUT,
        proc_handle::ProcHandle,
        root::{cached_stat, device},
    },
    pods::view::TargetView,
};

const MAX_FILES: usize = 1000;
const MAX_HOLDERS: usize = 20;
/// Shared memory, which the kernel shows as deleted files.
const NOT_FILES: [&[u8]; 5] = [b"/memfd:", b"/dev/zero", b"/SYSV", b"/[aio]", b"/anon_hugepage"];

/// A deleted file that one process has open or mapped.
struct OpenDeletedFile {
    path: String,
    stat: Statx,
    pod_ids: Option<PodIds>,
    holder: FileHolder,
}

/// `entry` is in the process's folder, and leads to `link`.
fn deleted_file(process: &ProcHandle, entry: &str, link: &[u8], fd: Option<u32>) -> Option<OpenDeletedFile> {
    let path =
        link.strip_suffix(b" (deleted)").filter(|path| !NOT_FILES.iter().any(|start| path.starts_with(start)))?;
    let stat = cached_stat(process.folder(), entry, AtFlags::empty()).ok()?;
    // A file may simply have a name that ends that way.
    (stat.stx_nlink == 0 && FileType::from_raw_mode(stat.stx_mode.into()) == FileType::RegularFile).then(|| {
        OpenDeletedFile {
            path: from_bytes(path),
            stat,
            pod_ids: process.pod_ids.clone(),
            holder: FileHolder { pid: process.pid, fd, command: process.name().unwrap_or_default(), owner: None },
        }
    })
}

fn mapped_by(process: &ProcHandle) -> Vec<OpenDeletedFile> {
    let maps = process.read("maps").unwrap_or_default();
    let deleted = maps.split(|&byte| byte == b'\n').filter(|line| line.ends_with(b" (deleted)"));
    let mut deleted_files = Vec::from_iter(deleted.filter_map(|line| {
        let (start, end) = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let entry = format!("map_files/{}-{}", start.trim_start_matches('0'), end.trim_start_matches('0'));
        deleted_file(process, &entry, &process.link(&entry)?, None)
    }));
    deleted_files.dedup_by_key(|deleted_file| deleted_file.stat.stx_ino);
    deleted_files
}

/// Reading a process's mappings waits for a lock that a blocked process may hold. Also says whether all were read.
fn mapped(pids: Vec<u32>) -> (Vec<OpenDeletedFile>, bool) {
    let read = move || {
        let start = Instant::now();
        let mut deleted_files = Vec::new();
        for process in pids.into_iter().filter_map(ProcHandle::open) {
            if start.elapsed() > TIMEOUT / 2 {
                return (deleted_files, false);
            }
            deleted_files.extend(mapped_by(&process));
        }
        (deleted_files, true)
    };
    detached_io::run("mapped files".into(), read).unwrap_or_default()
}

pub fn list(view: &TargetView, sink: &mut dyn Sink<DiskReport>) -> Result<Vec<DeletedFile>> {
    let mut files = HashMap::<_, DeletedFile>::new();
    let mut pids = Vec::new();
    let in_view = view.filter()?;
    let mut add = |OpenDeletedFile { path, stat, pod_ids, holder }| {
        let new = || DeletedFile { path, bytes: stat.stx_blocks * 512, holders: Vec::new() };
        let holders = &mut files.entry((device(&stat), stat.stx_ino)).or_insert_with(new).holders;
        let is_known = holder.fd.is_none() && holders.iter().any(|other| other.pid == holder.pid);
        if holders.len() < MAX_HOLDERS && !is_known {
            holders.push(FileHolder { owner: pod_ids.map(|ids| view.inventory.owner(&ids)), ..holder });
        }
    };
    for process in view.live_processes()? {
        pids.push(process.pid);
        let deleted = process.descriptors().filter(|(_, link)| link.ends_with(b" (deleted)"));
        deleted
            .filter_map(|(fd, link)| deleted_file(&process, &format!("fd/{fd}"), &link, Some(fd)))
            .for_each(&mut add);
    }
    let (deleted_files, complete) = mapped(pids);
    // A pid may have gone to another pod's process since.
    deleted_files.into_iter().filter(|deleted_file| in_view(deleted_file.pod_ids.as_ref())).for_each(add);
    if !complete {
        sink.notice(
            "deleted files that are only mapped may be missing: a process is blocked, or there are too many".into(),
        );
    }
    let mut files: Vec<_> = files.into_values().collect();
    files.sort_by_key(|file| Reverse(file.bytes));
    if files.len() > MAX_FILES {
        sink.notice(format!("only the largest {MAX_FILES} of {} deleted files are listed", files.len()));
        files.truncate(MAX_FILES);
    }
    Ok(files)
}
