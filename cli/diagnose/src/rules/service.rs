//! Services: from the selector to pods, and from the targetPort to a listener.

use std::net::{IpAddr, SocketAddr};

use nodescope_proto::{units::count, v1::SocketProtocol};

use super::{
    inside, listeners,
    listeners::Mismatch,
    pod, replicas,
    rollout::Rollout,
    selection::{pods, ready_pods, target_number},
    workload,
};
use crate::{
    cause::Cause,
    facts::{Event, Facts, Pod},
    finding::{Finding, Weight, group},
    object::{
        Endpoint, EndpointSliceFields, IpFamily, Kind, KindFields, Labels, Object, Protocol, ServicePort, ServiceSpec,
        ServiceStatus, ServiceType, labels_missing,
    },
    text::{key_values, short_list},
    time::{HOUR, MINUTE, Seconds, duration_text},
};

/// On an EndpointSlice, the label that names its Service.
const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Copy)]
struct Service<'a> {
    facts: &'a Facts,
    object: &'a Object,
    name: &'a str,
    spec: &'a ServiceSpec,
    status: &'a ServiceStatus,
}

impl<'a> Service<'a> {
    fn new(facts: &'a Facts, object: &'a Object) -> Option<Self> {
        let KindFields::Service(fields) = &object.fields else { return None };
        Some(Self { facts, object, name: object.name(), spec: &fields.spec, status: &fields.status })
    }

    /// `None` if they are not known, which is not to say that there are none.
    fn endpoints(&self) -> Option<Vec<&'a Endpoint>> {
        Some(self.slices()?.into_iter().flat_map(|slice| &slice.endpoints).collect())
    }

    fn slices(&self) -> Option<Vec<&'a EndpointSliceFields>> {
        if !self.facts.is_listed(Kind::EndpointSlice) {
            return None;
        }
        let mut slices = Vec::new();
        for slice in self.facts.all(Kind::EndpointSlice, self.object.namespace()) {
            if slice.label(SERVICE_NAME_LABEL) == Some(self.name) {
                let KindFields::EndpointSlice(fields) = &slice.fields else { return None };
                slices.push(fields);
            }
        }
        Some(slices)
    }

    fn latest_warning(&self) -> Option<&'a Event> {
        self.facts.events(self.object).into_iter().find(|event| event.is_warning)
    }

    fn age(&self) -> Seconds {
        self.facts.age(self.object.metadata.creation_timestamp)
    }
}

/// Whether the pod declares every port that this object, if it is a Service, sends to it.
pub fn declares_target_ports(pod: Pod, object: &Object) -> bool {
    let declares = |number: u16| pod.containers().any(|container| container.declared_ports().contains(&number.into()));
    Service::new(pod.facts, object)
        .is_none_or(|service| service.spec.ports.iter().all(|port| target_number(port, pod).is_none_or(declares)))
}

pub fn judge(facts: &Facts, object: &Object) -> Vec<Finding> {
    let Some(service) = Service::new(facts, object) else { return Vec::new() };
    let pods = pods(facts, object);
    let ready = ready_pods(facts, object);
    let none_is_ready = ready.is_empty() && pods.iter().all(|pod| pod.is_readable());
    let mut findings = pod::judge_all(facts, pods.iter().copied());
    match service.spec.pod_selector() {
        None => findings
            .extend(no_endpoints(service).or_else(|| wrong_endpoints(service)).or_else(|| dangling_alias(service))),
        Some(selector) if pods.is_empty() => findings.push(selects_nothing(service, selector)),
        Some(_) if none_is_ready && !service.spec.publish_not_ready_addresses => {
            let symptom = format!(
                "Service {} has no ready endpoints: it selects {}, and none is ready",
                service.name,
                count(pods.len(), "pod")
            );
            match findings.first_mut().filter(|first| first.is_fault()) {
                Some(first) => first.evidence.push(symptom),
                None => findings
                    .push(Finding::new(Cause::NoEndpoints, symptom).fix("repair its pods").weight(Weight::Symptom)),
            }
        }
        Some(_) => findings.extend(unpublished(service, &ready)),
    }
    replicas::compare(facts, &ready, &mut findings);
    let unserved = unserved_ports(facts, object, &ready);
    // It says the same, and less of it.
    findings.retain(|finding| finding.cause != Cause::NotServing || !unserved.iter().any(Finding::is_fault));
    findings.extend(unserved);
    findings.extend(local_only(service, &ready));
    findings.extend(no_address(service));
    findings.sort_by_key(|finding| finding.weight);
    findings
}

