//! The store of facts, with its indexes.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::BuildHasher,
    net::IpAddr,
};

use nodescope_proto::{identity::Identity, mask::Masker, v1::NodeEvidence};

use super::{event::Event, examination::PodExamination, recorded::Recorded};
use crate::{
    mask::mask_output,
    object::{Kind, KindFields, Object},
    time::{Seconds, Time, unix_seconds},
};

/// Qualified kind, namespace and name.
type Key = (String, String, String);

#[derive(Default)]
pub struct Facts {
    /// By the API server's clock. Set it before adding events.
    pub now: Seconds,
    objects: BTreeMap<Key, Object>,
    /// By the owner's UID.
    owned: HashMap<String, Vec<Key>>,
    /// By the UID of the object that they are about, the latest first.
    events: HashMap<String, Vec<Event>>,
    listed_kinds: HashSet<Kind>,
    /// The kinds of which all objects were read, each in a namespace, or with an empty one in all.
    whole_lists: HashSet<(Kind, String)>,
    /// What was asked for by name, and does not exist.
    absent: HashSet<(Kind, String, String)>,
    /// The UIDs of the objects that were reached from another, and whose own pods and events were then read.
    pub followed: HashSet<String>,
    /// The addresses that were looked for among all the cluster's pods and Services.
    pub searched_addresses: HashSet<IpAddr>,
    /// By the UID that the pod has on its node, or for a Job's deleted pods by the Job's.
    pub recorded: HashMap<String, Recorded>,
    /// By the node's name, its own recorded items.
    pub recorded_of_nodes: HashMap<String, Recorded>,
    /// By UID, the headings and cells that `kubectl get` would show.
    pub columns: HashMap<String, Vec<(String, String)>>,
    /// By UID.
    pub pods: HashMap<String, PodExamination>,
    /// Maps the UID of a pod that was not examined to the name of one that was, and that fails in the same way.
    pub represented_by: HashMap<String, String>,
    /// By a Secret's UID and a key. Rules can tell by these whether two values differ, and nothing more.
    secret_digests: HashMap<(String, String), u64>,
    /// By name.
    pub nodes: HashMap<String, NodeEvidence>,
    /// The requests in a capture of the target's pods, with their endpoints apart.
    pub traffic: Option<nodescope_traffic::Report>,
}

impl Facts {
    pub fn at(now: Seconds) -> Self {
        Self { now, ..Self::default() }
    }

    /// Of two versions of an object, the first is kept. Of two versions of an event, the last is.
    pub fn add(&mut self, object: Object) {
        if let KindFields::Event(fields) = &object.fields {
            let event = Event::new(&object.metadata, fields, self.now);
            let events = self.events.entry(fields.involved_object.uid.clone()).or_default();
            events.retain(|known| known.name != event.name);
            events.insert(events.partition_point(|known| known.last_seen > event.last_seen), event);
            return;
        }
        let key = (object.qualified_kind(), object.namespace().into(), object.name().into());
        if !self.objects.contains_key(&key) {
            object.owners().for_each(|owner| self.owned.entry(owner.into()).or_default().push(key.clone()));
            self.objects.insert(key, object);
        }
    }

    /// Records that every object of this kind that matters has been added.
    pub fn set_listed(&mut self, kind: Kind) {
        self.listed_kinds.insert(kind);
    }

    /// Only for a listed kind does the absence of an object prove that there is none.
    pub fn is_listed(&self, kind: Kind) -> bool {
        self.listed_kinds.contains(&kind)
    }

    /// Records that every object of this kind in a namespace, or with an empty one in all, has been added.
    pub fn set_whole_list(&mut self, kind: Kind, namespace: &str) {
        self.whole_lists.insert((kind, namespace.into()));
    }

    pub fn has_whole_list(&self, kind: Kind, namespace: &str) -> bool {
        [namespace, ""].into_iter().any(|namespace| self.whole_lists.contains(&(kind, namespace.into())))
    }

    pub fn set_absent(&mut self, kind: Kind, namespace: &str, name: &str) {
        self.absent.insert((kind, namespace.into(), name.into()));
    }

    /// Whether the object is known not to exist.
    pub fn lacks(&self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.get(kind, namespace, name).is_none()
            && (self.has_whole_list(kind, namespace) || self.absent.contains(&(kind, namespace.into(), name.into())))
    }

    /// Whether an object's pods and endpoints have been read, so that it can be judged.
    pub fn can_judge(&self, object: &Object) -> bool {
        self.followed.contains(object.uid())
            || [Kind::Pod, Kind::EndpointSlice].iter().all(|kind| self.has_whole_list(*kind, object.namespace()))
    }

    /// The topmost of the object's controllers that was collected, or else the object.
    pub fn workload_of<'a>(&'a self, object: &'a Object) -> &'a Object {
        const MAX_LEVELS: usize = 4;
        std::iter::successors(Some(object), |object| self.controller(object)).take(MAX_LEVELS).last().unwrap_or(object)
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        self.objects.get(&(kind.name().into(), namespace.into(), name.into()))
    }

