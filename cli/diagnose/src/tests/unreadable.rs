//! Objects whose fields have unexpected types, or are newer than the oldest supported Kubernetes.

use serde_json::{Value, json};

use super::{Case, ago, object};
use crate::{Cause, Diagnosis, object::Kind};

fn malformed_pod() -> Case {
    Case::pod().status(json!({"restartCount": "many"}))
}

#[track_caller]
fn assert_is_not_judged(diagnosis: Diagnosis) {
    let causes: Vec<_> = diagnosis.findings.iter().map(|finding| finding.cause).collect();
    assert_eq!((diagnosis.healthy, causes), (false, vec![Cause::Unknown]));
    assert!(diagnosis.findings[0].summary.contains("Pod shop/cart cannot be judged"));
    assert!(diagnosis.missing[0].message.starts_with("cannot parse Pod shop/cart: invalid type"));
}

#[test]
fn an_object_that_cannot_be_parsed_is_missing_evidence_and_not_healthy() {
    assert_is_not_judged(malformed_pod().diagnosis(false));
    assert_is_not_judged(malformed_pod().diagnosis(true));
    assert_is_not_judged(Case::pod().with(json!({"metadata": {"labels": 1}})).diagnosis(false));
}

#[test]
fn nor_is_its_workload_or_its_service() {
    let pod =
        malformed_pod().with(json!({"metadata": {"labels": {"app": "web"}, "ownerReferences": [{"uid": "uid-web"}]}}));
    let set = object("ReplicaSet", "web", json!({"status": {"replicas": 1, "availableReplicas": 1}}));
    assert_is_not_judged(Case::of(set).beside(pod.object.clone()).diagnosis(false));
    let service = object("Service", "web", json!({"spec": {"selector": {"app": "web"}}}));
    assert_is_not_judged(Case::of(service).beside(pod.object).diagnosis(false));
}

#[test]
fn unreadable_evidence_is_shown_and_proves_nothing() {
    let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "endpoints": "none"});
    let mut case = Case::of(object("Service", "web", json!({"spec": {"selector": null}})))
        .beside(object("EndpointSlice", "a", slice))
        .beside(object("Event", "b", json!({"count": []})));
    case.facts.set_listed(Kind::EndpointSlice);
    let diagnosis = case.diagnosis(false);
    assert!(diagnosis.findings.is_empty());
    assert_eq!(diagnosis.missing[0].evidence, "EndpointSlice shop/a, Event shop/b");
}

#[test]
fn a_custom_kind_may_have_any_status_and_a_cron_job_lists_its_active_jobs() {
    let widget = |status: Value| Case::of(object("Widget", "a", json!({"spec": 1, "status": status})));
    widget(json!("fine")).has_no_fault();
    widget(json!({"conditions": [7, {"type": "Ready", "status": "False", "lastTransitionTime": 0}]}))
        .is("condition", "a");
    Case::of(object("CronJob", "nightly", json!({"status": {"active": [{"name": "run"}]}}))).has_no_fault();
}

#[test]
fn newer_fields_are_read_and_a_containers_state_is_passed_on_whole() {
    let limited = json!({"spec": {"resources": {"limits": {"memory": "2Gi"}}}});
    Case::pod().with(limited).restarted(("OOMKilled", 137), 100, 60).is("own-limit-oom", "limit of 2Gi");

    let ended = json!({"terminated": {"exitCode": 1, "startedAt": null, "finishedAt": ago(5), "future": [1]}});
    let diagnosis = Case::pod().status(json!({"lastState": ended})).diagnosis(false);
    assert_eq!(json!(diagnosis)["state"]["containers"][0]["lastState"], ended);
}
