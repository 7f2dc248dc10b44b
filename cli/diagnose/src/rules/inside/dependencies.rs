//! From an address that a container fails to reach to the Service or the pod behind it.
//!
//! A mistake of the client is found here. A fault of the peer is left to `rules::chain`, which follows `suspects`.

use std::net::{IpAddr, SocketAddr};

use nodescope_history::{Item, Kind as ItemKind};
use nodescope_proto::v1::SocketProtocol;

use super::{
    config, peers,
    peers::{Host, Peer},
    services::{has_word, pod_at, service_at, service_named, settings, variable_prefix},
    suspects,
    symptom::{Phase, Symptom},
};
use crate::{
    cause::Cause,
    facts::{Container, Pod, Role},
    finding::{Finding, Weight},
    object::{Kind, Object, Port, Protocol},
    rules::{listeners, listeners::Mismatch, log_line, network_policy, selection},
    text::{contains_any, near_misses, short_list},
    time::{duration_text, unix_seconds},
};

/// The setting in which a name, an address or a port stands.
fn setting_with(container: Container, word: impl ToString) -> Option<String> {
    let word = word.to_string();
    settings(container).into_iter().find(|(_, text)| has_word(text, &word)).map(|(place, _)| place)
}

fn wrong(container: Container, summary: String, word: impl ToString, fix: &str) -> Finding {
    let word = word.to_string();
    let place = setting_with(container, &word);
    let variable =
        config::effective(container).into_iter().find(|it| it.value.is_some_and(|value| has_word(value, &word)));
    let fix = format!(
        "{fix}{}",
        place.as_ref().map(|place| format!(" in {}", place.trim_end_matches(','))).unwrap_or_default()
    );
    let (summary, fix) = match variable.and_then(|variable| config::overridden(container, &variable)) {
        Some(twice) => (format!("{summary}; {twice}"), format!("remove the definition that is not meant, or {fix}")),
        None => (summary, fix),
    };
    Finding::new(Cause::WrongAddress, summary)
        .with_evidence_from(place.map(|place| format!("{place} has {word}")))
        .fix(fix)
}

fn to_service(container: Container, peer: &Peer, service: &Object) -> Option<Finding> {
    let (pod, spec, name) = (container.pod, service.as_service()?, service.kind_and_name());
    let number = i64::from(peer.port?);
    let Some(port) = spec.ports.iter().find(|port| port.port == number && port.protocol == Protocol::Tcp) else {
        let describe = |port: &crate::object::ServicePort| {
            format!("{}{}", port.port, if port.protocol == Protocol::Tcp { "" } else { " (not TCP)" })
        };
        let is_target = spec.ports.iter().any(|port| port.target() == Port::Number(number) && port.port != number);
        let summary = format!(
            "it dials port {number} of {name}, which has only port {}",
            short_list(spec.ports.iter().map(describe))
        );
        let finding = wrong(container, summary, number, "use the Service's port");
        // If its pods serve TCP there, the mistake is the Service's, and is found as its own.
        let has_number = spec.ports.iter().any(|port| port.port == number);
        return Some(
            finding
                .weight(if has_number { Weight::Likely } else { Weight::Certain })
                .with_evidence_from(is_target.then(|| format!("{number} is its targetPort, which only its pods have"))),
        );
    };
    let ready = selection::ready_pods(pod.facts, service);
    if spec.internal_traffic_policy == "Local"
        && !ready.is_empty()
        && ready.iter().all(|other| other.node() != pod.node())
    {
        let summary = format!(
            "{name} has internalTrafficPolicy Local, and none of its pods is on this pod's node {}",
            pod.node()
        );
        return Some(
            Finding::new(Cause::TrafficPolicy, summary)
                .fix("set that policy to Cluster, or run its pods on every node"),
        );
    }
    let mut verdicts =
        ready.iter().map(|server| network_policy::denial(pod, *server, selection::target_number(port, *server)?));
    verdicts
        .next()?
        .filter(|_| verdicts.all(|denial| denial.is_some()))
        .or_else(|| on_the_way(container, peer, service, &ready))
}