    pub fn everything(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// The objects of a kind in a namespace, or in all if that is empty.
    pub fn all<'a>(&'a self, kind: Kind, namespace: &'a str) -> impl Iterator<Item = &'a Object> {
        let from = self.objects.range((kind.name().to_owned(), namespace.to_owned(), String::new())..);
        from.map(|(_, object)| object)
            .take_while(move |object| object.kind == kind && (namespace.is_empty() || object.namespace() == namespace))
    }

    /// The objects that could not be parsed, each with the parser's message.
    pub(crate) fn unreadable(&self) -> impl Iterator<Item = (Identity, &str)> {
        self.everything().filter_map(|object| match &object.fields {
            KindFields::Unreadable(error) => Some((object.identity(), &**error)),
            _ => None,
        })
    }

    pub fn owned_by<'a>(&'a self, owner: &Object) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.owned.get(owner.uid()).into_iter().flatten().filter_map(|key| self.objects.get(key))
    }

    /// The object's controller, if that was collected.
    pub fn controller(&self, object: &Object) -> Option<&Object> {
        let owner = object.metadata.owner_references.iter().find(|owner| owner.controller)?;
        let key = (owner.kind.clone(), object.namespace().into(), owner.name.clone());
        self.objects.get(&key).filter(|controller| controller.uid() == owner.uid)
    }

    /// An object's events, the latest first. The kubelet files a node's under its name, and a static pod's under its hash.
    pub fn events(&self, object: &Object) -> Vec<&Event> {
        let alias = match object.kind {
            Kind::Node => object.name(),
            _ => object.metadata.annotations.mirror_of.as_deref().unwrap_or_default(),
        };
        let ids = [object.uid(), alias].into_iter().filter(|id| !id.is_empty());
        let mut events: Vec<_> = ids.filter_map(|id| self.events.get(id)).flatten().collect();
        events.sort_by_key(|event| event.age);
        events
    }

    /// The latest event with one of these reasons.
    pub fn event(&self, object: &Object, reasons: &[&str]) -> Option<&Event> {
        self.events(object).into_iter().find(|event| reasons.contains(&&*event.reason))
    }

    /// The latest event with this reason that the kubelet has filed for a node. It needs no Node object.
    pub fn node_event(&self, node: &str, reason: &str) -> Option<&Event> {
        self.events.get(node)?.iter().find(|event| event.reason == reason)
    }

    /// How long ago a time was. Zero if it is not set.
    pub fn age(&self, time: Time) -> Seconds {
        unix_seconds(time).map_or(0, |time| (self.now - time).max(0))
    }

    /// Has these values, each as `KEY=VALUE`, masked in all that is quoted of a pod.
    pub fn add_secret_values(&mut self, namespace: &str, pod: &str, entries: &[Vec<u8>]) {
        if let Some(pod) = self.objects.get_mut(&(Kind::Pod.name().into(), namespace.into(), pod.into())) {
            pod.masker = pod.masker.with_environment(entries.iter().map(Vec::as_slice));
        }
    }

    pub fn add_secret_digest(&mut self, secret_uid: &str, key: &str, value: &[u8]) {
        let digest = self.secret_digests.hasher().hash_one(value);
        self.secret_digests.insert((secret_uid.into(), key.into()), digest);
    }

    /// `None` if the value was not read.
    pub(crate) fn secret_digest(&self, secret: &Object, key: &str) -> Option<u64> {
        self.secret_digests.get(&(secret.uid().into(), key.into())).copied()
    }

    /// Stops the masking that rules do themselves.
    pub(crate) fn reveal(&mut self) {
        self.objects.values_mut().for_each(|object| object.masker = Masker::unless(true));
    }

    /// Masks the credentials in all that the rules may quote.
    pub(crate) fn mask(&mut self) {
        for object in self.objects.values_mut() {
            if let Some(examination) = self.pods.get_mut(object.uid()) {
                examination.mask(&object.masker);
            }
            if object.masker.environments() > 0 {
                let events = self.events.get_mut(object.uid()).into_iter().flatten();
                events.for_each(|event| object.masker.in_place(&mut event.message));
            }
            object.mask();
        }
        let by_shape = Masker::default();
        self.events.values_mut().flatten().for_each(|event| mask_output(&mut event.message, &by_shape));
        self.columns.values_mut().flatten().for_each(|(_, cell)| by_shape.in_place(cell));
        // An agent that is too old to mask may have sent these.
        for node in self.nodes.values_mut() {
            let details = node.kubelet.iter_mut().chain(&mut node.runtimes).map(|check| &mut check.detail);
            let alarms = node.alarms.iter_mut().map(|alarm| &mut alarm.message);
            details.chain(alarms).chain(&mut node.network_fault).for_each(|text| by_shape.in_place(text));
        }
    }
}
