//! The report on mounts and what fills them.

use nodescope_client::listing::OnNode;
use nodescope_proto::{
    json::word,
    units::bytes,
    v1::{DeletedFile, DiskReport, MountUse, Owner, StorageKind},
};

use super::{
    BAD, layout,
    layout::{fullness, percent, section},
    table::{Cell, SHORTEN_FIRST, Table, TableStyle},
};

/// A node has several of these for each pod, and they say nothing new until one is full or hung.
fn is_routine(mount: &MountUse) -> bool {
    let of_pod = mount.filesystem == "overlay" && mount.path != "/"
        || mount.source == "shm"
        || ["projected", "secret", "downward-api"]
            .iter()
            .any(|kind| mount.path.contains(&format!("/kubernetes.io~{kind}/")));
    of_pod && mount.owner.is_none() && mount.error.is_none() && mount.available_bytes > 0
}

fn mount(mount: &MountUse) -> [Cell; 10] {
    let size = |count| Cell::maybe(mount.error.is_none().then(|| bytes(count)));
    // As df does, this leaves out the space that is reserved for root.
    let used = percent(mount.used_bytes as f64, mount.used_bytes as f64 + mount.available_bytes as f64);
    [
        layout::container(&mount.owner),
        Cell::new(&mount.filesystem),
        size(mount.size_bytes),
        size(mount.used_bytes),
        size(mount.available_bytes),
        fullness(used.map(f64::ceil)),
        Cell::maybe(mount.error.is_none().then_some(mount.inodes_used)),
        fullness(percent(mount.inodes_used as f64, mount.inodes as f64).map(f64::ceil)),
        Cell::new(&mount.source),
        mount
            .error
            .as_ref()
            .map_or(Cell::new(&mount.path), |error| Cell::styled(format_args!("{} ({error})", mount.path), BAD)),
    ]
}

fn place(kind: StorageKind, owner: &Option<Owner>, volume: &Option<String>) -> Cell {
    let name = volume.as_ref().or(owner.as_ref().map(|owner| &owner.container)).cloned().unwrap_or_default();
    Cell::new(format!("{} {name}", word(kind)).trim_end())
}

fn holders(file: &DeletedFile) -> impl Iterator<Item = [Cell; 7]> {
    file.holders.iter().enumerate().map(|(index, holder)| {
        [
            Cell::maybe((index == 0).then(|| bytes(file.bytes))),
            Cell::new(holder.pid),
            holder.fd.map_or(Cell::new("mapped"), Cell::new),
            Cell::new(&holder.command),
            Cell::maybe(layout::pod_name(&holder.owner)),
            layout::container(&holder.owner),
            Cell::new(&file.path),
        ]
    })
}

pub fn text(OnNode { node, item: disk }: &OnNode<DiskReport>, all_mounts: bool, style: TableStyle) -> String {
    let mounts =
        Table::new(&["CONTAINER", "TYPE", "SIZE", "USED", "FREE", "USE%", "INODES", "INODE%", "SOURCE", "PATH"]);
    let at_least = |complete| if complete { "" } else { ">" };
    let usage = disk.usage.iter().map(|it| {
        let at_least = at_least(it.complete);
        let size = Cell::new(format_args!("{at_least}{}", bytes(it.bytes)));
        let inodes = Cell::new(format_args!("{at_least}{}", it.inodes));
        let share = fullness(it.limit_bytes.and_then(|limit| percent(it.bytes as f64, limit as f64)).map(f64::ceil));
        [
            size,
            Cell::maybe(it.limit_bytes.map(bytes)),
            share,
            inodes,
            Cell::maybe(layout::pod_name(&it.owner)),
            place(it.kind(), &it.owner, &it.volume),
        ]
    });
    let largest = disk.largest.iter().map(|it| {
        [
            Cell::new(format_args!("{}{}", at_least(it.complete), bytes(it.bytes))),
            Cell::maybe(layout::pod_name(&it.owner)),
            place(it.kind(), &it.owner, &it.volume),
            Cell::new(&it.path),
        ]
    });
    let has_limits = disk.usage.iter().any(|it| it.limit_bytes.is_some());
    let deleted = Table::new(&["SIZE", "PID", "FD", "COMMAND", "POD", "CONTAINER", "PATH"]);
    [
        layout::report_heading(node, &disk.owner),
        section(
            "Mounts",
            mounts
                .show_if("CONTAINER", disk.owner.is_some())
                .styled(style, &["INODES", SHORTEN_FIRST, "TYPE", "SOURCE"]),
            disk.mounts.iter().filter(|it| all_mounts || !is_routine(it)).map(mount),
        ),
        section(
            "Use by pod",
            Table::new(&["SIZE", "LIMIT", "USE%", "INODES", "POD", "PLACE"])
                .show_if("LIMIT", has_limits)
                .show_if("USE%", has_limits)
                .styled(style, &[]),
            usage,
        ),
        section("Largest paths", Table::new(&["SIZE", "POD", "PLACE", "PATH"]).styled(style, &[]), largest),
        section(
            "Deleted files still open",
            deleted.styled(style, &["CONTAINER", SHORTEN_FIRST, "COMMAND"]),
            disk.deleted.iter().flat_map(holders),
        ),
    ]
    .concat()
}
