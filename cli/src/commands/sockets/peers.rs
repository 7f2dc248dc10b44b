//! Names addresses as pods and Services, with the user's own rights. The agent may read neither.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use futures::future::try_join_all;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Pod, Service},
};
use kube::{Resource, ResourceExt, api::ListParams};

use crate::{cluster::Cluster, output, target::addresses};

/// Up to this many addresses are asked about one by one, which spares a large cluster the list of all its pods.
const MAX_SINGLE_LOOKUPS: usize = 16;
const DEADLINE: Duration = Duration::from_secs(10);

/// An IPv6 socket shows an IPv4 peer as `::ffff:A.B.C.D`.
pub fn canonical(address: &str) -> Option<IpAddr> {
    address.parse::<IpAddr>().ok().map(|address| address.to_canonical()).filter(|address| !address.is_loopback())
}

/// From the whole cluster, or else from the user's namespace.
pub async fn list<K>(cluster: &Cluster, fields: String) -> kube::Result<Vec<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug,
{
    let from_cache = ListParams::default().fields(&fields).match_any();
    match cluster.all::<K>().list(&from_cache).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            cluster.in_namespace(&cluster.namespace).list(&from_cache).await
        }
        answer => answer,
    }
    .map(|list| list.items)
}

pub fn names(pods: Vec<Pod>, services: Vec<Service>) -> HashMap<IpAddr, String> {
    let mut names = HashMap::new();
    for pod in &pods {
        let name = format!("pod/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        names.extend(addresses::of_pod(pod).map(|address| (address, name.clone())));
    }
    for service in &services {
        let name = format!("svc/{}/{}", service.namespace().unwrap_or_default(), service.name_any());
        names.extend(addresses::of_service(service).map(|address| (address, name.clone())));
    }
    names
}

pub async fn look_up(cluster: &Cluster, addresses: HashSet<IpAddr>) -> HashMap<IpAddr, String> {
    if addresses.is_empty() {
        return HashMap::new();
    }
    let selectors = addresses.iter().map(|address| format!("status.podIP={address}"));
    // That field holds only a pod's first address, so it would miss the second family of a dual-stack cluster.
    let singly = addresses.len() <= MAX_SINGLE_LOOKUPS && addresses.iter().all(IpAddr::is_ipv4);
    let selectors = if singly { selectors.collect() } else { vec![String::new()] };
    let pods = try_join_all(selectors.into_iter().map(|fields| list::<Pod>(cluster, fields)));
    let Ok((pods, services)) =
        tokio::time::timeout(DEADLINE, async { tokio::join!(pods, list(cluster, String::new())) }).await
    else {
        output::notice("peers are not named: the API server was too slow to list pods and Services");
        return HashMap::new();
    };
    if pods.is_err() || services.is_err() {
        output::notice("some peers are not named: pods or Services could not be listed");
    }
    names(pods.unwrap_or_default().concat(), services.unwrap_or_default())
}
