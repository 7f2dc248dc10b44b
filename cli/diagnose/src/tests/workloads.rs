//! Workloads, Services and deletions.

use serde_json::{Value, json};

use super::{Case, ago, condition, object, probes::listening};
use crate::{Cause, Finding, Weight, finding::group, object::Kind};

fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"kind": kind, "name": name, "uid": format!("uid-{name}"), "controller": true, "blockOwnerDeletion": true}])
}

fn member(case: Case, name: &str, kind: &str) -> Value {
    case.with(json!({"metadata": {"name": name, "uid": name, "ownerReferences": owned_by(kind, "web")}})).object
}

fn replica_set(available: u8) -> Case {
    Case::of(object(
        "ReplicaSet",
        "web",
        json!({"spec": {"replicas": 1}, "status": {"replicas": available, "availableReplicas": available}}),
    ))
}

#[test]
fn refusals_to_create_pods() {
    for (message, words) in [
        (
            "Internal error occurred: failed calling webhook \"inject.example.com\": no endpoints",
            "inject.example.com fails closed, and does not answer",
        ),
        ("admission webhook \"policy.example.com\" denied the request: no latest", "policy.example.com denies"),
        ("pods \"a\" is forbidden: failed quota: small: must specify limits.cpu for: app", "must specify limits.cpu"),
        ("pods \"a\" is forbidden: maximum cpu usage per Container is 1, but limit is 2", "maximum cpu usage"),
    ] {
        replica_set(0).event("FailedCreate", message, 60).is("creation-refused", words);
        replica_set(1).event("FailedCreate", message, 60).has_no_fault();
    }
    replica_set(1).with(json!({"metadata": {"generation": 2}})).is("controller-idle", "has not seen");
}

#[test]
fn pods_are_grouped_by_cause_and_old_failures_are_left_out() {
    let crashing = |name, status| member(Case::pod().restarted(("Error", status), 1, 5), name, "ReplicaSet");
    let findings = replica_set(0).beside(crashing("a", 2)).beside(crashing("b", 1)).beside(crashing("c", 1)).findings();
    let groups: Vec<_> = findings.iter().map(|finding| (&*finding.summary, finding.objects.len())).collect();
    assert_eq!(groups, [("container app exits with status 1", 2), ("container app exits with status 2", 1)]);

    let evicted = |age| {
        let status = json!({"phase": "Failed", "reason": "Evicted", "conditions": [{"lastTransitionTime": ago(age)}]});
        member(Case::pod().with(json!({"status": status})), "a", "ReplicaSet")
    };
    replica_set(1).beside(evicted(60)).is("evicted", "was evicted");
    replica_set(1).beside(evicted(90_000)).has_no_fault();
}

#[test]
fn jobs_are_judged_by_how_they_ended() {
    let job = |name, reason| {
        Case::of(object("Job", "web", json!({"status": {"conditions": [condition(name, "True", reason, "")]}})))
    };
    let failed =
        member(Case::pod().restarted(("Error", 1), 1, 5).with(json!({"status": {"phase": "Failed"}})), "a", "Job");
    job("Complete", "").beside(failed).has_no_fault();
    job("Failed", "BackoffLimitExceeded").is("job-failed", "BackoffLimitExceeded");
    job("Failed", "DeadlineExceeded").is("deadline", "activeDeadlineSeconds");
    let cron = || Case::of(object("CronJob", "nightly", json!({})));
    let run = |job: Case, name, age| {
        job.with(json!({"metadata": {"name": name, "creationTimestamp": ago(age), "ownerReferences": owned_by("CronJob", "nightly")}})).object
    };
    cron().beside(run(job("Failed", ""), "old", 900)).beside(run(job("Complete", ""), "new", 60)).has_no_fault();
    cron()
        .beside(run(job("Complete", ""), "old", 900))
        .beside(run(job("Failed", ""), "new", 60))
        .is("job-failed", "Job new");
    let status = json!({"phase": "Pending", "conditions": null, "containerStatuses": null});
    let fields = json!({"metadata": {"creationTimestamp": ago(1)}, "spec": {"nodeName": null}, "status": status});
    let starting = member(Case::pod().with(fields), "a", "Job");
    assert_eq!(job("Suspended", "").beside(starting.clone()).findings()[0].weight, Weight::Transient);
    cron().beside(run(job("Suspended", ""), "web", 1)).beside(starting).has_no_fault();
    cron().event("TooManyMissedTimes", "too many missed start times", 60).is("schedule-missed", "too many missed");
}

