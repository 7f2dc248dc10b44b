//! Probes that do not get through. Each summary goes on from "… is not ready because".

use std::net::{IpAddr, SocketAddr};

use nodescope_proto::{probe::ProbeKind, v1::SocketProtocol};

use super::probe::Probe;
use crate::{
    cause::Cause,
    finding::{Finding, Weight},
    object::Port,
    rules::{hung, listeners, listeners::Mismatch, log_line, processes},
    text::{contains_any, short_list},
    time::{SETTLING_TIME, duration_text},
};

/// Where Istio's agent answers the probes that it has rewritten.
const ISTIO_AGENT_PORT: u16 = 15020;

impl Probe<'_> {
    /// The pod's address that it dials.
    fn address(&self) -> Option<SocketAddr> {
        let ip: IpAddr = self.container.pod.status.pod_ip.as_ref()?.parse().ok()?;
        self.host().is_empty().then_some(SocketAddr::new(ip, self.port()?))
    }

    fn is_refused(&self) -> bool {
        // A gRPC probe waits for a closed port until it times out.
        contains_any(self.message(), &["connection refused", "failed to connect service"])
    }

    pub(super) fn dials_the_node(&self) -> bool {
        let is_loopback = self.host() == "localhost" || self.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        is_loopback && !self.container.pod.spec.host_network
    }

    /// Whether Istio's proxy takes the connection before the application sees it.
    pub(super) fn is_intercepted(&self) -> bool {
        let pod = self.container.pod;
        let excluded = &pod.object.metadata.annotations.istio_excluded_ports;
        let is_exempt =
            |port: u16| port == ISTIO_AGENT_PORT || excluded.split(',').any(|item| item.trim() == port.to_string());
        let has_proxy =
            self.container.name != "istio-proxy" && pod.containers().any(|other| other.name == "istio-proxy");
        has_proxy && self.port().is_some_and(|port| !is_exempt(port))
    }
}

pub fn port_name(probe: &Probe) -> Option<Finding> {
    let Some(Port::Name(name)) = probe.declared_port().filter(|_| probe.port().is_none()) else { return None };
    let other = probe.container.pod.containers().find(|container| container.port_named(name).is_some());
    let finding = Finding::new(
        Cause::ProbePortName,
        format!("{probe} names the port {name}, which this container does not declare"),
    );
    let finding = finding.with_evidence_from(
        other.map(|other| format!("{other} declares it, but a probe sees only its own container's ports")),
    );
    Some(finding.fix("give the port's number, or declare the name in this container's ports"))
}

pub fn wrong_host(probe: &Probe) -> Option<Finding> {
    let reason = match probe.host() {
        _ if probe.dials_the_node() => "which is the node and not the pod",
        host if !host.is_empty() && probe.message().contains("lookup ") => "which the node's DNS cannot resolve",
        _ => return None,
    };
    let finding = Finding::new(Cause::ProbeHost, format!("{probe} dials the host {}, {reason}", probe.host()));
    Some(finding.fix("remove `host`, so that it dials the pod's address; a Host header goes in httpHeaders"))
}

pub const REWRITE_PROBES: &str =
    "let Istio rewrite probes: set the annotation sidecar.istio.io/rewriteAppHTTPProbers to true";

pub fn mesh(probe: &Probe) -> Option<Finding> {
    (probe.is_intercepted() && contains_any(probe.message(), &["connection reset", "eof"])).then(|| {
        Finding::new(Cause::ProbeMesh, format!("{probe} reaches Istio's proxy, which wants mutual TLS"))
            .fix(REWRITE_PROBES)
    })
}

pub fn listener(probe: &Probe) -> Option<Finding> {
    let container = probe.container;
    let dialled = probe.address()?;
    // An answer proves that something listened, and the run after a kill may only be starting.
    if !container.is_running() || !probe.is_refused() && !probe.message().is_empty() {
        return None;
    }
    let but = |cause, found: String| Finding::new(cause, format!("{probe} dials {dialled}, but {found}"));
    Some(match listeners::mismatch(container.pod.listeners()?, SocketProtocol::Tcp, dialled)? {
        Mismatch::Loopback(socket) => but(Cause::ProbeLoopback, listeners::describe(&[socket]) + " only")
            .with_evidence("the kubelet dials from the node, and so cannot reach the pod's loopback")
            .fix("make the application listen on 0.0.0.0 or ::"),
        Mismatch::OtherAddress(socket) => but(Cause::ProbeIpFamily, listeners::describe(&[socket]) + " only")
            .with_evidence("the kubelet dials only the pod's first address")
            .fix("make the application listen on both IP families"),
        Mismatch::NoSuchPort(mut others) => {
            others.retain(|socket| container.owns(&socket.owner));
            if others.is_empty() {
                return (!probe.has_killed).then(|| not_listening(probe, dialled.port()));
            }
            // An application may open its ports one by one.
            let is_early = container.uptime() < SETTLING_TIME && container.restarts() == 0 && !probe.has_killed;
            but(Cause::ProbePort, listeners::describe(&others) + if is_early { " so far" } else { "" })
                .fix("point the probe at the port that the application listens on")
                .weight(if is_early { Weight::Symptom } else { Weight::Certain })
        }
    })
}

