//! Reads the objects and events that bear on the targets. No request is made for each of many pods.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::Job,
    core::v1::{Event, Node, PersistentVolume, PersistentVolumeClaim, Pod as ApiPod, Secret, Service},
    discovery::v1::EndpointSlice,
    networking::v1::IngressClass,
    policy::v1::PodDisruptionBudget,
    rbac::v1::Role,
};
use kube::core::Selector;
use nodescope_diagnose::{
    facts::{Facts, Pod},
    object::{Condition, Kind, Object, PodPhase, SIGKILL},
    rules,
};

use super::{api::query, collector::Collector};
use crate::{
    error::Result,
    objects::{
        Query,
        well_known::{JOB_NAME, SERVICE_NAME},
    },
};

/// Up to this many nodes are read by name, and more by a list of all.
const MAX_NODES_BY_NAME: usize = 20;
/// The exit status that the runtime gives a container which it lost in a reboot.
const LOST_IN_REBOOT: i64 = 255;

fn with_fields(query: Query, fields: impl Into<String>) -> Query {
    Query { fields: Some(fields.into()), ..query }
}

/// The events that rules read, for many objects at once.
pub fn events_of_many(namespace: Option<&str>) -> Vec<Query> {
    match namespace {
        Some(_) => vec![query::<Event>(namespace)],
        // Most of a cluster's events are routine.
        None => ["type=Warning", "reason=Killing"].map(|fields| with_fields(query::<Event>(None), fields)).into(),
    }
}

pub fn workloads(namespace: Option<&str>) -> [Query; 4] {
    [query::<Deployment>, query::<ReplicaSet>, query::<StatefulSet>, query::<DaemonSet>].map(|query| query(namespace))
}

/// Events about nodes, which are filed in `default`. `more_fields` continues the field selector, after a comma.
fn node_events(more_fields: &str) -> Query {
    with_fields(query::<Event>(Some("default")), format!("involvedObject.kind=Node{more_fields}"))
}

/// What to read for one target.
#[derive(Default)]
struct Related {
    /// Its pods, without which it cannot be judged.
    required: Option<Query>,
    optional: Vec<Query>,
}

/// A node that is not the only target gets queries that cover every node, so that they all share them.
fn related_to(target: &Object, is_only_target: bool) -> Related {
    let name = target.name();
    let namespace = Some(target.namespace()).filter(|namespace| !namespace.is_empty());
    let selector = target.pod_selector().and_then(|selector| Selector::try_from(selector).ok());
    let labels = selector.filter(|selector| !selector.selects_all()).map(|selector| selector.to_string());
    let selected = |query| Query { labels: labels.clone(), from_cache: true, ..query };
    let pods = query::<ApiPod>(namespace);
    let events = query::<Event>(namespace);
    match target.kind {
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet => {
            let sets = (target.kind == Kind::Deployment).then(|| selected(query::<ReplicaSet>(namespace)));
            let around = [query::<Service>, query::<HorizontalPodAutoscaler>, query::<PodDisruptionBudget>];
            let optional = sets.into_iter().chain([events]).chain(around.map(|query| query(namespace))).collect();
            Related { required: Some(selected(pods)), optional }
        }
        Kind::Job => Related { required: Some(selected(pods)), optional: vec![events] },
        Kind::HorizontalPodAutoscaler => {
            let optional = [query::<HorizontalPodAutoscaler>(namespace)].into_iter().chain(workloads(namespace));
            Related { required: None, optional: optional.collect() }
        }
        Kind::PodDisruptionBudget => {
            Related { required: Some(pods), optional: vec![query::<PodDisruptionBudget>(namespace), events] }
        }
        Kind::NetworkPolicy => Related { required: Some(pods), optional: Vec::new() },
        Kind::Ingress => Related { required: None, optional: vec![query::<Service>(namespace)] },
        Kind::RoleBinding => Related { required: None, optional: vec![query::<Role>(namespace)] },
        Kind::CronJob => Related {
            required: Some(Query { labels: Some(JOB_NAME.into()), from_cache: true, ..pods }),
            optional: vec![query::<Job>(namespace), events],
        },
        Kind::Service => {
            let slices = Query { labels: Some(format!("{SERVICE_NAME}={name}")), ..query::<EndpointSlice>(namespace) };
            Related {
                required: target.pod_selector().map(|_| selected(pods)),
                optional: [slices, events].into_iter().chain(workloads(namespace)).collect(),
            }
        }
        Kind::Node => {
            let of_this_node = |field: &str| if is_only_target { format!(",{field}={name}") } else { String::new() };
            let pending = with_fields(pods, format!("status.phase=Pending{}", of_this_node("spec.nodeName")));
            let events = node_events(&of_this_node("involvedObject.name"));
            Related { required: None, optional: vec![events, Query { from_cache: true, ..pending }] }
        }
        // By name, which a static pod's events share with its mirror. They are then told apart by UID.
        Kind::Pod | Kind::PersistentVolumeClaim => {
            Related { required: None, optional: vec![with_fields(events, format!("involvedObject.name={name}"))] }
        }
        _ => Related::default(),
    }
}

