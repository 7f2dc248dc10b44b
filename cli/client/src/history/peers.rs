//! Names the peers in a timeline. An address passes from pod to pod, so one is named only if it had it then.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use nodescope_history::{Details, Item};

use crate::{
    cluster::Cluster,
    target::{addresses, owners, peers::canonical},
};

fn address(item: &Item) -> Option<std::net::IpAddr> {
    match &item.details {
        Details::Network { peer_address, .. } => canonical(peer_address.as_ref()?),
        _ => None,
    }
}

/// Peers that cannot be looked up stay unnamed.
pub async fn name(cluster: &Cluster, items: &mut [Item]) {
    let wanted = BTreeSet::from_iter(items.iter().filter_map(address));
    if wanted.is_empty() {
        return;
    }
    let (pods, services) =
        tokio::join!(owners::at_any::<Pod>(cluster, &wanted), owners::at_any::<Service>(cluster, &wanted));
    let mut holders = HashMap::new();
    for pod in pods.unwrap_or_default().0 {
        // It gets its address with its sandbox, which is when this condition turns true.
        let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let since = conditions
            .filter(|it| it.type_ == "PodReadyToStartContainers")
            .find_map(|it| it.last_transition_time.clone());
        let holder = (
            format!("pod/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()),
            since.or(pod.creation_timestamp()),
        );
        holders.extend(addresses::of_pod(&pod).map(|address| (address, holder.clone())));
    }
    for service in services.unwrap_or_default().0 {
        let holder = (
            format!("svc/{}/{}", service.namespace().unwrap_or_default(), service.name_any()),
            service.creation_timestamp(),
        );
        holders.extend(addresses::of_service(&service).map(|address| (address, holder.clone())));
    }
    for item in items {
        if let Some((name, Some(since))) = address(item).and_then(|address| holders.get(&address))
            && since.0 <= item.time
        {
            item.name_peer(name.clone());
        }
    }
}