/// A Service that fails although it has had ready pods for a while. If it has a fault of its own, that replaces this.
fn on_the_way(container: Container, peer: &Peer, service: &Object, ready: &[Pod]) -> Option<Finding> {
    let (pod, name) = (container.pod, service.kind_and_name());
    let since =
        ready.iter().filter_map(|server| unix_seconds(server.object.condition("Ready")?.last_transition_time)).min()?;
    let last_exit = container.last_termination().filter(|_| !container.is_running());
    if last_exit.and_then(|end| unix_seconds(end.finished_at)).is_some_and(|at| at <= since + 2) {
        let summary =
            format!("{name} had no ready pod then, and has had one for {}", duration_text(pod.facts.now - since));
        let finding =
            Finding::new(Cause::NoEndpoints, summary).fix("wait for its next run, and have it retry as it starts");
        return Some(finding.weight(Weight::Likely));
    }
    let is_failing_since = |item: &Item| {
        item.kind == ItemKind::ConnectFailed
            && item.until.as_second() > since + 10
            && item.summary.contains(&peer.to_string())
    };
    pod.history().iter().any(is_failing_since).then(|| {
        Finding::new(Cause::NetworkFailures, format!("it cannot connect to {name}, although that has ready pods"))
            .fix(format!("find where the packets end: nodescope reach {} {peer}", pod.command_arguments()))
            .weight(Weight::Likely)
    })
}

fn to_own_pod(symptom: &Symptom, peer: &Peer, dialled: SocketAddr) -> Option<Finding> {
    let (container, pod) = (symptom.container, symptom.container.pod);
    // A container that is down explains the refusal better, and has a finding of its own.
    let is_down = |other: &Container| other.name != container.name && other.role != Role::Init && !other.is_running();
    if pod.containers().any(|other| is_down(&other)) || pod.spec.host_network {
        return None;
    }
    let found = match listeners::mismatch(pod.listeners()?, SocketProtocol::Tcp, dialled)? {
        Mismatch::NoSuchPort(others) => format!("nothing listens: {}", listeners::describe(&others)),
        // A client of `localhost` tries one IP family, and then the other.
        _ if dialled.ip().is_loopback()
            && !symptom.lines.iter().any(|line| line.contains(&dialled.ip().to_string())) =>
        {
            return None;
        }
        Mismatch::Loopback(socket) | Mismatch::OtherAddress(socket) => listeners::describe(&[socket]) + " only",
    };
    let has_port = |service: &&Object| {
        service.as_service().is_some_and(|it| it.ports.iter().any(|port| port.port == i64::from(dialled.port())))
    };
    let services =
        Vec::from_iter(pod.facts.all(Kind::Service, pod.object.namespace()).filter(has_port).map(Object::name));
    let summary = format!("it dials {peer}, which is its own pod, where {found}");
    let finding = match pod.spec.host_aliases.iter().find(|alias| alias.ip.parse() == Ok(dialled.ip())) {
        Some(alias) => {
            let summary =
                format!("hostAliases gives {} the address {}, so {summary}", short_list(&alias.hostnames), alias.ip);
            Finding::new(Cause::WrongAddress, summary).fix("correct or remove that entry").weight(Weight::Likely)
        }
        None => {
            // If a Service has that port, the host is the mistake.
            let hosts = [dialled.ip().to_string(), "localhost".into()].into_iter();
            let host = hosts.filter(|_| !services.is_empty()).find(|host| setting_with(container, host).is_some());
            wrong(container, summary, host.unwrap_or(dialled.port().to_string()), "correct the address")
        }
    };
    Some(finding.with_evidence_from((services.len() == 1).then(|| format!("Service {} has that port", services[0]))))
}

/// A Service that is younger than the container, which all the same has a variable for it, has been made again.
fn old_service_address(container: Container, peer: &Peer, address: IpAddr) -> Option<Finding> {
    let (pod, started) = (container.pod, container.started_at()?);
    let variable = |service: &Object| format!("{}_SERVICE_HOST", variable_prefix(service));
    let is_made_again = |service: &&Object| {
        let has_port = service
            .as_service()
            .is_some_and(|it| it.ports.iter().any(|port| peer.port.is_none_or(|own| port.port == i64::from(own))));
        unix_seconds(service.metadata.creation_timestamp) > Some(started)
            && has_port
            && container.flaw_of(&variable(service)).is_some()
    };
    let services = pod.facts.all(Kind::Service, pod.object.namespace()).filter(is_made_again);
    let service = services.max_by_key(|service| setting_with(container, variable(service)).is_some())?;
    let summary = format!(
        "{} was created again after it started, and its variable {} still has the old address",
        service.kind_and_name(),
        variable(service)
    );
    let finding = Finding::new(Cause::StaleConfig, summary)
        .with_evidence(format!("it dials {address}, and that Service now has {}", service.as_service()?.cluster_ip));
    Some(finding.fix("restart the pod, and have it use the Service's DNS name").weight(Weight::Likely))
}

