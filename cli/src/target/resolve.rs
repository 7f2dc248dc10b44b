//! Looks targets up in the API server. One target costs the same few requests in a cluster of any size.

use std::cmp::Reverse;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
        batch::v1::Job,
        core::v1::{Node, Pod, Service},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{Resource, ResourceExt, api::ListParams, core::Selector};
use serde::de::DeserializeOwned;

use super::{Selection, Target, TargetName, misnamed, name::Workload, pod};
use crate::{
    cluster::Cluster,
    error::{Context, Error, Kind, Result},
    output::{self, Failure, units::count},
};

/// What a command needs of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// One running container: the default one, unless `-c` names another.
    Container,
    /// Something running in it.
    Processes,
    /// Only its network namespace.
    Network,
    /// Only what it has left on its node.
    Files,
}

/// The targets that can be acted on, and the selected pods that cannot.
#[derive(Default)]
pub struct Resolved {
    pub targets: Vec<Target>,
    pub failures: Vec<Failure>,
}

/// Gets an object by name, from the one namespace that has it if `-A` was given.
pub async fn get<K>(cluster: &Cluster, name: &str) -> Result<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + std::fmt::Debug,
    K: k8s_openapi::Resource<Scope: 'static>,
{
    let kind = K::kind(&()).to_lowercase();
    let mut found = match cluster.all_namespaces {
        true => cluster
            .all()
            .list(&ListParams::default().fields(&format!("metadata.name={name}")))
            .await
            .map(|list| list.items),
        false => cluster.in_scope::<K>().get_opt(name).await.map(Vec::from_iter),
    }
    .context(format_args!("cannot look up {kind} {name}"))
    .map_err(|error| match error.kind {
        Kind::Forbidden => error.hint(format!(
            "naming a target takes the right to read it; ask for: kubectl -n {} create rolebinding view --clusterrole view --user YOUR_NAME",
            cluster.namespace
        )),
        _ => error,
    })?;
    if found.len() > 1 {
        let namespaces: Vec<_> = found.iter().filter_map(K::namespace).collect();
        return Err(Error::new(format!("{kind} {name} is in several namespaces: {}", namespaces.join(", ")))
            .hint("choose one with -n"));
    }
    let Some(object) = found.pop() else {
        let hint = misnamed::hint(cluster, &crate::objects::Resource::of::<K>(), name).await;
        let error = Error::new(format!("there is no {kind} {name} in {}", scope_in_words(cluster)));
        return Err(error.kind(Kind::NotFound).hint(hint));
    };
    Ok(object)
}

fn scope_in_words(cluster: &Cluster) -> String {
    if cluster.all_namespaces { "any namespace".into() } else { format!("namespace {}", cluster.namespace) }
}

/// A workload's namespace, and the selector of its pods.
pub async fn workload_selector(cluster: &Cluster, kind: Workload, name: &str) -> Result<(String, Selector)> {
    macro_rules! read {
        ($kind:ty, $spec:ident => $selector:expr) => {{
            let object: $kind = get(cluster, name).await?;
            (object.namespace(), object.spec.and_then(|$spec| $selector))
        }};
    }
    let by_labels = |labels| LabelSelector { match_labels: Some(labels), match_expressions: None };
    let (namespace, selector) = match kind {
        Workload::Deployment => read!(Deployment, spec => Some(spec.selector)),
        Workload::StatefulSet => read!(StatefulSet, spec => Some(spec.selector)),
        Workload::DaemonSet => read!(DaemonSet, spec => Some(spec.selector)),
        Workload::ReplicaSet => read!(ReplicaSet, spec => Some(spec.selector)),
        Workload::Job => read!(Job, spec => spec.selector),
        Workload::Service => read!(Service, spec => spec.selector.map(by_labels)),
    };
    let selector =
        selector.and_then(|selector| Selector::try_from(selector).ok()).filter(|selector| !selector.selects_all());
    let selector = selector
        .ok_or_else(|| Error::new(format!("{kind} {name} has no selector, so it has no pods")).hint("name a pod"))?;
    Ok((namespace.unwrap_or_default(), selector))
}

pub async fn pods_of_workload(cluster: &Cluster, kind: Workload, name: &str) -> Result<Vec<Pod>> {
    let (namespace, selector) = workload_selector(cluster, kind, name).await?;
    let pods = cluster.in_namespace::<Pod>(&namespace).list(&ListParams::default().labels_from(&selector)).await;
    Some(pods.context(format_args!("cannot list the pods of {kind} {name}"))?.items)
        .filter(|pods| !pods.is_empty())
        .ok_or_else(|| {
            Error::new(format!("{kind} {name} has no pods"))
                .hint(format!("see why with: nodescope -n {namespace} why {kind}/{name}"))
        })
}

async fn pods_by_label(cluster: &Cluster, selector: &str) -> Result<Vec<Pod>> {
    let pods = cluster
        .in_scope::<Pod>()
        .list(&ListParams::default().labels(selector))
        .await
        .context("cannot list the pods")?;
    Some(pods.items).filter(|pods| !pods.is_empty()).ok_or_else(|| {
        Error::new(format!("no pod in {} matches {selector:?}", scope_in_words(cluster)))
            .hint("see labels with: kubectl get pods --show-labels")
    })
}