/// What an object refers to, and the user may well not be allowed to read.
pub fn referenced_by(object: &Object) -> Vec<Query> {
    let secret = |name: &str| Query {
        name: Some(name.into()),
        metadata_only: true,
        ..query::<Secret>(Some(object.namespace()))
    };
    let alias = object.as_service().and_then(|service| service.aliased_service());
    let alias = alias.map(|(name, namespace)| Query { name: Some(name.into()), ..query::<Service>(Some(namespace)) });
    let classes = (object.kind == Kind::Ingress).then(|| query::<IngressClass>(None));
    rules::tls_secrets(object).into_iter().map(secret).chain(alias).chain(classes).collect()
}

/// The pods that a workload or a Service selects.
fn pods_selected_by(object: &Object) -> Option<Query> {
    let selector = Selector::try_from(object.pod_selector()?).ok().filter(|selector| !selector.selects_all());
    Some(Query {
        labels: selector.map(|it| it.to_string()),
        from_cache: true,
        ..query::<ApiPod>(Some(object.namespace()))
    })
}

/// What more to read for a target, now that its pods are known.
fn follow_ups(facts: &Facts, target: &Object) -> Vec<Query> {
    match target.kind {
        // These events say why the pods that wait on the node have no sandbox.
        Kind::Node => {
            let pods = facts.all(Kind::Pod, "").map(|pod| Pod::new(facts, pod));
            let waiting = pods.filter(|pod| pod.node() == target.name() && pod.awaits_sandbox());
            let events = waiting.map(|pod| query::<Event>(Some(pod.object.namespace())));
            events.map(|events| with_fields(events, "reason=FailedCreatePodSandBox")).collect()
        }
        // The other pods show what a selector that matches nothing was meant for.
        Kind::Service if target.pod_selector().is_some() && rules::pods_of(facts, target).is_empty() => {
            vec![query::<ApiPod>(Some(target.namespace()))]
        }
        Kind::HorizontalPodAutoscaler => {
            let scaled =
                target.scale_target().and_then(|it| facts.get(Kind::named(&it.kind), target.namespace(), &it.name));
            Vec::from_iter(scaled.and_then(pods_selected_by))
        }
        Kind::DaemonSet if rules::matches_no_node(target) => vec![query::<Node>(None)],
        _ => Vec::from_iter(unmatched_service_of(facts, target).and_then(pods_selected_by)),
    }
}

/// The Service with a workload's name, which is meant for it, if that selects none of the pods read so far.
fn unmatched_service_of<'a>(facts: &'a Facts, workload: &Object) -> Option<&'a Object> {
    let is_workload = matches!(workload.kind, Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet);
    let service = facts.get(Kind::Service, workload.namespace(), workload.name()).filter(|_| is_workload)?;
    (service.pod_selector().is_some() && rules::pods_of(facts, service).is_empty()).then_some(service)
}

/// What it takes to judge a Service that selects no pod at all.
fn for_unmatched_service(service: &Object) -> [Query; 2] {
    [query::<ApiPod>, query::<EndpointSlice>].map(|query| query(Some(service.namespace())))
}

