//! Says how full each mount is, and what fills it.

mod deleted;
mod folders;
mod from_runtime;
pub mod scan;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io,
    os::fd::{AsFd, AsRawFd},
    path::Path,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use folders::StorageFolder;
use nix::{
    fcntl::{OFlag, openat},
    sys::{
        stat::Mode,
        statvfs::{Statvfs, fstatvfs},
    },
};
use nodescope_proto::v1::{
    DescribeDiskRequest, DescribeDiskResponse, DiskReport, LargePath, MountUse, Owner, PodStorage, StorageKind,
};
use scan::Scan;
use tokio_util::sync::CancellationToken;

use crate::{
    access::{sessions::session::Session, target},
    error::{Context, Error, Result},
    features::{batches, sink::Sink, streams::Sender},
    linux::{
        detached_io,
        detached_io::TIMEOUT,
        mounts,
        mounts::{Mount, path_text},
        namespace::Namespace,
        proc_handle::ProcHandle,
        proc_text,
        root::Root,
    },
    pods::view::TargetView,
    shortage,
};

const MAX_SCAN_MS: u32 = 600_000;
const MAX_LARGEST: u32 = 1000;
/// These have no size. Looking at an autofs would also mount it.
const VIRTUAL: [&str; 8] = ["autofs", "cgroup", "cgroup2", "devpts", "mqueue", "nsfs", "proc", "sysfs"];
pub const HUNG: &str = "hung: it does not answer";

pub fn mount_use(processes: &[(&ProcHandle, Option<Owner>)], wanted: impl Fn(&Mount) -> bool) -> Vec<MountUse> {
    let mut rows = Vec::new();
    let mut jobs = Vec::new();
    for (process, owner) in processes {
        let Some(root) = process.root().map(Arc::new) else { continue };
        // Of several mounts at one path, the last is the one in use.
        let visible: BTreeMap<_, _> = mounts::of(process).map(|mount| (mount.path.clone(), mount)).collect();
        // A runtime hides parts of /proc and /sys under mounts.
        let mask = |path: &Path| owner.is_some() && (path.starts_with("/proc") || path.starts_with("/sys"));
        for mount in
            visible.into_values().filter(|it| !VIRTUAL.contains(&&*it.filesystem) && !mask(&it.path) && wanted(it))
        {
            let root = root.clone();
            let path = path_text(&mount.path);
            let key = format!("mount {} {}", mount.id, mount.device);
            rows.push(MountUse {
                owner: owner.clone(),
                path,
                filesystem: mount.filesystem,
                source: mount.source,
                ..Default::default()
            });
            jobs.push((key, move || measure(&root, &mount.path, &mount.id)));
        }
    }
    let filled = rows.into_iter().zip(detached_io::run_all(TIMEOUT, jobs)).filter_map(|(row, answer)| match answer {
        None => Some(MountUse { error: Some(HUNG.into()), ..row }),
        Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => None,
        Some(Err(error)) => Some(MountUse { error: Some(error.to_string()), ..row }),
        Some(Ok(stat)) => (stat.blocks() > 0).then(|| MountUse {
            size_bytes: stat.blocks().saturating_mul(stat.fragment_size()),
            used_bytes: stat.blocks().saturating_sub(stat.blocks_free()).saturating_mul(stat.fragment_size()),
            available_bytes: stat.blocks_available().saturating_mul(stat.fragment_size()),
            inodes: stat.files(),
            inodes_used: stat.files().saturating_sub(stat.files_free()),
            ..row
        }),
    });
    filled.collect()
}

/// A mount that a later one hides is not found: its path leads into the other.
fn measure(root: &Root, path: &Path, mount_id: &str) -> io::Result<Statvfs> {
    let handle = root.handle(path)?;
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd()))?;
    if proc_text::field(&info, "mnt_id:").is_some_and(|id| id != mount_id) {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(fstatvfs(handle)?)
}

