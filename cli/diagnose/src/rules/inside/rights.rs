//! What the kernel or the API server does not allow a container.

use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};

use super::{clues, ports, symptom::Symptom};
use crate::{
    cause::Cause,
    facts::Pod,
    finding::{Finding, Weight},
    object::{Kind, KindFields, Object},
    rules::log_line,
    text::{between, contains_any, short_list},
};

/// Words of an operation, and the capability that it takes.
const NEEDS: [(&[&str], &str); 9] = [
    (&["chown", "changing ownership"], "CHOWN"),
    (&["setuid", "setresuid"], "SETUID"),
    (&["setgid", "setgroups", "set groups", "setresgid"], "SETGID"),
    (&["ping:", "raw socket"], "NET_RAW"),
    (&["iptables", "rtnetlink", "siocs"], "NET_ADMIN"),
    (&["mount:", "sethostname", "unshare"], "SYS_ADMIN"),
    (&["chroot"], "SYS_CHROOT"),
    (&["ulimit", "setrlimit"], "SYS_RESOURCE"),
    (&["mlock"], "IPC_LOCK"),
];

pub fn capability(symptom: &Symptom) -> Option<Finding> {
    let setup = symptom.container.setup()?;
    let lacks = |name: &str| match setup.uid {
        0 if setup.capabilities.contains(&format!("CAP_{name}")) => None,
        0 => Some(format!("it lacks the capability {name}")),
        uid => Some(format!("that takes root or {name}, and it runs as user {uid}")),
    };
    let phrases = ["bind: permission denied", "failed (13: permission denied)", "listen eacces"];
    // A line with no port may be about a Unix socket, which has a path.
    let is_of_low_port = |(port, evidence): &(Option<u16>, Vec<String>)| match port {
        Some(port) => *port < 1024,
        None => evidence.iter().all(|line| line.contains("bind") && clues::paths(line).is_empty()),
    };
    if let Some((port, evidence)) = ports::failed_bind(symptom, "EACCES", &phrases).filter(is_of_low_port) {
        let port = port.map_or("a port below 1024".into(), |port| format!("port {port}"));
        let finding =
            Finding::new(Cause::NotPermitted, format!("it may not listen on {port}: {}", lacks("NET_BIND_SERVICE")?));
        return Some(
            finding
                .with_evidence_from(evidence)
                .fix("use a port from 1024 up, and point the Service's targetPort at it"),
        );
    }
    let line = symptom.line_with(&["not permitted", "are you root", "must be root"])?;
    let (_, name) = NEEDS.iter().find(|(words, _)| contains_any(line, words))?;
    // A program that changes its group changes its user next.
    let needed = if *name == "SETGID" { "SETGID and SETUID" } else { name };
    let finding = Finding::new(Cause::NotPermitted, format!("it is refused an operation: {}", lacks(name)?));
    Some(
        finding
            .with_evidence(log_line::quote(line))
            .fix(format!("leave that step out, or run it as root with {needed} in capabilities.add")),
    )
}

/// A line in which the API server refuses the pod.
pub fn refusal<'a>(symptom: &Symptom<'a>) -> Option<&'a str> {
    let container = symptom.container;
    let in_log =
        symptom.line_with(&["system:serviceaccount:", "/api/v1/namespaces", "/apis/", "kubernetes api", "api server"]);
    let calls_it = |script: &str| contains_any(script, &["kubernetes_service_host", "kubernetes.default", "kubectl "]);
    symptom.line_with(&["forbidden", " 403"]).filter(|_| in_log.is_some() || container.scripts().any(calls_it))
}

fn describe_rule(rule: &PolicyRule) -> String {
    let groups = rule.api_groups.iter().flatten().filter(|group| !group.is_empty()).map(|group| format!(" in {group}"));
    let names = rule.resource_names.iter().map(|names| format!(" named {}", names.join(",")));
    let resources = rule.resources.clone().unwrap_or_default().join(",");
    format!("{} on {resources}{}", rule.verbs.join(","), String::from_iter(groups.chain(names)))
}

