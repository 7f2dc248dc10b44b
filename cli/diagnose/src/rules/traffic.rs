//! What a short capture shows: the replica or the route that fails, and the pods' own calls that do.

use std::{cmp::Reverse, collections::BTreeMap};

use nodescope_proto::units::count;
use nodescope_traffic::{Item, Outlier, Protocol, Report, Trouble};

use super::replicas;
use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight, attribute},
    object::Object,
};

/// Fewer failures than this, or a smaller share of a route's requests, is within what healthy services have.
const LEAST_FAILURES: u64 = 3;
const LEAST_PERCENT: u64 = 5;
const MAX_ROUTES: usize = 3;

/// As `requests` names a pod.
fn name_of(pod: &Pod) -> String {
    format!("pod/{}/{}", pod.object.namespace(), pod.object.name())
}

/// The routes among these rows that fail, the worst first, each in words.
fn failing_routes<'a>(report: &Report, items: impl Iterator<Item = &'a Item>, are_own_calls: bool) -> Vec<String> {
    let mut routes = BTreeMap::<_, (u64, Item)>::new();
    for item in items {
        let empty = || Item { count: 0, statuses: BTreeMap::new(), search_misses: None, ..item.clone() };
        let key = (are_own_calls.then_some(&item.server), item.port, item.protocol, &item.route);
        let (failed, sum) = routes.entry(key).or_insert_with(|| (0, empty()));
        // A caller that is always turned down has a wrong name or a wrong password, and here the pods are the callers.
        let is_always_refused = are_own_calls && item.failed == item.count && item.unanswered == 0;
        *failed += if is_always_refused { item.failed } else { report.sure_server_errors(item) };
        sum.count += item.count;
        item.statuses.iter().for_each(|(status, count)| *sum.statuses.entry(status.clone()).or_default() += count);
    }
    let is_failing =
        |(failed, sum): &(u64, Item)| *failed >= LEAST_FAILURES && failed * 100 >= sum.count * LEAST_PERCENT;
    let mut failing = Vec::from_iter(routes.into_values().filter(is_failing));
    failing.sort_by_key(|(failed, _)| Reverse(*failed));
    let words = |(failed, sum): (u64, Item)| {
        let to = if are_own_calls { format!("{}:{}", sum.server, sum.port) } else { format!("port {}", sum.port) };
        let what = match sum.protocol {
            Protocol::Tcp => format!("connects to {to}"),
            protocol => format!("{protocol} requests to {to} for {}", sum.route),
        };
        format!("{failed} of {} {what} fail ({})", sum.count, sum.statuses_in_words())
    };
    failing.into_iter().take(MAX_ROUTES).map(words).collect()
}

fn bad_replica(report: &Report, outlier: &Outlier, bad: Pod, pods: &[Pod]) -> Finding {
    let stands_out = |pod: &&Pod| report.outliers.iter().any(|outlier| outlier.endpoint == name_of(pod));
    let good = pods.iter().find(|pod| !stands_out(pod));
    let served = report.items.iter().filter(|item| item.endpoint.as_ref() == Some(&outlier.endpoint));
    let verb = if matches!(outlier.trouble, Trouble::Fails { .. }) { "fails" } else { "delays" };
    Finding::new(
        Cause::BadReplica,
        format!("pod {} is ready and {verb} {}, unlike the others", bad.object.name(), outlier.route),
    )
    .with_evidence(outlier)
    .with_evidence_from(failing_routes(report, served, false))
    .with_evidence_from(good.into_iter().flat_map(|good| replicas::differences(bad, *good)))
    .fix(format!("see what it does differently: nodescope requests {} --each", bad.command_arguments()))
    .weight(Weight::Likely)
}

/// Adds a finding, or makes it evidence for the one that `explains` it.
fn merge(findings: &mut Vec<Finding>, new: Vec<Finding>, explains: impl Fn(&Finding, &Finding) -> bool) {
    for finding in new {
        match findings.iter_mut().find(|known| known.weight < Weight::Symptom && explains(known, &finding)) {
            Some(known) => known.absorb(finding),
            None => findings.insert(findings.partition_point(|known| known.weight <= finding.weight), finding),
        }
    }
}

/// `pods` are the target's.
pub fn add_sampled(facts: &Facts, target: &Object, pods: &[&Object], findings: &mut Vec<Finding>) {
    let Some(report) = &facts.traffic else { return };
    // A pod that is not ready fails its probes, and other rules say why.
    let pods = Vec::from_iter(pods.iter().map(|pod| Pod::new(facts, pod)).filter(Pod::is_ready));
    let pod_at = |endpoint: &str| pods.iter().find(|pod| name_of(pod) == endpoint);
    let is_served = |item: &&Item| item.endpoint.as_deref().and_then(pod_at).is_some();
    let mut has_outlier = false;
    for (outlier, bad) in report.outliers.iter().filter_map(|outlier| Some((outlier, pod_at(&outlier.endpoint)?))) {
        has_outlier = true;
        let found = attribute(vec![bad_replica(report, outlier, *bad, &pods)], facts, bad.object);
        merge(findings, found, |known, new| known.objects == new.objects);
    }

    let is_outlier = |item: &Item| {
        let fails_there =
            |it: &Outlier| item.endpoint.as_ref() == Some(&it.endpoint) && matches!(it.trouble, Trouble::Fails { .. });
        report.outliers.iter().any(fails_there)
    };
    let served = failing_routes(report, report.items.iter().filter(|item| is_served(item) && !is_outlier(item)), false);
    // Every packet was captured in one of the pods, so a client that is no pod of theirs is a caller.
    let own_names = Vec::from_iter(
        pods.iter().map(|pod| format!("/{}/{}", pod.object.namespace(), facts.workload_of(pod.object).name())),
    );
    let is_own_call = |item: &&Item| !is_served(item) && own_names.iter().any(|name| item.client.ends_with(name));
    let called = failing_routes(report, report.items.iter().filter(is_own_call), true);
    let called = Vec::from_iter(called.into_iter().map(|route| format!("of its own calls, {route}")));
    if let [first, others @ ..] = &[served, called].concat()[..] {
        let arguments = format!("-n {} {}/{}", target.namespace(), target.kind_name.to_lowercase(), target.name());
        let finding = Finding::new(Cause::FailingRequests, first)
            .with_evidence_from(others)
            .with_evidence(format!("in a capture of {:.0} s", report.duration_seconds))
            .fix(format!("watch them: nodescope requests {arguments} --each --failed"))
            .weight(Weight::Symptom);
        merge(findings, attribute(vec![finding], facts, target), |known, _| {
            !has_outlier || known.cause != Cause::BadReplica
        });
    }

    let requests =
        report.items.iter().filter(|item| is_served(item) && !matches!(item.protocol, Protocol::Tcp | Protocol::Tls));
    let requests = count(requests.map(|item| item.count).sum::<u64>(), "request");
    findings
        .push(Finding::note(format!("a capture of {:.0} s had {requests} to its ready pods", report.duration_seconds)));
    findings.extend(report.caveats().into_iter().map(|caveat| Finding::note(format!("in that capture: {caveat}"))));
}