#[test]
fn services_that_pods_do_not_explain() {
    let service = |spec| {
        let mut case =
            Case::of(object("Service", "web", json!({"spec": {"selector": null}}))).with(json!({"spec": spec}));
        case.facts.set_listed(Kind::EndpointSlice);
        case
    };
    service(json!({})).is("no-endpoints", "no selector");
    service(json!({"type": "ExternalName"})).has_no_fault();
    let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "endpoints": [{}]});
    service(json!({"type": "LoadBalancer"}))
        .beside(object("EndpointSlice", "a", slice))
        .is("no-load-balancer", "no address");
    let knative = json!({"apiVersion": "serving.knative.dev/v1", "status": {"conditions": [condition("Ready", "False", "RevisionMissing", "")]}});
    service(json!({})).with(knative).is("condition", "RevisionMissing");
}

#[test]
fn deletions_that_the_lab_cannot_hold_up() {
    let stale = "Discovery failed for some groups, 1 failing: unable to retrieve the complete list of server APIs: \
                 metrics.k8s.io/v1beta1: stale GroupVersion discovery: metrics.k8s.io/v1beta1";
    let status =
        json!({"conditions": [condition("NamespaceDeletionDiscoveryFailure", "True", "DiscoveryFailed", stale)]});
    let namespace =
        json!({"metadata": {"deletionTimestamp": ago(60)}, "spec": {"finalizers": ["kubernetes"]}, "status": status});
    Case::of(object("Namespace", "shop", namespace)).is("api-down", "metrics.k8s.io/v1beta1 does not answer");

    let waiting = |name, owner| {
        let metadata = json!({"deletionTimestamp": ago(60), "finalizers": ["foregroundDeletion"], "ownerReferences": owned_by("Secret", owner)});
        object("Secret", name, json!({"metadata": metadata}))
    };
    Case::of(waiting("a", "b")).beside(waiting("b", "a")).is("object-remains", "while Secret shop/a exists");
}

#[test]
fn a_service_is_not_blamed_for_a_scaled_down_workload_or_a_placeholder_port() {
    let labels = json!({"labels": {"app": "web"}});
    let service = |address| {
        let spec = json!({"selector": {"app": "web"}, "clusterIP": address, "ports": [{"port": 80, "targetPort": 80}]});
        Case::of(object("Service", "front", json!({"spec": spec})))
    };
    let idle = object("Deployment", "web", json!({"spec": {"replicas": 0, "template": {"metadata": labels}}}));
    service("10.0.0.1").beside(idle).is("no-endpoints", "Deployment web is scaled to zero");

    let pod = Case::pod().with(json!({"metadata": labels, "status": {"podIPs": [{"ip": "10.1.2.3"}]}})).object;
    let served = |address| service(address).beside(pod.clone()).seen(listening("0.0.0.0"));
    served("10.0.0.1").is("target-port", "nothing listens there");
    served("None").has_no_fault();
}

#[test]
fn a_pod_that_is_starting_does_not_hide_one_that_is_overdue() {
    let weights = [Weight::Transient, Weight::Symptom];
    let groups = group(weights.map(|weight| Finding::new(Cause::NotListening, "nothing listens there").weight(weight)));
    assert_eq!(groups.first().map(|first| first.weight), Some(Weight::Symptom));
}

#[test]
fn a_pod_that_began_late_gets_its_time_to_start() {
    let created = |age| json!({"metadata": {"creationTimestamp": ago(age), "managedFields": null}});
    let status = json!({"phase": "Pending", "conditions": null, "containerStatuses": null});
    let pod = Case::pod().with(created(5)).with(json!({"spec": {"nodeName": null}, "status": status}));
    let starting = member(pod, "a", "ReplicaSet");
    let worst = |age| replica_set(0).with(created(age)).beside(starting.clone()).findings()[0].weight;
    assert_eq!((worst(60), worst(600)), (Weight::Transient, Weight::Symptom));
}
