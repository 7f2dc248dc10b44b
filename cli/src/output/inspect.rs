//! The report on one process.

use std::time::Duration;

use nodescope_client::inspect::ProcessReport;
use nodescope_proto::{
    json::word,
    units,
    v1::{CgroupUsage, IdRange, ResourceLimit},
};

use super::{
    layout,
    layout::section,
    ps, sockets,
    table::{Cell, Table, TableStyle},
};

const FEW_FILES: usize = 20;

fn id_map(ranges: &[IdRange]) -> String {
    let ranges = ranges.iter().map(|range| format!("{} is host {} ({} ids)", range.inside, range.host, range.count));
    ranges.collect::<Vec<_>>().join(", ")
}

fn limit(name: &str, used: Option<f64>, soft: Option<f64>, hard: Option<f64>, in_bytes: bool) -> [Cell; 5] {
    let amount = |value: f64| if in_bytes { units::bytes(value as u64) } else { value.to_string() };
    let bound = |value: Option<f64>| Cell::new(value.map_or("unlimited".into(), amount));
    let share = used.zip(soft).and_then(|(used, soft)| layout::percent(used, soft));
    [Cell::new(name), Cell::maybe(used.map(amount)), bound(soft), bound(hard), layout::fullness(share)]
}

fn limits(cgroup: &Option<CgroupUsage>, own: &[ResourceLimit]) -> Vec<[Cell; 5]> {
    let real = |count: Option<u64>| count.map(|count| count as f64);
    let of_cgroup = cgroup.iter().flat_map(|it| {
        [
            limit("cgroup CPU cores", None, it.cpu_limit_cores, it.cpu_limit_cores, false),
            limit(
                "cgroup memory",
                real(it.memory_bytes),
                real(it.memory_limit_bytes),
                real(it.memory_limit_bytes),
                true,
            ),
            limit("cgroup pids", real(it.pids), real(it.pids_limit), real(it.pids_limit), false),
        ]
    });
    of_cgroup
        .chain(own.iter().map(|it| limit(&it.name, real(it.used), real(it.soft), real(it.hard), it.unit == "bytes")))
        .collect()
}

fn summary(ProcessReport { process, details, .. }: &ProcessReport, width: Option<usize>) -> String {
    let sets = details.capabilities.clone().unwrap_or_default();
    let set = |names: &[String]| match names {
        [] => "none".into(),
        _ => names.iter().map(|name| name.trim_start_matches("CAP_")).collect::<Vec<_>>().join(" "),
    };
    let other =
        |names: &[String]| if names == sets.effective && !names.is_empty() { "the same".into() } else { set(names) };
    let inside = process.container_pid.map(|pid| format!(", {pid} in its container")).unwrap_or_default();
    let mut cgroups: Vec<_> = details.cgroups.iter().filter_map(|line| line.splitn(3, ':').nth(2)).collect();
    cgroups.sort_unstable();
    cgroups.dedup();
    let about = [
        ("Pid", format!("{}{inside}, child of {}", process.pid, process.parent_pid)),
        ("Pod", layout::pod_name(&process.owner).unwrap_or_default()),
        ("Container", process.owner.clone().unwrap_or_default().container),
        ("Command", process.command.clone()),
        ("Executable", details.executable().into()),
        ("Folder", details.working_folder().into()),
        ("State", ps::state(process).0.into()),
        ("Age", units::age(Duration::from_secs(process.age_seconds as u64))),
        ("User", ps::user(process)),
        ("Uid map", id_map(&details.uid_map)),
        ("Gid map", id_map(&details.gid_map)),
        ("Capabilities", set(&sets.effective)),
        ("  permitted", other(&sets.permitted)),
        ("  inheritable", other(&sets.inheritable)),
        ("  bounding", other(&sets.bounding)),
        ("  ambient", other(&sets.ambient)),
        ("Seccomp", word(details.seccomp())),
        ("No new privs", if details.no_new_privs { "yes" } else { "no" }.into()),
        (
            "Node's ns",
            Vec::from_iter(details.namespaces.iter().filter(|it| it.host).map(|it| word(it.kind()))).join(" "),
        ),
        ("LSM label", details.lsm_label().into()),
    ];
    layout::facts(about.into_iter().chain(cgroups.into_iter().map(|path| ("Cgroup", path.into()))), width)
}

/// What a runtime mounts in every container, or the kernel's own.
fn is_routine(path: &str) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|folder| std::path::Path::new(path).starts_with(folder))
}

/// Unless `is_whole`, this leaves out the routine mounts, the namespaces, the limits that nothing is counted against, and all but the first open files.
pub fn text(report: &ProcessReport, with_environment: bool, is_whole: bool) -> String {
    let details = &report.details;
    let namespaces = details
        .namespaces
        .iter()
        .map(|it| [Cell::new(word(it.kind())), Cell::new(it.inode), Cell::maybe(it.host.then_some("host"))]);
    let mounts = details
        .mounts
        .iter()
        .filter(|it| is_whole || !is_routine(&it.path))
        .map(|it| [&it.path, &it.filesystem, &it.source, &it.options, &it.root].map(Cell::new));
    let threads = details.tasks.iter().map(|it| {
        let time = units::age(Duration::from_millis(it.cpu_ms));
        [&it.tid.to_string(), &it.name, &it.state, &time, &it.kernel_stack.join(" < ")].map(Cell::new)
    });
    let width = super::terminal_width().filter(|_| !is_whole);
    let own_limits =
        Vec::from_iter(details.limits.iter().filter(|it| is_whole || it.used.is_some() && it.soft.is_some()).cloned());
    let files_title = match details.files.len() {
        count if count > FEW_FILES && !is_whole => format!("Open files, the first {FEW_FILES} of {count}"),
        _ => "Open files".into(),
    };
    let environment =
        section("Environment", Table::new(&["NAME=VALUE"]), details.environment.iter().map(|it| [Cell::new(it)]));
    [
        summary(report, width),
        section("Threads", Table::new(&["TID", "NAME", "STATE", "TIME", "KERNEL-STACK"]).cut_to(width), threads),
        if is_whole {
            section("Namespaces", Table::new(&["KIND", "INODE", "HOST"]), namespaces)
        } else {
            String::new()
        },
        section(
            "Limits",
            Table::new(&["RESOURCE", "USED", "SOFT", "HARD", "USE%"]),
            limits(&details.cgroup_usage, &own_limits),
        ),
        section(
            "Mounts",
            Table::new(&["PATH", "TYPE", "SOURCE", "OPTIONS", "ROOT"]).show_if("ROOT", is_whole).cut_to(width),
            mounts,
        ),
        section(
            &files_title,
            Table::new(&["FD", "PATH"]).cut_to(width),
            details
                .files
                .iter()
                .take(if is_whole { usize::MAX } else { FEW_FILES })
                .map(|it| [Cell::new(it.fd), Cell::new(&it.path)]),
        ),
        section(
            "Sockets",
            Table::new(&sockets::HEADINGS).styled(TableStyle { width, ..TableStyle::default() }, &[]),
            details.sockets.iter().map(sockets::cells),
        ),
        if with_environment { environment } else { String::new() },
        if is_whole { "" } else { "\n--all also has the namespaces, and every limit, mount and open file\n" }.into(),
    ]
    .concat()
}