/// What each RoleBinding that names the account, or nearly does, gives it.
fn bindings(pod: Pod, account: &str) -> Vec<String> {
    let namespace = pod.object.namespace();
    let describe = |binding: &Object| {
        let KindFields::RoleBinding(fields) = &binding.fields else { return None };
        let is_near = |it: &&Subject| it.name == account || nodescope_proto::similar::is_near_miss(account, &it.name);
        let subject = fields.subjects.iter().filter(|it| it.kind == "ServiceAccount").find(is_near)?;
        let (name, role) = (binding.kind_and_name(), &fields.role_ref);
        let subject_namespace = subject.namespace.as_deref().unwrap_or(namespace);
        Some(
            match pod.facts.get(Kind::Role, namespace, &role.name).filter(|_| role.kind == "Role").map(|it| &it.fields)
            {
                _ if (subject_namespace, &*subject.name) != (namespace, account) => {
                    format!("{name} is for {subject_namespace}/{} instead", subject.name)
                }
                Some(KindFields::Role(it)) => {
                    format!("{name} gives it Role {}: {}", role.name, short_list(it.rules.iter().map(describe_rule)))
                }
                _ if role.kind == "Role" && pod.facts.lacks(Kind::Role, namespace, &role.name) => {
                    format!("{name} names Role {}, which does not exist", role.name)
                }
                _ => format!("{name} gives it {} {}", role.kind, role.name),
            },
        )
    };
    let mut lines = Vec::from_iter(pod.facts.all(Kind::RoleBinding, namespace).filter_map(describe));
    let has_none = lines.is_empty() && pod.facts.has_whole_list(Kind::RoleBinding, namespace);
    lines.extend(has_none.then(|| "no RoleBinding of its namespace names that account".into()));
    lines
}

/// For a pod that names no account, one that has a RoleBinding and is named after its workload.
fn account_of_its_name(pod: Pod<'_>) -> Option<&str> {
    let workload = pod.facts.workload_of(pod.object).name();
    let subjects = pod.facts.all(Kind::RoleBinding, pod.object.namespace()).flat_map(|binding| match &binding.fields {
        KindFields::RoleBinding(fields) => &fields.subjects[..],
        _ => &[],
    });
    let mut accounts = subjects.filter(|it| it.kind == "ServiceAccount").map(|it| &*it.name);
    accounts.find(|name| name.starts_with(workload)).filter(|_| pod.spec.service_account_name == "default")
}

pub fn api(symptom: &Symptom) -> Option<Finding> {
    let pod = symptom.container.pod;
    let (namespace, account) = (pod.object.namespace(), &pod.spec.service_account_name);
    const TOKEN_FOLDER: &str = "/secrets/kubernetes.io/serviceaccount";
    let has_token = symptom.container.spec.volume_mounts.iter().any(|mount| mount.mount_path.contains(TOKEN_FOLDER));
    let called =
        symptom.calls.first().filter(|(call, _)| call.target.contains(TOKEN_FOLDER)).map(super::symptom::describe_call);
    if let Some(evidence) = symptom.line_with(&[TOKEN_FOLDER]).map(log_line::quote).or(called).filter(|_| !has_token) {
        let place = if pod.spec.automount_service_account_token == Some(false) {
            "the pod".into()
        } else {
            format!("ServiceAccount {account}")
        };
        let finding = Finding::new(
            Cause::ApiForbidden,
            format!("it has no token for the API server: {place} has automountServiceAccountToken: false"),
        );
        return Some(finding.with_evidence(evidence).fix("set that to true"));
    }
    let line = refusal(symptom)?;
    let action =
        between(line, " cannot ", " in API group").map(|action| format!(" to {}", action.replace(['\\', '"'], "")));
    if let Some(meant) = account_of_its_name(pod) {
        let summary = format!(
            "the API server forbids it{}: it runs as ServiceAccount default, and the rights are given to {meant}",
            action.unwrap_or_default()
        );
        let finding = Finding::new(Cause::ApiForbidden, summary).with_evidence(log_line::quote(line));
        return Some(
            finding
                .with_evidence_from(bindings(pod, meant))
                .fix(format!("set serviceAccountName: {meant}"))
                .weight(Weight::Likely),
        );
    }
    let given = bindings(pod, account);
    let lacking = if action.is_some() { "" } else { " something that its rights do not cover" };
    let why = given.first().filter(|_| given.len() == 1).map(|line| format!("{lacking}: {line}")).unwrap_or_default();
    let summary =
        format!("the API server forbids its ServiceAccount {account}{}{why}", action.as_deref().unwrap_or_default());
    let fix = format!(
        "grant the right that it lacks; see what it has: kubectl -n {namespace} auth can-i --list --as system:serviceaccount:{namespace}:{account}"
    );
    let finding = Finding::new(Cause::ApiForbidden, summary)
        .with_evidence(log_line::quote(line))
        .with_evidence_from(given.iter().filter(|_| why.is_empty()));
    Some(finding.fix(fix).weight(if action.is_some() { Weight::Certain } else { Weight::Likely }))
}
