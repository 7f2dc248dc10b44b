//! Why a container's last run ended. In a crash loop its state keeps changing, so this goes by how runs end.

use nodescope_history::words;
use nodescope_proto::{units::count, v1::SenderKind};

use super::stopping;
use crate::{
    cause::Cause,
    facts::{Container, Node, Role},
    finding::{Finding, Weight},
    object::{SIGKILL, SIGTERM, Termination},
    rules::{log_line, memory, probes, processes},
    text::{between, contains_any, innermost_error},
    time::{MINUTE, duration_text, unix_seconds},
};

/// The first that finds something is the answer.
const RULES: [fn(Container, &Termination) -> Option<Finding>; 11] = [
    cannot_start,
    post_start,
    lost,
    memory::killed,
    probes::killed,
    replaced,
    killed_by_process,
    wrong_architecture,
    processes::died_of_limit,
    finished,
    signalled,
];

pub fn judge(container: Container) -> Option<Finding> {
    let end = container.last_termination()?;
    if !container.exit_is_a_fault() {
        let restarts = count(container.restarts(), "restart");
        let uptime = duration_text(container.uptime());
        let text =
            format!("{container} has had {restarts}, and has run for {uptime} since exit status {}", end.exit_code);
        return container.is_running().then(|| Finding::note(text));
    }
    if end.reason == "RestartingAllContainers" {
        return Some(Finding::note(format!(
            "{container} was restarted with the rest of the pod, by a restartPolicyRule"
        )));
    }
    let finding = RULES.iter().find_map(|rule| rule(container, end)).unwrap_or_else(|| failed(container, end));
    let child = (end.is_oom_killed() && !finding.cause.is_out_of_memory())
        .then_some("the runtime says OOMKilled, which it also does if only a child was killed, at any earlier time");
    Some(finding.with_evidence_from(container.exit_summary()).with_evidence_from(child))
}

/// The command that shows the log of the run that ended last.
fn log_command(container: Container) -> String {
    let previous = if container.status.state.terminated.is_some() { "" } else { " --previous" };
    format!("nodescope logs {} -c {}{previous}", container.pod.command_arguments(), container.name)
}

fn cannot_start(container: Container, end: &Termination) -> Option<Finding> {
    let message = matches!(&*end.reason, "StartError" | "ContainerCannotRun").then_some(&*end.message)?;
    let finding = match between(message, "exec: \"", "\": ") {
        _ if message.contains("exec format error") => return Some(exec_format_error(container).with_evidence(message)),
        _ if contains_any(message, &["oom-killed", "memory limit too low"]) => {
            Finding::new(Cause::OwnLimitOom, format!("{container} has too low a memory limit to start"))
                .fix("raise resources.limits.memory, and check its unit: 128m is less than a byte")
        }
        // The runtime has looked for the namespaces of the pod's pause process.
        _ if message.contains("namespace path: lstat /proc/") => {
            Finding::new(Cause::CannotStart, format!("{container} cannot start: the pod's sandbox had ended"))
                .fix(format!("check the node's load and runtime: nodescope why node/{}", container.pod.node()))
        }
        Some(program) => {
            let (reason, fix) = if message.contains("permission denied") {
                ("is not executable", "make it executable for the container's user")
            } else if program.contains(' ') {
                ("is not in the image", "give each argument as an item of its own, or use sh -c")
            } else {
                ("is not in the image", "correct the command or the image, and check that no volume hides it")
            };
            Finding::new(Cause::CannotStart, format!("{container} cannot start: its command {program:?} {reason}"))
                .fix(fix)
        }
        None => Finding::new(Cause::CannotStart, format!("{container} cannot start: {}", innermost_error(message)))
            .fix("correct the mount, folder or setting that the runtime names"),
    };
    Some(finding.with_evidence(format!("the runtime says: {message}")))
}

fn post_start(container: Container, _: &Termination) -> Option<Finding> {
    let hook = container.spec.lifecycle.post_start.as_ref()?;
    // Events are rate-limited, so in a long loop the latest may be about an earlier run.
    let event = container
        .events("FailedPostStartHook")
        .next()
        .filter(|event| container.during_last_run(event.last_seen) || event.count > 1);
    (event.is_some() || container.waiting_reason() == "PostStartHookError").then(|| {
        let absent =
            container.files().iter().find(|file| Some(&*file.path) == hook.program() && !file.missing.is_empty());
        let (why, fix) = match absent {
            Some(file) => {
                (format!(": {} is not in the image", file.path), "use a program that the image has, or remove the hook")
            }
            None => (String::new(), "repair the hook; it runs at once, perhaps before the application is up"),
        };
        Finding::new(Cause::PostStartHook, format!("{container} is killed because its postStart hook fails{why}"))
            .with_evidence(format!("the hook: {hook}"))
            .with_evidence_from(event)
            .fix(fix)
    })
}

