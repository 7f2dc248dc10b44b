//! The Kubernetes names of addresses, as far as the caller may list them.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    net::IpAddr,
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    cluster::Cluster,
    follow::trim_pod,
    objects::{Query, Resource},
    target::{addresses, owners, owners::Listable},
    watcher,
    watcher::{Change, Event, Mode, Update, Verb},
};

/// For a caller who may list and not watch. Listing a whole cluster is heavy.
const POLL_INTERVAL: Duration = Duration::from_secs(60);

/// An address and its name. Names are written as in DNS, because Wireshark and hosts files take no slashes.
pub type Name = (IpAddr, String);

/// What has an address. It is displayed as `pod/NAMESPACE/NAME`, `svc/NAMESPACE/NAME` or `node/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    kind: &'static str,
    namespace: Option<String>,
    name: String,
    /// The kind and the name of a pod's workload.
    workload: Option<(&'static str, String)>,
}

/// A Deployment names its ReplicaSets after itself and their pods' hash.
fn workload_of(pod: &Pod) -> Option<(&'static str, String)> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    let hash = pod.labels().get("pod-template-hash");
    let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    let kind = match (&*owner.kind, deployment) {
        ("ReplicaSet", Some(name)) => return Some(("deploy", name.into())),
        ("ReplicaSet", None) => "rs",
        ("StatefulSet", _) => "sts",
        ("DaemonSet", _) => "ds",
        ("Job", _) => "job",
        _ => return None,
    };
    Some((kind, owner.name.clone()))
}

impl Holder {
    fn of(kind: &'static str, object: &impl ResourceExt) -> Self {
        Self { kind, namespace: object.namespace(), name: object.name_any(), workload: None }
    }

    /// Reads a name of a capture file. `None` if nodescope has not written it.
    pub(crate) fn from_dns_name(text: &str) -> Option<Self> {
        let (rest, kind) = text.rsplit_once('.')?;
        let kind = ["pod", "svc", "node"].into_iter().find(|known| *known == kind)?;
        let (name, namespace) = if kind == "node" {
            (rest, None)
        } else {
            rest.rsplit_once('.').map(|(name, namespace)| (name, Some(namespace.into())))?
        };
        Some(Self { kind, namespace, name: name.into(), workload: None })
    }

    /// Its name in a table of requests.
    pub(crate) fn as_party(&self) -> nodescope_traffic::Name {
        let own = nodescope_traffic::Name::alone(&self.to_string(), self.kind == "svc");
        let Some((kind, name)) = self.workload.clone() else { return own };
        nodescope_traffic::Name { group: Self { kind, name, ..self.clone() }.to_string().into(), ..own }
    }

    fn as_dns_name(&self) -> String {
        Vec::from_iter([Some(&*self.name), self.namespace.as_deref(), Some(self.kind)].into_iter().flatten()).join(".")
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [Some(self.kind), self.namespace.as_deref(), Some(&self.name)];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("/"))
    }
}

/// News of one address.
pub struct NameUpdate {
    /// The address.
    pub address: IpAddr,
    /// `None` once nothing has it any more.
    pub holder: Option<Holder>,
    /// Whether later changes will be told too. They are not for an address that was looked up by itself.
    pub is_watched: bool,
}

/// An object, and its addresses.
type Holding = (Holder, Vec<IpAddr>);

fn of_pod(pod: &Pod) -> Holding {
    (Holder { workload: workload_of(pod), ..Holder::of("pod", pod) }, addresses::of_pod(pod).collect())
}

fn of_service(service: &Service) -> Holding {
    (Holder::of("svc", service), addresses::of_service(service).collect())
}

fn of_node(node: &Node) -> Holding {
    (Holder::of("node", node), addresses::of_node(node).collect())
}

/// Drops the bulk of a pod or a node, since the watcher holds each of them.
fn trim(object: &mut Value) {
    trim_pod(object);
    object.get_mut("status").and_then(Value::as_object_mut).map(|status| status.remove("images"));
}