/// One pod of a workload, and a notice of which. `is_preferred` decides among those that are usable and staying.
pub async fn pick_pod(
    cluster: &Cluster,
    kind: Workload,
    name: &str,
    is_usable: impl Fn(&Pod) -> bool,
    is_preferred: impl Fn(&Pod) -> bool,
) -> Result<Pod> {
    let pods = pods_of_workload(cluster, kind, name).await?;
    let merit = |pod: &Pod| {
        (is_usable(pod), pod.metadata.deletion_timestamp.is_none(), is_preferred(pod), Reverse(pod.name_any()))
    };
    let (total, best) = (count(pods.len(), "pod"), pods.into_iter().max_by_key(merit).unwrap_or_default());
    output::notice(format_args!("using pod {} of {kind} {name}, which has {total}", best.name_any()));
    Ok(best)
}

async fn nodes_by_label(cluster: &Cluster, selector: &str) -> Result<Vec<Target>> {
    let nodes = cluster
        .all::<Node>()
        .list_metadata(&ListParams::default().labels(selector))
        .await
        .context("cannot list the nodes")?;
    let (others, linux): (Vec<_>, Vec<_>) =
        nodes.into_iter().partition(|node| crate::connect::other_system(node.labels()).is_some());
    if !others.is_empty() {
        output::notice(format_args!("leaving out {} without Linux", count(others.len(), "node")));
    }
    if linux.is_empty() {
        return Err(Error::new(format!("no Linux node matches {selector:?}"))
            .hint("see labels with: kubectl get nodes --show-labels"));
    }
    Ok(linux.iter().map(|node| Target::node(&node.name_any())).collect())
}

impl Selection {
    fn node_target(&self, name: &str) -> Result<Target> {
        match self.container {
            Some(_) => {
                Err(Error::new(format!("node {name} has no containers of its own")).hint("leave out -c, or name a pod"))
            }
            None => Ok(Target::node(name)),
        }
    }

    fn add_pods(&self, resolved: &mut Resolved, pods: &[Pod], need: Need) {
        let container = self.container.as_deref();
        // Finished pods linger in a set, and are no failure of it.
        let all_finished = pods.iter().all(pod::has_finished);
        for pod in pods.iter().filter(|pod| all_finished || !pod::has_finished(pod)) {
            match pod::running_target(pod, container, need) {
                Ok(target) if resolved.targets.contains(&target) => {}
                Ok(target) => resolved.targets.push(target),
                Err(error) => resolved.failures.push(pod::target(pod, container).failure(error)),
            }
        }
    }

    /// Every node and pod that is selected. A workload stands for all of its pods.
    pub async fn resolve_all(&self, cluster: &Cluster, need: Need) -> Result<Resolved> {
        let mut resolved = Resolved::default();
        if self.all_nodes || self.nodes.is_some() {
            resolved.targets = nodes_by_label(cluster, self.nodes.as_deref().unwrap_or_default()).await?;
        }
        if let Some(selector) = &self.selector {
            self.add_pods(&mut resolved, &pods_by_label(cluster, selector).await?, need);
        }
        for target in &self.targets {
            let (name, pods) = match target {
                TargetName::Node(name) => {
                    let node = self.node_target(name)?;
                    resolved.targets.extend((!resolved.targets.contains(&node)).then_some(node));
                    continue;
                }
                TargetName::Pod(name) => (name, get(cluster, name).await.map(|pod| vec![pod])),
                TargetName::Workload(kind, name) => (name, pods_of_workload(cluster, *kind, name).await),
            };
            match pods {
                Ok(pods) => self.add_pods(&mut resolved, &pods, need),
                // One wrong name among several fails only itself.
                Err(error) if error.kind == Kind::NotFound && self.targets.len() > 1 => {
                    resolved.failures.push(Failure {
                        node: String::new(),
                        target: format!("{}/{name}", cluster.namespace),
                        error,
                    });
                }
                Err(error) => return Err(error),
            }
        }
        Ok(resolved)
    }

    /// The one target that is named. For a workload this picks a pod, and says which.
    pub async fn resolve_one(&self, cluster: &Cluster, need: Need) -> Result<Target> {
        let container = self.container.as_deref();
        let pod = match &self.targets[..] {
            [TargetName::Node(name)] => return self.node_target(name),
            [TargetName::Pod(name)] => get(cluster, name).await?,
            [TargetName::Workload(kind, name)] => {
                let is_usable = |pod: &Pod| pod::running_target(pod, container, need).is_ok();
                pick_pod(cluster, *kind, name, is_usable, pod::is_ready).await?
            }
            _ => return Err(Error::new("this needs exactly one target").hint("name a node, a pod or a workload")),
        };
        let target = pod::running_target(&pod, container, need)?;
        let names = pod::running_containers(&pod);
        if need == Need::Container && container.is_none() && names.len() > 1 {
            pod::announce_default(&target, &names);
        }
        Ok(target)
    }
}