fn lost(container: Container, end: &Termination) -> Option<Finding> {
    let pod = container.pod;
    let node = container.pod.node();
    let finished = unix_seconds(end.finished_at).unwrap_or(pod.facts.now);
    let sandbox = pod.event(&["SandboxChanged"]);
    let reboot =
        pod.facts.node_event(node, "Rebooted").filter(|event| (event.last_seen - finished).abs() < 10 * MINUTE);
    // A running container is stopped when its sandbox dies.
    let sandbox = sandbox.filter(|event| end.is_lost() || container.during_last_run(event.last_seen));
    let summary = match (reboot, sandbox) {
        (Some(_), _) if end.is_lost() => format!("{container} ended because node {node} rebooted"),
        _ if end.is_lost() => format!("the runtime of node {node} lost {container}, as it does when the node restarts"),
        (_, Some(_)) => format!("{container} was restarted because the pod's sandbox died"),
        _ => return None,
    };
    let finding = Finding::new(Cause::ContainerLost, summary).with_evidence_from(reboot).with_evidence_from(sandbox);
    Some(finding.fix(format!("the application is not at fault; see: nodescope why node/{node}")))
}

/// A run that the kubelet stopped because the container's spec changed.
fn replaced(container: Container, end: &Termination) -> Option<Finding> {
    let is_change = |message: &str| contains_any(message, &["definition changed", "resize requires restart"]);
    let event = container
        .events("Killing")
        .find(|event| is_change(&event.message) && container.during_last_run(event.last_seen))?;
    Some(match end.exit_code {
        SIGKILL => stopping::grace_ran_out(container).with_evidence(event),
        _ => Finding::note(format!("{container} was restarted because its definition changed")),
    })
}

/// A run that a signal from another process has ended, also if it then exited by itself.
fn killed_by_process(container: Container, end: &Termination) -> Option<Finding> {
    let id = end.container_id.rsplit('/').next()?;
    let item = container
        .history()
        .rfind(|item| item.owner.container_id == id && item.death().is_some_and(|it| it.main_process))?;
    let (death, pod) = (item.death()?, container.pod);
    // abort() is a signal to oneself.
    let sender = death
        .sender
        .as_ref()
        .filter(|it| it.kind() != SenderKind::Kernel && it.kind() != SenderKind::Unknown && it.pid != death.pid)?;
    let signal = death.signal.as_deref().unwrap_or("a signal");
    let is_own = sender.owner.as_ref().is_some_and(|owner| owner.pod_uid == pod.uid_on_node());
    let (who, fix) = match sender.owner.as_ref() {
        _ if words::is_runtime(sender) => (
            "the container runtime".into(),
            format!("no event says why; see the kubelet's log: nodescope logs node/{} --unit kubelet", pod.node()),
        ),
        _ if sender.kind() == SenderKind::Outside => {
            ("a process outside the pod".into(), "have someone who may inspect the node run this again".into())
        }
        Some(owner) if is_own => (
            format!("{} in container {} of the same pod", sender.command(), owner.container),
            "find out why that process sends it".into(),
        ),
        _ => (words::sender(sender), "find out why that process sends it".into()),
    };
    let summary = format!("{container} is ended by {signal} from {who}");
    let is_kubelets = words::is_runtime(sender) || sender.kind() == SenderKind::Outside;
    let finding =
        Finding::new(Cause::KilledByProcess, summary).with_evidence(format!("the kernel saw that it {}", item.summary));
    let not_memory = (end.exit_code == SIGKILL).then_some("it was no OOM kill");
    Some(finding.with_evidence_from(not_memory).fix(fix).weight(if is_kubelets {
        Weight::Likely
    } else {
        Weight::Certain
    }))
}

fn exec_format_error(container: Container) -> Finding {
    let node = Node::named(container.pod.facts, container.pod.node());
    let architecture = node.fields().and_then(|fields| fields.status.node_info.architecture.as_ref());
    let summary = format!(
        "{container} fails with `exec format error`: its program is for another CPU architecture, or is a script with no #! line"
    );
    Finding::new(Cause::WrongArchitecture, summary)
        .with_evidence_from(architecture.map(|architecture| format!("the node is {architecture}")))
        .fix("build the image for the node's platform, or give the script a #! line")
}

fn wrong_architecture(container: Container, _: &Termination) -> Option<Finding> {
    let line = container.last_log()?.iter().rev().take(3).find(|line| contains_any(line, &["exec format error"]))?;
    Some(exec_format_error(container).with_evidence(log_line::quote(line)))
}

fn finished(container: Container, end: &Termination) -> Option<Finding> {
    let log = container.last_log().unwrap_or_default();
    let has_probe = container.spec.readiness_probe.is_some() || container.spec.liveness_probe.is_some();
    let is_server = has_probe || !container.declared_ports().is_empty();
    let (guess, fix) = match (is_server, container.last_run_duration()) {
        (true, Some(..=2)) => (
            ": it ends at once, as when its server goes into the background",
            "keep the server in the foreground, as the container's first process, and check the command",
        ),
        (true, _) => ("", "find out what makes it stop; a server has to keep running"),
        (false, _) => ("", "if it is to keep running, check its command; if its work is done then, run it as a Job"),
    };
    let summary = format!("{container} finishes with exit status 0, and restartPolicy Always starts it again{guess}");
    (end.exit_code == 0).then(|| {
        Finding::new(Cause::ExitsNormally, summary)
            .with_evidence_from(log_line::explaining(log).map(log_line::quote).or(log_line::latest(log)))
            .with_evidence_from(container.command_line().map(|command| format!("it runs: {}", log_line::cut(&command))))
            .fix(fix)
            .weight(Weight::Likely)
    })
}