/// The names of one kind of object.
struct KindWatch<K> {
    names_of: fn(&K) -> Holding,
    found: mpsc::UnboundedSender<NameUpdate>,
    sent: HashMap<IpAddr, Holder>,
    updates: Option<BoxStream<'static, Update>>,
    /// Whether some objects were left out for being too many.
    is_too_large: bool,
}

impl<K: Listable + k8s_openapi::Resource<Scope: 'static>> KindWatch<K> {
    /// Lists in the first of `scopes` that the caller may list, and that is not too large.
    async fn list(
        cluster: &Cluster,
        scopes: Vec<(Api<K>, Option<String>)>,
        names_of: fn(&K) -> Holding,
        found: mpsc::UnboundedSender<NameUpdate>,
    ) -> Self {
        let mut kind = Self { names_of, found, sent: HashMap::new(), updates: None, is_too_large: false };
        for (api, namespace) in scopes {
            let is_too_large = owners::has_too_many_to_list(&api).await.ok();
            kind.is_too_large |= is_too_large == Some(true);
            if is_too_large != Some(false) {
                continue;
            }
            let query = Query::all(&Resource::of::<K>(), namespace.as_deref());
            let mut updates = watcher::watch(cluster, &query, Mode::PollIfNeeded(POLL_INTERVAL), trim);
            if let Ok(listed) = watcher::first_list(&mut updates).await {
                listed.iter().for_each(|change| kind.send(change));
                kind.updates = Some(updates);
                break;
            }
        }
        kind
    }

    fn send(&mut self, change: &Change) {
        let Ok(object) = K::deserialize(&*change.object) else { return };
        let (holder, mut addresses) = (self.names_of)(&object);
        if change.verb == Verb::Deleted {
            addresses.clear();
        }
        let send = |address, holder| drop(self.found.send(NameUpdate { address, holder, is_watched: true }));
        // The first listing has nothing to take back, and looking would make it quadratic.
        if change.verb != Verb::Added {
            let given_up = self.sent.extract_if(|address, known| *known == holder && !addresses.contains(address));
            given_up.for_each(|(address, _)| send(address, None));
        }
        for address in addresses {
            if self.sent.insert(address, holder.clone()).as_ref() != Some(&holder) {
                send(address, Some(holder.clone()));
            }
        }
    }

    async fn follow(mut self) {
        let Some(mut updates) = self.updates.take() else { return };
        while let Some(update) = updates.next().await {
            if let Update::Event(Event::Change(change)) = update {
                self.send(&change);
            }
        }
    }
}

async fn look_up_one(cluster: &Cluster, address: IpAddr, services_too: bool) -> Vec<Holding> {
    let pods = owners::at::<Pod>(cluster, address).await.unwrap_or_default();
    // Nodes cannot be selected by address, but the pods on their network can.
    let specs = pods.iter().filter_map(|pod| pod.spec.as_ref().filter(|spec| spec.host_network == Some(true)));
    let node = specs.into_iter().find_map(|spec| spec.node_name.clone());
    match node {
        Some(node) => vec![(Holder { kind: "node", namespace: None, name: node, workload: None }, vec![address])],
        None if pods.is_empty() && services_too => {
            owners::at(cluster, address).await.unwrap_or_default().iter().map(of_service).collect()
        }
        None => pods.iter().map(of_pod).collect(),
    }
}

