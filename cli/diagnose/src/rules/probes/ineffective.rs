//! Probes that pass, and prove nothing.

use nodescope_proto::v1::ProbeOutcome;

use super::{
    exec, network,
    probe::{Probe, RECENT_EVENT},
};
use crate::{
    cause::Cause,
    finding::{Finding, Weight},
    rules::{log_line, processes},
};

const RULES: [fn(&Probe) -> Option<Finding>; 6] =
    [checks_the_node, redirected_away, stray_operator, checks_the_proxy, trouble_in_body, only_tcp];

pub fn judge(probe: &Probe) -> Option<Finding> {
    let finding = RULES.iter().find_map(|rule| rule(probe)).filter(|_| probe.container.is_ready())?;
    let summary = format!("the {} probe of {} {}", probe.kind, probe.container, finding.summary);
    Some(Finding { summary, ..finding }.with_evidence(format!("the probe: {}", probe.action())).weight(Weight::Latent))
}

fn checks_the_node(probe: &Probe) -> Option<Finding> {
    probe.dials_the_node().then(|| {
        Finding::new(Cause::ProbeHost, format!("checks the node and not the pod, since its host is {}", probe.host()))
            .fix("remove `host`, so that it dials the pod's address")
    })
}

fn redirected_away(probe: &Probe) -> Option<Finding> {
    let mut warnings = probe.container.events("ProbeWarning").filter(|event| event.age < RECENT_EVENT);
    let event = warnings.find(|event| event.message.to_lowercase().starts_with(&probe.kind.to_string()))?;
    let finding =
        Finding::new(Cause::ProbeRedirect, "always passes: it is redirected to another host, which counts as success");
    Some(
        finding
            .with_evidence(log_line::cut(&event.to_string()))
            .fix("probe a path that answers by itself, with no login"),
    )
}

fn stray_operator(probe: &Probe) -> Option<Finding> {
    let summary = format!("runs with no shell, so `{}` and what follows are only arguments", probe.stray_operator()?);
    Some(Finding::new(Cause::ProbeNoShell, summary).fix(exec::USE_A_SHELL))
}

fn checks_the_proxy(probe: &Probe) -> Option<Finding> {
    (probe.spec.tcp_socket.is_some() && probe.is_intercepted()).then(|| {
        Finding::new(Cause::ProbeMesh, "always passes: Istio's proxy accepts every connection")
            .fix(network::REWRITE_PROBES)
    })
}

fn trouble_in_body(probe: &Probe) -> Option<Finding> {
    let body = probe
        .replay
        .filter(|replay| replay.outcome == ProbeOutcome::Success && probe.spec.http_get.is_some())?
        .body
        .trim();
    let is_bad = |word: &str| {
        ["down", "unhealthy", "fail", "failed", "error", "out_of_service"].contains(&&*word.to_lowercase())
    };
    // The body is the application's own, so it has no known type.
    let says_so = match serde_json::from_str::<serde_json::Value>(body) {
        Ok(json) => json["status"].as_str().is_some_and(is_bad) || json["healthy"] == false || json["ok"] == false,
        Err(_) => body.split([':', ',', '-', '\n']).next().map(str::trim).is_some_and(is_bad),
    };
    says_so.then(|| {
        Finding::new(Cause::ProbeBlind, "passes although the answer reports trouble: only the HTTP status counts")
            .with_evidence(format!("the body: {}", log_line::cut(body)))
            .fix("deal with what the body reports, and make the application answer 503 then")
    })
}

fn only_tcp(probe: &Probe) -> Option<Finding> {
    (probe.spec.tcp_socket.is_some() && processes::is_hung(probe.container)).then(|| {
        Finding::new(
            Cause::ProbeBlind,
            "passes although the process does not serve: the kernel completes a TCP handshake by itself",
        )
        .fix("use an httpGet or grpc probe")
    })
}
