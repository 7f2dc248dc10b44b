//! Decides from a Pod object whether, and in which container, an agent can act on it.

use k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod};
use kube::ResourceExt;
use nodescope_proto::v1::PodTarget;

use super::{Location, Need, Target};
use crate::{
    cluster::Cluster,
    error::{Error, Kind, Result},
    notices::Notices,
    objects::well_known::MIRROR_OF,
};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// A pod's `status.phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Some container has not been created yet. A pod with no status is in this phase too.
    Pending,
    /// Its containers have been created, and one runs or will restart.
    Running,
    /// All of its containers have ended with status 0, for good.
    Succeeded,
    /// All of its containers have ended for good, and one has failed.
    Failed,
    /// Its node does not report, or the phase is newer than this program.
    Unknown,
}

impl Phase {
    fn named(name: Option<&str>) -> Self {
        match name {
            None | Some("Pending") => Self::Pending,
            Some("Running") => Self::Running,
            Some("Succeeded") => Self::Succeeded,
            Some("Failed") => Self::Failed,
            Some(_) => Self::Unknown,
        }
    }

    /// The phase of a pod.
    pub fn of(pod: &Pod) -> Self {
        Self::named(pod.status.as_ref().and_then(|status| status.phase.as_deref()))
    }

    /// The phase of a pod that is held as JSON.
    pub fn of_json(pod: &serde_json::Value) -> Self {
        Self::named(pod["status"]["phase"].as_str())
    }

    /// Whether the pod will never run again.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// The UID by which the kubelet knows it. A static pod's mirror has another of its own.
pub(crate) fn uid_on_node(pod: &Pod) -> String {
    pod.annotations().get(MIRROR_OF).cloned().or(pod.uid()).unwrap_or_default()
}

/// The pod as a target, with no check of its state.
pub fn target(pod: &Pod, container: Option<&str>) -> Target {
    let proto = PodTarget {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: uid_on_node(pod),
        container: container.unwrap_or_default().into(),
    };
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).filter(|node| !node.is_empty());
    Target { location: node.map_or(Location::Unscheduled, Location::Node), proto: proto.into() }
}

/// A target's pod as it is now. `None` if it has been deleted, even if another pod has its name, or if the target is a
/// node. A static pod stays the same pod when the kubelet makes its mirror anew.
pub async fn read_again(cluster: &Cluster, known: &Target) -> Result<Option<Pod>> {
    let Some(named) = known.proto.as_pod() else { return Ok(None) };
    let found = cluster.in_namespace::<Pod>(&named.namespace).get_opt(&named.name).await?;
    Ok(found.filter(|pod| uid_on_node(pod) == named.uid))
}

/// Ordinary containers first, then init and ephemeral ones.
pub fn container_names(pod: &Pod) -> Vec<&str> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    containers(pod)
        .map(|container| &container.name)
        .chain(spec.ephemeral_containers.iter().flatten().map(|container| &container.name))
        .map(String::as_str)
        .collect()
}

/// The container that kubectl would pick.
pub fn default_container(pod: &Pod) -> Option<&str> {
    let names = container_names(pod);
    let annotated = pod.annotations().get(DEFAULT_CONTAINER).map(String::as_str);
    annotated.filter(|name| names.contains(name)).or(names.first().copied())
}

/// The statuses of its init, ordinary and ephemeral containers.
pub fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| {
        [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses]
    });
    lists.flatten().flatten()
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

/// Its ordinary and init containers.
pub fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()))
}

/// The status of one container.
pub fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    statuses(pod).find(|status| status.name == container)
}

/// The id of the run that `kubectl logs --previous` reads, without its runtime's name.
pub fn previous_run(status: &ContainerStatus) -> Option<&str> {
    let id = status.last_state.as_ref()?.terminated.as_ref()?.container_id.as_ref()?;
    id.rsplit("://").next()
}

/// Whether it runs, or has run.
pub fn has_started(status: &ContainerStatus) -> bool {
    status.container_id.is_some() || is_running(status) || previous_run(status).is_some()
}

/// The names of its containers that are running, in the order of [`container_names`].
pub fn running_containers(pod: &Pod) -> Vec<&str> {
    let runs = |name: &&str| statuses(pod).any(|status| status.name == *name && is_running(status));
    container_names(pod).into_iter().filter(runs).collect()
}

/// Says which container was picked for a user who named none.
pub fn announce_default(notices: &Notices, picked: &Target, choices: &[&str]) {
    notices.info(format_args!("using {picked}; -c picks among {}", choices.join(", ")));
}

/// Whether it has succeeded or failed, and so will never run again.
pub fn has_finished(pod: &Pod) -> bool {
    Phase::of(pod).is_finished()
}

