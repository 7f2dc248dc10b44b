//! A queue that keeps growing, by the figures in its own log, and who should be emptying it.

use super::{clues, services, settings};
use crate::{
    cause::Cause,
    facts::{Container, Pod},
    finding::{Clue, Finding, Lead},
    object::Kind,
    rules::{log_line, selection},
    text::short_list,
};

const MIN_REPORTS: usize = 4;
/// What sets the pace of a consumer.
const PACE: [&str; 6] = ["interval", "delay", "sleep", "batch", "concurrency", "prefetch"];

/// The first and the last figure, and the last line, if they rise in most steps and never fall.
pub fn growth(container: Container<'_>) -> Option<(u64, u64, &str)> {
    let reports = Vec::from_iter(container.log().iter().filter_map(|line| Some((clues::backlog(line)?, line))));
    let rises = reports.windows(2).filter(|pair| pair[1].0 > pair[0].0).count();
    let ((first, _), (last, line)) = reports.first().zip(reports.last())?;
    (reports.is_sorted_by_key(|(figure, _)| *figure) && rises + 1 >= MIN_REPORTS.max(reports.len() / 2))
        .then_some((*first, *last, line))
}

/// The pods that are configured to call one of its Services.
fn clients(pod: Pod<'_>) -> Vec<Pod<'_>> {
    let namespace = pod.object.namespace();
    let own = Vec::from_iter(pod.facts.all(Kind::Service, namespace).filter(|it| selection::selects(it, pod.object)));
    let others = pod.facts.all(Kind::Pod, namespace).filter(|it| it.uid() != pod.object.uid());
    let others = others.map(|other| Pod::new(pod.facts, other));
    others.filter(|other| own.iter().any(|service| services::is_client_of(*other, service))).collect()
}

pub fn as_lead(container: Container) -> Option<Finding> {
    let (first, last, line) = growth(container)?;
    let clients = clients(container.pod);
    let pace = |pod: &Pod| {
        let found = Vec::from_iter(pod.containers().flat_map(|it| settings::about(it, &PACE)));
        let workload = pod.facts.workload_of(pod.object).kind_and_name();
        (!found.is_empty()).then(|| format!("for its client {workload}, {}", found.join(" and ")))
    };
    let mut paces = Vec::from_iter(clients.iter().filter_map(pace));
    paces.dedup();
    let names = Vec::from_iter(clients.iter().map(|pod| pod.object.name()));
    let summary = format!(
        "work comes to {container} faster than its consumers take it: its backlog has grown from {first} to {last}{}",
        String::from_iter(paces.iter().take(2).map(|pace| format!("; {pace}")))
    );
    let finding = Finding::new(Cause::Backlog, summary)
        .with_evidence(log_line::quote(line))
        .with_evidence_from((!names.is_empty()).then(|| format!("its clients: {}", short_list(names))))
        .fix("make its consumers faster, or run more of them");
    let suspect = |finding: Finding, client: &Pod| {
        finding.suspecting(
            client.object,
            Clue::Named,
            format!("probably, since pod {} is a client of it", client.object.name()),
        )
    };
    Some(clients.iter().fold(finding, suspect).into_lead(Lead::Backlog))
}
