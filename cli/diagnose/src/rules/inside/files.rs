//! Paths that a container fails on. A clue counts only once its files confirm it.

use nodescope_proto::v1::{FileFacts, PathEvidence};

use super::{
    clues,
    symptom::{Phase, Symptom, describe_call},
};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Weight},
    rules::log_line,
    text::{contains_any, near_misses, short_list},
};

const SAYS_SETTING_UP: [&str; 14] = [
    "config", "setting", "load", "read", "open", "file", "start", "init", "boot", "key", "cert", "store", "abort",
    "exiting",
];
const MAY_READ: u32 = 4;
const MAY_WRITE: u32 = 2;
/// A program that gives up on a failed call exits within this time.
const JUST_BEFORE_MS: i64 = 1500;

type Rule = fn(Container, &FailedPath, &PathEvidence) -> Option<Finding>;

pub struct FailedPath<'a> {
    pub path: String,
    /// The errno's name, if it is known.
    error: Option<&'a str>,
    evidence: Vec<String>,
    /// Whether the container plainly failed for this. Otherwise it may be a file that is only looked for.
    is_decisive: bool,
    is_logged: bool,
}

/// The likeliest first.
pub fn failed_paths<'a>(symptom: &Symptom<'a>) -> Vec<FailedPath<'a>> {
    let mut found = Vec::new();
    for (place, line) in symptom.errors().enumerate() {
        for path in clues::paths(line) {
            let call = symptom.calls.iter().find(|(call, _)| call.target == path);
            let evidence = [log_line::quote(line)].into_iter().chain(call.map(describe_call)).collect();
            let error = call.map(|(call, _)| &*call.error).or(clues::file_error(line));
            // A later line often only says that it gives up.
            let follows_vaguer = || symptom.errors().take(place).all(|line| log_line::remedy(line).is_none());
            let is_decisive = symptom.phase != Phase::Ready && follows_vaguer();
            found.push(FailedPath { path: path.into(), error, evidence, is_decisive, is_logged: true });
        }
    }
    // A last word about something else outweighs a file that was merely not there.
    let may_be_about_a_file = |line: &&str| {
        clues::file_error(line).is_some() || log_line::remedy(line).is_none() && contains_any(line, &SAYS_SETTING_UP)
    };
    let other_fault = symptom.error_line().filter(|line| !may_be_about_a_file(line));
    for (place, failed) in
        symptom.calls.iter().enumerate().filter(|(_, (call, _))| call.target.starts_with('/')).take(4)
    {
        let is_decisive = place == 0 && failed.1 < JUST_BEFORE_MS && other_fault.is_none();
        let (path, error) = (failed.0.target.clone(), Some(&*failed.0.error));
        found.push(FailedPath { path, error, evidence: vec![describe_call(failed)], is_decisive, is_logged: false });
    }
    found
}

fn is_folder(file: &FileFacts) -> bool {
    file.mode & 0o170_000 == 0o040_000
}

fn denies(file: &FileFacts, right: u32) -> bool {
    file.allowed.is_some_and(|allowed| allowed & right == 0)
}

/// As in "volume conf (ConfigMap web) at /etc/web".
pub fn holder(container: Container, file: &PathEvidence) -> String {
    let path = file.found.as_ref().map_or(&file.mount, |found| &found.path);
    match container.mount_of(path).or(container.mount_of(&file.mount)) {
        Some(mount) => container.describe_mount(mount),
        None if file.mount.is_empty() => "the image".into(),
        None => format!("the mount at {}", file.mount),
    }
}

/// As in "/data is owned by 0:0 with mode 0755, and the container runs as user 1000 in group 1000".
pub fn ownership(container: Container, file: &FileFacts) -> String {
    let user =
        container.setup().map(|it| format!(", and it runs as user {} in group {}", it.uid, short_list(&it.groups)));
    format!(
        "{} is owned by {}:{} with mode {:04o}{}",
        file.path,
        file.uid,
        file.gid,
        file.mode & 0o7777,
        user.unwrap_or_default()
    )
}

/// Why a path does not exist and what to do, if more can be said than that it does not.
pub fn why_missing(container: Container, file: &PathEvidence) -> Option<(String, String)> {
    let (place, mount) = (holder(container, file), container.mount_of(&file.mount));
    let source = mount.and_then(|mount| container.source_of(mount));
    let has_key = source.and_then(|source| source.keys()).is_some_and(|keys| keys.contains(&&*file.missing));
    Some(match (source, file.similar.first()) {
        _ if file.hidden_by_mount => (
            format!("{place} is mounted over it"),
            "mount the volume elsewhere, or mount single files with subPath".into(),
        ),
        _ if !file.link.is_empty() => {
            (format!("the link {} leads nowhere", file.link), "repair the link, or mount its target".into())
        }
        (Some(source), _) if source.is_absent() => {
            (format!("{source}, which is optional, does not exist"), format!("create {source}, or correct its name"))
        }
        (Some(source), _) if has_key && !source.reference.items.is_empty() => (
            format!("the items of {place} leave that key out, or give it another path"),
            "correct the volume's items".into(),
        ),
        (_, Some(similar)) if container.mount_of(similar).is_some() => {
            let place = container.mount_of(similar).map(|mount| container.describe_mount(mount)).unwrap_or_default();
            (
                format!("{place} has {similar} instead"),
                "correct the key's name, the mountPath, or the path that it is given".into(),
            )
        }
        (_, Some(similar)) => (format!("there is only {similar}"), "correct the path that it is given".into()),
        _ => return None,
    })
}

