//! Whether a container got the configuration that its author meant, and the current one. No value is ever quoted.

use nodescope_proto::v1::ValueFlaw;

use super::{
    clues, services,
    symptom::{Phase, Symptom},
    working,
};
use crate::{
    cause::Cause,
    facts::{Container, Declared, Source},
    finding::{Finding, Weight},
    object::Kind,
    rules::log_line,
    text::{between, contains_any, near_misses, short_list},
    time::duration_text,
};

const SAYS_ABSENT: [&str; 10] = [
    "not set",
    "unset",
    "undefined",
    "required",
    "missing",
    "must be set",
    "keyerror",
    "empty",
    "unbound",
    "not defined",
];
const SAYS_REJECTED: [&str; 14] = [
    "invalid",
    "pars",
    "bad ",
    "malformed",
    "unknown",
    "unexpected",
    "unsupported",
    "syntax",
    "illegal",
    "must be",
    "not a ",
    "expected",
    "out of range",
    "unrecognized",
];
const SAYS_UNAUTHORIZED: [&str; 10] =
    ["401", "403", "unauthorized", "auth", "password", "credential", "login", "token", "access denied", "signature"];

/// What is wrong with a value, and how to fix it.
fn describe(flaw: ValueFlaw) -> Option<(&'static str, &'static str)> {
    Some(match flaw {
        ValueFlaw::Empty => ("is empty", "give it a value"),
        ValueFlaw::LineEnd => ("ends with a newline", "store it without one: printf %s, or echo -n"),
        ValueFlaw::Space => ("starts or ends with a space", "store it without that"),
        ValueFlaw::Quotes => ("has quotes around it, as part of the value", "store it without them"),
        ValueFlaw::Reference => (
            "has a reference that was not expanded",
            "write it as $(NAME) in the pod's env, after NAME is defined; a ConfigMap's values are never expanded",
        ),
        ValueFlaw::Base64 => ("is still base64, as if it was encoded twice", "put the plain value in stringData"),
        ValueFlaw::ServiceLink | ValueFlaw::Unspecified => return None,
    })
}

pub fn flawed(container: Container, variable: &Declared) -> Option<Finding> {
    let flaw =
        container.flaw_of(&variable.name).filter(|flaw| *flaw != ValueFlaw::Base64 || variable.is_from_secret())?;
    let (what, fix) = describe(flaw)?;
    let summary = format!("variable {}, from {}, {what}", variable.name, variable.origin());
    let well_written = variable.value.filter(|_| flaw == ValueFlaw::Reference && variable.source.is_none());
    let of_service = well_written.and_then(|value| service_variable_not_set(container, between(value, "$(", ")")?));
    Some(match of_service {
        Some((reason, fix)) => Finding::new(Cause::BadValue, format!("{summary}, since {reason}")).fix(fix),
        None => Finding::new(Cause::BadValue, summary).fix(fix),
    })
}

/// Why the kubelet has not set a variable that it sets for a Service, and what to do.
fn service_variable_not_set(container: Container, name: &str) -> Option<(String, &'static str)> {
    const BY_NAME: &str = "reach the Service by its DNS name";
    let service = name.split("_SERVICE_").next().filter(|service| *service != name)?.to_lowercase().replace('_', "-");
    let (pod, facts) = (container.pod, container.pod.facts);
    Some(match facts.get(Kind::Service, pod.object.namespace(), &service) {
        _ if pod.spec.enable_service_links == Some(false) => ("the pod has enableServiceLinks: false".into(), BY_NAME),
        Some(it) if it.as_service()?.is_headless() => {
            (format!("Service {service} is headless, and so has no such variable"), BY_NAME)
        }
        Some(_) => (format!("Service {service} was made after the container started"), "restart the pod"),
        None => facts
            .lacks(Kind::Service, pod.object.namespace(), &service)
            .then(|| (format!("there is no Service {service}"), "create the Service, then restart the pod"))?,
    })
}