/// Whether it has finished or is being deleted.
pub fn is_leaving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some() || has_finished(pod)
}

/// Whether its `Ready` condition is true.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Why a container is not running, as in "it is waiting (CrashLoopBackOff)".
fn state_in_words(status: Option<&ContainerStatus>) -> String {
    match status.and_then(|status| status.state.as_ref()) {
        Some(ContainerState { terminated: Some(end), .. }) => {
            format!("exited with status {} ({})", end.exit_code, end.reason.as_deref().unwrap_or("no reason given"))
        }
        Some(ContainerState { waiting: Some(wait), .. }) => {
            format!("is waiting ({})", wait.reason.as_deref().unwrap_or("no reason given"))
        }
        _ => "has not started".into(),
    }
}

/// The pod as a target, if it is in a state to give what is needed.
pub fn running_target(pod: &Pod, container: Option<&str>, need: Need) -> Result<Target> {
    let container =
        container.or_else(|| default_container(pod).filter(|_| matches!(need, Need::Container | Need::ContainerFiles)));
    let whole = target(pod, None);
    let target = target(pod, container);
    let namespace = pod.namespace().unwrap_or_default();
    let name = pod.name_any();
    let names = container_names(pod);
    if let Some(unknown) = container.filter(|container| !names.contains(container)) {
        let error = Error::new(format!("{whole} has no container {unknown:?}")).kind(Kind::NotFound);
        return Err(error.hint(format!("its containers: {}", names.join(", "))));
    }
    let describe = format!("see why with: nodescope -n {namespace} why {name}");
    let phase = Phase::of(pod);
    if target.location == Location::Unscheduled {
        return Err(Error::new(format!("{whole} is not running: it is {phase:?} and has no node yet")).hint(describe));
    }
    let has_address = pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
    let status = statuses(pod).find(|status| container.map_or(!is_running(status), |name| status.name == name));
    match (need, container) {
        (Need::Files | Need::Logs, _) => Ok(target),
        (Need::ContainerFiles, _) if status.is_some_and(has_started) => Ok(target),
        (Need::Container | Need::ContainerFiles | Need::Processes, Some(container))
            if !status.is_some_and(is_running) =>
        {
            let holds_up = |init: &&ContainerStatus| has_started(init) && !init.ready;
            let mut inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
            let open = |container| format!("nodescope -n {namespace} shell {name} -c {container}");
            let hint = match inits.find(holds_up) {
                _ if status.is_some_and(has_started) => format!("open the files that it left: {}", open(container)),
                Some(init) => format!("open the init container that it waits for: {}", open(&init.name)),
                None => describe,
            };
            Err(Error::new(format!("{target} is not running: it {}", state_in_words(status))).hint(hint))
        }
        // A pod's network and its pause process are there from its first address until it has finished.
        (Need::Network, _) if has_address && phase == Phase::Pending => Ok(target),
        _ if phase == Phase::Running || statuses(pod).any(is_running) => Ok(target),
        _ => {
            let cause =
                status.map(|status| format!(", and container {} {}", status.name, state_in_words(Some(status))));
            Err(Error::new(format!("{whole} is not running: it is {phase:?}{}", cause.unwrap_or_default()))
                .hint(describe))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crash_looping() -> Pod {
        serde_json::from_value(json!({
            "metadata": {"namespace": "shop", "name": "cart", "uid": "mirror",
                "annotations": {DEFAULT_CONTAINER: "app", MIRROR_OF: "hash"}},
            "spec": {"nodeName": "n", "containers": [{"name": "proxy"}, {"name": "app"}]},
            "status": {"phase": "Running", "containerStatuses": [
                {"name": "proxy", "state": {"running": {}}},
                {"name": "app", "containerID": "containerd://1", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]},
        }))
        .unwrap()
    }

    #[test]
    fn a_crashing_container_cannot_be_entered_but_its_pod_can_be_captured() {
        let error = running_target(&crash_looping(), None, Need::Container).unwrap_err();
        assert_eq!(error.message, "container app of pod shop/cart is not running: it is waiting (CrashLoopBackOff)");
        assert!(error.hint.unwrap().ends_with("nodescope -n shop shell cart -c app"));
        assert!(running_target(&crash_looping(), None, Need::ContainerFiles).is_ok());
        assert_eq!(running_containers(&crash_looping()), ["proxy"]);
        assert!(running_target(&crash_looping(), Some("proxy"), Need::Container).is_ok());
        let target = running_target(&crash_looping(), Some("app"), Need::Network).unwrap();
        assert_eq!(target.proto.as_pod().unwrap().uid, "hash");
    }
}