fn missing(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let found = file.found.as_ref().filter(|_| !file.missing.is_empty())?;
    let (path, place) = (&clue.path, holder(container, file));
    if !is_folder(found) {
        let summary = format!("it needs {path}, and {} is a file from {place}, not a folder", found.path);
        return Some(Finding::new(Cause::MissingFile, summary).fix("correct the mountPath or the subPath"));
    }
    let (why, fix) = match why_missing(container, file) {
        Some(explained) => explained,
        None if !clue.is_decisive => return None,
        None if file.mount.is_empty() => (
            "no volume is mounted there, and the image lacks it".into(),
            "mount a volume that has it, or correct the path".into(),
        ),
        None => (format!("{place} lacks it"), "add it to that volume's source, or correct the path".into()),
    };
    let names = if file.neighbours.is_empty() { "nothing".into() } else { short_list(&file.neighbours) };
    let mounted = |name: &String| container.spec.volume_mounts.iter().any(|mount| mount.name == *name);
    let unmounted = container.pod.spec.volumes.iter().map(|volume| &volume.name).find(|name| !mounted(name));
    let finding = Finding::new(Cause::MissingFile, format!("{path} does not exist: {why}"))
        .with_evidence_from((!file.mount.is_empty()).then(|| format!("{} has {names}", found.path)))
        .with_evidence_from(
            unmounted.map(|name| format!("the pod has a volume {name}, which this container does not mount")),
        );
    Some(finding.fix(fix))
}

fn refused(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let found = file.found.as_ref()?;
    let (verb, obstacle) = match &file.closed_folder {
        Some(folder) => ("reach", folder),
        None if !file.missing.is_empty() && denies(found, MAY_WRITE) && clue.error == Some("EACCES") => {
            ("create", found)
        }
        None if !file.missing.is_empty() => return None,
        None if denies(found, MAY_READ) => ("read", found),
        None if denies(found, MAY_WRITE) && clue.error == Some("EACCES") => ("write", found),
        None => return None,
    };
    let mount = container.mount_of(&obstacle.path);
    let fix = match (mount.and_then(|mount| container.source_of(mount)), mount.and_then(|it| container.volume_of(it))) {
        (Some(_), _) => "set securityContext.fsGroup, and a defaultMode that lets the group read, such as 0440",
        (_, Some(volume)) if volume.host_path.is_none() => {
            "set securityContext.fsGroup, and have whatever made the files leave them to that group"
        }
        (_, Some(_)) => "change its owner on the node, or run as that owner",
        _ => "change its owner in the image, mount an emptyDir there, or run as that owner",
    };
    let summary = format!("it may not {verb} {}: {}", clue.path, ownership(container, obstacle));
    let no_group =
        (mount.is_some() && container.pod.spec.security_context.fs_group.is_none()).then_some("the pod has no fsGroup");
    let finding =
        Finding::new(Cause::FilePermission, summary).with_evidence(format!("it is in {}", holder(container, file)));
    Some(finding.with_evidence_from(no_group).fix(fix))
}

fn read_only(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let (place, mount) = (holder(container, file), container.mount_of(&file.mount));
    let (why, fix) = match mount {
        _ if !file.read_only => return None,
        Some(mount) if container.source_of(mount).is_some() => {
            (format!("{place} is always read-only"), "have it write elsewhere, or copy the files to an emptyDir first")
        }
        Some(mount) if mount.read_only => {
            (format!("{place} is mounted with readOnly: true"), "remove readOnly from that mount")
        }
        _ if file.mount.is_empty() => {
            ("it has readOnlyRootFilesystem, and no volume is there".into(), "mount an emptyDir where it writes")
        }
        _ => (
            format!("{place} is read-only"),
            "check the volume's access mode, and the node's kernel log for disk errors",
        ),
    };
    Some(Finding::new(Cause::ReadOnly, format!("it cannot write {}: {why}", clue.path)).fix(fix))
}

fn full(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let summary = format!("it cannot write {}: {} is full", clue.path, holder(container, file));
    let fix = format!("free or enlarge it; see what fills it: nodescope disk {}", container.pod.command_arguments());
    file.full.then(|| Finding::new(Cause::VolumeFull, summary).fix(fix))
}

