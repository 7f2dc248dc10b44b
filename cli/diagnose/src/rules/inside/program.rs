//! Programs that cannot be run: everything that exec needs.

use nodescope_proto::v1::{PathEvidence, PathRole, ProgramFormat};

use super::{
    files,
    symptom::{Phase, Symptom},
};
use crate::{
    cause::Cause,
    facts::Container,
    finding::Finding,
    object::Hook,
    rules::log_line,
    text::{contains_any, short_list},
};

const MAY_RUN: u32 = 1;

/// The program of which a shell says, in this line, that it cannot run it.
fn named_by_shell(line: &str) -> Option<&str> {
    let endings = [
        ": not found",
        ": command not found",
        ": Permission denied",
        ": Exec format error",
        ": No such file or directory",
    ];
    let rest = endings.iter().find_map(|ending| line.trim_end().strip_suffix(ending))?;
    Some(rest.rsplit(": ").next()?).filter(|name| !name.is_empty() && !name.contains(' '))
}

/// Its command, as the empty name, what its shell could not run, and the program of a hook that fails.
pub fn wanted(symptom: &Symptom) -> Vec<String> {
    let container = symptom.container;
    let Some(end) = container.last_termination().filter(|_| symptom.phase == Phase::Ended) else { return Vec::new() };
    let by_shell = matches!(end.exit_code, 126 | 127);
    // What runc and crun write to the log when the exec itself fails.
    let is_runtimes = |line: &str| line.starts_with("exec ") || line.contains("exec container process");
    let by_runtime = container.last_run_duration().is_none() || symptom.lines.iter().any(|line| is_runtimes(line));
    let logged = symptom.lines.iter().find_map(|line| named_by_shell(line));
    let called = symptom.calls.iter().find(|(call, _)| call.call == "execve").map(|(call, _)| &*call.target);
    let of_shell = logged.or(called).filter(|_| by_shell);
    let hook = container
        .spec
        .lifecycle
        .post_start
        .as_ref()
        .filter(|_| container.events("FailedPostStartHook").next().is_some());
    let of_hook = hook.and_then(Hook::program);
    (by_runtime || by_shell).then_some("").into_iter().chain(of_shell).chain(of_hook).map(String::from).collect()
}

/// What keeps one program or interpreter from running, and what to do about it.
fn obstacle(container: Container, file: &PathEvidence) -> Option<(Cause, String, String)> {
    let cannot = |why: String, fix: &str| Some((Cause::CannotStart, why, fix.into()));
    let place = files::holder(container, file);
    if let Some(folder) = &file.closed_folder {
        return cannot(
            format!("cannot be reached: {}", files::ownership(container, folder)),
            "let its user enter that folder",
        );
    }
    if file.path.ends_with('\r') {
        return cannot(
            "ends in a carriage return, since the script has Windows line ends (CRLF)".into(),
            "save the script with LF line ends",
        );
    }
    let Some(found) = file.found.as_ref().filter(|_| file.missing.is_empty()) else {
        return match (files::why_missing(container, file), &file.found) {
            _ if file.path.contains(' ') => None,
            (_, None) if !file.similar.is_empty() => cannot(
                format!("is not in the image's PATH, though there is {}", short_list(&file.similar)),
                "correct the name or PATH",
            ),
            (Some((why, fix)), _) => cannot(format!("does not exist: {why}"), &fix),
            _ if contains_any(&file.path, &["/ld-"]) => cannot(
                "is not in the image: it was built for another C library".into(),
                "link it statically, or use an image with that library",
            ),
            _ => cannot(format!("is not in {place}"), "correct the command or the image"),
        };
    };
    let is_from_source = container.mount_of(&found.path).is_some_and(|mount| container.source_of(mount).is_some());
    match file.format() {
        _ if found.mode & 0o170_000 == 0o040_000 => {
            cannot(format!("is a folder of {place}"), "correct the command or the subPath")
        }
        _ if found.allowed.is_some_and(|allowed| allowed & MAY_RUN == 0) => cannot(
            format!("is not executable: {}; it is in {place}", files::ownership(container, found)),
            if is_from_source {
                "give the volume defaultMode: 0755"
            } else {
                "make it executable for the container's user"
            },
        ),
        _ if file.no_exec => cannot(format!("is in {place}, which is mounted noexec"), "run it from elsewhere"),
        ProgramFormat::OtherCpu if container.mount_of(&found.path).is_some() => Some((
            Cause::WrongArchitecture,
            format!("is built for another CPU architecture, and comes from {place}"),
            "put a build for the node's platform in that volume".into(),
        )),
        ProgramFormat::OtherCpu => Some((
            Cause::WrongArchitecture,
            "is built for another CPU architecture".into(),
            "build the image for the node's platform".into(),
        )),
        ProgramFormat::ByteOrderMark => {
            cannot("has a byte-order mark before its #! line".into(), "save it as UTF-8 with no such mark")
        }
        ProgramFormat::Other => {
            cannot("has no #! line, and is no program either".into(), "start it with a line such as #!/bin/sh")
        }
        ProgramFormat::Runnable | ProgramFormat::Unspecified => None,
    }
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    // Otherwise the line is the runtime's, which is quoted as such.
    let has_run = container.last_run_duration().is_some();
    let mut program = "";
    container.files().iter().filter(|file| file.role() != PathRole::Unspecified).find_map(|file| {
        let what = match file.role() {
            PathRole::Interpreter => format!("the interpreter {:?} of {program}", file.path),
            _ => {
                program = &file.path;
                format!("its command {:?}", file.path)
            }
        };
        let (cause, why, fix) = obstacle(container, file)?;
        Some(
            Finding::new(cause, format!("{what} {why}"))
                .with_evidence_from(symptom.error_line().filter(|_| has_run).map(log_line::quote))
                .fix(fix),
        )
    })
}