/// The ports of a Service at which these ready pods take no connection.
pub fn unserved_ports(facts: &Facts, object: &Object, ready: &[Pod]) -> Vec<Finding> {
    let Some(service) = Service::new(facts, object) else { return Vec::new() };
    let ports = &service.spec.ports;
    group(ready.iter().flat_map(|pod| ports.iter().filter_map(|port| target_port(service, port, *pod, ready))))
}

fn local_only(service: Service, ready: &[Pod]) -> Option<Finding> {
    let is_on_every_node =
        |pod: &Pod| pod.object.metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
    let nodes = std::collections::BTreeSet::from_iter(ready.iter().map(Pod::node));
    let summary = format!(
        "Service {} has internalTrafficPolicy Local, so only clients on {} reach it",
        service.name,
        short_list(&nodes)
    );
    (service.spec.internal_traffic_policy == "Local" && !ready.is_empty() && !ready.iter().any(is_on_every_node)).then(
        || {
            Finding::new(Cause::TrafficPolicy, summary)
                .with_evidence("its pods are not those of a DaemonSet")
                .fix("set that policy to Cluster, or run its pods on every node")
                .weight(Weight::Latent)
        },
    )
}

/// Endpoints that were written by hand, and that kube-proxy cannot match with the Service's ports.
fn wrong_endpoints(service: Service) -> Option<Finding> {
    let names = Vec::from_iter(service.slices()?.into_iter().flat_map(|slice| &slice.ports).map(|port| &*port.name));
    let port = service.spec.ports.iter().find(|port| !names.is_empty() && !names.contains(&&*port.name))?;
    let summary = format!(
        "port {} of Service {} is named {:?}, and no port of its EndpointSlices is",
        port.port, service.name, port.name
    );
    let finding = Finding::new(Cause::NoEndpoints, summary).with_evidence(format!("their names: {names:?}"));
    Some(finding.fix("give the EndpointSlice's port the same name"))
}

/// An ExternalName that means another Service of the cluster, which does not exist.
fn dangling_alias(service: Service) -> Option<Finding> {
    let (name, namespace) = service.spec.aliased_service()?;
    let summary = format!("Service {} is an alias of Service {namespace}/{name}, which does not exist", service.name);
    service.facts.lacks(Kind::Service, namespace, name).then(|| {
        Finding::new(Cause::BrokenReference, summary)
            .with_evidence(format!("its externalName is {}", service.spec.external_name))
            .fix("correct its externalName")
    })
}

/// For a Service with no selector.
fn no_endpoints(service: Service) -> Option<Finding> {
    let is_served = service.endpoints()?.iter().any(|endpoint| endpoint.conditions.ready != Some(false));
    let summary = format!("Service {} has no selector, and no EndpointSlice gives it a ready endpoint", service.name);
    (!is_served && service.spec.service_type != ServiceType::ExternalName).then(|| {
        Finding::new(Cause::NoEndpoints, summary)
            .with_evidence("without a selector, Kubernetes makes no endpoints")
            .fix("add a selector, or create an EndpointSlice with the label kubernetes.io/service-name")
    })
}

/// Ready pods that the EndpointSlice controller has had a minute to publish, and has not.
fn unpublished(service: Service, ready: &[Pod]) -> Option<Finding> {
    let mut conditions = ready.iter().filter_map(|pod| pod.object.condition("Ready"));
    let is_due =
        service.age() > MINUTE && conditions.any(|ready| service.facts.age(ready.last_transition_time) > MINUTE);
    (is_due && service.endpoints()?.is_empty()).then(|| {
        Finding::new(Cause::NoEndpoints, format!("Service {} selects ready pods, but has no endpoints", service.name))
            .with_evidence_from(service.latest_warning())
            .fix("check that its ipFamilies fit the pods' addresses, and that kube-controller-manager runs")
            .weight(Weight::Likely)
    })
}