fn signalled(container: Container, end: &Termination) -> Option<Finding> {
    let log = container.last_log().unwrap_or_default();
    let watch_signals = format!(
        "wait for the next one, and its sender: nodescope snoop {} -e signal",
        container.pod.command_arguments()
    );
    let finding = match end.exit_code {
        SIGKILL => Finding::new(
            Cause::Unknown,
            format!("{container} was killed by SIGKILL (exit status 137), and the sender is unknown"),
        )
        .with_evidence("nothing shows a memory limit, a node out of memory, a failed probe or a grace period")
        .fix(watch_signals)
        .weight(Weight::Symptom),
        SIGTERM => Finding::new(
            Cause::Signal,
            format!("{container} was stopped by SIGTERM (exit status 143), and no event says by whom"),
        )
        .fix(watch_signals)
        .weight(Weight::Symptom),
        status => {
            const BUG: &str = "this is a fault in the program or a library";
            let signals = [
                (4, "SIGILL", "the program may need CPU features that this node lacks"),
                (5, "SIGTRAP", BUG),
                (6, "SIGABRT", BUG),
                (7, "SIGBUS", BUG),
                (8, "SIGFPE", BUG),
                (11, "SIGSEGV", BUG),
                (31, "SIGSYS", "its seccomp profile forbids a system call that it makes"),
            ];
            let (_, signal, fix) = signals.into_iter().find(|(number, ..)| 128 + number == status)?;
            let line = log_line::explaining(log).map(|line| format!(": {}", log_line::cut(line))).unwrap_or_default();
            Finding::new(Cause::Signal, format!("{container} crashes with {signal} (exit status {status}){line}"))
                .fix(format!("{fix}; see: {}", log_command(container)))
                .weight(Weight::Likely)
        }
    };
    Some(finding.with_evidence_from(log_line::latest(log)))
}

fn failed(container: Container, end: &Termination) -> Finding {
    let status = end.exit_code;
    let log = container.last_log();
    let termination_message: Vec<_> = end.message.lines().map(String::from).collect();
    let line = log_line::explaining(&termination_message)
        .or(termination_message.last().map(String::as_str))
        .or(log.and_then(log_line::explaining));
    let cause = match status {
        126 | 127 => Cause::CannotStart,
        _ if container.role == Role::Init => Cause::InitFails,
        _ => Cause::Crash,
    };
    let detail = match (line, status) {
        (Some(line), _) => format!(": {}", log_line::cut(line)),
        (None, 126) => ", which a shell gives for a command that is not executable".into(),
        (None, 127) => ", which a shell gives for a command that it cannot find".into(),
        (None, _) => String::new(),
    };
    let remedy = line.and_then(log_line::remedy).map(|remedy| format!("{remedy}; ")).unwrap_or_default();
    let neighbour = line.and_then(|line| absent_neighbour(container, line));
    Finding::new(cause, format!("{container} exits with status {status}{detail}"))
        .with_evidence_from(line.map(log_line::quote))
        .with_evidence_from(neighbour.map(|other| format!("that address is the pod's own, and {other} is failing too")))
        .with_evidence_from(
            log.and_then(log_line::latest).filter(|last| line.is_none_or(|line| !last.ends_with(&log_line::cut(line)))),
        )
        .with_evidence_from(log.filter(|log| log.is_empty()).map(|_| "it logged nothing"))
        .fix(match log {
            Some([]) => format!(
                "see which calls fail in its next run: nodescope snoop {} --failed",
                container.pod.command_arguments()
            ),
            Some([_]) if line.is_some() && remedy.is_empty() => {
                "deal with that error, which is all that it logged".into()
            }
            _ => format!("{remedy}read the whole log: {}", log_command(container)),
        })
        .weight(if line.is_some() && neighbour.is_none() { Weight::Likely } else { Weight::Symptom })
}

/// Another container of the pod that is down, if this line tells of a refusal on their shared loopback.
fn absent_neighbour<'a>(container: Container<'a>, line: &str) -> Option<Container<'a>> {
    if !contains_any(line, &["refused"]) || !contains_any(line, &["127.0.0.1", "localhost", "::1"]) {
        return None;
    }
    let is_down =
        |other: &Container| other.exit_is_a_fault() || !matches!(other.waiting_reason(), "" | "PodInitializing");
    container.pod.containers().filter(|other| other.name != container.name && other.role != Role::Init).find(is_down)
}