/// The definitions that count: of each name, the last.
pub fn effective(container: Container<'_>) -> Vec<Declared<'_>> {
    let mut seen = std::collections::HashSet::new();
    container.declared_variables().into_iter().rev().filter(|variable| seen.insert(variable.name.clone())).collect()
}

/// An earlier definition that this one overrides, as evidence.
pub fn overridden(container: Container, variable: &Declared) -> Option<String> {
    let same_name = container.declared_variables().into_iter().rev().filter(|other| other.name == variable.name);
    let earlier = same_name.skip(1).find(|other| other.value != variable.value || other.value.is_none())?;
    Some(format!(
        "{} is defined twice: {} overrides {}",
        variable.name,
        variable.origin(),
        if earlier.source.is_none() { "an earlier entry in env".into() } else { earlier.origin() }
    ))
}

/// Why an optional reference gave nothing.
fn unmet(source: Source, key: &str) -> Option<String> {
    if source.is_absent() {
        return Some(format!("{source} does not exist, and the reference to it is optional"));
    }
    let keys = source.keys().filter(|keys| !key.is_empty() && !keys.contains(&key))?;
    let has = Some(near_misses(key, keys.clone())).filter(|near| !near.is_empty()).unwrap_or(keys);
    Some(format!("{source} has no key {key} but {}, and the reference is optional", short_list(has)))
}

fn why_not_set(container: Container, name: &str) -> Option<String> {
    let declared = effective(container);
    if let Some(variable) = declared.iter().find(|variable| variable.name == name) {
        return variable.source.and_then(|(source, key)| unmet(source, key));
    }
    let is_near = |it: &&Declared| {
        nodescope_proto::similar::is_near_miss(name, &it.name)
            || it.name.ends_with(name)
            || it.source.is_some_and(|(_, key)| key == name)
    };
    let near = declared.iter().find(is_near).map(|it| format!("it has {} instead, from {}", it.name, it.origin()));
    let absent = || container.variable_sources().find_map(|(source, _)| unmet(source, ""));
    let unused = || container.sources().into_iter().find(|it| it.keys().is_some_and(|keys| keys.contains(&name)));
    service_variable_not_set(container, name)
        .map(|(reason, _)| reason)
        .or(near)
        .or_else(absent)
        .or_else(|| unused().map(|source| format!("{source} has that key, and no variable takes it")))
}

/// A `$(NAME)` that shows in its log as it was written.
pub fn unexpanded(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let line = symptom.errors().find(|line| contains_any(line, &["$(", "${"]))?;
    let has_reference = |variable: &&Declared| container.flaw_of(&variable.name) == Some(ValueFlaw::Reference);
    let in_arguments = || {
        let name = clues::variables(line)
            .into_iter()
            .find(|name| container.command_words().any(|word| word.contains(name)))?;
        let finding =
            Finding::new(Cause::BadValue, format!("the reference to {name} in its arguments was not expanded"));
        Some(
            finding
                .with_evidence_from(why_not_set(container, name))
                .fix(format!("write it as $({name}), and define that in env")),
        )
    };
    let finding =
        effective(container).iter().find(has_reference).and_then(|it| flawed(container, it)).or_else(in_arguments)?;
    Some(finding.with_evidence(log_line::quote(line)))
}

/// A variable that the pod does not ask for, and that the kubelet sets for a Service.
fn set_for_service(container: Container, name: &str) -> Option<Finding> {
    let service = name.strip_suffix("_PORT")?.to_lowercase().replace('_', "-");
    let is_declared = effective(container).iter().any(|variable| variable.name == name);
    let summary = format!("Kubernetes sets {name} to tcp://ADDRESS:PORT, since there is a Service named {service}");
    (container.flaw_of(name) == Some(ValueFlaw::ServiceLink) && !is_declared).then(|| {
        Finding::new(Cause::BadValue, summary).fix(format!("set enableServiceLinks: false, or define {name} in env"))
    })
}

/// Such a variable whose value its log rejects, or that its script takes for a setting of its own.
pub fn service_link(symptom: &Symptom) -> Option<Finding> {
    let (container, pod) = (symptom.container, symptom.container.pod);
    let logged = symptom.errors().find_map(|line| {
        let address =
            clues::service_link(line).filter(|_| !contains_any(line, &["refused", "timed out", "timeout"]))?;
        let mut services = pod.facts.all(Kind::Service, pod.object.namespace());
        let service = services.find(|it| it.as_service().is_some_and(|spec| spec.cluster_ip == address))?;
        let name = format!("{}_PORT", services::variable_prefix(service));
        Some(set_for_service(container, &name)?.with_evidence(log_line::quote(line)))
    });
    logged.or_else(|| {
        let finding = container.scripts().flat_map(clues::variables).find_map(|name| set_for_service(container, name));
        let finding =
            finding.filter(|_| symptom.phase == Phase::Ended)?.with_evidence("its script reads that variable");
        Some(finding.with_evidence_from(symptom.error_line().map(log_line::quote)).weight(Weight::Likely))
    })
}

fn rejected(container: Container, variable: &Declared, line: &str) -> Finding {
    let summary = format!("it rejects variable {}, from {}: {}", variable.name, variable.origin(), log_line::cut(line));
    Finding::new(Cause::BadValue, summary)
        .with_evidence_from(overridden(container, variable))
        .fix(format!("correct {}", variable.origin()))
}

/// A variable that its log names.
pub fn named_variable(symptom: &Symptom) -> Option<Finding> {
    let (container, declared) = (symptom.container, effective(symptom.container));
    let judge = |line: &str, name: &str| {
        let variable = declared.iter().find(|variable| variable.name == name);
        match (container.flaw_of(name), variable) {
            (Some(ValueFlaw::ServiceLink), None) => set_for_service(container, name),
            (None, _) if container.setup().is_some() => {
                let why = why_not_set(container, name);
                let is_sure =
                    why.is_some() || contains_any(line, &["variable", "env ", "environ", "not set", "keyerror"]);
                // An error code such as INVALID_ARGUMENT looks the same, and is followed by its message.
                let may_be_one =
                    name.contains('_') && symptom.phase != Phase::Ready && !line.contains(&format!("{name}: "));
                let is_named = contains_any(line, &SAYS_ABSENT) && (is_sure || may_be_one);
                let why = why.map(|why| format!(": {why}")).unwrap_or_default();
                let fix = format!("define {name} in the container's env, or correct its source");
                let finding = Finding::new(Cause::MissingVariable, format!("variable {name} is not set{why}")).fix(fix);
                is_named.then(|| finding.weight(if is_sure { Weight::Certain } else { Weight::Likely }))
            }
            (_, Some(variable)) if symptom.phase != Phase::Ready || contains_any(line, &SAYS_REJECTED) => {
                flawed(container, variable)
                    .map(|finding| finding.with_evidence_from(overridden(container, variable)))
                    .or_else(|| contains_any(line, &SAYS_REJECTED).then(|| rejected(container, variable, line)))
            }
            _ => None,
        }
    };
    symptom.errors().find_map(|line| {
        Some(
            clues::variables(line).into_iter().find_map(|name| judge(line, name))?.with_evidence(log_line::quote(line)),
        )
    })
}

/// A value that its log rejects, traced to the variable or the file that has it.
pub fn quoted_value(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let line = symptom.errors().find(|line| symptom.phase != Phase::Ready && contains_any(line, &SAYS_REJECTED))?;
    let message = log_line::message(line);
    // A short last word could be anything.
    let last_word = message.split_whitespace().next_back().filter(|word| word.len() > 3);
    let values = Vec::from_iter(clues::values(&message).into_iter().chain(last_word));
    let declared = effective(container);
    let variable = declared.iter().find(|variable| variable.value.is_some_and(|value| values.contains(&value.trim())));
    let of_variable =
        variable.map(|variable| flawed(container, variable).unwrap_or_else(|| rejected(container, variable, line)));
    let of_file = || {
        let (path, mount) = clues::paths(line).into_iter().find_map(|path| Some((path, container.mount_of(path)?)))?;
        let source = container.source_of(mount)?;
        let key = if mount.sub_path.is_empty() { path.rsplit('/').next()? } else { &mount.sub_path };
        let ends = source.value(key).filter(|text| text.contains("\r\n")).map(|_| "it has Windows line ends (CRLF)");
        let finding =
            Finding::new(Cause::BadValue, format!("it rejects {path}, from {source}: {}", log_line::cut(line)));
        Some(finding.with_evidence_from(ends).fix(format!("correct key {key} of {source}")))
    };
    // The line may name neither the file nor its path, but a setting and its value stand on one of the file's lines.
    let of_setting = || {
        let has_both = |setting: &str| {
            let mut words = setting.split([' ', '\t', '=', ':', '"', '\'', ',', ';']).filter(|word| !word.is_empty());
            words.next().is_some_and(|name| services::has_word(line, name)) && words.any(|word| values.contains(&word))
        };
        let (source, key) = container.mounted_sources().find_map(|(_, source)| {
            let has_setting = |key: &&str| source.value(key).is_some_and(|text| text.lines().any(has_both));
            Some((source, source.keys()?.into_iter().find(has_setting)?))
        })?;
        let summary = format!("it rejects a setting in key {key} of {source}: {}", log_line::cut(line));
        Some(Finding::new(Cause::BadValue, summary).fix(format!("correct key {key} of {source}")))
    };
    Some(
        of_variable
            .map(|it| it.weight(Weight::Likely))
            .or_else(of_file)
            .or_else(of_setting)?
            .with_evidence(log_line::quote(line)),
    )
}

/// Something odd in its configuration, when its log names nothing else.
pub fn odd_value(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let is_about_login = symptom.line_with(&SAYS_UNAUTHORIZED).is_some();
    let is_vague = symptom.phase != Phase::Ready && symptom.lines.iter().all(|line| log_line::remedy(line).is_none());
    if !is_about_login && !is_vague && symptom.line_with(&SAYS_REJECTED).is_none() {
        return None;
    }
    let is_credential = Declared::is_credential;
    let mut declared = effective(container);
    declared.retain(|variable| symptom.phase != Phase::Ready || is_credential(variable) == is_about_login);
    declared.sort_by_key(|variable| is_credential(variable) != is_about_login);
    let is_telling = |it: &&Declared| match container.flaw_of(&it.name) {
        Some(ValueFlaw::Empty | ValueFlaw::Base64) => it.source.is_some() && (is_about_login || it.is_from_secret()),
        _ => true,
    };
    let of_value = declared.iter().filter(is_telling).find_map(|variable| flawed(container, variable));
    let of_reference = || {
        let not_set = |it: &Declared| {
            Some(format!(
                "variable {} is not set: {}",
                it.name,
                it.source.and_then(|(source, key)| unmet(source, key))?
            ))
        };
        let why = declared
            .iter()
            .find_map(not_set)
            .or_else(|| container.variable_sources().find_map(|(source, _)| unmet(source, "")))?;
        Some(Finding::new(Cause::MissingVariable, why).fix("create that, or correct the reference"))
    };
    let of_line_ends = || {
        let mut sources = container.mounted_sources().map(|(_, source)| source);
        let (source, key) = sources.find_map(|it| {
            Some((it, it.keys()?.into_iter().find(|key| it.value(key).is_some_and(|text| text.contains("\r\n")))?))
        })?;
        Some(
            Finding::new(Cause::BadValue, format!("key {key} of {source} has Windows line ends (CRLF)"))
                .fix("save it with LF line ends"),
        )
    };
    let of_override = || {
        let summary = declared
            .iter()
            .find_map(|variable| overridden(container, variable))
            .filter(|_| symptom.phase != Phase::Ready)?;
        Some(Finding::new(Cause::BadValue, summary).fix("remove the definition that is not meant"))
    };
    let finding = of_value.or_else(of_reference).or_else(of_line_ends).or_else(of_override)?;
    Some(finding.with_evidence_from(symptom.error_line().map(log_line::quote)).weight(Weight::Likely))
}

/// Variables and `subPath` files are copied when a container starts, and never again.
pub fn outdated(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    let started = container.started_at().filter(|_| symptom.phase != Phase::Ended)?;
    let variables =
        effective(container).into_iter().filter_map(|it| Some((it.source?, format!("variable {}", it.name))));
    let files = container.mounted_sources().filter(|(mount, _)| !mount.sub_path.is_empty());
    let files = files.map(|(mount, source)| ((source, &*mount.sub_path), format!("{}, a subPath,", mount.mount_path)));
    let changed = |((source, key), what): ((Source, &str), String)| {
        let at = source.changed_at(key).filter(|at| *at > started + 1)?;
        Some((
            format!(
                "{what} has the value from before {source} was changed {} ago",
                duration_text(container.pod.facts.now - at)
            ),
            at,
        ))
    };
    let (summary, at) = variables.chain(files).find_map(changed)?;
    let finding = Finding::new(Cause::StaleConfig, summary)
        .with_evidence_from(symptom.error_line().map(log_line::quote))
        .with_evidence(format!(
            "it started {} before that change, which may also have been to another key",
            duration_text(at - started)
        ))
        .fix("if the new value is right, restart the pod");
    Some(finding.weight(Weight::Likely))
}

pub fn stale(symptom: &Symptom) -> Option<Finding> {
    let is_own_failure = |line: &&str| {
        working::is_about_own_call(line) || contains_any(line, &["failed"]) && !contains_any(line, &["client"])
    };
    outdated(symptom).filter(|_| symptom.phase != Phase::Ready || symptom.lines.iter().any(is_own_failure))
}

/// Where the variables and the files that its log names come from, and for a failed login its credentials.
pub fn origins(symptom: &Symptom) -> Vec<String> {
    let Some(line) = symptom.error_line() else { return Vec::new() };
    let (container, names) = (symptom.container, clues::variables(line));
    let is_about_login = symptom.line_with(&SAYS_UNAUTHORIZED).is_some();
    let is_meant =
        |variable: &Declared| names.contains(&&*variable.name) || is_about_login && variable.is_from_secret();
    let variables =
        effective(container).into_iter().filter(is_meant).map(|it| format!("{} is from {}", it.name, it.origin()));
    let file = |path| Some(format!("{path} is in {}", container.describe_mount(container.mount_of(path)?)));
    variables.chain(clues::paths(line).into_iter().filter_map(file)).take(4).collect()
}