fn folder_for_file(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let mount = container.mount_of(&clue.path).filter(|mount| mount.mount_path == clue.path)?;
    let is_one = file.missing.is_empty() && file.found.as_ref().is_some_and(is_folder) && mount.sub_path.is_empty();
    let summary =
        format!("{} is a folder, since {} is mounted with no subPath", clue.path, container.describe_mount(mount));
    is_one.then(|| Finding::new(Cause::MissingFile, summary).fix("add the key as subPath, or mount the folder above"))
}

fn left_over(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let summary = format!("{} is still there: {} keeps it from run to run", clue.path, holder(container, file));
    (clues::is_lock(&clue.path)
        && file.missing.is_empty()
        && !file.mount.is_empty()
        && (clue.is_decisive || !clue.is_logged))
        .then(|| {
            Finding::new(Cause::StaleFile, summary)
                .fix("make sure that nothing else uses it, and have the program remove it as it starts")
        })
}

fn empty(container: Container, clue: &FailedPath, file: &PathEvidence) -> Option<Finding> {
    let is_empty = file.missing.is_empty()
        && file.found.as_ref()?.is_empty
        && container.source_of(container.mount_of(&file.mount)?).is_some();
    let summary = format!("{}, from {}, is empty", clue.path, holder(container, file));
    is_empty.then(|| Finding::new(Cause::BadValue, summary).fix("give that key its content"))
}

/// What would keep the container from reading this path, or from writing it.
pub fn obstacle(container: Container, path: &str, is_written: bool) -> Option<Finding> {
    let (file, error) = (container.file(path)?, is_written.then_some("EACCES"));
    let clue = FailedPath { path: path.into(), error, evidence: Vec::new(), is_decisive: false, is_logged: false };
    let rules: &[Rule] = if is_written { &[read_only, full, refused] } else { &[refused, missing, empty] };
    rules.iter().find_map(|rule| rule(container, &clue, file))
}

/// The runtime's own `/dev/shm` is no volume, and is not among the files that can be looked up.
fn shared_memory_full(container: Container, clue: &FailedPath) -> Option<Finding> {
    let is_default = clue.path.starts_with("/dev/shm/") && container.mount_of(&clue.path).is_none();
    (is_default && clue.error == Some("ENOSPC")).then(|| {
        Finding::new(Cause::VolumeFull, "/dev/shm is full: with no volume there, it has only the runtime's 64Mi")
            .with_evidence_from(&clue.evidence)
            .fix("mount an emptyDir with medium: Memory at /dev/shm, and count it in the memory limit")
    })
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    failed_paths(symptom).into_iter().find_map(|clue| {
        if let Some(finding) = shared_memory_full(container, &clue) {
            return Some(finding);
        }
        let file = container.file(&clue.path)?;
        let rules: &[Rule] = match clue.error {
            Some("ENOENT" | "ENOTDIR") => &[missing, empty],
            Some("EACCES" | "EPERM") => &[refused],
            Some("EROFS") => &[read_only],
            Some("ENOSPC") => &[full],
            Some("EISDIR") => &[folder_for_file],
            Some("EEXIST") => &[left_over],
            Some(_) => &[],
            None if clue.evidence.iter().any(|line| contains_any(line, &["writ", "creat", "save"])) => {
                &[full, read_only]
            }
            None => &[refused, missing, empty, left_over],
        };
        let finding = rules.iter().find_map(|rule| rule(container, &clue, file))?;
        let is_confirmed = clue.is_logged
            || clue.is_decisive && (finding.cause != Cause::MissingFile || why_missing(container, file).is_some());
        let evidence = clue.evidence.into_iter().chain(finding.evidence.clone());
        let finding = Finding { evidence: evidence.collect(), ..finding };
        Some(finding.weight(if is_confirmed { Weight::Certain } else { Weight::Likely }))
    })
}

/// The kubelet makes an empty folder for a `subPath` that names no key.
pub fn missing_sub_path(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    container.mounted_sources().filter(|_| symptom.phase != Phase::Ready || !symptom.lines.is_empty()).find_map(
        |(mount, source)| {
            let paths = source.reference.items.iter().map(|item| &*item.path);
            let keys = if source.reference.items.is_empty() { source.keys()? } else { paths.collect() };
            let sub_path = &*mount.sub_path;
            if sub_path.is_empty() || keys.iter().any(|key| std::path::Path::new(key).starts_with(sub_path)) {
                return None;
            }
            let has = Some(near_misses(sub_path, keys.clone())).filter(|near| !near.is_empty()).unwrap_or(keys);
            let summary = format!(
                "{} is an empty folder: its subPath {sub_path} is no key of {source}, which has {}",
                mount.mount_path,
                short_list(has)
            );
            Some(
                Finding::new(Cause::MissingFile, summary)
                    .with_evidence_from(symptom.error_line().map(log_line::quote))
                    .fix("correct the subPath"),
            )
        },
    )
}