fn not_listening(probe: &Probe, port: u16) -> Finding {
    let container = probe.container;
    let said = log_line::explaining(container.log()).map(log_line::quote).or(log_line::latest(container.log()));
    Finding::new(Cause::NotListening, format!("{probe} dials port {port}, and nothing listens there"))
        .with_evidence(format!("it has run for {}", duration_text(container.uptime())))
        .with_evidence_from(listeners::pending_connection(container))
        .with_evidence_from(said)
        .fix(format!(
            "see what keeps it from serving: nodescope logs {} -c {}",
            container.pod.command_arguments(),
            container.name
        ))
        .weight(Weight::Symptom)
}

pub fn unreachable(probe: &Probe) -> Option<Finding> {
    let is_lost = contains_any(probe.message(), &["no route to host", "network is unreachable"]);
    let passes_inside = probe.failed_replay().is_some_and(|replay| replay.passes_inside);
    (is_lost || passes_inside && contains_any(probe.message(), &["dial tcp"])).then(|| {
        Finding::new(Cause::ProbeBlocked, format!("{probe} cannot get from the node to the pod"))
            .with_evidence_from(passes_inside.then_some("the same attempt passes from inside the pod"))
            .fix(format!(
                "check the network plugin and the firewall: nodescope net {}",
                probe.container.pod.command_arguments()
            ))
    })
}

pub fn timeout(probe: &Probe) -> Option<Finding> {
    let phrases = ["deadline exceeded", "timeout exceeded", "i/o timeout", "timed out", "did not complete"];
    if !contains_any(probe.message(), &phrases) || probe.is_refused() {
        return None;
    }
    let timeout = duration_text(probe.timeout());
    let limit = probe.container.cpu_limit();
    Some(match processes::throttling(probe.container) {
        Some(throttling) => Finding::new(
            Cause::CpuThrottled,
            format!("{probe} times out after {timeout} while its CPU limit throttles it"),
        )
        .with_evidence(throttling)
        .fix("raise or remove resources.limits.cpu, or raise the probe's timeoutSeconds"),
        None => Finding::new(Cause::ProbeTimeout, format!("{probe} gets no answer within its timeout of {timeout}"))
            .about_hung(hung::server(probe.container))
            .with_evidence_from(
                limit
                    .filter(|_| probe.container.pod.evidence().is_none())
                    .map(|limit| format!("its CPU limit of {limit} may be throttling it")),
            )
            .with_evidence_from(listeners::pending_connection(probe.container))
            .fix("raise timeoutSeconds, or make the check cheaper")
            .weight(Weight::Symptom),
    })
}

/// With no listeners to compare with, the declared ports are the next best thing.
pub fn undeclared_port(probe: &Probe) -> Option<Finding> {
    let port = probe.address()?.port();
    let declared = probe.container.declared_ports();
    let is_declared =
        probe.container.pod.containers().any(|container| container.declared_ports().contains(&port.into()));
    (probe.is_refused() && !declared.is_empty() && !is_declared && port != ISTIO_AGENT_PORT).then(|| {
        Finding::new(
            Cause::ProbePort,
            format!("{probe} is refused on port {port}, and the container declares port {}", short_list(declared)),
        )
        .fix("point the probe at the port that the application listens on")
        .weight(Weight::Likely)
    })
}

pub fn refused(probe: &Probe) -> Option<Finding> {
    let port = probe.port().filter(|_| probe.is_refused())?;
    if !probe.has_killed {
        let finding = Finding::new(Cause::ProbeRefused, format!("{probe} is refused on port {port}"));
        let fix = "check that the application has started, and listens on that port and not on loopback only";
        return Some(
            finding.with_evidence_from(log_line::latest(probe.container.log())).fix(fix).weight(Weight::Symptom),
        );
    }
    // Had it ever answered, it would have lasted longer than this.
    let grace = probe.grace_period();
    let never_answered = probe.container.last_run_duration().unwrap_or(probe.container.uptime())
        <= probe.time_allowed().saturating_add(grace) + probe.period() + 10;
    let fix = match probe.kind {
        ProbeKind::Startup => "if it is slow to start, raise the probe's failureThreshold",
        _ => "if it is slow to start, add a startupProbe",
    };
    never_answered.then(|| {
        Finding::new(
            Cause::SlowStart,
            format!(
                "{probe} allows it {} to start, and port {port} was not open by then",
                duration_text(probe.time_allowed())
            ),
        )
        .with_evidence_from(log_line::latest(probe.container.last_log().unwrap_or_default()))
        .fix(format!("{fix}; otherwise check that it listens on that port, and not on loopback only"))
        .weight(Weight::Likely)
    })
}
