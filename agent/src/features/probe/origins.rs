//! Decides where a probe dials from, and requires the right on the node for a host that is not the pod's own.

use std::net::IpAddr;

use super::network::{NetworkProbe, Origins};
use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::{Context, Error, Result},
    features::net::{dial::Dialer, resolve::Resolver},
    linux::namespace::Namespace,
    pods::{network::Network, view::TargetView},
};

/// Why dialling `host` from the node gives more than the pod has, if it does. `own` is what the runtime gave the pod.
/// A name always needs the right on the node, since resolving it is already a packet from the node.
fn why_node_right_is_needed(host: &str, own: Option<&[IpAddr]>) -> Option<String> {
    match own {
        None => Some("the container runtime does not say which addresses are the pod's".into()),
        Some(own) if host.parse().is_ok_and(|address| own.contains(&address)) => None,
        Some(_) => Some(format!("the probe's host {host:?} is not one of the pod's own addresses")),
    }
}

/// Where to dial from, once the caller is known to have the right to dial the probe's host.
pub async fn find(session: &Session, probe: &NetworkProbe, pod_ip: IpAddr) -> Result<Origins> {
    let node = session.node();
    let view = session.view().await?;
    // The kubelet probes only a container that runs, so its sandbox's network will not do.
    let main_process = view.read(TargetView::main_process).await?;
    let network = Network::of(&main_process, None)?.file;
    let shared = Namespace::Net.is_that_of(&network, node.host.pid()).context("read the node's namespaces")?;
    if shared && main_process.is_runtime_helper() {
        return Err(Error::failed_precondition("the container is being created"));
    }
    let mut pod_addresses = vec![pod_ip];
    if shared {
        session.require_node("the pod shares the node's network").await?;
    } else {
        let uid = main_process.pod_ids.as_ref().map_or("", |ids| &ids.pod_uid);
        let own = match async { view.inventory.pod(uid)?.sandbox.as_ref()?.addresses().await }.await {
            Some(own) => Some(own),
            // A slow runtime gets a second, longer chance.
            None => node.pods.runtimes.addresses_of(uid).await?,
        };
        if let Some(reason) = why_node_right_is_needed(&probe.host, own.as_deref()) {
            session.require_node(&reason).await?;
        }
        pod_addresses = own.unwrap_or(pod_addresses);
        pod_addresses.sort_by_key(|address| *address != pod_ip);
    }
    let of_node = TargetView::without_names(&node.host);
    let is_name = probe.host.parse::<IpAddr>().is_err();
    Ok(Origins {
        node: Dialer::new(Namespace::Net.open(node.host.pid()).context("open the node's network")?),
        resolver: blocking(move || is_name.then(|| Resolver::of(&of_node)).transpose()).await?,
        pod: view.sandbox_notices().is_empty().then(|| Dialer::new(network)),
        pod_addresses,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_the_runtime_gave_is_the_pods_own() {
        let own = ["192.0.2.7".parse().unwrap(), "2001:db8::7".parse().unwrap()];
        for host in ["192.0.2.7", "2001:db8::7", "2001:DB8:0::7"] {
            assert_eq!(why_node_right_is_needed(host, Some(&own)), None);
            assert!(
                why_node_right_is_needed(host, None).is_some() && why_node_right_is_needed(host, Some(&[])).is_some()
            );
        }
        for host in ["192.0.2.8", "127.0.0.1", "0.0.0.0", "localhost", "::ffff:192.0.2.7", "192.0.2.7.", "192.0.2.7@b"]
        {
            assert!(why_node_right_is_needed(host, Some(&own)).is_some(), "{host}");
        }
    }
}
