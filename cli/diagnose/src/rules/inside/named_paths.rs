//! Paths that a container's settings, script and probes name. They are tried when no error names one.

use std::path::Path;

use nodescope_proto::probe::ProbeKind;

use super::{
    clues, config, files,
    symptom::{Phase, Symptom},
};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Weight},
    rules::log_line,
    text::{contains_any, short_list},
    time::SETTLING_TIME,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Written,
    Read,
    /// It, or its probe, waits for the path to exist.
    Awaited,
    /// It may be the file behind the URL of its probe.
    Served,
}

pub struct NamedPath {
    pub path: String,
    used: Use,
    /// As in "its script".
    named_by: String,
}

/// Where a server whose root is at or above this folder would look for the URL's path.
fn files_behind(folder: &str, url_path: &str) -> Vec<String> {
    let (folder, url_path) = (Path::new(folder), Path::new(url_path.trim_start_matches('/')));
    let within = |root: &Path| Some(root.join(url_path)).filter(|path| path.starts_with(folder) && path != folder);
    folder.ancestors().filter_map(within).map(|path| path.display().to_string()).collect()
}

fn of_probes(container: Container) -> Vec<NamedPath> {
    let mut found = Vec::new();
    for (kind, probe) in ProbeKind::ALL.into_iter().filter_map(|kind| Some((kind, container.probe(kind)?))) {
        let named = |path, used| NamedPath { path, used, named_by: format!("its {kind} probe") };
        let arguments = probe.exec.iter().flat_map(|exec| exec.command.iter().skip(1));
        found.extend(arguments.flat_map(|word| clues::paths(word)).map(|path| named(path.into(), Use::Awaited)));
        let url_path = probe.http_get.as_ref().and_then(|get| get.path.as_deref());
        let mounts = container
            .spec
            .volume_mounts
            .iter()
            .filter(|mount| container.volume_of(mount).is_some_and(|it| !it.name.starts_with("kube-api-access")));
        let served =
            mounts.flat_map(|mount| url_path.map(|path| files_behind(&mount.mount_path, path)).unwrap_or_default());
        found.extend(served.map(|path| named(path, Use::Served)));
    }
    found
}

/// Empty for a container that gives no sign of trouble.
pub fn of(symptom: &Symptom) -> Vec<NamedPath> {
    let container = symptom.container;
    if symptom.tolerates_failures() || symptom.phase == Phase::Ready && symptom.lines.is_empty() {
        return Vec::new();
    }
    let named = |path: &str, used, named_by: &str| NamedPath { path: path.into(), used, named_by: named_by.into() };
    let in_scripts = |find: fn(&str) -> Vec<&str>, used| {
        container.scripts().flat_map(find).map(move |path| named(path, used, "its script"))
    };
    let mut found = Vec::from_iter(in_scripts(clues::written_paths, Use::Written));
    if symptom.phase == Phase::Unready {
        let logged =
            symptom.lines.iter().filter(|line| contains_any(line, &["wait"])).flat_map(|line| clues::paths(line));
        found.extend(logged.map(|path| named(path, Use::Awaited, "its log")));
        found.extend(in_scripts(clues::awaited_paths, Use::Awaited).chain(of_probes(container)));
    }
    let variables = config::effective(container);
    // The calls of a first crash are not recorded, and neither are those of a Job's pod.
    if symptom.phase == Phase::Ended && symptom.calls.is_empty() {
        let value_of = |name: &str| match name {
            "JOB_COMPLETION_INDEX" => container.pod.object.label("batch.kubernetes.io/job-completion-index"),
            _ => variables.iter().find(|variable| variable.name == name)?.value,
        };
        let is_mounted_key =
            |path: &String| container.mount_of(path).is_some_and(|mount| container.source_of(mount).is_some());
        let read = container.scripts().flat_map(|script| clues::script_paths(script, value_of)).filter(is_mounted_key);
        found.extend(read.map(|path| named(&path, Use::Read, "its command")));
    }
    for variable in &variables {
        let is_path = |value: &&str| value.starts_with('/') && !value.contains([':', ' ']);
        let is_for_output =
            contains_any(&variable.name, &["tmp", "cache", "spool", "log_", "out", "data_dir", "upload"]);
        let is_of_file = is_for_output || contains_any(&variable.name, &["file", "dir", "conf", "cert", "key"]);
        let used = if is_for_output { Use::Written } else { Use::Read };
        let path = variable.value.filter(is_path).filter(|_| is_of_file);
        found.extend(path.map(|path| named(path, used, &format!("variable {}", variable.name))));
    }
    found.retain(|it| !["/dev/", "/proc/", "/sys/"].iter().any(|top| it.path.starts_with(top)));
    found
}

fn awaited(symptom: &Symptom, named: &NamedPath) -> Option<Finding> {
    let (container, path) = (symptom.container, &named.path);
    let file = container.file(path).filter(|file| !file.missing.is_empty())?;
    if named.used == Use::Served && !file.hidden_by_mount {
        return None;
    }
    let (why, fix) = files::why_missing(container, file).or_else(|| {
        // Otherwise the error tells why the file is not made.
        let is_all_there_is = symptom.repeated_error().is_none() && container.uptime() >= SETTLING_TIME;
        is_all_there_is
            .then(|| ("nothing has made it".into(), "check the path, and whatever is to make that file".into()))
    })?;
    let names = if file.neighbours.is_empty() { "nothing".into() } else { short_list(&file.neighbours) };
    let finding = Finding::new(Cause::MissingFile, format!("{path} does not exist: {why}")).with_evidence(format!(
        "{}, in {}, has {names}",
        file.found.as_ref()?.path,
        files::holder(container, file)
    ));
    Some(finding.fix(fix))
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    // Its errors are about something else.
    if symptom.errors().any(|line| log_line::remedy(line).is_some()) && symptom.phase != Phase::Unready {
        return None;
    }
    of(symptom).into_iter().find_map(|named| {
        let finding = match named.used {
            Use::Written | Use::Read => files::obstacle(symptom.container, &named.path, named.used == Use::Written),
            Use::Awaited | Use::Served => awaited(symptom, &named),
        }?;
        let finding = finding.with_evidence(format!("{} leads to that path", named.named_by));
        Some(
            finding
                .with_evidence_from(symptom.error_line().or(symptom.repeated_error()).map(log_line::quote))
                .weight(Weight::Likely),
        )
    })
}

#[test]
fn a_url_is_looked_for_below_a_mount() {
    assert_eq!(files_behind("/srv/public", "/public/a"), ["/srv/public/public/a", "/srv/public/a"]);
    assert!(files_behind("/srv", "/").is_empty());
}
