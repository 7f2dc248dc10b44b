//! Ingresses: from the class and each rule to a Service's port.

use k8s_openapi::api::networking::v1::{IngressServiceBackend, IngressSpec};

use super::{changes, routes};
use crate::{
    cause::Cause,
    facts::Facts,
    finding::{Clue, Finding, Weight},
    object::{Kind, KindFields, Object, ServicePort},
    text::{near_misses, short_list},
};

fn spec(ingress: &Object) -> Option<&IngressSpec> {
    if let KindFields::Ingress(fields) = &ingress.fields { Some(&fields.spec) } else { None }
}

/// Empty for any other object.
pub fn backends(ingress: &Object) -> Vec<&IngressServiceBackend> {
    spec(ingress).map(backends_in).unwrap_or_default()
}

fn backends_in(spec: &IngressSpec) -> Vec<&IngressServiceBackend> {
    let of_rules =
        spec.rules.iter().flatten().flat_map(|rule| &rule.http).flat_map(|http| &http.paths).map(|path| &path.backend);
    of_rules.chain(&spec.default_backend).filter_map(|backend| backend.service.as_ref()).collect()
}

/// The names of its TLS Secrets.
pub fn secrets(ingress: &Object) -> Vec<&str> {
    spec(ingress)
        .into_iter()
        .flat_map(|spec| spec.tls.iter().flatten())
        .filter_map(|tls| tls.secret_name.as_deref())
        .collect()
}

fn broken(ingress: &Object, what: String, evidence: String, fix: &str) -> Finding {
    Finding::new(Cause::IngressRoute, format!("{} {what}", ingress.kind_and_name())).with_evidence(evidence).fix(fix)
}

fn backend(facts: &Facts, ingress: &Object, backend: &IngressServiceBackend) -> Option<Finding> {
    let (namespace, name) = (ingress.namespace(), &backend.name);
    // With this port, AWS's controller takes the name for that of an annotation.
    if backend.port.as_ref().is_some_and(|port| port.name.as_deref() == Some("use-annotation")) {
        return None;
    }
    if facts.lacks(Kind::Service, namespace, name) {
        let near = near_misses(name, facts.all(Kind::Service, namespace).map(Object::name));
        let evidence = if near.is_empty() {
            format!("namespace {namespace} has none like it")
        } else {
            format!("there is {}", short_list(near))
        };
        return Some(broken(
            ingress,
            format!("routes to Service {name}, which does not exist"),
            evidence,
            "correct the backend's name",
        ));
    }
    let (service, wanted) = (facts.get(Kind::Service, namespace, name)?, backend.port.as_ref()?);
    let ports = &service.as_service()?.ports;
    let is_wanted = |port: &ServicePort| {
        wanted.number.map(i64::from) == Some(port.port) || wanted.name.as_ref() == Some(&port.name)
    };
    if ports.is_empty() || ports.iter().any(is_wanted) {
        // It is shown only if the Service has a fault.
        return Some(Finding::note("").suspecting(
            service,
            Clue::Fails,
            format!("it routes to {}", service.kind_and_name()),
        ));
    }
    let wanted = wanted.name.clone().or(wanted.number.map(|number| number.to_string()))?;
    let has = short_list(ports.iter().map(|port| format!("{} {}", port.port, port.name).trim().to_owned()));
    Some(broken(
        ingress,
        format!("routes to port {wanted} of Service {name}, which has only {has}"),
        "a backend names a Service's port, not its targetPort".into(),
        "correct the backend's port",
    ))
}

/// A front end may well pass such a path on. So it is a fault only if a recent edit has taken the route away from the
/// Service that is named after it.
fn wrong_route(facts: &Facts, ingress: &Object) -> Option<Finding> {
    let KindFields::Ingress(fields) = &ingress.fields else { return None };
    let mut paths = fields.spec.rules.iter().flatten().flat_map(|rule| &rule.http).flat_map(|http| &http.paths);
    paths.find_map(|rule| {
        let (path, target) = (rule.path.as_deref()?, &rule.backend.service.as_ref()?.name);
        let likelier = routes::likelier_target(facts, ingress.namespace(), path, target)?.name();
        if backends(ingress).iter().any(|backend| backend.name == likelier) {
            return None;
        }
        let route =
            format!("{} routes {path} to Service {target}, and nothing to Service {likelier}", ingress.kind_and_name());
        let was_routed = fields.last_applied.iter().flat_map(backends_in).any(|backend| backend.name == likelier);
        let edit = changes::of_routing(facts, ingress).filter(|_| was_routed)?;
        let finding = Finding::new(Cause::WrongRoute, format!("{route}, which is probably a mistake"))
            .with_evidence(format!(
                "Service {likelier} is named after that path, and was a backend when the Ingress was last applied"
            ))
            .with_evidence(edit.summary);
        Some(finding.fix(format!("if Service {likelier} is meant, correct that backend")).weight(Weight::Likely))
    })
}

pub fn judge(facts: &Facts, ingress: &Object) -> Vec<Finding> {
    let mut findings = Vec::from_iter(backends(ingress).into_iter().filter_map(|it| backend(facts, ingress, it)));
    findings.extend(wrong_route(facts, ingress));
    for secret in secrets(ingress).into_iter().filter(|name| facts.lacks(Kind::Secret, ingress.namespace(), name)) {
        let evidence = "a controller then serves its default certificate".into();
        findings.push(broken(
            ingress,
            format!("names the TLS Secret {secret}, which does not exist"),
            evidence,
            "create it, or correct secretName",
        ));
    }
    let class = spec(ingress).and_then(|spec| spec.ingress_class_name.as_deref());
    let classes = Vec::from_iter(facts.all(Kind::IngressClass, "").map(Object::name));
    let has =
        format!("the cluster's classes: {}", if classes.is_empty() { "none".into() } else { short_list(&classes) });
    if let Some(class) = class.filter(|class| facts.lacks(Kind::IngressClass, "", class)) {
        let finding = broken(
            ingress,
            format!("names IngressClass {class}, which does not exist"),
            has,
            "correct ingressClassName, or install that controller",
        );
        findings.push(finding.weight(Weight::Likely));
    } else if class.is_none() && ingress.metadata.annotations.ingress_class.is_none() {
        findings.push(Finding::note(format!(
            "{} names no class, so only a controller that takes such Ingresses serves it",
            ingress.kind_and_name()
        )));
    }
    findings
}