fn measure_folders(
    view: &TargetView,
    folders: Vec<StorageFolder>,
    request: &DescribeDiskRequest,
    sink: &mut dyn Sink<DiskReport>,
) -> Result<DiskReport> {
    let root = Arc::new(Root::of_node(&view.host).context("open the node's root")?);
    let time = Duration::from_millis(request.scan_ms.into());
    let keep = request.largest as usize;
    let abandoned = CancellationToken::new();
    let jobs = folders.iter().map(|storage| {
        let root = root.clone();
        let path = storage.path.clone();
        let abandoned = abandoned.clone();
        let scan = move || {
            let folder = openat(root.handle(path)?, ".", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
            io::Result::Ok(Scan::of(folder.as_fd(), keep, Instant::now() + time, abandoned))
        };
        (format!("scan of {}", storage.path.display()), scan)
    });
    let (done, scans) = mpsc::channel();
    let (scans, shortage) = std::thread::scope(|scope| {
        let _stop_scanning = abandoned.clone().drop_guard();
        let scan = move || done.send(shortage::during(|| detached_io::run_all(time + TIMEOUT / 2, jobs))).is_ok();
        std::thread::Builder::new().spawn_scoped(scope, scan).context("start the scan")?;
        loop {
            match scans.recv_timeout(TIMEOUT / 4) {
                Err(mpsc::RecvTimeoutError::Timeout) => sink.flush()?,
                scans => return scans.map_err(io::Error::other).context("scan"),
            }
        }
    })?;
    shortage::note_from_thread(shortage);
    let mut report = DiskReport::default();
    let pod_logs_counted = folders.iter().any(|storage| storage.kind == StorageKind::Logs) && request.path.is_empty();
    for (StorageFolder { owner, kind, volume, path, is_part }, scan) in folders.into_iter().zip(scans) {
        let asked_for = kind == StorageKind::Node && !request.path.is_empty();
        let scan = match scan {
            Some(Err(error)) if asked_for => return Err(Error::not_found(format!("{}: {error}", request.path))),
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => continue,
            scan => scan.and_then(io::Result::ok),
        };
        let (bytes, inodes, complete) = scan.as_ref().map_or((0, 0, false), |it| (it.bytes, it.inodes, it.complete));
        if !complete {
            sink.notice(
                "some sizes are lower bounds: a folder is hung, unreadable, or too large for the scan time".into(),
            );
        }
        if asked_for || request.path.is_empty() {
            let prefix = if kind == StorageKind::Node { path_text(&path) } else { String::new() };
            for Reverse((bytes, inner, complete)) in scan.into_iter().flat_map(|scan| scan.largest) {
                let path = prefix.trim_end_matches('/').to_owned() + &inner;
                if !(pod_logs_counted && owner.is_none() && path.starts_with("/var/log/pods/")) {
                    report.largest.push(LargePath {
                        owner: owner.clone(),
                        kind: kind.into(),
                        volume: volume.clone(),
                        path,
                        bytes,
                        complete,
                    });
                }
            }
        }
        if owner.is_some() {
            let complete = complete && !is_part;
            report.usage.push(PodStorage {
                owner,
                kind: kind.into(),
                volume,
                bytes,
                inodes,
                complete,
                limit_bytes: None,
            });
        }
    }
    report.usage.sort_by_key(|storage| Reverse(storage.bytes));
    report.largest.sort_by_key(|path| Reverse(path.bytes));
    report.largest.truncate(keep);
    Ok(report)
}

/// `main_processes` are those of the containers in view.
fn describe(
    view: &TargetView,
    main_processes: &[ProcHandle],
    from_runtime: Vec<StorageFolder>,
    request: &DescribeDiskRequest,
    sink: &mut dyn Sink<DiskReport>,
) -> Result<()> {
    let host = view.host_process()?;
    let mut folders = folders::of_pods(view, main_processes, sink)?;
    if !request.container_id.is_empty() {
        folders.retain(|folder| folder.kind != StorageKind::WritableLayer);
    }
    folders.extend(from_runtime);
    folders.retain(|folder| !request.only_claims || folder.kind == StorageKind::Claim);
    let mut mount_tables = view.containers(main_processes);
    if view.pod.is_none() {
        mount_tables = vec![(&host, None)];
        let path = if request.path.is_empty() { "/var/log" } else { &request.path }.into();
        folders.push(StorageFolder::new(None, StorageKind::Node, None, path));
    }
    // Side by side, so that a hung mount and a long scan cost only the longer of the two waits.
    let (mounts, sizes) = std::thread::scope(|scope| {
        let mounts = std::thread::Builder::new().spawn_scoped(scope, || mount_use(&mount_tables, |_| true));
        let sizes = measure_folders(view, folders, request, sink);
        (mounts.and_then(|thread| thread.join().map_err(|_| io::Error::other("a thread panicked"))), sizes)
    });
    let owner = view.pod.as_ref().and(view.pods()?.first()).map(|pod| view.pod_owner(&pod.uid));
    let deleted = deleted::list(view, sink)?;
    sink.item(DiskReport { owner, mounts: mounts.context("read the mounts")?, deleted, ..sizes? })
}

pub async fn run(
    session: Arc<Session>,
    request: DescribeDiskRequest,
    sender: Sender<DescribeDiskResponse>,
) -> Result<()> {
    if request.scan_ms > MAX_SCAN_MS || request.largest > MAX_LARGEST {
        return Err(Error::invalid_argument("a scan can take at most 10 minutes, and give at most 1000 paths"));
    }
    if !request.path.is_empty() && (session.pod().is_some() || !request.path.starts_with('/')) {
        return Err(Error::invalid_argument("--path takes an absolute path, and a node as the target"));
    }
    let view = session.node().view_with_stopped(session.pod().cloned()).await?;
    batches::send_notices(&sender, view.sandbox_notices()).await?;
    let main_processes = view.read(TargetView::main_processes).await?;
    for main_process in &main_processes {
        target::require_node_if_shared(&session, &view, main_process, Namespace::Mount).await?;
    }
    let from_runtime::Found { folders, notices } = from_runtime::find(&session, &view, &request).await?;
    batches::send_notices(&sender, notices).await?;
    batches::send(session, sender, move |sink| describe(&view, &main_processes, folders, &request, sink)).await
}