fn selects_nothing(service: Service, selector: &Labels) -> Finding {
    let facts = service.facts;
    let namespace = service.object.namespace();
    let makes_such_pods = |object: &&Object| match &object.fields {
        KindFields::Workload(fields) => labels_missing(selector, &fields.spec.template.metadata.labels) == 0,
        _ => false,
    };
    let source = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet]
        .into_iter()
        .flat_map(|kind| facts.all(kind, namespace))
        .find(makes_such_pods);
    let finding = Finding::new(
        Cause::Selector,
        format!("the selector {} of Service {} matches no pod", key_values(selector), service.name),
    );
    if let Some(source) = source {
        let fix = match source.kind {
            Kind::DaemonSet => format!("let {} match some nodes", source.kind_and_name()),
            _ => format!(
                "if it is meant to run: kubectl -n {namespace} scale {}/{} --replicas 1",
                source.kind_name.to_lowercase(),
                source.name()
            ),
        };
        return match workload::judge(facts, source).into_iter().next() {
            Some(reason) if reason.is_fault() => reason.about(source).with_evidence(finding.summary),
            Some(idle) => {
                Finding::new(Cause::NoEndpoints, format!("Service {} has no pods: {}", service.name, idle.summary))
                    .with_evidence(format!("its selector {} fits that template", key_values(selector)))
                    .fix(fix)
            }
            None => finding.with_evidence(format!("{} would make such pods", source.identity())).fix(fix),
        };
    }
    // The nearest pod has most of the selector's labels, and then the most similar values for the others.
    let similarity_of = |pod: &Object| -> usize {
        selector.iter().map(|(name, value)| similarity(value, pod.label(name).unwrap_or_default())).sum()
    };
    let nearest = facts
        .all(Kind::Pod, namespace)
        .filter(|pod| !Pod::new(facts, pod).has_ended() && !inside::is_client_of(Pod::new(facts, pod), service.object))
        .max_by_key(|pod| (std::cmp::Reverse(labels_missing(selector, &pod.metadata.labels)), similarity_of(pod)))
        .filter(|pod| similarity_of(pod) > 1);
    let finding = match nearest {
        Some(pod) => finding.with_evidence(format!(
            "the nearest is pod {}, with {}",
            pod.name(),
            key_values(&pod.metadata.labels)
        )),
        None => finding.with_evidence(format!("no pod in namespace {namespace} has similar labels")),
    };
    // A near name alone may well be that of another program.
    let is_meant = |pod: &&Object| {
        let workload = facts.workload_of(pod).name();
        workload == service.name || labels_missing(selector, &pod.metadata.labels) < selector.len()
    };
    let correct = format!("correct the selector or the labels; see: kubectl -n {namespace} get pods --show-labels");
    match nearest.filter(is_meant) {
        Some(_) => finding.fix(correct),
        None => Finding { summary: format!("{}, and no workload would make one", finding.summary), ..finding }
            .fix(format!("deploy what is to serve it; if that runs already, {correct}")),
    }
}

/// The length of the beginning that two values share, or all of it if they differ only in the order of their letters.
fn similarity(one: &str, other: &str) -> usize {
    let [ours, theirs] = [one, other].map(|value| {
        let mut letters: Vec<_> = value.chars().collect();
        letters.sort_unstable();
        letters
    });
    if ours == theirs { ours.len() } else { one.chars().zip(other.chars()).take_while(|(a, b)| a == b).count() }
}

