//! HTTP and gRPC probes that get through, and get the wrong answer.

use nodescope_proto::{probe::ProbeKind, units::count};

use super::probe::Probe;
use crate::{
    cause::Cause,
    facts::{Container, Pod},
    finding::{Finding, Weight},
    text::{between, contains_any},
    time::unix_seconds,
};

impl Probe<'_> {
    fn body(&self) -> &str {
        self.replay.map_or("", |replay| &replay.body)
    }

    fn is_plain_http(&self) -> bool {
        self.spec.http_get.as_ref().is_some_and(|get| get.scheme.as_deref() != Some("HTTPS"))
    }
}

pub fn redirect(probe: &Probe) -> Option<Finding> {
    let reason = match between(probe.message(), "Get \"", "\"") {
        _ if probe.message().contains("stopped after 10 redirects") => "in a loop".into(),
        Some(url) if probe.is_plain_http() && url.starts_with("https://") => format!("to {url}, which fails"),
        _ => return None,
    };
    let finding = Finding::new(Cause::ProbeRedirect, format!("{probe} is redirected {reason}"));
    Some(finding.fix("exempt the probe's path from the redirect, or probe the HTTPS port with scheme HTTPS"))
}

pub fn scheme(probe: &Probe) -> Option<Finding> {
    probe.spec.http_get.as_ref()?;
    let answer = format!("{} {}", probe.message(), probe.body());
    let says = |phrases: &[&str]| contains_any(&answer, phrases);
    let wants_tls =
        says(&["response \"\\x15\\x03", "sent to https port", "to an https server", "requires tls", "ssl-enabled"])
            || probe.http_status() == Some(400) && matches!(probe.port(), Some(443 | 8443));
    let wants_certificate = says(&[
        "certificate required",
        "certificaterequired",
        "bad certificate",
        "badcertificate",
        "no required ssl certificate",
    ]);
    let (reason, fix) = if says(&["http response to https", "not look like a tls handshake"]) {
        ("speaks HTTPS to a port that serves plain HTTP", "set its scheme to HTTP")
    } else if wants_certificate {
        ("has no client certificate, and the server demands one", "serve health checks on a port without mutual TLS")
    } else if wants_tls && probe.is_plain_http() {
        ("speaks plain HTTP to a port that serves TLS", "set its scheme to HTTPS")
    } else {
        return None;
    };
    Some(Finding::new(Cause::ProbeScheme, format!("{probe} {reason}")).fix(fix))
}

pub fn grpc(probe: &Probe) -> Option<Finding> {
    let service = &probe.spec.grpc.as_ref()?.service;
    let message = probe.message();
    let mut listeners = probe.container.pod.listeners().into_iter().flatten();
    let is_open = listeners.any(|socket| socket.local_port == probe.port().map(Into::into));
    let (reason, fix) = if message.contains("does not implement") {
        ("finds no gRPC health service".into(), "register grpc.health.v1.Health in the server")
    } else if message.contains("NotFound") {
        (
            format!("asks for the gRPC service {service:?}, which the server does not know"),
            "correct or remove `service`",
        )
    } else if message.contains("failed to connect") && is_open {
        (
            "gets no plaintext gRPC from a port that is open".into(),
            "the kubelet uses no TLS: serve health checks on a plaintext gRPC port",
        )
    } else {
        return None;
    };
    Some(Finding::new(Cause::ProbeGrpc, format!("{probe} {reason}")).fix(fix))
}

pub fn host_header(probe: &Probe) -> Option<Finding> {
    let status = probe.http_status().filter(|status| (400..500).contains(status))?;
    let mut headers = probe.spec.http_get.iter().flat_map(|get| &get.http_headers);
    let is_set = headers.any(|header| header.name.eq_ignore_ascii_case("host"));
    let is_blamed = contains_any(
        probe.body(),
        &["host header", "allowed_hosts", "invalid host", "blocked host", "unknown host", "disallowedhost"],
    );
    (!is_set && (is_blamed || matches!(status, 400 | 421))).then(|| {
        let sure = if is_blamed { "" } else { "most likely " };
        Finding::new(
            Cause::ProbeHostHeader,
            format!("{probe} gets HTTP status {status}, {sure}as its Host header is the pod's address"),
        )
        .fix("add a Host header that the application accepts to httpHeaders")
        .weight(if is_blamed { Weight::Certain } else { Weight::Likely })
    })
}

pub fn path(probe: &Probe) -> Option<Finding> {
    // A path that it has served is the right one.
    let status = probe.http_status().filter(|_| probe.container.unready_since().is_none())?;
    let path = probe.spec.http_get.as_ref().and_then(|get| get.path.as_deref()).unwrap_or("/");
    let (reason, fix) = match status {
        404 | 405 => ("which the application does not serve", "correct the probe's path"),
        401 | 403 => ("which needs authentication", "exempt that path from authentication, or probe another"),
        _ => return None,
    };
    Some(Finding::new(Cause::ProbePath, format!("{probe} gets HTTP status {status} for {path}, {reason}")).fix(fix))
}

/// How many other pods of the same controller had this container end at about the same time.
fn replicas_ended_together(probe: &Probe) -> usize {
    let finished_at = |container: Container| unix_seconds(container.last_termination()?.finished_at);
    let Some(own_end) = finished_at(probe.container) else { return 0 };
    let pod = probe.container.pod;
    let siblings = pod.facts.controller(pod.object).into_iter().flat_map(|owner| pod.facts.owned_by(owner));
    let others = siblings.filter(|other| other.uid() != pod.object.uid());
    let containers = others.flat_map(|other| Pod::new(pod.facts, other).containers());
    let ends = containers.filter(|other| other.name == probe.container.name).filter_map(finished_at);
    ends.filter(|end| (own_end - end).abs() <= 2 * probe.period()).count()
}

pub fn dependency(probe: &Probe) -> Option<Finding> {
    let status =
        probe.http_status().filter(|status| *status >= 500 && probe.has_killed && probe.kind == ProbeKind::Liveness)?;
    let readiness = probe.container.probe(ProbeKind::Readiness);
    let is_copy = readiness.is_some_and(|readiness| readiness.http_get == probe.spec.http_get);
    let others = replicas_ended_together(probe);
    (is_copy || others > 0).then(|| {
        Finding::new(
            Cause::LivenessDependency,
            format!("{probe} gets HTTP status {status}, and seems to check more than a restart can fix"),
        )
        .with_evidence_from(is_copy.then_some("it is the same check as the readiness probe"))
        .with_evidence_from(
            (others > 0).then(|| format!("{} restarted at the same time", count(others, "other replica"))),
        )
        .fix("find the dependency that fails, and let the liveness probe check only the process itself")
        .weight(Weight::Likely)
    })
}