/// The nodes, node events and claims that may explain the state that the targets' pods are in.
fn for_troubled_pods(facts: &Facts, targets: &[Object]) -> Vec<Query> {
    let pods = targets.iter().flat_map(|target| rules::pods_of(facts, target));
    let pods: Vec<_> = pods.map(|pod| Pod::new(facts, pod)).collect();
    let troubled = || pods.iter().filter(|pod| pod.object.is_deleting() || !pod.is_ready() && !pod.has_ended());
    let mut queries = Vec::new();

    if !facts.is_listed(Kind::Node) {
        let nodes: BTreeSet<_> = troubled().map(Pod::node).collect();
        // Any node may be the reason why a pod is not scheduled.
        if nodes.len() > MAX_NODES_BY_NAME || troubled().any(|pod| !pod.is_scheduled()) {
            queries.push(query::<Node>(None));
        } else {
            queries.extend(nodes.into_iter().map(|name| Query { name: Some(name.into()), ..query::<Node>(None) }));
        }
    }

    // The node's events tell an OOM kill or a reboot from the container's own fault.
    let mut terminations = pods.iter().flat_map(Pod::containers).filter_map(|container| container.last_termination());
    if terminations.any(|end| matches!(end.exit_code, SIGKILL | LOST_IN_REBOOT)) {
        queries.push(node_events(",type=Warning"));
    }

    if !facts.is_listed(Kind::PersistentVolumeClaim) {
        let may_wait_for_claim =
            |pod: &&Pod| pod.status.phase == PodPhase::Pending && pod.claim_names().next().is_some();
        for pod in troubled().filter(may_wait_for_claim) {
            let namespace = Some(pod.object.namespace());
            queries.push(query::<PersistentVolumeClaim>(namespace));
            queries.push(with_fields(query::<Event>(namespace), "involvedObject.kind=PersistentVolumeClaim"));
        }
    }
    queries
}

/// The pods and volumes that may be in the way of pods with no node, or of unbound claims. Few users may read all.
fn for_comparison(facts: &Facts, targets: &[Object]) -> Vec<Query> {
    let mut queries = Vec::new();
    for pod in targets.iter().flat_map(|target| rules::pods_of(facts, target)) {
        let reasons = pod.condition("PodScheduled").filter(|it| it.is_false()).map_or("", Condition::message);
        let is_small_cluster = || facts.all(Kind::Node, "").count() <= MAX_NODES_BY_NAME;
        if ["free ports", "pod affinity", "anti-affinity", "ReadWriteOncePod"]
            .iter()
            .any(|reason| reasons.contains(reason))
        {
            queries.push(Query { from_cache: true, ..query::<ApiPod>(Some(pod.namespace())) });
        }
        if ["volume node affinity", "PersistentVolume's node affinity"].iter().any(|reason| reasons.contains(reason)) {
            queries.push(Query { from_cache: true, ..query::<PersistentVolume>(None) });
        }
        if reasons.contains("free ports") && is_small_cluster() {
            queries.push(Query { from_cache: true, ..query::<ApiPod>(None) });
        }
    }
    if facts.all(Kind::PersistentVolumeClaim, "").any(|claim| claim.phase.as_deref() == Some("Pending")) {
        queries.push(Query { from_cache: true, ..query::<PersistentVolume>(None) });
    }
    queries
}

impl Collector {
    /// Reads the targets' pods, their events, and the objects between a workload or a Service and its pods.
    pub(super) async fn read_related(&self, targets: &[Object]) -> Result<()> {
        let related: Vec<_> = targets.iter().map(|target| related_to(target, targets.len() == 1)).collect();
        let required = related.iter().flat_map(|related| &related.required).map(|query| self.read_required(query));
        let optional = related.iter().flat_map(|related| related.optional.clone());
        let (required, ()) = tokio::join!(try_join_all(required), self.read_optional(optional));
        required?;
        let follow_ups: Vec<_> = targets.iter().flat_map(|target| follow_ups(&self.facts(), target)).collect();
        tokio::join!(self.read_optional(follow_ups), self.read_if_allowed(targets.iter().flat_map(referenced_by)));
        let unmatched = |target| unmatched_service_of(&self.facts(), target).map(for_unmatched_service);
        self.read_optional(Vec::from_iter(targets.iter().filter_map(unmatched).flatten())).await;
        Ok(())
    }

    pub(super) async fn read_for_troubled_pods(&self, targets: &[Object]) {
        let queries = for_troubled_pods(&self.facts(), targets);
        self.read_optional(queries).await;
        let queries = for_comparison(&self.facts(), targets);
        self.read_if_allowed(queries).await;
    }
}
