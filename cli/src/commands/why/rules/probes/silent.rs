//! Probes that pass, and prove nothing.

use nodescope_proto::v1::ProbeOutcome;
use serde_json::Value;

use super::{Probe, Rule, exec, network};
use crate::commands::why::{
    facts::MINUTE,
    finding::{Finding, Weight, cause},
    rules::{log_line, pod},
};

const RULES: [Rule; 6] = [the_node, redirected_away, stray_operator, the_proxy, trouble_in_body, only_tcp];

pub fn judge(probe: &Probe) -> Option<Finding> {
    let finding = RULES.iter().find_map(|rule| rule(probe)).filter(|_| probe.container.is_ready())?;
    let summary = format!("the {} probe of {} {}", probe.kind, probe.container, finding.summary);
    Some(Finding { summary, ..finding }.because(format!("the probe: {}", probe.action())).weight(Weight::Aside))
}

fn the_node(probe: &Probe) -> Option<Finding> {
    probe.dials_the_node().then(|| {
        cause("probe-host", format!("checks the node and not the pod, since its host is {}", probe.host()))
            .fix("remove `host`, so that it dials the pod's address")
    })
}

fn redirected_away(probe: &Probe) -> Option<Finding> {
    let mut warnings = probe.container.events("ProbeWarning").filter(|event| event.age < 11 * MINUTE);
    let event = warnings.find(|event| event.message.to_lowercase().starts_with(&probe.kind.to_string()))?;
    let finding = cause("probe-redirect", "always passes: it is redirected to another host, which counts as success");
    Some(finding.because(log_line::cut(&event.to_string())).fix("probe a path that answers by itself, with no login"))
}

fn stray_operator(probe: &Probe) -> Option<Finding> {
    let summary = format!("runs with no shell, so `{}` and what follows are only arguments", probe.stray_operator()?);
    Some(cause("probe-no-shell", summary).fix(exec::USE_A_SHELL))
}

fn the_proxy(probe: &Probe) -> Option<Finding> {
    (probe.spec["tcpSocket"].is_object() && probe.is_intercepted()).then(|| {
        cause("probe-mesh", "always passes: Istio's proxy accepts every connection").fix(network::REWRITE_PROBES)
    })
}

fn trouble_in_body(probe: &Probe) -> Option<Finding> {
    let body = probe
        .replay
        .filter(|replay| replay.outcome == ProbeOutcome::Success && probe.spec["httpGet"].is_object())?
        .body
        .trim();
    let is_bad = |word: &str| {
        ["down", "unhealthy", "fail", "failed", "error", "out_of_service"].contains(&&*word.to_lowercase())
    };
    let says_so = match serde_json::from_str::<Value>(body) {
        Ok(json) => json["status"].as_str().is_some_and(is_bad) || json["healthy"] == false || json["ok"] == false,
        Err(_) => body.split([':', ',', '-', '\n']).next().map(str::trim).is_some_and(is_bad),
    };
    says_so.then(|| {
        cause("probe-blind", "passes although the answer reports trouble: only the HTTP status counts")
            .because(format!("the body: {}", log_line::cut(body)))
            .fix("mend what the body reports, and make the application answer 503 then")
    })
}

fn only_tcp(probe: &Probe) -> Option<Finding> {
    (probe.spec["tcpSocket"].is_object() && pod::is_hung(probe.container)).then(|| {
        cause(
            "probe-blind",
            "passes although the process does not serve: the kernel completes a TCP handshake by itself",
        )
        .fix("use an httpGet or grpc probe")
    })
}