enum Lookup {
    Address(IpAddr),
    /// This is dropped once those before it are done.
    Marker(#[expect(dead_code, reason = "it is only there to be dropped")] oneshot::Sender<()>),
}

async fn look_up(
    cluster: Cluster,
    found: mpsc::UnboundedSender<NameUpdate>,
    mut sampled: mpsc::UnboundedReceiver<Lookup>,
    listed: CancellationToken,
) {
    let own = || Some(cluster.namespace.clone());
    let pod_scopes = vec![(cluster.all(), None), (cluster.in_namespace(&cluster.namespace), own())];
    let service_scopes = vec![(cluster.all(), None), (cluster.in_namespace(&cluster.namespace), own())];
    let (pods, services, nodes) = tokio::join!(
        KindWatch::list(&cluster, pod_scopes, of_pod, found.clone()),
        KindWatch::list(&cluster, service_scopes, of_service, found.clone()),
        KindWatch::list(&cluster, vec![(cluster.all(), None)], of_node, found.clone()),
    );
    listed.cancel();
    let services_too = services.is_too_large;
    if !(pods.is_too_large || services.is_too_large || nodes.is_too_large) {
        // Every name is known, so the sampler can save its work.
        sampled.close();
        while sampled.try_recv().is_ok() {}
    }
    let one_by_one = async {
        while let Some(lookup) = sampled.recv().await {
            let Lookup::Address(address) = lookup else { continue };
            for (holder, addresses) in look_up_one(&cluster, address, services_too).await {
                for address in addresses {
                    let _ = found.send(NameUpdate { address, holder: Some(holder.clone()), is_watched: false });
                }
            }
        }
    };
    tokio::join!(pods.follow(), services.follow(), nodes.follow(), one_by_one);
}

/// Takes the addresses that need names. In a cluster that is too large to list, those are looked up one by one.
pub struct AddressSampler {
    seen: HashSet<IpAddr>,
    new: mpsc::UnboundedSender<Lookup>,
}

impl AddressSampler {
    /// Returns whether any is now to be looked up. `addresses` is not read at all once it is known that no lookup is
    /// needed.
    pub fn offer(&mut self, addresses: impl Iterator<Item = IpAddr>) -> bool {
        if self.new.is_closed() {
            return false;
        }
        let before = self.seen.len();
        for address in addresses {
            let may_have_name = !(address.is_loopback() || address.is_multicast() || address.is_unspecified());
            if may_have_name && self.seen.len() < owners::MAX_LOOKUPS && self.seen.insert(address) {
                let _ = self.new.send(Lookup::Address(address));
            }
        }
        self.seen.len() > before
    }

    /// Returns once the addresses that have been offered so far are looked up.
    pub async fn all_looked_up(&self) {
        let (marker, dropped) = oneshot::channel();
        drop(self.new.send(Lookup::Marker(marker)));
        let _ = dropped.await;
    }

    /// Lets each address be looked up once more.
    pub fn forget_offers(&mut self) {
        self.seen.clear();
    }
}

/// Finds the names of pods, Services and nodes in the background, until it is dropped.
pub struct Names {
    found: mpsc::UnboundedReceiver<NameUpdate>,
    listed: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Names {
    /// Starts the search. Nothing fails: what the caller may not list has no name.
    pub fn start(cluster: &Cluster) -> (Self, AddressSampler) {
        let (new, sampled) = mpsc::unbounded_channel();
        let (sender, found) = mpsc::unbounded_channel();
        let listed = CancellationToken::new();
        let task = tokio::spawn(look_up(cluster.clone(), sender, sampled, listed.clone()));
        (Self { found, listed, _task: AbortOnDropHandle::new(task) }, AddressSampler { seen: HashSet::new(), new })
    }

    /// Returns once the names that exist now have been found.
    pub fn listed(&self) -> impl Future<Output = ()> + use<> {
        self.listed.clone().cancelled_owned()
    }

    /// What has changed since the last call of this or of [`Names::take_found`].
    pub fn take_updates(&mut self) -> Vec<NameUpdate> {
        std::iter::from_fn(|| self.found.try_recv().ok()).collect()
    }

    /// The same, as the names that are new.
    pub fn take_found(&mut self) -> Vec<Name> {
        let name = |update: NameUpdate| Some((update.address, update.holder?.as_dns_name()));
        self.take_updates().into_iter().filter_map(name).collect()
    }
}