fn target_port(service: Service, port: &ServicePort, pod: Pod, ready: &[Pod]) -> Option<Finding> {
    let udp = if port.protocol == Protocol::Udp { "UDP " } else { "" };
    let sends = format!("Service {} sends {udp}port {} to targetPort {}", service.name, port.port, port.target());
    let Some(number) = target_number(port, pod) else {
        // A name may be meant for only some of the pods.
        if ready.iter().any(|other| target_number(port, *other).is_some()) {
            return None;
        }
        let ports = pod.containers().flat_map(|container| &container.spec.ports);
        let names = short_list(ports.filter_map(|port| port.name.as_deref()));
        let names = if names.is_empty() { "none" } else { &names };
        let finding = Finding::new(Cause::TargetPort, format!("{sends}, and no pod declares a port of that name"))
            .with_evidence(format!("the named ports of pod {}: {names}", pod.object.name()));
        return Some(finding.fix("declare the name in the container's ports, or use the number"));
    };
    let protocol = match port.protocol {
        Protocol::Sctp => return None,
        Protocol::Udp => SocketProtocol::Udp,
        Protocol::Tcp => SocketProtocol::Tcp,
    };
    let Some(sockets) = pod.listeners() else {
        let declared: Vec<_> = pod.containers().flat_map(|container| container.declared_ports()).collect();
        let is_doubtful = !declared.is_empty()
            && !declared.contains(&number.into())
            && ready.iter().all(|other| other.listeners().is_none());
        return is_doubtful
            .then(|| Finding::note(format!("{sends}, but its pods declare only port {}", short_list(declared))));
    };
    let is_v6 = service.spec.ip_families.first() == Some(&IpFamily::IPv6);
    let mut addresses = pod.status.pod_ips.iter().filter_map(|address| address.ip.parse::<IpAddr>().ok());
    let dialled = SocketAddr::new(addresses.find(|ip| ip.is_ipv6() == is_v6)?, number);
    let (found, fix) = match listeners::mismatch(sockets, protocol, dialled)? {
        // Its clients dial the pods themselves, so its port is often only a placeholder.
        Mismatch::NoSuchPort(others) if service.spec.is_headless() => {
            let found = listeners::describe(&others);
            return Some(Finding::note(format!(
                "the headless Service {} names port {number}, but {found}",
                service.name
            )));
        }
        Mismatch::NoSuchPort(_) if sockets.iter().any(|socket| socket.local_port() == u32::from(number)) => (
            format!("its pods listen there only for {}", if protocol == SocketProtocol::Udp { "TCP" } else { "UDP" }),
            "correct the protocol of the Service's port",
        ),
        Mismatch::NoSuchPort(others) => {
            let others = if others.is_empty() { Vec::from_iter(sockets) } else { others };
            let fix = match others.is_empty() {
                true => "find out why its server does not run, and add a readiness probe",
                false if pod.containers().any(|it| it.declared_ports().contains(&number.into())) => {
                    "the pod declares that port too, so check its command and settings; if they are right, change targetPort"
                }
                false => "set targetPort to what the application listens on",
            };
            (format!("nothing listens there: {}", listeners::describe(&others)), fix)
        }
        Mismatch::Loopback(socket) | Mismatch::OtherAddress(socket) => {
            (listeners::describe(&[socket]) + " only", "make the application listen on 0.0.0.0 or ::")
        }
    };
    // A new targetPort would break the endpoints that work.
    let serves = |other: &&Pod| {
        other.listeners().is_some_and(|all| {
            all.iter().any(|it| it.local_port() == u32::from(number) && !it.local_address().starts_with("127."))
        })
    };
    if let Some(good) = ready.iter().filter(|other| other.object.uid() != pod.object.uid()).find(serves) {
        let [own, other] = [pod, *good].map(|pod| service.facts.workload_of(pod.object));
        let (cause, whose, fix) = match own.uid() == other.uid() {
            true => (
                Cause::TargetPort,
                "some of its pods".into(),
                "repair or replace those pods; the others work with this targetPort",
            ),
            false => (
                Cause::Selector,
                format!(
                    "{}, which its selector {} matches too",
                    own.kind_and_name(),
                    key_values(&service.spec.selector)
                ),
                "narrow the selector, or change those pods' labels; the others work with this targetPort",
            ),
        };
        let finding = Finding::new(cause, format!("{sends}, but in {whose}, {found}")).with_evidence(format!(
            "pod {} gets a share of the traffic, and pod {} serves it",
            pod.object.name(),
            good.object.name()
        ));
        return Some(finding.with_evidence_from(replicas::differences(pod, *good)).fix(fix));
    }
    let finding = Finding::new(Cause::TargetPort, format!("{sends}, but {found}"))
        .with_evidence(format!("pod {} is ready, and gets this traffic at {dialled}", pod.object.name()));
    let rollout = Rollout::of(pod).filter(|it| service.facts.now - it.at < HOUR);
    let ago = |it: Rollout| format!("{} ago, {}", duration_text(service.facts.now - it.at), it.describe());
    Some(finding.with_evidence_from(rollout.map(ago)).fix(fix))
}

fn no_address(service: Service) -> Option<Finding> {
    let is_pending =
        service.spec.service_type == ServiceType::LoadBalancer && service.status.load_balancer.ingress.is_empty();
    let warning = service.latest_warning();
    let is_new = warning.is_none() && service.age() < 3 * MINUTE;
    (is_pending && service.spec.external_ips.is_empty()).then(|| {
        Finding::new(Cause::NoLoadBalancer, format!("the load balancer of Service {} has no address", service.name))
            .with_evidence(warning.map_or("no controller has reported a fault".into(), ToString::to_string))
            .fix("check that the cluster has a load balancer controller, and see its log")
            .weight(if is_new { Weight::Transient } else { Weight::Likely })
    })
}

#[test]
fn swapped_letters_are_alike() {
    assert_eq!(["wbe", "webs", "cart", ""].map(|label| similarity(label, "web")), [3, 3, 0, 0]);
}