/// The kubelet gives a container a variable for each Service that exists as it starts.
fn deleted_service(container: Container, address: IpAddr) -> Option<Finding> {
    let (facts, namespace) = (container.pod.facts, container.pod.object.namespace());
    let is_gone = |variable: &&str| {
        let Some(prefix) = variable.strip_suffix("_SERVICE_HOST").filter(|it| *it != "KUBERNETES") else {
            return false;
        };
        container.flaw_of(variable).is_some()
            && container.declared_variables().iter().all(|own| own.name != *variable)
            && facts.all(Kind::Service, namespace).all(|service| variable_prefix(service) != prefix)
    };
    let settings = Some(settings(container)).filter(|_| facts.has_whole_list(Kind::Service, namespace))?;
    let words = |text| str::split(text, |letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let (place, variable) = settings.iter().find_map(|(place, text)| Some((place, words(text).find(is_gone)?)))?;
    let name = variable.trim_end_matches("_SERVICE_HOST").to_lowercase().replace('_', "-");
    let summary = format!("Service {name} has been deleted since it started, and it still dials {address}");
    let finding = Finding::new(Cause::BrokenReference, summary).with_evidence(format!("{place} names {variable}"));
    Some(
        finding.fix("create the Service again, then restart the pod to give it the new address").weight(Weight::Likely),
    )
}

fn to_address(symptom: &Symptom, peer: &Peer, address: IpAddr) -> Option<Finding> {
    let (container, pod) = (symptom.container, symptom.container.pod);
    if address.is_loopback() || pod.has_address(address) {
        return to_own_pod(symptom, peer, SocketAddr::new(address, peer.port?));
    }
    if let Some(service) = service_at(pod, address) {
        return to_service(container, peer, service);
    }
    if let Some(server) = pod_at(pod, address) {
        let port = peer.port?;
        let elsewhere = || match listeners::mismatch(
            server.listeners().filter(|_| server.is_ready())?,
            SocketProtocol::Tcp,
            SocketAddr::new(address, port),
        )? {
            Mismatch::NoSuchPort(others) => Some(listeners::describe(&others)),
            Mismatch::Loopback(socket) | Mismatch::OtherAddress(socket) => {
                Some(listeners::describe(&[socket]) + " only")
            }
        };
        let summary = |found| format!("it dials port {port} of pod {}, where {found}", server.object.name());
        return network_policy::denial(pod, server, port)
            .or_else(|| Some(wrong(container, summary(elsewhere()?), port, "correct the port")));
    }
    // Otherwise it may be a pod's or a Service's that the user may not read, and that the policy allows.
    let is_outside = pod.facts.searched_addresses.contains(&address);
    if let Some(denial) = network_policy::egress_denial(pod, address, peer.port).filter(|_| is_outside) {
        return Some(denial);
    }
    if let Some(finding) = old_service_address(container, peer, address).or_else(|| deleted_service(container, address))
    {
        return Some(finding);
    }
    let whose = if is_outside { "no pod or Service has" } else { "may be outside the cluster" };
    let fix = format!(
        "if the address is right, test the path: nodescope reach {} {peer}; otherwise correct it",
        pod.command_arguments()
    );
    let finding = wrong(container, format!("it cannot connect to {peer}, an address that {whose}"), address, &fix);
    Some(Finding { cause: Cause::NetworkFailures, ..finding }.weight(Weight::Likely))
}

fn unresolved(symptom: &Symptom, name: &str, line: &str) -> Option<Finding> {
    let (container, pod, first) = (symptom.container, symptom.container.pod, name.split('.').next()?);
    let policy = match &*pod.spec.dns_policy {
        "Default" => Some("its dnsPolicy is Default, which is the node's resolver"),
        "None" => Some("its dnsPolicy is None, so only its own dnsConfig counts"),
        "ClusterFirst" if pod.spec.host_network => {
            Some("with hostNetwork it gets the node's resolver, unless its dnsPolicy is ClusterFirstWithHostNet")
        }
        _ => None,
    };
    if let Some(service) = service_named(pod, name) {
        let is_headless = service.as_service()?.is_headless();
        let not_headless = (!is_headless && service.name() != first)
            .then(|| format!("{} is not headless, so its pods have no names", service.kind_and_name()));
        let unset = pod.event(&["MissingClusterDNS"]).map(|_| "the kubelet has no cluster DNS configured".into());
        let why = not_headless.or(policy.map(String::from)).or_else(|| network_policy::blocks_dns(pod)).or(unset);
        // Such a Service has no record while it has no ready pod.
        if is_headless && selection::ready_pods(pod.facts, service).is_empty() {
            return None;
        }
        let summary = format!(
            "{name} does not resolve, though {} exists{}",
            service.kind_and_name(),
            why.map(|why| format!(": {why}")).unwrap_or_default()
        );
        return Some(
            Finding::new(Cause::Dns, summary)
                .fix(format!("test the lookup: nodescope reach {} {name}", pod.command_arguments())),
        );
    }
    let namespace = pod.object.namespace();
    let test = format!("test the lookup: nodescope reach {} {name}", pod.command_arguments());
    if contains_any(
        line,
        &["timeout", "timed out", "misbehaving", "servfail", "temporary failure", "eai_again", "refused"],
    ) {
        let why = policy.map(String::from).or_else(|| network_policy::blocks_dns(pod)).map(|why| format!(": {why}"));
        let summary = format!("DNS gives it no answer for {name}{}", why.unwrap_or_default());
        return Some(Finding::new(Cause::Dns, summary).fix(test).weight(Weight::Likely));
    }
    let is_in_cluster = !name.contains('.') || name.contains(".svc");
    let elsewhere = pod.facts.all(Kind::Service, "").find(|service| service.name() == first);
    let near = near_misses(first, pod.facts.all(Kind::Service, namespace).map(Object::name));
    let why = match elsewhere {
        Some(service) if is_in_cluster || name.split('.').count() == 2 => {
            format!("Service {first} is in namespace {}", service.namespace())
        }
        _ if is_in_cluster && !near.is_empty() => {
            format!("there is no such Service, but there is {}", short_list(near))
        }
        _ if is_in_cluster && pod.facts.has_whole_list(Kind::Service, namespace) => "there is no such Service".into(),
        // It may only pass on a name that one of its users gave it.
        _ if symptom.phase == Phase::Ready && setting_with(container, name).is_none() => return None,
        _ => {
            let finding = wrong(
                container,
                format!("the name {name} does not resolve"),
                name,
                &format!("{test}; if the name is wrong, correct it"),
            );
            return Some(finding.with_evidence_from(policy).weight(Weight::Likely));
        }
    };
    Some(wrong(container, format!("the name {name} does not resolve: {why}"), name, "correct the name"))
}

pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let has_neighbours = symptom.container.pod.containers().filter(|it| it.role != Role::Init).count() > 1;
    let is_silent = symptom.phase == Phase::Ready && symptom.lines.is_empty();
    // Otherwise the connects may be those of another container, or of no consequence.
    let is_relevant = |peer: &Peer| match symptom.phase {
        _ if peer.is_of_container => true,
        Phase::Ended => suspects::may_be_about_a_dependency(symptom),
        _ => !(is_silent && has_neighbours),
    };
    let judge = |peer: Peer| {
        let finding = match peer.host {
            Host::Address(address) if is_silent && address.is_loopback() => None,
            Host::Address(address) => to_address(symptom, &peer, address),
            Host::Name(name) => unresolved(symptom, name, &peer.evidence),
        };
        // A ready container that says nothing of it may not need that peer.
        let finding = finding.filter(|finding| !is_silent || finding.cause != Cause::NetworkFailures)?;
        let weight = if has_neighbours && !peer.is_of_container { Weight::Likely } else { finding.weight };
        let evidence = [peer.evidence].into_iter().chain(finding.evidence.clone()).collect();
        Some(Finding { evidence, weight, ..finding }.with_evidence_from(symptom.error_line().map(log_line::quote)))
    };
    let peers = peers::of(symptom).into_iter().filter(|peer| peer.is_unreachable && !symptom.tolerates_failures());
    peers.filter(is_relevant).filter_map(judge).min_by_key(|finding| finding.weight)
}
