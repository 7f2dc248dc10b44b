//! The Kubernetes names of addresses, as far as the caller may list them.

use std::{collections::HashMap, fmt::Debug, net::IpAddr, time::Duration};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Node, Pod, Service},
};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::watch::{Change, Watch};
use crate::{cluster::Cluster, target::addresses};

/// For a caller who may list and not watch. Listing a whole cluster is heavy.
const POLL: Duration = Duration::from_secs(60);

pub type Name = (IpAddr, String);

fn named(addresses: impl Iterator<Item = IpAddr>, name: &str) -> Vec<Name> {
    addresses.map(|address| (address, name.into())).collect()
}

// The names are written as in DNS, because Wireshark and hosts files take no slashes.
fn of_pod(pod: &Pod) -> Vec<Name> {
    named(addresses::of_pod(pod), &format!("{}.{}.pod", pod.name_any(), pod.namespace().unwrap_or_default()))
}

fn of_service(service: &Service) -> Vec<Name> {
    let name = format!("{}.{}.svc", service.name_any(), service.namespace().unwrap_or_default());
    named(addresses::of_service(service), &name)
}

fn of_node(node: &Node) -> Vec<Name> {
    named(addresses::of_node(node), &format!("{}.node", node.name_any()))
}

/// Lists through the first of `apis` that allows it, and goes on in the background.
async fn track<K>(apis: Vec<Api<K>>, names_of: fn(&K) -> Vec<Name>, found: mpsc::UnboundedSender<Name>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let mut told: HashMap<IpAddr, String> = HashMap::new();
    let mut report = move |change| {
        let Change::Present(object) = change else { return };
        for (address, name) in names_of(&object) {
            if told.insert(address, name.clone()).as_ref() != Some(&name) {
                let _ = found.send((address, name));
            }
        }
    };
    for api in apis {
        let mut watch = Watch::new(api, ListParams::default());
        if watch.list(&mut report).await.is_ok() {
            tokio::spawn(watch.follow(POLL, report, drop));
            return;
        }
    }
}

fn widest_first<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(cluster: &Cluster) -> Vec<Api<K>> {
    vec![cluster.all(), cluster.in_namespace(&cluster.namespace)]
}

/// Returns once the names that exist now are sent. Later ones follow.
pub async fn look_up(cluster: Cluster, found: mpsc::UnboundedSender<Name>) {
    tokio::join!(
        track(widest_first(&cluster), of_pod, found.clone()),
        track(widest_first(&cluster), of_service, found.clone()),
        track(vec![cluster.all()], of_node, found),
    );
}
